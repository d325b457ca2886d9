"""A logout or a reboot signals every process, in any order, and is like `down`."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from harness import eventually, is_alive
from harness.lives import until_state, volume_file

# Its command runs until the file `go` exists, and then prints which attempt that was.
WORKER = {
    "run": "agentlink serve -- sh -c '[ -e go ] || exec sleep 600; echo $AGENTLINK_ATTEMPT'",
    "attempts": 1,
}
OUTSIDE_IN = ["keeper", "broker", "warden", "bwrap", "supervisor", "agent", "command"]
ORDERS = {
    "outside in": OUTSIDE_IN,
    "inside out": OUTSIDE_IN[::-1],
    "warden first": ["warden", "broker", "keeper"],
    "bwrap first": ["bwrap", "warden", "keeper"],
    "supervisor first": ["supervisor", "bwrap", "warden", "broker"],
    "agent first": ["agent", "warden", "keeper"],
    "broker between": ["command", "agent", "broker", "warden"],
}


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def below(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return children + [other for child in children for other in below(child)]


def command_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")


def processes_of(team, agent):
    """By role, once the agent's command runs."""
    supervisor = eventually(lambda: team.agent(agent).get("pid"))

    def commands():
        with contextlib.suppress(OSError):
            return [pid for pid in below(supervisor) if command_of(pid)[0] == b"sleep"]

    command = eventually(commands)
    is_local = team.agent(agent)["sandbox"] == "local"
    broker = team.bulkhead.broker_pid()
    return {
        "keeper": [parent_of(broker)],
        "broker": [broker],
        "warden": [parent_of(supervisor) if is_local else parent_of(parent_of(supervisor))],
        "bwrap": [] if is_local else [parent_of(supervisor)],
        "supervisor": [supervisor],
        "agent": [pid for pid in below(supervisor) if pid not in command],
        "command": command,
    }


def send(number, pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def send_in_order(number, processes, order):
    for role in order:
        send(number, processes[role])
        time.sleep(0.05)  # So that each has its effect before the next comes.


def cut_power(bulkhead):
    pids = bulkhead.processes()
    send(signal.SIGSTOP, pids)
    send(signal.SIGKILL, pids)
    eventually(lambda: not bulkhead.processes())


def start_work(team, agent="a"):
    return [team.run("ask", agent, "--detach").out.strip() for _ in range(2)]


def allow_work(bulkhead, agent="a"):
    (next(bulkhead.home.glob(f"sessions/*/volumes/{agent}/workspace")) / "go").touch()


def assert_nothing_lost(team, requests):
    assert team.run("wait", *requests).out.split() == ["1", "1"]
    assert team.info()["dead_letters"] == 0


def assert_like_down(team, requests):
    eventually(lambda: team.info()["state"] == "stopped")
    assert "reboot" in team.info()["ended"]
    assert "ok" not in team.info()
    allow_work(team.bulkhead)
    team.bulkhead.run("up", "--name", team.name)
    assert_nothing_lost(team, requests)


def serve(bulkhead):
    service = bulkhead.start("serve")
    service.expect("serves")
    return service


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["TERM", "HUP"])
@pytest.mark.parametrize("order", ORDERS)
def test_signals_in_any_order_are_like_down(bulkhead, order, number):
    team = bulkhead.up({"agents": {"a": WORKER}})
    requests = start_work(team)
    send_in_order(number, processes_of(team, "a"), ORDERS[order])
    eventually(lambda: not bulkhead.processes())
    assert_like_down(team, requests)


@pytest.mark.each_user
@pytest.mark.parametrize(("sandbox", "role"), [("bubblewrap", "bwrap"), ("local", "supervisor")])
def test_a_logout_that_spares_the_broker_is_like_down(bulkhead, sandbox, role):
    team = bulkhead.up({"agents": {"a": WORKER | {"sandbox": sandbox}}})
    requests = start_work(team)
    send(signal.SIGTERM, processes_of(team, "a")[role])
    assert_like_down(team, requests)


def test_an_agent_that_handles_the_signal_and_exits_loses_nothing(bulkhead):
    script = "trap 'exit 0' TERM; [ -e go ] && exec agentlink serve -- echo 1; sleep 600 & wait"
    team = bulkhead.up({"agents": {"a": {"run": script}}})
    requests = start_work(team)
    send_in_order(signal.SIGTERM, processes_of(team, "a"), ["agent", "warden"])
    assert_like_down(team, requests)


def test_when_only_some_sandboxes_are_hit_those_start_again(bulkhead):
    team = bulkhead.up({"agents": {"a": WORKER, "b": {}}})
    requests = start_work(team)
    warden = processes_of(team, "a")["warden"]
    allow_work(bulkhead)
    send(signal.SIGTERM, warden)
    assert_nothing_lost(team, requests)
    assert team.agent("b")["lives"] == 1


