"""The `bulkhead` fixture, and the marks that say which user a test runs as."""

import os
import shutil
import signal
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import BIN, Bulkhead

IS_ROOT = os.geteuid() == 0

# The marks whose need this machine does not meet, and why.
UNMET = {} if IS_ROOT else {"root": "Not run as root"}
if not shutil.which("micromamba"):
    UNMET["micromamba"] = "There is no micromamba on PATH"

# Has no account, so it owns nothing on the machine.
ORDINARY_UID = 54321


@pytest.fixture(scope="session")
def public_programs() -> Iterator[Path]:
    """A copy of the programs that any user can reach."""
    with tempfile.TemporaryDirectory(prefix="bulkhead-programs-") as folder:
        shutil.copytree(BIN, folder, dirs_exist_ok=True)
        for path in (Path(folder), *Path(folder).rglob("*")):
            path.chmod(0o755)
        yield Path(folder)


@pytest.fixture
def bulkhead(request: pytest.FixtureRequest) -> Iterator[Bulkhead]:
    """A scratch home of the test's own. The test fails if a process outlasts its shutdown."""
    ordinary = getattr(request, "param", None) == "user"
    if IS_ROOT and (ordinary or request.node.get_closest_marker("ordinary_user")):
        installation = Bulkhead(request.getfixturevalue("public_programs"), ORDINARY_UID)
    else:
        installation = Bulkhead()
    yield installation
    installation.close()


def pytest_configure() -> None:
    """Under `nohup` or `&` these are ignored, which every command of a test would inherit."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker("each_user"):
        users = [pytest.param("root", marks=pytest.mark.root), "user"]
        metafunc.parametrize("bulkhead", users, indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for mark in UNMET:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(mark)])
        items[:] = [item for item in items if not item.get_closest_marker(mark)]


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for mark, why in UNMET.items():
        terminalreporter.write_line(f"{why}, so the tests marked `{mark}` were deselected.")


def _forbid_skip(report: pytest.TestReport | pytest.CollectReport) -> None:
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"tests may not be skipped or expected to fail: {report.longrepr}"
        vars(report).pop("wasxfail", None)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, None]:
    _forbid_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    _forbid_skip(report)
    installation = getattr(item, "funcargs", {}).get("bulkhead")
    if report.failed and report.when == "call" and installation:
        report.sections.append(("broker.log", installation.broker_log()[-8000:]))
