"""The clients that the conformance scenarios run against. See tests/conformance/README.md."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness.installation import REPOSITORY

CONFORMANCE = REPOSITORY / "tests/conformance"
PROGRAMS = CONFORMANCE / "drivers"


@dataclass(frozen=True)
class Driver:
    argv: list[str | Path]
    # Folders that its sandbox sees, at the same paths as on the host. PROGRAMS always is.
    mounts: list[Path] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    host_env: dict[str, str] = field(default_factory=dict)  # Added when it is the operator.


# A function is called when its driver is first needed, so it may build something.
DRIVERS: dict[str, Callable[[], Driver]] = {
    "cli": lambda: Driver(["/usr/bin/python3", PROGRAMS / "cli_driver.py"]),
}
