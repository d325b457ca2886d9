"""Runs `bulkhead-provider` against a stand-in, as the broker would, but without one."""

import contextlib
import json
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.clouds import Cloud
from harness.installation import BIN
from harness.waiting import PATIENCE

OWNER = "0123456789ab"
BOX = f"bh-{OWNER}-one"

# In agentlink's place, so that a test can read the stream: its `attach` echoes.
ECHOING_AGENTLINK = """#!/bin/sh
case $1 in
box)
  { id -un; grep NoNewPrivs /proc/self/status; tail -n +3 /proc/net/dev | cut -d: -f1; } >"$2/facts"
  exec python3 -Sc 'import socket, sys, signal
socket.socket(socket.AF_UNIX).bind(sys.argv[1]); signal.pause()' "$2/link.sock" ;;
attach)
  test -S "$2/link.sock" || exit 69
  exec cat ;;
esac
"""


class Verbs:
    """A test may change `env` and `options`. A verb's keywords add to its request."""

    def __init__(self, cloud: Cloud, folder: Path) -> None:
        self.cloud = cloud
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), **cloud.env}
        self.options = dict(cloud.options)
        self.state = folder / "state"
        self.state.mkdir()
        self._agentlink = folder / "agentlink"
        self._agentlink.write_text(ECHOING_AGENTLINK)

    def _request(self, fields: dict[str, Any]) -> bytes:
        request = {
            "version": 1,
            "kind": self.cloud.kind,
            "options": self.options,
            "owner": OWNER,
            "box": BOX,
            "state": str(self.state),
            "lifetime_s": 600,
            "session": "team",
            "agent": "a",
            "agentlink": str(self._agentlink),
            "programs": "/opt/bulkhead/bin",
            "run": "/run/bulkhead",
        }
        return json.dumps(request | fields).encode() + b"\n"

    @contextlib.contextmanager
    def started(
        self, verb: str, **fields: Any
    ) -> Iterator[tuple[subprocess.Popen[bytes], socket.socket]]:
        """The provider, and the other end of its stdin and stdout."""
        ours, theirs = socket.socketpair()
        ours.settimeout(PATIENCE)
        argv = [str(BIN / "bulkhead-provider"), verb]
        with theirs:
            pipes: dict[str, Any] = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.PIPE}
            process = subprocess.Popen(argv, env=self.env, **pipes)
        with ours, process:
            try:
                ours.sendall(self._request(fields))
                yield process, ours
            finally:
                process.kill()

    def _finish(self, verb: str, code: int, fields: dict[str, Any]) -> tuple[bytes, str]:
        with self.started(verb, **fields) as (process, stream):
            errors = process.communicate(timeout=2 * PATIENCE)[1].decode()
            assert process.returncode == code and "Traceback" not in errors, errors
            return stream.recv(1 << 20) if code == 0 else b"", errors

    def do(self, verb: str, **fields: Any) -> Any:
        return json.loads(self._finish(verb, 0, fields)[0])

    def refused(self, verb: str, code: int, **fields: Any) -> str:
        """What the provider said."""
        return self._finish(verb, code, fields)[1]
