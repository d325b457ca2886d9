"""The program `firecracker`, as far as its API specification describes the calls that we make.

Like the real one it refuses unknown fields, and configuration after the start. It has no call that
adds a network device. It stands alone, since it runs as a user who cannot read the repository.
"""

import argparse
import json
import os
import re
import signal
import socket
import socketserver
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

# For each resource, the fields that it needs and those that it may have.
FIELDS: dict[str, tuple[dict[str, type], dict[str, type]]] = {
    "PUT /machine-config": ({"vcpu_count": int, "mem_size_mib": int}, {"smt": bool}),
    "PUT /boot-source": ({"kernel_image_path": str}, {"initrd_path": str, "boot_args": str}),
    "PUT /drives": (
        {"drive_id": str, "is_root_device": bool, "path_on_host": str},
        {"is_read_only": bool},
    ),
    "PUT /vsock": ({"guest_cid": int, "uds_path": str}, {}),
    "PUT /actions": ({"action_type": str}, {}),
    "PATCH /vm": ({"state": str}, {}),
}
VSOCK = Path(__file__).with_name("vhost-device-vsock")
WITH_US = ["setpriv", "--pdeathsig", "KILL"]


class FaultError(Exception):
    pass


def require(condition: object, fault: str) -> None:
    if not condition:
        raise FaultError(fault)


class Machine:
    def __init__(self) -> None:
        self.parts: dict[str, dict[str, Any]] = {}
        self.qemu: subprocess.Popen[bytes] | None = None

    def apply(self, method: str, path: str, body: dict[str, Any]) -> None:
        _, resource, *rest = path.split("/")
        require(f"{method} /{resource}" in FIELDS, f"Invalid request: {method} {path}")
        needed, optional = FIELDS[f"{method} /{resource}"]
        require(needed.keys() <= body.keys(), f"missing field, of {list(needed)}")
        for name, value in body.items():
            require(type(value) is (needed | optional).get(name), f"unknown or bad field {name}")
        if resource == "vm":
            require(body["state"] in ("Paused", "Resumed"), "unknown state")
            require(self.qemu, "not supported before starting the microVM")
            assert self.qemu
            self.qemu.send_signal(signal.SIGSTOP if body["state"] == "Paused" else signal.SIGCONT)
            return
        require(not self.qemu, "not supported after starting the microVM")
        if resource == "actions":
            require(body["action_type"] == "InstanceStart", "unknown action")
            return self.start()
        if resource == "machine-config":
            require(1 <= body["vcpu_count"] <= 32, "The number of vCPUs must be from 1 to 32")
        elif resource == "vsock":
            require(body["guest_cid"] >= 3, "guest_cid must be at least 3")
        elif resource == "drives":
            require(rest == [body["drive_id"]] and re.fullmatch(r"\w+", rest[0]), "bad drive_id")
            mode = os.R_OK if body.get("is_read_only") else os.R_OK | os.W_OK
            require(os.access(body["path_on_host"], mode), "cannot open the drive")
        else:
            with open(body["kernel_image_path"], "rb") as kernel:
                require(kernel.read(4) == b"\x7fELF", "Invalid Elf magic number")
        self.parts[path] = body

    def start(self) -> None:
        require("/boot-source" in self.parts, "Cannot start microvm without kernel configuration")
        require(VSOCK.exists(), "Kvm error: Error creating KVM object: No such file or directory")
        size, source, vsock = (self.parts[p] for p in ("/machine-config", "/boot-source", "/vsock"))
        device = [f"--guest-cid={vsock['guest_cid']}", "--uds-path=unready"]
        subprocess.Popen([*WITH_US, VSOCK, *device, "--socket=vhost"])
        while not os.path.exists("vhost"):
            time.sleep(0.01)
        memory = f"{size['mem_size_mib']}M"
        words = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot"]
        words += ["-machine", "microvm,rtc=on,memory-backend=all", "-cpu", "max", "-m", memory]
        words += ["-object", f"memory-backend-memfd,id=all,size={memory},share=on"]
        words += ["-accel", "tcg", "-smp", str(size["vcpu_count"]), "-serial", "stdio"]
        words += ["-kernel", source["kernel_image_path"], "-initrd", source["initrd_path"]]
        # This machine has no keyboard controller to reset it.
        arguments = source["boot_args"].replace("reboot=k", "reboot=t")
        # Nor has it KVM's clock, without which a guest on a busy host cannot find the TSC's rate.
        bogomips = re.findall(r"bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text())[0]
        clock = f"tsc_early_khz={round(float(bogomips) * 500)} tsc=reliable"
        words += ["-append", f"{clock} {arguments}"]
        for drive in (part for path, part in self.parts.items() if path.startswith("/drives/")):
            name, mode = drive["drive_id"], "on" if drive.get("is_read_only") else "off"
            file = f"file={drive['path_on_host']},file.locking=off,readonly={mode}"
            words += ["-drive", f"id={name},format=raw,if=none,{file}"]
            words += ["-device", f"virtio-blk-device,drive={name}"]
        words += ["-chardev", "socket,id=vsock,path=vhost"]
        words += ["-device", "vhost-user-vsock-device,chardev=vsock,id=link"]
        words += ["-qmp", "unix:control,server=on,wait=off"]
        qemu = self.qemu = subprocess.Popen([*WITH_US, *words], close_fds=False)
        threading.Thread(target=lambda: os._exit(qemu.wait()), daemon=True).start()
        threading.Thread(target=offer_vsock, args=(vsock["uds_path"],), daemon=True).start()


def offer_vsock(path: str) -> None:
    """Once the guest has set the device up. A connection during that ends the device's worker."""
    with socket.socket(socket.AF_UNIX) as control, control.makefile("rb") as lines:
        while control.connect_ex("control") != 0:
            time.sleep(0.05)

        def execute(command: str, **arguments: str) -> Any:
            control.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
            return next(a for a in map(json.loads, lines) if a.keys() & {"return", "error"})[
                "return"
            ]

        execute("qmp_capabilities")
        while not execute("x-query-virtio-status", path="/machine/peripheral/link")[
            "vhost-started"
        ]:
            time.sleep(0.05)
    time.sleep(0.5)  # The device acknowledges none of QEMU's last messages.
    os.rename("unready", path)


class Api(BaseHTTPRequestHandler):
    machine = Machine()

    def log_message(self, *_: Any) -> None:
        pass

    def do_PUT(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        fault = b""
        try:
            self.machine.apply(self.command, self.path, body)
        except (FaultError, OSError) as error:
            fault = json.dumps({"fault_message": str(error)}).encode()
        self.send_response(400 if fault else 204)
        self.end_headers()
        if fault:  # Otherwise the client has all that it waits for, and may have gone.
            self.wfile.write(fault)

    def do_PATCH(self) -> None:
        self.do_PUT()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--id", required=True)
    parser.add_argument("--api-sock", required=True)
    arguments = parser.parse_args()
    require(re.fullmatch(r"[A-Za-z0-9-]{1,64}", arguments.id), "Invalid instance ID")
    socketserver.UnixStreamServer(arguments.api_sock, Api).serve_forever()


if __name__ == "__main__":
    main()
