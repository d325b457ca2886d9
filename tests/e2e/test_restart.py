"""`bulkhead restart`, and commands in agents whose sandboxes come and go."""

import pytest

from harness import eventually
from harness.lives import until_state, volume_file
from harness.web_api import Api

ECHO = "agentlink serve -- cat"
AWAIT_GO = "touch waiting; until [ -e go ]; do sleep 0.02; done; echo reached the end"


def test_restart_costs_no_attempt_and_keeps_files_and_neighbours(bulkhead):
    team = bulkhead.up({"agents": {"a": {"attempts": 1}, "b": {}}})
    before = {name: team.agent(name)["pid"] for name in "ab"}
    team.run("send", "a", "job")
    team.sh("a", "echo kept >file; agentlink recv --hold")
    team.run("restart", "a")
    assert [team.agent(name)["pid"] == before[name] for name in "ab"] == [False, True]
    assert team.exec("a", "cat", "file").out == "kept\n"
    assert team.agentlink("a", "recv", "--json").json()["attempt"] == 1


@pytest.mark.each_user
@pytest.mark.parametrize("state", ["running", "paused", "exited", "visited"])
def test_restart_fresh_starts_from_the_agents_files(bulkhead, state):
    bulkhead.write("given", "as given")
    run = "until [ -e quit ]; do sleep 0.02; done"
    team = bulkhead.up({"agents": {"a": {"run": run, "files": ["given"]}}})
    team.sh("a", "echo edited >given; touch made ~/installed")
    if state == "paused":
        team.run("pause", "a")
    if state in ("exited", "visited"):
        team.sh("a", "touch quit", code=None)
        eventually(lambda: team.info()["state"] == "stopped")
    if state == "visited":
        team.start_sh("a", "echo inside; sleep 600").expect("inside")
    team.run("restart", "a", "--fresh")
    assert team.agent("a")["state"] == "running"
    assert team.sh("a", "ls; ls ~; cat given").out == "given\nas given"
    eventually(lambda: len(list(bulkhead.home.glob("sessions/*/volumes/*"))) == 1)


def test_restart_fresh_says_what_unsaved_work_went(bulkhead):
    bulkhead.write("project/file", "")
    team = bulkhead.up({"agents": {"w": {"workspace": "project", "replicas": 2}}})
    for name in ("w.0", "w.1"):
        team.exec(name, "touch", "made")
    said = team.run("restart", "w.1", "--fresh").err
    assert "removed the volume w.1 with its unsaved work" in said
    assert "w.0" not in said
    assert team.run("restart", "w.1", "--fresh").err == ""


def test_restart_revives_an_agent_for_its_dead_letters(bulkhead):
    run = f"[ -e mended ] && exec {ECHO}; agentlink recv --hold; exit 3"
    team = bulkhead.up({"agents": {"a": {"run": run}, "b": {}}})
    request = team.run("ask", "a", "job", "--detach").out.strip()
    until_state(team, "a", "exited")
    assert f"bulkhead restart {team.name}" in team.run("dead retry", request, code=1).err
    team.exec("a", "touch", "mended")
    team.run("restart", "a")
    team.run("dead retry", request)
    assert team.run("wait", request).out == "job"


def test_restart_says_why_it_cannot(bulkhead):
    bulkhead.write("work", "#!/bin/sh\nexec sleep 600\n", 0o755)
    team = bulkhead.up({"agents": {"coder": {"run": ["./work"], "files": ["work"]}, "b": {}}})
    assert "did you mean coder" in team.run("restart", "codr", code=1).err
    team.exec("coder", "rm", "work")
    assert "coder could not start" in team.run("restart", "coder", code=1).err
    team.run("down")
    assert "up --name" in team.run("restart", "b", code=1).err


def outlast_retirement(team):
    """Returns once a replica that became idle later than any other has been retired."""
    team.run("ask", "clock")
    until_state(team, "clock", "idle")


def up_with(bulkhead, agent):
    bulkhead.config({"idle_replica": "200ms"})
    return bulkhead.up({"agents": {"w": agent, "clock": {"run": ECHO, "replicas": "0..1"}}})


@pytest.mark.parametrize("broker", ["stays", "restarts"])
def test_a_replica_is_not_retired_under_a_detached_command(bulkhead, broker):
    team = up_with(bulkhead, {"run": ECHO, "replicas": "0..2"})
    team.run("exec", "w", "--detach", "--", "sh", "-c", AWAIT_GO)
    waiting = volume_file(bulkhead, "waiting")
    if broker == "restarts":
        bulkhead.kill_broker()
    outlast_retirement(team)
    waiting.with_name("go").touch()
    until_state(team, "w", "idle")
    assert "reached the end" in team.run("logs").out


def test_neither_mail_nor_retirement_cuts_off_a_command_in_a_range(bulkhead):
    team = up_with(bulkhead, {"run": ECHO, "replicas": "0..1"})
    command = team.start_sh("w", AWAIT_GO)
    waiting = volume_file(bulkhead, "waiting")
    assert team.run("ask", "w", "job").out == "job"
    outlast_retirement(team)
    waiting.with_name("go").touch()
    assert command.wait().out == "reached the end\n"
    until_state(team, "w", "idle")


def test_a_fresh_sandbox_outlasts_its_message_while_a_command_runs(bulkhead):
    run = "agentlink serve -- sh -c 'until [ -e waiting ]; do sleep 0.02; done'"
    team = up_with(bulkhead, {"run": run, "fresh": True})
    request = team.run("ask", "w", "--detach").out.strip()
    eventually(lambda: team.agent("w")["held"])
    command = team.start_sh("w", AWAIT_GO)
    team.run("wait", request)
    outlast_retirement(team)
    assert team.agent("w")["waits_for"] == "a command in it to end"
    volume_file(bulkhead, "waiting").with_name("go").touch()
    assert command.wait().out == "reached the end\n"
    until_state(team, "w", "idle")


def test_the_web_api_restarts_an_agent(bulkhead):
    team = bulkhead.up({"agents": ["a"]})
    team.exec("a", "touch", "made")
    Api.start(bulkhead).within(team.name).post("/restart", agent="a", fresh=True)
    assert (team.agent("a")["lives"], team.exec("a", "ls").out) == (2, "")
