"""With no `limits`, an agent harms no other. Each hog is bounded, and in a cgroup or a file system
that the test made. Root has cgroups; the ordinary user, whose broker is inside root's, has none."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness import eventually
from harness.lives import cgroups_of, until_state, volume_file
from harness.small_host import small_disk, small_host

pytestmark = pytest.mark.root

ECHO = {"run": ["agentlink", "serve", "--", "cat"]}
SHELL = {"run": ["agentlink", "serve", "--", "sh"]}
# `dd` holds its block for as long as nobody reads it.
LARGE_ECHO = {"run": "dd if=/dev/zero bs=24M count=1 | agentlink serve -- cat"}
STORM = """
import os, time
for count in range(600):
    try:
        if os.fork() == 0:
            time.sleep(600)
            os._exit(0)
    except BlockingIOError:
        break
open("counting", "w").write(str(count))
os.rename("counting", "forked")
time.sleep(600)
"""


def usage(session, key):
    agents = session.run("ps", "--json").json()["agents"]
    return {agent["name"]: agent.get(key, 0) for agent in agents}


def in_volumes(bulkhead, name):
    return list(bulkhead.home.glob(f"sessions/*/volumes/*/workspace/{name}"))


def holders(bulkhead):
    return sum(line.startswith("dd if=/dev/zero bs=24M") for line in bulkhead.processes().values())


def assert_unharmed(session, *names):
    for name in names:
        assert session.run("ask", name, "hello").out == "hello"
        assert session.agent(name)["lives"] == 1
    assert session.info()["dead_letters"] == 0


@pytest.mark.each_user
def test_a_fork_storm_only_fails_its_own_forks(bulkhead):
    with small_host(bulkhead, processes=400):
        storm = {"run": ["python3", "-c", STORM]}
        session = bulkhead.up({"agents": {"storm": storm, "neighbour": ECHO}})
        # The broker and the host keep 128, and a life may have half of the rest.
        assert 130 <= int(volume_file(bulkhead, "forked").read_text()) < 136
        assert_unharmed(session, "neighbour")
        assert session.agent("storm")["state"] == "running"
        late = bulkhead.up({"agents": {"late": ECHO}}, file="late.yaml")
        assert_unharmed(late, "late")


@pytest.mark.each_user
def test_many_storms_leave_the_broker_its_processes_and_cost_no_attempt(bulkhead):
    with small_host(bulkhead, processes=400) as host:
        storm = {"run": ["sh", "-c", 'mkfifo go; read -r _ < go; exec python3 -c "$0"', STORM]}
        storms = bulkhead.up({"agents": {"storm": storm | {"replicas": 3}}})
        session = bulkhead.up({"agents": {"a": ECHO | {"attempts": 1}}}, file="other.yaml")
        assert_unharmed(session, "a")
        for go in eventually(lambda: len(found := in_volumes(bulkhead, "go")) == 3 and found):
            go.write_text("\n")
        eventually(lambda: len(in_volumes(bulkhead, "forked")) == 3)
        assert 250 <= int((host["pids"] / "pids.current").read_text()) < 350
        asked = session.start("ask", "a", "hello")
        eventually(lambda: "free processes" in session.run("trace").out)
        storms.run("rm")
        assert asked.wait().out == "hello"


@pytest.mark.each_user
@pytest.mark.parametrize(
    "step",
    ["head -c 8M /dev/zero > /tmp/$i", "dd if=/dev/zero bs=8M count=1 | sleep 600 &"],
    ids=["tmp", "small-processes"],
)
def test_the_largest_agent_pays_for_the_hosts_memory(bulkhead, step):
    with small_host(bulkhead, memory=512 << 20):
        broker = bulkhead.broker_pid()
        hog = SHELL | {"attempts": 1}
        session = bulkhead.up({"agents": {"hog": hog, "a": LARGE_ECHO, "b": LARGE_ECHO}})
        eventually(lambda: holders(bulkhead) == 2)
        script = f"for i in $(seq 80); do {step}\nsleep 0.02; done; exec sleep 600"
        assert session.run("ask", "hog", script, "--json", code=1).json()["ended"] == "memory"
        assert "this agent was the largest" in until_state(session, "hog", "exited")["ended"]
        assert holders(bulkhead) == 2
        assert bulkhead.broker_pid() == broker
        assert [session.run("ask", name, "hi").out for name in "ab"] == ["hi", "hi"]


def test_the_kernel_kills_the_agent_with_a_full_tmp_while_no_broker_runs(bulkhead):
    script = """head -c 96M /dev/zero > /tmp/a; mkfifo go; read -r _ < go
                exec head -c 600M /dev/zero > /tmp/b"""
    with small_host(bulkhead, memory=512 << 20):
        session = bulkhead.up({"agents": {"hog": {"run": script}, "a": LARGE_ECHO}})
        go = volume_file(bulkhead, "go")

        def hogs():
            return [pid for pid, line in bulkhead.processes().items() if "600M" in line]

        eventually(lambda: Path(f"/proc/{hogs()[0]}/oom_score_adj").read_text() == "1000\n")
        broker = bulkhead.broker_pid()
        os.kill(broker, signal.SIGSTOP)
        try:
            go.write_text("\n")
            eventually(lambda: not hogs())
        finally:
            os.kill(broker, signal.SIGCONT)
        assert until_state(session, "hog", "exited")["ended"].startswith("ran out of memory")
        assert holders(bulkhead) == 1
        assert_unharmed(session, "a")


def test_lives_share_a_cpu_evenly_whatever_their_processes(bulkhead):
    bulkhead.prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    spin = "setsid timeout 60 sh -c 'while :; do :; done'"
    many = f"for i in 1 2 3 4 5 6 7 8; do {spin} & done; wait"
    session = bulkhead.up({"agents": {"many": {"run": many}, "one": {"run": spin}}})
    used = eventually(lambda: (now := usage(session, "cpu_seconds"))["many"] > 0.8 and now)
    assert used["one"] > used["many"] / 2  # By process, it would have an eighth.


@pytest.mark.each_user
@pytest.mark.parametrize(
    "step",
    [
        "head -c 4M /dev/zero >> big",
        "fallocate -l 4M part$i",
        "head -c 4M /dev/zero >&3",
        "head -c 4M /dev/urandom > /tmp/part; agentlink put /tmp/part",
        "mkdir $i; (cd $i; seq 100 | xargs touch)",
    ],
    ids=["writing", "reserving", "deleted", "artifacts", "inodes"],
)
def test_the_agent_that_fills_the_disk_is_paused_by_name(bulkhead, step):
    script = f"exec 3> gone; rm gone; for i in $(seq 80); do {step}; sleep 0.03; done; sleep 600"
    with small_disk(bulkhead, "256m", inodes=6400) as disk:
        # The neighbour has the larger file at first, and goes on adding a little to it.
        big = "head -c 90M /dev/zero > old; while :; do date >> old; sleep 0.05; done &"
        neighbour = {"run": f"{big} exec agentlink serve -- cat"}
        session = bulkhead.up({"agents": {"filler": SHELL, "neighbour": neighbour}})
        eventually(lambda: usage(session, "disk")["neighbour"] > 90 << 20)
        session.run("send", "filler", script)

        assert "disk" in until_state(session, "filler", "paused")["waits_for"]
        assert "it was filling the disk" in session.run("ps").out
        assert "filler was filling the disk" in session.run("trace").out
        left = os.statvfs(disk)
        assert left.f_bavail > left.f_blocks / 16
        assert left.f_favail > left.f_files / 16
        assert_unharmed(session, "neighbour")

        bulkhead.kill_broker()
        assert "disk" in until_state(session, "filler", "paused")["waits_for"]
        session.run("resume", "filler")
        until_state(session, "filler", "paused")
        now = os.statvfs(disk)
        assert now.f_favail < left.f_favail or now.f_bavail < left.f_bavail
        assert_unharmed(session, "neighbour")


def test_a_filler_goes_on_once_there_is_room_and_the_hosts_files_pause_nobody(bulkhead):
    script = "for i in $(seq 20); do head -c 4M /dev/zero >> big; sleep 0.03; done; echo done"
    with small_disk(bulkhead, "256m") as disk:
        logger = {"run": "while :; do date >> log; sleep 0.01; done"}
        session = bulkhead.up({"agents": {"filler": SHELL, "logger": logger}})
        with (disk / "ballast").open("wb") as ballast:
            for _ in range(50):
                ballast.write(bytes(4 << 20))
                assert session.agent("logger")["state"] == "running"
        asked = session.start("ask", "filler", script)
        until_state(session, "filler", "paused")
        (disk / "ballast").unlink()
        session.run("resume", "filler")
        assert asked.wait().out == "done\n"
        assert session.agent("logger")["state"] == "running"
        assert "disk" not in session.agent("filler").get("waits_for", "")


def test_run_says_that_its_agent_was_paused(bulkhead):
    script = "for i in $(seq 80); do head -c 4M /dev/zero >> big; sleep 0.03; done"
    with small_disk(bulkhead, "256m"):
        team = bulkhead.topology({"lead": "a", "agents": {"a": {"run": script}}})
        with contextlib.closing(bulkhead.start("run", team)) as run:
            run.expect("a was filling the disk")


def test_a_command_that_fills_the_disk_with_no_agent_to_pause_is_ended(bulkhead):
    script = "for i in $(seq 80); do head -c 4M /dev/zero >> big; sleep 0.03; done"
    with small_disk(bulkhead, "256m") as disk:
        session = bulkhead.up({"agents": {"gone": {"run": "true"}, "other": ECHO}})
        until_state(session, "gone", "exited")
        assert "cut off" in session.sh("gone", script, code=137).err
        assert os.statvfs(disk).f_bavail > 0
        session.sh("gone", "rm big")
        assert_unharmed(session, "other")


def test_a_template_is_baked_under_the_protection(bulkhead):
    with small_host(bulkhead, memory=512 << 20):
        session = bulkhead.up({"agents": {"a": LARGE_ECHO}})
        fill = "for i in $(seq 80); do head -c 8M /dev/zero > /tmp/$i; sleep 0.02; done"
        team = {"templates": {"hog": {"setup": [fill]}}, "agents": {"b": {"template": "hog"}}}
        failed = bulkhead.run("up", bulkhead.topology(team, "baked.yaml"), code=1)
        assert "ran out of memory" in failed.err
        assert holders(bulkhead) == 1
        assert_unharmed(session, "a")


def test_sandboxes_stay_below_the_brokers_cgroups_and_leave_none(bulkhead):
    with small_host(bulkhead, memory=512 << 20, processes=400) as host:
        session = bulkhead.up({"agents": {"a": ECHO}})
        ours = cgroups_of(bulkhead)
        for top in host.values():
            assert any(top in folder.parents for folder in ours)
        status = bulkhead.run("status").out
        assert "136 processes each by cgroups" in status
        assert "256 MiB of memory for all" in status
        bulkhead.kill_broker()
        session.run("rm")
        assert not any(folder.parent.exists() for folder in ours)


@pytest.mark.ordinary_user
def test_status_says_what_stands_in_for_cgroups(bulkhead):
    with small_host(bulkhead, processes=400):
        session = bulkhead.up({"agents": {"a": {}}})
        assert session.sh("a", "nice").out == f"{min(os.nice(0) + 5, 19)}\n"
        status = bulkhead.run("status", "--json").json()
        assert "136 processes each by RLIMIT_NPROC" in status["protection"]
        assert "systemd" in status["protection_gap"]
