"""The two flavours. Operations are written once, as coroutines that wait through a Waiter.

With asyncio's they are ordinary coroutines. The blocking one never suspends, so they run to their
end in one step, with no event loop.
"""

import contextlib
import functools
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Signal(Protocol):
    def set(self) -> None:
        """Once, from any thread."""

    async def wait(self) -> None: ...


class Waiter(Protocol):
    def signal(self) -> Signal: ...

    async def offload(self, work: Callable[[], T], stop: Callable[[], object]) -> T:
        """Does work that blocks. `stop` makes it end soon, if the wait is given up."""

    async def together(self, count: int, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `count` of `work` at once, until the first ends."""


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking client cannot await anything; use the asyncio one")


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Makes a blocking client's method from that of the asyncio client in its `_inner`."""

    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._inner, *args, **kwargs))

    functools.update_wrapper(run, method)
    return run


def blocking_iterator(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self._inner, *args, **kwargs)
        try:
            with contextlib.suppress(StopAsyncIteration):
                while True:
                    yield run_blocking(anext(items))
        finally:
            run_blocking(items.aclose())

    functools.update_wrapper(run, method)
    return run


class _BlockingSignal:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        self._lock.release()

    async def wait(self) -> None:
        self._lock.acquire()


class Blocking:
    def signal(self) -> Signal:
        return _BlockingSignal()

    async def offload(self, work: Callable[[], T], stop: Callable[[], object]) -> T:
        try:
            return work()
        except BaseException:
            stop()
            raise

    async def together(self, count: int, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if count == 1:  # In this thread, which is the one that gets signals.
            return await work()
        ended = threading.Event()
        failures: list[BaseException] = []

        def run() -> None:
            try:
                run_blocking(work())
            except BaseException as failure:
                failures.append(failure)
            ended.set()

        for _ in range(count):
            threading.Thread(target=run, daemon=True).start()
        ended.wait()
        if failures:
            raise failures[0]


# asyncio is imported only where it is used, since that takes longer than starting a sandbox.


class _AsyncioSignal:
    def __init__(self) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self._event = asyncio.Event()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._event.set)

    async def wait(self) -> None:
        await self._event.wait()


class Asyncio:
    def signal(self) -> Signal:
        return _AsyncioSignal()

    async def offload(self, work: Callable[[], T], stop: Callable[[], object]) -> T:
        import asyncio

        try:
            return await asyncio.to_thread(work)
        except BaseException:
            stop()
            raise

    async def together(self, count: int, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        import asyncio

        tasks = [asyncio.create_task(work()) for _ in range(count)]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        ended.pop().result()
