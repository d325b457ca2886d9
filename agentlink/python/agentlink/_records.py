"""What the broker hands over. Keys that a newer broker adds are ignored."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

Frame = dict[str, Any]
AnyPath = str | os.PathLike[str]

R = TypeVar("R")


@dataclass(frozen=True)
class Attachment:
    """A stored file or folder. `dataclasses.replace` gives it another name."""

    name: str
    ref: str
    size: int = 0
    kind: str = "file"  # Or "tree".
    executable: bool = False


@dataclass(frozen=True)
class Message:
    id: str
    sender: str
    to: str
    body: Any = ""
    artifacts: tuple[Attachment, ...] = ()
    attempt: int = 1
    request: bool = False  # It is settled by `reply`, and anything else by `ack`.
    cause: str | None = None
    lease_ms: int | None = None
    reply_to: str | None = None  # For a reply that came as mail, like `error`.
    error: str | None = None
    rejected: bool = False  # It only tells that `reply_to` was not approved.


@dataclass(frozen=True)
class Reply:
    """The end of a request: its answer, or the broker's word that there will be none."""

    id: str  # The request's.
    sender: str
    body: Any = ""
    artifacts: tuple[Attachment, ...] = ()
    ok: bool = True
    ended: str = "answered"
    error: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    attempt: int = 0
    duration_ms: int = 0


@dataclass(frozen=True)
class Stall:
    """Why a request makes no progress: its reader is paused, or waits for an agent that is."""

    cause: str  # budget or pause.
    message: str


@dataclass(frozen=True)
class Status:
    state: str  # pending, queued, held, done or dead.
    to: str
    attempt: int = 0
    holder: str | None = None
    ended: str | None = None
    reason: str | None = None
    stall: Stall | None = None


@dataclass(frozen=True)
class Entry:
    """A key of a board."""

    key: str
    value: Any = ""
    artifacts: tuple[Attachment, ...] = ()
    version: int = 0  # Counts the writes to the key.
    revision: int = 0  # Counts the writes to the board.
    by: str = ""
    deleted: bool = False


@dataclass(frozen=True)
class Peer:
    name: str
    kind: str
    description: str | None = None
    replies: bool = True
    artifacts: bool = True
    max_size: int | None = None
    templates: list[str] | None = None
    approve: bool = False  # A person releases each message.


@dataclass(frozen=True)
class Identity:
    name: str
    session: str
    send_to: tuple[Peer, ...] = ()
    hear_from: tuple[Peer, ...] = ()
    max_body: int = 0


_NESTED = {"artifacts": Attachment, "send_to": Peer, "hear_from": Peer}


def decode(record: type[R], frame: Frame) -> R:
    known = vars(record)["__dataclass_fields__"]
    fields = {}
    for key, value in frame.items():
        if key in _NESTED and isinstance(value, list):
            value = tuple(decode(_NESTED[key], item) for item in value)
        elif key == "stall" and isinstance(value, dict):
            value = decode(Stall, value)
        if (name := "sender" if key == "from" else key) in known:
            fields[name] = value
    return record(**fields)


def present(fields: Frame) -> Frame:
    """Leaves out what is not set, which an older broker might not know. None is a body, though."""
    return {k: v for k, v in fields.items() if v is not None or k in ("body", "value")}


def encode_attachment(attachment: Attachment) -> Frame:
    return {"name": attachment.name, "ref": attachment.ref, "executable": attachment.executable}


def id_of(message: Message | str) -> str:
    return message.id if isinstance(message, Message) else message
