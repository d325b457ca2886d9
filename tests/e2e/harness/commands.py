"""Commands that are running, and those that have ended."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from harness.waiting import PATIENCE, eventually


@dataclass(frozen=True)
class Finished:
    code: int  # -N for signal N.
    stdout: bytes
    stderr: bytes

    @property
    def out(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def err(self) -> str:
        return self.stderr.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.stdout)

    def json_lines(self) -> list[Any]:
        return [json.loads(line) for line in self.stdout.splitlines()]


def _contents(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)


class Background:
    """A running command. Its output goes to files, so it never waits for a reader."""

    def __init__(
        self, argv: list[str], env: dict[str, str], cwd: Path, stdin: str | bytes | None
    ) -> None:
        """With `stdin` None, the input is the pipe `process.stdin`."""
        self._command = shlex.join(argv)
        self._stdout = tempfile.TemporaryFile()  # noqa: SIM115
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as source:
            source.write(stdin.encode() if isinstance(stdin, str) else stdin or b"")
            source.seek(0)
            self.process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=subprocess.PIPE if stdin is None else source,
                stdout=self._stdout,
                stderr=self._stderr,
                start_new_session=True,
            )

    @property
    def out(self) -> str:
        return _contents(self._stdout).decode(errors="replace")

    @property
    def err(self) -> str:
        return _contents(self._stderr).decode(errors="replace")

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def expect(self, text: str, timeout: float = PATIENCE) -> None:
        """Waits until `text` is in stdout or stderr."""

        def printed() -> bool:
            ended = not self.running
            if text in self.out or text in self.err:
                return True
            assert not ended, self._describe(f"ended without printing {text!r}")
            return False

        eventually(printed, f"{text!r} from {self._command}", timeout)

    def wait(self, code: int | None = 0, timeout: float = PATIENCE) -> Finished:
        """Waits for the end, and checks the exit code unless `code` is None."""
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(self._describe(f"still ran after {timeout:g} s")) from None
        actual = self.process.returncode
        assert code in (None, actual), self._describe(f"exited with {actual}, not {code}")
        return Finished(actual, _contents(self._stdout), _contents(self._stderr))

    def interrupt(self) -> None:
        """As Ctrl-C does."""
        os.killpg(self.process.pid, signal.SIGINT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()
        for file in (self.process.stdin, self._stdout, self._stderr):
            if file:
                file.close()

    def _describe(self, problem: str) -> str:
        return f"{self._command} {problem}\nstdout: {self.out[-4000:]}\nstderr: {self.err[-4000:]}"
