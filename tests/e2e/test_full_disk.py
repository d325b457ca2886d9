"""The operator's commands on a full ext4, which keeps blocks back even from root."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Bulkhead, eventually

pytestmark = [pytest.mark.root, pytest.mark.each_user]

SIZE = 128 << 20


@dataclass(frozen=True)
class Disk:
    """It is mounted only where this test's commands run."""

    bulkhead: Bulkhead
    path: Path
    enter: list[str]

    def as_root(self, script: str) -> None:
        subprocess.run(
            [*self.enter, "sh", "-c", script, self.path], capture_output=True, check=True
        )

    def fill(self, as_root: bool = False) -> None:
        """Root goes on where others must stop. Small writes take what a large one cannot have."""
        script = f"""
            for block in 1M 4K 4K; do
                head -c {SIZE} /dev/zero | dd of="$0/filler" bs=$block oflag=append conv=notrunc
                sync -f "$0"
            done; ! head -c 8K /dev/zero >> "$0/filler"
        """
        if as_root:
            self.as_root(script)
        else:
            self.bulkhead.spawn("sh", "-c", script, self.path).wait()

    def make_room(self) -> None:
        self.as_root('rm "$0/filler"')


@pytest.fixture
def disk(bulkhead):
    image, path = bulkhead.root / "image", bulkhead.root / "disk"
    path.mkdir()
    owner = bulkhead.uid or 0
    script = f"""
        truncate -s {SIZE} {image}; mkfs.ext4 -q -b 4096 -E root_owner={owner}:{owner} {image}
        mount -o loop {image} {path}; echo mounted; exec cat
    """
    argv = ["unshare", "--mount", "sh", "-ec", script]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, env={"PATH": bulkhead.env["PATH"]}
    ) as holder:
        assert holder.stdout
        assert holder.stdout.readline() == b"mounted\n"
        enter = ["nsenter", f"--target={holder.pid}", "--mount", f"--wdns={bulkhead.work}"]
        bulkhead.prefix = enter + bulkhead.prefix
        bulkhead.env["BULKHEAD_HOME"] = str(path / "home")
        yield Disk(bulkhead, path, enter)
        subprocess.run([*enter, "rm", "-f", path / "filler"], check=True)
        bulkhead.run("shutdown")


def start(bulkhead, name):
    agents = {"reader": {}, "brief": {"run": "agentlink recv; touch done"}}
    team = bulkhead.up({"agents": agents}, "--name", name)
    team.run("send", "reader", "before")
    return team


def overflow(team):
    """Sends until the store refuses."""
    for _ in range(100):
        sent = team.run("send", "reader", "-", stdin=os.urandom(200_000), code=None)
        if sent.code != 0:
            assert "the disk is full" in sent.err
            return
    raise AssertionError("the disk never filled")


def states(bulkhead):
    return {session["name"]: session["state"] for session in bulkhead.run("ps", "--json").json()}


def agents(team):
    return team.run("ps", "--json").json()["agents"]


def check_it_works_again(bulkhead, team):
    eventually(lambda: bulkhead.run("up", "--name", team.name, code=None).code == 0)
    team.run("send", "reader", "after")
    assert team.agentlink("reader", "recv").out.strip() == "before"
    assert team.run("ps", "--json").json()["dead_letters"] == 0


def test_ps_rm_and_shutdown_work_and_so_does_a_new_broker(bulkhead, disk):
    kept, first, second = (start(bulkhead, name) for name in ("kept", "first", "second"))
    disk.fill()
    overflow(kept)
    disk.fill()
    assert set(states(bulkhead)) == {"kept", "first", "second"}
    first.run("rm")
    disk.fill()
    overflow(kept)
    bulkhead.run("shutdown")
    eventually(lambda: not [name for name in bulkhead.processes().values() if "agentlink" in name])

    disk.fill()
    assert states(bulkhead) == {"kept": "stopped", "second": "stopped"}
    disk.fill()
    second.run("rm")
    assert states(bulkhead) == {"kept": "stopped"}
    disk.make_room()
    check_it_works_again(bulkhead, kept)


def test_a_broker_that_crashes_on_a_full_disk_comes_back(bulkhead, disk):
    team = start(bulkhead, "team")
    pid = next(each["pid"] for each in agents(team) if each["name"] == "reader")
    disk.fill()
    overflow(team)
    bulkhead.kill_broker()
    eventually(lambda: pid in [each.get("pid") for each in agents(team)])
    disk.make_room()
    check_it_works_again(bulkhead, team)


def test_nothing_hangs_when_even_the_reserve_is_gone(bulkhead, disk):
    """Root's filler also takes the blocks that ext4 keeps for root, so the reserve frees none."""
    kept, other = start(bulkhead, "kept"), start(bulkhead, "other")
    disk.as_root(': > "$0/home/store/RESERVE"')
    disk.fill(as_root=True)
    overflow(kept)
    disk.fill(as_root=True)
    listed = bulkhead.run("ps")
    assert "kept" in listed.out
    assert "the disk is full" in listed.out + listed.err
    removed = other.run("rm", code=None)
    assert removed.code == 0 or "No space left on device" in removed.err
    bulkhead.run("shutdown")
    disk.make_room()
    check_it_works_again(bulkhead, kept)


def test_a_closed_store_opens_by_itself_and_a_removal_is_not_undone(bulkhead, disk):
    kept, other = start(bulkhead, "kept"), start(bulkhead, "other")
    broker = bulkhead.broker_pid()
    disk.as_root(': > "$0/home/store/RESERVE"')
    disk.fill(as_root=True)
    overflow(kept)
    other.run("rm", code=None)
    disk.make_room()
    check_it_works_again(bulkhead, kept)
    assert bulkhead.broker_pid() == broker
    assert states(bulkhead).get("other", "stopped") == "stopped"
