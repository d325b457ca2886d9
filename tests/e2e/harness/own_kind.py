"""A kind on the user's own account or cluster, for scripts/test-contract.

It has the interface of the modules in harness/kinds. Nothing is planted there, and the provider's
own `list` stands in for an independent one.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import yaml

from harness.installation import Bulkhead
from harness.kinds import Kind, ask_provider

MARKS: list[str] = []
SANDBOX = "BULKHEAD_CONTRACT_SANDBOX"
TEMPLATE = "BULKHEAD_CONTRACT_TEMPLATE"


@contextlib.contextmanager
def provide(bulkhead: Bulkhead) -> Iterator[Kind]:
    bulkhead.root.chmod(0o711)  # A box on this host may be another user, and have mounts from here.
    sandbox = yaml.safe_load(os.environ[SANDBOX])
    described = ask_provider(bulkhead, sandbox, "describe")
    wanted = ["HOME", *described["env"]]
    bulkhead.env |= {name: os.environ[name] for name in wanted if name in os.environ}
    bulkhead.env["PATH"] = f"{bulkhead.bin}:{os.environ['PATH']}"
    owner = bulkhead.run("status", "--json").json()["owner"]

    def template(root: Path) -> str:
        return os.environ.get(TEMPLATE) or (str(root) if described["can"].get("layers") else "host")

    yield Kind(
        sandbox=sandbox,
        boxes=lambda: set(ask_provider(bulkhead, sandbox, "list", owner)["boxes"]),
        plant=None,
        template=template,
        has_network_device=True,
    )
