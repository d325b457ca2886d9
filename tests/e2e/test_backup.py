"""`backup` and `restore`: a whole home, while it runs, for any user."""

import hashlib
import io
import json
import os
import re
import signal
import struct
import subprocess
import tarfile

import msgpack
import pytest

from harness import Bulkhead, Session, eventually, kinds
from harness.kinds import plugin
from harness.web_api import Api

SECRET = "made-up-secret-0123456789"
TEAM = {
    "templates": {"tooled": {"from": "host", "setup": "od -An -N8 -tx8 /dev/urandom > /baked"}},
    "boards": {"notes": {}},
    "agents": {
        "coder": {"template": "tooled", "workspace": "project", "files": ["prompt"]},
        "plain": {},
        "failer": {"fresh": True, "keep": "always", "run": "agentlink recv; echo clue > clue"},
    },
}
WORK = r"""
    rm gone; rm -r redone; mkdir redone; echo new > redone/new; echo edited > code
    echo odd > "$(printf 'odd\n\377')"; ln -s /etc/passwd link; echo home > ~/note
    echo twice > one; ln one two; echo installed > /installed; chmod 600 code
    echo start > "$(printf 'holes\377')"; truncate -s 100G holes*; echo end >> holes*;
    truncate -s 1G hole
"""
LOOK = r"""
    find . ~ -mindepth 1 ! -type d -printf '%p %y %m %s %l %T@\n' -o -print | LC_ALL=C sort
    cat code prompt ~/note /installed /baked; head -c 5 holes*; tail -c 4 holes*; test one -ef two
"""


@pytest.fixture
def elsewhere(bulkhead):
    """Another home of the same user's."""
    other = Bulkhead(bulkhead.bin, bulkhead.uid)
    yield other
    other.close()


def names(bulkhead):
    return {session["name"]: session["state"] for session in bulkhead.run("ps", "--json").json()}


def start_team(bulkhead):
    for name in ("project/code", "project/gone", "project/redone/old", "prompt"):
        bulkhead.write(name, "given\n")
    team = bulkhead.up(TEAM, "--name", "team")
    team.sh("coder", WORK)
    return team


@pytest.mark.each_user
def test_a_running_home_comes_back_whole(bulkhead, elsewhere):
    team = start_team(bulkhead)
    team.run("snapshot", "early")
    team.sh("coder", "echo later > code")
    team.sh("plain", "mkdir -p shut/in; echo mine > shut/in/file; chmod 0 shut/in/file shut")
    team.run("send", "plain", "waiting", "--attach", "project")
    team.run("board set", "notes", "key", "value")
    job = team.run("send", "failer", "job").out.strip()
    eventually(lambda: team.info()["kept_volumes"] == 1)
    team.run("fork", "--name", "branch", "--stopped")
    token = bulkhead.write(bulkhead.home / "web-token", "made-up-token-0123456789\n").read_text()
    seen, pid = team.sh("coder", LOOK).stdout, team.agent("coder")["pid"]

    bulkhead.run("backup", "all.backup")
    file = bulkhead.work / "all.backup"
    assert (file.stat().st_mode & 0o777, team.agent("coder")["pid"]) == (0o600, pid)
    assert file.stat().st_size < 1 << 20
    team.sh("coder", "echo too late > code")

    assert elsewhere.run("restore", file).out.split() == ["branch", "team"]
    assert elsewhere.run("prune").code == 0
    assert names(elsewhere) == {"branch": "stopped", "team": "stopped"}
    assert (elsewhere.home / "web-token").read_text() == token
    restored = Session(elsewhere, "team")
    assert restored.info()["created_at"] == team.info()["created_at"]
    elsewhere.run("up", "--name", "team")
    assert restored.sh("coder", LOOK).stdout == seen
    assert Session(elsewhere, "branch").sh("coder", LOOK).stdout == seen
    mail = "agentlink recv --into in; echo; cat in/project/code shut/in/file"
    assert restored.sh("plain", mail).out.split() == ["waiting", "given", "mine"]
    assert restored.run("board get", "notes", "key").out.strip() == "value"
    assert restored.run("exec", "--message", job, "--", "cat", "clue").out == "clue\n"

    # The snapshot shared these files with the volume, and must not change with it.
    restored.sh("coder", "echo changed >> one; mv redone renamed")
    restored.run("fork", "--from", "early", "--name", "past")
    assert Session(elsewhere, "past").sh("coder", "cat code one").out == "edited\ntwice\n"

    # Its template is still the one that the topology names, with what was installed on it.
    bulkhead.write("prompt", "changed\n")
    elsewhere.run("up", bulkhead.work / "team.yaml", "--name", "team")
    assert restored.sh("coder", "cat /installed code prompt").out == "installed\nlater\nchanged\n"


