"""Root folders made of this host's programs, for the kinds that do not see its /usr."""

import re
import shutil
import subprocess
from pathlib import Path

from harness.installation import BIN

REVIEW_TOOLS = "bash git cppcheck shellcheck awk find grep sed sort timeout"


def _copy(file: str, root: Path, to: str | None = None) -> None:
    target = root / (to or file).lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy(file, target)


def _copy_libraries(programs: list[str], root: Path) -> None:
    # ldd fails for a static program, which needs none.
    linked = subprocess.run(["ldd", *programs], check=False, capture_output=True, text=True).stdout
    for library in set(re.findall(r"(/\S+) \(0x", linked)):
        _copy(library, root)


def make_small_root(root: Path) -> Path:
    """Has busybox, under the name of each of its commands."""
    _copy("/bin/busybox", root)
    _copy_libraries(["/bin/busybox"], root)
    names = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    for name in set(names) - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")
    for folder in ("etc", "tmp"):
        (root / folder).mkdir()
    root.chmod(0o755)
    return root


def make_review_root(root: Path) -> Path:
    """Has what the review example's agents run, too."""
    make_small_root(root)
    programs = [f"/usr/bin/{name}" for name in REVIEW_TOOLS.split()]
    for program in programs:
        _copy(program, root)
    _copy("/bin/bash", root)
    _copy_libraries([*programs, str(BIN / "review-lead")], root)
    for settings in Path("/usr/lib").glob("*/cppcheck/cfg"):
        for name in ("std.cfg", "googletest.cfg"):
            _copy(str(settings / name), root)
    return root
