"""Kills, power cuts, failing disks and stores of other versions."""

import hashlib
import os
import shutil
import signal
import tarfile

import pytest

from harness import BUILD, REPOSITORY, eventually, is_alive

FAULTY_BROKER = BUILD / "tests/faulty-broker"
PAIR = {"agents": ["a", "b"], "links": ["a -> b"]}


class FaultyBroker:
    def __init__(self, bulkhead):
        # It looks for agentlink beside itself.
        folder = bulkhead.root / "faulty"
        if not folder.exists():
            folder.mkdir()
            for program in (FAULTY_BROKER, bulkhead.bin / "agentlink"):
                shutil.copy(program, folder)
        self.command = bulkhead.spawn(folder / FAULTY_BROKER.name, stdin=None)
        self.command.expect("serves")

    def tell(self, order):
        self.command.process.stdin.write(f"{order}\n".encode())
        self.command.process.stdin.flush()
        self.command.wait() if order == "cut" else self.command.expect(f"did {order}")


def drain(dealer):
    bodies = []
    while messages := dealer.call("recv", max=1000, timeout_ms=0)["messages"]:
        dealer.call("ack", messages=[message["id"] for message in messages])
        bodies += [message["body"] for message in messages]
    return bodies


def digests(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


@pytest.mark.parametrize("durability", ["disk", "process"])
def test_a_pipeline_loses_and_repeats_nothing_while_the_broker_is_killed(bulkhead, durability):
    count = 400
    team = bulkhead.up(
        {
            "durability": durability,
            "agents": {
                "source": {
                    "run": f"for n in $(seq {count}); do "
                    "agentlink send relay $n >/dev/null; echo $n; done"
                },
                "relay": {"run": "agentlink serve --to operator -- cat"},
            },
            "links": ["source -> relay"],
        }
    )
    kills = 0

    def relayed():
        return team.info()["mailboxes"][-1]["mail"]

    while (seen := relayed()) < count:
        eventually(lambda seen=seen: relayed() >= min(seen + 25, count))
        bulkhead.kill_broker()
        kills += 1
    assert kills > 0
    numbers = [str(n) for n in range(1, count + 1)]
    assert drain(team.operator()) == numbers
    assert team.agent("relay")["lives"] == 1
    eventually(lambda: team.agent("source")["state"] == "exited")
    printed = team.run("logs", "source", "--json").json_lines()
    assert "".join(piece["data"] for piece in printed).split() == numbers


def test_one_key_sent_three_times_with_restarts_between_is_one_message(bulkhead):
    team = bulkhead.up(PAIR)
    ids = set()
    for _ in range(3):
        ids.add(team.agentlink("a", "send", "b", "once", "--key", "k").out)
        bulkhead.kill_broker()
    assert len(ids) == 1
    assert team.agent("b")["mail"] == 1


def test_a_hold_outlasts_the_broker_but_not_its_process(bulkhead):
    bulkhead.write(
        "busy.py",
        """
        import msgpack, os, signal, zmq
        dealer = zmq.Context().socket(zmq.DEALER)
        dealer.connect(os.environ["AGENTLINK_ENDPOINT"])
        dealer.send(msgpack.packb({"id": 1, "op": "recv", "client": "busy"}))
        open("pid", "w").write(str(os.getpid()))
        signal.pause()
        """,
    )
    agent = {"run": "python3 busy.py; sleep infinity", "files": ["busy.py"]}
    team = bulkhead.up({"agents": {"a": agent}})
    team.run("send", "a", "job")
    eventually(lambda: team.agent("a")["held"] == 1)
    bulkhead.kill_broker()
    team.agentlink("a", "recv", "--timeout", "200ms", code=4)
    team.sh("a", "kill $(cat pid)")
    assert team.agentlink("a", "recv", "--json").json()["attempt"] == 2


def test_runs_ride_out_a_broker_killed_while_they_start(bulkhead):
    topology = bulkhead.topology({"lead": "a", "agents": {"a": {"run": "agentlink serve -- rev"}}})
    runs = [bulkhead.start("run", topology, f"{n}ab\n") for n in range(6)]
    for _ in range(8):
        bulkhead.kill_broker()
    assert [run.wait().out for run in runs] == [f"ba{n}\n" for n in range(6)]


def test_power_cuts_lose_nothing_that_was_acknowledged(bulkhead):
    broker = FaultyBroker(bulkhead)
    team = bulkhead.up({"agents": ["a"], "queues": ["jobs"], "links": ["jobs -> operator"]})
    acknowledged = {}
    for cut in range(4):
        operator = team.operator()
        calls = {
            operator.start("send", to="jobs", body=f"{cut}.{n}"): f"{cut}.{n}" for n in range(600)
        }
        first = operator.answer(min(calls))
        broker.tell("cut")
        answers = {min(calls): first} | {call: operator.poll(call) for call in list(calls)[1:]}
        operator.close()
        for call, answer in answers.items():
            if answer and answer["ok"]:
                assert acknowledged.setdefault(answer["message"], calls[call]) == calls[call]
        broker = FaultyBroker(bulkhead)
    assert set(acknowledged.values()) <= set(drain(team.operator()))


def test_a_failed_sync_is_refused_and_the_team_goes_on_afterwards(bulkhead):
    broker = FaultyBroker(bulkhead)
    team = bulkhead.up({"agents": {"w": {"run": "agentlink serve -- cat"}}})
    assert team.run("ask", "w", "before").out == "before"
    broker.tell("fail")
    assert "storage" in team.run("send", "operator", "once", "--key", "k", code=1).err
    assert "storage_error" in bulkhead.run("status", "--json").json()
    broker.tell("mend")
    eventually(lambda: team.run("send", "operator", "once", "--key", "k", code=None).code == 0)
    assert team.run("ask", "w", "after").out == "after"
    assert drain(team.operator()) == ["once"]
    assert team.agent("w")["lives"] == 1


@pytest.mark.root
def test_a_full_disk_refuses_writes_and_recovers_once_there_is_room(bulkhead):
    small = bulkhead.root / "small"
    small.mkdir()
    script = f"mount -t tmpfs -o size=48m none {small} && echo mounted && exec sleep infinity"
    holder = bulkhead.spawn("unshare", "--mount", "sh", "-c", script)
    holder.expect("mounted")
    bulkhead.prefix = ["nsenter", f"--mount=/proc/{holder.process.pid}/ns/mnt"]
    bulkhead.env["BULKHEAD_HOME"] = str(small / "home")
    seen = f"/proc/{holder.process.pid}/root{small}"
    try:
        with open(f"{seen}/ballast", "wb") as ballast:
            ballast.write(bytes(28 * 2**20))
        team = bulkhead.up({"agents": {"w": {"run": "agentlink serve -- cat"}}})
        acknowledged = []
        for number in range(100):
            body = b"%d " % number + os.urandom(2**19)
            sent = team.run("send", "operator", "-", "--key", number, stdin=body, code=None)
            if sent.code != 0:
                break
            acknowledged.append(body)
        assert "full" in sent.err
        os.unlink(f"{seen}/ballast")
        eventually(
            lambda: (
                team.run("send", "operator", "-", "--key", number, stdin=body, code=None).code == 0
            )
        )
        assert team.run("ask", "w", "after").out == "after"
        for expected in [*acknowledged, body]:
            assert team.run("recv").stdout == expected
        team.run("recv", "--timeout", "0", code=4)
    finally:
        bulkhead.run("shutdown", code=None)
        bulkhead.prefix = []


def test_a_flipped_bit_in_the_log_is_reported_and_nothing_is_deleted(bulkhead):
    team = bulkhead.up(PAIR)
    for body in ("first", "the-needle", "last"):
        team.run("send", "b", body)
    pid = bulkhead.broker_pid()
    os.kill(pid, signal.SIGTERM)
    eventually(lambda: not is_alive(pid))
    (log,) = (log for log in bulkhead.home.glob("store/*.log") if b"the-needle" in log.read_bytes())
    whole = log.read_bytes()
    log.write_bytes(whole.replace(b"the-needle", b"the-needld"))
    before = digests(bulkhead.home / "store")
    assert log.name in bulkhead.run("ps", code=1).err
    assert digests(bulkhead.home / "store") == before
    log.write_bytes(whole)
    assert team.agent("b")["mail"] == 3


def unpack_released_home(bulkhead):
    with tarfile.open(REPOSITORY / "tests/formats/1.tar.gz") as archive:
        archive.extractall(bulkhead.home)


def test_a_home_of_format_1_opens_whole(bulkhead):
    unpack_released_home(bulkhead)
    (session,) = bulkhead.run("ps", "--json").json()
    assert (session["name"], session["state"], session["dead_letters"]) == ("stored", "stopped", 1)
    logs = bulkhead.run("logs", "stored")
    assert "hello from the past" in logs.out + logs.err
    assert "poison" in bulkhead.run("trace", "stored").out
    bulkhead.run("up", "--name", "stored")
    script = """
        cat notes; agentlink board get plan step; echo
        agentlink recv --into in; echo; cat in/tree/bin/tool; test -x in/tree/bin/tool
        agentlink recv --json | grep -c '"attempt":1'
        agentlink recv --from jobs; echo
        agentlink send operator again --key once >/dev/null
    """
    done = bulkhead.run("exec", "stored", "a", "--", "sh", "-ec", script)
    assert done.out.splitlines() == ["kept", "two", "held", "tool", "1", "job"]
    assert drain(bulkhead.control(session="stored")) == ["keyed"]
    assert bulkhead.run("wait", "stored", "m1-1").out == "answer"


def test_a_newer_format_is_refused_untouched(bulkhead):
    unpack_released_home(bulkhead)
    version = bulkhead.home / "store/FORMAT"
    version.write_text(version.read_text().replace("1", "99"))
    before = digests(bulkhead.home / "store")
    assert "newer" in bulkhead.run("ps", code=1).err
    assert digests(bulkhead.home / "store") == before
