"""Waiting for something that announces itself in no other way."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Seconds after which a wait is taken for a hang. Generous, since tests share a busy machine.
PATIENCE = 60.0


def eventually(probe: Callable[[], T | None], what: str = "", timeout: float = PATIENCE) -> T:
    """Calls `probe` until it gives a true value, and returns that value."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what or probe}; last got {value!r}")
        time.sleep(pause)
        pause = min(pause * 2, 0.2)
    return value
