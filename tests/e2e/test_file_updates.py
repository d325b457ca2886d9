"""`up FILE --name S` brings what changed on the host, and keeps what the agent changed."""

import os

import pytest

from harness import Session, kinds
from harness.kinds import plugin

# Each file's path and content, and each symlink's target.
LOOK = """
    find . -name .git -prune -o -type l -printf '%P=>%l\\n' -o -type d -empty -printf '%P/=\\n' \\
        -o -type f -printf '%P=' -exec cat {} ';'
"""


def host(bulkhead, script):
    bulkhead.spawn("sh", "-ec", script).wait()


def look(team, agent="a"):
    return dict(line.split("=", 1) for line in team.sh(agent, LOOK).out.splitlines())


def up(bulkhead, agent, *args, code=0):
    """Gives what `up` said."""
    topology = bulkhead.topology({"lead": "a", "agents": {"a": agent}})
    return bulkhead.run("up", topology, *args, "--name", "team", code=code).err


@pytest.fixture
def team(bulkhead):
    return Session(bulkhead, "team")


@pytest.fixture(params=["bubblewrap", "local", "remote"])
def sandbox(request, bulkhead):
    if request.param != "remote":
        yield request.param
        return
    with kinds.provided(plugin, bulkhead) as kind:
        yield kind.sandbox


@pytest.mark.ordinary_user
@pytest.mark.parametrize("sandbox", ["bubblewrap"], indirect=True)
def test_an_ordinary_user_too(bulkhead, team, sandbox):
    test_nothing_in_the_volume_misleads_an_update(bulkhead, team, sandbox)


def test_each_side_may_edit_add_and_delete(bulkhead, team, sandbox):
    agent = {"sandbox": sandbox, "files": [{"from": "src", "to": "."}]}
    host(
        bulkhead,
        """mkdir -p src/old src/used src/dropped; cd src
        for f in same hosts agents both alike gone edited_gone deleted deleted_changed \\
            old/f used/f dropped/f dropped/g; do echo 1 > $f; done; ln -s same link""",
    )
    up(bulkhead, agent)
    team.sh(
        "a",
        """for f in agents both edited_gone own clash used/own; do echo mine > $f; done
        echo 2 > alike; rm -r deleted deleted_changed dropped; touch -d @1000 same""",
    )
    host(
        bulkhead,
        """cd src; for f in hosts both alike deleted_changed new clash dropped/g; do
        echo 2 > $f; done; rm -r gone edited_gone old used; ln -sf hosts link""",
    )
    said = up(bulkhead, agent)
    merged = {
        **dict.fromkeys(["same"], "1"),
        **dict.fromkeys(["hosts", "both", "alike", "deleted_changed", "new", "clash"], "2"),
        **dict.fromkeys(["agents", "both.agent", "clash.agent", "edited_gone", "own"], "mine"),
        "used/own": "mine",
        "dropped/g": "2",
        "link": ">hosts",
    }
    assert look(team) == merged
    assert team.sh("a", "stat -c %Y same").out == "1000\n"
    told = [line.split()[2] for line in said.splitlines() if line.startswith("warning: a: ")]
    assert told == ["both", "clash", "deleted_changed", "dropped/g", "edited_gone"]
    assert "kept as both.agent" in said
    assert "kept as both.agent" in team.run("logs").out

    team.run("down")
    assert "warning: a" not in up(bulkhead, agent)
    assert look(team) == merged

    team.sh("a", "echo again > both")
    host(bulkhead, "echo 3 > src/both")
    assert "kept as both.agent.2" in up(bulkhead, agent, "a message for the lead")
    assert look(team) == merged | {"both": "3", "both.agent.2": "again"}


