"""A real QEMU, under software emulation, which every host has."""

import contextlib

from harness.installation import Bulkhead
from harness.kinds import Kind, machines

MARKS = ["slow"]


def provide(bulkhead: Bulkhead) -> contextlib.AbstractContextManager[Kind]:
    return machines.kind(bulkhead, "microvm", "-name", accelerator="tcg")
