"""The C++ channel, through both programs, against a stand-in for another version of the broker."""

import contextlib
import socket
import socketserver
import threading

import msgpack
import pytest

from harness import python, typescript
from harness.downloads import DOWNLOAD_PATIENCE

OTHER = "7.7.7"


def grown(value):
    if isinstance(value, list):
        return [grown(item) for item in value]
    if isinstance(value, dict):
        return {"novelty": {"list": [1]}} | {key: grown(item) for key, item in value.items()}
    return value


def relay(source, sink, edit):
    """Passes ZMTP on, and edits each message. A libzmq socket would not do: `agentlink` sends its
    first call without waiting for a greeting."""
    long, command = 2, 4
    with contextlib.suppress(OSError), source.makefile("rb") as stream:
        greeting = 64
        while greeting and (piece := stream.read1(greeting)):
            sink.sendall(piece)
            greeting -= len(piece)
        while flags := stream.read(1):
            frame = stream.read(int.from_bytes(stream.read(8 if flags[0] & long else 1), "big"))
            if not flags[0] & command:
                frame = msgpack.packb(edit(msgpack.unpackb(frame)))
            sink.sendall(bytes([flags[0] | long]) + len(frame).to_bytes(8, "big") + frame)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class StandIn(socketserver.ThreadingUnixStreamServer):
    """Passes calls on to a real broker. It adds a key to every map of an answer."""

    daemon_threads = True

    def __init__(self, bulkhead):
        home = bulkhead.root / "other"
        home.mkdir()
        super().__init__(str(home / "control.sock"), None)
        self.version = OTHER
        self.edit_call = lambda call: call
        self.edit_answer = lambda answer: answer
        self._bulkhead = bulkhead
        self._env = {"BULKHEAD_HOME": str(home), "AGENTLINK_ENDPOINT": f"ipc://{home}/control.sock"}
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def finish_request(self, request, client_address):
        with socket.socket(socket.AF_UNIX) as broker:
            broker.connect(str(self._bulkhead.home / "control.sock"))
            answers = threading.Thread(target=relay, args=[broker, request, self._answer])
            answers.start()
            # With a session, `agentlink` is the operator too.
            relay(request, broker, lambda call: self.edit_call({"session": "team"} | call))
            answers.join()

    def _answer(self, answer):
        if "version" in answer:
            answer["version"] = self.version
        return self.edit_answer(grown(answer))

    def run(self, program, *words, code=0):
        return self._bulkhead.spawn(self._bulkhead.bin / program, *words, env=self._env).wait(code)

    def close(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def other(bulkhead):
    bulkhead.up("agents: {a: {run: agentlink serve -- cat}}")
    with contextlib.closing(StandIn(bulkhead)) as stand_in:
        yield stand_in


def test_a_newer_broker_works_or_is_named(bulkhead, other):
    ours = bulkhead.run("status", "--json").json()["version"]
    assert other.run("bulkhead", "ask", "team", "a", "hi").out == "hi"
    assert other.run("agentlink", "ask", "a", "hi").out == "hi"
    assert other.run("bulkhead", "exec", "team", "a", "--", "echo", "in").out == "in\n"
    assert "running" in other.run("bulkhead", "ps", "team").out
    assert "hi" in other.run("bulkhead", "trace", "team").out
    status = other.run("bulkhead", "status")
    assert OTHER in status.out
    assert ours in status.err

    def with_new_state(answer):
        for session in answer.get("sessions", []):
            session["agents"][0]["state"] = "dreaming"
        return answer

    other.edit_answer = with_new_state
    assert "unknown" in other.run("bulkhead", "ps", "team").out

    refusal = {"ok": False, "error": {"code": "novel", "message": "a new kind of refusal"}}
    other.edit_answer = lambda answer: answer | refusal
    assert "a new kind of refusal" in other.run("agentlink", "whoami", code=1).err

    for key, words in [("name", "name must be a string"), ("ok", "ok must be true or false")]:
        other.edit_answer = lambda answer, key=key: answer | {key: [1]}
        said = other.run("agentlink", "whoami", code=2).err
        assert f"cannot read the broker's answer: {words}" in said
        assert f"This client is version {ours}" in said


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_every_client_can_ask_a_broker_that_has_no_notices(bulkhead, other):
    refused = []

    def refuse(call):
        return {key.replace("notices", "notices_"): value for key, value in call.items()}

    def name_the_key(answer):
        if "error" in answer:
            refused.append(answer["id"])
            answer["error"]["message"] = answer["error"]["message"].replace("notices_", "notices")
        return answer

    other.edit_call, other.edit_answer = refuse, name_the_key
    assert other.run("agentlink", "ask", "a", "hi").out == "hi"
    env = {"AGENTLINK_ENDPOINT": f"ipc://{other.server_address}"}
    script = 'import agentlink; print(agentlink.Agent().ask("a", "hi").body)'
    assert python.start_on_host(bulkhead, script, **env).wait().out == "hi\n"
    script = 'console.log((await new agentlink.Agent().ask("a", "hi")).body);'
    assert typescript.start_on_host(bulkhead, script, **env).wait().out == "hi\n"
    assert len(refused) == 3


def test_what_an_older_broker_lacks_is_named_with_the_versions(bulkhead, other):
    ours = bulkhead.run("status", "--json").json()["version"]
    both = f"This client is version {ours}, and the broker is version {OTHER}"

    def older(call):
        if "key" in call:
            call["key_"] = call.pop("key")
        if call["op"] == "pause":
            call["op"] = "pause_"
        if call["op"] == "up":
            call["topology"]["text"] = call["topology"]["text"].replace(b"idle", b"idle_")
        return call

    other.edit_call = older
    newer = bulkhead.write("newer.yaml", "agents: {a: {idle: 1m}}")
    assert other.run("bulkhead", "ask", "team", "a", "hi").out == "hi"
    for words, lacking in [
        (["ask", "team", "a", "--key", "k"], 'unknown field "key_"'),
        (["pause", "team"], 'unknown op "pause_"'),
        (["up", newer], 'unknown key "idle_"'),
    ]:
        said = other.run("bulkhead", *words, code=2).err
        assert lacking in said
        assert both in said

    said = other.run("agentlink", "ask", "a", "--key", "k", code=2).err
    assert 'unknown field "key_"' in said
    assert f"This client is version {ours}, and the broker may be older" in said

    other.version = ours
    assert "version" not in other.run("bulkhead", "pause", "team", code=2).err
