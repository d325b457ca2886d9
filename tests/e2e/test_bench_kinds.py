"""The benchmark on each kind of sandbox whose real engine runs here."""

import pytest

from harness import kinds
from test_bench import start

MODULES = kinds.modules()
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[getattr(pytest.mark, mark) for mark in MODULES[name].MARKS])
        for name in ("docker", "podman", "ssh", "microvm")
    ],
)
def test_a_kind_has_a_start_and_a_round_trip(bulkhead, name):
    """With -s it prints the figures of docs/reference/performance.md."""
    with kinds.provided(MODULES[name], bulkhead) as kind:
        if isinstance(kind.sandbox, dict):
            options = {key: value for key, value in kind.sandbox.items() if key != "kind"}
            bulkhead.config({"sandboxes": {name: options}})

        def rows(*args):
            running = start(bulkhead, *args, "--sandbox", name, "--free", "--json")
            return running.wait(timeout=900).json()["results"]

        (started,) = rows("start", "--count", 5)
        floor, direct = rows("roundtrip", "--clients", "direct", "--peers", "none", "--count", 500)
        print(f"{name}: start {started['ms']} ms, round trip {direct['p50_us']} us")
        assert started["ms"] > 0
        assert (floor["name"], direct["name"]) == ("floor", "direct")
        assert direct["p50_us"] > 0
        assert not kind.boxes()
