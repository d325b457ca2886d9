"""The providers e2b, fly and modal, against stand-ins that have the real services' traps."""

import contextlib
import random
import socket
import threading

import pytest

from harness import eventually
from harness.clouds import Cloud
from harness.clouds.verbs import BOX, OWNER, Verbs
from harness.downloads import DOWNLOAD_PATIENCE

pytestmark = [pytest.mark.root, pytest.mark.timeout(DOWNLOAD_PATIENCE)]

FAILED, GONE, DOWN = 1, 69, 75
SECRETS = {"e2b": "E2B_API_KEY", "fly": "SPRITES_TOKEN", "modal": "MODAL_TOKEN_SECRET"}
URLS = {"e2b": "E2B_API_URL", "fly": "SPRITES_API_URL", "modal": "MODAL_SERVER_URL"}


def on(*kinds, slow=()):
    marked = [pytest.param(kind, marks=pytest.mark.slow) for kind in slow]
    return pytest.mark.parametrize("verbs", [*kinds, *marked], indirect=True)


@pytest.fixture
def verbs(request, tmp_path):
    with contextlib.closing(Cloud(request.param)) as cloud:
        yield Verbs(cloud, tmp_path)


def assert_echoes(stream, size):
    sent = random.Random(size).randbytes(size)
    sender = threading.Thread(target=stream.sendall, args=[sent])
    sender.start()
    with stream.makefile("rb") as reader:
        assert reader.read(size) == sent
    sender.join()


@on("e2b", "fly", "modal")
def test_a_box_is_made_once_is_closed_and_carries_bytes(verbs):
    cloud = verbs.cloud
    cloud.fail("create", "throttle", "lose")
    layout = verbs.do("create")
    assert cloud.names() == [BOX]
    assert cloud.calls()["too soon"] == 0
    assert layout["env"]["FROM_THE_IMAGE"] == "yes" and "HOME" not in layout["env"]

    assert cloud.run(BOX, "cat /run/bulkhead/facts").split() == ["agent", "NoNewPrivs:", "1", "lo"]
    asked = cloud.asked(BOX)
    if cloud.kind == "e2b":
        assert asked["network"] == {"allowPublicTraffic": False}
        assert asked["metadata"]["bulkhead-owner"] == OWNER
    elif cloud.kind == "fly":
        assert asked["url_settings"] == {"auth": "sprite"}
        assert asked["labels"] == [f"bulkhead-owner-{OWNER}"]
    else:
        assert not asked["open_ports"] and asked["tags"]["bulkhead-owner"] == OWNER

    with verbs.started("attach") as (_, stream):
        for size in (1, 125, 126, 65535, 3_000_000):
            assert_echoes(stream, size)
        inside = cloud.run(BOX, "cat /proc/[0-9]*/cmdline /opt/bulkhead/*/* /opt/bulkhead/start")
    kept = "".join(path.read_text() for path in verbs.state.iterdir())
    assert cloud.env[SECRETS[cloud.kind]] not in f"{inside}{asked}{layout}{kept}"
    assert cloud.calls()["key sent to a box"] == 0

    verbs.do("destroy")
    assert cloud.names() == []


@on("e2b", "fly", slow=["modal"])
def test_only_our_boxes_are_listed_and_destroyed(verbs):
    assert verbs.do("list") == {"boxes": []}
    ours = [f"bh-{OWNER}-{number}" for number in range(5)]
    for name in ours:
        verbs.cloud.plant(name, OWNER)
    verbs.cloud.plant("bh-ffffffffffff-theirs", "ffffffffffff")
    verbs.cloud.fail("list", "down")
    assert verbs.do("list") == {"boxes": ours}

    verbs.cloud.fail("destroy", "lose")
    verbs.do("destroy", box=ours[0], state="")
    verbs.do("destroy", box=ours[0], state="")
    assert verbs.cloud.names() == [*ours[1:], "bh-ffffffffffff-theirs"]


@on("e2b", "fly", slow=["modal"])
def test_a_bad_key_or_address_is_explained_and_the_key_is_not_shown(verbs):
    secret, url = SECRETS[verbs.cloud.kind], URLS[verbs.cloud.kind]
    verbs.env[secret] = "a-wrong-key"
    said = verbs.refused("list", FAILED)
    assert "[key]" in said and "a-wrong-key" not in said  # The stand-ins repeat a wrong key.
    del verbs.env[secret]
    assert secret in verbs.refused("list", DOWN)

    verbs.env |= verbs.cloud.env
    verbs.env[url] = verbs.env[url].replace("http", "ftp")
    assert f"{url} must be an https:// URL" in verbs.refused("list", FAILED)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        verbs.env[url] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "reach" in verbs.refused("list", DOWN)


@on("e2b", slow=["fly"])
def test_an_unknown_certificate_is_refused(verbs):
    del verbs.env["SSL_CERT_FILE"]
    assert "is not trusted" in verbs.refused("create", FAILED)
    assert not verbs.cloud.calls()


@on(slow=["e2b", "fly", "modal"])
def test_a_service_without_capacity_is_down(verbs):
    verbs.cloud.fail("create", *["down"] * 50)
    assert "no capacity" in verbs.refused("create", DOWN)


