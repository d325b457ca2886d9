"""The commands of `bulkhead` that start, end and look into sessions."""

import base64
import json
import re

import pytest

from harness import eventually

ECHO = {"lead": "echo", "agents": {"echo": {"run": ["agentlink", "serve", "--", "cat"]}}}
IDLE = {"agents": {"box": {}}}


def names(bulkhead):
    return [session["name"] for session in bulkhead.run("ps", "--json").json()]


def test_every_command_has_help_with_an_example(bulkhead):
    listing = bulkhead.run("--help").out
    commands = ["run", "up", "down", "rm", "prune", "check", "ps", "logs", "trace", "exec", "stop"]
    commands += ["send", "ask", "wait", "cancel", "recv", "reply", "ack", "nack", "put", "get"]
    commands += ["lock", "serve", "status", "shutdown"]
    commands += ["dead list", "dead retry", "dead drop", "board get", "board set"]
    for command in commands:
        assert re.search(rf"^ +{command.split()[0]}\b", listing, re.MULTILINE)
        text = bulkhead.run(*command.split(), "--help").out
        assert f"bulkhead {command}" in text[text.index("Example") :]
    assert not bulkhead.home.exists()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["rnu"], "run"),
        (["run"], "FILE"),
        (["run", "absent.yaml"], "absent.yaml"),
        (["run", "team.yaml", "--attach", "absent"], "absent"),
        (["run", "team.yaml", "--gitignore"], "--attach"),
        (["run", "team.yaml", "--sandbox", "tent"], "bubblewrap"),
        (["run", "team.yaml", "--name", "my team"], "my-team"),
        (["run", "team.yaml", "--out", "team.yaml"], "--out"),
        (["run", "idle.yaml", "hello"], "no lead"),
        (["up"], "--name"),
        (["up", "--name", "team", "--sandbox", "local"], "FILE"),
        (["check", "team.yaml", "--graph", "png"], "mermaid or dot"),
        (["logs", "team", "echo", "--message", "m1-1"], "not both"),
        (["exec", "team", "--", "true"], "AGENT"),
        (["status", "team"], "bulkhead ps team"),
        (["dead", "retry", "team"], "--all"),
    ],
)
def test_bad_input_is_refused_before_a_broker_starts(bulkhead, args, words):
    bulkhead.topology(ECHO)
    bulkhead.topology(IDLE, "idle.yaml")
    refused = bulkhead.run(*args, code=2)
    assert words in refused.err
    assert refused.out == ""
    assert not bulkhead.home.exists()


def test_check_lists_flows_in_each_form(bulkhead):
    file = bulkhead.topology({"agents": {"a": {}, "b": {}}, "links": ["a -> b"]})
    assert re.search(r"a +-> +b", bulkhead.run("check", file).out)
    assert "digraph" in bulkhead.run("check", file, "--graph", "dot").out
    assert "flowchart" in bulkhead.run("check", file, "--graph", "mermaid").out
    (link,) = bulkhead.run("check", file, "--json").json()["links"]
    assert (link["from"], link["to"]) == ("a", "b")


def test_check_points_at_a_mistake(bulkhead):
    file = bulkhead.topology("agents:\n  a:\n    rnu: x\n")
    assert "team.yaml:3:5" in bulkhead.run("check", file, code=2).err


def test_a_missing_session_is_named(bulkhead):
    for command in ("down", "rm", "ps", "logs", "trace", "recv", "dead list", "up --name"):
        assert "nowhere" in bulkhead.run(*command.split(), "nowhere", code=1).err


def test_up_prints_the_name_and_mails_the_answer(bulkhead):
    session = bulkhead.up(ECHO, "hello")
    assert session.name == "team"
    assert session.run("recv").out == "hello"
    assert session.run("ask", "echo", "again").out == "again"
    assert bulkhead.up(ECHO).name != session.name


def test_down_keeps_what_up_resumes_and_rm_deletes(bulkhead):
    session = bulkhead.up(IDLE)
    session.sh("box", "echo kept > note")
    assert session.run("down").out == ""
    assert session.run("ps", "--json").json()["state"] == "stopped"
    assert all("bulkhead-" in command for command in bulkhead.processes().values())
    assert "`bulkhead up --name team`" in bulkhead.run("up", session.name, code=2).err
    assert bulkhead.run("up", "--name", session.name).out == "team\n"
    assert session.exec("box", "cat", "note").out == "kept\n"
    session.run("rm")
    assert names(bulkhead) == []


