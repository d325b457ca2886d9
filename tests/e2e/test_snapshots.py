"""`snapshot`, `fork`, `diff`, `export` and `import`, on real sandboxes."""

import contextlib
import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from harness import Session, eventually

# Every kind of entry, with its mode, time and content.
SURVEY = r"""
    find . -mindepth 1 ! -type d -printf '%p %y %m %s %l %Ts\n' -o -printf '%p/ %m\n' | sort
    find . -type f -size -1000k -perm -u=r -exec cksum {} + | sort
"""


def fork(team, *args, **options):
    return Session(team.bulkhead, team.run("fork", *args, **options).out.strip())


def imported(team, *args):
    team.run("export", "one.bulkhead", *args)
    name = team.bulkhead.run("import", "one.bulkhead").out.strip()
    (team.bulkhead.work / "one.bulkhead").unlink()
    return Session(team.bulkhead, name)


def folder_of(team):
    return next(
        folder
        for folder in (team.bulkhead.home / "sessions").iterdir()
        if folder.name.rpartition("-")[0] == team.name
    )


def drain(team, agent):
    script = "while agentlink recv --timeout 0s 2> /dev/null; do echo; done"
    return team.sh(agent, script).out.split()


def project(bulkhead):
    for name in ("kept.txt", "edited.txt", "deleted.txt", "gone/a.txt", "remade/old.txt"):
        bulkhead.write(f"project/{name}", f"one\ntwo\n{name}\n")
    return {"name": "team", "agents": {"coder": {"workspace": "project"}}}


CHANGES = r"""
    echo three >> edited.txt; rm -r deleted.txt gone remade; mkdir remade; echo new > remade/new.txt
    ln -s /etc/passwd link; echo 'echo hi' > 'odd "name"
.sh'; chmod +x odd*; echo mine > ~/note
"""


def test_a_snapshot_of_passing_tokens_holds_each_once(bulkhead):
    names = ["a", "b", "c"]
    ring = dict(zip(names, names[1:] + names[:1], strict=True))
    script = 'token=$(cat); echo "$token" >> seen; printf %s "$token"'
    agents = {
        name: {"run": ["agentlink", "serve", "--to", after, "--", "sh", "-c", script]}
        for name, after in ring.items()
    }
    links = [f"{name} -> {after}" for name, after in ring.items()]
    team = bulkhead.up({"name": "ring", "agents": agents, "links": links})
    tokens = [f"token{number}" for number in range(7)]
    for number, token in enumerate(tokens):
        team.run("send", names[number % 3], token)
    idle = bulkhead.topology({"name": "ring", "agents": names, "links": links}, "idle.yaml")

    def sent():
        return team.info()["usage"]["messages"]

    for _ in range(5):
        before = sent()
        eventually(lambda before=before: sent() > before + 10, "the tokens to move")
        team.run("snapshot")
    assert [one["name"] for one in team.run("snapshots", "--json").json()] == [
        f"s{number}" for number in range(1, 6)
    ]
    copies = [fork(team, idle), *(fork(team, idle, "--from", f"s{n}") for n in range(1, 6))]
    team.run("down")
    for copy in copies:
        assert sorted(token for name in names for token in drain(copy, name)) == tokens
        # A file is ahead of the mailboxes by the one message that was in hand, at most.
        passed = {agent["name"]: agent["sent"] for agent in copy.info()["agents"]}
        for name in names:
            seen = len(copy.sh(name, "cat seen").out.split())
            assert seen - passed[name] in (0, 1)
        assert copy.info()["dead_letters"] == 0


