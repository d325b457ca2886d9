"""What the host does to a session in passing: it runs short of something, or its clock jumps."""

import contextlib
import os
import resource
import secrets
import time
from pathlib import Path

import pytest

from harness import eventually
from harness.lives import until_state

ECHO = {"run": "agentlink serve -- cat", "attempts": 1}
ON_DEMAND = {"fresh": ECHO | {"fresh": True}, "range": ECHO | {"replicas": "0..8"}}


@pytest.fixture
def pids(bulkhead):
    """A cgroup that has the broker and all that it starts."""
    root = Path("/sys/fs/cgroup")
    group = (root / "pids" if (root / "pids").is_dir() else root) / f"test-{secrets.token_hex(4)}"
    group.mkdir()
    bulkhead.spawn("sh", "-c", f"echo $$ >{group}/cgroup.procs; exec bulkhead status").wait()
    yield group
    (group / "pids.max").write_text("max")
    bulkhead.run("shutdown")

    def remove():
        for folder, _, _ in os.walk(group, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        return not group.exists()

    eventually(remove)


def leave_room(group, processes):
    (group / "pids.max").write_text(str(int((group / "pids.current").read_text()) + processes))


def ask_each(team, names):
    return [team.run("ask", name, name, "--detach").out.strip() for name in names]


def assert_answered_at_first_attempt(team, requests):
    replies = team.run("wait", *requests, "--json").json_lines()
    assert [reply["attempt"] for reply in replies] == [1] * len(requests)
    assert team.info()["dead_letters"] == 0


def waiting_for(team, thing):
    return [a["name"] for a in team.info()["agents"] if a.get("waits_for") == thing]


# With each further process, a start gets one step further: the warden, bubblewrap, the
# supervisor, the agent's shell, `serve` and its command.
@pytest.mark.root
@pytest.mark.parametrize("room", range(6))
@pytest.mark.parametrize("kind", ON_DEMAND)
def test_a_host_without_processes_ends_no_agent(bulkhead, pids, kind, room):
    team = bulkhead.up({"agents": {"w": ON_DEMAND[kind]}})
    leave_room(pids, room)
    requests = ask_each(team, ["w"])
    eventually(lambda: "free processes" in team.run("trace").out)
    (pids / "pids.max").write_text("max")
    assert_answered_at_first_attempt(team, requests)


@pytest.mark.root
def test_a_command_that_cannot_fork_is_run_again(bulkhead, pids):
    team = bulkhead.up({"agents": {"w": ECHO | {"run": "agentlink serve -- sh -c 'cat | cat'"}}})
    team.run("ask", "w")
    leave_room(pids, 1)
    requests = ask_each(team, ["w"])
    eventually(lambda: "short of free processes" in team.run("trace").out)
    (pids / "pids.max").write_text("max")
    assert_answered_at_first_attempt(team, requests)


@pytest.mark.root
def test_up_says_what_an_agent_waits_for(bulkhead, pids):
    leave_room(pids, 0)
    up = bulkhead.run("up", bulkhead.topology({"agents": {"w": ECHO}}), "--name", "team")
    assert "w waits for free processes" in up.err
    eventually(lambda: "waits for free processes" in bulkhead.run("ps", "team").out)
    (pids / "pids.max").write_text("max")
    assert bulkhead.run("ask", "team", "w", "hello").out == "hello"


@pytest.mark.root
def test_the_broker_stores_mail_while_it_can_make_no_thread(bulkhead, pids):
    team = bulkhead.up({"durability": "process", "agents": ["a"]})
    broker, operator = bulkhead.broker_pid(), team.operator()
    leave_room(pids, 0)
    for _ in range(40):  # The store starts a new log twice.
        operator.call("send", to="a", body=bytes(2**19))
    assert (bulkhead.broker_pid(), team.agent("a")["mail"]) == (broker, 40)


@pytest.mark.parametrize("room", [0, 2, 4, 6])
def test_a_broker_without_descriptors_ends_no_agent(bulkhead, room):
    team = bulkhead.up({"agents": ON_DEMAND})
    broker, operator = bulkhead.broker_pid(), team.operator()
    operator.call("ps")
    before = resource.prlimit(broker, resource.RLIMIT_NOFILE)
    used = {int(fd) for fd in os.listdir(f"/proc/{broker}/fd")}
    free = [fd for fd in range(max(used) + room + 2) if fd not in used]
    resource.prlimit(broker, resource.RLIMIT_NOFILE, (free[room], before[1]))
    requests = [operator.call("ask", to=name, detach=True)["message"] for name in ON_DEMAND]

    def waiting():
        agents = operator.call("ps")["sessions"][0]["agents"]
        return any(agent.get("waits_for") == "free descriptors" for agent in agents)

    eventually(waiting)
    resource.prlimit(broker, resource.RLIMIT_NOFILE, before)
    assert_answered_at_first_attempt(team, requests)


@pytest.mark.parametrize(
    ("error", "thing"),
    [("Cannot allocate memory", "free memory"), ("No space left on device", "free disk space")],
)
def test_a_start_that_fails_for_memory_or_disk_is_tried_again(bulkhead, error, thing):
    """A stand-in for bubblewrap fails as the real one would, while a file exists."""
    flag = bulkhead.write("short", "")
    script = f"""
        #!/bin/sh
        [ "$1" = --help ] || [ ! -e {flag} ] && exec /usr/bin/bwrap "$@"
        echo "bwrap: Can't mkdir /workspace: {error}" >&2; exit 1
        """
    stand_in = bulkhead.write("bin/bwrap", script, 0o755)
    bulkhead.root.chmod(0o755)
    bulkhead.env["PATH"] = f"{stand_in.parent}:{bulkhead.env['PATH']}"
    team = bulkhead.up({"agents": ON_DEMAND})
    requests = ask_each(team, ON_DEMAND)
    eventually(lambda: waiting_for(team, thing) == ["fresh", "range.0"])
    flag.unlink()
    assert_answered_at_first_attempt(team, requests)


@pytest.mark.parametrize(
    "run", [["no-such-program"], "echo sh: Cannot fork: Resource temporarily unavailable; exit 2"]
)
def test_a_fault_of_the_agents_own_still_ends_it(bulkhead, run):
    team = bulkhead.up({"agents": {"w": {"run": run, "fresh": True}, "other": {}}})
    assert "will not start again" in team.run("ask", "w", code=1).err


@pytest.fixture
def set_clock(bulkhead):
    """Moves the wall clock of the test's own broker and commands, by libfaketime."""
    offset = bulkhead.write("offset", "+0")
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    # A broker that a command starts is not given these variables.
    bulkhead.env |= {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
        "ASAN_OPTIONS": bulkhead.env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }
    bulkhead.start("serve").expect("serves")
    return lambda shift: bulkhead.write("offset.new", shift).rename(offset)


def test_a_clock_that_jumps_ahead_ends_nothing(bulkhead, set_clock):
    agent = {"timeout": "1h", "message_timeout": "1h"}
    team = bulkhead.up({"timeout": "1h", "agents": {"a": agent}})
    asking = team.start("ask", "a", "--timeout", "1h")
    request = team.agentlink("a", "recv", "--json").json()["id"]
    set_clock("+2d")
    team.run("recv", "--timeout", "50ms", code=4)  # Has the broker look at its deadlines.
    team.agentlink("a", "reply", request, "in time")
    assert asking.wait().out == "in time"

    bulkhead.run("shutdown", "--leave-running")
    bulkhead.start("serve").expect("serves")
    team.run("recv", "--timeout", "50ms", code=4)
    assert (team.agent("a")["state"], team.agent("a")["lives"]) == ("running", 1)


def test_the_trace_follows_the_wall_clock(bulkhead, set_clock):
    team = bulkhead.up({"agents": ["a"]})
    set_clock("+2d")
    team.run("send", "a")
    sent = team.operator().call("events", cursor=0)["events"][-1]
    assert sent["at"] / 1000 > time.time() + 86400


def test_a_clock_that_jumps_back_delays_nothing(bulkhead, set_clock):
    team = bulkhead.up({"agents": {"a": {"timeout": "2s"}, "b": {}}})
    waiting = team.start_agentlink("b", "recv", "--timeout", "2s")
    eventually(lambda: team.agent("b")["receiving"] or not waiting.running)
    set_clock("-2d")
    waiting.wait(4)
    assert until_state(team, "a", "exited")["ended"] == "timed out after 2s"
