"""Limits, pausing and idle freezing. Every hog is bounded, and harmless if its limit fails."""

import contextlib
import http.server
import os
import re
import signal
import threading
import time
import urllib.request
from pathlib import Path

import pytest

from harness import PATIENCE, eventually, is_alive

ECHO = {"run": ["agentlink", "serve", "--", "cat"]}
SHELL = {"run": ["agentlink", "serve", "--", "sh"]}
COUNTER = {"run": "while :; do echo >> count; sleep 0.01; done"}
IDLE = "200ms"
# Long enough for an agent to be frozen several times over, if it were going to be.
SEVERAL_IDLES = 1.0

# `dd` holds one block in memory.
MEMORY = "dd if=/dev/zero of=/dev/null count=1 bs={}M"
PROCESSES = "for i in $(seq {}); do sleep 1 & done; wait"
DISK = "for i in $(seq {}); do head -c 1M /dev/zero > part$i; done"
DELETED = 'for i in 3 4 5; do eval "exec $i> f"; head -c {}M /dev/zero >&$i; rm f; done'


def until_state(session, name, state):
    return eventually(
        lambda: (agent := session.agent(name)).get("state") == state and agent,
        f"{name} to be {state}",
    )


def measured(session, name):
    agents = session.run("ps", "--json").json()["agents"]
    return next(agent for agent in agents if agent["name"] == name)


def volume_file(bulkhead, name):
    return eventually(lambda: next(bulkhead.home.glob(f"sessions/*/volumes/*/**/{name}"), None))


def is_still(file):
    before = file.stat().st_size
    time.sleep(0.15)
    return file.stat().st_size == before


def cgroups_of(bulkhead):
    """The folders of the cgroups that were made for this test's sandboxes."""
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    mounts = [(words[3], Path(words[4])) for words in mounts if words[-3].startswith("cgroup")]
    paths = set()
    for pid in bulkhead.processes():
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/cgroup").read_text()
            paths.update(re.findall(r":(/[^:]*bulkhead-[0-9a-f]{16})$", text, re.MULTILINE))
    found = {at / os.path.relpath(path, root) for path in paths for root, at in mounts}
    return {folder for folder in found if folder.exists()}


@pytest.mark.root
@pytest.mark.parametrize(
    ("key", "value", "hog", "under", "over"),
    [
        ("memory", "64 MiB", MEMORY, 56, 80),
        ("memory", "64 MiB", "head -c {}M /dev/zero > /tmp/file", 56, 80),
        ("processes", 20, PROCESSES, 18, 19),  # With `agentlink serve` and the shell.
        ("disk", "8 MiB", DISK, 7, 9),
        ("disk", "8 MiB", DELETED, 2, 3),
    ],
    ids=["memory", "tmp", "processes", "disk", "deleted"],
)
def test_a_hog_ends_by_name_and_its_neighbour_goes_on(bulkhead, key, value, hog, under, over):
    limited = SHELL | {"limits": {key: value}, "attempts": 1}
    session = bulkhead.up({"agents": {"modest": limited, "hog": limited, "neighbour": ECHO}})
    modest = session.start("ask", "modest", hog.format(under) + "; echo done")

    reply = session.run("ask", "hog", hog.format(over) + "; exec sleep 600", "--json", code=1)
    assert reply.json()["ended"] == key
    ended = until_state(session, "hog", "exited")["ended"]
    assert ended == f"ran out of {key} (limits.{key}: {value})"

    assert modest.wait().out == "done\n"
    assert session.run("ask", "neighbour", "hello").out.strip() == "hello"
    assert session.agent("modest")["state"] == "running"


@pytest.mark.root
def test_cpus_slows_an_agent_and_does_not_end_it(bulkhead):
    spinner = {"run": "while :; do :; done", "limits": {"cpus": 0.05}}
    started = time.monotonic()
    session = bulkhead.up({"agents": {"slow": spinner}})
    used = eventually(
        lambda: (cpu := measured(session, "slow").get("cpu_seconds", 0)) > 0.1 and cpu
    )
    # However slow the machine is, the kernel gives no more than the share.
    assert used < 0.05 * (time.monotonic() - started) + 0.05
    assert session.agent("slow")["state"] == "running"


@pytest.mark.each_user
@pytest.mark.parametrize("script", [DISK.format(9), "fallocate -l 200M file"], ids=["many", "one"])
def test_an_agent_that_ends_over_its_disk_limit_has_failed(bulkhead, script):
    team = {"lead": "hog", "agents": {"hog": {"run": script, "limits": {"disk": "8MiB"}}}}
    result = bulkhead.run("run", bulkhead.topology(team), code=1)
    assert "ran out of disk (limits.disk: 8 MiB)" in result.err


@pytest.mark.ordinary_user
def test_a_full_volume_can_be_cleaned_up(bulkhead):
    script = f"[ -e filled ] || {{ touch filled; mkdir d; cd d; {DISK.format(9)}; chmod 0 .; }}"
    agent = {"run": script + "; exec sleep 600", "limits": {"disk": "8MiB"}}
    session = bulkhead.up({"agents": {"hog": agent, "other": {}}})
    until_state(session, "hog", "exited")
    session.run("down")
    bulkhead.run("up", "--name", session.name)
    assert "delete files with `bulkhead exec`" in until_state(session, "hog", "exited")["ended"]

    session.sh("hog", "chmod 700 d; rm d/part*")
    session.run("down")
    bulkhead.run("up", "--name", session.name)
    until_state(session, "hog", "running")


