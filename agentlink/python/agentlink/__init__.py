"""An agent's way out of its Bulkhead sandbox.

import agentlink

@agentlink.serve
def shout(message):
    return message.body.upper()
"""

import sys

# Every sandbox has this package on its path, whatever its Python.
if sys.hexversion < 0x030A0000:
    raise ImportError("agentlink needs Python 3.10 or later; use the `agentlink` program instead")

from agentlink._agent import Agent, AsyncAgent, serve
from agentlink._blocking import Client
from agentlink._client import AsyncClient
from agentlink._errors import (
    CancelledError,
    ConflictError,
    DeadError,
    DeadlockError,
    DeniedError,
    Error,
    FullError,
    GoneError,
    InvalidError,
    NotFoundError,
    NotHeldError,
    RejectedError,
    RequestError,
    StoppedError,
    StorageError,
    TimedOutError,
    TooLargeError,
    UnavailableError,
    UnsupportedError,
)
from agentlink._records import (
    Attachment,
    Entry,
    Identity,
    Message,
    Peer,
    Reply,
    Stall,
    Status,
    Stepped,
)
from agentlink._serving import Answer, RetryError
from agentlink._step import Step
from agentlink._version import __version__

__all__ = [
    "Agent",
    "Answer",
    "AsyncAgent",
    "AsyncClient",
    "Attachment",
    "CancelledError",
    "Client",
    "ConflictError",
    "DeadError",
    "DeadlockError",
    "DeniedError",
    "Entry",
    "Error",
    "FullError",
    "GoneError",
    "Identity",
    "InvalidError",
    "Message",
    "NotFoundError",
    "NotHeldError",
    "Peer",
    "RejectedError",
    "Reply",
    "RequestError",
    "RetryError",
    "Stall",
    "Status",
    "Step",
    "Stepped",
    "StoppedError",
    "StorageError",
    "TimedOutError",
    "TooLargeError",
    "UnavailableError",
    "UnsupportedError",
    "__version__",
    "serve",
]
