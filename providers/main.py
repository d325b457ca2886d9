"""`bulkhead-provider VERB`: reads a request, hands it to its kind, and writes the answer."""

import importlib
import json
import os
import sys
from dataclasses import asdict
from typing import Any

from .errors import DownError, ProviderError
from .messages import (
    VERSION,
    Abilities,
    Box,
    BoxSpec,
    Json,
    is_box_of,
    need,
    read_lifetime,
    read_owner,
)
from .options import Options
from .provider import Provider

# Each kind's module and class. Only the one asked for is imported, since every verb is a process.
KINDS = {
    "docker": ("docker", "Docker"),
    "podman": ("podman", "Podman"),
    "ssh": ("ssh", "Ssh"),
    "kubernetes": ("kubernetes", "Kubernetes"),
    "microvm": ("microvm", "Microvm"),
    "firecracker": ("firecracker", "Firecracker"),
    "e2b": ("e2b", "E2b"),
    "fly": ("fly", "Fly"),
    "modal": ("modal", "Modal"),
}
VERBS = ("describe", "create", "attach", "renew", "pause", "resume", "destroy", "list")
USAGE = f"""Usage: bulkhead-provider {"|".join(VERBS)}

The broker runs this to manage sandboxes, with a line of JSON on stdin.
See reference/plugins.md in the docs.
"""
MAX_REQUEST = 1 << 20
# Holds the request, which has been read, when this program has moved to another Python.
REEXEC_REQUEST = "BULKHEAD_PROVIDER_REQUEST"


def read_request() -> Json:
    if REEXEC_REQUEST in os.environ:
        return dict(json.loads(os.environ[REEXEC_REQUEST]))
    # A byte at a time, since what follows the line belongs to the stream that `attach` carries.
    line = bytearray()
    while (byte := os.read(0, 1)) not in (b"", b"\n"):
        line += byte
        if len(line) > MAX_REQUEST:
            raise ProviderError(f"a request holds at most {MAX_REQUEST} bytes")
    try:
        request = json.loads(line)
    except ValueError as error:
        raise ProviderError(f"the request is not a line of JSON: {error}") from None
    if not isinstance(request, dict) or request.get("version") != VERSION:
        raise ProviderError(f"the request is not of protocol version {VERSION}")
    return request


def load(kind: str) -> type[Provider]:
    if kind not in KINDS:
        raise ProviderError(f"there is no kind {kind!r}; there are: {', '.join(KINDS)}")
    module, name = KINDS[kind]
    found: type[Provider] = getattr(importlib.import_module(f".{module}", __package__), name)
    return found


def reexec_in(python: str, verb: str, request: Json) -> None:
    try:
        environment = {**os.environ, REEXEC_REQUEST: json.dumps(request)}
        os.execve(python, [python, sys.argv[0], verb], environment)
    except OSError as error:
        raise DownError(f"cannot run {python}, the option `python`: {error.strerror}") from None


def describe(implementation: type[Provider], can: Abilities) -> dict[str, Any]:
    return {
        "version": VERSION,
        "options": {name: option.describe() for name, option in implementation.OPTIONS.items()},
        "env": implementation.ENV,
        "can": asdict(can),
    }


def answer(verb: str, request: Json) -> dict[str, Any] | None:
    kind = need(request, "kind", str)
    implementation = load(kind)
    given = need(request, "options", dict, {})
    if verb == "describe" and not given:  # The broker asks so first, to learn which it needs.
        return describe(implementation, implementation.CAN)
    options = Options(kind, implementation.OPTIONS, given)
    provider = implementation(kind, read_owner(request), options)
    if verb == "describe":
        return describe(implementation, provider.abilities())
    if provider.interpreter() and REEXEC_REQUEST not in os.environ:
        reexec_in(provider.interpreter(), verb, request)
    if verb == "list":
        return {"boxes": sorted({b for b in provider.boxes() if is_box_of(provider.owner, b)})}

    box = Box.read(request)
    if verb == "create":
        return asdict(provider.create(box, BoxSpec.read(request, kind, provider.abilities())))
    if verb == "attach":
        program = f"{need(request, 'programs', str)}/agentlink"
        provider.attach(box, [program, "attach", need(request, "run", str)])
        return None
    if verb == "renew":
        provider.renew(box, read_lifetime(request))
    else:
        {"pause": provider.pause, "resume": provider.resume, "destroy": provider.destroy}[verb](box)
    return {}


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in (["-h"], ["--help"]):
        print(USAGE, end="")
        return
    if len(arguments) != 1 or arguments[0] not in VERBS:
        print(USAGE, end="", file=sys.stderr)
        sys.exit(2)
    try:
        result = answer(arguments[0], read_request())
    except (ProviderError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, ProviderError) else 1)
    if result is not None:
        print(json.dumps(result))
