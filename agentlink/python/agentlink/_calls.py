"""Generated from protocol/ by scripts/generate. Do not edit."""

from agentlink._caller import Caller
from agentlink._frames import decode, id_of
from agentlink._records import Identity, Message, Status
from agentlink._waiting import blocking


class AsyncCalls(Caller):
    """The plain methods."""

    async def cancel(self, message: Message | str) -> None:
        """End a message that is queued or held."""
        await self.call("cancel", message=id_of(message))

    async def status(self, message: Message | str) -> Status:
        """Where a message is."""
        answer = await self.call("status", message=id_of(message))
        return decode(Status, answer)

    async def renew(self, message: Message | str) -> None:
        """Start a held message's lease again."""
        await self.call("renew", message=id_of(message))

    async def stop(self, instance: str) -> None:
        """End a named instance, such as `coder.auth`."""
        await self.call("stop", instance=instance)

    async def whoami(self) -> Identity:
        """This client's name and session, and whom it may reach."""
        answer = await self.call("whoami")
        return decode(Identity, answer)


class Calls:
    """The same methods, blocking."""

    cancel = blocking(AsyncCalls.cancel)
    status = blocking(AsyncCalls.status)
    renew = blocking(AsyncCalls.renew)
    stop = blocking(AsyncCalls.stop)
    whoami = blocking(AsyncCalls.whoami)
