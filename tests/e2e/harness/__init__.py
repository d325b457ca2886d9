"""What end-to-end tests share. They take the `bulkhead` fixture from conftest.py."""

from harness.commands import Background, Finished
from harness.dealer import CallError, Dealer
from harness.installation import BIN, BUILD, REPOSITORY, Bulkhead, Session
from harness.processes import is_alive
from harness.waiting import PATIENCE, eventually

__all__ = [
    "BIN",
    "BUILD",
    "PATIENCE",
    "REPOSITORY",
    "Background",
    "Bulkhead",
    "CallError",
    "Dealer",
    "Finished",
    "Session",
    "eventually",
    "is_alive",
]
