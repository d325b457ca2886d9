"""`import bulkhead` on the host, its page of the docs, and installing the distribution."""

import shutil
import subprocess
import sys

import pytest

from harness import REPOSITORY, eventually
from harness.downloads import DOWNLOAD_PATIENCE, pypi_packages
from harness.drivers import PYTHON_PACKAGES
from harness.pages import run_page
from harness.python import ON_PATH, PYTHON, start_on_host


def states(bulkhead):
    return {session["name"]: session["state"] for session in bulkhead.run("ps", "--json").json()}


def test_the_page_runs(bulkhead):
    run_page(bulkhead, "docs/reference/python.md", ON_PATH)
    assert states(bulkhead) == {}


def test_a_topology_is_a_path_text_or_a_dict(bulkhead):
    bulkhead.write("note", "here")
    bulkhead.write("teams/note", "beside the file")
    bulkhead.write("teams/-odd: name.yaml", "agents: {a: {files: [note]}}")
    script = """
        import agentlink, bulkhead, os, pathlib
        for topology, note in [
            ("teams/-odd: name.yaml", b"beside the file"),
            (pathlib.Path("teams/-odd: name.yaml"), b"beside the file"),
            ("agents: {a: {files: [note]}}", b"here"),
            ('''
                agents:
                  a: {files: [note]}
            ''', b"here"),
            ({"agents": {"a": {"files": [pathlib.Path("note")]}}}, b"here"),
        ]:
            with bulkhead.up(topology) as team:
                assert team.exec("a", ["cat", "note"]).stdout == note

        with bulkhead.up(
            '''
            params: [rounds, fast]
            agents:
              a:
                env: {ALL: {param: rounds}, FAST: {param: fast}}
                secrets: [GIVEN, INHERITED]
            ''',
            params={"rounds": 3, "fast": True},
            secrets={"GIVEN": "made-up-1"},
        ) as team:
            printed = team.exec("a", "echo $ALL $FAST $GIVEN $INHERITED").stdout
            assert printed == b"3 true made-up-1 made-up-2\\n"
        assert "GIVEN" not in os.environ
        with bulkhead.up({"agents": {"a": {"env": {"MOOD": "🙂"}}}}) as team:
            assert team.exec("a", "echo $MOOD").stdout.decode() == "🙂\\n"

        with raises(agentlink.InvalidError, "did you mean agents"):
            bulkhead.up({"agnets": {"a": {}}})
        with raises(agentlink.InvalidError, "absent.yaml"):
            bulkhead.up("absent.yaml")
        with raises(agentlink.InvalidError, "MISSING"):
            bulkhead.up({"agents": {"a": {"secrets": ["MISSING"]}}})
        with raises(agentlink.Error, "no-such-program"):
            bulkhead.up({"agents": {"a": {"run": ["no-such-program"]}, "b": {}}})
        with raises(agentlink.NotFoundError, "nowhere"):
            bulkhead.connect("nowhere")
        os.environ["PATH"] = "/nonexistent"
        with raises(agentlink.UnavailableError, "not on PATH"):
            bulkhead.up("agents: [a]")
    """
    assert start_on_host(bulkhead, script, INHERITED="made-up-2").wait().err == ""
    assert states(bulkhead) == {}
    assert "not both" in bulkhead.run("up", "-", "-", stdin="agents: [a]", code=2).err


def test_a_block_removes_only_what_nobody_wants(bulkhead):
    script = """
        import bulkhead
        with raises(KeyError), bulkhead.up("{name: failed, agents: [a]}"):
            raise KeyError
        with bulkhead.up("{name: kept, agents: [a]}", keep=True):
            pass
        with bulkhead.up("agents: [a]", name="named") as team:
            team.exec("a", "echo saved > note")
        with bulkhead.up(name="named") as team:
            assert team.exec("a", "cat note").stdout == b"saved\\n"
        with bulkhead.up("{name: closed, agents: [a]}") as team:
            team.close()
        with bulkhead.up("{name: removed, agents: [a]}") as team:
            team.remove()
        bulkhead.up("{name: left, agents: [a]}", sandbox="local")
        with bulkhead.connect("left"):
            pass
    """
    said = start_on_host(bulkhead, script).wait().err
    assert "bulkhead rm failed" in said and "is no sandbox" in said
    stopped = dict.fromkeys(["failed", "kept", "named"], "stopped")
    assert states(bulkhead) == stopped | {"left": "running"}


