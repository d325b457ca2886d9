"""`bulkhead web`, as a program calls it."""

import http.client
import importlib
import itertools
import json
import ssl
import sys
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

import yaml

from harness.commands import Background
from harness.downloads import pypi_packages
from harness.installation import Bulkhead, Word
from harness.waiting import PATIENCE


def websockets(module: str) -> Any:
    folder = str(pypi_packages("websockets==17.4"))
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(f"websockets.{module}")


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Socket:
    """A session's WebSocket."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._ids = itertools.count(1)
        self._early: list[Any] = []

    def start(self, op: str, **fields: Any) -> int:
        call = next(self._ids)
        self.connection.send(json.dumps({"id": call, "op": op, **fields}))
        return call

    def next(self, call: int | None) -> Any:
        while not (found := [frame for frame in self._early if frame.get("id") == call]):
            self._early.append(json.loads(self.connection.recv(PATIENCE)))
        self._early.remove(found[0])
        return found[0]

    def call(self, op: str, **fields: Any) -> Any:
        answer = self.next(self.start(op, **fields))
        assert answer["ok"], answer
        return answer

    def close_code(self) -> int:
        """Waits for the server to close it."""
        try:
            while True:
                self.connection.recv(PATIENCE)
        except websockets("exceptions").ConnectionClosed as closed:
            return int(closed.rcvd.code)


@dataclass(frozen=True)
class Api:
    """A server, a token, and what goes before each path."""

    server: Background
    port: int
    token: str | None
    base: str = ""
    tls: ssl.SSLContext | None = None

    @classmethod
    def start(cls, bulkhead: Bulkhead, *args: Word) -> "Api":
        server = bulkhead.start("web", "--listen", "127.0.0.1:0", *args)
        server.expect("?token=")
        link = urlsplit(server.out.strip())
        return cls(server, link.port or 0, parse_qs(link.query)["token"][0])

    def within(self, session: str) -> "Api":
        return replace(self, base=f"/v1/sessions/{session}")

    def holding(self, token: str | None) -> "Api":
        return replace(self, token=token)

    def visitor(self, **scope: Any) -> "Api":
        return self.holding(self.post("/tokens", status=201, **scope)["token"])

    def described_paths(self) -> Any:
        return yaml.safe_load(self.request("GET", "/v1/openapi.yaml").body)["paths"]

    def connect(self) -> http.client.HTTPConnection:
        if self.tls:
            return http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=PATIENCE, context=self.tls
            )
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def request(self, method: str, path: str, body: Any = None, **headers: str) -> Response:
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        connection = self.connect()
        try:
            connection.request(method, self.base + path, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, route: str, /, status: int = 200, **query: Any) -> Any:
        response = self.request("GET", f"{route}?{urlencode(query)}")
        assert response.status == status, response.body
        return response.json()

    def post(self, route: str, /, status: int = 200, **fields: Any) -> Any:
        response = self.request("POST", route, json.dumps(fields))
        assert response.status == status, response.body
        return response.json()

    def socket(self, query: str = "", **options: Any) -> Socket:
        scheme = "wss" if self.tls else "ws"
        url = f"{scheme}://127.0.0.1:{self.port}{self.base}/socket?token={self.token}{query}"
        connection = websockets("sync.client").connect(
            url, proxy=None, ssl=self.tls, max_size=None, open_timeout=PATIENCE, **options
        )
        return Socket(connection.__enter__())
