"""Calls to a hosted service: verified TLS, one kept connection, and patience with rate limits."""

import email.utils
import http.client
import ipaddress
import json
import os
import random
import re
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from email.message import Message
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

from .errors import DownError, ProviderError
from .hosted import printable

T = TypeVar("T")

TRUST_ENV = ("SSL_CERT_FILE", "SSL_CERT_DIR")
CONNECT_S = 10
SILENCE_S = 120
THROTTLED_S = 60  # The most that one call waits for a rate limit to lift.
ATTEMPTS = 4
MAX_REPLY = 16 << 20
BROKEN = (OSError, http.client.HTTPException)


class UncertainError(DownError):
    """The request may have been carried out."""


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Message
    body: bytes

    @staticmethod
    def read(response: http.client.HTTPResponse) -> "Reply":
        body = response.read(MAX_REPLY)
        if response.length or not response.isclosed():
            raise http.client.HTTPException("the reply is cut short, or too long")
        return Reply(response.status, response.headers, body)

    def json(self, shape: type[T]) -> T:
        return decode(self.body, shape)

    def retry_after(self) -> float:
        """Seconds, or 0 if the service does not say."""
        text = self.headers.get("Retry-After", "").strip()
        if re.fullmatch(r"[0-9.]*[0-9]", text) and text.count(".") < 2:
            return float(text)
        date = email.utils.parsedate_tz(text)
        return max(0, email.utils.mktime_tz(date) - time.time()) if date else 0


def decode(text: bytes, shape: type[T]) -> T:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, shape):
        raise ProviderError("the service's reply is not the JSON of its API; check its URL")
    return value


