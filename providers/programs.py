"""Running the programs that providers drive: docker, ssh, kubectl and the like."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO

from .errors import DownError, ProviderError

Feed = bytes | Callable[[IO[bytes]], None]


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: bytes
    stderr_tail: str  # The end of stderr.

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    def check(self, doing: str) -> "Outcome":
        if self.code != 0:
            raise ProviderError(f"cannot {doing}: {self.stderr_tail or f'exit code {self.code}'}")
        return self


def find(name: str, package: str) -> str:
    """An ordinary user's PATH may lack sbin, where mkfs is."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if found is None:
        raise DownError(f"{name} is not on PATH; install {package}")
    return os.path.abspath(found)


def memory_file(content: bytes = b"") -> IO[bytes]:
    file = os.fdopen(os.memfd_create("bulkhead"), "w+b")
    file.write(content)
    file.seek(0)
    return file


def run(argv: Sequence[str], feed: Feed = b"", keep: Sequence[int] = ()) -> Outcome:
    """`feed` is the input, or writes it. `keep` has descriptors to pass on."""
    # Files, since a pipe would stay open in whatever daemon the program leaves behind.
    with memory_file() as stdout, memory_file() as stderr:
        process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, pass_fds=keep
        )
        assert process.stdin is not None
        try:
            with contextlib.suppress(BrokenPipeError):  # Its own error says more.
                process.stdin.write(feed) if isinstance(feed, bytes) else feed(process.stdin)
        except BaseException:
            process.kill()  # Before it can take half of its input for the whole.
            raise
        finally:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        stderr_tail = stderr.read().decode(errors="replace")[-2000:].strip()
        return Outcome(process.returncode, stdout.read(), stderr_tail)


def join(argv: Sequence[str]) -> int:
    """Runs a program on this process's own streams, and returns its exit code."""
    return subprocess.run(argv, check=False).returncode