def test_a_template_that_was_baked_again_does_not_replace_the_one_under_a_volume(
    bulkhead, elsewhere
):
    seen = start_team(bulkhead).sh("coder", LOOK).stdout
    bulkhead.run("backup", "all.backup")
    elsewhere.run("up", bulkhead.work / "team.yaml", "--name", "own")
    baked = Session(elsewhere, "own").sh("coder", "cat /baked").stdout
    assert baked not in seen
    elsewhere.run("restore", bulkhead.work / "all.backup")
    assert Session(elsewhere, "team").sh("coder", LOOK).stdout == seen
    assert Session(elsewhere, "own").sh("coder", "cat /baked").stdout == baked


def test_restore_replaces_nothing(bulkhead):
    first, second = (bulkhead.up({"agents": {"a": {}}}, "--name", name) for name in "xy")
    first.sh("a", "echo old > file")
    token = bulkhead.write(bulkhead.home / "web-token", "old-made-up-token-0123456789")
    bulkhead.run("backup", "all.backup")
    assert "exists" in bulkhead.run("backup", "all.backup", code=None).err
    first.sh("a", "echo new > file")
    second.run("rm")
    token.write_text("new-made-up-token-0123456789")

    refused = bulkhead.run("restore", "all.backup", code=None)
    assert refused.code != 0
    assert "restore FILE y` the rest" in refused.err
    assert "it has: x, y" in bulkhead.run("restore", "all.backup", "z", code=None).err
    assert "--name is for one" in bulkhead.run("restore", "all.backup", "--name", "z", code=2).err
    assert names(bulkhead) == {"x": "running"}
    bulkhead.run("restore", "all.backup", "x", "--name", "before")
    assert Session(bulkhead, "before").sh("a", "cat file").out == "old\n"
    assert first.sh("a", "cat file").out == "new\n"

    first.run("rm")
    said = bulkhead.run("restore", "all.backup").err
    assert token.read_text().startswith("new")
    with open(re.search(r"--token-file (\S+)`", said)[1]) as kept:
        assert kept.read().startswith("old")


def test_secrets_are_added_only_when_asked_for(bulkhead, elsewhere):
    secrets = bulkhead.write("keys.env", f"KEY={SECRET}\n")
    bulkhead.up({"agents": {"a": {"secrets": ["KEY"]}}}, "--name", "team", "--secrets", secrets)
    assert "--with-secrets" in bulkhead.run("backup", "plain.backup").err
    bulkhead.run("backup", "keyed.backup", "--with-secrets")

    assert "needs its secrets" in elsewhere.run("restore", bulkhead.work / "plain.backup").err
    assert subprocess.run(["grep", "-rq", SECRET, elsewhere.home], check=False).returncode == 1
    assert "KEY" in elsewhere.run("up", "--name", "team", code=2).err
    elsewhere.run("restore", bulkhead.work / "keyed.backup", "--name", "keyed")
    elsewhere.run("up", "--name", "keyed")
    assert Session(elsewhere, "keyed").sh("a", "echo $KEY").out.strip() == SECRET


