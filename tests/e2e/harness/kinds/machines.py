"""What the kinds with a kernel of their own share: Debian's kernel, and finding their monitors."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.downloads import made_once
from harness.installation import Bulkhead
from harness.kinds import Kind

MONITOR_UID = os.geteuid() or 65532
PACKAGE = "linux-image-cloud-amd64"


def kernel_files() -> Path:
    """A folder with boot/ and lib/modules/. Installing the package would change how we boot."""
    script = f"""
        apt-get download $(apt-cache depends {PACKAGE} | sed -n 's/.*Depends: //p')
        dpkg-deb --extract ./*.deb . && rm ./*.deb
    """
    return made_once("deb", [PACKAGE], script)


def kernel_options() -> dict[str, Any]:
    (kernel,) = kernel_files().glob("boot/vmlinuz-*")
    return {"kernel": str(kernel), "modules": str(kernel_files() / "lib/modules")}


def monitors(flag: str) -> set[str]:
    """The names that follow `flag` in the words of any process."""
    names = set()
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            names |= set(re.findall(rf"\0{flag}\0(bh-[^\0]+)", os.fsdecode(path.read_bytes())))
    return names


@contextlib.contextmanager
def kind(bulkhead: Bulkhead, name: str, flag: str, **options: str) -> Iterator[Kind]:
    planted: dict[str, subprocess.Popen[bytes]] = {}

    def boxes() -> set[str]:
        """Tests that run side by side share the machine, and so see each other's monitors."""
        ours = f"bh-{bulkhead.run('status', '--json').json()['owner']}-"
        running = {box for box in monitors(flag) if box.startswith(ours)}
        return running | {box for box, process in planted.items() if process.poll() is None}

    def plant(box: str, owner: str) -> None:
        argv = [sys.executable, "-c", "print(flush=True); input()", flag, box]
        pipe, user = subprocess.PIPE, MONITOR_UID
        process = planted[box] = subprocess.Popen(argv, stdin=pipe, stdout=pipe, user=user, cwd="/")
        assert process.stdout and process.stdout.readline()

    try:
        yield Kind({"kind": name, **kernel_options(), **options}, boxes, plant)
    finally:
        for process in planted.values():
            process.kill()
            process.communicate()
