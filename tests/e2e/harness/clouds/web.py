"""A stand-in that speaks HTTP, on one port with TLS and one without."""

import asyncio
import socket
import ssl
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from aiohttp import web

from harness.clouds.service import PAGE, RETRY_AFTER_S, Service

T = TypeVar("T")
Handler = Callable[[Any], Awaitable[Any]]


def refusal(status: int, message: str, **headers: str) -> Any:
    return web.json_response({"code": status, "message": message}, status=status, headers=headers)


def hang_up(request: Any) -> None:
    if request.transport:
        request.transport.abort()


def page_of(items: Sequence[T], token: str | None) -> tuple[Sequence[T], str]:
    """One page, and the token of the next."""
    start = int(token or 0)
    return items[start : start + PAGE], str(start + PAGE) if start + PAGE < len(items) else ""


class WebService(Service):
    def __init__(self) -> None:
        super().__init__()
        self._app = web.Application(client_max_size=1 << 28)

    def environment(self, url: str) -> dict[str, str]:
        raise NotImplementedError

    def route(self, call: str, method_and_path: str, handler: Handler) -> None:
        """`call` is the name by which tests count it, and make it fail."""

        async def handle(request: Any) -> Any:
            fault = self.fault(call)
            if fault == "throttle":
                return refusal(429, "rate limit exceeded", **{"Retry-After": str(RETRY_AFTER_S)})
            if fault == "down":
                return refusal(503, "no capacity")
            if fault == "busy":
                return refusal(409, "an earlier call is under way", **{"Should-Retry": "true"})
            if fault == "spent":
                return refusal(429, "the plan is used up", **{"Should-Retry": "false"})
            if fault == "ignore":
                return web.Response(status=204)
            if fault == "stall":
                await asyncio.Event().wait()
            reply = await handler(request)
            if fault == "hang":
                await asyncio.Event().wait()
            if fault == "lose":
                hang_up(request)
            return reply

        self._app.router.add_route(*method_and_path.split(), handle)

    async def listen(self, folder: str) -> dict[str, str]:
        certificate, key = f"{folder}/certificate.pem", f"{folder}/key.pem"
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        make += " -subj /CN=stand-in -addext subjectAltName=IP:127.0.0.1"
        argv = [*make.split(), "-out", certificate, "-keyout", key]
        subprocess.run(argv, check=True, capture_output=True, umask=0o022)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)

        runner = web.AppRunner(self._app, access_log=None)
        await runner.setup()
        self._urls = {}
        for scheme, context in (("http", None), ("https", tls)):
            listener = socket.create_server(("127.0.0.1", 0))
            await web.SockSite(runner, listener, ssl_context=context).start()
            self._urls[scheme] = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
        return {**self.environment(self._urls["https"]), "SSL_CERT_FILE": certificate}

    def on_plain_environment(self) -> dict[str, str]:
        return self.environment(self._urls["http"])
