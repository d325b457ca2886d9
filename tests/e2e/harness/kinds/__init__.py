"""The kinds of sandbox that test_contract.py runs on.

Each module here is one. It has `MARKS`, a list of pytest marks such as "slow" and "root", and a
context manager, `provide(bulkhead)`, which starts the engine or the stand-in, sets the variables
that the provider needs in `bulkhead.env`, and yields a `Kind`. It is left after the broker has shut
down. Importing a module must start nothing and need no package but the harness's.
"""

import contextlib
import importlib
import json
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.installation import Bulkhead


@dataclass(frozen=True)
class Kind:
    # What stands after `sandbox:`.
    sandbox: str | dict[str, Any]
    # The names of all the provider's boxes, whoever owns them, found without our provider program.
    boxes: Callable[[], set[str]]
    # Makes a box of that name for that owner, tagged as another Bulkhead would have tagged it.
    plant: Callable[[str, str], object] | None
    # What stands after `template:`, given a root folder that has the programs which a test needs.
    template: Callable[[Path], str] = str
    # Limits, and "pause", that the provider passes on, but that its stand-in does not enforce.
    unenforced: frozenset[str] = frozenset()
    # False where the stand-in's boxes are not cut off from this host's files and network.
    isolated: bool = True
    # Its boxes have a route, and something outside them closes it.
    has_network_device: bool = False


def ask_provider(bulkhead: Bulkhead, sandbox: Any, verb: str, owner: str = "0" * 12) -> Any:
    """Runs the program as the broker would. Options must be written as it takes them."""
    options = {"kind": sandbox} if isinstance(sandbox, str) else dict(sandbox)
    program = Path(options.pop("plugin", bulkhead.bin / "bulkhead-provider"))
    name = options.pop("kind", program.stem)
    for brokers in ("lifetime", "grace", "start_timeout"):
        options.pop(brokers, None)
    request = {"version": 1, "kind": name, "options": options, "owner": owner}
    return bulkhead.spawn(program, verb, stdin=json.dumps(request) + "\n").wait().json()


def modules() -> dict[str, ModuleType]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    found = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return {name: module for name, module in found.items() if hasattr(module, "provide")}


@contextlib.contextmanager
def provided(module: ModuleType, bulkhead: Bulkhead) -> Iterator[Kind]:
    """Shuts the broker down while the provider can still be asked to destroy its boxes."""
    with module.provide(bulkhead) as kind:
        try:
            yield kind
        finally:
            bulkhead.run("status", code=None)
            bulkhead.run("shutdown", code=None, timeout=150)
