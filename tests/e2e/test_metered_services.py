"""What a session with a model's API gets by default. The API is a stand-in on the loopback."""

import contextlib
import json

import pytest

from harness import eventually
from harness.models import Model

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
SEARCH = ASK | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}


@pytest.fixture
def model():
    with contextlib.closing(Model(lambda *_: "Hi")) as server:
        yield server


def topology(url, top=None, **service):
    return {
        "agents": {"a": {}},
        "services": {"model": {"url": url, "meter": "anthropic", **service}},
        "links": ["a -> model"],
    } | (top or {})


def post(session, path, body, compressed=False):
    curl = f"curl -s -w ' %{{http_code}}' --data-binary @- $MODEL_URL{path}"
    script = f"gzip | {curl} -H 'Content-Encoding: gzip'" if compressed else curl
    return session.sh("a", script, stdin=json.dumps(body)).out


def test_a_meter_refuses_other_paths_and_provider_tools_until_they_are_allowed(bulkhead, model):
    session = bulkhead.up(topology(model.url))
    assert post(session, "/v1/messages", ASK).endswith(" 200")
    assert post(session, "/v1/sessions", ASK).endswith("`paths`\n 403")
    assert post(session, "/v1/messages", SEARCH).endswith("`provider_tools: true`\n 403")
    assert len(model.calls) == 1
    eventually(lambda: session.run("trace").out.count("denied") == 2, "both to be in the trace")

    opened = topology(model.url, paths=["/v1/sessions"], provider_tools=True)
    bulkhead.up(opened, "--name", session.name)
    assert post(session, "/v1/sessions", ASK).endswith(" 404"), "the stand-in's own answer"
    assert post(session, "/v1/messages", SEARCH).endswith(" 200")
    eventually(lambda: session.info()["usage"]["tokens"] == 4, "two answers to be charged")


def test_a_compressed_request_is_checked_and_counted(bulkhead, model):
    session = bulkhead.up(topology(model.url))
    padding = {"system": "x" * 200_000}
    assert post(session, "/v1/messages", padding | ASK, compressed=True).endswith(" 200")
    assert post(session, "/v1/messages", padding | SEARCH, compressed=True).endswith(" 403")
    assert len(model.calls) == 1
    eventually(lambda: session.info()["usage"]["tokens"] == 2, "the answer to be charged")


def chain_limit(session):
    return session.run("budget", "--json").json()[0]["limits"].get("chain")


def test_a_loop_in_a_session_with_a_service_halts_at_a_chain_of_1000(bulkhead, model):
    team = topology(model.url, {"durability": "process"})
    team["links"].append("a -> a")
    session = bulkhead.up(team)
    agent = session.dealer("a")
    session.run("send", "a", "go")
    for _ in range(999):
        (message,) = agent.call("recv")["messages"]
        agent.call("send", to="a", body="go", cause=message["id"])
        agent.call("ack", messages=[message["id"]])
    (message,) = agent.call("recv")["messages"]
    agent.start("send", to="a", body="go", cause=message["id"])
    eventually(lambda: "budget of chain: 1000" in session.run("ps").out, "the budget to be spent")
    session.run("budget", "--chain", "none")
    assert chain_limit(session) is None
    assert agent.call("recv")["messages"][0]["body"] == "go"


def test_the_default_chain_gives_way_to_the_topology_and_the_operator(bulkhead, model):
    assert "chain 1000" in bulkhead.run("check", bulkhead.topology(topology(model.url))).out
    assert chain_limit(bulkhead.up(topology(model.url, {"budget": {"chain": "none"}}))) is None

    session = bulkhead.up({"agents": {"a": {}}})
    assert chain_limit(session) is None
    session.run("budget", "--chain", "5000")
    bulkhead.up(topology(model.url), "--name", session.name)
    assert chain_limit(session) == 5000