@pytest.mark.parametrize("victims", ["$$", "-1", "1 $PPID"])
def test_an_agent_cannot_pass_its_own_signal_off_as_a_reboot(bulkhead, victims):
    script = f"agentlink serve -- sh -c 'kill -TERM {victims}; kill -TERM $$'"
    team = bulkhead.up({"agents": {"a": {"run": script, "attempts": 1, "restart": "always"}}})
    assert "gave up after 1 attempt" in team.run("ask", "a", code=1).err


@pytest.mark.parametrize("files", ["kept", "unsynced"])
def test_a_power_cut_costs_what_serve_held_no_attempt(bulkhead, files):
    team = bulkhead.up({"agents": {"a": WORKER}})
    requests = start_work(team)
    processes_of(team, "a")
    team.run("send", "operator", "syncs the delivery too")
    cut_power(bulkhead)
    if files == "unsynced":
        bulkhead.spawn("rm", "-r", *bulkhead.home.glob("sessions/*/lives/*")).wait()
    assert_like_down(team, requests)


@pytest.mark.parametrize("first", ["serve", "another command"])
def test_serve_starts_again_what_was_running(bulkhead, first):
    team = bulkhead.up({"agents": {"a": WORKER, "done": {"run": "true"}}}, "--name", "ran")
    down = bulkhead.up({"agents": ["a2"]}, "--name", "down")
    down.run("down")
    requests = start_work(team)
    processes_of(team, "a")
    until_state(team, "done", "exited")
    cut_power(bulkhead)
    if first != "serve":
        eventually(lambda: team.info()["state"] == "stopped")
        bulkhead.run("shutdown")
    allow_work(bulkhead)
    serve(bulkhead)
    assert_nothing_lost(team, requests)
    assert team.agent("done")["lives"] == 1
    assert down.info()["state"] == "stopped"


def test_serve_starts_again_the_sandboxes_that_a_logout_took(bulkhead):
    serve(bulkhead)
    team = bulkhead.up({"agents": {"a": WORKER}})
    requests = start_work(team)
    warden = processes_of(team, "a")["warden"]
    allow_work(bulkhead)
    send(signal.SIGHUP, warden)
    assert_nothing_lost(team, requests)


def test_serve_waits_for_a_mount_that_is_not_back_yet(bulkhead):
    data = bulkhead.write("data/file", "").parent
    team = bulkhead.up({"agents": {"a": {"mounts": [{"from": "data", "to": "/data"}]}}})
    team.run("send", "a", "job")
    cut_power(bulkhead)
    away = data.rename(data.with_name("away"))
    serve(bulkhead)
    eventually(lambda: team.agent("a").get("waits_for") == "a sandbox")
    away.rename(data)
    until_state(team, "a", "running")
    assert team.agentlink("a", "recv").out == "job"


@pytest.mark.parametrize("stored", [True, False])
def test_serve_starts_a_session_only_with_its_secrets(bulkhead, stored):
    agent = {"run": 'echo "$KEY" >seen; exec sleep 600', "secrets": ["KEY"]}
    bulkhead.env["KEY"] = "made-up"
    team = bulkhead.up({"agents": {"a": agent}})
    del bulkhead.env["KEY"]
    seen = volume_file(bulkhead, "seen")
    cut_power(bulkhead)
    seen.unlink()
    if not stored:
        next(bulkhead.home.glob("sessions/*/secrets")).unlink()
    serve(bulkhead)
    if stored:
        eventually(lambda: seen.exists() and seen.read_text() == "made-up\n")
    else:
        eventually(lambda: team.info()["state"] == "stopped")
        assert "KEY" in bulkhead.run("up", "--name", team.name, code=2).err


def test_one_sandbox_that_is_killed_while_no_broker_runs_is_no_reboot(bulkhead):
    team = bulkhead.up("agents: {a: {restart: always}, survivor: {}}")
    team.run("send", "a", "job")
    team.agentlink("a", "recv", "--hold")
    supervisor = team.agent("a")["pid"]
    warden = supervisor
    while "supervise guard" not in bulkhead.processes().get(warden, ""):
        with open(f"/proc/{warden}/stat") as stat:
            warden = int(stat.read().rpartition(")")[2].split()[1])
    bulkhead.run("shutdown", "--leave-running")
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: warden not in bulkhead.processes(), "the sandbox to go")
    bulkhead.run("status")
    eventually(lambda: team.agent("a")["lives"] == 2, "its next life")
    assert team.agentlink("a", "recv", "--json").json()["attempt"] == 2


def test_sighup_to_the_keeper_ends_the_broker_too(bulkhead):
    broker = bulkhead.broker_pid()
    send(signal.SIGHUP, [parent_of(broker)])
    eventually(lambda: not is_alive(broker))
