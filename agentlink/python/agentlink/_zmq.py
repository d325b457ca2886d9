"""A connection that is a pyzmq DEALER."""

import math
import sys

import zmq

# A DEALER that reconnects by itself loses what was in flight and sends what was queued behind it.
# Turning that off makes libzmq drop the frames that it has received, so it is put off instead.
_NO_RECONNECT_MS = 24 * 60 * 60 * 1000
_EVENTS = zmq.EVENT_CONNECTED | zmq.EVENT_CLOSED | zmq.EVENT_CONNECT_RETRIED
_EVENTS |= zmq.EVENT_DISCONNECTED


class ZmqConnection:
    def __init__(self, address: str, wake: int) -> None:
        # Not the shared context, which the program may end.
        self._context = zmq.Context()
        self._open = True
        try:
            self._dealer = self._context.socket(zmq.DEALER)
            self._dealer.sndhwm = self._dealer.rcvhwm = 0
            self._dealer.reconnect_ivl = _NO_RECONNECT_MS
            self._monitor = self._dealer.get_monitor_socket(_EVENTS)
            self._dealer.connect(f"ipc://{address}")
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            raise OSError(error.errno, error.strerror) from None
        event = int.from_bytes(self._monitor.recv_multipart()[0][:2], sys.byteorder)
        if event != zmq.EVENT_CONNECTED:
            self.close()
            raise ConnectionRefusedError(address)
        self._poller = zmq.Poller()
        for source in (self._dealer, self._monitor, wake):
            self._poller.register(source, zmq.POLLIN)

    def send(self, frame: bytes) -> None:
        try:
            self._dealer.send(frame, zmq.DONTWAIT)
        except zmq.Again:
            self._open = False

    def receive(self, timeout: float | None) -> list[bytes]:
        if self._open:
            ready = dict(self._poller.poll(None if timeout is None else math.ceil(timeout * 1000)))
            if self._dealer in ready:
                return [self._dealer.recv()]
            self._open = self._monitor not in ready  # Whatever follows CONNECTED is the end.
            return []
        if self._dealer.poll(0):
            return [self._dealer.recv()]
        raise ConnectionResetError

    def close(self) -> None:
        self._dealer.disable_monitor()  # Or libzmq blocks on an event that nobody will read.
        self._context.destroy(linger=0)
