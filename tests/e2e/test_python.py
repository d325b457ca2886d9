"""`import agentlink` in real sandboxes. test_conformance.py has the plain use of each call."""

import subprocess
import sys
import zipfile
from io import BytesIO

import pytest

from harness import eventually
from harness.drivers import PYTHON_PACKAGES
from harness.python import PYTHON, program, start_on_host

each_transport = pytest.mark.parametrize("options", [[], ["-S"]], ids=["pyzmq", "stdlib"])

ALONE = """
    agents: {a: {}}
    queues: [jobs]
    boards: [plan]
    links: [a -> jobs -> a, a -> plan]
"""


def run_inside(team, script, *options):
    finished = team.exec("a", *program(script, *options))
    assert finished.err == ""
    return finished.out


@pytest.mark.each_user
def test_any_python_imports_it_with_no_set_up(bulkhead):
    team = bulkhead.up("""
        templates: {made: {from: host, setup: [python3 -m venv --without-pip /opt/venv]}}
        agents:
          plain: {env: {PYTHONPATH: /mine}}
          venv: {template: made}
          unboxed: {sandbox: local}
    """)
    script = (
        "import agentlink, os, sys; name = agentlink.Agent().whoami().name;"
        "print(name, 'zmq' in sys.modules, 'msgpack' in sys.modules, '/mine' in sys.path)"
    )
    assert team.exec("plain", PYTHON, "-c", script).out == "plain True True True\n"
    assert team.exec("venv", "/opt/venv/bin/python", "-c", script).out == "venv False False False\n"
    assert team.exec("unboxed", PYTHON, "-c", script).out == "unboxed True True False\n"

    carried = zipfile.ZipFile(BytesIO(team.sh("venv", 'cat "$PYTHONPATH"').stdout))
    assert {name: carried.read(name) for name in carried.namelist()} == {
        f"agentlink/{path.name}": path.read_bytes()
        for path in PYTHON_PACKAGES.glob("agentlink/*.py")
    }


def test_outside_a_sandbox_it_says_what_to_use(bulkhead):
    script = """
        import agentlink
        with raises(agentlink.UnavailableError, "bulkhead.up"):
            agentlink.Agent()
    """
    start_on_host(bulkhead, script).wait()


def test_the_stand_by_codec_agrees_with_msgpack(bulkhead):
    script = """
        import msgpack
        from agentlink._stdlib_msgpack import packb, unpackb

        widths = (0, 4, 5, 7, 8, 15, 16, 31, 32, 63)
        edges = [2**bits + step for bits in widths for step in (-1, 0, 1)]
        sizes = [edge for edge in edges if edge < 70000]
        values = [None, True, False, 0.1, -0.0, float("inf"), 2**64 - 1, "é🙂", (1, [{}])]
        values += edges + [-edge for edge in edges[:-1]]
        for size in sizes:
            values += ["x" * size, b"x" * size, [0] * size, {str(n): n for n in range(size)}]
        for value in values:
            packed = msgpack.packb(value)
            assert packb(value) == packed and repr(unpackb(packed)) == repr(msgpack.unpackb(packed))
        assert unpackb(msgpack.packb(1.5, use_single_float=True)) == 1.5
    """
    start_on_host(bulkhead, script).wait()


@each_transport
def test_a_bad_body_is_refused_and_costs_no_hold(bulkhead, options):
    script = """
        import agentlink, os
        agent = agentlink.Agent()
        sent = agent.send("jobs", os.urandom(1 << 20))
        held = agent.recv(timeout=1e300)
        assert len(held.body) == 1 << 20
        loop = []
        loop.append(loop)
        for body in (object(), {1, 2}, 2**64, "\\ud800", {1: "key"}, loop):
            with raises(agentlink.InvalidError):
                agent.send("jobs", body)
        for size in ((1 << 20) + 1, 5 << 20):
            with raises(agentlink.TooLargeError, "attach"):
                agent.send("jobs", bytes(size))
        with raises(agentlink.InvalidError, "absent"):
            agent.send("jobs", attach="absent")
        assert (agent.status(sent).state, agent.status(sent).attempt) == ("held", 1)

        if os.fork() == 0:
            with raises(agentlink.InvalidError, "fork"):
                agent.whoami()
            agent.close()
            os._exit(0)
        assert os.wait()[1] == 0 and agent.status(sent).state == "held"

        with agent.lock("plan", "door"):
            agent.close()
        with raises(agentlink.UnavailableError, "closed"):
            agent.whoami()
        assert agentlink.Agent().recv(timeout=0).attempt == 2
    """
    run_inside(bulkhead.up(ALONE), script, "-W", "ignore::DeprecationWarning", *options)


