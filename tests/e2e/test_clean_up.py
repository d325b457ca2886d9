"""Clean-up keeps unsaved work: `run`, `with`, `prune`, `rm`, `stop` and changes of topology."""

import subprocess
import time

import pytest

from harness import Session, eventually
from harness.python import start_on_host

CODER = """
    lead: a
    agents:
      a:
        workspace: repo
        run: agentlink serve -- sh -e
"""


@pytest.fixture(autouse=True)
def repo(bulkhead):
    bulkhead.write("repo/code", "one\n")
    bulkhead.write("repo/src/more", "two\n")
    bulkhead.write("repo/.gitignore", "*.o\nbuild/\n")
    bulkhead.write("repo/vendor.o", "tracked, though ignored\n")
    script = """
        cd repo; git init -q -b main; echo '*.tmp' >.git/info/exclude; git add -Af .
        git -c user.name=u -c user.email=u@example.invalid commit -qm first
    """
    bulkhead.spawn("sh", "-ec", script).wait()


def states(bulkhead):
    return {session["name"]: session["state"] for session in bulkhead.run("ps", "--json").json()}


def volumes(session):
    return {volume["name"]: volume for volume in session.run("volumes", "--json").json()}


def run(bulkhead, script, *words, name="s", code=0):
    return bulkhead.run("run", bulkhead.topology(CODER), script, "--name", name, *words, code=code)


UNSAVED = {
    "echo more >>code": "1 changed file",
    "rm -r src; chmod +x code; ln -s code link": "3 changed files",
    "echo more >>vendor.o": "1 changed file",
    "echo '*' >>.gitignore; touch hidden": "1 changed file",
    "git commit -qm empty --allow-empty": "new commits",
    "git switch -qc side; echo 2 >code; git commit -qam 2; git switch -q main; git gc -q": (
        "new commits"
    ),
    "git switch -q --detach; git commit -qm empty --allow-empty": "new commits",
    "git switch -q --detach; git commit -qm lost --allow-empty; git switch -q main": "new commits",
    "echo new >new.o; git add -f new.o": "staged changes",
    "echo more >>code; git add code; git show HEAD:code >code": "staged changes",
    "echo more >>code; git stash -q": "new commits",
    "echo 2 >code; git commit -qam 2": "new commits and 1 changed file",
    "mkdir shut; touch shut/work; chmod 0 shut": "1 changed file",
    "git init -q inner; touch inner/its.o": "1 changed file",
    "seq 1500 | xargs touch": "at least 1000 changed files",
}
SAVED = [
    "git status; git log; git gc -q; git branch twin; touch code; cp code /tmp; cp /tmp/code .",
    "mkdir -p build/deep empty; touch build/deep/x src/a.o b.tmp ~/notes; mkfifo pipe",
    "mkdir .cache; echo '*' >.cache/.gitignore; touch .cache/data",
]


@pytest.mark.each_user
def test_run_keeps_commits_and_changes_and_nothing_else(bulkhead):
    for script in SAVED:
        assert "kept" not in run(bulkhead, script).err
        assert states(bulkhead) == {}, script
    for script, work in UNSAVED.items():
        assert run(bulkhead, script).err.splitlines()[-1] == (
            f"s is stopped and kept, for its unsaved work (a: {work}); get it with "
            "`bulkhead cp s:a:/workspace DIR`, or drop it with `bulkhead rm s`"
        ), script
        assert bulkhead.run("rm", "s").err == f"removed s with its unsaved work (a: {work})\n"


def test_the_advice_gets_the_commit_and_rm_drops_it_regardless(bulkhead):
    run(bulkhead, "echo 2 >code; git commit -qam second")
    bulkhead.run("cp", "s:a:/workspace", "out")
    log = subprocess.check_output(["git", "log", "--format=%s"], cwd=bulkhead.work / "out")
    assert log == b"second\nfirst\n"

    assert "removed t with its unsaved work" in run(bulkhead, "touch new", "--rm", name="t").err
    run(bulkhead, "exit 1", "--rm", name="t", code=1)
    run(bulkhead, "true", "--rm", "--keep", name="t", code=2)
    assert states(bulkhead) == {"s": "stopped"}


def test_files_beside_a_workspace_are_no_change(bulkhead):
    bulkhead.write("prompt", "be brief")
    topology = bulkhead.topology(CODER + "        files: [prompt]\n")
    bulkhead.run("run", topology, "cat prompt")
    assert states(bulkhead) == {}
    assert "1 changed file" in bulkhead.run("run", topology, "echo more >>prompt").err


@pytest.mark.parametrize(
    ("script", "kept_for"),
    [
        ("agentlink send idle one; agentlink send jobs two", "2 unsettled messages"),
        ("agentlink send guarded one", "1 unsettled message"),
        (
            "agentlink send gone one; agentlink ask gone two || agentlink send operator three",
            "1 dead letter",
        ),
        ("agentlink ask gone one || agentlink send operator two", None),
    ],
)
def test_run_keeps_mail_that_nobody_has_dealt_with(bulkhead, script, kept_for):
    topology = {
        "lead": "lead",
        "agents": {
            "lead": {"run": script},
            "idle": {},
            "guarded": {},
            "gone": {"run": "agentlink serve -- false", "attempts": 1},
        },
        "queues": ["jobs"],
        "links": [
            "lead -> idle",
            "lead -> gone",
            "lead -> jobs -> idle",
            {"from": "lead", "to": "guarded", "approve": True},
        ],
    }
    said = bulkhead.run("run", bulkhead.topology(topology), "--name", "s").err
    assert states(bulkhead) == ({"s": "stopped"} if kept_for else {}), said
    assert not kept_for or f"unsaved work ({kept_for})" in said


def test_a_with_block_follows_the_same_rule(bulkhead):
    bulkhead.topology(CODER)
    script = """
        import bulkhead
        with bulkhead.up("team.yaml") as team:
            team.ask("a", "touch a.o")
        with bulkhead.up("team.yaml") as team:
            team.ask("a", "touch new")
        with bulkhead.up("{name: mail, agents: [a]}") as team:
            team.send("a", "job")
        with bulkhead.up("{name: cut, agents: [a]}") as team:
            team.snapshot()
    """
    said = start_on_host(bulkhead, script).wait().err
    assert states(bulkhead) == {"team": "stopped", "mail": "stopped", "cut": "stopped"}
    assert [line.split("(")[1].split(")")[0] for line in said.splitlines()] == [
        "a: 1 changed file",
        "1 unsettled message",
        "1 snapshot",
    ]


def test_prune_takes_only_what_has_finished_with_nothing_unsaved(bulkhead):
    bulkhead.up("agents: [a]", "--name", "shut")
    bulkhead.run("shutdown")
    bulkhead.up("agents: [a]", "--name", "down").run("down")
    bulkhead.up("agents: [a]", "--name", "running")
    run(bulkhead, "exit 1", name="failed", code=1)
    run(bulkhead, "touch new", name="unsaved")
    done = bulkhead.up("agents: {a: {run: 'true'}}", "--name", "done")
    eventually(lambda: done.info()["state"] == "stopped")
    before = states(bulkhead)

    assert bulkhead.run("prune", "--dry-run").out == "done\nfailed\n"
    assert bulkhead.run("prune", "--all", "--older-than", "1h").out == ""
    dry = bulkhead.run("prune", "--all", "--dry-run", "--older-than", "0")
    assert dry.out.split() == ["done", "down", "failed", "shut", "unsaved"]
    assert "unsaved would go with its unsaved work (a: 1 changed file)" in dry.err
    assert states(bulkhead) == before

    pruned = bulkhead.run("prune", "--json")
    assert pruned.json() == ["done", "failed"]
    assert "kept down: the operator stopped it" in pruned.err
    assert "kept unsaved: it has unsaved work (a: 1 changed file)" in pruned.err
    assert "removed unsaved with its unsaved work" in bulkhead.run("prune", "--all").err
    assert states(bulkhead) == {"running": "running"}


