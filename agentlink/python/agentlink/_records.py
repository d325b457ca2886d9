"""Generated from protocol/ by scripts/generate. Do not edit."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Attachment:
    """A stored file or folder."""

    # One path component, unique in its message.
    name: str
    ref: str
    size: int = 0
    kind: str = "file"
    executable: bool = False


@dataclass(frozen=True)
class Message:
    """A message, as its receiver gets it."""

    id: str
    sender: str
    # As the sender addressed it: an agent, a replica, a queue or a topic.
    to: str
    body: Any = ""
    artifacts: tuple[Attachment, ...] = ()
    attempt: int = 1
    # A request is settled by `reply`, and anything else by `ack`.
    request: bool = False
    cause: str | None = None
    # The hold must be renewed this often.
    lease_ms: int | None = None
    # For a reply that comes as mail: the request.
    reply_to: str | None = None
    # For a reply that comes as mail: why the request failed.
    error: str | None = None
    # It only tells that `reply_to`, no request, was not approved.
    rejected: bool = False


@dataclass(frozen=True)
class Reply:
    """The end of a request: its answer, or the broker's word that there will be none."""

    # The request's.
    id: str
    # Who answered, or else who last held the request or was meant to.
    sender: str
    body: Any = ""
    artifacts: tuple[Attachment, ...] = ()
    ok: bool = True
    ended: str = "answered"
    exit_code: int | None = None
    signal: int | None = None
    # Why it is not ok, in words.
    error: str | None = None
    attempt: int = 0
    # Of the last attempt.
    duration_ms: int = 0
    # The body repeats what `follow` gave.
    streamed: bool = False


@dataclass(frozen=True)
class Stepped:
    """What a step has done."""

    # An id for each `send`.
    messages: list[str]
    # One for each `board_set` and `board_delete`.
    versions: list[int]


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
    # The last to hold it.
    holder: str | None = None
    ended: str | None = None
    # Why it failed, or why its last attempt did.
    reason: str | None = None
    stall: Stall | None = None


@dataclass(frozen=True)
class Entry:
    """A key of a board."""

    key: str
    value: Any = ""
    artifacts: tuple[Attachment, ...] = ()
    # Counts the writes to the key.
    version: int = 0
    # Counts the writes to the board.
    revision: int = 0
    by: str = ""
    deleted: bool = False


@dataclass(frozen=True)
class Peer:
    """What is at the other end of one of a client's links."""

    name: str
    # agent, queue, topic, board, service or operator.
    kind: str
    description: str | None = None
    replies: bool = True
    artifacts: bool = True
    max_size: int | None = None
    # Those that a message may choose from.
    templates: list[str] | None = None
    # A person releases each message.
    approve: bool = False


@dataclass(frozen=True)
class Identity:
    """Who a client is, and its links."""

    name: str
    session: str
    # With the boards that it may write.
    send_to: tuple[Peer, ...] = ()
    # With the boards that it may read.
    hear_from: tuple[Peer, ...] = ()
    max_body: int = 0


# The fields that hold a record, or a list of them.
NESTED: dict[type, dict[str, type]] = {
    Message: {"artifacts": Attachment},
    Reply: {"artifacts": Attachment},
    Status: {"stall": Stall},
    Entry: {"artifacts": Attachment},
    Identity: {"send_to": Peer, "hear_from": Peer},
}
