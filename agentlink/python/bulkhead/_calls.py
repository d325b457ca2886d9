"""Generated from protocol/ by scripts/generate. Do not edit."""

from dataclasses import dataclass
from typing import cast

from agentlink._blocking import Client
from agentlink._client import AsyncClient
from agentlink._frames import Frame, id_of
from agentlink._records import Message
from agentlink._waiting import blocking


@dataclass(frozen=True)
class Output:
    """A piece of what an agent printed: not whole lines, and not safe for a terminal."""

    agent: str
    stream: str
    at: int  # Milliseconds since 1970.
    data: bytes


class AsyncOperatorCalls(AsyncClient):
    """The plain methods."""

    async def dead_letters(self) -> list[Frame]:
        """List the dead letters."""
        return await self._all_pages("dead_list", "letters")

    async def retry_dead(self, message: Message | str) -> None:
        """Put a dead letter back."""
        await self.call("dead_retry", message=id_of(message))

    async def drop_dead(self, message: Message | str) -> None:
        """Delete a dead letter."""
        await self.call("dead_drop", message=id_of(message))

    async def approvals(self) -> list[Frame]:
        """List the messages that wait for a person."""
        return await self._all_pages("approvals", "messages")

    async def approve(self, message: Message | str) -> None:
        """Release a message."""
        await self.call("approve", message=id_of(message))

    async def reject(self, message: Message | str, reason: str) -> None:
        """Refuse a message, and tell its sender why."""
        await self.call("reject", message=id_of(message), reason=reason)

    async def down(self) -> None:
        """Stop a session and keep its data. It answers once nothing of the session runs."""
        await self.call("down")

    async def remove(self) -> None:
        """Stop a session and delete its data. A second call with the session's id does nothing."""
        await self.call("rm")

    async def pause(self, agent: str | None = None) -> None:
        """Freeze an agent, or all."""
        await self.call("pause", agent=agent)

    async def resume(self, agent: str | None = None) -> None:
        """Undo a pause."""
        await self.call("resume", agent=agent)

    async def restart(self, agent: str, *, fresh: bool = False) -> None:
        """Give one agent a new life; with `fresh`, on an empty volume."""
        await self.call("restart", agent=agent, fresh=fresh)

    async def snapshot(self, name: str | None = None) -> str:
        """Take a snapshot of the session, and give its name."""
        answer = await self.call("snapshot", name=name)
        return cast("str", answer["name"])

    async def fork(self, *, snapshot: str | None = None, name: str | None = None) -> str:
        """Make a stopped copy of the session, and give the name by which `up` starts it."""
        answer = await self.call("fork", snapshot=snapshot, name=name)
        return cast("str", answer["name"])


class OperatorCalls(Client):
    """The same methods, blocking."""

    dead_letters = blocking(AsyncOperatorCalls.dead_letters)
    retry_dead = blocking(AsyncOperatorCalls.retry_dead)
    drop_dead = blocking(AsyncOperatorCalls.drop_dead)
    approvals = blocking(AsyncOperatorCalls.approvals)
    approve = blocking(AsyncOperatorCalls.approve)
    reject = blocking(AsyncOperatorCalls.reject)
    down = blocking(AsyncOperatorCalls.down)
    remove = blocking(AsyncOperatorCalls.remove)
    pause = blocking(AsyncOperatorCalls.pause)
    resume = blocking(AsyncOperatorCalls.resume)
    restart = blocking(AsyncOperatorCalls.restart)
    snapshot = blocking(AsyncOperatorCalls.snapshot)
    fork = blocking(AsyncOperatorCalls.fork)