def read_key(variable: str, source: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise DownError(f"{variable} is not set; export {source} before `bulkhead up`")
    if not re.fullmatch(r"[ -~]+", key):
        raise ProviderError(f"{variable} has characters that no key has; export {source}")
    return key


def check_url(url: str, variable: str) -> None:
    """A key travels in the clear only within this machine."""
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname or "", parts.port
        local = parts.scheme == "http" and (
            host == "localhost" or ipaddress.ip_address(host).is_loopback
        )
        if host and (local or parts.scheme == "https") and re.fullmatch(r"[!-~]+", url):
            return
    except ValueError:
        pass
    raise ProviderError(f"{variable} must be an https:// URL, or http:// on a loopback address")


@cache
def trust() -> ssl.SSLContext:
    return ssl.create_default_context()


class Service:
    """One base URL. It follows no redirect, so `key` goes nowhere else."""

    def __init__(
        self, name: str, url: str, variable: str, key: str, headers: dict[str, str]
    ) -> None:
        check_url(url, variable)
        self.name = name
        self._url = urlsplit(url)
        self._key = key
        self._headers = {"User-Agent": "bulkhead", **headers}
        self._kept: http.client.HTTPConnection | None = None

    def connect(self) -> http.client.HTTPConnection:
        host = self._url.netloc.rpartition("@")[2]
        connection = (
            http.client.HTTPSConnection(host, timeout=CONNECT_S, context=trust())
            if self._url.scheme == "https"
            else http.client.HTTPConnection(host, timeout=CONNECT_S)
        )
        try:
            connection.connect()
        except ssl.SSLCertVerificationError as error:
            raise ProviderError(
                f"the certificate of {host} is not trusted ({error.verify_message}); "
                "if it is from your own authority, name that in SSL_CERT_FILE"
            ) from None
        except OSError as error:
            raise DownError(f"cannot reach {self.name} at {host}: {error}") from None
        connection.sock.settimeout(SILENCE_S)
        return connection

    def begin(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
    ) -> None:
        """Sends a request's head, and its body if it has one yet."""
        connection.putrequest(method, self._url.path.rstrip("/") + path)
        length = {} if body is None else {"Content-Length": str(len(body))}
        for name, value in {**self._headers, **headers, **length}.items():
            connection.putheader(name, value)
        connection.endheaders(body)

    def call(
        self,
        method: str,
        path: str,
        body: bytes | Mapping[str, Any] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        expect: Collection[int] = (),
        repeat: bool = True,
    ) -> Reply:
        """A success, or a status in `expect`. Without `repeat`, it may raise UncertainError."""
        typed = {} if body is None else {"Content-Type": "application/json"}
        data = json.dumps(body).encode() if isinstance(body, Mapping) else body

        def attempt() -> Reply:
            connection, self._kept = self._kept, None
            # One that the server has closed meanwhile is readable.
            if not connection or not connection.sock or is_readable(connection.sock):
                connection = self.connect()
            self.begin(connection, method, path, {**typed, **(headers or {})}, data)
            reply = Reply.read(connection.getresponse())
            self._kept = connection
            return reply

        return self.call_with_retries(f"{method} {path.partition('?')[0]}", attempt, expect, repeat)

    def call_with_retries(
        self,
        what: str,
        attempt: Callable[[], Reply],
        expect: Collection[int] = (),
        repeat: bool = True,
    ) -> Reply:
        failures, waited = 0, 0.0
        while True:
            try:
                reply = attempt()
            except BROKEN as error:
                problem, asked = f"{self.name} did not answer {what}: {self._clean(error)}", 0.0
            else:
                if reply.status < 300 or reply.status in expect:
                    return reply
                message = self._clean(reply.body.decode(errors="replace"))
                problem = f"{self.name} answered {what} with {reply.status}: {message}"
                asked = reply.retry_after()
                # E2B's way to say that a conflict will pass, or that a refusal will not.
                advice = reply.headers.get("Should-Retry", "").strip().lower()
                if advice == "false" and (reply.status == 429 or reply.status >= 500):
                    raise DownError(problem)
                if reply.status == 429 or (advice == "true" and reply.status < 500):
                    # Many boxes start at once, and should not all come back at once.
                    pause = max(asked, 0.5, waited / 2) + random.random() / 4
                    waited += pause
                    if waited > THROTTLED_S:
                        fix = "; start fewer agents, or raise the plan's limit"
                        raise DownError(problem + (fix if reply.status == 429 else ""))
                    time.sleep(pause)
                    continue
                if reply.status in (401, 403):
                    raise ProviderError(f"{problem}; check the key")
                if reply.status < 500:
                    raise ProviderError(problem)
            failures += 1
            if not repeat or failures == ATTEMPTS or asked > THROTTLED_S:
                raise UncertainError(problem)
            time.sleep(max(asked, 0.1 * 2**failures))

    def _clean(self, text: object) -> str:
        return printable(str(text).replace(self._key, "[key]")[:500])


def is_readable(connection: socket.socket) -> bool:
    return bool(select.select([connection], [], [], 0)[0])


class Duplex:
    """A socket that one thread reads while others write, which TLS does not allow by itself."""

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self._socket: socket.socket = connection.sock
        self._socket.setblocking(False)
        self._using = threading.Lock()
        self._sending = threading.Lock()

    def receive(self, most: int, timeout: float | None = SILENCE_S) -> bytes:
        return self._when_ready(lambda: self._socket.recv(most), False, timeout)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)

        def send_some() -> int:
            return self._socket.send(rest)

        with self._sending:
            while rest:
                rest = rest[self._when_ready(send_some, True, SILENCE_S) :]

    def close(self) -> None:
        with self._using:
            self._socket.close()

    def _when_ready(self, operation: Callable[[], T], writing: bool, timeout: float | None) -> T:
        while True:
            with self._using:
                try:
                    return operation()
                except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError) as error:
                    waiting = select.poll()
                    out = isinstance(error, ssl.SSLWantWriteError) or (
                        writing and isinstance(error, BlockingIOError)
                    )
                    waiting.register(self._socket, select.POLLOUT if out else select.POLLIN)
            if not waiting.poll(timeout and timeout * 1000):
                raise TimeoutError("the connection is silent")