def test_ctrl_c_in_an_ask_stops_the_session(bulkhead):
    script = """
        import bulkhead
        with bulkhead.up("{name: team, agents: [a]}") as team:
            print("up")
            team.ask("a")
    """
    host = start_on_host(bulkhead, script)
    host.expect("up")
    operator = bulkhead.control(session="team")
    eventually(lambda: operator.call("ps")["sessions"][0]["agents"][0]["mail"], "the request")
    host.interrupt()
    assert "KeyboardInterrupt" in host.wait(code=None).err
    assert states(bulkhead) == {"team": "stopped"}


def test_exec_events_and_logs(bulkhead):
    script = """
        import agentlink, asyncio, bulkhead, os

        async def collect(items):
            return [item async for item in items]

        async def main():
            topology = {"agents": {"a": {"run": "echo out; echo err >&2; agentlink serve -- cat"}}}
            async with await bulkhead.up_async(topology) as team:
                events = asyncio.create_task(collect(team.events(follow=True)))
                logs = asyncio.create_task(collect(team.logs(follow=True)))
                data = os.urandom(3 << 20)
                done = await team.exec("a", "cat; echo oh >&2; exit 3", stdin=data)
                assert (done.returncode, done.stdout == data, done.stderr) == (3, True, b"oh\\n")
                assert (await team.exec("a", ["true"], stdin=data)).returncode == 0
                with raises(agentlink.TimedOutError, "killed"):
                    await team.exec("a", "sleep 600", timeout=0.01)

                # The command holds a lock, which comes free once cancelling has ended it.
                script = "flock lock sh -c 'agentlink send operator; sleep 600'"
                task = asyncio.create_task(team.exec("a", script))
                await team.ack(await team.recv())
                task.cancel()
                await team.exec("a", "flock lock true")

                await team.restart("a", fresh=True)
                await team.exec("a", "test ! -e lock")
                await team.pause("a")
                assert (await team.ps())["agents"][0]["state"] == "paused"
                await team.resume()
                assert await team.fork(snapshot=await team.snapshot(), name="copy") == "copy"
                async with await bulkhead.up_async(name="copy") as copy:
                    assert (await copy.ask("a", "hi")).ok
                reply = await team.ask("a", "hi")
                await team.down()
                assert any(e["event"] == "sent" and e["id"] == reply.id for e in await events)
                assert await events == await collect(team.events())
                printed = {(output.stream, output.data) for output in await logs}
                assert printed >= {("stdout", b"out\\n"), ("stderr", b"err\\n")}
                with raises(agentlink.StoppedError):
                    await team.ask("a")

        asyncio.run(main(), debug=False)
    """
    [kept] = start_on_host(bulkhead, script).wait().err.splitlines()
    assert "topology is stopped and kept, for its unsaved work (1 snapshot)" in kept


def test_a_team_starts_a_broker_in_a_home_with_a_long_path(bulkhead):
    bulkhead.env["BULKHEAD_HOME"] = str(bulkhead.root / ("long" * 40))
    script = """
        import bulkhead, subprocess
        with bulkhead.up("agents: {a: {run: agentlink serve -- cat}}") as team:
            assert team.ask("a", "one").body == "one"
            subprocess.run(["bulkhead", "shutdown", "--leave-running"], check=True)
            assert team.ask("a", "two").body == "two"
    """
    start_on_host(bulkhead, script).wait()


