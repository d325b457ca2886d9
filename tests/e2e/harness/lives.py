"""Looking at a life from outside, without entering it, which would wake it."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from harness.installation import Bulkhead, Session
from harness.waiting import eventually


def until_state(session: Session, name: str, state: str) -> dict[str, Any]:
    def probe() -> dict[str, Any] | None:
        agent = session.agent(name)
        return agent if agent.get("state") == state else None

    return eventually(probe, f"{name} to be {state}")


def volume_file(bulkhead: Bulkhead, name: str) -> Path:
    return eventually(lambda: next(bulkhead.home.glob(f"sessions/*/volumes/*/**/{name}"), None))


def cgroups_of(bulkhead: Bulkhead) -> set[Path]:
    """The folders of the cgroups that were made for this test's sandboxes."""
    lines = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    mounts = [(words[3], Path(words[4])) for words in lines if words[-3].startswith("cgroup")]
    paths: set[str] = set()
    for pid in bulkhead.processes():
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/cgroup").read_text()
            paths.update(re.findall(r":(/[^:]*bulkhead-[0-9a-f]{16})$", text, re.MULTILINE))
    found = {at / os.path.relpath(path, root) for path in paths for root, at in mounts}
    return {folder for folder in found if folder.exists()}
