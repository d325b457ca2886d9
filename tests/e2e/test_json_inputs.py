"""JSON-RPC's corners, and text that is cut in the middle of a character."""

import json

import pytest

from harness import eventually, typescript
from harness.downloads import DOWNLOAD_PATIENCE
from harness.web_api import Api

HALF = "cut \ud83d"
BOX = "agents: [box]"


def request(number, method, **params):
    """With its id last, as the official TypeScript client writes it."""
    return {"method": method, "params": params, "jsonrpc": "2.0", "id": number}


def send(number, body):
    return request(number, "tools/call", name="send", arguments={"to": "operator", "body": body})


class Conversation:
    def __init__(self, server, revision=None):
        self._server = server
        self._heard = 0
        if revision:
            assert self.say(request(0, "initialize", protocolVersion=revision))["result"]

    def write(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self._server.process.stdin.write(line + b"\n")
        self._server.process.stdin.flush()

    def hear(self):
        self._heard += 1
        eventually(lambda: self._server.out.count("\n") >= self._heard, "an answer")
        return json.loads(self._server.out.splitlines()[self._heard - 1])

    def say(self, message):
        self.write(message)
        return self.hear()


@pytest.mark.parametrize("side", ["agent", "operator"])
def test_mcp_answers_what_it_cannot_parse_under_the_calls_own_id(bulkhead, side):
    if side == "agent":
        server = bulkhead.up(BOX).start_agentlink("box", "mcp", stdin=None)
    else:
        server = bulkhead.start("mcp", bulkhead.topology(BOX), stdin=None)
    client = Conversation(server)
    for number, body in (1, HALF), ("two", '\ude00 "id": 9, }'), (HALF, "whole"):
        answer = client.say(send(number, body))
        assert answer["id"] == number
        assert "half of a surrogate pair" in answer["error"]["message"]
    for broken in b'"\xf0\x9f"', b'"\xed\xa0\xbd"', b"1e999":
        assert client.say(json.dumps(send(3, "x")).encode().replace(b'"x"', broken))["id"] == 3
    assert client.say(request(4, "ping")) == {"jsonrpc": "2.0", "id": 4, "result": {}}


def test_mcp_follows_each_revision_on_batches_ids_and_capabilities(bulkhead):
    team = bulkhead.up(BOX)
    old = Conversation(team.start_agentlink("box", "mcp", stdin=None), "2025-03-26")
    note = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    old.write([note])
    batch = old.say([send(1, "😀"), note, send(2, HALF), request(3, "ping"), 7])
    outcomes = {answer["id"]: "result" in answer for answer in batch}
    assert outcomes == {1: True, 2: False, 3: True, None: False}
    assert team.run("recv").out == "😀"
    old.write([request(4, "tools/call", name="receive"), request(5, "ping")])
    cancel = note | {"method": "notifications/cancelled", "params": {"requestId": 4}}
    assert [answer["id"] for answer in old.say(cancel)] == [5]
    assert (old.say([])["error"]["code"], old.say(b"{")["id"]) == (-32600, None)

    new = Conversation(team.start_agentlink("box", "mcp", stdin=None), "2025-11-25")
    for line in b"{", [request(1, "ping")], request(None, "ping"):
        assert new.say(line).keys() == {"jsonrpc", "error"}
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    assert new.say(request(2, "tools/list", _meta=meta))["error"]["code"] == -32602
    meta["io.modelcontextprotocol/clientCapabilities"] = {}
    assert new.say(request(3, "tools/list", _meta=meta))["result"]["tools"]


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_the_web_and_step_name_half_a_pair(bulkhead):
    team = bulkhead.up(BOX)
    api = Api.start(bulkhead).within(team.name)
    line = api.socket()
    line.connection.send(json.dumps({"op": "send", "to": "box", "body": HALF, "id": 70}))
    for error in line.next(70)["error"], api.post("/send", 400, to="box", body=HALF)["error"]:
        assert error["code"] == "invalid" and "half of a surrogate pair" in error["message"]
    step = json.dumps({"send": [{"to": "box", "body": HALF}]})
    assert "half of a surrogate pair" in team.run("step", step, code=2).err
    assert line.call("ps")["agents"][0]["mail"] == 0


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_the_end_of_stderr_and_a_long_error_are_cut_between_characters(bulkhead):
    thrower = "await agentlink.serve(({ body }) => { throw new Error(body); });"
    agents = {"shell": {"run": "agentlink serve -- sh -c 'cat >&2; exit 1'"}}
    operator = bulkhead.up({"agents": agents | {"node": typescript.agent(thrower)}}).operator()
    for to in "shell", "node":
        for pad in "", "x", "xx", "xxx":
            error = operator.call("ask", to=to, body=pad + "😀" * 3000 + pad)["reply"]["error"]
            assert "😀😀" in error and "\\x" not in error and "\ufffd" not in error
