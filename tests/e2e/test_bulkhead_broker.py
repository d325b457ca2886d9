"""How commands find, start, restart and end the broker."""

import fcntl
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import eventually, is_alive

IDLE = {"agents": {"box": {}}}


def running(bulkhead, program):
    return [pid for pid, command in bulkhead.processes().items() if program in command]


def test_commands_started_together_start_one_broker_and_one_keeper(bulkhead):
    commands = [bulkhead.start("status", "--json") for _ in range(8)]
    pids = {command.wait().json()["pid"] for command in commands}
    assert running(bulkhead, "bulkhead-broker") == list(pids)
    assert len(running(bulkhead, "bulkhead-keeper")) == 1


def test_the_broker_keeps_nothing_of_the_command_that_started_it(bulkhead):
    # `cat` ends only once nobody has the pipe.
    script = "trap '' TERM INT; bulkhead status --json 2>&1 9>&1 | cat"
    command = bulkhead.spawn("sh", "-c", script, env={"BULKHEAD_HOME": "../home"})
    pid = command.wait().json()["pid"]
    for process in (pid, *running(bulkhead, "bulkhead-keeper")):
        assert os.getsid(process) != command.process.pid
        assert Path(f"/proc/{process}/cwd").resolve() == Path("/")
    assert bulkhead.broker_pid() == pid
    os.kill(pid, signal.SIGTERM)
    eventually(lambda: not bulkhead.processes())


def test_the_keeper_restarts_a_broker_that_has_sessions(bulkhead):
    session = bulkhead.up(IDLE)
    sandbox = session.agent("box")["pid"]
    for _ in range(2):
        killed = bulkhead.kill_broker()
        (restarted,) = eventually(lambda: running(bulkhead, "bulkhead-broker"))
        assert restarted != killed
    session.exec("box", "true")
    assert session.agent("box")["pid"] == sandbox
    assert "killed by signal 9" in bulkhead.broker_log()


def test_the_keeper_leaves_with_a_broker_that_has_none(bulkhead):
    bulkhead.kill_broker()
    eventually(lambda: not bulkhead.processes())
    bulkhead.run("status")


def test_a_call_in_flight_starts_a_broker_when_the_keeper_is_gone_too(bulkhead):
    session = bulkhead.up({"agents": {"box": {"run": "agentlink recv; echo; sleep 600"}}})
    trace = session.start("trace", "-f")
    trace.expect("box started")
    (keeper,) = running(bulkhead, "bulkhead-keeper")
    os.kill(keeper, signal.SIGKILL)
    bulkhead.kill_broker()
    eventually(lambda: running(bulkhead, "bulkhead-broker"))
    session.run("send", "box", "afterwards")
    trace.expect("afterwards")


def test_sigterm_to_the_keeper_ends_the_broker_too(bulkhead):
    bulkhead.broker_pid()
    (keeper,) = running(bulkhead, "bulkhead-keeper")
    os.kill(keeper, signal.SIGTERM)
    eventually(lambda: not bulkhead.processes())


def test_an_idle_broker_exits_and_commands_that_race_with_that_succeed(bulkhead):
    bulkhead.config({"idle_exit": "100ms"})
    bulkhead.broker_pid()
    eventually(lambda: not bulkhead.processes())
    assert not (bulkhead.home / "control.sock").exists()
    script = "for ms in $(seq 90 2 130); do bulkhead ps; sleep ${ms}e-3; done"
    bulkhead.spawn("sh", "-ec", script).wait()


def test_a_command_waits_for_a_broker_that_is_still_leaving(bulkhead):
    bulkhead.home.mkdir()
    with (bulkhead.home / "broker.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        status = bulkhead.start("status")
        eventually(lambda: running(bulkhead, "bulkhead-keeper"))
        assert status.running
    status.wait()


def test_a_failure_to_start_reaches_every_waiting_command(bulkhead):
    bulkhead.config("idle_exti: 5s")
    for command in [bulkhead.start("ps") for _ in range(3)]:
        assert "config.yaml:1:1" in command.wait(1).err
    eventually(lambda: not bulkhead.processes())


def test_a_missing_broker_program_is_named(bulkhead):
    alone = shutil.copy(bulkhead.bin / "bulkhead", bulkhead.work)
    for command in ("status", "serve"):
        assert f"{bulkhead.work}/bulkhead-broker" in bulkhead.spawn(alone, command).wait(1).err


def test_serve_is_the_broker_and_there_is_only_one(bulkhead):
    serve = bulkhead.start("serve")
    eventually((bulkhead.home / "control.sock").exists)
    assert bulkhead.broker_pid() == serve.process.pid
    assert "already runs" in bulkhead.run("serve", code=1).err
    assert not running(bulkhead, "bulkhead-keeper")
    bulkhead.run("shutdown")
    serve.wait()


def test_shutdown_starts_no_broker(bulkhead):
    assert "no broker" in bulkhead.run("shutdown").err
    assert not (bulkhead.home / "store").exists()


def test_shutdown_returns_once_all_is_gone_and_keeps_the_data(bulkhead):
    session = bulkhead.up(IDLE)
    assert "1 running" in bulkhead.run("status").out
    bulkhead.run("shutdown")
    assert bulkhead.processes() == {}
    assert session.info()["state"] == "stopped"


def test_sandboxes_left_running_are_adopted_or_stopped(bulkhead):
    session = bulkhead.up(IDLE)
    sandbox, broker = session.agent("box")["pid"], bulkhead.broker_pid()
    bulkhead.run("shutdown", "--leave-running")
    assert (is_alive(sandbox), is_alive(broker)) == (True, False)
    assert session.agent("box")["pid"] == sandbox
    bulkhead.run("shutdown", "--leave-running")
    bulkhead.run("shutdown")
    assert bulkhead.processes() == {}


def test_a_long_home_with_spaces_works(bulkhead):
    bulkhead.env["BULKHEAD_HOME"] = str(bulkhead.root / ("a long name " * 12) / "état")
    echo = {"lead": "echo", "agents": {"echo": {"run": "agentlink serve -- cat"}}}
    assert bulkhead.run("run", bulkhead.topology(echo), "hello").out == "hello"


def test_the_home_is_private_and_found_by_xdg(bulkhead):
    state = bulkhead.root / "state"
    for env, home in [
        ({}, bulkhead.root / "user/.local/state/bulkhead"),
        ({"XDG_STATE_HOME": str(state)}, state / "bulkhead"),
    ]:
        home.mkdir(mode=0o755, parents=True)
        bulkhead.run("shutdown", env={"BULKHEAD_HOME": "", **env})
        assert home.stat().st_mode & 0o777 == 0o700


def test_a_shared_folder_is_refused_as_home_and_left_alone(bulkhead):
    bulkhead.home.mkdir()
    bulkhead.home.chmod(0o1777)
    assert "shared" in bulkhead.run("status", code=1).err
    assert bulkhead.home.stat().st_mode & 0o7777 == 0o1777


@pytest.mark.root
def test_another_users_home_is_refused(bulkhead):
    bulkhead.home.mkdir()
    os.chown(bulkhead.home, 54321, 54321)
    assert "belongs to user 54321" in bulkhead.run("status", code=1).err
    assert os.listdir(bulkhead.home) == []
