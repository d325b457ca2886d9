"""What a virtual machine boots from. agentlink/guest/ is what then runs in it."""

import gzip
import lzma
import os
import re
import stat
import struct
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO

from . import box_files, programs, trees
from .errors import ProviderError
from .messages import BoxSpec

# Each is loaded if the kernel has it as a module, and otherwise taken to be built in.
DRIVERS = ("virtio_mmio", "virtio_blk", "squashfs", "overlay", "crc32c_generic", "ext4")


class GuestImage:
    """The parts that take long to make are kept beside the template, and go when it does."""

    def __init__(self, spec: BoxSpec, kernel: str, modules: str) -> None:
        if not spec.layers:
            raise ProviderError("a virtual machine needs a `template` that is a whole system")
        self._spec = spec
        self._kernel = Path(kernel) if kernel else None
        self._modules = Path(modules) if modules else None
        self._merged: trees.Tree | None = None

    def root(self) -> Path:
        def make(output: IO[bytes]) -> None:
            tree = box_files.template_root(self._spec)
            squash = programs.find("mksquashfs", "squashfs-tools")
            programs.run(
                [
                    squash,
                    "-",
                    output.name,
                    "-tar",
                    "-noappend",
                    "-quiet",
                    "-Xcompression-level",
                    "1",
                ],
                lambda tar: trees.write_tar(tree, tar),
            ).check("pack the template, which takes squashfs-tools 4.5")

        return self._cached("root", make)

    def kernel(self) -> Path:
        """The unpacked kernel, which Firecracker needs and which saves an emulator seconds."""
        return self._cached("kernel", lambda output: output.write(unpack_kernel(self._packed())))

    def write_initramfs(self, output: IO[bytes], link_driver: str) -> None:
        """The kernel unpacks one archive after another."""

        def make(archive: IO[bytes]) -> None:
            modules = in_load_order(self._module_files(), [*DRIVERS, link_driver])
            tree: trees.Tree = {}
            for number, module in enumerate(modules):
                trees.put(tree, f"modules/{number}", trees.file(module))
            write_cpio(tree, archive)

        output.write(self._cached(link_driver, make).read_bytes())
        # Root owns /init, since the top folder is sticky and a kernel may follow no one else's link
        # there.
        tree = {"init": replace(trees.symlink(f"added{box_files.OURS}/bin/agentlink"), owner=0)}
        trees.put(tree, "dev/console", trees.Node(stat.S_IFCHR | 0o600, owner=0))
        trees.put(tree, "added/etc/hosts", trees.file(box_files.hosts_of(self._spec).encode()))
        for path, node in box_files.own_files(self._spec).items():
            trees.put(tree, f"added/{path}", node)
        write_cpio(tree, output)
        output.flush()

    def _cached(self, part: str, make: Callable[[IO[bytes]], object]) -> Path:
        layers = self._spec.layers
        chosen = [path for path in (self._kernel, self._modules) if path and part != "root"]
        path = layers[-1].parent / f"vm-{part}-{trees.key_of([*layers, *chosen])}"
        with trees.locked(layers[-1]):
            if not path.exists():
                with path.with_suffix(".draft").open("wb") as draft:
                    make(draft)
                    draft.flush()
                    os.fsync(draft.fileno())
                os.chmod(draft.name, 0o644)
                os.rename(draft.name, path)
        return path

    def _tree(self) -> trees.Tree:
        if self._merged is None:
            self._merged = trees.merge(self._spec.agentlink, self._spec.layers)
        return self._merged

    def _kernel_name(self) -> str:
        names = [
            path
            for path, node in self._tree().items()
            if re.fullmatch(r"boot/vmlinu[xz][^/]*", path) and stat.S_ISREG(node.mode)
        ]
        if not names:
            raise ProviderError(
                "the template has no /boot/vmlinuz*; install a kernel in it, such as Debian's "
                "linux-image-cloud-amd64, or name one with the option `kernel`"
            )
        return max(names, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])

    def _packed(self) -> bytes:
        return (
            self._kernel.read_bytes() if self._kernel else self._tree()[self._kernel_name()].read()
        )

    def _module_files(self) -> trees.Tree:
        if self._kernel or self._modules:
            return trees.merge(self._spec.agentlink, [self._modules]) if self._modules else {}
        version = self._kernel_name().partition("-")[2]
        versions = {path.split("/")[-1] for path in self._tree() if _holds_modules(path)}
        if version not in versions and len(versions) == 1:  # Alpine's kernel is vmlinuz-virt.
            (version,) = versions
        inside = (f"lib/modules/{version}/", f"usr/lib/modules/{version}/")
        return {path: node for path, node in self._tree().items() if path.startswith(inside)}


