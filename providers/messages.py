"""The protocol's requests and answers, decoded once."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from .errors import ProviderError

VERSION = 1

T = TypeVar("T")
Json = Mapping[str, Any]


def need(request: Json, key: str, expected: type[T], default: T | None = None) -> T:
    """A field of a request. Without a default it must be there."""
    value = request.get(key)
    if value is None:
        value = default
    if not isinstance(value, expected):
        raise ProviderError(f"the request needs {key!r}, as a {expected.__name__}")
    return value


def read_owner(request: Json) -> str:
    owner = need(request, "owner", str)
    if not re.fullmatch(r"[0-9a-f]{12}", owner):
        raise ProviderError(f"an owner is 12 hex digits, not {owner!r}")
    return owner


def read_lifetime(request: Json) -> int:
    seconds = request.get("lifetime_s")
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise ProviderError("the request needs 'lifetime_s', as a number above 0")
    return math.ceil(seconds)


def is_box_of(owner: str, name: str) -> bool:
    return re.fullmatch(rf"bh-{owner}-[a-z0-9-]{{0,23}}[a-z0-9]", name) is not None


@dataclass(frozen=True)
class Box:
    name: str  # A DNS label that starts with bh-OWNER-, so it is safe in any path, URL or command.
    state: Path | None  # A host folder of this box's own. One that `list` found may have none.

    @staticmethod
    def read(request: Json) -> "Box":
        name, owner = need(request, "box", str), read_owner(request)
        if not is_box_of(owner, name):
            raise ProviderError(f"{name!r} is not the name of a box of owner {owner}")
        state = need(request, "state", str, "")
        return Box(name, Path(state) if state else None)

    def folder(self) -> Path:
        """The state folder, for a verb that cannot do without it."""
        if self.state is None:
            raise ProviderError("the request needs 'state', a folder for this box")
        return self.state


@dataclass(frozen=True)
class Limits:
    memory: int | None = None  # Bytes.
    cpus: float | None = None
    processes: int | None = None
    disk: int | None = None  # Bytes.


@dataclass(frozen=True)
class Mount:
    """A host path that the box sees read-only."""

    source: str
    target: str


@dataclass(frozen=True)
class Abilities:
    """What a kind can do. `bulkhead check` refuses a topology that asks for more."""

    pause: bool = False
    mounts: bool = False
    limits: tuple[str, ...] = ()
    images: bool = False  # A registry's image, by name.
    layers: bool = False  # A root made of host folders.
    host: bool = False  # The default template means something.
    root: bool = False  # `user: root`.
    whole_cpus: bool = False
    least_memory: int = 0  # Bytes.
    least_disk: int = 0


@dataclass(frozen=True)
class BoxSpec:
    """What `create` is to make."""

    session: str
    agent: str
    agentlink: Path
    image: str | None
    layers: tuple[Path, ...]  # Lowest first, with overlayfs whiteouts.
    root: bool
    limits: Limits
    mounts: tuple[Mount, ...]
    lifetime_s: int
    seccomp: bytes = b""  # The filter of the broker's own sandboxes, for bubblewrap.

    @staticmethod
    def read(request: Json, kind: str, can: Abilities) -> "BoxSpec":
        """Refuses what the kind cannot do, so that no kind can ignore it."""
        limits = {k: v for k, v in need(request, "limits", dict, {}).items() if v is not None}
        for name, value in limits.items():
            if name not in can.limits:
                raise ProviderError(f"{kind} cannot limit {name}; leave that limit out")
            if not isinstance(value, int | float) or value <= 0:
                raise ProviderError(f"the limit on {name} must be a number above 0")
            least = {"memory": can.least_memory, "disk": can.least_disk}.get(name, 0)
            if value < least:
                raise ProviderError(f"{kind} needs at least {least >> 20}MiB of {name}")
            if name == "cpus" and can.whole_cpus and value != int(value):
                raise ProviderError(f"{kind} takes only whole CPUs, not {value}")
        spec = BoxSpec(
            session=need(request, "session", str),
            agent=need(request, "agent", str),
            agentlink=Path(need(request, "agentlink", str)),
            image=need(request, "image", str, "") or None,
            layers=tuple(Path(layer) for layer in need(request, "layers", list, [])),
            root=need(request, "user", str, "agent") == "root",
            limits=Limits(**limits),
            mounts=tuple(
                Mount(need(mount, "from", str), need(mount, "to", str))
                for mount in need(request, "mounts", list, [])
            ),
            lifetime_s=read_lifetime(request),
            seccomp=bytes.fromhex(need(request, "seccomp", str, "")),
        )
        for asked, able, what in (
            (spec.image, can.images, "run a registry's image"),
            (spec.layers, can.layers, "run a template built on this machine"),
            (spec.mounts, can.mounts, "mount this machine's folders"),
            (spec.root, can.root, "run an agent as root"),
        ):
            if asked and not able:
                raise ProviderError(f"{kind} cannot {what}; choose another kind of sandbox")
        return spec


@dataclass(frozen=True)
class Layout:
    """Where things are in a box: the answer to `create`."""

    programs: str
    run: str
    workspace: str = "/workspace"
    home: str = "/home/agent"
    env: dict[str, str] = field(default_factory=dict)

    def supervisor(self, lifetime_s: int) -> list[str]:
        return [f"{self.programs}/agentlink", "box", self.run, "--lifetime", str(lifetime_s)]