def test_prune_keeps_an_answer_until_it_is_read(bulkhead):
    team = bulkhead.up("agents: {a: {run: agentlink send operator result}}")
    eventually(lambda: team.info()["state"] == "stopped")
    assert "1 unread message" in bulkhead.run("prune").err
    assert team.run("recv").out == "result"
    assert bulkhead.run("prune").out == "team\n"


@pytest.mark.parametrize("change", ["replicas: 2", "fresh: true"])
def test_up_names_the_volume_that_an_agent_leaves_behind(bulkhead, change):
    team = bulkhead.up(CODER)
    team.run("ask", "a", "touch new")
    changed = bulkhead.topology(f"{CODER}        {change}\n")
    assert "kept a@, which" in bulkhead.run("up", changed, "--name", team.name).err
    assert team.sh("a@", "ls code new").out == "code\nnew\n"


def test_prune_measures_age_from_the_last_event(bulkhead):
    def is_old():
        return bulkhead.run("prune", "--all", "--dry-run", "--older-than", "3s").out == "team\n"

    team = bulkhead.up("agents: [a]")
    team.run("down")
    eventually(is_old)
    bulkhead.run("up", "--name", team.name)
    team.run("down")
    eventually(is_old)
    assert time.time() - team.run("trace", "--json").json_lines()[-1]["at"] / 1000 >= 3


NAMED = "agents: {other: {}, coder: {workspace: repo, replicas: 0..4, run: agentlink serve -- sh}}"


@pytest.mark.each_user
def test_stop_keeps_a_volume_with_unsaved_work(bulkhead):
    team = bulkhead.up(NAMED)
    team.run("ask", "coder.busy", "echo work >new")
    team.run("ask", "coder.lazy", "touch a.o")
    assert volumes(team)["coder.busy"]["state"] == "in_use"
    assert "is using" in team.run("volumes", "--rm", "coder.busy", code=1).err
    team.run("stop", "coder.busy")
    team.run("stop", "coder.lazy")
    eventually(lambda: len(list(bulkhead.home.glob("sessions/*/volumes/coder*"))) == 1)
    bulkhead.kill_broker()

    [name] = set(volumes(team)) - {"other"}
    kept = volumes(team)[name]
    assert (kept["state"], kept["unsaved"]) == ("stopped", "1 changed file")
    assert f"name its volume, {name}," in team.exec("coder.busy", "true", code=1).err
    assert team.exec(name, "cat", "new").out == "work\n"
    assert "+work" in team.run("diff", name).out
    said = eventually(lambda: (r := team.run("volumes", "--rm", name, code=None)).code == 0 and r)
    assert said.err == f"removed {name} with its unsaved work (1 changed file)\n"
    assert list(volumes(team)) == ["other"] and team.info()["kept_volumes"] == 0


@pytest.mark.parametrize(
    "coder", ["", "coder: {}", "coder: {fresh: true, run: agentlink serve -- sh}"]
)
def test_no_change_of_topology_deletes_a_volume(bulkhead, coder):
    team = bulkhead.up(NAMED.replace("other", "old"))
    team.run("ask", "coder.auth", "echo mine >~/notes")
    team.sh("old", "echo own >notes")
    changed = bulkhead.topology(f"agents: {{new: {{}}, {coder}}}")
    said = bulkhead.run("up", changed, "--name", team.name).err
    team.run("down")
    bulkhead.run("shutdown")

    [name] = [name for name in volumes(team) if name.startswith("coder.auth@")]
    assert f"kept {name}, old@, which no agent uses now" in said
    assert volumes(team)[name]["state"] == volumes(team)["old@"]["state"] == "unused"
    assert team.sh(name, "cat code ~/notes").out == "one\nmine\n"
    assert team.sh("old@", "cat notes").out == "own\n"
    assert "1 kept volume" in team.run("rm").err


