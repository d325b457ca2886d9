"""Short runs of each benchmark, for correctness only."""

import pytest

from harness import eventually

DURABILITIES = pytest.mark.parametrize("durability", ["process", "disk"])


def start(bulkhead, *args):
    return bulkhead.spawn(bulkhead.bin / "bulkhead-bench", *args)


def assert_tidy(bulkhead):
    assert not list((bulkhead.root / "tmp").iterdir())
    assert not bulkhead.home.exists(), "the user's own home was used"
    eventually(lambda: not bulkhead.processes(), "the benchmark's processes to end")


def bench(bulkhead, *args):
    finished = start(bulkhead, *args).wait(timeout=150)
    assert_tidy(bulkhead)
    return finished


@DURABILITIES
def test_chaos_breaks_no_promise(bulkhead, durability):
    report = bench(
        bulkhead, "chaos", "--duration", "5s", "--durability", durability, "--json"
    ).json()
    findings = report["findings"]
    assert report["brokers_killed"] > 0
    assert report["workers_killed"] > 0
    assert report["sent"] == report["acknowledged"] == findings["received"] > 0
    assert [findings[fault] for fault in ("lost", "duplicated", "reordered")] == [0, 0, 0]


def test_a_backlog_outlasts_the_broker(bulkhead):
    report = bench(bulkhead, "backlog", "--count", 20_001, "--json").json()
    assert report["messages"] == 20_001
    assert report["fill_peak_mib"] > 0


def test_template_times_both_kinds_of_start(bulkhead):
    report = bench(bulkhead, "template", "--size", "1MiB", "--count", 2, "--json").json()
    assert report["ratio"] == pytest.approx(report["template_ms"] / report["host_ms"], abs=0.02)


def test_failover_reaches_one_other_worker(bulkhead):
    report = bench(bulkhead, "failover", "--count", 3, "--json").json()
    assert 0 < report["p50_ms"] <= report["max_ms"]


@pytest.mark.parametrize(
    "command", [["chaos"], ["roundtrip", "--count", 1_000_000]], ids=lambda c: c[0]
)
def test_ctrl_c_leaves_nothing_behind(bulkhead, command):
    running = start(bulkhead, *command)
    eventually(lambda: any("bench agent" in line for line in bulkhead.processes().values()))
    running.interrupt()
    running.wait(code=1)
    assert_tidy(bulkhead)


@pytest.mark.parametrize(
    "args",
    [
        ["roundtrip", "--count", "0"],
        ["backlog", "--durability", "tape"],
        ["chaos", "--duration", "0s"],
    ],
)
def test_a_bad_option_is_named(bulkhead, args):
    assert args[1] in start(bulkhead, *args).wait(code=2).err
