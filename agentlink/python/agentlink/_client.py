"""Every operation of an agent's, which the operator has too. Timeouts are in seconds."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from typing import Any, TypeVar

from agentlink import _errors, _serving
from agentlink._caller import Attach
from agentlink._calls import AsyncCalls
from agentlink._channel import Call, deadline_after, time_left
from agentlink._frames import Frame, decode, id_of
from agentlink._records import Entry, Message, Reply, Stepped
from agentlink._step import Step

Self = TypeVar("Self", bound="AsyncClient")

_PIECE = 256 * 1024  # Of streamed output.


class AsyncClient(AsyncCalls):
    """What AsyncAgent and bulkhead.AsyncTeam share. Any number of tasks may use one at once."""

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    # Sending.

    async def send(
        self,
        to: str,
        body: Any = "",
        *,
        attach: Attach = (),
        key: str | None = None,
        cause: Message | str | None = None,
        template: str | None = None,
        timeout: float | None = None,
    ) -> str:
        """Returns the message's id. The timeout bounds the wait for room in a full mailbox."""
        fields = await self._outgoing(to, body, attach, key, cause, template)
        return str((await self.call("send", timeout=timeout, **fields))["message"])

    async def ask(
        self,
        to: str,
        body: Any = "",
        *,
        attach: Attach = (),
        key: str | None = None,
        cause: Message | str | None = None,
        template: str | None = None,
        timeout: float | None = None,
        check: bool = True,
    ) -> Reply:
        """Sends a request and waits. With `check`, a reply that is not ok raises RequestError."""
        fields = await self._outgoing(to, body, attach, key, cause, template)
        try:
            answer = await self._call_with_notices("ask", timeout=timeout, **fields)
            reply = decode(Reply, answer["reply"])
        except _errors.RequestError as error:
            if check or error.reply is None:
                raise
            return error.reply
        if check and not reply.ok:
            raise _errors.from_reply(reply)
        return reply

    async def ask_detached(
        self,
        to: str,
        body: Any = "",
        *,
        attach: Attach = (),
        key: str | None = None,
        cause: Message | str | None = None,
        template: str | None = None,
        timeout: float | None = None,
        mail: bool = False,
    ) -> str:
        """Returns a request's id, for `wait`. With `mail`, the reply also comes to `recv`."""
        fields = await self._outgoing(to, body, attach, key, cause, template)
        answer = await self.call("ask", timeout=timeout, detach=True, mail=mail or None, **fields)
        return str(answer["message"])

    async def _outgoing(
        self,
        to: str,
        body: Any,
        attach: Attach,
        key: str | None,
        cause: Message | str | None,
        template: str | None,
    ) -> Frame:
        return {
            "to": to,
            "body": body,
            "artifacts": await self._artifacts(attach),
            "key": key,
            "cause": self._usual_cause() if cause is None else id_of(cause),
            "template": template,
        }

    def _usual_cause(self) -> str | None:
        """The message that is being served, if one is."""
        if self._session_words:
            return None
        served = _serving.CURRENT.get(None)
        return served.id if served else os.environ.get("AGENTLINK_MESSAGE") or None

    async def wait(
        self, requests: str | Iterable[str], *, timeout: float | None = None
    ) -> list[Reply]:
        """The replies, failed ones too, in the order of the requests."""
        wanted = _ids(requests)
        deadline = deadline_after(timeout)
        replies: dict[str, Reply] = {}
        while pending := [each for each in dict.fromkeys(wanted) if each not in replies]:
            left, cause = time_left(deadline), self._usual_cause()
            answer = await self._call_with_notices(
                "wait", messages=pending, cause=cause, timeout=left
            )
            replies |= {reply["id"]: decode(Reply, reply) for reply in answer["replies"]}
        return [replies[each] for each in wanted]

    async def as_completed(
        self, requests: str | Iterable[str], *, timeout: float | None = None
    ) -> AsyncGenerator[Reply, None]:
        """The replies, failed ones too, as they come."""
        pending = list(dict.fromkeys(_ids(requests)))
        deadline = deadline_after(timeout)
        while pending:
            left, cause = time_left(deadline), self._usual_cause()
            answer = await self._call_with_notices(
                "wait", messages=pending, any=True, cause=cause, timeout=left
            )
            pending = answer.get("pending", [])
            for reply in answer["replies"]:
                yield decode(Reply, reply)

    async def follow(
        self, request: str, *, timeout: float | None = None
    ) -> AsyncGenerator[bytes, None]:
        """What the request's holder streams, until the request ends. `wait` has the reply."""
        deadline = deadline_after(timeout)
        answer: Frame = {"next": 0}
        while not answer.get("ended"):
            fields = {"message": request, "after": answer["next"], "cause": self._usual_cause()}
            answer = await self._call_with_notices("follow", timeout=time_left(deadline), **fields)
            for piece in answer["pieces"]:
                yield piece

    # Receiving.

    async def recv(self, source: str | None = None, *, timeout: float | None = None) -> Message:
        """The next message, which is held until it is settled or this client ends.

        `source` is a sender, a queue or a topic. With no mail in time, it raises TimedOutError.
        """
        return await self._receive({"from": source}, timeout)

    async def _receive(self, fields: Frame, timeout: float | None = None) -> Message:
        answer = await self._finish(Call.of("recv", fields, timeout))
        if not answer["messages"]:
            raise _errors.TimedOutError(f"no message came in {timeout} s")
        return decode(Message, answer["messages"][0])

    async def reply(
        self,
        message: Message | str,
        body: Any = "",
        *,
        attach: Attach = (),
        error: str | None = None,
    ) -> None:
        """Answers a held request. `error` marks the work as failed."""
        files = await self._artifacts(attach)
        await self.call("reply", message=id_of(message), body=body, artifacts=files, error=error)
        self._channel.settled(id_of(message))

    async def ack(self, *messages: Message | str) -> None:
        """Marks held messages, other than requests, as done."""
        await self.call("ack", messages=[id_of(message) for message in messages])
        for message in messages:
            self._channel.settled(id_of(message))

    async def nack(self, message: Message | str, error: str | None = None) -> None:
        """Gives a held message back, to be tried again or to become a dead letter."""
        await self.call("nack", message=id_of(message), error=error)
        self._channel.settled(id_of(message))

    async def hold(self, message: Message | str) -> None:
        """Keeps a message held after this client ends, until the agent's life does."""
        await self.call("hold", message=id_of(message))
        self._channel.settled(id_of(message))

    async def watch_hold(self, message: Message | str, *, timeout: float | None = None) -> str:
        """Waits until the message is no longer held, and says why, such as "cancelled"."""
        answer = await self.call("watch_hold", message=id_of(message), timeout=timeout)
        return str(answer["ended"])

    async def stream(self, request: Message | str, data: str | bytes) -> None:
        """Passes output to whoever follows a held request."""
        data = data.encode() if isinstance(data, str) else data
        for at in range(0, len(data), _PIECE):
            await self.call("stream", message=id_of(request), data=data[at : at + _PIECE])

    async def serve(
        self,
        function: Callable[[Message], Any],
        *,
        to: str | None = None,
        source: str | None = None,
        concurrency: int = 1,
    ) -> None:
        """Calls `function` with each message, and settles the message with what it returns.

        With `to`, the result is sent on there. It returns when the session stops.
        """
        await _serving.Server(self, function, to, source).run(concurrency)

    async def step(self, step: Step, *, timeout: float | None = None) -> Stepped:
        """Settles, sends and writes boards together, or not at all."""
        answer = await self._finish(Call.of("step", step.fields, timeout))
        for message in step.settles:
            self._channel.settled(message)
        return decode(Stepped, answer)

    # Boards.

    async def board_get(self, board: str, key: str) -> Entry | None:
        entry = (await self.call("board_get", board=board, key=key)).get("entry")
        return decode(Entry, entry) if entry else None

    async def board_set(
        self,
        board: str,
        key: str,
        value: Any = "",
        *,
        attach: Attach = (),
        if_version: int | None = None,
    ) -> int:
        """Returns the key's new version. Version 0 means that the key must not exist."""
        fields = {"value": value, "artifacts": await self._artifacts(attach)}
        answer = await self.call("board_set", board=board, key=key, if_version=if_version, **fields)
        return int(answer["version"])

    async def board_delete(self, board: str, key: str, *, if_version: int | None = None) -> None:
        await self.call("board_set", board=board, key=key, deleted=True, if_version=if_version)

    async def board_list(self, board: str, prefix: str | None = None) -> list[Entry]:
        return (await self._board_now(board, prefix))[0]

    async def _board_now(self, board: str, prefix: str | None) -> tuple[list[Entry], int]:
        """With the revision of the first page, from which a watch misses nothing."""
        page = await self.call("board_list", board=board, prefix=prefix)
        entries, revision = page["entries"], page["revision"]
        while page.get("more"):
            after = entries[-1]["key"]
            page = await self.call("board_list", board=board, prefix=prefix, after=after)
            entries += page["entries"]
        return [decode(Entry, entry) for entry in entries], revision

    async def board_watch(
        self,
        board: str,
        key: str | None = None,
        *,
        after: int | None = None,
        timeout: float | None = None,
    ) -> AsyncGenerator[Entry, None]:
        """The current values and then every change; `after` a revision, only the changes."""
        deadline = deadline_after(timeout)
        given: dict[str, int] = {}  # A later page may be ahead of the first one's revision.
        if after is None:
            entries, after = await self._board_now(board, key)
            for entry in entries:
                if key in (None, entry.key):
                    given[entry.key] = entry.revision
                    yield entry
        while True:
            left = time_left(deadline)
            answer = await self.call("board_watch", board=board, key=key, after=after, timeout=left)
            after = answer["revision"]
            for change in answer["entries"]:
                if change["revision"] > given.get(change["key"], 0):
                    yield decode(Entry, change)

    @contextlib.asynccontextmanager
    async def lock(
        self, board: str, key: str, *, timeout: float | None = None
    ) -> AsyncIterator[None]:
        """Holds a lock for a `with` block. It excludes this client's other blocks too."""
        taking = Call.of(
            "lock", {"board": board, "key": key, "cause": self._usual_cause()}, timeout
        )
        try:
            await self._finish(taking)
            yield
            with contextlib.suppress(_errors.Error):  # The client or the session has ended.
                await self._finish(Call("bye", 0, b"", lane=taking.lane))
        finally:
            self._channel.withdraw(taking)


def _ids(requests: str | Iterable[str]) -> list[str]:
    return [requests] if isinstance(requests, str) else list(requests)
