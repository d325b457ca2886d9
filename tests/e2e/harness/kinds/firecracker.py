"""A stand-in for Firecracker, which boots the real guest on QEMU with a real vsock device."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from harness.downloads import made_once
from harness.installation import Bulkhead
from harness.kinds import Kind, machines
from harness.kinds.daemons import scratch, write_program

MARKS = ["slow"]

# rust-vmm's device, whose Unix socket speaks as Firecracker's does.
VSOCK = "vhost-device-vsock"
VSOCK_VERSION = "0.3.0"


@contextlib.contextmanager
def stand_in(bulkhead: Bulkhead, boots: bool = True) -> Iterator[None]:
    """Puts it on PATH. Unless it `boots`, it answers as Firecracker does on a host without KVM."""
    with scratch() as folder:
        source = Path(__file__).with_name("firecracker_stand_in.py").read_text()
        write_program(folder / "firecracker", f"#!{Path(sys.executable).resolve()}\n{source}")
        if boots:
            install = f'cargo install --debug --locked --root "$PWD" {VSOCK}@{VSOCK_VERSION}'
            built = made_once("cargo", [f"{VSOCK}@{VSOCK_VERSION}"], install)
            shutil.copy(built / "bin" / VSOCK, folder)
        bulkhead.env["PATH"] = f"{folder}:{bulkhead.env['PATH']}"
        yield


@contextlib.contextmanager
def provide(bulkhead: Bulkhead) -> Iterator[Kind]:
    with stand_in(bulkhead), machines.kind(bulkhead, "firecracker", "--id") as kind:
        yield kind
