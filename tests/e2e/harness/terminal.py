"""A `bulkhead` command with a terminal of its own."""

import contextlib
import os
import select
import subprocess
import termios

from harness.installation import Bulkhead
from harness.waiting import PATIENCE


class Terminal:
    """`screen` is all that the command has written. `env` adds to the environment."""

    def __init__(self, bulkhead: Bulkhead, *args: str, **env: str) -> None:
        self.screen = b""
        self._master, slave = os.openpty()
        self.resize(24, 80)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *bulkhead.prefix, "bulkhead", *args],
            env=bulkhead.env | {"TERM": "xterm"} | env,
            cwd=bulkhead.work,
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)

    @property
    def raw(self) -> bool:
        return not termios.tcgetattr(self._master)[3] & termios.ICANON

    def _read(self) -> bytes:
        assert select.select([self._master], [], [], PATIENCE)[0], self.screen
        with contextlib.suppress(OSError):
            piece = os.read(self._master, 65536)
            self.screen += piece
            return piece
        return b""

    def expect(self, text: bytes) -> None:
        while text not in self.screen:
            assert self._read(), self.screen

    def type(self, keys: bytes) -> None:
        os.write(self._master, keys)

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self._master, (rows, columns))

    def hang_up(self) -> int:
        os.close(self._master)
        return self.process.wait(PATIENCE)

    def finish(self) -> int:
        """Reads to the end, and leaves the terminal open."""
        while self._read():
            pass
        return self.process.wait(PATIENCE)

    def wait(self) -> int:
        self.finish()
        return self.hang_up()
