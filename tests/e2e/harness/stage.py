"""A session whose agents and operator are conformance drivers, and the steps of a scenario."""

import json
import os
import select
import shlex
import time
from pathlib import Path
from typing import Any

from harness.drivers import PROGRAMS, Driver
from harness.installation import Bulkhead
from harness.waiting import PATIENCE

Json = dict[str, Any]


class Actor:
    """One driver's stdin and stdout. They are FIFOs, so that they outlast the broker."""

    def __init__(self, folder: Path, name: str, driver: Driver) -> None:
        calls, outcomes = folder / f"{name}.in", folder / f"{name}.out"
        for path in (calls, outcomes):
            os.mkfifo(path)
            path.chmod(0o666)  # Root's sandboxes run as another user.
        self._calls = os.open(calls, os.O_RDWR)
        self._outcomes = os.open(outcomes, os.O_RDWR)
        self._unread = b""
        self.name = name
        # The last line fails a test at once if the driver dies.
        self.script = (
            f"exec <{shlex.quote(str(calls))} >{shlex.quote(str(outcomes))}; "
            f'{shlex.join(map(str, driver.argv))} "$@"; echo "the driver exited with $?"'
        )

    def begin(self, call: Json) -> None:
        os.write(self._calls, json.dumps(call).encode() + b"\n")

    def outcome(self) -> Json:
        deadline = time.monotonic() + PATIENCE
        while b"\n" not in self._unread:
            left = max(0, deadline - time.monotonic())
            assert select.select([self._outcomes], [], [], left)[0], f"{self.name} gave no outcome"
            self._unread += os.read(self._outcomes, 1 << 16)
        line, self._unread = self._unread.split(b"\n", 1)
        assert line.startswith(b"{"), f"{self.name}: {line.decode(errors='replace')}"
        return dict(json.loads(line))

    def close(self) -> None:
        os.close(self._calls)
        os.close(self._outcomes)


class Stage:
    """`cast` says which driver plays each agent of the topology, and `operator`."""

    def __init__(self, topology: Json, cast: dict[str, Driver]) -> None:
        self.bulkhead = Bulkhead()
        self.actors: dict[str, Actor] = {}
        self._variables: Json = {}
        try:
            self._start(topology, cast)
        except BaseException:
            self.close()
            raise

    def _start(self, topology: Json, cast: dict[str, Driver]) -> None:
        pipes = self.bulkhead.root / "pipes"
        pipes.mkdir()
        agents = dict(topology["agents"])
        for name, driver in cast.items():
            self.actors[name] = Actor(pipes, name, driver)
            if name != "operator":
                folders = [pipes, PROGRAMS, *driver.mounts]
                agents[name] = {
                    "run": self.actors[name].script,
                    "env": driver.env,
                    "mounts": [{"from": str(path), "to": str(path)} for path in folders],
                }
        self.session = self.bulkhead.up(topology | {"agents": agents})
        self._operator = None
        if operator := cast.get("operator"):
            words = ["sh", "-c", self.actors["operator"].script, "sh", self.session.name]
            self._operator = self.bulkhead.spawn(*words, env=operator.env | operator.host_env)

    def play(self, steps: list[Json]) -> None:
        self._variables = {}
        for step in steps:
            try:
                self._take(step)
            except AssertionError as failure:
                said = self.session.run("logs").out + (self._operator.err if self._operator else "")
                raise AssertionError(f"{failure}\nat {json.dumps(step)}\n{said[-4000:]}") from None

    def _take(self, step: Json) -> None:
        if "broker" in step:
            self.bulkhead.kill_broker()
        elif "sh" in step:
            if step["as"] == "operator":
                printed = self.bulkhead.spawn("sh", "-ec", step["sh"]).wait().out
            else:
                printed = self.session.sh(step["as"], step["sh"]).out
            assert printed == step.get("prints", ""), f"it printed {printed!r}"
        else:
            actor = self.actors[step["as"]]
            if call := step.get("call") or step.get("begin"):
                actor.begin(self._filled(call))
            if "begin" not in step:
                outcome, expected = actor.outcome(), step.get("gives", {})
                refused_alike = ("error" in outcome) == ("error" in expected)
                assert refused_alike and self._matches(expected, outcome), f"it gave {outcome}"

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        return self._variables[value] if _is_variable(value) else value

    def _matches(self, expected: Any, actual: Any, key: str = "") -> bool:
        if key in ("body", "value"):
            # As JSON, since in Python 1 == True == 1.0.
            return json.dumps(expected, sort_keys=True) == json.dumps(actual, sort_keys=True)
        if key == "text":
            return expected in actual
        if _is_variable(expected):
            return actual is not None and self._variables.setdefault(expected, actual) == actual
        if isinstance(expected, dict):
            if "$has" in expected:
                return expected["$has"] in actual
            return all(k in actual and self._matches(v, actual[k], k) for k, v in expected.items())
        if isinstance(expected, list):
            return len(expected) == len(actual) and all(map(self._matches, expected, actual))
        return bool(expected == actual)

    def close(self) -> None:
        for actor in self.actors.values():
            actor.close()
        self.bulkhead.close()


def _is_variable(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("$")
