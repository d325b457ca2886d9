"""The wire, as a stock DEALER and as raw bytes see it."""

import contextlib
import random
import re
import socket
import struct

import msgpack
import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from harness import PATIENCE, REPOSITORY, eventually
from harness.processes import peak_memory

PAIR = {"durability": "process", "agents": ["a", "b", "c"], "links": ["a -> b"]}
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x01NULL".ljust(55, b"\0")
READY = b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER"


def frame(data):
    return b"\x02" + struct.pack(">Q", len(data)) + data


@contextlib.contextmanager
def raw(path, opening=GREETING + READY):
    with socket.socket(socket.AF_UNIX) as peer, contextlib.chdir(path.parent):
        peer.settimeout(PATIENCE)
        peer.connect(path.name)
        peer.sendall(opening)
        yield peer


def until_closed(peer):
    heard = b""
    with contextlib.suppress(ConnectionResetError):
        while piece := peer.recv(65536):
            heard += piece
    return heard


def nested(levels):
    value = 0
    for _ in range(levels):
        value = [value]
    return value


def test_any_body_arrives_unchanged_and_in_order(bulkhead):
    team = bulkhead.up(PAIR)
    a, b = team.dealer("a"), team.dealer("b")
    bodies = ["", b"", None, "naïve 🚢", bytes(range(256)), -(2**63), 2**64 - 1, 0.1]
    bodies += [{"from": "operator", "list": [True, None]}, nested(64), "x" * 2**20, *range(100)]
    for body in bodies:
        a.call("send", to="b", body=body)
    got = []
    while len(got) < len(bodies):
        got += b.call("recv", max=50)["messages"]
    assert [message["body"] for message in got] == bodies
    assert {message["from"] for message in got} == {"a"}


def test_nothing_in_a_frame_changes_the_sender(bulkhead):
    team = bulkhead.up(PAIR)
    c = team.dealer("c")
    assert c.refusal("send", to="b", from_="a").code == "unsupported"
    assert c.refusal("send", to="b", session=team.name).code == "unsupported"
    assert c.refusal("send", to="b", client="a").code == "denied"
    assert c.refusal("down").code == "unsupported"


def test_the_operator_is_told_a_mistyped_op_from_a_missing_session(bulkhead):
    control = bulkhead.control()
    for op, meant in [("dead_lsit", "dead_list"), ("snapshto", "snapshot"), ("sned", "send")]:
        refusal = control.refusal(op)
        assert refusal.code == "unsupported"
        assert f'unknown op "{op}" (did you mean {meant}?)' in str(refusal)
        refusal = control.refusal(meant)
        assert refusal.code == "invalid"
        assert f'the op "{meant}" needs a `session`' in str(refusal)


def test_a_bad_call_is_refused_by_name_and_the_connection_goes_on(bulkhead):
    a = bulkhead.up(PAIR).dealer("a")
    for body, words in [
        ("x" * (2**20 + 1), "attach it"),
        (nested(65), "limits.nesting"),
        ({1: 2}, "keys must be strings"),
        ({"__proto__": 1}, "__proto__"),
        (msgpack.ExtType(1, b"x"), "extension"),
    ]:
        assert words in a.refusal("send", to="b", body=body).message
    assert "did you mean send?" in a.refusal("sned").message
    assert "timeout_ms must be" in a.refusal("recv", timeout_ms="soon").message
    assert "message id" in a.refusal("ack", messages=["seven"]).message
    start = b"\x84\xa2id\x63\xa2op\xa4send\xa2to\xa1b"
    for packed, words in [(b"\xa4body\xa1\xff", "UTF-8"), (b"\xa2to\xa1c", "given once")]:
        a.socket.send(start + packed)
        assert words in a.poll(99, PATIENCE)["error"]["message"]
    a.socket.send(b"\xdd\xff\xff\xff\xff")
    assert a.poll(None, PATIENCE)["error"]["code"] == "invalid"
    assert a.call("whoami")["name"] == "a"


