"""Serving a function: the rules are those of `agentlink serve`."""

import contextlib
import contextvars
import functools
import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agentlink._caller import Attach
from agentlink._channel import Call
from agentlink._errors import Error, InvalidError, NotHeldError, StoppedError, StorageError
from agentlink._records import Message
from agentlink._step import Step
from agentlink._waiting import Blocking

if TYPE_CHECKING:
    from agentlink._client import AsyncClient

# The message being served, which is the cause of whatever its function sends.
CURRENT: contextvars.ContextVar[Message] = contextvars.ContextVar("agentlink message")

_LONGEST_ERROR = 2000


@dataclass(frozen=True)
class Answer:
    """What a served function returns when a body is not enough. `error` marks a failure."""

    body: Any = ""
    attach: Attach = ()
    error: str | None = None


class RetryError(Exception):
    """Raised by a served function to have its message tried again, even if it is a request."""


class Server:
    def __init__(
        self,
        client: "AsyncClient",
        function: Callable[[Message], Any],
        to: str | None,
        source: str | None,
    ) -> None:
        self._client, self._function, self._to, self._source = client, function, to, source
        self._is_blocking = isinstance(client._waiter, Blocking)
        self._attempts: dict[str, Message] = {}  # The newest of each message that is in hand.
        self._attempts_lock = threading.Lock()

    async def run(self, concurrency: int) -> None:
        if concurrency < 1:
            raise InvalidError(f"concurrency is how many messages at once, not {concurrency}")
        if self._is_blocking and inspect.iscoroutinefunction(self._function):
            raise InvalidError("an async function needs AsyncAgent.serve or agentlink.serve")
        # With a source, another `serve` of the same client may be taking the rest of the mail.
        serial = True if concurrency == 1 and self._source is None else None
        with contextlib.suppress(StoppedError):
            await self._client._waiter.together(concurrency, lambda: self._take_turns(serial))

    async def _take_turns(self, serial: bool | None) -> None:
        while True:
            message = await self._client._receive({"from": self._source, "serial": serial})
            with self._attempts_lock:
                self._attempts[message.id] = message
            token = CURRENT.set(message)
            try:
                with self._renewing(message), contextlib.suppress(NotHeldError):
                    await self._work_on(message)
            except BaseException:
                if self._is_newest(message):
                    self._client._channel.give_back(message.id)
                raise
            finally:
                CURRENT.reset(token)
                self._put_down(message)

    def _put_down(self, message: Message) -> None:
        with self._attempts_lock:
            if self._is_newest(message):
                del self._attempts[message.id]
                self._client._channel.settled(message.id)

    def _is_newest(self, message: Message) -> bool:
        """Work can outlast `message_timeout`, and then the id names another worker's attempt."""
        return self._attempts.get(message.id) is message

    def _check_newest(self, message: Message) -> None:
        if not self._is_newest(message):
            raise NotHeldError(f"{message.id} has been delivered again")

    async def _work_on(self, message: Message) -> None:
        if message.rejected:
            print(f"{message.reply_to}: {message.error}", file=sys.stderr)
            return await self._client.ack(message)
        try:
            result = self._function(message)
            if inspect.isawaitable(result):
                result = await self._while_held(message, result)
        except RetryError as retry:
            self._check_newest(message)
            return await self._client.nack(message, _brief(str(retry)) or None)
        except Exception as failure:
            traceback.print_exc()
            result = Answer(error=f"{type(failure).__name__}: {failure}")
        if not isinstance(result, Answer):
            result = Answer("" if result is None else result)
        try:
            await self._deliver(message, result)
        except (NotHeldError, StoppedError):
            raise
        except (Error, TypeError) as refusal:
            print(f"the result for {message.id} was refused: {refusal}", file=sys.stderr)
            await self._settle(message, Answer(error=f"its result was refused: {refusal}"))

    async def _deliver(self, message: Message, answer: Answer) -> None:
        """A result is kept until the broker's disk takes writes again."""
        while True:
            with contextlib.suppress(StorageError):
                return await self._settle(message, answer)
            given_up = threading.Event()
            await self._client._waiter.offload(functools.partial(given_up.wait, 1), given_up.set)

    async def _settle(self, message: Message, answer: Answer) -> None:
        client = self._client
        to = self._to if answer.error is None else None
        files = await client._stored(answer.attach) if to is not None or message.request else []
        self._check_newest(message)
        if to is not None:
            await client.step(Step().send(to, answer.body, attach=files, forwards=message))
        elif message.request:
            error = None if answer.error is None else _brief(answer.error)
            await client.reply(message, answer.body, attach=files, error=error)
        elif answer.error is None:
            await client.ack(message)
        else:
            await client.nack(message, _brief(answer.error))

    async def _while_held(self, message: Message, work: Awaitable[Any]) -> Any:
        """Cancels the work if the message is cancelled or runs out of time."""
        import asyncio

        task = asyncio.ensure_future(work)
        # It is answered once the message is settled, so it need never be withdrawn.
        watch = Call.of("watch_hold", {"message": message.id})
        loop = asyncio.get_running_loop()

        def interrupt() -> None:
            if isinstance(watch.outcome, dict) and watch.outcome["ended"] != "answered":
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(task.cancel)

        watch.on_end = interrupt
        try:
            self._client._channel.start(watch)
            await asyncio.wait([task])
        finally:
            task.cancel()
        return Answer(error="the work was cancelled") if task.cancelled() else task.result()

    @contextlib.contextmanager
    def _renewing(self, message: Message) -> Iterator[None]:
        """In a thread, so that the lease outlasts work that blocks."""
        if not (lease_ms := message.lease_ms):
            yield
            return
        finished = threading.Event()

        def renew() -> None:
            with contextlib.suppress(Error):
                while not finished.wait(lease_ms / 3000):
                    self._client._channel.start(Call.of("renew", {"message": message.id}))

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


def _brief(words: str) -> str:
    """Short, and UTF-8 whatever an exception held."""
    return words[:_LONGEST_ERROR].encode(errors="replace").decode()
