"""envd, the daemon in an E2B sandbox: its processes, over the Connect protocol, and its files."""

import base64
import contextlib
import json
import os
import socket
import struct
import threading
from collections.abc import Iterator
from typing import Any

from . import hosted
from .errors import ProviderError
from .https import BROKEN, Duplex, Reply, Service, decode

STREAM = {"Content-Type": "application/connect+json", "Connect-Protocol-Version": "1"}
LAST_FRAME = 2
MAX_FRAME = 16 << 20
PROBE_S = 10


def frame(message: dict[str, Any]) -> bytes:
    text = json.dumps(message).encode()
    return struct.pack("!BI", 0, len(text)) + text


def upload(envd: Service, path: str, content: bytes) -> None:
    """Uploads a file as a form, which every version of envd takes."""
    boundary = base64.b32encode(os.urandom(20)).decode()
    head = f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="file"\r\n\r\n'
    envd.call(
        "POST",
        f"/files?path={path}&username=root",
        head.encode() + content + f"\r\n--{boundary}--\r\n".encode(),
        headers={"Content-Type": f"multipart/form-data; boundary={boundary}"},
    )


class EnvdProcess(hosted.Process):
    """Runs as root, and outlives this stream. Each write is a call, and waits for its answer."""

    def __init__(self, envd: Service, argv: list[str], stdin: bool = False) -> None:
        self._envd = envd
        request = frame({"process": {"cmd": argv[0], "args": argv[1:], "cwd": "/"}, "stdin": stdin})

        def start() -> Reply:
            connection = envd.connect()
            self._socket: socket.socket = connection.sock
            headers = {**STREAM, "Keepalive-Ping-Interval": "50"}
            envd.begin(connection, "POST", "/process.Process/Start", headers, request)
            self._response = response = connection.getresponse()
            if response.status != 200:
                return Reply.read(response)
            return Reply(200, response.headers, b"")

        envd.call_with_retries("a request to start a process", start)
        self._events = self._read_events()
        started = next(self._events, {}).get("start")
        if not started:
            raise ProviderError(f"E2B cannot start {argv[0]}: {self.failure()}")
        self._selector = {"pid": started.get("pid")}

    def _read_events(self) -> Iterator[dict[str, Any]]:
        try:
            while len(head := self._response.read(5)) == 5:
                flags, size = struct.unpack("!BI", head)
                if size > MAX_FRAME or len(text := self._response.read(size)) < size:
                    return
                if flags & LAST_FRAME:
                    self.note_errors(text)
                    return
                yield decode(text, dict).get("event") or {}
        except BROKEN as error:
            self.note_errors(str(error).encode())

    def output(self) -> Iterator[bytes]:
        for event in self._events:
            if "end" in event:
                self.status = event["end"].get("exitCode", 0)
                return
            data = event.get("data", {})
            if "stdout" in data:
                yield base64.b64decode(data["stdout"])
            if "stderr" in data:
                self.note_errors(base64.b64decode(data["stderr"]))

    def write(self, data: bytes) -> None:
        # Never repeated: the first try may have arrived.
        request = {"process": self._selector, "input": {"stdin": base64.b64encode(data).decode()}}
        self._envd.call("POST", "/process.Process/SendInput", request, repeat=False)

    def hang_up(self) -> None:
        """Ends `output`, from any thread."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # Below TLS, which is in use.

    def hang_up_in(self, seconds: float) -> None:
        timer = threading.Timer(seconds, self.hang_up)
        timer.daemon = True
        timer.start()


class StreamingProcess(EnvdProcess):
    """Its input is one request that never ends, so a write waits for nothing."""

    def __init__(self, envd: Service, argv: list[str]) -> None:
        connection = envd.connect()
        super().__init__(envd, argv, stdin=True)
        headers = {**STREAM, "Transfer-Encoding": "chunked"}
        envd.begin(connection, "POST", "/process.Process/StreamInput", headers)
        self._input = Duplex(connection)
        self._send({"start": {"process": self._selector}})
        threading.Thread(target=self._watch_input, daemon=True).start()

    def write(self, data: bytes) -> None:
        self._send({"data": {"input": {"stdin": base64.b64encode(data).decode()}}})

    def _send(self, message: dict[str, Any]) -> None:
        chunk = frame(message)
        self._input.send(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def _watch_input(self) -> None:
        """Any answer means that input has stopped."""
        with contextlib.suppress(OSError):
            self._input.receive(1, timeout=None)
        self.hang_up_in(1)  # The process may have ended, and its exit code be on the way.


def can_stream_input(envd: Service) -> bool:
    """E2B's own SDKs never stream input, so a proxy on the way may refuse or buffer it."""
    probe = StreamingProcess(envd, ["/bin/sh", "-c", "read line"])
    probe.hang_up_in(PROBE_S)
    try:
        probe.write(b"\n")
        probe.finish("stream input")
    except (ProviderError, OSError):
        return False
    return True
