"""A real Docker."""

import contextlib
from collections.abc import Iterator

from harness.installation import Bulkhead
from harness.kinds import Kind, engines

MARKS = ["slow", "root"]


@contextlib.contextmanager
def provide(bulkhead: Bulkhead) -> Iterator[Kind]:
    with engines.docker(bulkhead) as engine:
        yield engine.kind()