def test_threads_share_a_client_and_its_locks_exclude_them(bulkhead):
    bulkhead.config({"limits": {"remembered_calls": 60}})
    script = """
        import agentlink
        from concurrent.futures import ThreadPoolExecutor
        agent = agentlink.Agent()
        agent.board_set("plan", "count", 0)

        def count(_):
            with agent.lock("plan", "count"):
                agent.board_set("plan", "count", agent.board_get("plan", "count").value + 1)

        with ThreadPoolExecutor(5) as threads:
            # A call that waits meanwhile must not make the broker remember all the others.
            waiting = threads.submit(agent.recv)
            list(threads.map(count, range(100)))
            agent.send("jobs", agent.board_get("plan", "count").value)
            print(waiting.result().body)
    """
    assert run_inside(bulkhead.up(ALONE + "    durability: process"), script) == "100\n"


def test_a_cancelled_wait_takes_nothing(bulkhead):
    script = """
        import agentlink, asyncio, signal

        async def give_up(call):
            task = asyncio.create_task(call)
            await asyncio.sleep(0)
            await agent.whoami()  # So the broker has the call.
            task.cancel()
            await asyncio.wait([task])

        async def main():
            for _ in range(3):
                await give_up(agent.recv())
            await agent.send("jobs")
            assert (await agent.recv(timeout=0)).attempt == 1

            async with agent.lock("plan", "door"):
                await give_up(agent.lock("plan", "door").__aenter__())
            leaving = agent.lock("plan", "door", timeout=0)
            await leaving.__aenter__()
            task = asyncio.create_task(leaving.__aexit__(None, None, None))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            with raises(KeyError):
                async with agent.lock("plan", "door", timeout=0):
                    raise KeyError
            async with agent.lock("plan", "door", timeout=0):
                pass

        agent = agentlink.AsyncAgent()
        asyncio.run(main(), debug=False)

        blocking = agentlink.Agent()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            blocking.recv()
        blocking.send("jobs")
        assert blocking.recv(timeout=0).attempt == 1
    """
    run_inside(bulkhead.up(ALONE), script)


def test_long_answers_come_whole(bulkhead):
    script = """
        import agentlink
        agent = agentlink.Agent()
        big = "x" * 600_000
        ids = [agent.ask_detached("jobs", n) for n in range(5)]
        for n in range(5):
            request = agent.recv()
            agent.stream(request, big)
            agent.reply(request, [n, big])
            agent.board_set("plan", f"key{n}", big)
        assert [reply.body[0] for reply in agent.wait(ids[::-1])] == [4, 3, 2, 1, 0]
        assert sorted(reply.id for reply in agent.as_completed(ids)) == sorted(ids)
        assert b"".join(agent.follow(ids[0])).decode() == big
        assert len(agent.board_list("plan")) == 5

        changes = agent.board_watch("plan", timeout=0)
        assert [next(changes).key for _ in range(5)] == [f"key{n}" for n in range(5)]
        agent.board_delete("plan", "key0")
        assert next(changes).deleted
        with raises(agentlink.TimedOutError):
            next(changes)
    """
    run_inside(bulkhead.up(ALONE), script)


@each_transport
def test_nothing_is_lost_or_doubled_while_brokers_are_killed(bulkhead, options):
    script = """
        import agentlink, itertools
        from concurrent.futures import ThreadPoolExecutor
        agent = agentlink.Agent()

        def work(name):
            for n in itertools.count():
                agent.send("jobs", [name, n])
                message = agent.recv()
                assert message.attempt == 1
                agent.step(agentlink.Step().ack(message).board_set("plan", name, n, if_version=n))
                if agent.board_get("plan", "stop"):
                    return

        with ThreadPoolExecutor() as threads:
            list(threads.map(work, "xyz"))
        with raises(agentlink.TimedOutError):
            agent.recv(timeout=0)
    """
    team = bulkhead.up(
        {
            "agents": {"a": {"run": program(script, *options)}},
            "queues": ["jobs"],
            "boards": ["plan"],
            "links": ["a -> jobs -> a", "a -> plan"],
        }
    )
    for _ in range(3):
        revision = team.operator().call("board_list", board="plan")["revision"]
        team.run("board watch", "plan", "--after", revision, "--count", 5)
        bulkhead.kill_broker()
    team.run("board set", "plan", "stop")
    eventually(lambda: "exit_code" in team.agent("a"), "the agent to exit")
    assert team.agent("a")["exit_code"] == 0, team.run("logs").out


def test_a_timeout_passes_while_the_broker_is_away(bulkhead):
    script = """
        import agentlink
        with raises(agentlink.TimedOutError, "nothing was done"):
            agentlink.Agent().send("b", timeout=0.01)
    """
    start_on_host(bulkhead, script, AGENTLINK_ENDPOINT=f"ipc://{bulkhead.work}/nobody").wait()


HANDLER = """
    import agentlink, pathlib, sys

    @agentlink.serve
    {kind} work(message):
        match message.body:
            case "raise":
                raise KeyError("no such thing")
            case "retry" if message.attempt == 1:
                raise agentlink.RetryError("not yet")
            case "unsendable":
                return object()
            case "absent":
                return agentlink.Answer(attach="absent")
            case "partly":
                pathlib.Path("tool").write_text("#!/bin/sh")
                pathlib.Path("tool").chmod(0o755)
                return agentlink.Answer("half", attach=["tool"], error="stuck")
            case "nothing":
                return None
        return message.attempt
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_no_message_ends_a_served_function(bulkhead, kind):
    bulkhead.up(
        {
            "agents": {"worker": {"run": program(HANDLER.format(kind=kind))}},
            "queues": {"jobs": {"backoff": "1ms", "attempts": 2}},
            "links": ["jobs -> worker"],
        }
    )
    script = """
        import agentlink, bulkhead, os
        team = bulkhead.connect("team")
        with raises(agentlink.RequestError, "KeyError: 'no such thing'"):
            team.ask("jobs", "raise")
        for body in ("unsendable", "absent"):
            with raises(agentlink.RequestError, "its result was refused"):
                team.ask("jobs", body)
        assert team.ask("jobs", "retry").body == 2
        assert team.ask("jobs", "nothing").body == ""
        reply = team.ask("jobs", "partly", check=False)
        assert (reply.ok, reply.body, reply.error) == (False, "half", "stuck")
        assert os.access(team.fetch(reply, "out")[0], os.X_OK)

        good, bad = team.send("jobs"), team.send("jobs", "raise")
        while not (letters := team.dead_letters()):
            team.ask("jobs")
        assert [(letter["id"], letter["attempt"]) for letter in letters] == [(bad, 2)]
        assert team.status(good).state == "done"
        team.drop_dead(bad)
        assert team.dead_letters() == []
        assert b"Traceback" in b"".join(piece.data for piece in team.logs("worker"))
        assert team.ps()["agents"][0]["lives"] == 1
    """
    start_on_host(bulkhead, script).wait()


def test_served_functions_chain_and_work_side_by_side(bulkhead):
    first = """
        import agentlink, threading
        together = threading.Barrier(3)
        agent = agentlink.Agent()

        @agentlink.serve(to="second", concurrency=3)
        def meet(message):
            together.wait()
            agent.send("operator", message.id)
            return message.body + 1
    """
    second = """
        import agentlink, asyncio
        arrived = []
        together = asyncio.Event()

        @agentlink.serve(concurrency=3)
        async def meet(message):
            arrived.append(message)
            if len(arrived) == 3:
                together.set()
            await together.wait()
            return message.body * 10
    """
    team = bulkhead.up(
        {
            "agents": {"first": {"run": program(first)}, "second": {"run": program(second)}},
            "links": ["first -> second"],
        }
    )
    operator = team.operator()
    calls = [operator.start("ask", to="first", body=n) for n in range(3)]
    assert [operator.answer(call)["reply"]["body"] for call in calls] == [10, 20, 30]
    mail = operator.call("recv", max=3)["messages"]
    assert [message["cause"] for message in mail] == [message["body"] for message in mail]


def test_a_fresh_agent_serves_one_message_a_life(bulkhead):
    script = """
        import agentlink
        seen = []

        @agentlink.serve
        def work(message):
            seen.append(message.body)
            return seen
    """
    operator = bulkhead.up({"agents": {"once": {"run": program(script), "fresh": True}}}).operator()
    calls = [operator.start("ask", to="once", body=n) for n in range(2)]
    assert [operator.answer(call)["reply"]["body"] for call in calls] == [[0], [1]]


def test_async_work_is_renewed_and_cancelled_with_its_message(bulkhead):
    script = """
        import agentlink, asyncio
        agent = agentlink.AsyncAgent()

        @agentlink.serve
        async def work(message):
            if message.body == "quick":
                return "next"
            await agent.send("operator", message.attempt)
            with contextlib.suppress(agentlink.TimedOutError):
                await agent.watch_hold(message, timeout=1.25 * message.lease_ms / 1000)
            await agent.send("operator", "outlasted")
            await asyncio.Event().wait()
    """
    team = bulkhead.up(
        {
            "agents": {"worker": {"run": program(script)}},
            "queues": {"jobs": {"lease": "2s"}},
            "links": ["jobs -> worker"],
        }
    )
    operator = team.operator()
    job = operator.call("send", to="jobs")["message"]
    assert [operator.call("recv")["messages"][0]["body"] for _ in range(2)] == [1, "outlasted"]
    status = operator.call("status", message=job)
    assert (status["state"], status["attempt"]) == ("held", 1)
    operator.call("cancel", message=job)
    assert operator.call("ask", to="jobs", body="quick")["reply"]["body"] == "next"


def test_work_that_outlasts_its_timeout_does_not_settle_the_next_attempt(bulkhead):
    script = """
        import agentlink, threading
        again, moved_on = threading.Event(), threading.Event()
        agent = agentlink.Agent()

        @agentlink.serve(to="operator", concurrency=2)
        def work(message):
            if message.body == "last":  # Only the first attempt's worker is free for this.
                moved_on.set()
            elif message.attempt == 1:
                again.wait()
                return "stale"
            elif not again.is_set():
                agent.send("jobs", "last")
                again.set()
                moved_on.wait()
            return message.body
    """
    team = bulkhead.up(
        {
            "agents": {"worker": {"run": program(script), "message_timeout": "1s"}},
            "queues": {"jobs": {"attempts": 20, "backoff": "1ms"}},
            "links": ["worker -> jobs -> worker"],
        }
    )
    operator = team.operator()
    operator.call("send", to="jobs", body="first")
    assert {operator.call("recv")["messages"][0]["body"] for _ in range(2)} == {"first", "last"}


def test_a_step_attaches_what_is_stored_and_refuses_a_path(bulkhead):
    script = """
        import agentlink, pathlib
        agent, note = agentlink.Agent(), pathlib.Path("note")
        note.touch()
        for attach in (note, "note", ["note"]):
            with raises(agentlink.InvalidError, "`put`"):
                agentlink.Step().send("jobs", attach=attach)
        agent.step(agentlink.Step().send("jobs", attach=agent.put(note)))
        assert agent.recv().artifacts[0].name == "note"
    """
    run_inside(bulkhead.up(ALONE), script)


def test_a_reply_can_be_built_by_position():
    code = "import agentlink as a; r = a.Reply('m', 'b', '', (), False, 'exit', 'why', 3, 9); "
    code += "print(r.error, r.exit_code, r.signal)"
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=PYTHON_PACKAGES)
    assert printed == b"why 3 9\n"
