"""A Debian guest under QEMU's emulation, with a real systemd and cgroups v2, and no network."""

import base64
import re
import socket
import subprocess
import textwrap
from pathlib import Path

from harness.guest_image import guest_image
from harness.installation import BIN, REPOSITORY

# Seconds of silence after which the guest is taken to hang.
GUEST_PATIENCE = 300

# The first serial port has a getty, for real logins. The second has a root shell outside logind.
KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet loglevel=1 systemd.show_status=0 "
    "systemd.debug_shell=ttyS1 systemd.condition-needs-update=0 mitigations=off"
)


class Console:
    """One serial port."""

    def __init__(self) -> None:
        self._socket, self.far_end = socket.socketpair()
        self._socket.settimeout(GUEST_PATIENCE)
        self._unread = b""

    def type(self, line: str) -> None:
        self._socket.sendall(line.encode() + b"\n")

    def expect(self, pattern: bytes) -> re.Match[bytes]:
        while not (match := re.search(pattern, self._unread)):
            try:
                piece = self._socket.recv(65536)
            except TimeoutError:
                piece = b""
            assert piece, f"no {pattern!r} came after {self._unread[-2000:]!r}"
            self._unread += piece
        self._unread = self._unread[match.end() :]
        return match

    def run(self, script: str, code: int | None = 0) -> str:
        """Runs a script with `bash -e` from the port's shell, and returns all that it printed."""
        print(f"$ {script}")  # Pytest shows the transcript of a test that fails.
        packed = base64.b64encode(textwrap.dedent(script).encode()).decode()
        self.type(
            f'f=/tmp/printed.$$; bash -ec "$(base64 -d <<< {packed})" < /dev/null > $f 2>&1; '
            'echo "<$?:$(base64 -w0 $f)>"; rm $f'
        )
        answer = self.expect(rb"<(\d+):([\w+/=]*)>")
        printed = base64.b64decode(answer[2]).decode(errors="replace")
        print(printed)
        assert code in (None, int(answer[1])), f"{script}\nexited with {int(answer[1])}\n{printed}"
        return printed

    def close(self) -> None:
        self._socket.close()


class Guest:
    """It has the programs and the unit where the .deb puts them. Its disk outlasts a reboot."""

    def __init__(self, folder: Path) -> None:
        self._disk = folder / "root.img"
        subprocess.run(["cp", "--sparse=always", guest_image() / "root.img", folder], check=True)
        files = {BIN / name: "/usr/bin" for name in ("agentlink", "bulkhead", "bulkhead-broker")}
        files[REPOSITORY / "packaging/bulkhead.service"] = "/usr/lib/systemd/user"
        writes = "".join(f'cd {to}\nwrite "{file}" {file.name}\n' for file, to in files.items())
        debugfs = ["debugfs", "-w", "-f", "-", str(self._disk)]
        subprocess.run(debugfs, input=writes.encode(), capture_output=True, check=True)

    def boot(self) -> None:
        self.login, self.root = Console(), Console()
        argv = ["nice", "qemu-system-x86_64", "-accel", "tcg", "-cpu", "Westmere", "-smp", "1"]
        argv += ["-m", "1024", "-nodefaults", "-display", "none", "-nic", "none", "-no-reboot"]
        argv += ["-kernel", str(guest_image() / "vmlinuz"), "-append", KERNEL_OPTIONS]
        argv += ["-drive", f"file={self._disk},format=raw,if=none,id=disk,cache=unsafe"]
        argv += ["-device", "nvme,drive=disk,serial=root"]
        ports = [self.login.far_end.fileno(), self.root.far_end.fileno()]
        for port in ports:
            argv += [
                "-chardev",
                f"socket,id=port{port},fd={port}",
                "-serial",
                f"chardev:port{port}",
            ]
        self._qemu = subprocess.Popen(argv, pass_fds=ports, stdin=subprocess.DEVNULL)
        self.login.far_end.close()
        self.root.far_end.close()
        self.login.expect(b"login: ")

    def log_in(self, name: str = "user") -> Console:
        self.login.type(name)
        self.login.expect(name.encode() + b"@guest:")
        return self.login

    def log_out(self) -> None:
        self.login.type("exit")
        self.login.expect(b"guest login: ")

    def until(self, condition: str) -> None:
        """Waits for a command of root's to succeed."""
        self.root.run(f"until {condition}; do sleep 0.5; done")

    def power_off(self) -> None:
        self.root.type("systemctl poweroff")
        self._qemu.wait(GUEST_PATIENCE)
        self.cut_power()

    def cut_power(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self.login.close()
        self.root.close()
