"""Packages from PyPI and npm, installed once into build/downloads and shared by every test.

The installers run with this process's environment, so its pip and npm settings apply.
"""

import fcntl
import hashlib
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.installation import REPOSITORY

CACHE = REPOSITORY / "build/downloads"

# For `pytest.mark.timeout`, on a test that may be the first to need a download.
DOWNLOAD_PATIENCE = 900


def pypi_packages(*pins: str) -> Path:
    """A folder for PYTHONPATH that has `pins`, such as "mcp==2.4.1". Do not write in it."""
    assert all("==" in pin for pin in pins), f"pin a version: {pins}"
    install = [sys.executable, "-m", "pip", "install", "--no-input", "--only-binary=:all:"]
    return _once(sys.implementation.cache_tag, pins, lambda to: [*install, "--target", to, *pins])


def npm_packages(*pins: str, scripts: bool = False) -> Path:
    """A folder whose node_modules has `pins`, such as "zeromq@6.5.0". Do not write in it.

    The packages' install scripts run only with `scripts`.
    """
    assert all(re.search(r".@\d", pin) for pin in pins), f"pin a version: {pins}"
    install = ["npm", "install", "--no-audit", "--no-fund", "--no-update-notifier"]
    install += [] if scripts else ["--ignore-scripts"]
    kind = "npm-scripts" if scripts else "npm"
    return _once(kind, pins, lambda to: [*install, "--prefix", to, *pins])


def made_once(kind: str, pins: Sequence[str], script: str, *words: str | Path) -> Path:
    """What a shell script, given `words`, makes in an empty folder. `pins` name all its inputs."""
    command = ["sh", "-ec", f'cd "$0"\n{script}']
    return _once(kind, pins, lambda to: [*command, to, *map(str, words)])


def _once(kind: str, pins: Sequence[str], command: Callable[[str], list[str]]) -> Path:
    """The folder appears whole or not at all, however many processes ask for it."""
    digest = hashlib.sha256(" ".join(sorted(pins)).encode()).hexdigest()[:8]
    name = "-".join([kind, *re.findall(r"\w+", pins[0]), digest])
    folder, draft = CACHE / name, CACHE / f"{name}.draft"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            argv = command(str(draft))
            done = subprocess.run(argv, capture_output=True, text=True, umask=0o022, check=False)
            assert done.returncode == 0, f"{argv} failed\n{done.stdout}\n{done.stderr}"
            draft.rename(folder)
    return folder