@on(slow=["e2b", "fly", "modal"])
def test_a_create_that_hung_can_be_repeated_or_destroyed(verbs):
    verbs.cloud.fail("create", "hang")
    with verbs.started("create"):
        eventually(verbs.cloud.names)
    verbs.do("create", user="root")
    assert verbs.cloud.names() == [BOX]
    assert verbs.cloud.run(BOX, "head -1 /run/bulkhead/facts") == "root\n"

    verbs.cloud.run(BOX, "rm /run/bulkhead/link.sock")
    assert "supervisor has ended" in verbs.refused("attach", GONE)
    verbs.do("destroy")
    assert verbs.cloud.names() == []
    verbs.refused("attach", GONE)
    verbs.refused("renew", GONE)


@on(slow=["e2b", "fly"])
def test_attach_ends_when_its_stream_is_cut(verbs):
    verbs.do("create")
    for _ in range(2):
        with verbs.started("attach") as (provider, stream):
            assert_echoes(stream, 100)
            verbs.cloud.cut()
            assert provider.wait() == FAILED
        verbs.cloud.fail("exec", "throttle")
    assert verbs.cloud.calls()["too soon"] == 0


@on("e2b")
def test_e2b_renews_pauses_and_expires(verbs):
    cloud = verbs.cloud
    assert "template 'none' not found" in verbs.refused(
        "create", FAILED, options={"template": "none"}
    )
    assert "greater than 1 hours" in verbs.refused("create", FAILED, lifetime_s=86400)
    verbs.do("create", lifetime_s=1000)
    verbs.do("renew", lifetime_s=3000)
    cloud.skip(2000)

    verbs.do("pause")
    verbs.do("renew")
    assert "paused" in verbs.refused("attach", FAILED)
    assert cloud.is_paused(BOX)
    verbs.do("resume")
    with verbs.started("attach") as (_, stream):
        assert_echoes(stream, 100)

    cloud.skip(1001)
    assert cloud.names() == []
    assert "lifetime ran out" in verbs.refused("renew", GONE)


@on("e2b")
def test_e2b_says_when_to_try_again(verbs):
    verbs.cloud.fail("create", "spent")
    assert "used up" in verbs.refused("create", DOWN)
    assert verbs.cloud.calls()["create"] == 1
    verbs.cloud.plant(BOX, OWNER)
    verbs.cloud.fail("destroy", "busy")
    verbs.do("destroy")
    assert verbs.cloud.names() == []


@on("e2b")
def test_e2b_pauses_on_expiry_and_attaching_resumes(verbs):
    verbs.do("create", options={"on_expiry": "pause", "keep_paused": 7200})
    assert verbs.cloud.asked(BOX)["pausedRetentionSeconds"] == 7200
    verbs.cloud.skip(601)
    assert verbs.cloud.is_paused(BOX)
    assert verbs.do("list") == {"boxes": [BOX]}
    with verbs.started("attach") as (_, stream):
        assert_echoes(stream, 100)


@on(slow=["e2b"])
def test_e2b_streams_its_input(verbs):
    verbs.do("create")
    with verbs.started("attach") as (_, stream):
        for _ in range(5):
            assert_echoes(stream, 100)
    calls = verbs.cloud.calls()
    assert (calls["input"], calls["input stream"]) == (0, 2)  # One was the probe.


@on(slow=["e2b"])
@pytest.mark.parametrize("fault", ["down", "stall"])
def test_e2b_writes_by_calls_if_it_cannot_stream_and_repeats_none(verbs, fault):
    verbs.cloud.fail("input stream", fault)
    verbs.do("create")
    with verbs.started("attach") as (provider, stream):
        assert_echoes(stream, 500_000)
        before = verbs.cloud.calls()["input"]
        verbs.cloud.fail("input", "lose")
        stream.sendall(b"x")
        assert provider.wait() == DOWN
    assert verbs.cloud.calls()["input"] == before + 1


@on("fly")
def test_fly_starts_nothing_while_the_network_is_open(verbs):
    verbs.cloud.fail("set policy", "ignore")
    assert "did not close" in verbs.refused("create", FAILED)
    assert verbs.cloud.calls()["exec"] == 0


@on(slow=["modal"])
def test_modal_passes_on_its_options_and_mends_its_stream(verbs):
    assert "to 24h" in verbs.refused("describe", FAILED, options={"max_lifetime": 90_000})
    verbs.options |= {"app": "mine", "region": "eu-west", "max_lifetime": 7200}
    verbs.do("create", image="gcc:12", limits={"memory": 512 << 20, "cpus": 2})
    asked = verbs.cloud.asked(BOX)
    assert asked["app"] == "ap-mine" and asked["image"][0] == "FROM gcc:12"
    assert asked["scheduler_placement"]["regions"] == ["eu-west"]
    assert (asked["resources"]["memory_mb_max"], asked["resources"]["milli_cpu_max"]) == (512, 1000)
    with verbs.started("attach") as (_, stream):
        verbs.cloud.fail("input", "lose")
        assert_echoes(stream, 100)
        verbs.cloud.cut()
        assert_echoes(stream, 200)
    verbs.cloud.skip(7201)
    verbs.refused("renew", GONE)


@on(slow=["modal"])
def test_modal_ends_a_box_that_was_never_set_up(verbs):
    verbs.cloud.fail("create", "hang")
    with verbs.started("create", lifetime_s=1):
        eventually(lambda: verbs.cloud.calls()["create"])
        eventually(lambda: not verbs.cloud.names())


@on("modal")
def test_modal_says_how_to_get_its_sdk(verbs, tmp_path):
    python = tmp_path / "python"
    assert f"cannot run {python}" in verbs.refused("list", DOWN, options={"python": str(python)})
    python.write_text('#!/bin/sh\nexec python3 -S "$@"\n')
    python.chmod(0o755)
    assert "pip install modal" in verbs.refused("list", DOWN, options={"python": str(python)})
