"""A stock ZeroMQ DEALER that speaks the wire."""

import os
import time
from pathlib import Path
from typing import Any

import msgpack
import zmq

from harness.waiting import PATIENCE

Frame = dict[str, Any]


class CallError(Exception):
    """The broker refused a call. `error` is the answer's map of that name."""

    def __init__(self, error: Frame) -> None:
        super().__init__(f"{error['code']}: {error['message']}")
        self.error = error
        self.code: str = error["code"]
        self.message: str = error["message"]


class Dealer:
    """`common` goes into every call, as `session` or `client` might.

    A trailing underscore is dropped from a field's name, so `from_` is `from`.
    """

    def __init__(self, path: Path, **common: Any) -> None:
        self.common = common
        self._last_id = 0
        self._answers: dict[int | None, Frame] = {}
        # The path may be longer than a socket address can be.
        self._folder = os.open(path.parent, os.O_PATH)
        self._context = zmq.Context()
        self.socket = self._context.socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.sndtimeo = int(PATIENCE * 1000)
        self.socket.connect(f"ipc:///proc/self/fd/{self._folder}/{path.name}")

    def start(self, op: str, **fields: Any) -> int:
        """Sends a call and returns its id, which is the next one unless `id` is given."""
        self._last_id += 1
        frame = {"id": self._last_id, "op": op, **self.common}
        frame.update({name.removesuffix("_"): value for name, value in fields.items()})
        self.socket.send(msgpack.packb(frame))
        return int(frame["id"])

    def poll(self, call: int | None, timeout: float = 0) -> Frame | None:
        """The answer to a call, good or bad, if it comes in time."""
        deadline = time.monotonic() + timeout
        while call not in self._answers:
            if not self.socket.poll(int(max(0, deadline - time.monotonic()) * 1000)):
                return None
            frame = msgpack.unpackb(self.socket.recv())
            self._answers[frame.get("id")] = frame
        return self._answers.pop(call)

    def answer(self, call: int | None, timeout: float = PATIENCE) -> Frame:
        """Waits for the answer to a call, and raises CallError if it is a refusal."""
        frame = self.poll(call, timeout)
        assert frame is not None, f"call {call} had no answer within {timeout:g} s"
        if not frame["ok"]:
            raise CallError(frame["error"])
        return frame

    def call(self, op: str, **fields: Any) -> Frame:
        return self.answer(self.start(op, **fields))

    def refusal(self, op: str, **fields: Any) -> CallError:
        """Makes a call that must fail."""
        try:
            frame = self.call(op, **fields)
        except CallError as error:
            return error
        raise AssertionError(f"{op} succeeded: {frame}")

    def close(self) -> None:
        if not self.socket.closed:
            self._context.destroy()
            os.close(self._folder)
