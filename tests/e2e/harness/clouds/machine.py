"""A stand-in's box: namespaces made by bubblewrap, which processes join. It takes root.

It sees the host's /usr, read-only. The rest is its own, with real users, so that a provider's
change of user is real too.
"""

import asyncio
import contextlib
import json
import os
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence
from pathlib import Path

ENV = {
    "PATH": "/.sprite/bin:/usr/local/bin:/usr/bin:/bin:/opt/busybox",
    "HOME": "/root",
    "FROM_THE_IMAGE": "yes",
}
# `user` and `sprite` are the stock accounts of E2B and Fly.
USERS = {"root": 0, "user": 1000, "sprite": 1001}
ROOT_CAPABILITIES = "-all,+chown,+dac_override,+fowner,+kill,+setuid,+setgid"

BOOT = f"""
for user in {" ".join(f"{name}:x:{uid}" for name, uid in USERS.items())}; do
  echo "$user:${{user##*:}}::/:/bin/sh" >>/etc/passwd
  echo "$user:" >>/etc/group
done
echo 127.0.0.1 localhost >/etc/hosts
mkdir -p /opt/busybox /.sprite/bin /root
chmod 1777 /tmp /dev/shm
busybox --install -s /opt/busybox
cat >/.sprite/bin/sudo <<'END'
#!/bin/sh
shift
exec setpriv --reuid=0 --regid=0 --clear-groups --inh-caps=-all "$@"
END
chmod 755 /.sprite/bin/sudo
echo up
exec cat
"""


class Machine:
    def __init__(self, offline: bool) -> None:
        self.offline = offline  # A process that starts while this is false has the host's network.
        self.paused = False
        self._first: Process | None = None
        self._booting = asyncio.Lock()
        self._entered: list[Process] = []
        self._dead = False

    async def _boot(self) -> None:
        """Put off until a process needs it, since many boxes are only ever listed."""
        reading, writing = os.pipe()
        argv = ["bwrap", "--die-with-parent", "--info-fd", str(writing), "--cap-drop", "ALL"]
        argv += [f"--unshare-{space}" for space in ("pid", "ipc", "uts", "net")]
        argv += ["--proc", "/proc", "--dev", "/dev"]
        for folder in ("/etc", "/tmp", "/opt", "/run", "/home", "/var"):
            argv += ["--perms", "0755", "--dir", folder]
        for name in ("usr", "bin", "sbin", "lib", "lib64", "etc/alternatives", "etc/ld.so.cache"):
            argv += ["--ro-bind-try", f"/{name}", f"/{name}"]
        argv += ["--chdir", "/", "sh", "-ec", BOOT]
        first = await asyncio.create_subprocess_exec(
            *argv, stdin=PIPE, stdout=PIPE, env=ENV, pass_fds=[writing], umask=0o022
        )
        os.close(writing)
        assert first.stdout and await first.stdout.readline() == b"up\n"
        with open(reading) as info:
            self._pid = int(json.load(info)["child-pid"])
        self._first = first

    async def start(self, argv: Sequence[str], user: str = "root") -> Process:
        async with self._booting:
            if self._dead:
                raise ProcessLookupError("the box is gone")
            if not self._first:
                await self._boot()
            enter = ["nsenter", f"--target={self._pid}", "--mount", "--pid", "--ipc", "--uts"]
            enter += ["--net"] if self.offline else []
            enter += ["setpriv", f"--bounding-set={ROOT_CAPABILITIES}", "--clear-groups"]
            enter += [f"--reuid={USERS[user]}", f"--regid={USERS[user]}"]
            if user != "root":  # What its sudo works by, since nothing here can be setuid.
                enter += ["--inh-caps=+setuid,+setgid", "--ambient-caps=+setuid,+setgid"]
            process = await asyncio.create_subprocess_exec(
                *enter, *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=ENV, start_new_session=True
            )
            self._entered.append(process)
            return process

    async def run(self, script: str, *words: str, stdin: bytes = b"", user: str = "root") -> bytes:
        process = await self.start(["sh", "-ec", script, "sh", *words], user)
        out, errors = await process.communicate(stdin)
        assert process.returncode == 0, errors
        return out

    def _inside(self) -> set[int]:
        found = set()
        for process in Path("/proc").glob("[0-9]*") if self._first else ():
            with contextlib.suppress(OSError):
                if (process / "ns/pid").samefile(f"/proc/{self._pid}/ns/pid"):
                    found.add(int(process.name))
        return found

    def _outside(self) -> set[int]:
        return {process.pid for process in self._entered if process.returncode is None}

    def pause(self) -> None:
        self.paused = True
        stopped = self._outside()  # First, or an nsenter would stop itself, at some later time.
        send(signal.SIGSTOP, stopped)
        while running := self._inside() - stopped:
            send(signal.SIGSTOP, running)
            stopped |= running

    def resume(self) -> None:
        self.paused = False
        send(signal.SIGCONT, self._inside())
        send(signal.SIGCONT, self._outside())

    async def destroy(self) -> None:
        async with self._booting:
            self._dead = True
            if self._first and self._first.returncode is None:
                send(signal.SIGKILL, {self._pid})
                if self.paused:
                    send(signal.SIGCONT, self._outside())
                await self._first.wait()


def send(number: int, pids: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill(process: Process) -> None:
    """Ends what `Machine.start` started."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


async def feed(process: Process, data: bytes) -> None:
    assert process.stdin
    process.stdin.write(data)
    await process.stdin.drain()


async def exit_code(process: Process) -> int:
    code = await process.wait()
    return code if code >= 0 else 128 - code
