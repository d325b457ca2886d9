"""The clients that the conformance scenarios run against. See tests/conformance/README.md."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness.installation import BUILD, REPOSITORY
from harness.typescript import project

CONFORMANCE = REPOSITORY / "tests/conformance"
PROGRAMS = CONFORMANCE / "drivers"
PYTHON_PACKAGES = REPOSITORY / "agentlink/python"


@dataclass(frozen=True)
class Driver:
    argv: list[str | Path]
    # Folders that its sandbox sees, at the same paths as on the host. PROGRAMS always is.
    mounts: list[Path] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    host_env: dict[str, str] = field(default_factory=dict)  # Added when it is the operator.


def _python(*options: str, **env: str) -> Driver:
    """In a sandbox it imports the package that the broker brings."""
    argv: list[str | Path] = ["/usr/bin/python3", "-B", *options, PROGRAMS / "python_driver.py"]
    return Driver(argv, env=env, host_env={"PYTHONPATH": str(PYTHON_PACKAGES)})


def _cpp(**env: str) -> Driver:
    program = BUILD / "tests/conformance/cpp-driver"
    assert program.exists(), f"build the CMake target {program.name}"
    return Driver([program], mounts=[program.parent], env=env)


def _typescript() -> Driver:
    return Driver(["node", project() / "typescript_driver.js"], mounts=[project()])


# A function is called when its driver is first needed, so it may build something.
DRIVERS: dict[str, Callable[[], Driver]] = {
    "cli": lambda: Driver(["/usr/bin/python3", PROGRAMS / "cli_driver.py"]),
    "cpp": _cpp,
    "cpp-direct": lambda: _cpp(DRIVE_DIRECT="1"),
    "python": _python,
    "python-asyncio": lambda: _python(DRIVE_ASYNCIO="1"),
    "python-stdlib": lambda: _python("-S"),  # Which hides pyzmq and msgpack.
    "typescript": _typescript,
}