def test_a_backup_that_fails_leaves_no_file(bulkhead):
    bulkhead.up({"agents": {"a": {}}}, "--name", "good")
    deep = bulkhead.up({"agents": {"a": {}}}, "--name", "long")
    descend = "import os\nfor _ in range(20): os.mkdir('n' * 250); os.chdir('n' * 250)"
    deep.exec("a", "python3", "-c", descend)
    before = os.listdir(bulkhead.work)
    assert "`--exclude long` leaves it out" in bulkhead.run("backup", "file", code=None).err
    assert "cannot create" in bulkhead.run("backup", "missing/file", code=None).err
    for words in (["backup"], ["restore"], ["export", "good"], ["import"]):
        assert "stdout" in bulkhead.run(*words, "-", code=2).err
    assert os.listdir(bulkhead.work) == before
    assert "with good" in bulkhead.run("backup", "file", "--exclude", "long").err
    eventually(lambda: not list(bulkhead.home.glob("sessions/*/snapshots/.*")))
    deep.sh("a", "true")


def test_what_is_no_whole_backup_restores_nothing(bulkhead, elsewhere):
    team = bulkhead.up({"agents": {"a": {}}})
    team.run("export", "export")
    bulkhead.run("backup", "backup")
    whole = (bulkhead.work / "backup").read_bytes()
    flipped = whole[:50] + bytes([whole[50] ^ 1]) + whole[51:]
    for content, why in ((flipped, "damaged"), (whole[:-1], "cut short"), (b"", "cut short")):
        assert why in elsewhere.run("restore", elsewhere.write("bad", content), code=2).err
    assert "bulkhead import" in elsewhere.run("restore", bulkhead.work / "export", code=2).err
    assert "bulkhead restore" in elsewhere.run("import", bulkhead.work / "backup", code=2).err
    assert names(elsewhere) == {}
    eventually(lambda: not list(elsewhere.home.glob("sessions/*")))


def handmade(snapshot, name="team", info=None, files=None, symlinks=None):
    """A backup of one snapshot, with a sound digest whatever is in it."""
    archive = io.BytesIO()
    marks = msgpack.packb({"whiteouts": [], "opaque": []})
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(snapshot, "sessions/team/current")
        changed = {"sessions/team/current/info": msgpack.packb(info)} if info else {}
        for path, content in {"marks": marks, **changed, **(files or {})}.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
        for path, target in (symlinks or {}).items():
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(entry)
    index = msgpack.packb({"sessions": [name]})
    start = archive.getvalue() + index
    digest = "sha256:" + hashlib.sha256(start).hexdigest()
    label = msgpack.packb(
        {"format": 1, "name": "", "size": len(start), "digest": digest, "index_size": len(index)}
    )
    return start + (b"\x50\x2a\x4d\x18" + struct.pack("<II", 504, len(label)) + label).ljust(512)


def test_no_name_in_a_backup_leads_outside_the_home(bulkhead, elsewhere):
    bulkhead.up({"agents": {"a": {}}}, "--name", "team").run("snapshot", "s1")
    (snapshot,) = bulkhead.home.glob("sessions/*/snapshots/s1")
    info = msgpack.unpackb((snapshot / "info").read_bytes())
    info["record"]["seeds"] = {"a": "../../../../work"}
    refused = {
        "damaged": {"name": "../team"},
        "could lead out": {"files": {"../../../../escaped": b""}},
        "a seed has no digest": {"info": info},
        "keys is a symlink": {"symlinks": {"sessions/team/keys": elsewhere.work}},
        "s1 is a symlink": {"symlinks": {"sessions/team/snapshots/s1": elsewhere.work}},
    }
    for why, parts in refused.items():
        file = elsewhere.write("file", handmade(snapshot, **parts))
        assert why in elsewhere.run("restore", file, code=2).err
    assert names(elsewhere) == {}

    bulkhead.write("project/file", "")
    bulkhead.up({"agents": {"a": {"workspace": "project"}}})
    (stored,) = bulkhead.home.glob("templates/*/entry")
    entry = msgpack.unpackb(stored.read_bytes())
    entry["root"]["layers"] = ["../../escaped", "layer"]
    layer = {"layers/layer/entry": msgpack.packb(entry)}
    elsewhere.run("restore", elsewhere.write("file", handmade(snapshot, files=layer)))
    assert not list(elsewhere.root.rglob("escaped"))


