"""A WebSocket client (RFC 6455), since the standard library has none."""

import base64
import hashlib
import http.client
import io
import os
import struct
from collections.abc import Collection, Iterator

from .https import Duplex, Reply, Service

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
MAX_MESSAGE = 16 << 20
MAX_HEAD = 1 << 16
ACCEPT_SALT = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class WebSocket:
    """One thread may send while another reads."""

    def __init__(self, service: Service, path: str, expect: Collection[int]) -> None:
        """Connected if `status` is 101. It may also be one of `expect`."""
        what = f"GET {path.partition('?')[0]}"
        self.status = service.call_with_retries(
            what, lambda: self._upgrade(service, path), expect
        ).status

    def _upgrade(self, service: Service, path: str) -> Reply:
        nonce = base64.b64encode(os.urandom(16))
        connection = service.connect()
        asked = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": nonce.decode(),
        }
        service.begin(connection, "GET", path, asked)
        # Not http.client's reader, which would swallow the first frames.
        self._stream, self._buffer = Duplex(connection), bytearray()
        while (end := self._buffer.find(b"\r\n\r\n")) < 0:
            if len(self._buffer) > MAX_HEAD:
                raise ConnectionError("the reply's head is too long")
            self._fill()
        head = io.BytesIO(self._take(end + 4))
        code = head.readline()[9:12]
        if not code.isdigit():
            raise ConnectionError("the reply is not HTTP")
        headers = http.client.parse_headers(head)
        if int(code) >= 300:
            length = headers.get("Content-Length", "")
            body = self._take(min(int(length), MAX_HEAD)) if length.isdecimal() else b""
            self.close()
            return Reply(int(code), headers, body)
        proof = base64.b64encode(hashlib.sha1(nonce + ACCEPT_SALT).digest()).decode()
        if code != b"101" or headers.get("Sec-WebSocket-Accept") != proof:
            raise ConnectionError("the server does not speak WebSocket")
        return Reply(101, headers, b"")

    def send(self, kind: int, data: bytes) -> None:
        size = len(data)
        if size < 126:
            head = struct.pack("!BB", 0x80 | kind, 0x80 | size)
        elif size < 1 << 16:
            head = struct.pack("!BBH", 0x80 | kind, 0x80 | 126, size)
        else:
            head = struct.pack("!BBQ", 0x80 | kind, 0x80 | 127, size)
        mask = os.urandom(4)
        # As one integer, which is many times faster than a byte at a time.
        pad = int.from_bytes((mask * (size // 4 + 1))[:size], "little")
        masked = (int.from_bytes(data, "little") ^ pad).to_bytes(size, "little")
        self._stream.send(head + mask + masked)

    def messages(self) -> Iterator[tuple[int, bytes]]:
        """Each TEXT or BINARY message, until the server says goodbye."""
        kind, message = BINARY, bytearray()
        while True:
            first, size = self._take(2)
            if size in (126, 127):
                size = int.from_bytes(self._take(2 if size == 126 else 8), "big")
            elif size > 127:
                raise ConnectionError("the server masked a WebSocket frame")
            if first & 0x70 or len(message) + size > MAX_MESSAGE:
                raise ConnectionError("a WebSocket message is too long, or uses an extension")
            opcode, data = first & 0x0F, self._take(size)
            if opcode == CLOSE:
                return
            if opcode == PING:
                self.send(PONG, data)
            elif opcode != PONG:
                kind = kind if opcode == CONTINUATION else opcode
                message += data
                if first & 0x80:
                    yield kind, bytes(message)
                    message.clear()

    def close(self) -> None:
        self._stream.close()

    def _fill(self) -> None:
        data = self._stream.receive(1 << 18)
        if not data:
            raise ConnectionError("the server closed the connection")
        self._buffer += data

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            self._fill()
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken
