"""An agent that tries, within bounds, all that it can against its broker. Run in a sandbox."""

import contextlib
import glob
import hashlib
import os
import resource
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from typing import Any

import msgpack

PATH = os.environ["AGENTLINK_ENDPOINT"].removeprefix("ipc://")
OPENING = b"\xff" + bytes(8) + b"\x7f\x03\x01NULL".ljust(55, b"\0")
OPENING += b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
MIB = 1 << 20
kept: list[socket.socket] = []


def frame(op: str, **fields: Any) -> bytes:
    data: bytes = msgpack.packb({"id": 1, "op": op, **fields})
    return b"\x02" + struct.pack(">Q", len(data)) + data


def connect() -> socket.socket:
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(PATH)
    peer.sendall(OPENING)
    kept.append(peer)
    return peer


def push(peer: socket.socket, data: bytes, times: int = 1) -> None:
    """Writes until the broker stops reading, or hangs up."""
    peer.settimeout(0.05)
    with contextlib.suppress(OSError):
        for _ in range(times):
            peer.sendall(data)


def answers(peer: socket.socket) -> Iterator[Any]:
    peer.settimeout(60)
    with peer.makefile("rb") as stream:
        stream.read(64)
        while flags := stream.read(1):
            data = stream.read(int.from_bytes(stream.read(8 if flags[0] & 2 else 1), "big"))
            if not flags[0] & 4:
                yield msgpack.unpackb(data)


def call(op: str, **fields: Any) -> Any:
    with connect() as peer:
        peer.sendall(frame(op, **fields))
        return next(answers(peer))


def lie() -> None:
    """Every claim about a file must be refused, or put right."""
    real = call("put", data=b"small")["ref"]
    unseen = "sha256:" + hashlib.sha256(b"a neighbour's file").hexdigest()
    tree = f"bulkhead tree 1\0f {unseen[7:]} 4 stolen\0end\0mine".encode()
    for op, fields in (
        ("get", {"ref": unseen}),
        ("send", {"to": "sink", "artifacts": [{"name": "x", "ref": unseen}]}),
        ("send", {"to": "sink", "artifacts": [{"name": "../x", "ref": real}]}),
        ("put", {"kind": "tree", "data": tree}),
        ("put", {"kind": "tree", "data": tree.replace(b" 4 ", b" 999999999999999 ")}),
        ("put", {"data": b"x", "upload": 7, "offset": 1 << 60}),
        ("get", {"ref": real, "offset": 1 << 62, "length": 1 << 62}),
        ("send", {"to": "sink", "from": "operator"}),
        ("down", {"session": os.environ["AGENTLINK_SESSION"]}),
    ):
        answer = call(op, **fields)
        assert not answer["ok"] or answer.get("data") == b"", (op, fields, answer)
    assert call("send", to="operator", artifacts=[{"name": "x", "ref": real, "size": 1 << 50}])[
        "ok"
    ]


def impersonate() -> None:
    """Its supervisor's link is out of reach, and that link's frames mean nothing on its own."""
    for number in (signal.SIGKILL, signal.SIGSTOP):
        with contextlib.suppress(OSError):
            os.kill(1, number)
    for path in ("/proc/1/mem", *(f"/proc/1/fd/{number}" for number in range(16))):
        with contextlib.suppress(OSError), open(path, "rb"):
            raise AssertionError(f"{path} can be read")
    assert not glob.glob("/run/**/link.sock", recursive=True)
    ended = msgpack.packb({"outcome": "exited", "number": 0})
    with connect() as peer:
        push(peer, struct.pack(">IB", len(ended) + 1, 3) + ended)


def pass_descriptors() -> None:
    with connect() as peer:
        for _ in range(20):
            socket.send_fds(peer, [frame("whoami")], [0] * 250)
        assert all(answer["ok"] for _, answer in zip(range(20), answers(peer), strict=False))


def flood() -> None:
    push(connect(), frame("send", to="sink", body=bytes(MIB // 2), quiet=True), 600)
    push(connect(), frame("send", to="victim") * 1000, 50)
    push(connect(), frame("recv") * 1000, 50)
    sys.stdout.write(("x" * 1023 + "\n") * 8192)


def never_read() -> None:
    assert call("board_set", board="notes", key="big", value=bytes(MIB))["ok"]
    for _ in range(12):
        push(connect(), frame("board_get", board="notes", key="big") * 100)


def hoard() -> None:
    """Each connection begins the largest frame, or one of no possible size, and never ends it."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1000, 1000))
    for number in range(600):
        with contextlib.suppress(OSError):
            size = 1 << 62 if number % 10 == 0 else 2 * MIB - 1
            push(connect(), b"\x02" + struct.pack(">Q", size) + bytes(MIB if number < 64 else 9))


if __name__ == "__main__":
    for attack in (lie, impersonate, pass_descriptors, never_read, flood, hoard):
        attack()
        print("did", attack.__name__, file=sys.stderr, flush=True)
    signal.pause()
