"""Calls in flight over one connection, for any number of threads and event loops.

A thread of the channel's owns the connection. When that breaks, it reconnects and resends every
unanswered call, and the broker does none of them twice.

Each call in flight is made by a *lane*, which is one `client` on the wire. So `bye` withdraws
exactly that call, and gives back whatever it may have just won; and a call that waits for days
does not hold back the `done` mark of the others.
"""

import contextlib
import copy
import itertools
import math
import os
import select
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from agentlink._errors import Error, InvalidError, UnavailableError, from_wire
from agentlink._frames import Frame, present
from agentlink._transport import Connection, connector, pack, unpack

_LONGEST_PAUSE = 0.1  # Between attempts to connect.
_LONGEST_POLL = 3600.0
_FOR_EVER = 1e8  # Seconds. A longer timeout might not fit on the wire.
_FAREWELL = 2.0  # How long closing waits for the broker to take back holds and locks.


@dataclass(eq=False)
class Call:
    op: str
    count: int  # Of the keys in `pairs`.
    pairs: bytes
    deadline: float = math.inf
    on_end: Callable[[], object] | None = None  # Runs in the channel's thread.
    id: int = 0
    lane: str = ""
    written: bool = False
    outcome: Frame | Error | None = None

    @staticmethod
    def of(op: str, fields: Frame, timeout: float | None = None) -> "Call":
        """Packs the fields now, so that a resend is the same whatever becomes of them."""
        fields = present(fields)
        try:
            pairs = _pairs(fields)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InvalidError(
                f"cannot {op} that: {error}; a body is made of None, bool, int, float, str, "
                "bytes, lists, and dicts with str keys"
            ) from None
        return Call(op, len(fields), pairs, deadline_after(timeout))

    def result(self) -> Frame:
        assert self.outcome is not None
        if isinstance(self.outcome, Error):
            raise self.outcome
        return self.outcome


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None or timeout > _FOR_EVER else time.monotonic() + timeout


def time_left(deadline: float) -> float | None:
    return None if deadline == math.inf else max(0.0, deadline - time.monotonic())


def _pairs(fields: Frame) -> bytes:
    return pack(fields)[1 if len(fields) < 16 else 3 :]


