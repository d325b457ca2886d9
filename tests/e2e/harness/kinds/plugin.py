"""The example plugin, which is real."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.installation import REPOSITORY, Bulkhead
from harness.kinds import Kind

MARKS: list[str] = []
PROGRAM = REPOSITORY / "topologies/examples/plugin/bwrap_box.py"


@contextlib.contextmanager
def provide(bulkhead: Bulkhead) -> Iterator[Kind]:
    # Its boxes may be another user, who must be able to reach them.
    bulkhead.root.chmod(0o711)
    folder = Path(tempfile.mkdtemp(prefix="boxes-", dir=bulkhead.root))
    folder.chmod(0o711)
    yield Kind(
        sandbox={"plugin": str(PROGRAM), "folder": str(folder)},
        boxes=lambda: {box.name for box in folder.iterdir()},
        plant=lambda name, _: (folder / name).mkdir(),
        template=lambda _: "host",
    )
