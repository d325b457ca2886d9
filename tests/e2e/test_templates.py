"""Templates: baking, the cache, what agents find in them, and starts that go wrong."""

import contextlib
import io
import json
import os
import signal
import zipfile
from pathlib import Path

import pytest

from harness import eventually
from harness.images import entry, tar
from harness.origins import Origin

# A step that hangs until the test lets it go on.
WAIT = "curl -sSN $GATE/v1/events"
UNIQUE = "cat /proc/sys/kernel/random/uuid"


@pytest.fixture
def gate(tmp_path):
    origin = Origin("127.0.0.1", tmp_path, None)
    yield origin
    origin.close()


def team(*setup, gate=None, **agent):
    """The agent `a`, on the template `base`."""
    topology = {
        "templates": {"base": {"setup": list(setup)}},
        "agents": {"a": {"template": "base", **agent}},
    }
    if gate:
        topology["services"] = {"gate": {"url": gate.url, "url_env": "GATE"}}
        topology["templates"]["base"]["links"] = ["gate"]
    return topology


def cached(bulkhead):
    return sorted(entry["name"] for entry in bulkhead.run("template", "list", "--json").json())


def sandboxes(bulkhead):
    return [line for line in bulkhead.processes().values() if "supervise" in line]


def assert_nothing_is_left(bulkhead):
    eventually(lambda: not sandboxes(bulkhead), "every sandbox to end")
    assert cached(bulkhead) == []
    for pattern in ("templates/drafts/*", "sessions/*"):
        eventually(lambda p=pattern: not list(bulkhead.home.glob(p)), f"{pattern} to go")
    assert [path.name for path in bulkhead.home.glob("templates/*")] in ([], ["drafts"])


@pytest.mark.each_user
def test_a_setup_writes_anywhere_but_usr_and_each_agent_has_its_own_copy(bulkhead):
    bulkhead.write("greeting", "hello\n")
    session = bulkhead.up("""
        templates:
          base:
            files: [greeting]
            env: {STAGE: base, KEPT: "yes"}
            setup:
              - test -d /opt
              - for folder in /opt/x /etc/x /var/lib/x /x ~/x; do
                  mkdir -p $folder; cp greeting $folder; done
              - "! touch /usr/written"
              - echo gone > /tmp/scratch
          more:
            from: base
            env: {STAGE: more}
            setup: [echo $STAGE >> /opt/x/greeting, rm -r /x]
        agents: {a: {template: base}, b: {template: base}, c: {template: more}, d: {}}
    """)
    everywhere = "cat greeting /opt/x/* /etc/x/* /var/lib/x/* /x/* ~/x/*; ls /tmp"
    assert session.sh("a", everywhere).out == "hello\n" * 6
    session.sh("a", "echo mine | tee greeting /opt/x/* /etc/x/* ~/x/*; rm -r /x /var/lib/x")
    assert session.sh("b", everywhere).out == "hello\n" * 6
    assert session.sh("c", "test ! -e /x; cat /opt/x/*; echo $KEPT").out == "hello\nmore\nyes\n"
    session.sh("d", "test ! -e /opt/x")

    session.run("down")
    bulkhead.run("up", "--name", session.name)
    assert session.sh("a", "test ! -e /x; cat greeting /opt/x/* ~/x/*").out == "mine\n" * 3


def test_a_template_is_baked_again_only_when_its_content_changes(bulkhead):
    def run(topology):
        ran = bulkhead.run("run", bulkhead.topology(topology))
        return ran.err.split("a | ")[1].split()[0], "baking template" in ran.err

    topology = team(f"{UNIQUE} > /id", run="cat /id")
    topology["templates"]["base"]["files"] = ["input"]
    bulkhead.write("input", "1")
    first, baked = run(topology)
    assert baked
    bulkhead.write("input", "1")
    bulkhead.run("shutdown")
    assert run(json.loads(json.dumps(topology).replace("base", "renamed"))) == (first, False)
    bulkhead.write("input", "2")
    second, _ = run(topology)
    topology["templates"]["base"]["env"] = {"NEW": "1"}
    assert len({first, second, run(topology)[0]}) == 3


