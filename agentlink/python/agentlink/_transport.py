"""What carries frames: pyzmq and msgpack, or the standard library where either is missing."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, Protocol

try:
    import msgpack as _codec
except ImportError:
    from agentlink import _stdlib_msgpack as _codec

pack: Callable[[Any], bytes] = _codec.packb
unpack: Callable[[bytes], Any] = _codec.unpackb

_LONGEST_ADDRESS = 107


class Connection(Protocol):
    """For one thread. It never reconnects or resends: that takes knowing what was answered."""

    def send(self, frame: bytes) -> None:
        """Queues a frame, and never waits."""

    def receive(self, timeout: float | None) -> list[bytes]:
        """Waits for frames, or until the `wake` that it was made with is readable.

        Raises ConnectionError once every frame that came before the end has been returned.
        """

    def close(self) -> None: ...


@contextlib.contextmanager
def _address_of(path: str) -> Iterator[str]:
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def connector() -> Callable[[str, int], Connection]:
    """A function that connects to a socket's path, and raises OSError if nobody listens."""
    kind: Callable[[str, int], Connection]
    try:
        from agentlink._zmq import ZmqConnection

        kind = ZmqConnection
    except ImportError:
        from agentlink._stdlib_zmtp import ZmtpConnection

        kind = ZmtpConnection

    def connect(path: str, wake: int) -> Connection:
        with _address_of(path) as address:
            return kind(address, wake)

    return connect