def test_what_was_installed_outlasts_a_change_of_template(bulkhead):
    topology = """
        templates: {base: {setup: 'mkdir -p /opt/tools; echo %s >/opt/tools/version'}}
        agents: {a: {template: base}, b: {template: base}}
    """
    team = bulkhead.up(topology % "one")
    team.sh("a", "echo mine >/opt/tools/installed")
    said = bulkhead.run("up", bulkhead.topology(topology % "two"), "--name", team.name).err
    [name] = set(volumes(team)) - {"a", "b"}
    assert f"kept {name}, which" in said and volumes(team)[name]["state"] == "old_template"
    assert team.sh("a", "ls /opt/tools").out == "version\n"
    bulkhead.run("template", "rm", "--unused")
    assert "bulkhead down" in team.exec(name, "true", code=1).err
    team.run("down")
    assert team.sh(name, "cat /opt/tools/*").out == "mine\none\n"

    team.run("export", "team.bulkhead")
    copy = Session(bulkhead, bulkhead.run("import", "team.bulkhead").out.strip())
    [its_name] = set(volumes(copy)) - {"a", "b"}
    assert copy.sh(its_name, "cat /opt/tools/*").out == "mine\none\n"
    copy.run("down")
    copy.run("volumes", "--rm", its_name)
    assert list(volumes(copy)) == ["a", "b"]

    bulkhead.run("up", bulkhead.topology(topology % "one"), "--name", team.name)
    assert team.sh("a", "cat /opt/tools/*").out == "mine\none\n"


def test_a_kept_volume_is_reached_after_the_journal_is_trimmed(bulkhead):
    bulkhead.config({"limits": {"journal": "1KiB"}})
    team = bulkhead.up("""
        agents:
          job: {fresh: true, keep: always, run: agentlink serve -- tee input}
          echo: {run: agentlink serve -- cat}
    """)
    message = team.run("ask", "job", "evidence", "--detach").out.strip()
    team.run("wait", message)
    operator = team.operator()

    def is_forgotten():
        for _ in range(20):
            operator.call("ask", to="echo", body="x" * 1000)
        return team.run("wait", message, code=None).code != 0

    eventually(is_forgotten, "the journal to be trimmed")
    [kept] = [volume for volume in volumes(team).values() if volume["state"] == "kept"]
    assert kept["message"] == message
    assert team.exec(kept["name"], "cat", "input").out == "evidence"
    assert team.run("exec", "--message", message, "--", "cat", "input").out == "evidence"


def test_reading_a_kept_volume_does_not_bring_it_new_files(bulkhead):
    bulkhead.write("main", "first\n")
    topology = (
        "agents: {job: {fresh: true, keep: always, files: [main], run: agentlink serve -- sh}}"
    )
    team = bulkhead.up(topology)
    team.run("ask", "job", "echo edited >>main")
    name = eventually(lambda: [v for v in volumes(team).values() if v["state"] == "kept"])[0][
        "name"
    ]
    bulkhead.write("main", "second\n")
    bulkhead.up(topology, "--name", team.name)
    assert team.sh(name, "ls; cat main").out == "main\nfirst\nedited\n"


def test_endless_ignore_rules_keep_the_session_and_are_not_all_read(bulkhead):
    script = "for n in 1 2 3; do mkdir d; cd d; yes '*.x' | head -c 500000 >.gitignore; done"
    assert "could not be checked (a .gitignore: " in run(bulkhead, script).err


def test_a_failed_change_removes_no_session_that_has_mail(bulkhead):
    team = bulkhead.up("{agents: {a: {replicas: 0..1, run: cat}}, queues: [jobs]}")
    team.run("send", "jobs", "precious")
    bulkhead.write("secret/file", "")
    broken = "{agents: {b: {mounts: [secret:/proc/self/x]}}, queues: [jobs]}"
    bulkhead.run("up", bulkhead.topology(broken), "--name", team.name, code=None)
    assert "1 unsettled message" in team.run("rm").err
