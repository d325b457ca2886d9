"""Pausing by hand, and freezing an agent that is idle."""

import contextlib
import http.client
import http.server
import os
import re
import signal
import threading
import time

import pytest

from harness import PATIENCE, eventually, is_alive
from harness.lives import until_state, volume_file

ECHO = {"run": ["agentlink", "serve", "--", "cat"]}
SHELL = {"run": ["agentlink", "serve", "--", "sh"]}
COUNTER = {"run": "while :; do echo >> count; sleep 0.01; done"}
IDLE = "200ms"
# Long enough for an agent to be frozen several times over, if it were going to be.
SEVERAL_IDLES = 1.0


def is_still(file):
    before = file.stat().st_size
    time.sleep(0.15)
    return file.stat().st_size == before


@pytest.mark.each_user
def test_ten_rounds_of_write_pause_and_resume_lose_nothing(bulkhead):
    session = bulkhead.up({"agents": {"writer": SHELL}})
    pid = until_state(session, "writer", "running")["pid"]
    for number in range(10):
        session.run("ask", "writer", f"echo {number} > file{number}")
        session.run("pause")
        assert session.agent("writer")["state"] == "paused"
        session.run("resume")
    assert session.sh("writer", "cat file*").out.split() == list("0123456789")
    assert session.agent("writer")["pid"] == pid


@pytest.mark.each_user
def test_a_paused_agent_wakes_only_by_resume(bulkhead):
    session = bulkhead.up({"agents": {"counter": COUNTER, "echo": ECHO, "awake": ECHO}})
    count = volume_file(bulkhead, "count")
    session.run("pause", "counter")
    session.run("pause", "echo")
    request = session.run("ask", "echo", "later", "--detach").out.strip()
    assert session.run("ask", "awake", "now").out.strip() == "now"
    session.exec("counter", "true")
    assert is_still(count)

    bulkhead.kill_broker()
    until_state(session, "counter", "paused")
    assert is_still(count)
    assert [session.agent("echo")[key] for key in ("state", "mail", "held")] == ["paused", 1, 0]

    session.run("resume")
    assert session.run("wait", request).out.strip() == "later"
    eventually(lambda: not is_still(count))


def test_pausing_an_unknown_agent_is_an_error(bulkhead):
    session = bulkhead.up({"agents": {"coder": {}}})
    for command in ("pause", "resume"):
        result = session.run(command, "codr", code=None)
        assert result.code != 0
        assert "coder" in result.err


@pytest.mark.each_user
def test_an_idle_agent_is_frozen_until_a_message_or_a_command(bulkhead):
    session = bulkhead.up({"agents": {"echo": ECHO | {"idle": IDLE}}})
    until_state(session, "echo", "frozen")
    assert session.run("ask", "echo", "one").out.strip() == "one"
    until_state(session, "echo", "frozen")
    command = session.start_sh("echo", "echo in; read line", stdin=None)
    command.expect("in")
    assert session.agent("echo")["state"] == "running"
    command.close()

    until_state(session, "echo", "frozen")
    bulkhead.kill_broker()
    assert session.run("ask", "echo", "two").out.strip() == "two"
    assert session.agent("echo")["lives"] == 1


def test_an_answer_wakes_the_agent_that_waits_for_it(bulkhead):
    asker = {"run": "agentlink ask slow question > answer", "idle": IDLE}
    session = bulkhead.up({"agents": {"asker": asker, "slow": {}}, "links": ["asker -> slow"]})
    assert "slow" in until_state(session, "asker", "frozen")["waits_for"]
    request = session.agentlink("slow", "recv", "--json").json()["id"]
    session.agentlink("slow", "reply", request, "42")
    assert until_state(session, "asker", "exited")["exit_code"] == 0


