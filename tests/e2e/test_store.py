"""The store under a real broker: a full disk, a flipped bit and a newer format."""

import pytest

from harness import eventually, python

TEAM = """
    agents: {reader: {}}
"""


def files_of(store):
    return {path.name: path.read_bytes() for path in store.iterdir() if path.name != "RESERVE"}


@pytest.fixture
def small_disk(bulkhead):
    """Puts the home on a tmpfs of 32 MiB that only this test's commands see."""
    disk = bulkhead.root / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=32m tmpfs "$0" && echo mounted && exec cat'
    holder = bulkhead.spawn("unshare", "--mount", "sh", "-c", script, disk, stdin=None)
    holder.expect("mounted")
    bulkhead.prefix = [
        "nsenter",
        f"--target={holder.process.pid}",
        "--mount",
        f"--wdns={bulkhead.work}",
    ]
    bulkhead.env["BULKHEAD_HOME"] = str(disk / "home")
    yield disk
    bulkhead.run("shutdown")


def send_until_refused(team, size):
    """Returns the bodies that were acknowledged."""
    acknowledged = []
    for number in range(200):
        body = f"{number:<{size}}"
        sent = team.run("send", "reader", "-", stdin=body, code=None)
        if sent.code != 0:
            assert "the disk is full" in sent.err
            return acknowledged
        acknowledged.append(body)
    raise AssertionError("the disk never filled")


def fill(bulkhead, disk):
    bulkhead.spawn("sh", "-c", 'head -c 40M /dev/zero >>"$0/filler"', disk).wait(code=1)


@pytest.mark.root
def test_a_full_disk_refuses_sends_and_recovers_with_room(bulkhead, small_disk):
    team = bulkhead.up(TEAM)
    team.run("send", "reader", "before")
    fill(bulkhead, small_disk)
    acknowledged = send_until_refused(team, 1000)

    bulkhead.spawn("rm", small_disk / "filler").wait()
    eventually(lambda: team.run("send", "reader", "after", "--key", "k", code=None).code == 0)
    for body in ["before", *acknowledged, "after"]:
        assert team.agentlink("reader", "recv").out.rstrip() == body.rstrip()


@pytest.mark.root
def test_a_session_can_be_read_and_removed_on_a_full_disk(bulkhead, small_disk):
    team = bulkhead.up(TEAM)
    team.run("send", "reader", "before")
    fill(bulkhead, small_disk)
    send_until_refused(team, 100_000)
    eventually(lambda: "storage_error" not in bulkhead.run("status", "--json").json())
    fill(bulkhead, small_disk)

    assert "before" in team.run("trace").out
    eventually(lambda: team.run("rm", code=None).code == 0)
    assert team.name not in bulkhead.run("ps").out


@pytest.mark.root
def test_a_client_with_heartbeats_stays_connected_while_the_disk_is_full(bulkhead, small_disk):
    script = """
        import msgpack, os, sys, zmq
        dealer = zmq.Context().socket(zmq.DEALER)
        dealer.heartbeat_ivl, dealer.heartbeat_timeout = 100, 1500
        closed = dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        print("started", flush=True)
        sys.stdin.readline()
        dealer.connect(os.environ["AGENTLINK_ENDPOINT"])
        dealer.send(msgpack.packb({"id": 1, "op": "recv"}))
        print("closed" if closed.poll(2500) else "open", "done" if dealer.poll(0) else "waiting")
    """
    team = bulkhead.up(TEAM)
    team.run("send", "reader", "job")
    client = team.start("exec", "reader", "--", *python.program(script), stdin=None)
    client.expect("started")
    fill(bulkhead, small_disk)
    for _ in range(2):  # The store has a reserve, which it gives up after the first failure.
        send_until_refused(team, 100_000)
        fill(bulkhead, small_disk)
    client.process.stdin.close()
    assert client.wait().out.splitlines()[-1] == "open waiting"
    bulkhead.spawn("rm", small_disk / "filler").wait()


def test_a_flipped_bit_in_the_log_is_reported_and_nothing_is_deleted(bulkhead):
    team = bulkhead.up(TEAM)
    team.run("send", "reader", "precious")
    bulkhead.run("shutdown")
    store = bulkhead.home / "store"
    (log,) = store.glob("writes-*.log")
    sound = log.read_bytes()
    log.write_bytes(sound.replace(b"precious", b"qrecious", 1))
    before = files_of(store)

    assert f"is damaged: {log.name}" in bulkhead.run("ps", code=1).err
    assert files_of(store) == before

    log.write_bytes(sound)
    bulkhead.run("up", "--name", team.name)
    assert team.agentlink("reader", "recv").out.strip() == "precious"


def test_a_newer_format_is_refused_untouched(bulkhead):
    bulkhead.up(TEAM)
    bulkhead.run("shutdown")
    store = bulkhead.home / "store"
    (store / "FORMAT").write_text("999\n")
    before = files_of(store)
    assert "has format 999" in bulkhead.run("ps", code=1).err
    assert files_of(store) == before
