"""The timed loop of bench/messages/timed_loops.cc, for clients in Python."""

import random
import time
from collections.abc import Iterator


def echo_of(request: bytes) -> bytes:
    """The request, or for an empty one this process's CPU time."""
    return request or b"%d" % time.process_time_ns()


class Turn:
    """Gives requests, and must be told each one's reply before it gives the next."""

    def __init__(self, order: dict[str, int]) -> None:
        self._order = order
        self._reply = b""
        self._replied_at = 0
        self.outcome: dict[str, object] = {}

    def replied(self, reply: bytes) -> None:
        self._replied_at = time.monotonic_ns()
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        count, size, rate = self._order["count"], self._order["size"], self._order["rate"]
        noise = random.Random(self._order["first"])
        nanoseconds = []
        yield b""
        cpu_before = time.process_time_ns() + int(self._reply)
        began = time.monotonic_ns()
        for number in range(1, count + 1):
            payload = noise.randbytes(size)
            due = time.monotonic_ns()
            if rate:
                now, due = due, began + number * 10**9 // rate
                time.sleep(max(0, due - now) / 1e9)
            yield payload
            nanoseconds.append(self._replied_at - due)
            if self._reply != payload:
                raise SystemExit("a reply differs from what was sent")
        yield b""
        cpu_ns = time.process_time_ns() + int(self._reply) - cpu_before
        self.outcome = {"nanoseconds": nanoseconds, "cpu_ns": cpu_ns}