def test_up_applies_a_difference(bulkhead):
    session = bulkhead.up(IDLE)
    file = bulkhead.topology({"agents": {"box": {}, "extra": {}}})
    assert "extra" in bulkhead.run("up", file, "--name", session.name).err
    session.exec("extra", "true")


def test_up_names_an_agent_that_cannot_start(bulkhead):
    file = bulkhead.topology({"agents": {"box": {}, "typo": {"run": ["no-such-program"]}}})
    failed = bulkhead.run("up", file, code=1)
    assert "typo could not start" in failed.err
    assert "no-such-program" in failed.err
    bulkhead.up({"agents": {"box": {}, "typo": {"run": ["sleep", "600"]}}}, "--name", "team")


def test_a_refused_message_leaves_an_existing_session_running(bulkhead):
    session = bulkhead.up(ECHO)
    session.run("down")
    bulkhead.run("up", "team.yaml", "-", "--name", "team", stdin=b"x" * (2**20 + 1), code=2)
    assert session.run("ask", "echo", "alive").out == "alive"


def test_local_warns_each_time(bulkhead):
    assert "warning" in bulkhead.run("up", bulkhead.topology(IDLE), "--sandbox", "local").err
    bulkhead.run("down", "team")
    assert "warning" in bulkhead.run("up", "--name", "team").err


def test_prune_and_rm_take_only_what_they_should(bulkhead):
    for name in ("a", "b", "c"):
        bulkhead.up(IDLE, "--name", name)
    bulkhead.run("down", "a")
    assert bulkhead.run("prune", "--all").out == "a\n"
    assert bulkhead.run("prune", "--all", "--json").json() == []
    bulkhead.run("rm", "a", "b", code=1)
    assert names(bulkhead) == ["c"]


def test_ps_shows_agents_and_mailboxes(bulkhead):
    session = bulkhead.up(IDLE | {"queues": ["jobs"], "links": ["jobs -> box"]})
    session.run("send", "jobs", "work")
    assert bulkhead.run("ps").out.splitlines()[1].split()[:4] == ["team", "running", "1/1", "1"]
    rows = [line.split() for line in session.run("ps").out.splitlines()]
    assert ["box", "running", "bubblewrap"] in [row[:3] for row in rows]
    assert ["jobs", "queue", "1", "0"] in rows


def test_logs_are_whole_printable_lines(bulkhead):
    script = r"printf 'one\n\033[2J\377\nunfinished'"
    session = bulkhead.up({"agents": {"a": {"run": script}, "b": {"run": "echo two >&2"}}})
    assert "b | two\n" in session.run("logs", "-f").out
    assert session.run("logs", "a").out == "a | one\na | \\x1b[2J\\xff\na | unfinished\n"
    pieces = session.run("logs", "a", "--json").json_lines()
    exact = [
        p["data"].encode() if "data" in p else base64.b64decode(p["data_base64"]) for p in pieces
    ]
    assert b"".join(exact) == b"one\n\033[2J\377\nunfinished"


def test_logs_and_trace_follow_until_the_session_stops(bulkhead):
    session = bulkhead.up({"agents": {"a": {"run": "while agentlink recv; do echo; done"}}})
    logs, trace = session.start("logs", "-f"), session.start("trace", "-f")
    session.run("send", "a", "news")
    logs.expect("a | news\n")
    trace.expect("message: news")
    session.run("down")
    logs.wait()
    assert "session stopped" in trace.wait().out


def test_a_closed_pipe_ends_logs_quietly(bulkhead):
    bulkhead.up({"agents": {"a": {"run": "seq 100000; sleep 600"}}})
    piped = bulkhead.spawn("sh", "-c", "{ bulkhead logs team -f; echo $? >&2; } | head -n 1").wait()
    assert (piped.out, piped.err) == ("a | 1\n", "1\n")


def test_trace_tells_who_said_what(bulkhead):
    session = bulkhead.up(ECHO)
    session.run("ask", "echo", "ping")
    text = session.run("trace").out
    assert re.search(
        r"operator -> echo  (\S+) request: ping\n.*echo -> operator  \1 reply", text, re.S
    )
    events = session.run("trace", "--json").json_lines()
    said = [(e["event"], e["from"], e["body"]) for e in events if "body" in e]
    assert said == [("sent", "operator", "ping"), ("replied", "echo", "ping")]


