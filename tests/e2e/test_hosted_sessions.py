"""What becomes of a hosted box, which costs money, when its broker is gone."""

import os
import signal

import pytest

from harness import eventually, is_alive
from harness.clouds import Cloud
from harness.downloads import DOWNLOAD_PATIENCE

pytestmark = [pytest.mark.root, pytest.mark.slow, pytest.mark.timeout(DOWNLOAD_PATIENCE)]


@pytest.fixture
def cloud(request, bulkhead):
    cloud = Cloud(request.param)
    bulkhead.env |= cloud.env
    yield cloud
    bulkhead.run("status", code=None)
    bulkhead.run("shutdown", code=None, timeout=150)
    cloud.close()


def abandon(bulkhead):
    """Kills the broker, after its keeper, which would start another."""
    broker = bulkhead.broker_pid()
    (keeper,) = [pid for pid, line in bulkhead.processes().items() if "bulkhead-keeper" in line]
    for pid in (keeper, broker):
        os.kill(pid, signal.SIGKILL)
        eventually(lambda pid=pid: not is_alive(pid))


def start(bulkhead, cloud, **options):
    sandbox = {"kind": cloud.kind, **cloud.options, **options}
    team = bulkhead.up({"agents": {"a": {"sandbox": sandbox}}})
    team.sh("a", "echo kept >note")
    (box,) = cloud.names()
    return team, box


@pytest.mark.parametrize("cloud", ["e2b"], indirect=True)
def test_e2b_kills_an_abandoned_box(bulkhead, cloud):
    start(bulkhead, cloud, lifetime="5m")
    abandon(bulkhead)
    cloud.skip(400)
    assert cloud.names() == []


@pytest.mark.parametrize("cloud", ["e2b"], indirect=True)
def test_e2b_can_pause_it_for_the_next_broker(bulkhead, cloud):
    team, box = start(bulkhead, cloud, on_expiry="pause")
    abandon(bulkhead)
    cloud.skip(86400)
    assert cloud.is_paused(box)
    assert team.sh("a", "cat note").out == "kept\n"
    assert cloud.names() == [box]


@pytest.mark.parametrize("cloud", ["fly"], indirect=True)
def test_an_abandoned_sprite_sleeps_until_a_broker_deletes_it(bulkhead, cloud):
    team, box = start(bulkhead, cloud, lifetime="20s")
    abandon(bulkhead)

    def is_asleep():
        cloud.skip(60)
        return cloud.is_paused(box)

    eventually(is_asleep, timeout=180)
    team.info()
    eventually(lambda: box not in cloud.names())


@pytest.mark.parametrize("cloud", ["modal"], indirect=True)
def test_a_modal_box_ends_with_its_supervisor(bulkhead, cloud):
    start(bulkhead, cloud, lifetime="20s")
    abandon(bulkhead)
    eventually(lambda: not cloud.names(), timeout=180)
