"""`sandbox: microvm`: QEMU's smallest machine, with no network device, itself inside bubblewrap."""

import contextlib
import json
import os
import re
import socket
from pathlib import Path
from typing import Any, ClassVar

from . import box_files, programs
from .errors import DownError, ProviderError
from .messages import Box, BoxSpec, Layout
from .options import Option
from .vm import Machine, VirtualMachine

ENDED = {"error": {"desc": "it has ended"}}


class Microvm(VirtualMachine):
    OPTIONS: ClassVar = {
        **VirtualMachine.OPTIONS,
        "accelerator": Option(
            "string",
            "kvm, tcg (emulation), or auto, which is kvm where it can be used",
            default="auto",
            choices=("auto", "kvm", "tcg"),
        ),
    }
    NAME_FLAG = "-name"
    LINK = "serial"
    LINK_DRIVER = "virtio_console"

    _kvm_has_failed = False

    def create(self, box: Box, spec: BoxSpec) -> Layout:
        try:
            return super().create(box, spec)
        except DownError:
            if not self._kvm_has_failed or self.options.text("accelerator") != "auto":
                raise
        return super().create(box, spec)

    def check_progress(self, box: Box) -> None:
        """Nested KVM may open, and then be unable to run an ordinary kernel."""
        if self._execute(box, "query-status")["status"] == "internal-error":
            self._kvm_has_failed = True
            raise DownError("this host's KVM cannot run the guest; set `accelerator: tcg`")

    def check_host(self) -> None:
        _qemu()
        if self.options.text("accelerator") == "kvm" and self.kvm_groups() is None:
            raise DownError("/dev/kvm cannot be used; join its group, or set `accelerator: auto`")

    def launch(self, box: Box, machine: Machine) -> None:
        with contextlib.ExitStack() as cleanup:
            link, control = (self._listen(box, name, cleanup) for name in ("link", "control"))
            words = [_qemu(), self.NAME_FLAG, box.name, "-nodefaults", "-no-user-config"]
            words += ["-machine", "microvm,rtc=on", "-cpu", "max", "-display", "none", "-no-reboot"]
            words += ["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"]
            words += [word for name in self._accelerators() for word in ("-accel", name)]
            words += ["-m", str(machine.memory_mib), "-smp", str(machine.cpus), "-serial", "stdio"]
            words += ["-kernel", f"/proc/self/fd/{machine.kernel}"]
            words += ["-initrd", f"/proc/self/fd/{machine.initramfs}"]
            words += ["-append", " ".join(["reboot=t", *self._clock(), machine.command_line])]
            for name, file, mode in (
                ("root", machine.root, "readonly=on"),
                ("disk", machine.disk, "cache=unsafe"),
            ):
                drive = f"id={name},file=/proc/self/fd/{file},format=raw,if=none,file.locking=off"
                words += ["-drive", f"{drive},{mode}", "-device", f"virtio-blk-device,drive={name}"]
            for name, listener in (("link", link), ("control", control)):
                words += ["-chardev", f"socket,id={name},fd={listener},server=on,wait=off"]
            words += ["-device", "virtio-serial-device,max_ports=2"]
            words += ["-device", "virtserialport,chardev=link,nr=1", "-mon", "control,mode=control"]
            self.spawn(box, [*self._confinement(), *words], [*machine.descriptors(), link, control])

    def connect(self, box: Box) -> socket.socket:
        return self.dial(box, "link")

    def pause(self, box: Box) -> None:
        self._execute(box, "stop")

    def resume(self, box: Box) -> None:
        self._execute(box, "cont")

    def _accelerators(self) -> list[str]:
        """QEMU takes the first that works."""
        chosen = self.options.text("accelerator")
        if chosen != "auto":
            return [chosen]
        return ["tcg"] if self._kvm_has_failed or self.kvm_groups() is None else ["kvm", "tcg"]

    def _clock(self) -> list[str]:
        """An emulated guest reads the host's TSC. On a busy host it fails to measure the rate, and
        then waits for ever for a timer's tick. So it is told: x86's BogoMIPS are twice the MHz.
        """
        found = re.search(r"^bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text(), re.M)
        if not found or "tcg" not in self._accelerators():
            return []
        return [f"tsc_early_khz={round(float(found[1]) * 500)}", "tsc=reliable"]

    def _confinement(self) -> list[str]:
        """QEMU does not promise that its emulator contains a guest, so it is contained in turn."""
        words = [programs.find("bwrap", "bubblewrap"), "--unshare-user", "--unshare-all"]
        words += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
        prefix = Path(_qemu()).parents[1]
        for path in ("/usr", *box_files.SYSTEM_FOLDERS, "/etc/ld.so.cache"):
            words += ["--ro-bind-try", path, path]
        if not prefix.is_relative_to("/usr") and prefix != Path("/"):
            for part in ("bin", "lib", "share"):
                words += ["--ro-bind-try", str(prefix / part), str(prefix / part)]
        if "kvm" in self._accelerators():
            words += ["--dev-bind", "/dev/kvm", "/dev/kvm"]
        return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--"]

    def _listen(self, box: Box, name: str, cleanup: contextlib.ExitStack) -> int:
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(self.address(box, name))
        listener.listen()
        return listener.fileno()

    def _execute(self, box: Box, command: str) -> Any:
        self.require(box)
        with self.dial(box, "control") as control, control.makefile("rb") as lines:
            answers = map(json.loads, iter(lambda: lines.readline(65536), b""))
            for each in ("qmp_capabilities", command):
                control.sendall(json.dumps({"execute": each}).encode())
                answer = next((a for a in answers if "return" in a or "error" in a), ENDED)
                if "return" not in answer:
                    raise ProviderError(f"QEMU refused `{each}`: {answer['error']['desc']}")
        return answer["return"]


def _qemu() -> str:
    return os.path.realpath(programs.find("qemu-system-x86_64", "qemu-system-x86"))
