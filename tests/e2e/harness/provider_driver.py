"""Drives `bulkhead-provider` as the broker would, for checks of one provider by itself."""

import contextlib
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from typing import Any

from harness.commands import Finished
from harness.installation import Bulkhead
from harness.waiting import PATIENCE

GONE = 69
DOWN = 75
ALLOW_ALL = "060000000000ff7f"  # A seccomp filter of one instruction.


class ProviderDriver:
    """Its verbs are about one box, unless they are given another `box`."""

    def __init__(self, bulkhead: Bulkhead, kind: str, **options: Any) -> None:
        self.bulkhead, self.kind, self.options = bulkhead, kind, options
        self.owner = os.urandom(6).hex()
        self.box = f"bh-{self.owner}-a"

    def request(self, **fields: Any) -> bytes:
        state = self.bulkhead.root / "boxes" / fields.get("box", self.box)
        state.mkdir(parents=True, exist_ok=True)
        self.bulkhead.give(state)
        request = {"version": 1, "kind": self.kind, "options": self.options, "owner": self.owner}
        request |= {"box": self.box, "state": str(state), "lifetime_s": 600}
        request |= {"programs": "/run/bulkhead/bin", "run": "/run/bulkhead/run"}
        return json.dumps(request | fields, default=str).encode() + b"\n"

    def __call__(self, verb: str, code: int | None = 0, **fields: Any) -> Finished:
        program = self.bulkhead.bin / "bulkhead-provider"
        running = self.bulkhead.spawn(program, verb, stdin=self.request(**fields))
        return running.wait(code, 5 * PATIENCE)

    def create(self, code: int | None = 0, **fields: Any) -> Finished:
        order = {"session": "team", "agent": "coder.0", "seccomp": ALLOW_ALL}
        return self(
            "create", code, **order | {"agentlink": self.bulkhead.bin / "agentlink"} | fields
        )

    def boxes(self) -> list[str]:
        return list(self("list").json()["boxes"])

    @contextlib.contextmanager
    def attached(self) -> Iterator[socket.socket]:
        """Once the supervisor has spoken. Leaving kills the provider."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.sendall(self.request())
            process = subprocess.Popen(
                [*self.bulkhead.prefix, f"{self.bulkhead.bin}/bulkhead-provider", "attach"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                env=self.bulkhead.env,
                start_new_session=True,
            )
            theirs.close()
            try:
                ours.settimeout(PATIENCE)
                assert ours.recv(1), "the stream ended before the supervisor spoke"
                yield ours
            finally:
                os.killpg(process.pid, 9)
                process.wait()
