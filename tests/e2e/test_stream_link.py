"""Remote lives, over streams that are cut, stalled and slowed."""

import contextlib
import os
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import BIN, Bulkhead, Session, eventually
from harness.lives import until_state
from harness.network import DOWN, UP, Network
from harness.origins import Origin

# Long enough that no slow machine ends a life by it.
PATIENT = "10m"


@pytest.fixture
def network(bulkhead: Bulkhead) -> Iterator[Network]:
    with contextlib.closing(Network(bulkhead)) as made:
        yield made
        made.rate = None
        made.hold()
        for mark in made.folder.glob("*/out-of-reach"):
            mark.unlink()
        bulkhead.run("shutdown", code=None)


def up(bulkhead: Bulkhead, network: Network, agent: dict[str, Any], **rest: Any) -> Session:
    far = {"sandbox": network.sandbox(grace=PATIENT)} | agent
    return bulkhead.up({"agents": {"far": far}, **rest}, "--name", "team")


def workspace(session: Session, network: Network) -> Path:
    """The box's own, which a test reaches without the link."""
    return Path(session.sh("far", "pwd").out.strip()).relative_to(network.folder)


def printed(session: Session) -> list[str]:
    return [line.removeprefix("far | ") for line in session.run("logs", "far").out.splitlines()]


def test_cuts_lose_and_repeat_nothing(bulkhead: Bulkhead, network: Network) -> None:
    bulkhead.write(
        "count.py",
        """
        import agentlink

        with agentlink.Agent() as me:
            me.ack(me.recv())
            for first in range(1, 10_001, 25):
                step = agentlink.Step()
                for number in range(first, first + 25):
                    print(number)
                    step.send("operator", number)
                me.step(step)
        """,
    )
    content = random.Random(1).randbytes(400_000)
    served = bulkhead.write("served/file", content).parent
    with contextlib.closing(Origin("127.0.0.1", served, None)) as origin:
        session = up(
            bulkhead,
            network,
            {"run": "python3 count.py; sleep 999", "files": ["count.py"]},
            services={"files": {"url": origin.url, "url_env": "FILES"}},
            links=["far -> files"],
            durability="process",
        )
        session.sh("far", "true")
        cuts = random.Random(2)
        network.cut_after([cuts.randrange(1, 20_000) for _ in range(20)])
        session.run("send", "far")
        operator = session.operator()
        numbers: list[int] = []
        while len(numbers) < 10_000:
            messages = operator.call("recv", max=64)["messages"]
            numbers += [message["body"] for message in messages]
            operator.call("ack", messages=[message["id"] for message in messages])
        assert numbers == list(range(1, 10_001))
        assert network.cuts == 20

        # So do a command, and a connection to a service.
        network.cut_after([cuts.randrange(1, 100_000) for _ in range(10)])
        fetched = session.sh("far", 'cat; curl -sf "$FILES/file"', stdin=content)
        assert fetched.stdout == content * 2
        assert network.cuts == 30
    eventually(lambda: "10000" in printed(session))
    assert printed(session) == [str(number) for number in numbers]


def test_a_message_takes_one_trip_each_way(bulkhead: Bulkhead, network: Network) -> None:
    session = up(bulkhead, network, {})
    files = network.folder / workspace(session, network)
    script = "echo ready; until [ -e go ]; do sleep 0.01; done; agentlink send operator hi; >sent"
    sender = session.start_sh("far", script)
    sender.expect("ready")
    network.hold(DOWN)
    (files / "go").touch()
    assert session.run("recv").out.strip() == "hi"
    assert not (files / "sent").exists()
    network.hold(UP)
    eventually((files / "sent").exists, "the send to be answered")


def test_an_artifact_holds_up_no_message(bulkhead: Bulkhead, network: Network) -> None:
    size = 20 << 20
    session = up(bulkhead, network, {"run": "agentlink serve -- cat"})
    session.sh("far", f"head -c {size} /dev/zero >../large; agentlink put ../large >../ref")
    network.rate = 100_000  # So that either way takes over three minutes.
    network.cut_after([1])  # A new stream has not yet been found to be fast.
    before = dict(network.carried)
    copies = [
        session.start_sh("far", "echo >>../large; agentlink put ../large"),
        session.start_sh("far", "agentlink get $(cat ../ref) ../copy"),
    ]
    eventually(lambda: all(network.carried[way] > before[way] + 50_000 for way in (UP, DOWN)))
    for number in range(2):
        assert session.run("ask", "far", number).out.strip() == str(number)
    assert all(copy.running for copy in copies)