def _holds_modules(path: str) -> bool:
    return re.fullmatch(r"(usr/)?lib/modules/[^/]+", path) is not None


def in_load_order(files: trees.Tree, wanted: list[str]) -> list[bytes]:
    """Reads each module's own list of needs, since depmod may never have run."""
    available = {
        found[1].replace("-", "_"): node
        for path, node in files.items()
        if (found := re.search(r"([^/]+)\.ko(\.(gz|xz|zst))?$", path)) and stat.S_ISREG(node.mode)
    }
    ordered = []

    def add(name: str) -> None:
        if node := available.pop(name.replace("-", "_"), None):
            module = decompress(node.read())
            if needs := re.search(rb"\0depends=([\w,-]+)\0", module):
                for need in needs[1].decode().split(","):
                    add(need)
            ordered.append(module)

    for name in wanted:
        add(name)
    return ordered


def decompress(data: bytes) -> bytes:
    try:
        if data.startswith(b"\x1f\x8b"):
            return gzip.decompress(data)
        if data.startswith(b"\xfd7zXZ"):
            return lzma.LZMADecompressor().decompress(data)
    except (lzma.LZMAError, gzip.BadGzipFile, EOFError) as error:
        raise ProviderError(f"the kernel or one of its modules is damaged: {error}") from None
    for magic, tool in ((b"\x02\x21\x4c\x18", "lz4"), (b"\x28\xb5\x2f\xfd", "zstd")):
        if data.startswith(magic):
            return programs.run([programs.find(tool, tool), "-dc"], data).check("unpack").stdout
    return data


def unpack_kernel(image: bytes) -> bytes:
    """The ELF file within a bzImage, whose header says where it is."""
    if image[0x202:0x206] == b"HdrS":
        offset, size = struct.unpack_from("<II", image, 0x248)
        start = (image[0x1F1] + 1) * 512 + offset
        payload = image[start : start + size]
        # The build appends the unpacked size, but for gzip, which ends with it anyway.
        image = decompress(payload if payload.startswith(b"\x1f\x8b") else payload[:-4])
    if not image.startswith(b"\x7fELF"):
        raise ProviderError("the kernel is neither a vmlinux nor a bzImage that can be unpacked")
    return image


def write_cpio(tree: trees.Tree, output: IO[bytes]) -> None:
    for number, (path, node) in enumerate([*tree.items(), ("TRAILER!!!", trees.Node(0))]):
        name, content = path.encode() + b"\0", node.read()
        device = (5, 1) if stat.S_ISCHR(node.mode) else (0, 0)  # The console is the only one.
        fields = (number + 1, node.mode, node.owner, node.owner, 1, 0, len(content), 0, 0, *device)
        head = b"070701" + b"".join(b"%08x" % field for field in (*fields, len(name), 0)) + name
        for part in (head, content):
            output.write(part + b"\0" * (-len(part) % 4))


def format_disk(disk: IO[bytes], size: int) -> None:
    disk.truncate(size)
    mkfs = [programs.find("mkfs.ext4", "e2fsprogs"), "-qF", "-m0", "-O^has_journal,^resize_inode"]
    target = f"/proc/self/fd/{disk.fileno()}"
    programs.run([*mkfs, "-Elazy_itable_init", target], keep=[disk.fileno()]).check("make a disk")
