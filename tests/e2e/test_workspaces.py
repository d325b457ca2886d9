"""`workspace`: each agent's own copy of the user's repository."""

import os
import subprocess

import pytest

IDENTITY = {"GIT_AUTHOR_NAME": "t", "GIT_COMMITTER_NAME": "t", "EMAIL": "t@example.invalid"}
LIST_FILES = "find . -name .git -prune -o -type f -print | cut -c3- | sort"


def host(bulkhead, script):
    """Runs a script as the user, in the work folder."""
    return bulkhead.spawn("sh", "-ec", script, env=IDENTITY).wait().out


@pytest.fixture
def repo(bulkhead):
    """Two commits, and an edit that is not committed."""
    host(
        bulkhead,
        """git init -q -b main repo; cd repo; mkdir src data build
        printf 'build/\\n.env\\n' > .gitignore; echo one > src/a; echo big > data/big
        git add .; git commit -qm first; echo two > src/a; git commit -qam second
        echo edited > src/a; touch new .env build/out build/model.bin""",
    )
    return bulkhead.work / "repo"


@pytest.mark.each_user
def test_each_agent_has_its_own_copy_with_the_history(bulkhead, repo):
    team = bulkhead.up("agents: {coder: {workspace: repo, replicas: 2}}")
    assert team.sh("coder.0", "git status --short").out == " M src/a\n?? new\n"
    team.sh("coder.0", "mv src lib; rm -r data; git add -A; git commit -qm third; git gc -q")

    log = "git log --format=%s; ls"
    assert team.sh("coder.0", log).out == "third\nsecond\nfirst\nlib\nnew\n"
    assert team.sh("coder.1", log).out == "second\nfirst\ndata\nnew\nsrc\n"
    assert host(bulkhead, f"cd repo; {log}") == "second\nfirst\nbuild\ndata\nnew\nsrc\n"

    (repo / "src/a").write_text("later")
    assert team.sh("coder.1", "cat src/a").out == "edited\n"


def test_what_is_copied(bulkhead, repo):
    bulkhead.write(bulkhead.root / "config/git/ignore", "*.mine\n")
    bulkhead.write("repo/notes.mine", "")
    bulkhead.write("extra", "")
    team = bulkhead.up("""
        agents:
          plain: {workspace: repo, files: [extra]}
          picky: {workspace: {from: repo, exclude: [data, .git], include: [build/*.bin]}}
          part: {workspace: repo/src}
    """)
    assert team.sh("plain", LIST_FILES).out == ".gitignore\ndata/big\nextra\nnew\nsrc/a\n"
    assert team.sh("picky", LIST_FILES).out == ".gitignore\nbuild/model.bin\nnew\nsrc/a\n"
    team.sh("picky", "test ! -e .git")
    assert team.sh("part", "ls -A").out == "a\n"


def test_the_ignore_file_that_the_users_git_config_names_counts(bulkhead, repo):
    host(bulkhead, "echo new > ~/ignored; git config --global core.excludesFile '~/ignored'")
    team = bulkhead.up("agents: {a: {workspace: repo}}")
    assert team.sh("a", "ls").out == "data\nsrc\n"


def test_a_repository_brings_no_credentials_and_a_symlink_brings_nothing(bulkhead, repo):
    host(
        bulkhead,
        """echo marked-outside > outside; cd repo; ln -s "$PWD/../outside" link
        git remote add origin https://me:marked-password@git.test/repo
        git config http.extraHeader 'Authorization: marked-header'
        git config credential.helper '!echo marked-helper'
        echo marked-hook > .git/hooks/pre-commit; echo marked-fetch > .git/FETCH_HEAD""",
    )
    team = bulkhead.up("agents: {a: {workspace: repo}}")
    assert team.sh("a", "git remote get-url origin").out == "https://git.test/repo\n"
    assert team.sh("a", "test -L link; grep -Rs marked- . || true").out == ""


@pytest.mark.each_user
def test_a_worktree_and_its_submodule_stand_alone(bulkhead, repo):
    host(
        bulkhead,
        """git init -q lib; git -C lib commit -q --allow-empty -m library
        git -C repo worktree add -q -b side ../side; cd side
        git -c protocol.file.allow=always submodule -q add "$PWD/../lib"; git commit -qm side""",
    )
    team = bulkhead.up("agents: {a: {workspace: side}}")
    script = """git status --short --branch; git -C lib log --format=%s
        git -C lib commit -q --allow-empty -m more; git commit -qam bump
        git switch -q main 2>/dev/null; git log --format=%s side"""
    assert team.sh("a", script).out == "## side\nlibrary\nbump\nside\nsecond\nfirst\n"
    assert host(bulkhead, "git -C side log -1 --format=%s") == "side\n"


