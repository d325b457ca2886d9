"""The built-in providers read a template's layers by way of `agentlink`."""

import os
import stat
import subprocess
import sys

from harness import REPOSITORY

LIST_TREE = """
import sys
from pathlib import Path
from providers import trees
for name, node in trees.merge(Path(sys.argv[1]), [Path(path) for path in sys.argv[2:]]).items():
    print(ascii(name), node.read())
"""


def test_a_provider_sees_layers_as_an_overlay_shows_them(bulkhead, tmp_path):
    lower, upper = tmp_path / "lower", tmp_path / "upper"
    for layer, names in (
        (lower, ["gone", "kept/both", "kept/a b\udcff", "opaque/hidden"]),
        (upper, ["kept/both", "opaque/new"]),
    ):
        for name in names:
            (layer / name).parent.mkdir(parents=True, exist_ok=True)
            (layer / name).write_text(layer.name)
    os.mknod(upper / "gone", stat.S_IFCHR)
    os.setxattr(upper / "opaque", "user.overlay.opaque", b"y")
    (upper / "link").symlink_to("/etc")

    command = [sys.executable, "-B", "-c", LIST_TREE, bulkhead.bin / "agentlink", lower, upper]
    listed = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert listed.stdout.splitlines() == [
        "'kept' b''",
        r"'kept/a b\udcff' b'lower'",
        "'kept/both' b'upper'",
        "'link' b'/etc'",
        "'opaque' b''",
        "'opaque/new' b'upper'",
    ]
