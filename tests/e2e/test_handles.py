"""A handle means one session for ever, and a tied session goes with its owner."""

import concurrent.futures
import os
import signal
import socket

from harness import Session, eventually
from harness.python import start_on_host

BOX = "{name: box, agents: {a: {run: agentlink serve -- cat}}}"


def names(bulkhead):
    return [session["name"] for session in bulkhead.run("ps", "--json").json()]


def test_an_id_never_means_a_later_session_of_that_name(bulkhead):
    first = Session(bulkhead, bulkhead.run("up", bulkhead.topology(BOX), "--json").json()["id"])
    assert first.run("ask", "a", "hello").out == "hello"
    bulkhead.kill_broker()
    first.run("down")
    assert bulkhead.run("up", "--name", first.name).out == "box\n"
    first.run("rm")
    second = bulkhead.up(BOX)
    assert second.name == "box" and second.info()["id"] != first.name

    for command in (["ps"], ["down"], ["logs"], ["ask", "a", "hi"], ["exec", "a", "--", "true"]):
        assert "removed, and another now has its name" in first.run(*command, code=1).err
    bulkhead.run("up", "team.yaml", "--name", first.name, code=1)
    first.run("rm")
    assert second.info()["state"] == "running"


def test_a_python_handle_neither_reads_nor_removes_a_later_session(bulkhead):
    script = f"""
        import agentlink, bulkhead, concurrent.futures
        with bulkhead.up("{BOX}") as first, bulkhead.connect("box") as joined:
            first.remove()
            second = bulkhead.up("{BOX}")
            assert (second.name, joined.id) == ("box", first.id)
            open("note", "w").close()
            for stale in first, joined:
                for call in (
                    lambda: stale.exec("a", "true"),
                    lambda: stale.ask("a", "hello"),
                    lambda: stale.put("note"),
                    lambda: list(stale.events()),
                    stale.down,
                ):
                    with raises(agentlink.NotFoundError, "was removed"):
                        call()
                stale.remove()
        assert second.ask("a", "alive").body == "alive"
        second.remove()

        def job(number):
            with bulkhead.up("{BOX}") as team:
                team.exec("a", f"echo {{number}} > mine")
                seen = int(team.exec("a", "cat mine").stdout)
                team.remove()
            return seen

        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert list(pool.map(job, range(24))) == list(range(24))
    """
    start_on_host(bulkhead, script).wait(timeout=150)
    assert names(bulkhead) == []


def test_a_follower_and_a_forward_stay_with_their_session(bulkhead):
    server = "{name: box, agents: {a: {run: 'echo %s; exec python3 -m http.server 8000'}}}"
    first = bulkhead.up(server % "first")
    follower = first.start("logs", "-f")
    follower.expect("first")
    forward = first.start("forward", "a", "0:8000")
    forward.expect("forwarding")
    port = int(forward.out.split(":")[1])
    # Both sleep through the change of session, and wake to a new broker.
    for command in follower, forward:
        os.kill(command.process.pid, signal.SIGSTOP)
    bulkhead.kill_broker()
    first.run("rm")
    bulkhead.up(server % "second").start("logs", "-f").expect("second")
    for command in follower, forward:
        os.kill(command.process.pid, signal.SIGCONT)

    assert "second" not in follower.wait(code=1).out
    assert "was removed" in forward.wait(code=1).err
    with socket.socket() as client:
        assert client.connect_ex(("127.0.0.1", port)) != 0


def test_a_tied_session_goes_with_its_owner_and_not_before(bulkhead):
    script = f"""
        import agentlink, bulkhead, signal
        with raises(agentlink.InvalidError, "keep"):
            bulkhead.up("{BOX}", tied=True, keep=True)
        bulkhead.up("{BOX}", tied=True).close()
        bulkhead.up("{BOX}", name="lasting").close()
        with raises(agentlink.Error, "only a new one can be tied"):
            bulkhead.up("{BOX}", name="lasting", tied=True)
        print("ready")
        signal.pause()
    """
    owner = start_on_host(bulkhead, script)
    owner.expect("ready")
    bulkhead.kill_broker()
    assert bulkhead.run("ask", "box", "a", "still here").out == "still here"
    owner.kill()
    eventually(lambda: names(bulkhead) == ["lasting"], "the tied session to go")


def test_an_owner_that_ends_while_no_broker_runs_is_missed(bulkhead):
    owner = bulkhead.spawn("sleep", "infinity")
    bulkhead.up(BOX, "--tied-to", owner.process.pid)
    bulkhead.run("shutdown", "--leave-running")
    owner.kill()
    eventually(lambda: names(bulkhead) == [], "the tied session to go")
    refused = bulkhead.run("up", "team.yaml", "--tied-to", owner.process.pid, code=2)
    assert "there is no process" in refused.err


def test_a_crash_during_up_leaves_no_folder(bulkhead):
    for number in range(3000):
        bulkhead.write(f"many/{number}", "x")
    broker = bulkhead.broker_pid()
    up = bulkhead.start("up", bulkhead.topology("agents: {a: {files: [many]}}"))
    sessions = bulkhead.home / "sessions"
    eventually(lambda: sessions.exists() and os.listdir(sessions), "the session's folder")
    os.kill(broker, signal.SIGSTOP)
    up.kill()
    os.kill(broker, signal.SIGKILL)
    # The folder of a session that the store has lost is another matter.
    bulkhead.write(sessions / "lost-00000000/volumes/a/workspace/work", "precious")

    for name in names(bulkhead):
        bulkhead.run("rm", name)
    eventually(lambda: os.listdir(sessions) == ["lost-00000000"], "the folder to go")


def test_rm_racing_fork_succeeds(bulkhead):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            parent = bulkhead.up(BOX)
            parent.sh("a", "for n in $(seq 300); do echo d$n/e; done | xargs mkdir -p")
            fork = pool.submit(parent.run, "fork", "--name", "child", "--stopped", code=None)
            eventually(lambda f=fork: f.done() or list(bulkhead.home.glob("sessions/child-*")))
            parent.run("rm")
            fork.result()
            assert bulkhead.run("exec", "child", "a", "--", "ls", "d300").out == "e\n"
            bulkhead.run("rm", "child")
    assert os.listdir(bulkhead.home / "sessions") == []
