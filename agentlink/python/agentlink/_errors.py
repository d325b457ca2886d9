"""An exception for each of the wire's error codes."""

from agentlink._frames import Frame, decode
from agentlink._records import Entry, Reply, Stall
from agentlink._version import __version__


class Error(Exception):
    """Any refusal. One whose code has no class of its own is raised as this."""

    code = "failed"


class InvalidError(Error, ValueError):
    code = "invalid"


class TooLargeError(InvalidError):
    code = "too_large"


class UnsupportedError(Error):
    code = "unsupported"


class DeniedError(Error):
    code = "denied"


class TimedOutError(Error, TimeoutError):
    """Nothing is cancelled: `wait` can still have the replies to the requests in `pending`."""

    code = "timeout"
    pending: tuple[str, ...] = ()
    stall: Stall | None = None  # If a pause or a spent budget is why.
    stdout = b""  # What a command of `exec` had printed by then, like `stderr`.
    stderr = b""


class FullError(Error):
    code = "full"


class NotHeldError(Error):
    code = "not_held"


class ConflictError(Error):
    code = "conflict"
    current: Entry | None = None
    first: str | None = None  # The message that a reused key names.


class NotFoundError(Error):
    code = "not_found"


class StoppedError(Error):
    code = "stopped"


class StorageError(Error):
    code = "storage"


class UnavailableError(Error):
    code = "unavailable"


class RequestError(Error):
    """The work failed, or the request ended without an answer."""

    reply: Reply | None = None  # None only if the message was never sent.


class GoneError(RequestError):
    code = "gone"


class DeadError(RequestError):
    code = "dead"


class CancelledError(RequestError):
    code = "cancelled"


class RejectedError(RequestError):
    """A person did not approve the request."""

    code = "rejected"


class DeadlockError(RequestError):
    """The wait closed a cycle of agents that each handle one message at a time."""

    code = "deadlock"


KINDS: dict[str, type[Error]] = {
    kind.code: kind
    for kind in (
        *(Error, InvalidError, TooLargeError, UnsupportedError, DeniedError, TimedOutError),
        *(FullError, NotHeldError, ConflictError, NotFoundError, StoppedError, StorageError),
        *(UnavailableError, GoneError, DeadError, CancelledError, RejectedError, DeadlockError),
    )
}


def from_wire(failure: Frame) -> Error:
    code = failure.get("code", "failed")
    error = KINDS.get(code, Error)(failure.get("message", "the broker gave no reason"))
    error.code = code
    if isinstance(error, TimedOutError):
        request = failure.get("request")
        error.pending = (request,) if request else tuple(failure.get("pending") or ())
        error.stall = decode(Stall, failure["stall"]) if failure.get("stall") else None
    elif isinstance(error, ConflictError):
        error.current = decode(Entry, failure["current"]) if failure.get("current") else None
        error.first = failure.get("request")
    elif isinstance(error, RequestError) and failure.get("reply"):
        error.reply = decode(Reply, failure["reply"])
    return error


def from_reply(reply: Reply) -> RequestError:
    error = RequestError(f"{reply.sender} failed {reply.id}: {reply.error or reply.ended}")
    error.reply = reply
    return error


def is_misfit(error: Error) -> bool:
    """Whether the broker refused an operation or a key because it has never heard of it."""
    words = str(error)
    unknown = "unknown op" in words or "unknown field" in words
    return isinstance(error, UnsupportedError) and unknown


def explain_misfit(error: Error, broker: str | None) -> UnsupportedError:
    which = f"the broker is version {broker}" if broker else "the broker may be older"
    return UnsupportedError(
        f"{error}\nThis Python client is version {__version__}, and {which}. Install the client "
        "that came with the broker, or upgrade Bulkhead and run "
        "`bulkhead shutdown --leave-running`."
    )