def test_a_broker_of_another_version_works_or_is_named(bulkhead):
    """The stand-in adds keys to a real broker's answers, and does not know `template`."""
    bulkhead.up("agents: {a: {run: agentlink serve -- cat}}")
    script = """
        import agentlink, bulkhead, msgpack, os, threading, zmq

        def grown(value):
            if isinstance(value, list):
                return [grown(item) for item in value]
            if isinstance(value, dict):
                return {key: grown(item) for key, item in value.items()} | {"novelty": 1}
            return value

        def stand_in():
            while True:
                peer, frame = front.recv_multipart()
                call = msgpack.unpackb(frame)
                if "template" in call:
                    call["tem plate"] = call.pop("template")
                back.send(msgpack.packb(call))
                answer = grown(msgpack.unpackb(back.recv()))
                if "version" in answer:
                    answer["version"] = "0.0.7"
                if call["op"] == "cancel":
                    answer["error"] = {"code": "novel", "message": "a new kind of refusal"}
                front.send_multipart([peer, msgpack.packb(answer)])

        context = zmq.Context()
        front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
        back.connect(f"ipc://{os.environ['BULKHEAD_HOME']}/control.sock")
        front.bind("ipc://control.sock")
        threading.Thread(target=stand_in, daemon=True).start()

        os.environ["BULKHEAD_HOME"] = "."
        with bulkhead.connect("team") as team:
            assert team.ask("a", "hi").body == "hi"
            assert team.whoami().name == "operator"
            with raises(agentlink.Error, "a new kind of refusal") as caught:
                team.cancel("m9-999")
            assert caught[0].code == "novel"
            with raises(agentlink.UnsupportedError, "tem plate") as caught:
                team.ask("a", template="big")
            print(caught[0])
            with raises(agentlink.UnsupportedError, "0.0.7"):
                team.call("teleport")
        os._exit(0)
    """
    version = bulkhead.run("status", "--json").json()["version"]
    said = start_on_host(bulkhead, script).wait().out
    assert f"This Python client is version {version}, and the broker is version 0.0.7" in said


def test_both_flavours_have_the_same_methods(bulkhead):
    script = """
        import agentlink, bulkhead
        def public(kind):
            return {name for name in dir(kind) if not name.startswith("_")}
        assert public(agentlink.Agent) == public(agentlink.AsyncAgent)
        assert public(bulkhead.Team) == public(bulkhead.AsyncTeam)
    """
    start_on_host(bulkhead, script).wait()


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_it_installs_from_a_wheel_and_from_a_git_url(bulkhead, tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(PYTHON_PACKAGES, clone / PYTHON_PACKAGES.relative_to(REPOSITORY))
    shutil.copy(REPOSITORY / ".gitignore", clone)
    env = bulkhead.env | {"PYTHONPATH": str(pypi_packages("hatchling==1.27.0"))}

    def run(*argv):
        subprocess.run(argv, cwd=clone, env=env, check=True)

    def pip(command, *words):
        run(
            sys.executable, "-m", "pip", command, "-q", "--no-index", "--no-build-isolation", *words
        )

    run("git", "init", "-q")
    run("git", "add", ".")
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm.")
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, "./agentlink/python")
    [wheel] = tmp_path.glob("*-py3-none-any.whl")
    sources = {"wheel": wheel, "git": f"git+file://{clone}#subdirectory=agentlink/python"}
    for name, source in sources.items():
        pip("install", "--no-deps", "--no-compile", "--target", tmp_path / name, source)
    shutil.rmtree(clone)

    script = (
        "import bulkhead\n"
        "with bulkhead.up('agents: {a: {run: agentlink serve -- cat}}') as team:\n"
        "    print(team.ask('a', bulkhead.__file__).body)"
    )
    for name in sources:
        site = tmp_path / name
        assert len(list(site.glob("*/py.typed"))) == 2
        printed = bulkhead.spawn(PYTHON, "-c", script, env={"PYTHONPATH": str(site)}).wait().out
        assert printed == f"{site}/bulkhead/__init__.py\n"