def test_build_list_and_rm(bulkhead):
    file = bulkhead.topology("""
        templates:
          base: {setup: ['printf "one\\\\033[2J\\\\n"', echo two >&2]}
          more: {from: base}
          other: {setup: ["true"]}
        agents: {a: {template: more}}
    """)
    built = bulkhead.run("template", "build", file, "more")
    for line in ("baking template base", "step 2 of 2", "base | one", "base | two", "baked"):
        assert line in built.err
    assert "\033" not in built.err
    assert "more (from base)" in built.out
    assert cached(bulkhead) == ["base", "more"]
    assert "it has base, more, other" in bulkhead.run("template", "build", file, "x", code=2).err
    assert "template base" not in bulkhead.run("template", "build", file).err

    name = bulkhead.run("up", file).out.strip()
    listed = {entry["name"]: entry for entry in bulkhead.run("template", "list", "--json").json()}
    assert [listed[key]["sessions"] for key in ("base", "more", "other")] == [[name], [name], []]
    bulkhead.run("down", name)
    assert f"bulkhead rm {name}" in bulkhead.run("template", "rm", "other", "base", code=1).err
    assert "did you mean other" in bulkhead.run("template", "rm", "othre", code=1).err
    assert bulkhead.run("template", "rm", "--unused").out.split()[1:] == ["other"]
    bulkhead.run("rm", name)
    removed = bulkhead.run("template", "rm", listed["base"]["key"][:8])
    assert removed.out.split()[1::2] == ["more", "base"]
    assert_nothing_is_left(bulkhead)


def test_the_cache_drops_the_least_recently_used_but_never_what_a_session_needs(bulkhead):
    bulkhead.config({"template_cache": "3500KiB"})
    templates = {name: {"setup": [f"head -c 1M /dev/urandom > /{name}"]} for name in "pqrst"}
    session = bulkhead.up({"templates": templates, "agents": {"a": {"template": "p"}}})
    session.run("down")
    for name in "qrqs":
        bulkhead.run("template", "build", "team.yaml", name)
    eventually(lambda: cached(bulkhead) == ["p", "q", "s"], "r to be evicted")
    session.run("rm")
    bulkhead.run("template", "build", "team.yaml", "t")
    eventually(lambda: cached(bulkhead) == ["q", "s", "t"], "p to be evicted")


@pytest.mark.each_user
def test_a_failed_bake_shows_its_output_and_caches_nothing(bulkhead):
    closed = "mkdir -p /opt/closed/in; chmod 0 /opt/closed"
    file = bulkhead.topology(team(closed, "echo no such $((6 * 7)) >&2; exit 7", "echo third"))
    for command in (["up"], ["run"], ["template", "build"]):
        failed = bulkhead.run(*command, file, code=1).err
        assert "step 2" in failed
        assert "exited with code 7" in failed
        assert "base | no such 42" in failed
        assert "third" not in failed
    assert_nothing_is_left(bulkhead)


def test_a_setup_reaches_only_the_services_that_it_links(bulkhead, gate):
    topology = team("curl -sSf $GATE/", gate=gate)
    topology["templates"]["base"]["links"] = []
    topology["templates"]["base"]["env"] = {"GATE": gate.url}
    topology["links"] = ["a -> gate"]
    assert "curl: (7)" in bulkhead.run("up", bulkhead.topology(topology), code=1).err
    assert gate.connections == 0


def test_two_runs_bake_once_even_if_the_first_gives_up(bulkhead, gate):
    file = bulkhead.topology(team(WAIT, f"{UNIQUE} > /id", gate=gate, run="cat /id"))
    first = bulkhead.start("run", file)
    first.expect("data: first")
    others = [bulkhead.start("run", file) for _ in range(2)]
    for other in others:
        other.expect("waiting for template base")
    first.interrupt()
    first.wait(code=1)
    gate.proceed.set()
    ids = {other.wait().err.split("a | ")[1].split()[0] for other in others}
    assert len(ids) == len(gate.requests) == 1