@pytest.mark.root
@pytest.mark.ordinary_user
@pytest.mark.parametrize("limit", [{"memory": "64MiB"}, {"cpus": 1}, {"processes": 10}], ids=str)
def test_a_limit_that_cannot_be_kept_is_an_error(bulkhead, limit):
    team = bulkhead.topology({"agents": {"a": {"run": "true", "limits": limit}}})
    error = bulkhead.run("up", team, code=2).err
    assert f"a has limits.{next(iter(limit))}, which cannot be kept" in error
    assert "systemd" in error
    assert bulkhead.run("ps", "--json").json() == []


@pytest.mark.root
def test_a_limit_that_was_hit_while_no_broker_ran_is_named(bulkhead):
    script = f"touch ready; until [ -e go ]; do sleep 0.01; done; exec {MEMORY.format(80)}"
    session = bulkhead.up(
        {"agents": {"hog": {"run": script, "limits": {"memory": "32MiB"}}, "b": {}}}
    )
    ready = volume_file(bulkhead, "ready")
    cgroups = cgroups_of(bulkhead)
    assert cgroups
    pid = bulkhead.broker_pid()
    os.kill(pid, signal.SIGSTOP)  # A broker that is killed is started again at once.
    ready.with_name("go").touch()
    eventually(lambda: not any("if=/dev/zero" in line for line in bulkhead.processes().values()))
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid))
    assert until_state(session, "hog", "exited")["ended"].startswith("ran out of memory")
    assert not any(folder.exists() for folder in cgroups)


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


def test_a_forwarded_connection_wakes_a_server(bulkhead):
    script = (
        "import http.server as h; h.test(h.SimpleHTTPRequestHandler, port=8000, bind='127.0.0.1')"
    )
    session = bulkhead.up({"agents": {"web": {"run": ["python3", "-uc", script], "idle": IDLE}}})
    session.start("logs", "-f").expect("Serving")
    forward = session.start("forward", "web", "0:8000")
    port = eventually(lambda: re.search(r"127\.0\.0\.1:(\d+)", forward.out + forward.err))[1]
    until_state(session, "web", "frozen")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/", timeout=PATIENCE) as response:
        assert response.status == 200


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


ALL_LIMITS = {"memory": "64MiB", "cpus": 1, "processes": 20, "disk": "8MiB"}


@pytest.mark.root
@pytest.mark.parametrize("outcome", ["hangs", "fails"])
def test_a_start_that_hangs_or_fails_gives_back_its_cgroups(bulkhead, outcome):
    script = """
        #!/bin/sh
        [ "$1" = --help ] && exec /usr/bin/bwrap --help
        exec /bin/sleep 600.5
        """
    stand_in = bulkhead.write("bin/bwrap", script, 0o755)
    bulkhead.root.chmod(0o755)
    bulkhead.env["PATH"] = f"{stand_in.parent}:{bulkhead.env['PATH']}"
    team = bulkhead.topology({"agents": {"a": {"limits": ALL_LIMITS}}})
    up = bulkhead.start("up", team, "--name", "team")

    def stuck():
        return next((pid for pid, line in bulkhead.processes().items() if "600.5" in line), None)

    pid = eventually(stuck)
    cgroups = cgroups_of(bulkhead)
    assert cgroups
    if outcome == "fails":
        os.kill(pid, signal.SIGKILL)
        assert "could not get a sandbox" in up.wait(1).err
    else:
        bulkhead.run("rm", "team")
    eventually(lambda: not any(folder.exists() for folder in cgroups))
    assert not is_alive(pid)


@pytest.mark.root
@pytest.mark.parametrize("command", ["rm", "down"])
def test_nothing_is_left_of_a_frozen_session(bulkhead, command):
    session = bulkhead.up({"agents": {"a": COUNTER | {"limits": ALL_LIMITS}, "b": COUNTER}})
    volume_file(bulkhead, "count")
    session.run("pause")
    bulkhead.kill_broker()
    until_state(session, "a", "paused")
    cgroups = cgroups_of(bulkhead)
    assert len(cgroups) >= 3
    session.run(command)
    assert not any(folder.exists() for folder in cgroups)
    assert not any("count" in line for line in bulkhead.processes().values())


@pytest.mark.each_user
def test_ps_shows_what_each_agent_costs(bulkhead):
    session = bulkhead.up({"agents": {"worker": SHELL}})
    session.run("ask", "worker", "head -c 3M /dev/zero > file; seq 300000 | sort -r | wc -l")
    eventually(lambda: session.agent("worker").get("waits_for") == "mail")
    worker = measured(session, "worker")
    assert worker["cpu_seconds"] > 0
    assert worker["memory"] > 100_000
    assert worker["disk"] >> 20 == 3
    assert worker["received"] == 1

    headings, row = session.run("ps").out.split("\n\n")[1].splitlines()
    shown = dict(zip(headings.split(), row.split(maxsplit=len(headings.split()) - 1), strict=True))
    assert re.fullmatch(r"\d+\.\ds", shown["CPU"])
    assert re.fullmatch(r"3(\.\d+)?MiB", shown["DISK"])
    assert shown["NOTE"] == "waits for mail"
