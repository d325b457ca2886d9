"""Servers on the host's loopback, for services to lead to."""

import base64
import contextlib
import hashlib
import os
import socket
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from email.message import Message
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness.waiting import PATIENCE, eventually

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def make_certificate(folder: Path) -> Path:
    """Writes cert.pem, which signs itself, and key.pem. It is not valid for 127.0.0.1."""
    names = "subjectAltName=DNS:localhost,IP:127.0.0.2,IP:127.0.0.3"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command += f" -subj /CN=test -addext {names} -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


class Origin(ThreadingHTTPServer):
    """Serves the files of `folder`, and under /v1 acts as a model's API does."""

    def __init__(self, host: str, folder: Path, certificate: Path | None) -> None:
        super().__init__((host, 0), _Handler)
        self.folder = folder
        self.endpoint = f"{host}:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.endpoint}"
        self.connections = 0
        self.requests: list[tuple[str, Message]] = []
        self.proceed = threading.Event()  # Lets /v1/events go past its first event.
        self._tls = None
        if certificate:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self) -> None:
        """Unlike the inherited one, looks up no name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def finish_request(self, request: Any, client_address: Any) -> None:
        self.connections += 1
        with contextlib.suppress(OSError):
            if self._tls:
                request = self._tls.wrap_socket(request, server_side=True)
            with request:
                _Handler(request, client_address, self, directory=str(self.folder))

    def close(self) -> None:
        self.proceed.set()
        self.shutdown()
        self.server_close()


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Origin

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        self.server.requests.append((self.path, self.headers))
        path, _, query = self.path.partition("?")
        if path == "/v1/events":
            self._send_events()
        elif path == "/v1/socket":
            self._echo_one_frame()
        elif path == "/v1/redirect":
            self._answer(307, "", {"Location": query})
        elif path == "/v1/refuse":
            key = self.headers["Authorization"]
            self._answer(401, f"bad key: {key}", {"X-Key": key})
        else:
            super().do_GET()

    def do_POST(self) -> None:
        self.server.requests.append((self.path, self.headers))
        digest = hashlib.sha256()
        while size := int(self.rfile.readline(), 16):
            digest.update(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        self._answer(200, digest.hexdigest(), {})

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _answer(self, status: int, body: str, headers: dict[str, str]) -> None:
        self._begin(status, headers | {"Content-Length": str(len(body))})
        self.wfile.write(body.encode())

    def _send_events(self) -> None:
        self._begin(200, {"Content-Type": "text/event-stream", "Connection": "close"})
        self.wfile.write(b"data: first\n\n")
        self.server.proceed.wait(2 * PATIENCE)
        self.wfile.write(b"data: last\n\n")

    def _echo_one_frame(self) -> None:
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode())
        accept = base64.b64encode(proof.digest()).decode()
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Accept": accept}
        self._begin(101, upgrade)
        kind, size, *mask = self.rfile.read(6)
        text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size & 0x7F)))
        self.wfile.write(bytes([kind, len(text)]) + text.upper())
        self.close_connection = True


@contextlib.contextmanager
def postgres() -> Iterator[int]:
    """Runs a scratch PostgreSQL on 127.0.0.1 that trusts the user `test`, and gives its port."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="bulkhead-postgres-") as folder:
        options: dict[str, Any] = {"cwd": folder, "env": {}, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            os.chown(folder, 65534, 65534)
            options |= {"user": 65534, "group": 65534, "extra_groups": []}
        initdb = [f"{programs}/initdb", "-D", "data", "-U", "test", "-A", "trust", "--no-sync"]
        subprocess.run(initdb, check=True, **options)
        where = ["-h", "127.0.0.1", "-p", str(port)]
        serve = [f"{programs}/postgres", "-D", "data", "-F", "-k", "", *where]
        ready = [f"{programs}/pg_isready", "-U", "test", "-d", "postgres", *where]
        with subprocess.Popen(serve, **options) as server:
            try:
                eventually(lambda: subprocess.call(ready, **options) == 0, "PostgreSQL")
                yield port
            finally:
                server.terminate()