def test_a_fork_has_mail_boards_and_grants_and_never_changes_its_parent(bulkhead):
    team = bulkhead.up(
        {
            "name": "team",
            "agents": {"a": {"attempts": 1}, "b": {"attempts": 1}},
            "boards": ["plan"],
            "links": ["a -> b", "a <-> plan"],
        }
    )
    team.sh("a", "echo first > f; agentlink send b held --attach f; agentlink send b queued")
    team.agentlink("a", "board", "set", "plan", "step", "one")
    held = team.agentlink("b", "recv", "--hold", "--json").json()
    team.run("snapshot", "before")
    journal = team.run("trace", "--json").out

    copy = fork(team, "--name", "copy")
    assert copy.sh("b", f"agentlink get {held['artifacts'][0]['ref']} got; cat got").out.endswith(
        "first\n"
    )
    again = copy.agentlink("b", "recv", "--json").json()
    assert (again["id"], again["attempt"]) == (held["id"], 1)
    copy.sh("a", "echo second >> f; echo new > g; agentlink board set plan step two")
    fresh_id = copy.agentlink("a", "send", "b", "later").out.strip()
    assert fresh_id not in journal
    assert drain(copy, "b") == ["queued", "later"]

    assert team.run("trace", "--json").out == journal
    assert team.sh("a", "cat *; agentlink board get plan step").out == "first\none"
    assert fork(team, "--from", "before").sh("a", "cat *").out == "first\n"

    # Nor does it need its parent, or the broker that made it.
    team.run("rm")
    bulkhead.kill_broker()
    assert copy.sh("a", "cat f g; agentlink board get plan step").out == "first\nsecond\nnew\ntwo"
    copy.run("get", held["artifacts"][0]["ref"], "still")
    assert fork(copy, "--from", "fork").sh("a", "cat *").out == "first\n"


@pytest.mark.each_user
def test_every_kind_of_file_comes_through_forks_of_forks(bulkhead):
    team = bulkhead.up(project(bulkhead))
    team.sh("coder", CHANGES)
    team.sh(
        "coder",
        """
        mkfifo pipe; echo twin > one; ln one two; truncate -s 20G sparse; echo end >> sparse
        mkdir shut; echo hidden > shut/in; chmod 0 shut/in shut; touch -d 2001-02-03 kept.txt
        """,
    )
    survey = f"chmod 700 shut; {SURVEY} chmod 0 shut; cat ~/note"
    expected = team.sh("coder", survey).out
    child = fork(team)
    assert child.sh("coder", "stat -c %a shut; [ one -ef two ]").out == "0\n"
    assert child.sh("coder", survey).out == expected
    assert child.run("snapshots", "--json").json()[0]["size"] < 1 << 20

    # What the parent added and the child deleted leaves no trace, not even in a listing.
    child.sh("coder", "mkdir -p deep; touch deep/a deep/b; rm remade/new.txt kept.txt")
    grandchild = fork(child)
    grandchild.sh("coder", "rm deep/a")
    expected = grandchild.sh("coder", survey).out
    assert fork(grandchild).sh("coder", f"ls deep; {survey}").out == "b\n" + expected


def test_random_edits_come_through_a_line_of_forks(bulkhead):
    chance = random.Random(7)
    team = bulkhead.up(project(bulkhead))
    paths = ["kept.txt", "gone", "gone/a.txt", "remade", "remade/old.txt", "x", "x/y", "x/y/z"]
    edits = ["rm -rf {}", "mkdir -p {}", "echo {1} >> {0}", "ln -sT {1} {0}", "chmod 755 {}"]
    for generation in range(6):
        script = (chance.choice(edits).format(chance.choice(paths), n) for n in range(12))
        team.sh("coder", "".join(f"({edit}) 2> /dev/null || true\n" for edit in script))
        expected = team.sh("coder", SURVEY + "ls -R").out
        copy = imported(team) if generation % 3 == 2 else fork(team, "--stopped")
        team.run("rm")
        team = copy
        assert team.sh("coder", SURVEY + "ls -R").out == expected