def test_a_token_that_was_minted_before_opens_the_restored_session(bulkhead, elsewhere):
    team = bulkhead.up({"agents": {"a": {}}})
    token = Api.start(bulkhead).within(team.name).visitor(see=["a"]).token
    bulkhead.run("backup", "file")
    elsewhere.run("restore", bulkhead.work / "file")
    assert Api.start(elsewhere).within(team.name).holding(token).request("GET", "").status == 200


def test_both_outlast_a_crash_of_the_broker(bulkhead, elsewhere):
    def crash_during(home, sign, *words):
        pid = home.broker_pid()
        command = home.start(*words)
        eventually(lambda: list(home.home.glob(sign)) or command.process.poll() is not None)
        os.kill(pid, signal.SIGKILL)
        return command.wait(code=None)

    team = bulkhead.up({"agents": {"a": {}}}, "--name", "team")
    digest = team.sh("a", "head -c 40M /dev/urandom | tee large | sha256sum").out
    written = crash_during(bulkhead, "sessions/*/snapshots/.*", "backup", "file")
    assert written.code == 0 or "exists" in written.err  # If only its answer was lost.
    assert sorted(os.listdir(bulkhead.work)) == ["file", "team.yaml"]
    team.sh("a", "true")

    restored = crash_during(elsewhere, "sessions/*/unpacked", "restore", bulkhead.work / "file")
    assert restored.code == 0, restored.err
    assert Session(elsewhere, "team").sh("a", "sha256sum < large").out == digest
    eventually(lambda: len(list(elsewhere.home.glob("sessions/*"))) == 1)


def test_an_empty_home_has_a_backup_too(bulkhead, elsewhere):
    bulkhead.run("backup", "empty")
    assert "no session" in elsewhere.run("restore", bulkhead.work / "empty").err


def test_mail_under_way_is_there_exactly_once(bulkhead, elsewhere):
    count = "n=0; while :; do n=$((n+1)); agentlink send reader $n --key $n; echo $n > sent; done"
    agents = {"writer": {"run": count}, "reader": {}}
    team = bulkhead.up({"agents": agents, "links": ["writer -> reader"]}, "--name", "team")
    eventually(lambda: int(team.sh("writer", "cat sent", code=None).out or 0) > 5)
    bulkhead.run("backup", "file")
    team.run("down")
    elsewhere.run("restore", bulkhead.work / "file")
    quiet = {"agents": {"writer": {}, "reader": {}}, "links": ["writer -> reader"]}
    restored = elsewhere.up(quiet, "--name", "team")
    drained = restored.sh("reader", "while agentlink recv --timeout 0 --json; do :; done").out
    bodies = [int(json.loads(line)["body"]) for line in drained.splitlines()]
    assert bodies == list(range(1, len(bodies) + 1))
    sent = restored.sh("writer", "cat sent").out
    assert len(bodies) > 5
    assert not sent or len(bodies) - int(sent) in (0, 1)


def test_a_remote_box_is_named_and_its_volume_is_as_it_last_came_back(bulkhead):
    with kinds.provided(plugin, bulkhead) as kind:
        team = bulkhead.up({"agents": {"far": {"sandbox": kind.sandbox}}}, "--name", "team")
        team.sh("far", "echo fetched > file")
        team.run("down")
        bulkhead.run("up", "--name", "team")
        team.sh("far", "echo in the box > file")
        assert "far runs in a remote box" in bulkhead.run("backup", "file").err
        bulkhead.run("restore", "file", "--name", "copy")
        bulkhead.run("up", "--name", "copy")
        assert Session(bulkhead, "copy").sh("far", "cat file").out == "fetched\n"
        assert team.sh("far", "cat file").out == "in the box\n"
