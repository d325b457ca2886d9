"""`sandbox: modal`: a Modal sandbox, through Modal's SDK, since its API is gRPC."""

import contextlib
import importlib
import os
import socket
import sys
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import urlsplit

from . import hosted
from .errors import DownError, GoneError, ProviderError
from .https import CONNECT_S, check_url
from .messages import Abilities, Box, BoxSpec, Layout
from .options import Option
from .provider import Provider

OLDEST_SDK = (1, 7)
DAY = 24 * 3600
MIB = 1 << 20
CPUS_IN_A_CORE = 2
# Modal's smallest requests. It bills the request or the use, whichever is more.
LEAST_CORES, LEAST_MIB = 0.125, 128


@contextlib.contextmanager
def translated(sdk: Any) -> Iterator[None]:
    """Turns the SDK's errors into ours. It has already retried what is worth retrying."""
    errors = sdk.exception
    try:
        yield
    except ProviderError:
        raise
    except Exception as error:
        message = str(error) or type(error).__name__
        message = message.replace(sdk.config.config.get("token_secret") or "\0", "[key]")
        message = hosted.printable(message)[:1000]
        down = (errors.ConnectionError, errors.ServiceError, errors.InternalError)
        if isinstance(error, (*down, errors.ResourceExhaustedError)):
            raise DownError(f"Modal is out of reach, or too busy: {message}") from None
        if isinstance(error, errors.AuthError):
            fix = "export MODAL_TOKEN_ID and MODAL_TOKEN_SECRET, or run `modal token new`"
            failure = DownError if message.startswith("Token missing") else ProviderError
            raise failure(f"Modal needs a valid token; {fix}. It said: {message}") from None
        raise ProviderError(f"Modal: {message}") from None


def check_reachable(urls: list[str]) -> None:
    """The SDK takes a minute to find out, which would hold up the next kind of sandbox."""
    problem = ""
    for url in map(urlsplit, urls):
        try:
            socket.create_connection((url.hostname, url.port or 443), CONNECT_S).close()
            return
        except OSError as error:
            problem = f"cannot reach Modal at {url.hostname}: {error}"
    raise DownError(problem)


class ModalProcess(hosted.Process):
    """The SDK numbers the bytes in both directions, so its retries repeat none."""

    def __init__(self, sdk: Any, sandbox: Any, argv: list[str]) -> None:
        self._sdk = sdk
        self._process = sandbox.exec(*argv, text=False)

    def output(self) -> Iterator[bytes]:
        errors = threading.Thread(target=self._read_errors, daemon=True)
        errors.start()
        with translated(self._sdk):
            yield from self._process.stdout
            self.status = self._process.wait()
        errors.join(5)

    def _read_errors(self) -> None:
        with contextlib.suppress(Exception):  # Whatever it is, stdout meets it too.
            for data in self._process.stderr:
                self.note_errors(data)

    def write(self, data: bytes) -> None:
        with translated(self._sdk):
            for start in range(0, len(data), MIB):
                self._process.stdin.write(data[start : start + MIB])
                self._process.stdin.drain()

    def end_input(self) -> None:
        self._process.stdin.write_eof()
        self._process.stdin.drain()