def test_unchanged_files_are_stored_once(bulkhead):
    team = bulkhead.up({"name": "team", "agents": ["a"]})
    team.sh("a", "head -c 8M /dev/urandom > big; echo aaaa > small; touch -d 2001-01-01 small")
    team.run("snapshot")
    team.sh("a", "echo bbbb > small; touch -d 2001-01-01 small")
    team.run("snapshot")
    forks = [fork(team) for _ in range(3)]
    assert forks[0].sh("a", "cat small").out == "bbbb\n"
    assert fork(team, "--from", "s1").sh("a", "cat small").out == "aaaa\n"
    # The parent's own, and one for all the rest.
    assert len({path.stat().st_ino for path in bulkhead.home.glob("sessions/**/big")}) == 2
    first, second = (one["size"] for one in team.run("snapshots", "--json").json())
    assert first > 8 << 20 > 100 * second

    team.run("snapshots", "--rm", "s1", "--rm", "s2")
    assert team.run("snapshots", "--json").json() == []
    assert forks[1].sh("a", "wc -c < big").out == f"{8 << 20}\n"


def test_a_fork_keeps_what_was_installed_on_a_template(bulkhead):
    templates = {"tools": {"setup": "echo baked > /opt/one; echo baked > /opt/two"}}
    team = bulkhead.up({"templates": templates, "agents": {"a": {"template": "tools"}}})
    team.sh("a", "rm /opt/one; echo mine > /opt/three")
    team.run("snapshot")
    copy = imported(team)
    assert fork(team).sh("a", "cd /opt; grep . *").out == "three:mine\ntwo:baked\n"
    bulkhead.run("rm", team.name)
    assert copy.sh("a", "cd /opt; grep . *").out == "three:mine\ntwo:baked\n"


def test_a_snapshot_keeps_its_layers_in_the_cache(bulkhead):
    topology = project(bulkhead)
    team = bulkhead.up(topology)
    team.run("snapshot")
    team.run("down")
    bulkhead.write("project/kept.txt", "newer\n")
    bulkhead.up(topology, "--name", team.name)
    assert team.sh("coder", "cat kept.txt").out == "newer\n"
    bulkhead.run("template", "rm", "--unused")
    assert fork(team, "--from", "s1").sh("coder", "head -1 kept.txt").out == "one\n"


def test_an_agent_without_a_sandbox_gets_files_of_its_own(bulkhead):
    team = bulkhead.up({"agents": {"a": {"sandbox": "local"}}})
    team.sh("a", "echo one > f; echo home > ~/g")
    team.run("snapshot")
    assert fork(team, "--from", "s1").sh("a", "echo two >> f; cat f ~/g").out == "one\ntwo\nhome\n"
    assert fork(team, "--from", "s1").sh("a", "cat f").out == "one\n"


def test_a_paused_agent_stays_paused_and_a_crash_leaves_no_half_fork(bulkhead):
    team = bulkhead.up({"name": "team", "agents": ["a", "b"]})
    team.sh("a", "seq 3000 | xargs touch")
    team.run("pause", "b")
    team.run("snapshot")
    assert [agent["state"] for agent in team.info()["agents"]] == ["running", "paused"]

    forking = team.start("fork", "--name", "copy")
    eventually(lambda: list(bulkhead.home.glob("sessions/copy-*")) or not forking.running)
    bulkhead.kill_broker()
    assert forking.wait().out == "copy\n"
    eventually(lambda: len(list(bulkhead.home.glob("sessions/*"))) == 2, "the half to be removed")
    for session in (team, Session(bulkhead, "copy")):
        assert session.sh("a", "ls | wc -l").out == "3000\n"


def test_mistakes_are_named_and_leave_nothing(bulkhead):
    team = bulkhead.up({"name": "team", "agents": {"a": {"replicas": 2}}})
    team.run("snapshot", "good")
    assert "has a snapshot good already" in team.run("snapshot", "good", code=1).err
    assert "not a valid name" in team.run("snapshot", "../up", code=2).err
    assert "did you mean good?" in team.run("fork", "--from", "godo", code=1).err
    assert "no snapshot .." in team.run("snapshots", "--rm", "..", code=1).err
    assert "there is a session team already" in team.run("fork", "--name", "team", code=1).err
    needy = bulkhead.topology({"agents": {"a": {"secrets": ["ABSENT_KEY"]}}}, "needy.yaml")
    assert "ABSENT_KEY" in team.run("fork", needy, code=2).err
    assert "name one, as in a.0" in team.run("diff", "a", code=2).err
    team.sh("a.0", "mkdir -p $(seq 300 | sed s/.*/d/ | paste -sd/)")
    assert "a.0: its folders are nested over 256 deep" in team.run("snapshot", code=2).err
    assert team.sh("a.0", "echo thawed").out == "thawed\n"
    eventually(lambda: os.listdir(bulkhead.home / "sessions") == [folder_of(team).name])
    eventually(lambda: os.listdir(folder_of(team) / "snapshots") == ["good"])


