"""The clients of the agent whose sandbox this process is in."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, overload

from agentlink._blocking import Client
from agentlink._channel import Channel
from agentlink._client import AsyncClient
from agentlink._errors import InvalidError, UnavailableError
from agentlink._program import Program
from agentlink._records import Message
from agentlink._waiting import Asyncio, Blocking

Handler = Callable[[Message], Any]


def _channel() -> Channel:
    endpoint = os.environ.get("AGENTLINK_ENDPOINT")
    if not endpoint:
        raise UnavailableError(
            "$AGENTLINK_ENDPOINT is not set, so this is not an agent's sandbox; on the host, use "
            "`bulkhead.up` or `bulkhead.connect`"
        )
    if not endpoint.startswith("ipc://"):
        raise InvalidError(f"$AGENTLINK_ENDPOINT must be ipc://PATH, not {endpoint!r}")
    return Channel(endpoint.removeprefix("ipc://"))


def _program() -> Program:
    return Program("agentlink", os.environ, also_in="/run/bulkhead/bin")


class Agent(Client):
    def __init__(self) -> None:
        super().__init__(AsyncClient(_channel(), Blocking(), _program()))


class AsyncAgent(AsyncClient):
    def __init__(self) -> None:
        super().__init__(_channel(), Asyncio(), _program())


@overload
def serve(
    function: Handler, *, to: str | None = None, source: str | None = None, concurrency: int = 1
) -> None: ...


@overload
def serve(
    *, to: str | None = None, source: str | None = None, concurrency: int = 1
) -> Callable[[Handler], None]: ...


def serve(function: Handler | None = None, **options: Any) -> Callable[[Handler], None] | None:
    """A decorator that serves a function, plain or async, there and then: so put it last.

    The options are those of `Agent.serve`.
    """
    if function is None:
        return functools.partial(serve, **options)
    if inspect.iscoroutinefunction(function):
        import asyncio

        asyncio.run(_serve_async(function, options))
    else:
        with Agent() as agent:
            agent.serve(function, **options)
    return None


async def _serve_async(function: Handler, options: dict[str, Any]) -> None:
    async with AsyncAgent() as agent:
        await agent.serve(function, **options)
