"""Limits and costs. Every hog is bounded, and harmless if its limit fails."""

import contextlib
import os
import re
import signal
import time

import pytest

from harness import eventually, is_alive
from harness.lives import cgroups_of, until_state, volume_file

ECHO = {"run": ["agentlink", "serve", "--", "cat"]}
SHELL = {"run": ["agentlink", "serve", "--", "sh"]}
COUNTER = {"run": "while :; do echo >> count; sleep 0.01; done"}
ALL_LIMITS = {"memory": "64MiB", "cpus": 1, "processes": 20, "disk": "8MiB"}

# `dd` holds one block in memory.
MEMORY = "dd if=/dev/zero of=/dev/null count=1 bs={}M"
PROCESSES = "for i in $(seq {}); do sleep 1 & done; wait"
DISK = "for i in $(seq {}); do head -c 1M /dev/zero > part$i; done"
DELETED = 'for i in 3 4 5; do eval "exec $i> f"; head -c {}M /dev/zero >&$i; rm f; done'


def measured(session, name):
    agents = session.run("ps", "--json").json()["agents"]
    return next(agent for agent in agents if agent["name"] == name)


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


def test_a_command_that_a_limit_cuts_off_is_told_where_to_look(bulkhead):
    session = bulkhead.up({"agents": {"hog": {"limits": {"disk": "2MiB"}}}})
    hog = session.sh("hog", DISK.format(3) + "; exec sleep 600", code=137)
    assert "the command was cut off: hog " in hog.err


@pytest.mark.root
@pytest.mark.parametrize(
    ("key", "value", "hog"),
    [
        ("memory", "32MiB", "exec " + MEMORY.format(80)),
        ("processes", 10, PROCESSES.format(20)),
        ("disk", "8MiB", "exec head -c 20M /dev/zero > file"),
    ],
    ids=["memory", "processes", "disk"],
)
def test_a_failure_is_put_down_to_a_limit_only_if_one_was_hit(bulkhead, key, value, hog):
    session = bulkhead.up({"agents": {"hog": SHELL | {"limits": {key: value}}}})
    assert session.run("ask", "hog", "exit 3", "--json", code=None).json()["ended"] == "exit"
    bulkhead.kill_broker()  # The next one must keep the limit.
    assert session.run("ask", "hog", "kill -9 $$", "--json", code=None).json()["ended"] == "signal"
    reply = session.run("ask", "hog", hog, "--json", code=1).json()
    assert reply["ended"] == key
    assert f"hog ran out of {key}" in reply["error"]


@pytest.mark.each_user
def test_each_job_of_a_batch_has_the_limit_to_itself(bulkhead):
    worker = SHELL | {"fresh": True, "limits": {"disk": "8MiB"}, "attempts": 1}
    session = bulkhead.up({"agents": {"worker": worker}})
    jobs = [DISK.format(size) + "; test ! -e part9" for size in (7, 9, 7)]
    requests = [session.run("ask", "worker", job, "--detach").out.strip() for job in jobs]
    replies = [session.run("wait", request, "--json", code=None).json() for request in requests]
    assert [reply["ok"] for reply in replies] == [True, False, True]
    assert replies[1]["ended"] == "disk"


@pytest.mark.root
def test_a_holder_that_dies_under_its_limits_gives_back_its_message(bulkhead):
    session = bulkhead.up({"agents": {"a": {"limits": ALL_LIMITS}}})
    session.run("send", "a", "job")
    with contextlib.closing(session.dealer("a")) as holder:
        assert holder.call("recv")["messages"][0]["attempt"] == 1
    assert session.dealer("a").call("recv")["messages"][0]["attempt"] == 2
    assert session.agent("a")["lives"] == 1


@pytest.mark.each_user
def test_tmp_is_no_larger_than_the_disk_limit(bulkhead):
    session = bulkhead.up({"agents": {"a": {"limits": {"disk": "8MiB"}}}})
    session.sh("a", "head -c 7M /dev/zero > /tmp/under")
    assert "No space left" in session.sh("a", "head -c 2M /dev/zero > /tmp/over", code=1).err
    assert session.agent("a")["state"] == "running"


@pytest.mark.root
def test_cpus_slows_only_an_agent_that_wants_more(bulkhead):
    spinner = {"run": "while :; do :; done"}
    agents = {"slow": spinner | {"limits": {"cpus": 0.05}}, "b": spinner | {"limits": {"cpus": 2}}}
    started = time.monotonic()
    session = bulkhead.up({"agents": agents})
    used = eventually(
        lambda: (cpu := measured(session, "slow").get("cpu_seconds", 0)) > 0.08 and cpu
    )
    # However slow the machine is, the kernel gives no more than the share.
    assert used < 0.05 * (time.monotonic() - started) + 0.05
    assert session.agent("slow")["state"] == "running"
    counters = "".join(
        file.read_text() for folder in cgroups_of(bulkhead) for file in folder.glob("cpu.stat")
    )
    throttled = [int(count) > 0 for count in re.findall(r"nr_throttled (\d+)", counters)]
    assert sorted(throttled) == [False, True]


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
    supervisor = str(session.agent("hog")["pid"])
    cgroups = [
        at for at in cgroups_of(bulkhead) if supervisor in (at / "cgroup.procs").read_text().split()
    ]
    assert cgroups
    pid = bulkhead.broker_pid()
    os.kill(pid, signal.SIGSTOP)  # A broker that is killed is started again at once.
    ready.with_name("go").touch()
    eventually(lambda: not any("if=/dev/zero" in line for line in bulkhead.processes().values()))
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid))
    assert until_state(session, "hog", "exited")["ended"].startswith("ran out of memory")
    assert not any(folder.exists() for folder in cgroups)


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
@pytest.mark.parametrize("command", ["rm", "down", "shutdown"])
def test_nothing_is_left_of_a_frozen_session(bulkhead, command):
    session = bulkhead.up({"agents": {"a": COUNTER | {"limits": ALL_LIMITS}, "b": COUNTER}})
    volume_file(bulkhead, "count")
    session.run("pause")
    bulkhead.kill_broker()
    until_state(session, "a", "paused")
    cgroups = cgroups_of(bulkhead)
    assert len(cgroups) >= 3
    bulkhead.run(command, *([] if command == "shutdown" else [session.name]))
    assert not any(folder.exists() for folder in cgroups)
    assert not any("count" in line for line in bulkhead.processes().values())


@pytest.mark.each_user
def test_ps_shows_what_each_agent_costs(bulkhead):
    session = bulkhead.up(
        {"agents": {"worker": SHELL, "gone": {"run": "head -c 2M /dev/zero > f"}}}
    )
    session.run("ask", "worker", "head -c 3M /dev/zero > file; seq 300000 | sort -r | wc -l")
    eventually(lambda: session.agent("worker").get("waits_for") == "mail")
    worker = measured(session, "worker")
    assert worker["cpu_seconds"] > 0
    assert worker["memory"] > 100_000
    assert worker["disk"] >> 20 == 3
    assert worker["received"] == 1

    until_state(session, "gone", "exited")
    assert measured(session, "gone")["disk"] >> 20 == 2

    headings, *rows = session.run("ps").out.split("\n\n")[1].splitlines()
    row = next(row for row in rows if row.startswith("worker"))
    shown = dict(zip(headings.split(), row.split(maxsplit=len(headings.split()) - 1), strict=True))
    assert re.fullmatch(r"\d+\.\ds", shown["CPU"])
    assert re.fullmatch(r"3(\.\d+)?MiB", shown["DISK"])
    assert shown["NOTE"] == "waits for mail"