def test_diff_is_a_patch_that_git_applies(bulkhead):
    team = bulkhead.up(project(bulkhead))
    assert team.run("diff", "coder").out == ""
    team.sh("coder", CHANGES + "touch kept.txt; mkdir .git; touch .git/HEAD remade/.git")
    assert team.run("diff", "coder", "--names").out.splitlines() == [
        "D deleted.txt",
        "M edited.txt",
        "D gone/a.txt",
        "A link",
        r'A "odd \"name\"\012.sh"',
        "A remade/new.txt",
        "D remade/old.txt",
    ]
    assert "A .git/HEAD" in team.run("diff", "coder", "--names", "--all").out
    team.sh("coder", r"rm remade/.git; printf 'a\0b' | tee binary > remade/z")
    patch = team.run("diff", "coder").stdout
    team.sh("coder", "rm binary remade/z")
    subprocess.run(["git", "apply"], input=patch, cwd=bulkhead.work / "project", check=True)
    survey = "find . -path ./.git -prune -o -type f -exec cksum {} + -o -type l -print | sort"
    applied = bulkhead.spawn("sh", "-c", survey, cwd=bulkhead.work / "project").wait().out
    assert applied == team.sh("coder", survey).out

    team.run("snapshot")
    copy = fork(team)
    copy.sh("coder", r"printf 'a\0b' > edited.txt")
    assert "Binary files a/edited.txt and b/edited.txt differ" in copy.run("diff", "coder").out
    assert copy.run("diff", "coder", "--names").out == "M edited.txt\n"
    assert "goes only with it" in copy.run("snapshots", "--rm", "fork", code=1).err
    team.sh("coder", "rm link")
    assert team.run("diff", "coder", "--names", "--since", "s1").out == "D link\n"


def test_diff_pages_through_many_changes_and_knows_given_files(bulkhead):
    bulkhead.write("given.txt", "as given\n")
    team = bulkhead.up({"agents": {"a": {"files": ["given.txt"]}}})
    team.sh("a", "mkdir d d.x; for f in d/1 d/2 d/3 d.x/1 d-y e; do seq 90000 > $f; done")
    names = [line for line in team.run("diff", "a").out.splitlines() if line.startswith("+++")]
    assert names == [f"+++ b/{path}" for path in ("d/1", "d/2", "d/3", "d-y", "d.x/1", "e")]


@pytest.mark.each_user
def test_an_export_overwrites_a_secret_as_json_and_urls_spell_it(bulkhead):
    bulkhead.write(".env", "API_KEY=made/up+key=\n")
    team = bulkhead.up("agents: {a: {secrets: [API_KEY]}}", "--secrets", ".env")
    team.exec("a", "tee", "leak", stdin="made\\/up+key= made%2Fup%2Bkey%3D")
    team.run("export", "team.bulkhead")
    copy = Session(bulkhead, bulkhead.run("import", "team.bulkhead").out.strip())
    assert copy.exec("a", "cat", "leak").out == "*" * 13 + " " + "*" * 18


