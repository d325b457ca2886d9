"""Stand-ins for the hosted sandbox services. Each is a process on loopback, and takes root."""

import contextlib
import json
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.downloads import pypi_packages
from harness.installation import Bulkhead
from harness.kinds import Kind
from harness.waiting import PATIENCE

SDKS = {
    "e2b": ("e2b==2.68.0",),
    "fly": ("sprites-py==0.7.2",),
    "modal": ("modal==1.7.1",),
}
WEB_SERVER = ("aiohttp==3.14.5",)


class Cloud:
    """`env` has made-up keys, and every URL that a client of this service would use."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        packages = pypi_packages(*(SDKS[kind] if kind == "modal" else WEB_SERVER))
        self._folder = tempfile.TemporaryDirectory(prefix="bulkhead-cloud-")
        folder = Path(self._folder.name)
        folder.chmod(0o755)
        self._server = subprocess.Popen(
            [sys.executable, "-B", "-m", f"harness.clouds.{kind}", folder],
            env={
                "PATH": "/usr/bin:/bin",
                "HOME": str(folder),
                "PYTHONPATH": f"{Path(__file__).parents[2]}:{packages}",
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.env: dict[str, str] = self._answer()
        self.options: dict[str, Any] = {}
        if kind == "modal":
            python = folder / "python"
            words = shlex.join(["env", f"PYTHONPATH={packages}", sys.executable, "-B"])
            python.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
            python.chmod(0o755)
            self.options["python"] = str(python)

    def _answer(self) -> Any:
        assert self._server.stdout
        line = self._server.stdout.readline()
        assert line, f"the stand-in for {self.kind} has ended"
        return json.loads(line)

    def _ask(self, *words: Any) -> Any:
        assert self._server.stdin
        self._server.stdin.write(json.dumps(words).encode() + b"\n")
        self._server.stdin.flush()
        return self._answer()

    def names(self) -> list[str]:
        """Of everybody's boxes, sorted. A name that two boxes have is there twice."""
        return list(self._ask("names"))

    def plant(self, name: str, owner: str) -> None:
        self._ask("plant", name, owner)

    def asked(self, name: str) -> dict[str, Any]:
        """The request that made a box."""
        return dict(self._ask("inspect", name)["asked"])

    def is_paused(self, name: str) -> bool:
        return bool(self._ask("inspect", name)["paused"])

    def fail(self, call: str, *faults: str) -> None:
        """Spoils the next calls of that name, one for each fault.

        `throttle` and `down` refuse it, `ignore` only pretends, and `stall` never starts on it.
        `busy` and `spent` refuse it, and say that trying again will help, or that it will not.
        `lose` and `hang` carry it out, and then drop the connection, or never answer.
        """
        self._ask("fail", call, *faults)

    def calls(self) -> Counter[str]:
        """By name. `too soon` counts those that did not wait as a rate limit asked."""
        return Counter(self._ask("calls"))

    def cut(self) -> None:
        """Drops every connection to a process in a box."""
        self._ask("cut")

    def skip(self, seconds: float) -> None:
        """Moves the service's clock on."""
        self._ask("skip", seconds)

    def run(self, name: str, script: str) -> str:
        """Runs a script in a box, as root."""
        return str(self._ask("run", name, script))

    def plain_env(self) -> dict[str, str]:
        """Like `env`, without TLS."""
        return self.env if self.kind == "modal" else dict(self._ask("plain_environment"))

    def close(self) -> None:
        try:
            self._server.communicate(timeout=PATIENCE)
        finally:
            self._server.kill()
            self._folder.cleanup()


@contextlib.contextmanager
def hosted_kind(kind: str, bulkhead: Bulkhead) -> Iterator[Kind]:
    """The contract suite's view of a stand-in."""
    with contextlib.closing(Cloud(kind)) as cloud:
        bulkhead.env |= cloud.env
        yield Kind(
            sandbox={"kind": kind, **cloud.options},
            boxes=lambda: set(cloud.names()),
            plant=cloud.plant,
            template=lambda root: "host",
            unenforced=frozenset({"memory", "cpus"}),
        )
