"""Running Python programs that use the packages in agentlink/python."""

import textwrap
from typing import Any

from harness.commands import Background
from harness.drivers import PYTHON_PACKAGES
from harness.installation import Bulkhead

PYTHON = "/usr/bin/python3"
ON_PATH = {"PYTHONPATH": str(PYTHON_PACKAGES), "PYTHONUNBUFFERED": "1"}

# A resource that is left open, or a coroutine that is never awaited, is printed.
_STRICT = ["-B", "-X", "dev"]
_PRELUDE = """
import contextlib

@contextlib.contextmanager
def raises(kind, words=""):
    caught = []
    try:
        yield caught
    except kind as error:
        assert words in str(error), error
        caught.append(error)
    assert caught, f"no {kind.__name__} was raised"
"""


def program(script: str, *options: str) -> list[str]:
    """The command for a script, which may use `with raises(KIND, WORDS) as caught`."""
    return [PYTHON, *_STRICT, *options, "-c", _PRELUDE + textwrap.dedent(script)]


def start_on_host(bulkhead: Bulkhead, script: str, **env: Any) -> Background:
    return bulkhead.spawn(*program(script), env=ON_PATH | env)