def test_a_file_carries_a_session_to_another_home_without_its_secrets(bulkhead):
    key = "made-up-key-0123456789"
    topology = project(bulkhead)
    topology["agents"]["coder"]["secrets"] = ["API_KEY"]
    bulkhead.write(".env", f"API_KEY={key}\n")
    team = bulkhead.up(topology, "--secrets", ".env")
    team.sh("coder", CHANGES + 'echo "$API_KEY" > leak; agentlink send operator "key $API_KEY"')
    team.sh("coder", "agentlink send operator tree --attach remade")
    expected = team.sh("coder", f"mv leak ~; {SURVEY}").out
    assert "overwritten in snapshot/ledger" in team.run("export", "team.bulkhead").err
    assert "exists" in team.run("export", "team.bulkhead", code=1).err

    team.sh("coder", "agentlink put ~/leak")
    assert "holds one of the session's secrets" in team.run("export", "leaky", code=3).err
    assert not (bulkhead.work / "leaky").exists()

    bulkhead.run("shutdown")
    bulkhead.env["BULKHEAD_HOME"] += "-other"
    copy = Session(bulkhead, bulkhead.run("import", "team.bulkhead").out.strip())
    assert copy.name == "team"
    eventually(lambda: not list(bulkhead.home.glob("sessions/*/unpacked")), "the draft to go")
    for path in bulkhead.home.rglob("*"):
        if not path.is_symlink() and path.is_file() and path.stat().st_size < 1 << 20:
            assert key.encode() not in path.read_bytes(), path
    assert copy.run("diff", "coder", "--names").out.startswith("D deleted.txt\n")
    assert "API_KEY" in bulkhead.run("up", "--name", "team", code=2).err
    bulkhead.run("up", "--name", "team", "--secrets", ".env")
    assert copy.sh("coder", SURVEY).out == expected
    assert copy.sh("coder", "cat ~/leak").out == "*" * len(key) + "\n"
    assert copy.run("recv").out == "key " + "*" * len(key)
    copy.run("recv", "--into", "in")
    assert (bulkhead.work / "in/remade/new.txt").read_text() == "new\n"


def test_a_secret_is_masked_across_writes_and_refused_in_the_topology(bulkhead):
    bulkhead.env["KEY"] = "made-up-key"
    script = "printf made-up; agentlink recv > /dev/null; echo -key, made"
    team = bulkhead.up({"name": "team", "agents": {"a": {"run": script, "secrets": ["KEY"]}}})
    eventually(lambda: "made-up" in team.run("logs").out)
    team.run("send", "a", "go")
    eventually(lambda: "made-up-key" in team.run("logs").out)
    assert imported(team).run("logs").out == "a | ***********, made\n"

    clash = bulkhead.up({"agents": {"made-up-key": {"secrets": ["KEY"]}}}, "--name", "clash")
    assert "also in its topology" in clash.run("export", "clash.bulkhead", code=3).err


def test_an_export_ends_with_its_command(bulkhead):
    team = bulkhead.up({"agents": ["a"]})
    team.sh("a", "truncate -s 1T hole")
    exporting = team.start("export", "endless")
    descriptors = Path(f"/proc/{bulkhead.broker_pid()}/fd")

    def has_reached_the_hole():
        with contextlib.suppress(OSError):
            names = [os.readlink(path) for path in descriptors.iterdir()]
            return any("/snapshots/" in name and name.endswith("/hole") for name in names) and any(
                name.startswith(str(bulkhead.work)) for name in names
            )

    eventually(has_reached_the_hole)
    exporting.kill()
    team.run("rm")
    assert not (bulkhead.work / "endless").exists()


def test_a_damaged_or_foreign_file_is_refused(bulkhead):
    team = bulkhead.up({"name": "team", "agents": ["a"]})
    team.run("export", "whole")
    whole = (bulkhead.work / "whole").read_bytes()
    flipped = whole[:100] + bytes([whole[100] ^ 1]) + whole[101:]
    newer = whole[:-512] + whole[-512:].replace(b"format\x01", b"format\x63")
    for content, words in (
        (flipped, "it is damaged"),
        (whole[:-1], "cut short"),
        (json.dumps({}).encode(), "not a file from `bulkhead export`"),
        (newer, "format 99"),
    ):
        bulkhead.write("bad", content)
        assert words in bulkhead.run("import", "bad", code=2).err
    assert [session["name"] for session in bulkhead.run("ps", "--json").json()] == ["team"]
