"""The blocking flavour: AsyncClient's methods, with the same signatures, run to their end."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

from agentlink._calls import Calls
from agentlink._client import AsyncClient
from agentlink._waiting import blocking, blocking_iterator, run_blocking

Self = TypeVar("Self", bound="Client")


class Client(Calls):
    """What Agent and bulkhead.Team share. Any number of threads may use one at once."""

    def __init__(self, inner: AsyncClient) -> None:
        self._inner = inner

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        run_blocking(self._inner.__aexit__(*exception))

    close = blocking(AsyncClient.close)
    call = blocking(AsyncClient.call)

    send = blocking(AsyncClient.send)
    ask = blocking(AsyncClient.ask)
    ask_detached = blocking(AsyncClient.ask_detached)
    wait = blocking(AsyncClient.wait)
    as_completed = blocking_iterator(AsyncClient.as_completed)
    follow = blocking_iterator(AsyncClient.follow)

    recv = blocking(AsyncClient.recv)
    reply = blocking(AsyncClient.reply)
    ack = blocking(AsyncClient.ack)
    nack = blocking(AsyncClient.nack)
    hold = blocking(AsyncClient.hold)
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
