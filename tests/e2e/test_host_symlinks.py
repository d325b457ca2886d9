"""On the host, no fetch or copy makes a symlink that leads outside its destination."""

import json
import os
import re
import socket

import pytest

from harness import typescript
from harness.downloads import DOWNLOAD_PATIENCE
from harness.mcp_client import Sdk
from harness.python import start_on_host

MAKE_TREE = """
    mkdir -p tree/sub; cd tree; echo text > sub/file
    ln -s sub/file near; ln -s .. sub/top
    ln -s /no/such/file absolute; ln -s absolute chain; ln -s sub/top/.. through; ln -s ../x up
"""
INSIDE = {"near", "sub/top"}
OUTSIDE = {"absolute", "chain", "through", "up"}
MAKER = {"run": ["agentlink", "serve", "--", "sh", "-ec", f'cd "$AGENTLINK_OUT"; {MAKE_TREE}']}
TEAM = {"lead": "maker", "agents": {"maker": MAKER}}


def symlinks(folder):
    assert (folder / "near").read_text() == "text\n"
    return {
        os.path.relpath(path, folder)
        for top, folders, files in os.walk(folder)
        for name in folders + files
        if os.path.islink(path := os.path.join(top, name))
    }


def named(text):
    return set(re.findall(r"left out the symlink \S*/(\w+) -> ", text))


@pytest.mark.parametrize("unsafe", [False, True])
def test_every_command_leaves_them_out_by_name_unless_told(bulkhead, unsafe):
    team = bulkhead.up(TEAM | {"boards": {"notes": {}}})
    team.sh("maker", MAKE_TREE)
    ref = team.agentlink("maker", "put", "tree").out.strip()
    team.run("board set", "notes", "key", "", "--attach", f"tree={ref}")
    request = team.run("ask", "maker", "", "--detach").out.strip()
    team.run("ask", "maker", "", "--detach", "--mail")
    commands = {
        "run": ["run", "team.yaml", "begin", "--out", "run"],
        "ask": ["ask", team.name, "maker", "", "--into", "ask"],
        "wait": ["wait", team.name, request, "--into", "wait"],
        "recv": ["recv", team.name, "--into", "recv"],
        "board": ["board", "get", team.name, "notes", "key", "--into", "board"],
        "get": ["get", team.name, ref, "get/tree"],
        "cp": ["cp", f"{team.name}:maker:tree", "cp/tree"],
    }
    for folder, words in commands.items():
        said = bulkhead.run(*words, *["--unsafe-symlinks"] * unsafe).err
        assert symlinks(bulkhead.work / folder / "tree") == INSIDE | (OUTSIDE if unsafe else set())
        assert named(said) == (set() if unsafe else OUTSIDE), folder
        assert unsafe or f" {folder}/tree/absolute -> /no/such/file" in said


def test_a_copy_of_a_symlink_is_what_it_leads_to_in_the_sandbox(bulkhead):
    team = bulkhead.up({"agents": {"a": {}}})
    private = bulkhead.write("private", "the host's")
    team.sh("a", f"echo text > file; ln -s /workspace/file link; ln -s {private} dangling")
    bulkhead.run("cp", f"{team.name}:a:link", "copy")
    assert not (bulkhead.work / "copy").is_symlink()
    assert (bulkhead.work / "copy").read_text() == "text\n"
    assert "is a symlink to" in bulkhead.run("cp", f"{team.name}:a:dangling", "other", code=2).err
    assert not os.path.lexists(bulkhead.work / "other")


def test_only_an_agent_in_a_sandbox_gets_them(bulkhead):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        external = {"kind": "external", "listen": f"127.0.0.1:{probe.getsockname()[1]}"}
    others = {"boxed": {}, "local": {"sandbox": "local"}, "guest": {"sandbox": external}}
    links = [f"{name} -> maker" for name in others]
    team = bulkhead.up({"agents": {"maker": MAKER, **others}, "links": links})
    bulkhead.write("guest.json", team.run("invite", "guest").out)

    def fetched(name, option=""):
        script = (
            f"agentlink ask maker '' --into in {option}; find in/tree -type l -printf '%P\\n'; "
            "rm -r in"
        )
        if name == "guest":
            done = bulkhead.run("join", "guest.json", "--", "sh", "-ec", script)
        else:
            done = team.sh(name, script)
        return set(done.out.split()), named(done.err)

    assert fetched("boxed") == (INSIDE | OUTSIDE, set())
    for name in ("local", "guest"):
        assert fetched(name) == (INSIDE, OUTSIDE)
        assert fetched(name, "--unsafe-symlinks") == (INSIDE | OUTSIDE, set())


PYTHON = """
    import bulkhead
    with bulkhead.up("team.yaml") as team:
        reply = team.ask("maker", "")
        team.fetch(reply, "safe")
        team.fetch(reply, "unsafe", unsafe_symlinks=True)
"""
TYPESCRIPT = """
    const team = await up("team.yaml");
    const reply = await team.ask("maker", "");
    await team.fetch(reply, "safe");
    await team.fetch(reply, "unsafe", { unsafeSymlinks: true });
    await team.close();
"""


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
@pytest.mark.parametrize(
    ("start", "script"),
    [(start_on_host, PYTHON), (typescript.start_on_host, TYPESCRIPT)],
    ids=["python", "typescript"],
)
def test_the_libraries_warn_of_each(bulkhead, start, script):
    bulkhead.topology(TEAM)
    said = start(bulkhead, script).wait().err
    assert named(said) == OUTSIDE
    assert symlinks(bulkhead.work / "safe/tree") == INSIDE
    assert symlinks(bulkhead.work / "unsafe/tree") == INSIDE | OUTSIDE


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_the_operators_model_is_told(bulkhead):
    bulkhead.write("team.yaml", json.dumps(TEAM))
    sdk = Sdk()
    try:
        for options, left_out in (([], OUTSIDE), (["--unsafe-symlinks"], set())):
            client = sdk.connect(bulkhead, "mcp", "team.yaml", *options)
            client.call("up")
            (reply,) = client.call("ask", to="maker", body="")["replies"]
            client.close()
            assert set(reply.get("symlinks_left_out", [])) == {f"tree/{n}" for n in left_out}
            saved = bulkhead.work / reply["attachments_in"] / "tree"
            assert symlinks(saved) == (INSIDE | OUTSIDE) - left_out
    finally:
        sdk.close()