def test_nothing_in_the_volume_misleads_an_update(bulkhead, team, sandbox):
    agent = {"sandbox": sandbox, "files": [{"from": "src", "to": "."}]}
    long = "n" * 255
    host(
        bulkhead,
        f"""mkdir -p outside src/linked src/shut src/was_folder src/grown; echo safe > outside/f
        cd src; for f in linked/f shut/f shut/gone was_folder/f grown/f was_file fifo link \\
            {long}; do echo 1 > $f; done""",
    )
    up(bulkhead, agent)
    outside = bulkhead.work / "outside"
    team.sh(
        "a",
        f"""rm -r linked fifo link; ln -s {outside} linked; ln -s {outside}/f link; mkfifo fifo
        ln -s {outside}/f link.agent; echo mine | tee grown/own {long}; chmod 0 shut/f shut""",
    )
    host(
        bulkhead,
        f"""cd src; rm -r was_folder was_file grown shut/gone; mkdir was_file
        for f in linked/f shut/f was_folder was_file/f grown fifo link {long}; do
        echo 2 > $f; done""",
    )
    up(bulkhead, agent)
    from_host = ["linked/f", "shut/f", "was_folder", "was_file/f", "grown", "fifo", "link", long]
    assert look(team) == {
        **dict.fromkeys(from_host, "2"),
        **dict.fromkeys(["link.agent", "link.agent.2"], f">{outside}/f"),
        "linked.agent": f">{outside}",
        "grown.agent/f": "1",
        "grown.agent/own": "mine",
        long[:249] + ".agent": "mine",
    }
    assert os.listdir(outside) == ["f"]
    assert (outside / "f").read_text() == "safe\n"


def test_a_start_that_failed_makes_no_conflict(bulkhead, team, sandbox):
    agent = {"sandbox": sandbox, "files": ["code"]}
    for version, program in (("1", "missing"), ("2", "sleep"), ("3", "missing"), ("2", "sleep")):
        bulkhead.write("code", version + "\n")
        said = up(bulkhead, agent | {"run": [program, "600"]}, code=int(program == "missing"))
        assert "warning: a" not in said
        assert program == "missing" or look(team) == {"code": version}


def test_a_file_that_leaves_the_topology_goes_unless_it_was_edited(bulkhead, team):
    host(bulkhead, "echo 1 | tee plain edited")
    up(bulkhead, {"files": ["plain", "edited"]})
    team.sh("a", "echo mine > edited")
    assert "edited is gone from the host, but stays" in up(bulkhead, {})
    assert look(team) == {"edited": "mine"}


def test_an_instance_that_is_not_running_is_told_of_beforehand(bulkhead, team):
    bulkhead.write("code", "1\n")
    up(bulkhead, {"files": ["code"], "replicas": 2})
    team.sh("a.1", "echo mine > code")
    team.run("down")
    bulkhead.write("code", "2\n")
    said = up(bulkhead, {"files": ["code"], "replicas": "1..2"})
    assert "a.1, when it next starts: code changed" in said
    assert look(team, "a.0") == {"code": "2"}
    assert look(team, "a.1") == {"code": "2", "code.agent": "mine"}


def test_a_fork_keeps_the_edits_from_before_it(bulkhead, team):
    host(bulkhead, "mkdir -p src/folder; echo 1 | tee src/code src/prompt src/folder/f")
    up(bulkhead, {"files": ["src"]})
    team.sh("a", "echo mine | tee src/code src/folder/f")
    host(bulkhead, "rm -r src/folder; echo 2 | tee src/prompt src/folder")
    assert "src/folder.agent" in team.run("fork", "team.yaml", "--name", "fork").err
    assert look(Session(bulkhead, "fork")) == {
        **dict.fromkeys(["src/code", "src/folder.agent/f"], "mine"),
        **dict.fromkeys(["src/prompt", "src/folder"], "2"),
    }


@pytest.mark.parametrize("sandbox", ["bubblewrap", "remote"], indirect=True)
def test_a_changed_workspace_leaves_edits_and_commits_as_they_are(bulkhead, team, sandbox):
    commit = "git add .; git -c user.name=n -c user.email=n@example.org commit -qm"
    host(bulkhead, f"git init -q repo; cd repo; echo 1 | tee code rules other; {commit} first")
    host(bulkhead, "echo over | tee rules other")
    agent = {"sandbox": sandbox, "workspace": "repo", "files": ["rules"]}
    up(bulkhead, agent)
    team.sh("a", "echo committed > code; git commit -qm work code; echo mine > code")
    host(bulkhead, f"cd repo; echo 2 | tee code new; {commit} second")
    said = up(bulkhead, agent | {"files": ["other"]})
    assert "keeps the copy of its workspace" in said
    assert team.sh("a", "git fsck --no-progress; git log --format=%s").out == "work\nfirst\n"
    assert look(team) == {"code": "mine", "rules": "1", "other": "over"}
    assert "warning: a: " not in said

    assert "only a new volume is without it" in up(
        bulkhead, {"sandbox": sandbox, "run": "sleep 600"}
    )
    assert team.sh("a", "cat code; git log --format=%s").out == "mine\nwork\nfirst\n"