class Modal(Provider):
    OPTIONS: ClassVar = {
        "python": Option("path", "A Python that has the package `modal`"),
        "image": Option(
            "string",
            "A registry's image, for an agent whose template names none",
            default="python:3.12-slim",
        ),
        "app": Option("string", "The Modal app that holds the boxes", default="bulkhead"),
        "region": Option("string", "Where Modal runs the box, such as us-east"),
        "max_lifetime": Option(
            "duration", "When Modal ends a box, whatever it is doing", default=DAY, hours=(0.1, 24)
        ),
    }
    ENV = (
        "MODAL_TOKEN_ID",
        "MODAL_TOKEN_SECRET",
        "MODAL_ENVIRONMENT",
        "MODAL_PROFILE",
        "MODAL_CONFIG_PATH",
        "MODAL_SERVER_URL",
    )
    CAN = Abilities(limits=("memory", "cpus"), images=True, host=True, root=True)

    def interpreter(self) -> str:
        return self.options.text("python")

    @cached_property
    def _sdk(self) -> Any:
        if url := os.environ.get("MODAL_SERVER_URL"):
            check_url(url, "MODAL_SERVER_URL")
        os.environ["MODAL_MAX_THROTTLE_WAIT"] = "60"  # Else it waits for ever.
        fix = "`pip install modal` in a virtual environment, and name its Python in option `python`"
        try:
            sdk = importlib.import_module("modal")
        except ImportError as error:
            raise DownError(f"{sys.executable} lacks Modal's SDK ({error}); {fix}") from None
        if tuple(int(part) for part in sdk.__version__.split(".")[:2]) < OLDEST_SDK:
            oldest = ".".join(map(str, OLDEST_SDK))
            raise ProviderError(f"Modal's SDK is {sdk.__version__}, older than {oldest}; {fix}")
        if sdk.config.config.get("token_id"):
            check_reachable(sdk.config.config.get("server_url").split(","))
        return sdk

    def create(self, box: Box, spec: BoxSpec) -> Layout:
        sdk = self._sdk
        with translated(sdk):
            sandbox = self._make(box, spec)
            uploading = ModalProcess(sdk, sandbox, ["/bin/sh", "-c", f"cat >{hosted.UPLOAD}"])
            uploading.write(spec.agentlink.read_bytes())
            uploading.end_input()
            uploading.finish("copy agentlink into the box")
            setup = hosted.setup(spec.root, spec.lifetime_s)
            return hosted.read_layout(ModalProcess(sdk, sandbox, setup))

    def _make(self, box: Box, spec: BoxSpec) -> Any:
        """Names are unique in an app, so asking twice cannot make two."""
        sdk = self._sdk
        cores = spec.limits.cpus and max(spec.limits.cpus / CPUS_IN_A_CORE, LEAST_CORES)
        mib = spec.limits.memory and -(-int(spec.limits.memory) // MIB)
        image = sdk.Image.from_registry(spec.image or self.options.text("image"))
        try:
            return sdk.Sandbox.create(
                *hosted.waiting_supervisor(spec.lifetime_s),
                app=sdk.App.lookup(self.options.text("app"), create_if_missing=True),
                name=box.name,
                tags={hosted.OWNER_TAG: self.owner, hosted.BOX_TAG: box.name},
                image=image.entrypoint([]),
                block_network=True,
                timeout=int(self.options.number("max_lifetime")),
                region=self.options.text("region") or None,
                # A lone number would be a request, not a limit.
                cpu=cores and (LEAST_CORES, cores),
                memory=mib and (min(mib, LEAST_MIB), mib),
            )
        except sdk.exception.AlreadyExistsError:
            return self._running(box)

    def _running(self, box: Box) -> Any:
        try:
            sandbox = self._sdk.Sandbox.from_name(self.options.text("app"), box.name)
            if sandbox.returncode is None:
                return sandbox
        except self._sdk.exception.NotFoundError:
            pass
        raise GoneError("Modal no longer runs the box: its lifetime ran out, or it was ended")

    def attach(self, box: Box, command: list[str]) -> None:
        with translated(self._sdk):
            argv = [hosted.AS_AGENT, *command]
            hosted.relay_stdio(ModalProcess(self._sdk, self._running(box), argv))

    def renew(self, box: Box, lifetime_s: int) -> None:
        """Modal's own limit is fixed. The box ends with its supervisor, which attaching renews."""
        with translated(self._sdk):
            self._running(box)

    def destroy(self, box: Box) -> None:
        sdk = self._sdk
        over = (GoneError, sdk.exception.NotFoundError, sdk.exception.SandboxTimeoutError)
        with translated(sdk), contextlib.suppress(*over):
            self._running(box).terminate(wait=True)

    def boxes(self) -> list[str]:
        sdk = self._sdk
        names = []
        with translated(sdk):
            try:
                app = sdk.App.lookup(self.options.text("app"))
            except sdk.exception.NotFoundError:
                return []
            for sandbox in sdk.Sandbox.list(app_id=app.app_id, tags={hosted.OWNER_TAG: self.owner}):
                with contextlib.suppress(sdk.exception.NotFoundError):
                    names.append(sandbox.get_tags().get(hosted.BOX_TAG, ""))
        return names