def test_broken_framing_costs_only_its_own_connection(bulkhead):
    team = bulkhead.up(PAIR)
    path, neighbour = team.socket("a"), team.dealer("a")
    waiting = neighbour.start("recv")
    for opening, words in [
        (b"GET / HTTP/1.1\r\n\r\n", b""),
        (GREETING + frame(b"early"), b""),
        (GREETING + READY + b"\x02" + b"\xff" * 8, b"limits.body"),
        (GREETING + READY + b"\x01\x01x", b"one frame"),
        (GREETING + READY + b"\x06" + struct.pack(">Q", 2**20), b"not ZMTP"),
    ]:
        with raw(path, opening) as peer:
            assert words in until_closed(peer)
    noise = random.Random(1)
    for _ in range(200):
        call = bytearray(msgpack.packb({"id": 1, "op": "step", "send": [{"to": "b", "body": [1]}]}))
        call[noise.randrange(len(call))] = noise.randrange(256)
        with raw(path) as peer:
            peer.sendall(frame(call) + frame(b"\x91" * 5000) + noise.randbytes(20))
    with raw(path) as half:
        half.sendall(frame(bytes(2**20))[:5000])
        team.run("send", "a", "still here")
        assert neighbour.answer(waiting)["messages"][0]["body"] == "still here"


def test_a_peer_that_never_reads_does_not_swell_the_broker(bulkhead):
    team = bulkhead.up({**PAIR, "boards": ["big"], "links": ["a -> big"]})
    team.dealer("a").call("board_set", board="big", key="k", value=bytes(2**20))
    before = peak_memory(bulkhead.broker_pid())
    call = frame(msgpack.packb({"id": 1, "op": "board_get", "board": "big", "key": "k"}))
    with raw(team.socket("a")) as peer:
        peer.sendall(call * 400)
        assert team.dealer("b").call("whoami")["name"] == "b"
        assert peak_memory(bulkhead.broker_pid()) - before < 100 * 2**20
        heard = 0
        while heard < 400 * 2**20:
            heard += len(peer.recv(2**20)) or pytest.fail("the connection was closed")


def test_one_connection_too_many_is_told_so(bulkhead):
    bulkhead.config({"limits": {"connections": 2}})
    team = bulkhead.up(PAIR)
    path = team.socket("a")
    first, second = bulkhead.dealer(path), bulkhead.dealer(path)
    for dealer in (first, second):
        eventually(lambda dealer=dealer: dealer.poll(dealer.start("whoami"), 1))
    with raw(path) as third:
        assert b"limits.connections" in until_closed(third)
    second.close()
    eventually(lambda: team.agentlink("a", "whoami", code=None).code == 0)


def test_heartbeats_are_answered_and_other_socket_types_refused(bulkhead):
    path = bulkhead.up(PAIR).socket("a")
    with raw(path) as peer:
        peer.sendall(b"\x04\x0b\x04PING\0\0echo")
        peer.shutdown(socket.SHUT_WR)
        assert until_closed(peer).endswith(b"\x04\x09\x04PONGecho")
    with raw(path, GREETING + b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03REQ") as peer:
        # In the place of READY, which is the one refusal after which libzmq does not try again.
        assert (
            until_closed(peer)[64:] == b"\x04\x2c\x05ERROR\x25connect with a DEALER socket, not REQ"
        )


def test_a_req_socket_is_refused_in_the_handshake(bulkhead):
    path = bulkhead.up(PAIR).socket("a")
    with zmq.Context() as context, context.socket(zmq.REQ) as peer, contextlib.chdir(path.parent):
        peer.linger = 0
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        with peer.get_monitor_socket(events) as monitor:
            peer.connect(f"ipc://{path.name}")
            assert recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED


def test_a_quiet_call_is_answered_only_if_it_fails(bulkhead):
    team = bulkhead.up({**PAIR, "durability": "disk"})
    a = team.dealer("a")
    good, bad = a.start("send", to="b", quiet=True), a.start("send", to="c", quiet=True)
    a.call("whoami")
    assert a.poll(good) is None
    assert a.poll(bad)["error"]["code"] == "denied"


def test_a_repeat_gets_the_first_outcome_across_a_restart(bulkhead):
    team = bulkhead.up(PAIR)
    first = team.dealer("a", client=b"\x00random").call("send", id=7, to="b", body="once")
    bulkhead.kill_broker()
    bulkhead.broker_pid()
    again = team.dealer("a", client=b"\x00random")
    assert again.call("send", id=7, to="b", body="once") == first
    assert again.refusal("send", id=7, done=7, to="b").code == "invalid"
    assert len(team.dealer("b").call("recv", max=9)["messages"]) == 1


def test_the_manuals_worker_rides_out_a_restart(bulkhead):
    manual = (REPOSITORY / "docs/reference/wire.md").read_text()
    bulkhead.write("worker.py", re.search(r"```python\n(.*?)```", manual, re.S)[1])
    team = bulkhead.up({"agents": {"worker": {"run": "python3 worker.py", "files": ["worker.py"]}}})
    for word in ("before", "after"):
        assert team.run("ask", "worker", word).out == word.upper()
        bulkhead.kill_broker()
    assert team.agent("worker")["lives"] == 1
