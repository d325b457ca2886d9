"""What the hosted kinds share: a process in a box, and making a stock box fit for an agent."""

import os
import queue
import re
import shlex
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from .errors import GoneError, ProviderError
from .messages import Layout

BASE = "/opt/bulkhead"
LAYOUT = Layout(programs=f"{BASE}/bin", run="/run/bulkhead")
UPLOAD = "/tmp/bulkhead-agentlink"
AS_AGENT = f"{BASE}/as-agent"
OWNER_TAG = "bulkhead-owner"
BOX_TAG = "bulkhead-box"

MAX_OUTPUT = 1 << 20
MAX_ERRORS = 2000
# These describe the process that was asked, not the image.
NOT_INHERITED = re.compile(r"HOME|USER|LOGNAME|PWD|OLDPWD|SHLVL|_|MODAL_\w*")

# Runs as root. Its arguments are the user, and the supervisor's command as one word.
SETUP = f"""
PATH=$PATH:/usr/sbin:/sbin
umask 022
mkdir -p {LAYOUT.programs} {LAYOUT.run} {LAYOUT.workspace} {LAYOUT.home}
mv -f {UPLOAD} {LAYOUT.programs}/agentlink
chown 0:0 {LAYOUT.programs}/agentlink
chmod 755 {LAYOUT.programs}/agentlink
drop=
if [ "$1" = agent ]; then
  if ! id agent >/dev/null 2>&1; then
    echo agent:x:10001:10001::{LAYOUT.home}:/bin/sh >>/etc/passwd
    echo agent:x:10001: >>/etc/group
  fi
  chown -R "$(id -u agent):$(id -g agent)" {LAYOUT.run} {LAYOUT.workspace} {LAYOUT.home}
  drop="--reuid=$(id -u agent) --regid=$(id -g agent) --clear-groups --no-new-privs"
  if ! setpriv $drop true; then
    echo "the image needs util-linux's setpriv, or the agent needs 'user: root'" >&2
    exit 1
  fi
  drop="$(command -v setpriv) $drop"
fi
if ! {LAYOUT.programs}/agentlink --version >/dev/null; then
  echo "this machine's agentlink does not run on the box, which is $(uname -m)" >&2
  exit 1
fi
printf '#!/bin/sh\\nexec %s "$@"\\n' "$drop" >{AS_AGENT}
chmod 755 {AS_AGENT}
echo "exec {AS_AGENT} $2 </dev/null >>{BASE}/log 2>&1" >{BASE}/start.new
mv {BASE}/start.new {BASE}/start
tries=1200
until [ -S {LAYOUT.run}/link.sock ]; do
  if [ $((tries -= 1)) = 0 ]; then
    echo "the supervisor did not start: $(cat {BASE}/log)" >&2
    exit 1
  fi
  sleep 0.05
done
"""


def printable(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


class Process(ABC):
    """A process in a box. One thread may write to it while another reads."""

    status: int | None = None  # Known once `output` has ended, unless the stream broke.
    _errors = b""

    @abstractmethod
    def output(self) -> Iterator[bytes]:
        """Its stdout, with nothing missing before the last piece."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """After a failure, nobody knows what arrived, so nothing more may be written."""

    def note_errors(self, data: bytes) -> None:
        self._errors = (self._errors + data)[-4 * MAX_ERRORS :]  # A character has up to 4 bytes.

    def failure(self) -> str:
        message = printable(self._errors.decode(errors="replace")[-MAX_ERRORS:])
        if self.status is None:
            return f"the stream from the box broke. {message}".strip()
        return message or f"exit code {self.status}"

    def finish(self, doing: str) -> bytes:
        """All of its stdout, once it has succeeded."""
        collected = bytearray()
        for data in self.output():
            collected += data
            if len(collected) > MAX_OUTPUT:
                raise ProviderError(f"cannot {doing}: the box printed too much")
        if self.status != 0:
            raise ProviderError(f"cannot {doing}: {self.failure()}")
        return bytes(collected)


def waiting_supervisor(lifetime_s: int) -> list[str]:
    """Becomes the supervisor once `setup` has run, and gives up if it never does.

    So it can be a box's first process, before agentlink is there.
    """
    script = f"""
tries={lifetime_s * 20}
until [ -e {BASE}/start ]; do [ $((tries -= 1)) -gt 0 ] || exit 1; sleep 0.05; done
. {BASE}/start
"""
    return ["/bin/sh", "-c", script]


def setup(root: bool, lifetime_s: int, become_root: str = "") -> list[str]:
    """Installs UPLOAD and waits for the supervisor. It prints what `read_layout` takes."""
    outer = f'cat /proc/self/environ; exec {become_root} /bin/sh -ec "$0" setup "$@"'
    supervisor = shlex.join(LAYOUT.supervisor(lifetime_s))
    return ["/bin/sh", "-c", outer, SETUP, "root" if root else "agent", supervisor]


def read_layout(setting_up: Process) -> Layout:
    entries = setting_up.finish("prepare the box").decode(errors="replace").split("\0")
    pairs = (entry.split("=", 1) for entry in entries if "=" in entry)
    return replace(LAYOUT, env={k: v for k, v in pairs if k and not NOT_INHERITED.fullmatch(k)})


def relay_stdio(process: Process) -> None:
    """Joins `agentlink attach` to descriptors 0 and 1, until either side ends."""
    endings: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def send() -> None:
        try:
            while data := os.read(0, 1 << 18):
                process.write(data)
            endings.put(None)
        except Exception as error:
            time.sleep(1)  # If the process has ended, its exit code says more.
            endings.put(error)

    def receive() -> None:
        try:
            for data in process.output():
                while data:
                    data = data[os.write(1, data) :]
            if process.status == GoneError.exit_code:
                raise GoneError(f"the box's supervisor has ended: {process.failure()}")
            if process.status != 0:
                raise ProviderError(process.failure())
            endings.put(None)
        except Exception as error:
            endings.put(error)

    for direction in (send, receive):
        threading.Thread(target=direction, daemon=True).start()
    if error := endings.get():
        raise error
