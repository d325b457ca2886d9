"""`agentlink mcp` and `bulkhead mcp`, driven by the official SDK's client."""

import base64
import json
import os

import pytest

from harness import eventually
from harness.downloads import DOWNLOAD_PATIENCE
from harness.mcp_client import Sdk

pytestmark = pytest.mark.timeout(DOWNLOAD_PATIENCE)

TEAM = """
    agents:
      model: {}
      boss: {}
      slow: {description: Thinks for a long time}
      shouter: {run: "agentlink serve -- sh -c 'tr a-z A-Z; cp -r $AGENTLINK_IN/. $AGENTLINK_OUT'"}
      stranger: {}
    queues: {jobs: {lease: 5s}}
    boards: [plan]
    links:
      - boss -> model
      - boss -> jobs -> model
      - model -> slow
      - model -> shouter
      - model -> plan
"""


@pytest.fixture(scope="module")
def sdk_process():
    sdk = Sdk()
    yield sdk
    sdk.close()


@pytest.fixture
def sdk(sdk_process, bulkhead):
    yield sdk_process
    for client in list(sdk_process.open):
        sdk_process.disconnect(client)


@pytest.fixture
def team(bulkhead):
    return bulkhead.up(TEAM)


def connect(sdk, team, **options):
    inside = ("exec", team.name, "model", "--", "agentlink", "mcp")
    return sdk.connect(team.bulkhead, *inside, **options)


def read_whole(client, path):
    content, page = b"", {"next_offset": 0}
    while "next_offset" in page:
        page = client.call("read", path=path, offset=page["next_offset"])
        content += page["text"].encode() if "text" in page else base64.b64decode(page["base64"])
    return content


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_both_generations_get_tools_that_name_the_real_peers(sdk, team, mode, version):
    client = connect(sdk, team, mode=mode)
    assert client.version == version
    assert "You are model" in client.instructions
    tools = client.tools()
    assert " ".join(tools) == "send ask wait cancel receive reply read board_read board_write"
    assert "slow (Thinks for a long time), shouter, operator" in tools["ask"]["description"]
    assert "boss, jobs (a queue" in tools["receive"]["description"]
    assert "stranger" not in json.dumps(tools)
    hinted = {
        hint: [name for name, tool in tools.items() if tool["annotations"][f"{hint}Hint"]]
        for hint in ("readOnly", "destructive", "openWorld")
    }
    assert hinted == {
        "readOnly": ["read"],
        "destructive": ["cancel", "board_write"],
        "openWorld": [],
    }

    team.sh("model", "mkdir src; echo 'int x;' > src/x.c")
    (reply,) = client.call("ask", to="shouter", body="hello", attach=["src"])["replies"]
    assert (reply["ok"], reply["body"], reply["attachments"]) == (True, "HELLO", ["src/"])
    assert read_whole(client, reply["attachments_in"] + "/src") == b"x.c"
    assert read_whole(client, reply["attachments_in"] + "/src/x.c") == b"int x;\n"


def test_a_mistake_is_a_result_that_says_what_to_do(sdk, team):
    client = connect(sdk, team)
    assert "may send to: slow, shouter" in client.refusal("send", to="stranger", body="hi")
    assert "needs `body`" in client.refusal("send", to="slow")
    assert "did you mean attach?" in client.refusal("send", to="slow", body="", atach=[])
    assert "`seconds` must be a whole number" in client.refusal("receive", seconds="soon")
    assert "cannot find" in client.refusal("send", to="slow", body="", attach=["missing"])
    assert "attach it" in client.refusal("send", to="slow", body="x" * (2**20 + 1))
    assert client.refusal("read", path="/etc/passwd").startswith("denied")
    assert team.agent("slow")["mail"] == 0
    with pytest.raises(RuntimeError, match="-32602"):
        client.call("deploy")


def test_bad_lines_are_refused_and_the_server_goes_on(team):
    def request(number, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})

    version = "io.modelcontextprotocol/protocolVersion"
    capabilities = "io.modelcontextprotocol/clientCapabilities"
    lines = [
        "{",
        "[" * 200_000 + "]" * 200_000,
        request(1, "resources/list"),
        request(2, "tools/list", _meta={version: "2099-01-01"}),
        request(3, "initialize", protocolVersion="2024-11-05", capabilities={"new": {}}),
        request(4, "initialize", protocolVersion="2099-01-01"),
        request(5, "tools/list", _meta={version: "2026-07-28", capabilities: {}}),
        request(6, "tools/list"),
        request(7, "tools/call", name="receive"),  # The end of stdin ends its wait.
    ]
    answers = team.agentlink("model", "mcp", stdin="\n".join(lines)).json_lines()
    assert [answer["error"]["code"] for answer in answers[:4]] == [-32700, -32600, -32601, -32022]
    old, unknown, stateless, plain = (answer["result"] for answer in answers[4:8])
    assert (old["protocolVersion"], unknown["protocolVersion"]) == ("2024-11-05", "2025-11-25")
    assert stateless["resultType"] == "complete"
    assert plain == {"tools": stateless["tools"]}


