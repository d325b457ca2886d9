"""What lies between a broker and the boxes of network_plugin.py, for a test to disturb."""

import contextlib
import select
import socket
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.installation import Bulkhead

UP, DOWN = "to the broker", "to the box"


@dataclass
class _Lane:
    """One direction of a stream. Like a provider's buffers, it takes all that it is given."""

    source: socket.socket
    sink: socket.socket
    way: str
    queue: bytearray = field(default_factory=bytearray)
    free_at: float = 0


@dataclass
class _Stream:
    box: str
    lanes: tuple[_Lane, _Lane]
    provider: socket.socket  # The plugin exits when this closes.
    attach: "subprocess.Popen[bytes]"
    is_stalled: bool = False

    def close(self) -> None:
        for end in (self.lanes[0].source, self.lanes[1].source, self.provider):
            end.close()
        self.attach.kill()
        self.attach.wait()


class Network:
    def __init__(self, bulkhead: Bulkhead) -> None:
        self.folder = bulkhead.root / "net"
        self.folder.mkdir()
        self.rate: float | None = None  # Bytes a second, each way.
        self.carried = {UP: 0, DOWN: 0}
        self.cuts = 0
        self._agentlink = bulkhead.bin / "agentlink"
        self._held: set[str] = set()  # Ways, and names of boxes.
        self._cut_after: list[int] = []
        self._streams: list[_Stream] = []
        self._listener = socket.create_server(str(self.folder / "socket"), family=socket.AF_UNIX)
        self._lock = threading.Lock()
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def sandbox(self, **options: str) -> dict[str, Any]:
        plugin = Path(__file__).with_name("network_plugin.py")
        return {"plugin": str(plugin), "network": str(self.folder), **options}

    def boxes(self) -> list[Path]:
        return sorted(self.folder.glob("bh-*"))

    def cut_after(self, counts: list[int]) -> None:
        """Cuts a stream each time that so many more bytes have passed, and drops what it held."""
        with self._lock:
            self._cut_after = list(counts)

    def hold(self, *ways_or_boxes: str) -> None:
        """Nothing moves there until a later call leaves it out."""
        with self._lock:
            self._held = set(ways_or_boxes)

    def stall(self) -> None:
        """The present streams stay open and never move again. Later ones work."""
        with self._lock:
            for stream in self._streams:
                stream.is_stalled = True

    def close(self) -> None:
        self._closing = True
        self._thread.join()
        self._listener.close()
        for stream in self._streams:
            stream.close()

    def _run(self) -> None:
        while not self._closing:
            sources = [lane.source for stream in self._streams for lane in stream.lanes]
            is_busy = any(lane.queue for stream in self._streams for lane in stream.lanes)
            ready = select.select([self._listener, *sources], [], [], 0.002 if is_busy else 0.05)[0]
            with self._lock:
                for stream in list(self._streams):
                    if not all(self._move(stream, lane, ready) for lane in stream.lanes):
                        self._streams.remove(stream)
                        stream.close()
                if self._listener in ready:
                    self._accept()

    def _accept(self) -> None:
        provider = self._listener.accept()[0]
        name, fds, _, _ = socket.recv_fds(provider, 100, 1)
        if not fds:
            provider.close()
            return
        broker = socket.socket(fileno=fds[0])
        box, theirs = socket.socketpair()
        with theirs:
            argv = [self._agentlink, Path("attach"), self.folder / name.decode() / "run"]
            attach = subprocess.Popen(argv, stdin=theirs.fileno(), stdout=theirs.fileno())
        lanes = (_Lane(broker, box, DOWN), _Lane(box, broker, UP))
        self._streams.append(_Stream(name.decode(), lanes, provider, attach))

    def _move(self, stream: _Stream, lane: _Lane, ready: list[socket.socket]) -> bool:
        """False once the stream is over."""
        try:
            if lane.source in ready:
                lane.queue += (data := lane.source.recv(1 << 20))
                if not data:
                    return False
            is_held = stream.is_stalled or self._held & {lane.way, stream.box}
            if not lane.queue or is_held or time.monotonic() < lane.free_at:
                return True
            most = min([*self._cut_after[:1], 4096 if self.rate else len(lane.queue)])
            count = 0
            with contextlib.suppress(BlockingIOError):
                count = lane.sink.send(lane.queue[:most], socket.MSG_DONTWAIT)
        except OSError:
            return False
        del lane.queue[:count]
        self.carried[lane.way] += count
        lane.free_at = time.monotonic() + (count / self.rate if self.rate else 0)
        if self._cut_after:
            self._cut_after[0] -= count
            if self._cut_after[0] == 0:
                del self._cut_after[0]
                self.cuts += 1
                return False
        return True
