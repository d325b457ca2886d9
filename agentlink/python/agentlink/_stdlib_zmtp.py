"""A connection that speaks ZMTP 3 as a DEALER by itself, for a Python that lacks pyzmq."""

import select
import socket

_LONG, _COMMAND = 0x02, 0x04
_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
_READY = b"\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER"


class ZmtpConnection:
    def __init__(self, address: str, wake: int) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.setblocking(False)
        try:
            self._socket.connect(address)
        except OSError:
            self._socket.close()
            raise
        self._unsent = bytearray(_GREETING + bytes([_COMMAND, len(_READY)]) + _READY)
        self._unread = bytearray()
        self._greeted = False
        self._poller = select.poll()
        self._poller.register(wake, select.POLLIN)

    def send(self, frame: bytes) -> None:
        size = len(frame)
        self._unsent += bytes([0, size]) if size < 256 else bytes([_LONG]) + size.to_bytes(8, "big")
        self._unsent += frame

    def receive(self, timeout: float | None) -> list[bytes]:
        self._write()
        self._poller.register(self._socket, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        ready = dict(self._poller.poll(None if timeout is None else timeout * 1000))
        if not ready.get(self._socket.fileno(), 0) & ~select.POLLOUT:
            return []
        data = self._socket.recv(1 << 18)
        if not data:
            raise ConnectionResetError
        self._unread += data
        return self._whole_frames()

    def _write(self) -> None:
        try:
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # There may still be answers to read, and then the end.

    def _whole_frames(self) -> list[bytes]:
        unread = self._unread
        if not self._greeted:
            if len(unread) < len(_GREETING):
                return []
            del unread[: len(_GREETING)]
            self._greeted = True
        frames = []
        while unread:
            start = 9 if unread[0] & _LONG else 2
            end = start + int.from_bytes(unread[1:start], "big")
            if len(unread) < end:
                break
            if not unread[0] & _COMMAND:
                frames.append(bytes(unread[start:end]))
            del unread[:end]
        return frames

    def close(self) -> None:
        self._socket.close()
