"""`sandbox: external`: agents that join over TCP, with a stock DEALER or `bulkhead join`."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket

import msgpack
import pytest
import zmq

from harness import PATIENCE, REPOSITORY, Session, eventually
from harness.processes import peak_memory

NUMBERS = itertools.count(1)


def outside(**options):
    """At a loopback address of its own, so that no other test takes its port."""
    host = f"127.{os.getpid() % 200 + 20}.{os.getpid() // 200 % 250}.{next(NUMBERS)}"
    with socket.create_server((host, 0)) as probe:
        return {"kind": "external", "listen": f"{host}:{probe.getsockname()[1]}", **options}


def invite(team, agent, *args):
    printed = team.run("invite", agent, *args)
    team.bulkhead.write(f"{agent}.json", printed.out)
    return printed.json()


def join(bulkhead, agent, script):
    return bulkhead.start("join", f"{agent}.json", "--", "sh", "-ec", script)


@contextlib.contextmanager
def dealer(invitation, routing_id=None):
    with zmq.Context() as context, context.socket(zmq.DEALER) as peer:
        peer.linger = 0
        if routing_id:
            peer.routing_id = routing_id
        peer.curve_serverkey = invitation["server_key"].encode()
        peer.curve_publickey = invitation["public_key"].encode()
        peer.curve_secretkey = invitation["secret_key"].encode()
        peer.connect(invitation["address"])
        yield peer


def call(peer, op, **keys):
    peer.send(msgpack.packb({"id": 1, "op": op, **keys}))
    assert peer.poll(PATIENCE * 1000)
    return msgpack.unpackb(peer.recv())


@pytest.mark.each_user
def test_a_stock_dealer_joins_with_its_key_and_is_held_to_its_links(bulkhead):
    agents = {"guest": {"sandbox": outside()}, "other": {"sandbox": outside()}, "a": {}, "b": {}}
    team = bulkhead.up({"agents": agents, "links": ["guest <-> a"]})
    assert team.agent("guest")["sandbox"] == "external"
    with dealer(invite(team, "guest")) as peer:
        assert call(peer, "whoami")["name"] == "guest"
        assert call(peer, "send", to="a", body="hello")["ok"]
        assert call(peer, "send", to="b", body="hello")["error"]["code"] == "denied"
        assert call(peer, "ps", session=team.name)["error"]["code"] == "unsupported"
        team.agentlink("a", "send", "guest", "held")
        assert call(peer, "recv")["messages"][0]["attempt"] == 1
    assert team.agentlink("a", "recv", "--json").json()["from"] == "guest"
    with dealer(invite(team, "guest"), b"mine") as peer:
        assert call(peer, "recv")["messages"][0]["attempt"] == 2
        with dealer(invite(team, "guest"), b"mine") as successor:
            assert call(successor, "recv")["messages"][0]["attempt"] == 3


def test_no_other_key_opens_it_and_renewing_cuts_off_the_old(bulkhead):
    team = bulkhead.up(
        {"agents": {"guest": {"sandbox": outside()}, "other": {"sandbox": outside()}}}
    )
    own, others = invite(team, "guest"), invite(team, "other")
    stolen = own | {key: others[key] for key in ("public_key", "secret_key")}
    bulkhead.write("stolen.json", json.dumps(stolen))
    assert "refuses the invitation's keys" in join(bulkhead, "stolen", "true").wait(3).err
    with zmq.Context() as context, context.socket(zmq.DEALER) as plain:
        plain.linger = 0
        with plain.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            plain.connect(own["address"])
            plain.send(msgpack.packb({"id": 1, "op": "send", "to": "operator"}))
            assert monitor.poll(PATIENCE * 1000)
            plain.disable_monitor()
    team.run("recv", "--timeout", "0s", code=4)

    old = join(bulkhead, "guest", "agentlink whoami; exec agentlink recv")
    old.expect("guest")
    bulkhead.write("old.json", json.dumps(own))
    assert invite(team, "guest", "--renew")["secret_key"] != own["secret_key"]
    old.expect("refuses the invitation's keys now")
    assert "refuses" in join(bulkhead, "old", "true").wait(3).err
    assert "guest" in join(bulkhead, "guest", "agentlink whoami; exit 5").wait(5).out

    team.run("export", "team.bulkhead")
    copy = Session(bulkhead, bulkhead.run("import", "team.bulkhead").out.strip())
    assert invite(copy, "other")["secret_key"] != others["secret_key"]


def test_work_in_hand_outlasts_a_broker_crash(bulkhead):
    team = bulkhead.up({"agents": {"guest": {"sandbox": outside(), "attempts": 1}}})
    invite(team, "guest")
    os.mkfifo(bulkhead.work / "go")
    worker = join(bulkhead, "guest", "exec agentlink serve -- sh -c 'echo begun >&2; cat go -'")
    asking = team.start("ask", "guest", "it")
    worker.expect("begun")
    bulkhead.kill_broker()
    team.run("ps")
    (bulkhead.work / "go").write_text("did ")
    assert asking.wait().out == "did it"
    assert team.agent("guest")["lives"] == 1


def test_a_partitioned_worker_loses_its_job_after_the_grace(bulkhead):
    agents = {"guest": {"sandbox": outside(grace="1s")}, "spare": {}}
    links = ["jobs -> guest", "jobs -> spare"]
    team = bulkhead.up({"agents": agents, "queues": ["jobs"], "links": links})
    invite(team, "guest")
    os.mkfifo(bulkhead.work / "go")
    job = team.run("ask", "jobs", "work", "--detach").out.strip()
    worker = join(bulkhead, "guest", f"agentlink recv; cat go; agentlink reply {job} late")
    eventually(lambda: "work" in worker.out and team.agent("guest")["held"] == 1)
    worker.process.send_signal(signal.SIGSTOP)
    try:
        assert team.agentlink("spare", "recv", "--json").json()["attempt"] == 2
    finally:
        worker.process.send_signal(signal.SIGCONT)
    (bulkhead.work / "go").write_text("")
    assert "not_held" in worker.wait(1).err
    team.agentlink("spare", "reply", job, "in time")
    assert team.run("wait", job).out == "in time"


def test_a_message_without_end_costs_the_relay_and_not_the_broker(bulkhead):
    team = bulkhead.up({"agents": {"guest": {"sandbox": outside()}}})
    invitation = invite(team, "guest")

    before = peak_memory(bulkhead.broker_pid())
    with dealer(invitation) as peer, peer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        call(peer, "whoami")
        peer.send_multipart([bytes(1 << 20)] * 400, copy=False)
        assert monitor.poll(PATIENCE * 1000)
        peer.disable_monitor()
    with dealer(invitation) as peer:
        assert call(peer, "whoami")["ok"]
    relays = [pid for pid, words in bulkhead.processes().items() if "/bulkhead-relay 127" in words]
    assert relays
    assert max(peak_memory(pid) for pid in relays) < 300 << 20
    assert peak_memory(bulkhead.broker_pid()) - before < 32 << 20
    assert team.agent("guest")["lives"] == 1


def test_the_review_example_runs_with_an_external_analyst(bulkhead):
    example = bulkhead.work / "topologies/examples/review"
    shutil.copytree(REPOSITORY / "topologies/examples/review", example)
    bulkhead.write("build/bin/review-lead", (bulkhead.bin / "review-lead").read_bytes(), 0o755)
    own = "files: [{from: shellcheck.sh, to: analyse.sh}]"
    text = (example / "review.yaml").read_text()
    assert own in text
    moved = f"run: null\n    sandbox: {json.dumps(outside())}"
    (example / "review.yaml").write_text(text.replace(own, moved))
    bulkhead.write("tree/deploy", "#!/bin/sh\necho $1\n")
    bulkhead.write("tree/large", os.urandom(8 << 20))

    review = bulkhead.start("run", example / "review.yaml", "--attach", "tree", "--out", "out")
    review.expect("started session review")
    invite(Session(bulkhead, "review"), "shellcheck")
    join(bulkhead, "shellcheck", f"exec agentlink serve --cd -- bash {example}/shellcheck.sh")
    review.wait()
    assert "SC2086" in (bulkhead.work / "out/report.md").read_text()


def test_what_it_cannot_have_is_an_error_at_check(bulkhead):
    bulkhead.topology("""
        agents:
          a: {sandbox: {kind: external, listen: "127.0.0.1:7001"}, run: x, replicas: 2}
          b: {sandbox: {kind: external, listen: "127.0.0.1:7001"}, limits: {memory: 1GiB}}
        services: {web: {hosts: example.org}}
        links: [a -> web]
    """)
    problems = bulkhead.run("check", "team.yaml", code=2).err
    for expected in (
        "run: a is external",
        "replicas: a is",
        "limits: b is",
        "no services or ports",
    ):
        assert expected in problems
    assert "a listens on 127.0.0.1:7001 already" in problems
    for sandbox, expected in (
        ("external", "needs an address of its own"),
        ({"kind": "external", "listen": "example.org:1"}, "write an IP address and a port"),
        ([outside(), "bubblewrap"], "cannot be in a list"),
    ):
        bulkhead.topology({"agents": {"a": {"sandbox": sandbox}}})
        assert expected in bulkhead.run("check", "team.yaml", code=2).err

    agents = {"vault": {"labels": ["private"]}, "guest": {"sandbox": outside()}}
    bulkhead.topology({"agents": agents, "links": ["vault -> guest"]})
    leak = bulkhead.run("check", "team.yaml", code=2).err
    assert "way out:   guest itself, which is external" in leak
    assert "put `approve: true` on vault -> guest" in leak


def test_a_port_that_is_taken_is_named(bulkhead):
    sandbox = outside()
    host, port = sandbox["listen"].split(":")
    with socket.create_server((host, int(port))):
        team = bulkhead.up({"agents": {"guest": {"sandbox": sandbox}, "a": {}}})
        eventually(lambda: "Address already in use" in team.run("logs", "guest").out)
    assert "only an agent with `sandbox: external`" in team.run("invite", "a", code=2).err
    bulkhead.write("junk.json", "{}")
    assert "not what `bulkhead invite` prints" in join(bulkhead, "junk", "true").wait(2).err