def test_a_job_moves_on_from_a_worker_that_is_cut_off(bulkhead: Bulkhead, network: Network) -> None:
    work = "touch took; until [ -e go ]; do sleep 0.01; done; basename $(dirname $PWD); touch done"
    sandbox = network.sandbox(grace="5s")
    agent = {"run": ["agentlink", "serve", "--", "sh", "-c", work], "sandbox": sandbox}
    session = up(bulkhead, network, agent | {"restart": "always"})
    asking = session.start("ask", "far")
    first = eventually(lambda: next(network.folder.glob("*/workspace/took"), None)).parents[1]
    (first / "out-of-reach").touch()
    network.hold(first.name)

    def taken_elsewhere() -> Path | None:
        took = network.folder.glob("*/workspace/took")
        return next((path.parents[1] for path in took if first not in path.parents), None)

    second = eventually(taken_elsewhere, "the job to move on")
    assert "it was cut off for 5s (its sandbox's `grace`)" in session.run("trace").out

    # The first worker still runs, and answers first.
    network.hold()
    (first / "workspace/go").touch()
    eventually((first / "workspace/done").exists)
    (first / "out-of-reach").unlink()
    (second / "workspace/go").touch()
    assert asking.wait().out.strip() == second.name
    session.run("down")
    assert network.boxes() == []


def test_a_stream_that_falls_silent_is_replaced(bulkhead: Bulkhead, network: Network) -> None:
    session = up(bulkhead, network, {"sandbox": network.sandbox(grace="9s")})
    command = session.start_sh("far", "echo ready; cat", stdin=None)
    command.expect("ready")
    network.stall()
    assert command.process.stdin
    command.process.stdin.write(b"still there")
    command.process.stdin.close()
    assert command.wait().out == "ready\nstill there"


def test_holds_outlast_a_broker_and_end_with_their_process(
    bulkhead: Bulkhead, network: Network
) -> None:
    bulkhead.write(
        "hold.py",
        """
        import os, signal, agentlink

        me = agentlink.Agent()
        me.recv()
        print(os.getpid())
        os.kill(os.getpid(), signal.SIGSTOP)  # So that it cannot connect again.
        """,
    )
    session = up(bulkhead, network, {"files": ["hold.py"], "run": "python3 hold.py; sleep 999"})
    session.run("send", "far", "job")
    holder = int(eventually(lambda: printed(session))[0])
    eventually(lambda: ") T " in Path(f"/proc/{holder}/stat").read_text())
    bulkhead.kill_broker()

    session.agentlink("far", "recv", "--timeout", "300ms", code=4)
    session.sh("far", f"kill -9 {holder}")
    again = session.agentlink("far", "recv", "--json").json()
    assert (again["body"], again["attempt"]) == ("job", 2)
    assert len(network.boxes()) == 1


def test_a_volume_outlasts_its_boxes(bulkhead: Bulkhead, network: Network) -> None:
    bulkhead.write("project/src/kept.c", "kept")
    bulkhead.write("project/src/removed.c", "removed")
    bulkhead.write("run.sh", "seeded", mode=0o755)
    agent = {"workspace": {"from": "project"}, "files": ["run.sh"], "limits": {"disk": "1MiB"}}
    session = up(bulkhead, network, agent)
    session.sh(
        "far",
        """
        test -x run.sh; python3 -c 'import agentlink'
        rm src/removed.c; echo edited >run.sh; ln -s /etc/passwd link; mkfifo fifo
        echo key >~/key; touch -d @1000000 ~/key; chmod 600 ~/key
        """,
    )
    session.run("down")
    assert network.boxes() == []

    look = "find . | sort | xargs; cat run.sh ~/key; readlink link; stat -c '%a %Y' ~/key"
    seen = ". ./link ./run.sh ./src ./src/kept.c\nedited\nkey\n/etc/passwd\n600 1000000\n"
    assert session.sh("far", look).out == seen  # In a box of its own, since it is stopped.

    # What is too large does not come back, and what was there before is whole.
    up(bulkhead, network, agent)
    session.sh("far", "rm run.sh; head -c 2000000 /dev/zero >~/large")
    session.run("down")
    assert "the changes to its files were not kept: they take more" in session.run("logs").out

    up(bulkhead, network, agent | {"sandbox": "bubblewrap"})
    assert session.sh("far", look).out == seen


def test_an_ending_and_its_files_wait_for_the_next_broker(
    bulkhead: Bulkhead, network: Network
) -> None:
    script = "until [ -e go ]; do sleep 0.01; done; head -c 9000000 /dev/zero >made; exit 3"
    session = up(bulkhead, network, {"run": script})
    files = network.folder / workspace(session, network)
    network.rate = 100_000
    (files / "go").touch()
    eventually(lambda: next(bulkhead.home.glob("sessions/*/lives/*/fetched/workspace/made"), None))
    bulkhead.kill_broker()
    network.rate = None
    until_state(session, "far", "exited")
    assert "exited with code 3" in session.run("trace").out
    assert session.sh("far", "wc -c <made").out.strip() == "9000000"


def test_a_box_that_no_broker_reaches_ends_itself(tmp_path: Path) -> None:
    def agentlink(*words: str) -> "subprocess.CompletedProcess[str]":
        argv = [BIN / "agentlink", *words]
        return subprocess.run(argv, input="", capture_output=True, text=True, timeout=60)

    run = os.fspath(tmp_path / "run")
    assert agentlink("box", run, "--lifetime", "0.2").returncode == 0
    gone = agentlink("attach", run)
    assert (gone.returncode, "no `agentlink box`" in gone.stderr) == (69, True)
    assert agentlink("box", run, "--lifetime", "soon").returncode == 2
