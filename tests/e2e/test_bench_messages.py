"""Short runs of the benchmarks that have peers, and of the default run, for correctness only.

The peers are real: scripts/test has scripts/peers fetch their servers.
"""

import json
from xml.etree import ElementTree

import pytest

from harness import eventually, typescript
from test_bench import assert_tidy, bench, start

EVERY_ROW = ["floor", "direct", "zmq", "router", "nats", "redis", "jetstream"]


def rows(report):
    return {row["name"]: row for row in report["results"]}


def compare(bulkhead, before, after, *options, code=0):
    files = [bulkhead.write(f"{n}.json", json.dumps(r)) for n, r in enumerate((before, after))]
    return start(bulkhead, "compare", *files, *options).wait(code=code)


def test_the_default_run_has_every_peer_and_compares_with_itself(bulkhead):
    picture = bulkhead.root / "latency.svg"
    everything = bench(bulkhead, "--quick", "--json", "--svg", picture).json()
    reports = {run["name"]: run["report"] for run in everything["runs"]}
    assert {name.split()[0] for name in reports} == {
        *("roundtrip", "throughput", "fairness", "start", "exec", "artifact", "scale")
    }

    for name in ("", " --free", " --rate 2000", " --durability disk"):
        report = reports[f"roundtrip{name}"]
        assert list(rows(report)) == EVERY_ROW, report["absent"]
        assert ("core" in report["conditions"]) == ("free" not in name)
        assert rows(report)["redis"]["keeps"] == report["conditions"]["durability"]
        for row in report["results"]:
            assert 0 < row["p50_us"] <= row["p99_us"] <= row["p999_us"]
            assert row["p50_us_range"][0] <= row["p50_us"] <= row["p50_us_range"][1]
            assert row["cpu_us"] > 0
            for key, peer in (("ratio", "floor"), ("redis_ratio", "redis")):
                exact = row["p50_us"] / rows(report)[peer]["p50_us"]
                assert row[key] == pytest.approx(exact, abs=0.01)

    for name in ("throughput", "throughput --durability disk"):
        paces = rows(reports[name])
        assert list(paces) == ["direct", "step", "zmq", "redis", "jetstream"]
        matching = [p for p in paces.values() if p["peer"] and p["keeps"] == paces["zmq"]["keeps"]]
        assert max(peer["speedup"] for peer in matching) == 1

    assert list(rows(reports["fairness"])) == ["alone", "flood", "artifact"]
    assert rows(reports["fairness"])["alone"]["ratio"] == 1

    drawing = ElementTree.parse(picture)
    assert len(drawing.findall("{*}polyline")) == len(EVERY_ROW)

    changes = compare(bulkhead, everything, everything, "--json").json()["changes"]
    assert {change["name"].split(":")[0] for change in changes} == set(reports)


def test_each_language_carries_large_bodies_after_other_asks(bulkhead):
    report = bench(
        *(bulkhead, "roundtrip", "--clients", "direct,python,typescript", "--peers", "none"),
        *("--node-modules", typescript.project() / "node_modules", "--size", "1MiB"),
        *("--after", 2, "--rate", 500, "--count", 2, "--repeats", 1, "--json"),
    ).json()
    assert list(rows(report)) == ["floor", "direct", "python", "typescript"]
    assert all(row["cpu_us"] > 0 for row in report["results"])


@pytest.mark.ordinary_user
def test_a_missing_or_broken_peer_is_reported_and_the_rest_run(bulkhead):
    broken = bulkhead.write("broken/nats-server", "#!/bin/sh\necho no luck >&2\n", 0o755)
    bulkhead.env["PATH"] = f"{broken.parent}:{bulkhead.env['PATH']}"
    bulkhead.write("broken/autogen-python", "#!/nowhere\n", 0o755)
    table = bench(
        *(bulkhead, "roundtrip", "--peers", "nats,autogen,router", "--clients", "direct"),
        *("--count", 2, "--sandbox", "local"),
    ).out
    lines = [line.split() for line in table.splitlines()]
    assert [words[0] for words in lines if "±" in "".join(words)] == ["floor", "direct", "router"]
    assert "nats       not run: nats-server ended: no luck" in table
    assert "autogen    not run: " in table


def test_ctrl_c_ends_the_default_run_and_its_peers(bulkhead):
    running = start(bulkhead)
    eventually(lambda: any("jetstream asker" in line for line in bulkhead.processes().values()))
    running.interrupt()
    running.wait(code=1)
    assert_tidy(bulkhead)


def report_of(cpu="a", **figures):
    results = [{"name": "direct", **figures}, {"name": "redis", "peer": True, **figures}]
    return {"results": results, "machine": {"cpu": cpu}}


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ({"p50_us": 40}, {"p50_us": 60}, "regression"),
        ({"p50_us": 40}, {"p50_us": 45}, ""),
        ({"p50_us": 60}, {"p50_us": 40}, "improvement"),
        ({"messages_per_s": 60}, {"messages_per_s": 40}, "regression"),
        ({"p99_us": 40, "p99_us_range": [30, 70]}, {"p99_us": 60}, ""),
        ({"p50_us": 40}, {"p50_us": 60, "cpu": "b"}, ""),
        ({"ratio": 2}, {"ratio": 3, "cpu": "b"}, "regression"),
    ],
)
def test_compare_judges_only_what_is_beyond_noise(bulkhead, before, after, verdict):
    code = int(verdict == "regression")
    result = compare(bulkhead, report_of(**before), report_of(**after), "--json", code=code).json()
    assert [change["verdict"] for change in result["changes"]] == [verdict]


def test_compare_names_a_regression_and_refuses_what_it_cannot_compare(bulkhead):
    slow, fast = report_of(p50_us=60), report_of(p50_us=40)
    assert "+50%  regression" in compare(bulkhead, fast, slow, code=1).out
    compare(bulkhead, fast, slow, "--tolerance", 60)
    assert "no figure in common" in compare(bulkhead, fast, report_of(ms=1), code=2).err
    assert "1.json is not a report" in compare(bulkhead, fast, [1], code=2).err


@pytest.mark.parametrize(
    "args",
    [
        ["roundtrip", "--peers", "kafka"],
        ["roundtrip", "--clients", "typescript"],
        ["roundtrip", "--size", "2MiB"],
        ["throughput", "--batch", "0"],
        ["fairness", "--artifact", "much"],
    ],
)
def test_a_bad_option_is_named(bulkhead, args):
    assert args[1] in start(bulkhead, *args).wait(code=2).err
