"""Ports that Bulkhead opens on the host's loopback serve only its own user."""

import contextlib
import subprocess

import pytest

from harness import eventually
from harness.origins import Origin

STRANGER = 54399  # Has no account.
CURL = [
    "curl",
    "--silent",
    "--noproxy",
    "*",
    "--output",
    "/dev/null",
    "--write-out",
    "%{http_code}",
]


@pytest.fixture
def origin(tmp_path):
    with contextlib.closing(Origin("127.0.0.1", tmp_path, None)) as server:
        yield server


def status_for_a_stranger(url):
    as_stranger = {"user": STRANGER, "group": STRANGER, "extra_groups": [], "cwd": "/"}
    done = subprocess.run([*CURL, url], capture_output=True, text=True, check=False, **as_stranger)
    return done.stdout


@pytest.mark.root
@pytest.mark.each_user
def test_only_the_brokers_user_can_use_a_forward(bulkhead):
    session = bulkhead.up("agents: {box: {run: python3 -m http.server 8000 --bind 127.0.0.1}}")
    forwarder = session.start("forward", "box", "0:8000")
    forwarder.expect("Ctrl-C stops it")
    url = f"http://{forwarder.out.strip()}/"
    eventually(lambda: bulkhead.spawn(*CURL, url).wait(code=None).out == "200", "the server")
    assert status_for_a_stranger(url) == "000"
    forwarder.expect(f"it is from the user {STRANGER}")
    assert bulkhead.spawn(*CURL, url).wait().out == "200"


@pytest.mark.root
@pytest.mark.each_user
def test_only_the_brokers_user_can_use_the_ports_of_a_local_agent(bulkhead, origin):
    session = bulkhead.up(
        {
            "agents": {"a": {"sandbox": "local"}},
            "services": {"model": {"url": origin.url}},
            "links": ["a -> model"],
        }
    )
    url = session.sh("a", "echo $MODEL_URL").out.strip()
    assert status_for_a_stranger(url) == "000"
    assert origin.requests == []
    assert session.exec("a", *CURL, url).out == "200"
    assert len(origin.requests) == 1
