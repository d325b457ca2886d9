"""Writes each fuzz target's first inputs below the folder that is given."""

import struct
import sys
from pathlib import Path
from typing import Any

import msgpack

REPOSITORY = Path(__file__).resolve().parents[2]
OPERATOR, A, B, THIRD = range(4)
HANG_UP, DIE, TICK, RESTART = 0, 64, 128, 192


def zmtp() -> list[bytes]:
    opening = b"\xff" + bytes(8) + b"\x7f\x03\x01NULL".ljust(55, b"\0")
    opening += b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
    long = b"\x02" + struct.pack(">Q", 300) + bytes(300)
    return [opening + rest for rest in (b"\0\x02hi", long, b"\x04\x09\x04PING\0\0hi\x01\x01a\0\0")]


def wire() -> list[bytes]:
    def script(*steps: int | tuple[int, str, dict[str, Any]]) -> bytes:
        return b"\n--\n".join(
            bytes([step])
            if isinstance(step, int)
            else bytes([step[0]]) + msgpack.packb({"id": n, "op": step[1], "client": "c"} | step[2])
            for n, step in enumerate(steps, 1)
        )

    first = {"message": "m1-1"}
    key = {"board": "notes", "key": "k"}
    recv = (B, "recv", {"max": 2, "serial": True})
    forward = {"send": [{"to": "a", "forwards": "m1-1"}], "board_set": [key | {"value": 1}]}
    return [
        script((A, "ask", {"to": "b", "body": {"k": [1.5, None]}}), recv, (B, "reply", first)),
        script((A, "send", {"to": "jobs", "key": "x"}), recv, (B, "renew", first), TICK, TICK),
        script((A, "send", {"to": "news"}), recv, (B, "nack", {"message": "m1-2"}), DIE + B, TICK),
        script((A, "ask", {"to": "b", "detach": True, "mail": True}), recv, (B, "step", forward)),
        script((A, "ask", {"to": "b"}), recv, (B, "ask", {"to": "a", "timeout_ms": 9}), RESTART),
        script((A, "ask", {"to": "b"}), recv, (B, "stream", first | {"data": "x"}), HANG_UP + B),
        script(
            (A, "send", {"to": "pool.x"}), (THIRD, "recv", {}), (A, "stop", {"instance": "pool.x"})
        ),
        script((A, "ask", {"to": "once"}), (A, "follow", first), (A, "cancel", first), DIE + THIRD),
        script(
            (B, "ask", {"to": "pool"}), (B, "status", first), (B, "wait", {"messages": ["m1-1"]})
        ),
        script((OPERATOR, "send", {"to": "b"}), recv, (B, "hold", first), (B, "watch_hold", first)),
        script((A, "send", {"to": "b"}), recv, (B, "ack", {"messages": ["m1-1"]}), (B, "bye", {})),
        script((A, "lock", key), (B, "lock", key), (A, "unlock", key), (B, "whoami", {"done": 1})),
        script((B, "board_watch", key), (A, "board_set", key | {"if_version": 0}), RESTART),
        script((A, "board_get", key), (A, "board_list", {"board": "notes", "prefix": "k"})),
        script(
            (A, "put", {"data": b"x", "kind": "file"}), (A, "get", {"ref": "sha256:" + "0" * 64})
        ),
    ]


def manifest() -> list[bytes]:
    digest = "ab" * 32
    records = ["bulkhead tree 1", "d a", "d a/b", f"x {digest} 7 a/c", "l b", "../x"]
    return ["\0".join([*records, f"f {digest} 0 c", "end", ""]).encode()]


def stream_link() -> list[bytes]:
    fields = {"version": 1, "channel": 1, "offset": 0, "stream": "stdout", "data": b"x", "at": 1}
    body = msgpack.packb(fields)
    local = [struct.pack(">IB", len(body) + 1, kind) + body for kind in range(12)]
    opening = b"BHLINK1\n" + struct.pack(">QQQ", 1, 1, 0)
    return local + [opening + struct.pack(">BQQI", 1, 0, 0, len(one)) + one for one in local]


def proxy() -> list[bytes]:
    body = b'{"stream": true, "messages": [{"content": "a\\"b"}]}'
    events = (
        b'data: {"choices":[{"delta":{"content":"x"}}]}\n\ndata: {"usage":{"total_tokens":3}}\n\n'
    )
    return [
        b"CONNECT [::1]:443 HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET http://a.example:80/b/../%2e?q HTTP/1.1\r\nConnection: x, upgrade\r\nX: y\r\n\r\n",
        b"GET /s HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        b"POST /chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body),
        b"POST /m HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\n{}\r\n0\r\nT: 1\r\n\r\n",
        b"HTTP/1.1 200 OK\r\n\r\n" + events,
        b'HTTP/1.1 200 OK\r\n\r\n{"usage": {"input_tokens": 1, "output_tokens": 2}}',
    ]


def topology() -> list[bytes]:
    examples = (REPOSITORY / "topologies/examples").glob("*/*.yaml")
    guarded = b"""{"agents": {"a": {"labels": ["private"], "budget": {"chain": 3}},
        "b": {"sandbox": {"kind": "external", "listen": "127.0.0.1:1"}}}, "links": ["a <-> b"]}"""
    return [guarded, *(path.read_bytes() for path in sorted(examples))]


if __name__ == "__main__":
    for make in (zmtp, wire, manifest, stream_link, proxy, topology):
        folder = Path(sys.argv[1], make.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (folder / f"seed-{number}").write_bytes(seed)
