"""A session's WebSocket: following, terminals, ties, and clients that stall."""

import base64
import contextlib
import socket

import pytest

from harness import eventually
from harness.downloads import DOWNLOAD_PATIENCE
from harness.processes import peak_memory
from harness.web_api import Api, websockets

pytestmark = pytest.mark.timeout(DOWNLOAD_PATIENCE)


def bytes_of(page, key="data"):
    return page[key].encode() if key in page else base64.b64decode(page[f"{key}_base64"])


def read_until(line, call, ending, take):
    """Gives what came, and the last page."""
    seen = b""
    while ending not in seen:
        page = line.next(call)
        assert page["ok"], page
        seen += take(page)
    return seen, page


def printed(page):
    return b"".join(bytes_of(piece) for piece in page["output"])


def test_a_dropped_socket_resumes_with_no_gap_or_repeat(bulkhead):
    team = bulkhead.up("""
        agents:
          counter: {run: 'while n=$(agentlink recv); do seq $n; done'}
          box: {}
    """)
    api = Api.start(bulkhead).within(team.name)
    box = team.dealer("box")
    line = api.socket()
    request = line.call("ask", to="box", detach=True)["message"]
    box.call("recv")
    cursors = {"logs": None, "events": None, "stream": None}
    output, events, streamed = b"", [], b""

    for turn in range(3):
        logs = line.start("logs", follow=True, cursor=cursors["logs"])
        journal = line.start("events", follow=True, cursor=cursors["events"])
        stream = line.start("stream", message=request, follow=True, cursor=cursors["stream"])
        last = turn * 1000 + 1000
        sent = line.call("send", to="counter", body=f"{last - 999} {last}")["message"]
        box.call("stream", message=request, data=b"\xff%d" % turn)
        seen, page = read_until(line, logs, b"%d\n" % last, printed)
        output, cursors["logs"] = output + seen, page["cursor"]
        seen, page = read_until(line, stream, b"%d" % turn, bytes_of)
        streamed, cursors["stream"] = streamed + seen, page["cursor"]
        while not any(event.get("id") == sent for event in events):
            page = line.next(journal)
            events, cursors["events"] = events + page["events"], page["cursor"]
        line.connection.socket.shutdown(socket.SHUT_RDWR)
        line = api.socket()

    assert output.split() == [b"%d" % number for number in range(1, 3001)]
    assert streamed == b"\xff0\xff1\xff2"
    assert events == api.get("/events")["events"][: len(events)]
    assert api.get(f"/messages/{request}/stream", cursor=3) == {
        "data": "",
        "cursor": 3,
        "ended": False,
    }

    # A series outlasts the broker, and ends with its session.
    logs = line.start("logs", follow=True, cursor=cursors["logs"])
    bulkhead.kill_broker()
    line.call("send", to="counter", body="3001 3001")
    assert read_until(line, logs, b"\n", printed)[0] == b"3001\n"
    line.call("down")
    while (page := line.next(logs))["more"]:
        pass
    assert page["stopped"]
    line.connection.close()


def test_a_terminal_and_bad_calls(bulkhead):
    team = bulkhead.up("agents: {a: {}}")
    api = Api.start(bulkhead).within(team.name)
    line = api.socket()
    shell = line.start("exec", agent="a", shell=True, terminal={"rows": 24, "columns": 80})
    assert line.next(shell)["more"]
    line.call("exec_resize", call=shell, rows=33, columns=99)
    for key in "stty size\r":
        line.start("exec_write", call=shell, data=key)
    read_until(line, shell, b"33 99", lambda page: bytes_of(page, "out"))
    line.start("exec_write", call=shell, data_base64=base64.b64encode(b"exit 7\r").decode())
    while (page := line.next(shell))["more"]:
        pass
    assert page["exit_code"] == 7

    for text in ("", "[]", '{"op": "ps"}'):
        line.connection.send(text)
        assert line.next(None)["error"]["code"] == "invalid"
    assert "send" in line.next(line.start("sned"))["error"]["message"]
    assert not line.next(line.start("shutdown"))["ok"]
    following = [line.start("logs", follow=True) for _ in range(127)]
    line.call("unfollow", call=following[0])
    line.start("logs", follow=True)
    assert line.next(line.start("ps"))["error"]["code"] == "full"
    line.connection.close()

    line = api.socket()
    line.call("exec", agent="a", argv=["sleep", "98765"])

    def sleeps():
        return "98765" in team.sh("a", "cat /proc/[0-9]*/cmdline || true").out

    eventually(sleeps)
    line.connection.close()
    eventually(lambda: not sleeps(), "the command to end with its socket")


def test_a_socket_ends_with_its_token(bulkhead):
    api = Api.start(bulkhead).within(bulkhead.up("agents: {a: {}}").name)
    refused = websockets("exceptions").InvalidStatus
    for ttl in (500, 5000, 50_000):  # On a slow machine it may expire on the way.
        with contextlib.suppress(refused):
            assert api.visitor(ttl_ms=ttl).socket().close_code() == 4401
            return
    raise AssertionError("no socket opened")


def test_a_tied_session_goes_after_its_last_socket_even_if_the_server_is_killed(bulkhead):
    web = Api.start(bulkhead, "--topology", bulkhead.topology("agents: {a: {}}"))

    def start(name, linger_ms):
        web.post("/v1/sessions", 201, topology="team", name=name, linger_ms=linger_ms)
        line = web.within(name).visitor().socket()
        line.call("ps")
        return line

    def names():
        return {session["name"] for session in bulkhead.run("ps", "--json").json()}

    start("lingers", 3_600_000).connection.close()
    stays, first = start("stays", 0), start("leaves", 0)
    second = web.within("stays").socket("&tie=true")
    watcher = web.within("leaves").socket()
    second.call("ps")
    stays.connection.close()
    first.connection.close()
    assert watcher.close_code() == 4404
    assert names() == {"lingers", "stays"}

    bulkhead.kill_broker()
    assert second.call("ps")["state"] == "running"
    web.server.kill()
    eventually(lambda: names() == {"lingers"})
    eventually(lambda: len(list((bulkhead.home / "sessions").iterdir())) == 1)


def test_a_stalled_client_neither_holds_up_agents_nor_grows_memory(bulkhead):
    team = bulkhead.up("""
        agents:
          noisy:
            run: [agentlink, serve, --, sh, -c, "yes $(seq -s. 300) | head -c 60M >&2; echo done"]
    """)
    api = Api.start(bulkhead, "--client-timeout", "10m").within(team.name)

    def peak():
        return peak_memory(api.server.process.pid)

    # The library stops reading once one message is unread.
    stalled = api.socket(max_queue=1, ping_interval=None)
    stalled.call("ps")
    before = peak()
    logs = stalled.start("logs", follow=True)
    assert api.post("/ask", to="noisy")["reply"]["body"] == "done\n"
    assert peak() - before < 20_000_000
    assert printed(stalled.next(logs)).startswith(b"1.2.3.")
    stalled.connection.socket.shutdown(socket.SHUT_RDWR)

    impatient = Api.start(bulkhead, "--client-timeout", "1s").within(team.name)

    def open_and_say_nothing():
        line = impatient.connect()
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
        upgrade["Sec-WebSocket-Key"] = base64.b64encode(bytes(16)).decode()
        line.request("GET", f"{api.base}/socket?token={api.token}", headers=upgrade)
        return line.sock.makefile("rb").read().startswith(b"HTTP/1.1 101")

    eventually(open_and_say_nothing)
    impatient.server.expect("answered no ping")