@pytest.mark.parametrize("how", ["interrupt", "kill", "crash", "shutdown"])
def test_a_bake_that_is_cut_short_leaves_nothing(bulkhead, gate, how):
    file = bulkhead.topology(team("touch /half", WAIT, gate=gate))
    up = bulkhead.start("up", file)
    up.expect("data: first")
    if how == "shutdown":
        build = bulkhead.start("template", "build", file)
        build.expect("waiting for template")
        bulkhead.run("shutdown")
        for command in (up, build):
            assert "shut down" in command.wait(code=1).err
    elif how == "crash":
        up.process.send_signal(signal.SIGSTOP)  # Or it would ask the next broker again.
        bulkhead.kill_broker()
        up.kill()
    else:
        getattr(up, how)()
    assert_nothing_is_left(bulkhead)
    gate.proceed.set()
    assert "baked template base" in bulkhead.run("up", file).err


def test_a_bake_that_hangs_is_timed_out(bulkhead):
    bulkhead.config({"bake_timeout": "300ms"})
    failed = bulkhead.run("up", bulkhead.topology(team("sleep 600")), code=4)
    assert "bake_timeout" in failed.err
    assert_nothing_is_left(bulkhead)


def test_a_message_chooses_the_template_of_a_fresh_agent(bulkhead):
    session = bulkhead.up("""
        templates:
          py: {setup: [echo py > /kind]}
          go: {setup: [echo go > /kind]}
          private: {}
        agents:
          boss: {}
          task:
            fresh: true
            template: [py, go]
            run: agentlink serve -- sh -c 'agentlink send operator - < /kind >&2; cat /kind'
        links: [boss -> task]
    """)
    session.run("send", "task", "--template", "go")
    assert session.run("recv").out.strip() == "go"
    assert session.run("ask", "task", "--template", "go").out.strip() == "go"
    assert session.run("ask", "task").out.strip() == "py"
    assert session.agentlink("boss", "ask", "task", "--template", "go").out.strip() == "go"
    denied = session.agentlink("boss", "send", "task", "--template", "private", code=3)
    assert "it has: py, go" in denied.err


@pytest.mark.each_user
def test_what_pip_and_npm_install_is_one_agents_and_outlasts_its_life(bulkhead):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("tiny.py", "def main(): print('from pip')")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
            "entry_points.txt": "[console_scripts]\nby-pip = tiny:main",
            "RECORD": "",
        }.items():
            files.writestr(f"tiny-1.dist-info/{name}", text)
    bulkhead.write("tiny-1-py3-none-any.whl", wheel.getvalue())
    manifest = json.dumps({"name": "tiny", "version": "1.0.0", "bin": {"by-npm": "main.sh"}})
    script = entry("package/main.sh", "#!/bin/sh\necho from npm")
    bulkhead.write("tiny.tar", tar(entry("package/package.json", manifest), script))
    # The two users share the cases between them, since the installers are slow.
    template = "host" if bulkhead.uid is None else "base"
    topology = team("touch ~/baked", template=template, files=["."], replicas=2)
    session = bulkhead.up(topology)
    session.sh("a.0", "pip install -q --no-index *.whl; npm install -g --offline ./tiny.tar")
    session.run("down")
    bulkhead.run("up", "--name", session.name)
    assert session.sh("a.0", "by-pip; by-npm").out == "from pip\nfrom npm\n"
    assert session.sh("a.1", "command -v by-pip || command -v by-npm || true").out == ""


def replace_bwrap(bulkhead, script):
    """Until the file that it returns is removed, a sandbox's start runs `script` instead."""
    flag = bulkhead.write("bin/broken", "")
    bulkhead.write(
        "bin/bwrap",
        f'#!/bin/sh\n[ "$1" = --help -o ! -e {flag} ] && exec /usr/bin/bwrap "$@"\n{script}\n',
        0o755,
    )
    bulkhead.root.chmod(0o755)
    bulkhead.env["PATH"] = f"{flag.parent}:{bulkhead.env['PATH']}"
    return flag


