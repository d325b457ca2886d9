"""Short runs of the benchmarks in bench/costs, for correctness only."""

import pytest

from test_bench import bench, start


def duels(bulkhead, *args):
    results = bench(bulkhead, *args, "--json").json()["results"]
    for row in results:
        assert row["ms"] > 0
        assert row["ratio"] == pytest.approx(row["ms"] / row["baseline_ms"], abs=0.01, rel=0.02)
    return [row["name"] for row in results]


def test_start_is_timed_beside_bare_bubblewrap(bulkhead):
    assert duels(bulkhead, "start", "--count", 3) == ["start"]


@pytest.mark.ordinary_user
def test_start_prints_a_table(bulkhead):
    assert "bare bubblewrap" in bench(bulkhead, "start", "--count", 1, "--free").out


def test_exec_times_a_command_and_a_send(bulkhead):
    names = duels(bulkhead, "exec", "--count", 10, "--durability", "disk")
    assert names == ["exec true", "agentlink send"]


def test_every_artifact_arrives_whole(bulkhead):
    names = duels(bulkhead, "artifact", "--count", 1, "--files", 250, "--size", "6MiB", "--free")
    assert names == ["tree", "tree again", "file", "readers"]


def test_scale_compares_each_size_with_the_smallest(bulkhead):
    args = ["--sandboxes", 14, "--count", 2, "--idle", "100ms", "--json"]
    few, more = bench(bulkhead, "scale", *args).json()["results"]
    assert (few["sandboxes"], more["sandboxes"]) == (10, 14)
    assert more["ratio"] == pytest.approx(more["p50_us"] / few["p50_us"], abs=0.01, rel=0.01)
    assert few["broker_mib"] > 0


def test_soak_does_every_kind_of_work_and_samples_the_broker(bulkhead):
    report = bench(bulkhead, "soak", "--duration", "3s", "--json").json()
    kinds = ["sends", "asks", "artifacts", "fresh_sandboxes", "sessions"]
    assert [report[kind] for kind in kinds] == [300, 150, 3, 1, 1]
    assert [row["name"] for row in report["trends"]] == ["memory_mib", "descriptors", "disk_mib"]
    for row in report["trends"]:
        assert row["thirds"] == row["samples"]
        assert row["peak"] == max(row["samples"]) > 0


@pytest.mark.parametrize(
    "args",
    [
        ["start", "--count", "0"],
        ["artifact", "--only", "folder"],
        ["artifact", "--files", "0"],
        ["scale", "--sandboxes", "10"],
        ["soak", "--duration", "1s"],
    ],
)
def test_a_bad_option_is_named(bulkhead, args):
    assert args[1] in start(bulkhead, *args).wait(code=2).err