def test_exec_passes_streams_and_the_exit_code(bulkhead):
    session = bulkhead.up(IDLE)
    data = bytes(range(256)) * 8192
    done = session.sh("box", "cat; echo oops >&2; exit 7", stdin=data, code=7)
    assert (done.stdout == data, done.err) == (True, "oops\n")
    session.exec("box", "true", stdin=data)
    session.exec("box", "true", stdin=None)
    session.sh("box", "kill -9 $$", code=137)
    assert session.exec("box", "echo", "--help me", "--", "").out == "--help me -- \n"
    assert "box" in session.exec("bxo", "true", code=None).err


def test_a_failed_task_is_opened_by_its_message(bulkhead):
    task = "cat > input; cat input >&2; echo >&2; exit 3"
    worker = {
        "run": ["agentlink", "serve", "--", "sh", "-c", task],
        "fresh": True,
        "keep": "failed",
    }
    session = bulkhead.up({"agents": {"box": {}, "worker": worker}})
    first, second = (session.run("ask", "worker", body, "--detach").out.strip() for body in "ab")
    session.run("wait", first, second, code=1)
    assert session.run("exec", "--message", first, "--", "cat", "input").out == "a"
    lines = eventually(lambda: session.run("logs", "--message", second).out)
    assert "| b\n" in lines
    assert "| a\n" not in lines


def test_dead_letters_are_listed_retried_and_dropped(bulkhead):
    session = bulkhead.up({"agents": {"box": {"attempts": 1}}})
    ids = [session.run("send", "box", body).out.strip() for body in "abc"]
    for message in ids:
        session.sh("box", f"agentlink recv --hold; agentlink nack {message}")
    assert [letter["id"] for letter in session.run("dead list", "--json").json_lines()] == ids
    assert session.run("dead list").out.splitlines()[1].split()[:3] == [ids[0], "operator", "box"]
    assert session.run("dead retry", ids[1]).out == f"{ids[1]}\n"
    assert session.agentlink("box", "recv").out == "b"
    session.run("dead drop", ids[1], code=1)
    assert session.run("dead drop", "--all").out.split() == [ids[0], ids[2]]
    assert session.run("dead list", "--json").out == ""


def test_the_operator_asks_and_is_asked(bulkhead):
    session = bulkhead.up(IDLE)
    request = session.run("ask", "box", "--detach").out.strip()
    assert session.run("status", request).out.startswith("queued")
    session.run("wait", request, "--timeout", "10ms", code=4)
    session.run("cancel", request)
    session.run("wait", request, code=1)

    asking = session.start_agentlink("box", "ask", "operator", "may I?")
    session.run("reply", session.run("recv", "--json").json()["id"], "yes")
    assert asking.wait().out == "yes"

    session.agentlink("box", "send", "operator", "news")
    session.run("nack", session.run("recv", "--hold", "--json").json()["id"])
    again = session.run("recv", "--hold", "--json").json()
    assert again["attempt"] == 2
    session.run("ack", again["id"])


def test_the_operator_has_artifacts_boards_and_locks(bulkhead):
    session = bulkhead.up(IDLE | {"boards": ["plan"], "links": ["plan -> box"]})
    ref = session.run("put", bulkhead.write("in.txt", "content")).out.strip()
    session.run("get", ref, "out.txt")
    assert (bulkhead.work / "out.txt").read_text() == "content"
    session.run("board set", "plan", "goal", "ship")
    inside = ["bulkhead", "board", "get", session.name, "plan", "goal", "--json"]
    assert json.loads(session.run("lock", "plan", "goal", "--", *inside).out)["value"] == "ship"


def test_stop_ends_a_named_instance(bulkhead):
    echo = ECHO["agents"]["echo"] | {"replicas": "0..2"}
    session = bulkhead.up({"agents": {"box": {}, "echo": echo}})
    session.run("ask", "echo.auth", "hello")
    assert session.agent("echo.auth")["state"] == "running"
    session.run("stop", "echo.auth")
    assert session.agent("echo.auth").get("state") != "running"