def test_seven_long_messages_fit_the_budget_and_every_byte_can_be_read(sdk, team):
    units = ["plain words ", '"quoted"\n', "\x01\x1b[2J", "é€😀", "\\", "\u202e\U0001f600"]
    bodies = [unit * (40_000 // len(unit.encode())) for unit in units] + [os.urandom(40_000)]
    boss = team.dealer("boss")
    for body in bodies:
        boss.call("send", to="model", body=body)
    client = connect(sdk, team)

    result = client.call("receive", max=7)  # The harness holds each result to the budget.
    assert result["mail_waiting"] == 0
    for message, body in zip(result["messages"], bodies, strict=True):
        sent = body if isinstance(body, bytes) else body.encode()
        if isinstance(body, str):
            assert message["body_preview"] and body.startswith(message["body_preview"])
        assert message["body_bytes"] == len(sent)
        assert read_whole(client, message["body_file"]) == sent
        assert team.exec("model", "cat", message["body_file"]).stdout == sent


def test_long_errors_and_many_attachments_fit_the_budget_too(sdk, team):
    client = connect(sdk, team)
    (request,) = client.call("ask", to="slow", body="", seconds=0)["pending"]
    team.sh("slow", f"""
        agentlink recv
        for name in $(seq -f %0200g 60); do : > $name; set -- "$@" --attach $name; done
        agentlink reply {request} done "$@" --error "$(yes '"' | head -c 4000)!"
    """)  # fmt: skip
    (reply,) = client.call("wait")["replies"]
    assert (reply["ok"], reply["body"]) == (False, "done")
    assert len(reply["attachments"]) + reply["more_attachments"] == 60
    assert len(read_whole(client, reply["attachments_in"]).split()) == 60
    assert read_whole(client, reply["error_file"]).endswith(b'"!')


def test_a_receive_that_is_silently_abandoned_loses_no_mail(sdk, team):
    client, boss = connect(sdk, team), team.dealer("boss")
    client.start("receive")  # Nobody ever looks at its result, and nothing cancels it.
    eventually(lambda: team.agent("model")["receiving"])
    sent = boss.call("send", to="model", body="do not lose me")["message"]
    eventually(lambda: team.agent("model")["held"] == 1)

    eventually(lambda: client.call("board_read", board="plan")["mail_waiting"] == 1)
    for _ in range(5):  # More often than a message has attempts.
        assert [message["id"] for message in client.call("receive")["messages"]] == [sent]

    client.close()
    client = connect(sdk, team)
    (message,) = client.call("receive")["messages"]
    assert (message["body"], message["attempt"]) == ("do not lose me", 2)
    assert client.call("receive", seen=[sent], seconds=0) == {"messages": [], "mail_waiting": 0}
    assert boss.call("status", message=sent)["state"] == "done"


def test_a_receive_that_is_cancelled_or_overtaken_loses_no_mail(sdk, team):
    client, boss = connect(sdk, team), team.dealer("boss")
    overtaken = client.start("receive")
    eventually(lambda: team.agent("model")["receiving"])
    cancelled = client.start("receive", patience=1)
    assert client.finish(overtaken)["messages"] == []
    with pytest.raises(RuntimeError, match=r"(?i)timed out"):
        client.finish(cancelled)

    boss.call("send", to="model", body="first")
    boss.call("send", to="model", body="second")
    eventually(lambda: client.call("board_read", board="plan")["mail_waiting"] == 2)
    assert [m["body"] for m in client.call("receive", max=8)["messages"]] == ["first", "second"]


def test_a_cancelled_call_forgets_no_mail_that_was_shown(sdk, team):
    client, boss = connect(sdk, team), team.dealer("boss")
    boss.call("send", to="model", body="first")
    (shown,) = client.call("receive")["messages"]
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"(?i)timed out"):
            client.finish(client.start("ask", to="operator", body="?", patience=0.3))

    assert client.call("receive", seconds=0)["messages"] == [shown]


def test_a_request_stays_held_until_it_is_answered(sdk, team):
    client, boss = connect(sdk, team), team.dealer("boss")
    first, second = (boss.call("ask", to="jobs", body=n, detach=True)["message"] for n in (1, 2))
    result = client.call("receive")
    assert [(m["id"], m["needs_reply"]) for m in result["messages"]] == [(first, True)]
    assert result["mail_waiting"] == 1, "a reader of a queue takes one at a time"
    assert client.call("receive", seen=[first])["to_answer"] == [first]
    boss.call("cancel", message=second)

    assert client.call("receive", seconds=6)["messages"] == [], "the lease of 5 s is renewed"
    assert client.call("reply", id=first, body="one") == {"answered": first, "mail_waiting": 0}
    (reply,) = boss.call("wait", messages=[first])["replies"]
    assert (reply["body"], reply["attempt"]) == ("one", 1)


def test_a_long_ask_outlives_its_call_its_server_and_the_broker(sdk, team, bulkhead):
    client = connect(sdk, team)
    result = client.call("ask", to="slow", body="think", seconds=1)
    (request,) = result["pending"]
    assert (result["replies"], result["awaiting"]) == ([], [request])
    assert client.call("wait", seconds=0)["pending"] == [request]

    client.close()
    bulkhead.kill_broker()
    client = connect(sdk, team)
    waiting = client.start("wait", ids=[request])
    assert client.call("board_write", board="plan", key="k", value="meanwhile")["version"] == 1
    team.sh("slow", f"agentlink recv; agentlink reply {request} 42")
    assert client.finish(waiting)["replies"][0]["body"] == "42"
    assert team.agent("slow")["received"] == 1


def test_a_reply_can_come_as_mail_and_a_request_can_be_cancelled(sdk, team):
    client = connect(sdk, team)
    request = client.call("ask", to="shouter", body="later", mail=True)["id"]
    (message,) = client.call("receive")["messages"]
    assert (message["reply_to"], message["body"]) == (request, "LATER")

    (request,) = client.call("ask", to="slow", body="", seconds=0)["pending"]
    assert "awaiting" not in client.call("cancel", id=request)
    assert client.call("wait", ids=[request])["replies"][0]["ended"] == "cancelled"


def test_boards(sdk, team):
    client = connect(sdk, team)
    assert client.call("board_read", board="plan", key="owner")["exists"] is False
    client.call("board_write", board="plan", key="owner", value="me", if_version=0)
    again = client.refusal("board_write", board="plan", key="owner", value="you", if_version=0)
    assert again.startswith("conflict")
    assert client.call("board_read", board="plan", key="owner")["value"] == "me"
    client.call("board_write", board="plan", key="owner", delete=True)

    keys = [f"{n:0200d}" for n in range(60)]
    team.operator().call("step", board_set=[{"board": "plan", "key": key} for key in keys])
    first = client.call("board_read", board="plan")
    rest = client.call("board_read", board="plan", after=first["keys"][-1]["key"])
    assert (first["more"], rest["more"]) == (True, False)
    assert [entry["key"] for entry in first["keys"] + rest["keys"]] == keys


# Stands in for a model: it splits its task in two, ends its turn, and joins the replies.
TURN = """
    import json, os, subprocess, sys

    def tool(name, **arguments):
        call = {"name": name, "arguments": arguments}
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["agentlink", "mcp"], **pipes) as server:
            print(line, file=server.stdin, flush=True)
            assert not json.loads(server.stdout.readline())["result"]["isError"]

    heard = sys.stdin.read() + os.environ["AGENTLINK_ERROR"]
    with open("turns", "a") as turns:
        print(heard, file=turns)
    if not os.environ["AGENTLINK_REPLY_TO"]:
        for half in heard.split():
            tool("ask", to="slow", body=half, mail=True)
    print(open("turns").read(), end="")
"""


def test_an_agent_ends_its_turn_and_is_started_again_by_each_reply(bulkhead):
    bulkhead.write("turn.py", TURN)
    team = bulkhead.up("""
        agents:
          model: {run: agentlink serve -- python3 turn.py, files: [turn.py]}
          slow: {}
        links: [model -> slow]
    """)
    request = team.run("ask", "model", "left right", "--detach").out.strip()

    def rests_after(turns):
        lines = team.sh("model", "cat turns || true").out.splitlines()
        return len(lines) == turns and team.agent("model")["receiving"]

    def answer(*words):
        asked = team.agentlink("slow", "recv", "--json").json()
        team.agentlink("slow", "reply", asked["id"], asked["body"].upper(), *words)

    eventually(lambda: rests_after(1))
    assert not [line for line in bulkhead.processes().values() if line.startswith("python3")]
    answer()
    eventually(lambda: rests_after(2))
    assert team.run("status", request).out.strip() == "held"

    team.run("down")
    bulkhead.run("up", "--name", team.name)
    answer("--error", " went wrong")
    assert team.run("wait", request).out == "left right\nLEFT\nRIGHT went wrong\n"
    eventually(lambda: team.agent("model")["held"] == 0)


def test_a_deferred_request_fails_with_its_command_or_a_wrong_id(bulkhead):
    bulkhead.write("turn.sh", """
        [ -z "$AGENTLINK_REPLY_TO" ] || exit 3
        id=$(cat)
        echo "${id:-$(agentlink ask echo --detach --mail)}" >> "$AGENTLINK_DEFER"
    """)  # fmt: skip
    team = bulkhead.up("""
        agents:
          model: {run: agentlink serve -- sh turn.sh, files: [turn.sh]}
          echo: {run: agentlink serve -- cat}
        links: [model -> echo]
    """)
    assert "exited with code 3" in team.run("ask", "model", code=1).err
    for wrong in ("nonsense", "m9-99"):
        assert "$AGENTLINK_DEFER" in team.run("ask", "model", wrong, code=1).err


ECHO = """
    lead: echo
    agents:
      echo:
        description: Sends it all back
        run: agentlink serve -- sh -c 'echo heard >&2; cat; cp -a $AGENTLINK_IN/. $AGENTLINK_OUT'
"""


@pytest.mark.each_user
def test_the_operator_runs_only_the_topologies_that_were_named(sdk, bulkhead):
    private = bulkhead.up(ECHO, file="one.yaml")
    bulkhead.write("two.yaml", ECHO)
    client = sdk.connect(bulkhead, "mcp", "one.yaml", "two.yaml")
    assert "in one: echo (the lead; Sends it all back)" in client.tools()["ask"]["description"]
    assert "call `up` first" in client.refusal("ask", team="one", to="echo", body="hi")
    assert "one of: one, two" in client.refusal("down", team="three")

    session = client.call("up", team="one")["session"]
    assert session != private.name
    assert client.call("up", team="one")["session"] == session
    assert client.call("ask", team="one", to="echo", body="hi")["replies"][0]["body"] == "hi"
    eventually(lambda: "echo | heard" in client.call("logs", team="one")["output"])
    bulkhead.run("exec", session, "echo", "--", "agentlink", "send", "operator", "news")
    assert client.call("status", team="one")["mail_waiting"] == 1
    assert client.call("receive", team="one")["messages"][0]["body"] == "news"

    client.close()
    client = sdk.connect(bulkhead, "mcp", "one.yaml")
    assert client.call("receive")["messages"][0]["body"] == "news"
    client.call("down")
    assert client.call("status")["state"] == "stopped"
    client.call("down", delete=True)
    assert [s["name"] for s in bulkhead.run("ps", "--json").json()] == [private.name]
    assert private.info()["state"] == "running"


def test_the_operator_attaches_and_reads_only_what_was_shared_or_sent(sdk, bulkhead):
    private = bulkhead.write("shared-not/key", "made-up key")
    bulkhead.write("shared/notes", "notes")
    others = bulkhead.write(bulkhead.root / "user/.cache/bulkhead/mail/another-team/body", "")
    (bulkhead.work / "shared/link").symlink_to(private)
    client = sdk.connect(bulkhead, "mcp", bulkhead.topology(ECHO), "--share", "shared")
    client.call("up")

    (reply,) = client.call("ask", to="echo", body="", attach=["shared"])["replies"]
    returned = reply["attachments_in"] + "/shared"
    assert returned.startswith(bulkhead.env["HOME"] + "/.cache/bulkhead/mail/")
    assert read_whole(client, returned + "/notes") == b"notes"
    client.call("send", to="echo", body="", attach=[returned + "/notes"])
    outside = [str(private), str(others), ".", "shared/../shared-not/key"]
    for path in (*outside, "shared/link", returned + "/link"):
        assert client.refusal("send", to="echo", body="", attach=[path]).startswith("denied")
        assert client.refusal("read", path=path).startswith("denied")

    def refusal(*options):
        return bulkhead.run("mcp", "team.yaml", *options, code=2).err

    assert "overlaps Bulkhead's state" in refusal("--share", bulkhead.root)
    assert "overlaps Bulkhead's state" in refusal("--into", bulkhead.home / "mail")
    assert "holds the secrets" in refusal("--share", ".", "--secrets", bulkhead.write(".env", ""))
