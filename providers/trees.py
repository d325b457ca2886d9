"""File trees for a box: a template's layers merged into one, and the files that we add."""

import contextlib
import fcntl
import hashlib
import io
import os
import stat
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .programs import run

AGENT_ID = 1000


@dataclass(frozen=True)
class Node:
    mode: int
    content: bytes | Path = b""  # A file's, or where to find it. A symlink's target.
    owner: int = AGENT_ID
    mtime: int = 0

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content.read_bytes()


# By path, with no leading slash, each folder before its content. Nothing lies beneath a symlink, so
# unpacking cannot be led astray.
Tree = dict[str, Node]


def folder(permissions: int = 0o755, owner: int = AGENT_ID) -> Node:
    return Node(stat.S_IFDIR | permissions, owner=owner)


def file(content: bytes | Path, permissions: int = 0o644, owner: int = AGENT_ID) -> Node:
    return Node(stat.S_IFREG | permissions, content, owner)


def symlink(target: str) -> Node:
    return Node(stat.S_IFLNK | 0o777, os.fsencode(target))


def merge(agentlink: Path, layers: Sequence[Path]) -> Tree:
    """What overlayfs would show of the layers, which come lowest first."""
    folders = [f"{layer}/" for layer in reversed(layers)]
    shown = run([str(agentlink), "browse", "overlay", *folders]).check("read the template's files")
    tree: Tree = {}
    for entry in shown.stdout.split(b"\0")[:-1]:
        layer, _, name = os.fsdecode(entry).partition(" ")
        source = Path(folders[int(layer)], name)
        status = source.lstat()
        mode, mtime = status.st_mode & ~0o6000, int(status.st_mtime)
        if stat.S_ISDIR(mode):
            tree[name] = Node(mode | 0o700, mtime=mtime)
        elif stat.S_ISLNK(mode):
            tree[name] = symlink(os.readlink(source))
        elif stat.S_ISREG(mode):  # What remains is a FIFO, a device or a socket.
            tree[name] = Node(mode, source, mtime=mtime)
    return tree


def put(tree: Tree, path: str, node: Node) -> None:
    """Replaces whatever is in the way. A folder keeps its content."""
    parent = os.path.dirname(path)
    if parent and not (parent in tree and stat.S_ISDIR(tree[parent].mode)):
        put(tree, parent, folder())
    if path in tree and stat.S_ISDIR(tree[path].mode) and not stat.S_ISDIR(node.mode):
        for name in [name for name in tree if name.startswith(f"{path}/")]:
            del tree[name]
    tree[path] = node


def write_tar(tree: Tree, output: IO[bytes]) -> None:
    with tarfile.open(fileobj=output, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        for path, node in tree.items():
            info = tarfile.TarInfo(path)
            info.mode, info.mtime = stat.S_IMODE(node.mode), node.mtime
            info.uid = info.gid = node.owner
            if stat.S_ISREG(node.mode):
                source = node.content
                with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as data:
                    info.size = data.seek(0, os.SEEK_END)
                    data.seek(0)
                    archive.addfile(info, data)
                continue
            info.type = tarfile.DIRTYPE if stat.S_ISDIR(node.mode) else tarfile.SYMTYPE
            info.linkname = os.fsdecode(node.read())
            archive.addfile(info)


def key_of(paths: Sequence[Path]) -> str:
    """Names what is made from these. A layer never changes, but may be removed and made again."""
    facts = [(str(path), (status := path.stat()).st_ino, status.st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Locks `path`, so that only one of the replicas that start together converts a template."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
