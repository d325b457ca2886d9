"""Engines and servers that a test starts for itself."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.commands import Background
from harness.installation import Word
from harness.waiting import eventually

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

# A machine of its own: what runs there sees neither the host's network nor its /run, and ends with
# the first process. It takes root.
APART = ("unshare", "--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child")
APART_SETUP = "mount -t tmpfs run /run; busybox ip link set lo up"


def output(*argv: Word, env: dict[str, str] | None = None, stdin: bytes = b"") -> str:
    words = [str(word) for word in argv]
    done = subprocess.run(words, input=stdin, capture_output=True, env=env, check=False)
    assert done.returncode == 0, f"{words} failed: {done.stderr.decode(errors='replace')}"
    return done.stdout.decode()


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder that any user can enter."""
    folder = Path(tempfile.mkdtemp(prefix="bulkhead-kind-"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        subprocess.run(["rm", "-rf", "--one-file-system", folder], check=False)


@contextlib.contextmanager
def daemon(
    folder: Path, *argv: Word, is_ready: Callable[[Background], object], patience: float = 180
) -> Iterator[Background]:
    words = [str(word) for word in argv]
    env = {"PATH": SYSTEM_PATH, "HOME": str(folder)}
    with contextlib.closing(Background(words, env, folder, b"")) as running:

        def has_started() -> object:
            assert running.running, f"{words} ended: {running.err[-3000:]}"
            return is_ready(running)

        eventually(has_started, f"{words} to start", patience)
        yield running


def write_program(path: Path, script: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(script)
    path.chmod(0o755)
