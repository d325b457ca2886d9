"""The blocking flavour: AsyncClient's methods, with the same signatures, run to their end."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from agentlink._client import AsyncClient
from agentlink._waiting import run_blocking

P = ParamSpec("P")
T = TypeVar("T")
Self = TypeVar("Self", bound="Client")


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    def run(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._inner, *args, **kwargs))

    functools.update_wrapper(run, method)
    return run


def blocking_iterator(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    def run(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self._inner, *args, **kwargs)
        try:
            with contextlib.suppress(StopAsyncIteration):
                while True:
                    yield run_blocking(anext(items))
        finally:
            run_blocking(items.aclose())

    functools.update_wrapper(run, method)
    return run


class Client:
    """What Agent and bulkhead.Team share. Any number of threads may use one at once."""

    def __init__(self, inner: AsyncClient) -> None:
        self._inner = inner

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        run_blocking(self._inner.__aexit__(*exception))

    close = blocking(AsyncClient.close)
    call = blocking(AsyncClient.call)
    whoami = blocking(AsyncClient.whoami)

    send = blocking(AsyncClient.send)
    ask = blocking(AsyncClient.ask)
    ask_detached = blocking(AsyncClient.ask_detached)
    wait = blocking(AsyncClient.wait)
    as_completed = blocking_iterator(AsyncClient.as_completed)
    follow = blocking_iterator(AsyncClient.follow)
    status = blocking(AsyncClient.status)
    cancel = blocking(AsyncClient.cancel)
    stop = blocking(AsyncClient.stop)

    recv = blocking(AsyncClient.recv)
    reply = blocking(AsyncClient.reply)
    ack = blocking(AsyncClient.ack)
    nack = blocking(AsyncClient.nack)
    hold = blocking(AsyncClient.hold)
    renew = blocking(AsyncClient.renew)
    watch_hold = blocking(AsyncClient.watch_hold)
    stream = blocking(AsyncClient.stream)
    serve = blocking(AsyncClient.serve)
    step = blocking(AsyncClient.step)

    put = blocking(AsyncClient.put)
    get = blocking(AsyncClient.get)
    fetch = blocking(AsyncClient.fetch)

    board_get = blocking(AsyncClient.board_get)
    board_set = blocking(AsyncClient.board_set)
    board_delete = blocking(AsyncClient.board_delete)
    board_list = blocking(AsyncClient.board_list)
    board_watch = blocking_iterator(AsyncClient.board_watch)

    @contextlib.contextmanager
    def lock(self, board: str, key: str, *, timeout: float | None = None) -> Iterator[None]:
        """Holds a lock for a `with` block. It excludes this client's other blocks too."""
        held = self._inner.lock(board, key, timeout=timeout)
        run_blocking(held.__aenter__())
        try:
            yield
        finally:
            run_blocking(held.__aexit__(None, None, None))
