"""What QEMU and Firecracker share. A box is a monitor process with the box's name in its words."""

import contextlib
import os
import platform
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ClassVar

from . import box_files, programs, vm_image, vm_stream
from .errors import DownError, GoneError, ProviderError
from .messages import Abilities, Box, BoxSpec, Layout
from .options import Option, Options
from .provider import Provider

MIB = 1 << 20


@dataclass(frozen=True)
class Machine:
    """Its files are open, so that a monitor can use them without a way into BULKHEAD_HOME."""

    memory_mib: int
    cpus: int
    kernel: int
    initramfs: int
    root: int
    disk: int
    command_line: str

    def descriptors(self) -> list[int]:
        return [self.kernel, self.initramfs, self.root, self.disk]


class VirtualMachine(Provider):
    OPTIONS: ClassVar = {
        "kernel": Option("path", "a kernel, in place of the template's /boot/vmlinuz*"),
        "modules": Option("path", "the folder of that kernel's modules, if it needs any"),
        "uid": Option("number", "whom the monitor runs as if the broker is root", default=65532),
    }
    CAN = Abilities(
        pause=True,
        limits=("memory", "cpus", "processes", "disk"),
        layers=True,
        whole_cpus=True,
        least_memory=128 * MIB,
        least_disk=8 * MIB,
    )

    NAME_FLAG: ClassVar[str]  # The monitor's word before the box's name.
    LINK: ClassVar[str]  # What carries the stream: "serial" or "vsock".
    LINK_DRIVER: ClassVar[str]

    def __init__(self, kind: str, owner: str, options: Options) -> None:
        super().__init__(kind, owner, options)
        uid = options.number("uid")
        if uid != int(uid) or not 0 < uid < 0xFFFFFFFF:
            raise ProviderError(f"{kind}'s uid must be a whole number above 0")
        self.uid = os.geteuid() or int(uid)

    @abstractmethod
    def check_host(self) -> None:
        """Raises DownError if this host cannot run the monitor."""

    @abstractmethod
    def launch(self, box: Box, machine: Machine) -> None: ...

    @abstractmethod
    def connect(self, box: Box) -> socket.socket:
        """Connects to the guest's relay. Raises OSError until that can be reached."""

    def check_progress(self, box: Box) -> None:
        """Raises if a silent machine has stopped for good, though its monitor runs."""

    def create(self, box: Box, spec: BoxSpec) -> Layout:
        if platform.machine() != "x86_64":
            raise DownError(f"{self.kind} runs only on x86-64")
        self.check_host()
        # The agent starts only once create has answered, so booting again loses nothing.
        self.destroy(box)
        self.folder(box).mkdir(0o700)
        with contextlib.ExitStack() as cleanup:
            self.launch(box, self._assemble(box, spec, cleanup))
        while (begun := self._begin(box)) is None:
            self.wait_a_moment(box)
        begun[0].close()
        return box_files.layout_of(spec)

    def attach(self, box: Box, command: list[str]) -> None:
        """The guest's relay does what `command` would."""
        if begun := self._begin(box):
            vm_stream.relay_stdio(*begun)
        self.require(box)
        if not begun:
            raise ProviderError(f"the guest of {box.name} does not answer")

    def renew(self, box: Box, lifetime_s: int) -> None:
        """The supervisor keeps the time, and the machine ends when that exits."""
        self.require(box)

    def destroy(self, box: Box) -> None:
        while monitors := self._monitors(box.name):
            for pid in monitors:
                self._kill(pid, box)
        if box.state:
            shutil.rmtree(self.folder(box), ignore_errors=True)

    def boxes(self) -> list[str]:
        self.check_host()
        return [name for pid in _pids() if (name := self._name_of(pid))]

    def require(self, box: Box) -> None:
        if not self._monitors(box.name):
            raise GoneError(f"the machine {box.name} has ended")

    def folder(self, box: Box) -> Path:
        return box.folder() / "vm"

    def address(self, box: Box, name: str) -> str:
        """Enters the box's folder, whose path may be too long for a socket, and gives `name`."""
        os.chdir(self.folder(box))
        return name

    def dial(self, box: Box, name: str) -> socket.socket:
        with contextlib.ExitStack() as cleanup:
            connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(self.address(box, name))
            cleanup.pop_all()
            return connection

    def kvm_groups(self) -> list[int] | None:
        """The groups with which the monitor can use KVM, or None if it cannot."""
        if not os.access("/dev/kvm", os.R_OK | os.W_OK):
            return None
        status = os.stat("/dev/kvm")
        if os.geteuid() != 0 or status.st_mode & 0o006 == 0o006 or status.st_uid == self.uid:
            return []
        return [status.st_gid] if status.st_gid != 0 and status.st_mode & 0o060 == 0o060 else None

    def spawn(self, box: Box, argv: Sequence[str], descriptors: Sequence[int]) -> None:
        """Starts the monitor, in the box's folder and never as root."""
        identity: dict[str, Any] = {}
        if os.geteuid() == 0:
            identity = {
                "user": self.uid,
                "group": self.uid,
                "extra_groups": self.kvm_groups() or [],
            }
            os.chown(self.folder(box), self.uid, self.uid)
        with (box.folder() / "console").open("wb") as console:
            # The guest decides how much it prints, so only the end is kept.
            self._tail = subprocess.Popen(
                [programs.find("tail", "coreutils"), "-c", "8192"],
                stdin=subprocess.PIPE,
                stdout=console,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        assert self._tail.stdin is not None
        with self._tail.stdin as printed:
            self._monitor = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
                cwd=self.folder(box),
                env={"PATH": os.environ.get("PATH", os.defpath)},
                pass_fds=descriptors,
                start_new_session=True,
                **identity,
            )

    def wait_a_moment(self, box: Box) -> None:
        """Fails, quoting its console, if the monitor that `spawn` started has ended."""
        time.sleep(0.02)
        if self._monitor.poll() is None:
            return
        self._tail.wait()
        printed = (box.folder() / "console").read_text(errors="replace").splitlines()
        lines = [line for line in printed if line.strip()]
        causes = [line for line in lines if "agentlink:" in line or "Kernel panic" in line]
        message = "\n".join(causes or lines[-8:]) or "it printed nothing"
        raise ProviderError(f"the machine did not boot: {message}")

    def _assemble(self, box: Box, spec: BoxSpec, cleanup: contextlib.ExitStack) -> Machine:
        limits = spec.limits
        memory, cpus, size = limits.memory or 1024 * MIB, limits.cpus or 1, limits.disk or 8 << 30
        image = vm_image.GuestImage(spec, self.options.text("kernel"), self.options.text("modules"))
        kernel = cleanup.enter_context(image.kernel().open("rb"))
        root = cleanup.enter_context(image.root().open("rb"))
        # It has no name, so it goes when the machine does.
        disk = cleanup.enter_context(tempfile.TemporaryFile(dir=self.folder(box)))  # noqa: SIM115
        vm_image.format_disk(disk, int(size))
        initramfs: IO[bytes] = cleanup.enter_context(programs.memory_file())
        image.write_initramfs(initramfs, self.LINK_DRIVER)
        os.fchown(disk.fileno(), self.uid, -1)
        guest = [self.LINK, box_files.hostname_of(spec), spec.lifetime_s, limits.processes or 0]
        command_line = "console=ttyS0 quiet panic=-1 -- guest boot " + " ".join(map(str, guest))
        files = (kernel.fileno(), initramfs.fileno(), root.fileno(), disk.fileno())
        return Machine(int(memory // MIB), int(cpus), *files, command_line)

    def _begin(self, box: Box) -> tuple[socket.socket, bytes] | None:
        try:
            guest = self.connect(box)
        except OSError:
            return None
        received = vm_stream.begin(guest, lambda: self.check_progress(box))
        if received is None:
            guest.close()
            return None
        return guest, received

    def _name_of(self, pid: int) -> str | None:
        """The box that a process runs, if it is a monitor of our user's."""
        process = Path(f"/proc/{pid}")
        with contextlib.suppress(OSError, ValueError, IndexError):
            words = (process / "cmdline").read_text().split("\0")
            name = words[words.index(self.NAME_FLAG) + 1]
            uid = (process / "status").read_text().partition("\nUid:")[2].split()[0]
            if int(uid) == self.uid:
                return name
        return None

    def _monitors(self, name: str) -> list[int]:
        return [pid for pid in _pids() if self._name_of(pid) == name]

    def _kill(self, pid: int, box: Box) -> None:
        with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as cleanup:
            process = os.pidfd_open(pid)
            cleanup.callback(os.close, process)
            if self._name_of(pid) == box.name:  # Again, now that the pid cannot change hands.
                signal.pidfd_send_signal(process, signal.SIGKILL)
                select.select([process], [], [])


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]
