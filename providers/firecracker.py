"""`sandbox: firecracker`: the guest of `microvm`, on Firecracker and vsock."""

import http.client
import json
import socket
from typing import Any

from . import programs
from .errors import DownError, ProviderError
from .messages import Box
from .vm import Machine, VirtualMachine

GUEST_PORT = 1024  # As in agentlink/guest/relay.cc.
JSON = "application/json"


class Firecracker(VirtualMachine):
    NAME_FLAG = "--id"
    LINK = "vsock"
    LINK_DRIVER = "vmw_vsock_virtio_transport"

    def check_host(self) -> None:
        _program()

    def launch(self, box: Box, machine: Machine) -> None:
        words = [_program(), self.NAME_FLAG, box.name, "--api-sock", "api"]
        self.spawn(box, words, machine.descriptors())
        self._await_api(box)
        size = {"vcpu_count": machine.cpus, "mem_size_mib": machine.memory_mib}
        self._request(box, "PUT", "/machine-config", size)
        source = {
            "kernel_image_path": f"/proc/self/fd/{machine.kernel}",
            "initrd_path": f"/proc/self/fd/{machine.initramfs}",
            "boot_args": f"reboot=k i8042.noaux i8042.nomux {machine.command_line}",
        }
        self._request(box, "PUT", "/boot-source", source)
        # The guest finds them in this order. Neither is the root device, which is the initramfs.
        for name, file in (("root", machine.root), ("disk", machine.disk)):
            drive = {"drive_id": name, "path_on_host": f"/proc/self/fd/{file}"}
            flags = {"is_root_device": False, "is_read_only": name == "root"}
            self._request(box, "PUT", f"/drives/{name}", drive | flags)
        self._request(box, "PUT", "/vsock", {"guest_cid": 3, "uds_path": "link"})
        self._request(box, "PUT", "/actions", {"action_type": "InstanceStart"})

    def connect(self, box: Box) -> socket.socket:
        guest = self.dial(box, "link")
        guest.sendall(b"CONNECT %d\n" % GUEST_PORT)
        # The guest says nothing until it is spoken to, so this reads no more than the line.
        guest.settimeout(5)
        with guest.makefile("rb") as lines:
            if not lines.readline(64).startswith(b"OK "):
                guest.close()
                raise ConnectionRefusedError
        guest.settimeout(None)
        return guest

    def pause(self, box: Box) -> None:
        self.require(box)
        self._request(box, "PATCH", "/vm", {"state": "Paused"})

    def resume(self, box: Box) -> None:
        self.require(box)
        self._request(box, "PATCH", "/vm", {"state": "Resumed"})

    def _await_api(self, box: Box) -> None:
        while True:
            try:
                return self.dial(box, "api").close()
            except OSError:
                self.wait_a_moment(box)

    def _request(self, box: Box, method: str, path: str, body: dict[str, Any]) -> None:
        connection = http.client.HTTPConnection("localhost")
        with self.dial(box, "api") as connection.sock:
            try:
                connection.request(method, path, json.dumps(body), {"Content-Type": JSON})
                response = connection.getresponse()
                message = response.read(4096).decode(errors="replace")
            except (http.client.HTTPException, ConnectionError):
                raise ProviderError(f"firecracker ended during {method} {path}") from None
        if response.status == 204:
            return
        if "kvm" in message.lower():
            raise DownError(f"firecracker needs a /dev/kvm that uid {self.uid} can use: {message}")
        raise ProviderError(f"firecracker refused {method} {path}: {message}")


def _program() -> str:
    return programs.find("firecracker", "it, or use `sandbox: microvm`")