@pytest.mark.each_user
def test_work_outlasts_down_and_a_change_to_the_original(bulkhead, repo):
    topology = "agents: {a: {workspace: repo}}"
    team = bulkhead.up(topology)
    team.sh("a", "git commit -qam mine")
    team.run("down")
    bulkhead.run("shutdown")
    (repo / "src/a").write_text("later\n")
    bulkhead.run("up", "--name", team.name)
    state = "git log -1 --format=%s; cat src/a"
    assert team.sh("a", state).out == "mine\nedited\n"

    assert "keeps the copy" in bulkhead.run("up", "team.yaml", "--name", team.name).err
    assert team.sh("a", state).out == "mine\nedited\n"
    assert bulkhead.up(topology).sh("a", state).out == "second\nlater\n"


def test_a_fresh_agent_starts_from_the_copy_each_time(bulkhead, repo):
    team = bulkhead.up("""
        agents:
          a: {workspace: repo, fresh: true, run: agentlink serve -- sh -c 'cat src/a; rm -r src'}
    """)
    assert [team.run("ask", "a").out for _ in range(2)] == ["edited\n"] * 2


def test_commits_come_back_as_a_bundle(bulkhead, repo):
    team = bulkhead.up("agents: {a: {workspace: repo}}")
    bundle = team.sh("a", "git commit -qam mine; git bundle create -q - HEAD").stdout
    bulkhead.write("work.bundle", bundle)
    script = "cd repo; git fetch -q ../work.bundle HEAD:agent; git log -1 --format='%an %s' agent"
    assert host(bulkhead, script) == "a mine\n"


@pytest.mark.each_user
def test_agents_and_sessions_share_one_copy(bulkhead, repo):
    size = 8 << 20
    bulkhead.write("repo/large", os.urandom(size))
    teams = []
    for text in ("old", "new"):
        (repo / "src/a").write_text(text)
        teams.append(bulkhead.up("agents: {a: {workspace: repo, replicas: 3}}"))
    look = "wc -c < large; cat src/a"
    assert [team.sh("a.2", look).out for team in teams] == [f"{size}\nold", f"{size}\nnew"]
    find = ["find", bulkhead.home, "-name", "large", "-printf", "%i\n"]
    assert len(set(subprocess.run(find, capture_output=True, check=False).stdout.split())) == 1

    teams[0].sh("a.0", "echo > large")
    teams[0].run("rm")
    bulkhead.run("template", "rm", "--unused")
    assert teams[1].sh("a.0", look).out == f"{size}\nnew"


@pytest.mark.each_user
def test_git_does_not_copy_a_large_pack(bulkhead, repo):
    host(
        bulkhead,
        """cd repo; head -c 17M /dev/urandom > large; git config core.compression 0
        git add large; git commit -qm large; git rm -q large; git commit -qm gone
        git repack -adq""",
    )
    team = bulkhead.up("agents: {a: {workspace: repo}}")
    team.sh("a", "cp data/big again; git add again; git commit -qm again; git gc -q")
    team.run("down")
    assert team.sh("a", "git cat-file -s HEAD~2:large").out == f"{17 << 20}\n"
    find = ["find", bulkhead.home / "sessions", "-name", "*.pack", "-size", "+1M"]
    assert subprocess.run(find, capture_output=True, check=False).stdout == b""


@pytest.mark.ordinary_user
def test_an_unreadable_file_is_named_and_can_be_excluded(bulkhead, repo):
    bulkhead.write("repo/closed", "", 0o000)
    bulkhead.topology("agents: {a: {workspace: repo}}")
    err = bulkhead.run("up", "team.yaml", code=None).err
    assert f"{repo}/closed" in err
    assert bulkhead.run("ps", "--json").json() == []
    bulkhead.up("agents: {a: {workspace: {from: repo, exclude: closed}}}")


def test_the_benchmark(bulkhead):
    bench = bulkhead.spawn(bulkhead.bin / "bulkhead-bench", "workspace", "--size", "36MB", "--json")
    report = bench.wait(timeout=150).json()
    assert report["agents"] == 5
    assert report["repository_bytes"] >= 36_000_000
    assert report["copies"] < 1.5
    assert not list((bulkhead.root / "tmp").iterdir())
