"""The host's end of a connection to a guest. agentlink/guest/relay.h has the format."""

import contextlib
import os
import select
import socket
import threading
from collections.abc import Callable

ESCAPE = b"\xfe"
ESCAPED = b"\xfe\x00"
BEGIN = b"\xfe\x01"
PIECE = 65536


def begin(guest: socket.socket, on_silence: Callable[[], None]) -> bytes | None:
    """Skips what is left of earlier connections. Returns what follows, or None if it hangs up."""
    greeting = BEGIN + os.urandom(8).hex().encode()
    seen = b""
    with contextlib.suppress(ConnectionError):
        guest.sendall(greeting)
        while True:
            while not select.select([guest], [], [], 2)[0]:
                on_silence()
            if not (piece := guest.recv(PIECE)):
                break
            seen = seen[-len(greeting) :] + piece
            if greeting in seen:
                return seen.partition(greeting)[2]
    return None


def relay_stdio(guest: socket.socket, received: bytes) -> None:
    """Joins a connection that has begun to stdin and stdout, until either side ends."""
    threading.Thread(target=_send, args=(guest,), daemon=True).start()
    with contextlib.suppress(ConnectionError):
        while True:
            data, received, has_ended = decode(received)
            _write(data)
            if has_ended or not (piece := guest.recv(PIECE)):
                return
            received += piece


def decode(received: bytes) -> tuple[bytes, bytes, bool]:
    """The data, an escape that is still open, and whether the connection has ended."""
    held = ESCAPE if received.endswith(ESCAPE) else b""
    first, *rest = received[: len(received) - len(held)].split(ESCAPE)
    parts = [first]
    for part in rest:
        if not part.startswith(b"\0"):
            return ESCAPE.join(parts), b"", True
        parts.append(part[1:])
    return ESCAPE.join(parts), held, False


def _write(data: bytes) -> None:
    while data:
        select.select([], [1], [])
        with contextlib.suppress(BlockingIOError):
            data = data[os.write(1, data) :]


def _send(guest: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while select.select([0], [], []) and (data := os.read(0, PIECE)):
            guest.sendall(data.replace(ESCAPE, ESCAPED))
    with contextlib.suppress(OSError):
        guest.shutdown(socket.SHUT_RDWR)
