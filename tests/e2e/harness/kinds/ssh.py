"""Real sshd servers, each in a network namespace of its own, with an account that only it has."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.commands import Background
from harness.installation import Bulkhead
from harness.kinds import Kind
from harness.kinds.daemons import APART, APART_SETUP, daemon, output, scratch

MARKS = ["root"]

UID = 54320
BOXES = "home/.local/state/bulkhead-boxes"
SSHD = f"""
{APART_SETUP}; mkdir /run/sshd; mount --bind passwd /etc/passwd
exec /usr/sbin/sshd -D -e -f /dev/null -h "$PWD/../key" -o ListenAddress=127.0.0.1 \\
  -o "AuthorizedKeysFile=$PWD/../key.pub" -o StrictModes=no -o PidFile=none -o MaxStartups=100
"""
# Hands ssh the socket itself. A relay such as nc would add Nagle's 40 ms to a round trip.
DIAL = """
import socket
connection = socket.create_connection(("127.0.0.1", 22))
socket.send_fds(socket.socket(fileno=1), [b"0"], [connection.fileno()])
"""


@dataclass(frozen=True)
class Hosts:
    folder: Path
    servers: dict[str, Background]

    def options(self) -> dict[str, Any]:
        return {"hosts": list(self.servers), "config": str(self.folder / "config")}

    def boxes(self, host: str = "*") -> set[str]:
        return {box.name for box in self.folder.glob(f"{host}/{BOXES}/*/bh-*")}

    def plant(self, name: str, owner: str) -> None:
        box = self.folder / next(iter(self.servers)) / BOXES / owner / name
        output("setpriv", f"--reuid={UID}", "mkdir", "-p", box)


@contextlib.contextmanager
def hosts(*names: str) -> Iterator[Hosts]:
    with scratch() as folder, contextlib.ExitStack() as running:
        output("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "key")
        (folder / "key.pub").chmod(0o644)
        (folder / "known").write_text(f"* {(folder / 'key.pub').read_text()}")
        (folder / "dial.py").write_text(DIAL)
        servers = {name: running.enter_context(_server(folder / name)) for name in names}
        # The last entry keeps any other name from leaving this machine.
        (folder / "config").write_text(
            "".join(
                f"Host {name}\n ProxyCommand nsenter -n -t {server.process.pid} "
                f"{sys.executable} -IS {folder}/dial.py\n ProxyUseFdpass yes\n"
                for name, server in servers.items()
            )
            + f"Host *\n ProxyCommand false\n User worker\n IdentityFile {folder}/key\n"
            f" UserKnownHostsFile {folder}/known\n KexAlgorithms curve25519-sha256\n"
        )
        yield Hosts(folder, servers)


def _server(folder: Path) -> contextlib.AbstractContextManager[Background]:
    (folder / "home").mkdir(parents=True)
    os.chown(folder / "home", UID, UID)
    (folder / "passwd").write_text(
        f"root:*:0:0::{folder}:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n"
        f"worker:*:{UID}:{UID}::{folder}/home:/bin/bash\n"
    )
    return daemon(folder, *APART, "sh", "-ec", SSHD, is_ready=lambda it: "listening" in it.err)


@contextlib.contextmanager
def provide(bulkhead: Bulkhead) -> Iterator[Kind]:
    with hosts("one", "two") as both:
        yield Kind(sandbox={"kind": "ssh", **both.options()}, boxes=both.boxes, plant=both.plant)
