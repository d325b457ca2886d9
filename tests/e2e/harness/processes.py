"""Finding the processes that belong to one test."""

import os
from pathlib import Path


def is_alive(pid: int) -> bool:
    """A zombie is not alive."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return False
    # A process whose first thread has ended shows as a zombie while the others hold its files.
    fields = stat.rpartition(b")")[2].split()
    return fields[0] not in (b"Z", b"X") or int(fields[17]) > 1


def _read(path: Path) -> bytes:
    try:
        return os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes()
    except OSError:
        return b""


def _refers_to(process: Path, mark: bytes) -> bool:
    if any(mark in _read(process / name) for name in ("cmdline", "environ", "cwd")):
        return True
    # A sandbox has none of those, but its volume is bound from the folder.
    return any(mark in line.split()[3] for line in _read(process / "mountinfo").splitlines())


def processes_of(folder: Path) -> dict[int, str]:
    """The command line of each process that refers to `folder`, whose name must be unique."""
    mark = os.fsencode(f"/{folder.name}/")
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        pid = int(process.name)
        if pid != os.getpid() and _refers_to(process, mark) and is_alive(pid):
            found[pid] = _read(process / "cmdline").replace(b"\0", b" ").decode(errors="replace")
    return found


def peak_memory(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
