"""The operator of one session: all that an agent can do, and the control API's calls."""

import contextlib
import enum
import logging
import math
import os
import subprocess
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from agentlink._channel import Call
from agentlink._errors import Error, NotFoundError, TimedOutError
from agentlink._frames import AnyPath, decode
from agentlink._waiting import Waiter, blocking, blocking_iterator
from bulkhead._broker import Broker
from bulkhead._calls import AsyncOperatorCalls, OperatorCalls, Output

_log = logging.getLogger("bulkhead")

_PIECE = 64 * 1024  # Of a command's input.


class Ending(enum.Enum):
    """What leaving a `with` block does to the session."""

    LEAVE = enum.auto()
    STOP = enum.auto()
    REMOVE = enum.auto()


class AsyncTeam(AsyncOperatorCalls):
    """Made by `up_async` and `connect_async`."""

    def __init__(self, broker: Broker, waiter: Waiter, session_id: str, ending: Ending) -> None:
        super().__init__(broker.channel(session_id), waiter, broker.program, session_id)
        self.id = session_id  # Unlike the name, it never means a later session.
        self.name = session_id.partition("@")[0]
        self._broker = broker
        self._ending = ending

    async def __aexit__(self, *exception: object) -> None:
        if self._ending is Ending.LEAVE:
            return await self.close()
        # A client of its own, since the block may have closed this one.
        ender = AsyncTeam(self._broker, self._waiter, self.id, Ending.LEAVE)
        try:
            with contextlib.suppress(NotFoundError):
                await ender._end(self._ending, failed=exception[0] is not None)
        finally:
            await ender.close()
            await self.close()

    async def _end(self, ending: Ending, failed: bool) -> None:
        if ending is Ending.REMOVE and not failed:
            if kept := (await self.call("rm", keep_unsaved=True)).get("kept"):
                _log.warning("%s", kept)
            return
        await self.down()
        if ending is Ending.REMOVE:
            advice = "session %s is stopped and kept: see `bulkhead logs %s`, then `bulkhead rm %s`"
            _log.warning(advice, *[self.name] * 3)

    async def ps(self, *, usage: bool = False) -> dict[str, Any]:
        """The session, as `bulkhead ps SESSION --json` prints it."""
        return dict((await self.call("ps", usage=usage or None))["sessions"][0])

    async def events(
        self, *, follow: bool = False, from_end: bool = False
    ) -> AsyncGenerator[dict[str, Any], None]:
        """The journal, as `bulkhead trace --json` prints it. `follow` goes on until it stops."""
        page = await self.call("events", from_end=from_end or None, follow=follow or None)
        while True:
            if page.get("trimmed"):
                _log.warning("some of %s's events are no longer kept (limits.journal)", self.name)
            for event in page["events"]:
                yield event
            if page.get("stopped") or not (follow or page["events"]):
                return
            page = await self.call("events", cursor=page["cursor"], follow=follow or None)

    async def logs(
        self, agent: str | None = None, *, message: str | None = None, follow: bool = False
    ) -> AsyncGenerator[Output, None]:
        """What all agents printed, or one, or the life that last held `message`."""
        cursor = None
        while True:
            page = await self.call(
                "logs", agent=agent, message=message, cursor=cursor, follow=follow or None
            )
            for output in page["output"]:
                yield decode(Output, output)
            if page.get("stopped") or not (follow or page["output"]):
                return
            cursor = page["cursor"]

    async def budget(self, /, agent: str | None = None, **limits: int) -> list[dict[str, Any]]:
        """Sets any of `messages`, `chain`, `cpu_ms` and `tokens`, and gives every budget."""
        fields: dict[str, Any] = {"agent": agent, **limits}
        return list((await self.call("budget", **fields))["budgets"])

    async def exec(
        self,
        agent: str,
        command: str | Sequence[AnyPath],
        *,
        stdin: str | bytes = b"",
        timeout: float | None = None,
    ) -> "subprocess.CompletedProcess[bytes]":
        """Runs a command in an agent's sandbox: a string by `sh -c`, and a list as it is.

        At the timeout it is killed, and TimedOutError is raised with what it had printed.
        """
        argv = ["sh", "-c", command] if isinstance(command, str) else list(command)
        # A command ends with its connection, so one of its own ends it if this is interrupted.
        async with AsyncTeam(self._broker, self._waiter, self.id, Ending.LEAVE) as line:
            started = await line.call(
                "exec",
                agent=agent,
                argv=[os.fsencode(word) for word in argv],
                kill_after_ms=None if timeout is None else max(1, math.ceil(timeout * 1000)),
            )
            line._feed(started["exec"], stdin.encode() if isinstance(stdin, str) else stdin, 0)
            out, err = bytearray(), bytearray()
            while True:
                piece = await line.call("exec_read", exec=started["exec"])
                out += piece["out"]
                err += piece["err"]
                if piece.get("timed_out"):
                    error = TimedOutError(f"{command!r} was killed after {timeout} s")
                    error.stdout, error.stderr = bytes(out), bytes(err)
                    raise error
                if (code := piece.get("exit_code")) is not None:
                    return subprocess.CompletedProcess(argv, code, bytes(out), bytes(err))

    def _feed(self, command: str, data: bytes, at: int) -> None:
        """Goes on in the channel's thread, since the command may print before it reads on."""
        end = at + _PIECE
        write = Call.of(
            "exec_write", {"exec": command, "data": data[at:end], "end": end >= len(data)}
        )

        def go_on() -> None:
            if end < len(data) and isinstance(write.outcome, dict):
                with contextlib.suppress(Error):
                    self._feed(command, data, end)

        write.on_end = go_on
        self._channel.start(write)


class Team(OperatorCalls):
    """Made by `up` and `connect`."""

    def __init__(self, inner: AsyncTeam) -> None:
        super().__init__(inner)
        self.id = inner.id
        self.name = inner.name

    ps = blocking(AsyncTeam.ps)
    events = blocking_iterator(AsyncTeam.events)
    logs = blocking_iterator(AsyncTeam.logs)
    budget = blocking(AsyncTeam.budget)
    exec = blocking(AsyncTeam.exec)