class Channel:
    def __init__(
        self, path: str, session: str | None = None, revive: Callable[[], None] | None = None
    ) -> None:
        """`revive` is called when nobody listens. It may raise an Error, which fails the calls."""
        self._path, self._session, self._revive = path, session, revive
        self._connect = connector()
        self._pid = os.getpid()
        self._ids = itertools.count(1)
        self._wake = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        # Re-entrant, since a call's `on_end` or a finalizer may come back here.
        self._lock = threading.RLock()
        self._unanswered: dict[int, Call] = {}
        self._unwritten: list[Call] = []
        self._lanes: set[str] = set()
        self._free: list[str] = []
        self._holders: dict[str, str] = {}  # The lane of each held message.
        self._stalls: dict[str, int] = {}  # The call for which each was logged.
        self._closing_by = math.inf
        self._thread = threading.Thread(target=self._run, name="agentlink", daemon=True)
        self._thread.start()

    def start(self, call: Call) -> None:
        if os.getpid() != self._pid:
            raise InvalidError("this client belongs to the parent process; make one after forking")
        with self._lock:
            if self._closing_by != math.inf:
                raise UnavailableError("this client is closed")
            call.lane = call.lane or (self._free.pop() if self._free else os.urandom(12).hex())
            self._queue(call)

    def withdraw(self, call: Call) -> None:
        """For a call that its caller has given up on, or a lock that it is done with."""
        with self._lock:
            call.on_end = None
            if call.op == "bye":
                return
            if self._unanswered.pop(call.id, None) or _keeps_its_lane(call):
                self._end_lane(call.lane)

    def settled(self, message: str) -> None:
        """Frees the lane that received a message for other calls."""
        with self._lock:
            if lane := self._holders.pop(message, None):
                self._free.append(lane)

    def give_back(self, message: str) -> None:
        """Returns a held message to its mailbox, as if its holder had ended."""
        with self._lock:
            self._end_lane(self._holders.get(message, ""))

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self._closing_by == math.inf:
                self._fail_all(UnavailableError("this client is closed"))
                for lane in list(self._lanes):
                    self._end_lane(lane)
                os.eventfd_write(self._wake, 1)
                self._closing_by = deadline_after(_FAREWELL)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _queue(self, call: Call) -> None:
        call.id = next(self._ids)
        if call.op == "bye":
            self._lanes.discard(call.lane)
        else:
            self._lanes.add(call.lane)
        self._unanswered[call.id] = call
        self._unwritten.append(call)
        os.eventfd_write(self._wake, 1)

    def _end_lane(self, lane: str) -> None:
        if lane in self._lanes and self._closing_by == math.inf:
            self._holders = {m: holder for m, holder in self._holders.items() if holder != lane}
            self._queue(Call("bye", 0, b"", lane=lane))

    def _end(self, call: Call, outcome: Frame | Error) -> None:
        self._unanswered.pop(call.id, None)
        self._tell(call, outcome)

    def _tell(self, call: Call, outcome: Frame | Error) -> None:
        on_end, call.on_end, call.outcome = call.on_end, None, outcome
        if on_end:
            on_end()

    def _fail_all(self, error: Error) -> None:
        for call in list(self._unanswered.values()):
            if call.op == "bye":  # It is still sent, but nobody waits for it.
                self._tell(call, copy.copy(error))
            else:
                self._end(call, copy.copy(error))
                self._end_lane(call.lane)

    def _run(self) -> None:
        try:
            pause = 0.001
            while not self._is_done():
                if self._try_a_connection():
                    pause = 0.001
                self._rest(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
        except Exception as fault:
            with self._lock:
                self._fail_all(UnavailableError(f"the connection's thread failed: {fault!r}"))
            raise
        finally:
            with self._lock:
                self._closing_by = 0
                os.close(self._wake)

    def _is_done(self) -> bool:
        with self._lock:
            closing = self._closing_by != math.inf
            return closing and (not self._unanswered or time.monotonic() > self._closing_by)

    def _is_awaited(self) -> bool:
        with self._lock:
            return any(call.on_end for call in self._unanswered.values())

    def _try_a_connection(self) -> bool:
        """Returns when it ends, and says whether the broker answered anything."""
        try:
            connection = self._connect(self._path, self._wake)
        except OSError:
            self._while_away()
            return False
        answered = False
        with self._lock:
            self._unwritten = list(self._unanswered.values())
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            while self._write(connection):
                for frame in connection.receive(time_left(self._closing_by)):
                    answered = self._accept(unpack(frame)) or answered
        return answered

    def _while_away(self) -> None:
        with self._lock:
            if self._closing_by != math.inf:
                self._closing_by = 0
            now = time.monotonic()
            for call in [call for call in self._unanswered.values() if call.deadline <= now]:
                self._end(call, _timed_out_while_away(call))
                self._end_lane(call.lane)
        if self._revive and self._is_awaited():
            try:
                self._revive()
            except Error as error:
                with self._lock:
                    self._fail_all(error)

    def _rest(self, pause: float) -> None:
        """With nothing to send, it rests until there is something."""
        if not self._is_done():
            poller = select.poll()
            poller.register(self._wake, select.POLLIN)
            poller.poll((pause if self._unanswered else _LONGEST_POLL) * 1000)
            self._calm()

    def _calm(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._wake)

    def _write(self, connection: Connection) -> bool:
        """False when it is time to close."""
        self._calm()
        with self._lock:
            calls, self._unwritten = self._unwritten, []
            for call in calls:
                if call.id in self._unanswered:
                    call.written = True
                    connection.send(self._encode(call))
            return not self._is_done()

    def _encode(self, call: Call) -> bytes:
        header = {"id": call.id, "op": call.op, "client": call.lane, "done": call.id - 1}
        if self._session is not None:
            header["session"] = self._session
        if (left := time_left(call.deadline)) is not None:
            header["timeout_ms"] = math.ceil(left * 1000)
        count = len(header) + call.count
        return b"\xde" + count.to_bytes(2, "big") + _pairs(header) + call.pairs

    def _log_stall(self, call: int, words: str) -> None:
        """Many calls that wait for one reason give one warning."""
        import logging  # Here, so that a client that is never stalled starts sooner.

        with self._lock:
            self._stalls = {w: c for w, c in self._stalls.items() if c in self._unanswered}
            is_news = call in self._unanswered and self._stalls.setdefault(words, call) == call
        if is_news:
            logging.getLogger("agentlink").warning("waiting: %s", words)

    def _accept(self, answer: Frame) -> bool:
        if "stall" in answer and "id" not in answer:
            self._log_stall(answer["call"], answer["stall"]["message"])
            return True
        error = None if answer.get("ok") else from_wire(answer.get("error") or {})
        with self._lock:
            if answer.get("id") is None:
                if error:  # The broker is closing the connection, and would do so again.
                    self._fail_all(error)
                return False
            call = self._unanswered.get(answer["id"])
            if call is None:
                return True
            call.outcome = error or answer
            if not _keeps_its_lane(call):
                self._free.append(call.lane)
            elif call.op == "recv" and len(answer["messages"]) == 1:
                message = answer["messages"][0]["id"]
                self.settled(message)  # An earlier attempt's lane may have lost it.
                self._holders[message] = call.lane
            self._end(call, call.outcome)
        return True


def _keeps_its_lane(call: Call) -> bool:
    """Whether the lane of an answered call has ended, or holds something."""
    if not isinstance(call.outcome, dict):
        return call.op == "bye"
    return call.op in ("bye", "lock") or (call.op == "recv" and bool(call.outcome["messages"]))


def _timed_out_while_away(call: Call) -> Error:
    effect = (
        "and it may have taken the call before it went; a `key` makes sending again safe"
        if call.written
        else "so nothing was done; try again"
    )
    message = f"the broker was away when the time ran out, {effect}"
    return from_wire({"code": "timeout", "message": message})