def test_mail_that_is_not_read_at_once_starts_the_idle_time_again(bulkhead):
    session = bulkhead.up({"agents": {"poller": {"run": "exec sleep 600", "idle": "1s"}}})
    operator = session.operator()
    for _ in range(30):
        time.sleep(0.05)
        sent = time.monotonic()
        operator.call("send", to="poller", body="news")
    until_state(session, "poller", "frozen")
    assert time.monotonic() - sent >= 1


def test_a_connection_wakes_a_detached_server_and_keeps_it_awake(bulkhead):
    links = [{"from": "client", "to": "web", "ports": [8000]}]
    session = bulkhead.up({"agents": {"web": {"idle": IDLE}, "client": {}}, "links": links})
    server = ["python3", "-m", "http.server", "--bind", "127.0.0.1", "8000"]
    session.run("exec", "web", "--detach", "--", *server)
    fetch = ["curl", "-fsS", "http://127.0.0.1:8000/"]
    eventually(lambda: session.exec("web", *fetch, code=None).code == 0)
    until_state(session, "web", "frozen")
    session.exec("client", *fetch)
    assert session.agent("client")["net_in"] > 0

    forward = session.start("forward", "web", "0:8000")
    port = eventually(lambda: re.search(r"127\.0\.0\.1:(\d+)", forward.out + forward.err))[1]
    until_state(session, "web", "frozen")
    browser = http.client.HTTPConnection("127.0.0.1", int(port), timeout=PATIENCE)
    with contextlib.closing(browser):
        browser.connect()
        until_state(session, "web", "running")
        time.sleep(SEVERAL_IDLES)
        assert session.agent("web")["state"] == "running"
        browser.request("GET", "/")
        assert browser.getresponse().status == 200
    until_state(session, "web", "frozen")


@pytest.fixture
def model():
    """A server on loopback that thinks until it is told to answer."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.set()
            server.answer.wait(PATIENCE)
            self.send_response(204)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.answer = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.answer.set()
        server.shutdown()


@pytest.mark.each_user
def test_a_busy_agent_is_never_taken_for_idle(bulkhead, model):
    agents = {
        "computing": {"run": "until [ -e stop ]; do :; done; exec sleep 600"},
        "holding": SHELL,
        "calling": {"run": 'curl -sS "$MODEL_URL/think"; exec sleep 600'},
        "lazy": {"run": "exec sleep 600"},
    }
    service = {"url": f"http://127.0.0.1:{model.server_port}", "url_env": "MODEL_URL"}
    session = bulkhead.up(
        {
            "defaults": {"idle": IDLE},
            "agents": agents,
            "services": {"model": service},
            "links": ["calling -> model"],
        }
    )
    request = session.run("ask", "holding", "exec sleep 600", "--detach").out.strip()
    eventually(lambda: session.agent("holding")["held"])
    assert model.asked.wait(PATIENCE)
    until_state(session, "lazy", "frozen")
    time.sleep(SEVERAL_IDLES)
    for name in ("computing", "holding", "calling"):
        assert session.agent(name)["state"] == "running", name

    model.answer.set()
    session.run("cancel", request)
    session.sh("computing", "touch stop")
    for name in ("computing", "holding", "calling"):
        until_state(session, name, "frozen")


def test_timeouts_hold_across_a_broker_restart_and_a_pause(bulkhead):
    sleeper = {"run": "exec sleep 600"}
    life = bulkhead.up(
        {"agents": {"a": sleeper | {"timeout": "2s"}, "b": sleeper}}, "--name", "life"
    )
    whole = bulkhead.up({"timeout": "2s", "agents": {"a": sleeper}}, "--name", "whole")
    life.run("pause")
    deadline = time.monotonic() + 2
    pid = bulkhead.broker_pid()
    os.kill(pid, signal.SIGSTOP)
    time.sleep(max(0, deadline - time.monotonic()))
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid))
    assert until_state(life, "a", "exited")["ended"] == "timed out after 2s"
    assert life.agent("b")["state"] == "paused"
    eventually(lambda: whole.info()["state"] == "stopped")
    assert whole.info()["ended"] == "the session timed out after 2s"
