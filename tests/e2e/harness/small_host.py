"""A host with little memory, few processes or a small disk, for one broker. It takes root."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.installation import Bulkhead
from harness.waiting import eventually

TOP = Path("/sys/fs/cgroup")
IS_V2 = (TOP / "cgroup.controllers").exists()


def _parent(controller: str) -> Path:
    """With v2, only the top may have both processes and children with controllers."""
    if IS_V2:
        return TOP
    (own,) = re.findall(rf":{controller}:/(.*)", Path("/proc/self/cgroup").read_text())
    return TOP / controller / str(own)


def _remove(cgroup: Path) -> bool:
    with contextlib.suppress(OSError):
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()
    return not cgroup.exists()


@contextlib.contextmanager
def small_host(
    bulkhead: Bulkhead, memory: int | None = None, processes: int | None = None
) -> Iterator[dict[str, Path]]:
    """Starts the broker in cgroups of root's with those limits, and gives them by controller."""
    settings = {
        "memory": ("memory.max" if IS_V2 else "memory.limit_in_bytes", memory),
        "pids": ("pids.max", processes),
    }
    cgroups = {}
    try:
        for controller, (file, value) in settings.items():
            if value is not None:
                cgroup = cgroups[controller] = _parent(controller) / bulkhead.root.name
                cgroup.mkdir(exist_ok=True)
                (cgroup / file).write_text(str(value))
                if IS_V2:
                    os.setxattr(cgroup, "user.delegate", b"1")
        joining = "".join(f"echo $$ > {cgroup}/cgroup.procs; " for cgroup in cgroups.values())
        argv = ["sh", "-ec", joining + 'exec "$@"', "sh", *bulkhead.prefix, "bulkhead", "status"]
        subprocess.run(argv, env=bulkhead.env, cwd="/", capture_output=True, check=True)
        yield cgroups
    finally:
        bulkhead.run("shutdown", code=None)
        eventually(lambda: all(map(_remove, cgroups.values())), "the test's cgroups to empty")


@contextlib.contextmanager
def small_disk(bulkhead: Bulkhead, size: str, inodes: int = 100_000) -> Iterator[Path]:
    """Puts the home on a tmpfs that only this test's commands see, and gives a path to its top."""
    disk = bulkhead.root / "disk"
    disk.mkdir()
    options = f"size={size},nr_inodes={inodes}"
    script = f'mount -t tmpfs -o {options} tmpfs "$0" && echo mounted && exec cat'
    argv = ["unshare", "--mount", "sh", "-c", script, str(disk)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline() == b"mounted\n"
        before = bulkhead.prefix
        entering = ["nsenter", f"--target={holder.pid}", "--mount", f"--wdns={bulkhead.work}"]
        bulkhead.prefix = entering + before
        bulkhead.env["BULKHEAD_HOME"] = str(disk / "home")
        top = Path(f"/proc/{holder.pid}/root{disk}")
        bulkhead.home.symlink_to(top / "home")  # For the test itself, which is outside.
        try:
            yield top
        finally:
            bulkhead.run("shutdown", code=None)
            bulkhead.prefix = before
