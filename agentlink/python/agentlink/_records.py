"""Generated from protocol/ by scripts/generate. Do not edit."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Attachment:
    """A stored file or folder."""

    name: str  # One path component, unique in its message.
    ref: str
    size: int = 0
    kind: str = "file"
    executable: bool = False


@dataclass(frozen=True)
class Message:
    """A message, as its receiver gets it."""

    id: str
    sender: str
    to: str  # As the sender addressed it: an agent, a replica, a queue or a topic.
    body: Any = ""
    artifacts: tuple[Attachment, ...] = ()
    attempt: int = 1
    request: bool = False  # A request is settled by `reply`, and anything else by `ack`.
    cause: str | None = None
    lease_ms: int | None = None  # The hold must be renewed this often.
    reply_to: str | None = None  # For a reply that comes as mail: the request.
    error: str | None = None  # For a reply that comes as mail: why the request failed.
    rejected: bool = False  # It only tells that `reply_to`, no request, was not approved.


@dataclass(frozen=True)
class Reply:
    """The end of a request: its answer, or the broker's word that there will be none."""

    id: str  # The request's.
    sender: str  # Who answered, or else who last held the request or was meant to.
    body: Any = ""
    artifacts: tuple[Attachment, ...] = ()
    ok: bool = True
    ended: str = "answered"
    error: str | None = None  # Why it is not ok, in words.
    exit_code: int | None = None
    signal: int | None = None
    attempt: int = 0
    duration_ms: int = 0  # Of the last attempt.
    streamed: bool = False  # The body repeats what `follow` gave.


@dataclass(frozen=True)
class Stepped:
    """What a step has done."""

    messages: list[str]  # An id for each `send`.
    versions: list[int]  # One for each `board_set` and `board_delete`.


@dataclass(frozen=True)
class Stall:
    """Why a request makes no progress: a pause or a spent budget holds the work up."""

    cause: str
    message: str


@dataclass(frozen=True)
class Status:
    """Where a message is."""

    state: str
    to: str
    attempt: int = 0
    holder: str | None = None  # The last to hold it.
    ended: str | None = None
    reason: str | None = None  # Why it failed, or why its last attempt did.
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
    """What is at the other end of one of a client's links."""

    name: str
    kind: str  # agent, queue, topic, board, service or operator.
    description: str | None = None
    replies: bool = True
    artifacts: bool = True
    max_size: int | None = None
    templates: list[str] | None = None  # Those that a message may choose from.
    approve: bool = False  # A person releases each message.


@dataclass(frozen=True)
class Identity:
    """Who a client is, and its links."""

    name: str
    session: str
    send_to: tuple[Peer, ...] = ()  # With the boards that it may write.
    hear_from: tuple[Peer, ...] = ()  # With the boards that it may read.
    max_body: int = 0


# The fields that hold a record, or a list of them.
NESTED: dict[type, dict[str, type]] = {
    Message: {"artifacts": Attachment},
    Reply: {"artifacts": Attachment},
    Status: {"stall": Stall},
    Entry: {"artifacts": Attachment},
    Identity: {"send_to": Peer, "hear_from": Peer},
}
