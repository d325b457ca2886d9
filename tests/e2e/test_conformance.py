"""Every scenario of tests/conformance against every client."""

import contextlib
import itertools
import json

import pytest

from harness.drivers import CONFORMANCE, DRIVERS
from harness.stage import Stage


def load(path):
    return json.loads((CONFORMANCE / path).read_text())


@pytest.mark.parametrize("client", DRIVERS)
def test_a_client_conforms(client):
    """One session serves all the scenarios, since starting it costs more than they do."""
    cast = dict.fromkeys(["a", "b", "operator"], DRIVERS[client]())
    files = sorted(CONFORMANCE.glob("scenarios/*.json"))
    assert files
    with contextlib.closing(Stage(load("topology.json"), cast)) as stage:
        for file in files:
            for name, steps in load(file).items():
                print(f"{file.name}: {name}")
                stage.play(steps)


def test_bodies_cross_between_all_clients_unchanged():
    topology = {
        "durability": "process",
        "agents": {},
        "links": [f"{one} <-> {other}" for one, other in itertools.combinations(DRIVERS, 2)],
    }
    cast = {name: driver() for name, driver in DRIVERS.items()}
    with contextlib.closing(Stage(topology, cast)) as stage:
        # A reply goes the other way, so each pair is needed only once.
        for asker, replier in itertools.combinations(DRIVERS, 2):
            for body in load("bodies.json"):
                stage.play(
                    [
                        {"as": asker, "begin": {"op": "ask", "to": replier, "body": body}},
                        {
                            "as": replier,
                            "call": {"op": "recv"},
                            "gives": {"id": "$m", "body": body},
                        },
                        {"as": replier, "call": {"op": "reply", "message": "$m", "body": body}},
                        {"as": asker, "gives": {"from": replier, "body": body}},
                    ]
                )