def descriptors(bulkhead):
    """Those that the broker has of sandboxes and their files."""
    found = []
    for link in Path(f"/proc/{bulkhead.broker_pid()}/fd").iterdir():
        with contextlib.suppress(OSError):
            found.append(os.readlink(link))
    return [path for path in found if "/sessions/" in path or "pidfd" in path]


@pytest.mark.each_user
def test_a_start_that_fails_gives_back_all_it_took(bulkhead):
    flag = replace_bwrap(bulkhead, "echo bwrap: out of order >&2; exit 1")
    file = bulkhead.topology(team("true", replicas=2))
    assert "out of order" in bulkhead.run("up", file, code=1).err
    assert_nothing_is_left(bulkhead)
    flag.unlink()
    bulkhead.run("template", "build", file)
    flag.touch()
    assert "out of order" in bulkhead.run("up", file, code=1).err
    bulkhead.run("template", "rm", "base")
    assert_nothing_is_left(bulkhead)
    eventually(lambda: not descriptors(bulkhead), "the broker to let go")


@pytest.mark.slow
@pytest.mark.timeout(300)  # The broker waits two minutes for a supervisor.
def test_a_start_that_hangs_is_given_up_and_gives_back_all_it_took(bulkhead):
    replace_bwrap(bulkhead, "trap '' TERM; while sleep 600; do :; done")
    failed = bulkhead.run("up", bulkhead.topology("agents: {a: {}}"), code=1, timeout=240)
    assert "its supervisor did not answer" in failed.err
    assert_nothing_is_left(bulkhead)


@pytest.mark.each_user
def test_rm_finishes_while_a_start_hangs(bulkhead):
    flag = replace_bwrap(bulkhead, "trap '' TERM; while sleep 600; do :; done")
    flag.unlink()
    file = bulkhead.topology(team("true"))
    bulkhead.run("template", "build", file)
    flag.touch()
    up = bulkhead.start("up", file, "--name", "stuck")
    eventually(lambda: any("bin/bwrap" in line for line in bulkhead.processes().values()))
    bulkhead.run("rm", "stuck")
    assert "stuck was removed" in up.wait(code=1).err
    bulkhead.run("template", "rm", "base")
    assert_nothing_is_left(bulkhead)


def test_rm_finishes_while_a_bake_for_that_session_hangs(bulkhead, gate):
    session = bulkhead.up("agents: [a]")
    up = bulkhead.start("up", bulkhead.topology(team(WAIT, gate=gate)), "--name", session.name)
    up.expect("data: first")
    session.run("rm")
    up.wait(code=1)
    assert_nothing_is_left(bulkhead)


@pytest.mark.each_user
def test_rm_removes_whatever_an_agent_left(bulkhead):
    session = bulkhead.up(team("mkdir -p /opt/baked/in"))
    deep = "import os\nfor _ in range(40): os.mkdir('d' * 250); os.chdir('d' * 250)"
    session.exec("a", "python3", "-c", deep)
    session.sh("a", "rm -r /opt/baked; mkdir -p /x/y; mkfifo /x/y/pipe; chmod 0 /x/y /x ~ /opt")
    session.run("rm")
    bulkhead.run("template", "rm", "base")
    assert_nothing_is_left(bulkhead)


def test_check_reports_what_a_start_would_refuse(bulkhead):
    topology = team()
    topology["agents"] = {
        "a": {"template": "base", "sandbox": "local"},
        "b": {"mounts": [{"from": str(bulkhead.root), "to": "/data"}]},
    }
    file = bulkhead.topology(topology)
    problems = bulkhead.run("check", file, code=2).err
    assert "a has `template`, which `sandbox: local` cannot give it" in problems
    assert "would expose $BULKHEAD_HOME" in problems
    assert not bulkhead.home.exists()
    assert "a has `template`" in bulkhead.run("up", file, code=2).err
