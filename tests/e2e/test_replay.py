"""`replay`, and the recordings of services with `record: true`."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import Session, eventually


def serving(script, *options, **keys):
    return {"run": ["agentlink", "serve", *options, "--", "sh", "-c", script], **keys}


def sessions(bulkhead):
    return [session["name"] for session in bulkhead.run("ps", "--json").json()]


@pytest.fixture
def model():
    """It never gives the same answer twice, and streams each in two pieces."""
    counter = itertools.count(1)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            prompt = self.rfile.read(int(self.headers["Content-Length"]))
            server.calls += 1
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("X-Echo", self.headers["X-Key"])
            self.send_header("Connection", "close")
            self.end_headers()
            for piece in (b"answer %d" % next(counter), b" to " + prompt, b""):
                if piece or prompt != b"hang up":
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls = 0
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def with_model(bulkhead, model, **service):
    bulkhead.write("work.sh", 'curl -sS -d @- "$MODEL_URL/v1/chat"\n')
    bulkhead.write(".env", "KEY=made-up-key-0123456789\n")
    service |= {
        "url": f"http://127.0.0.1:{model.server_port}",
        "headers": {"x-key": {"secret": "KEY"}},
    }
    topology = {
        "name": "team",
        "agents": {"writer": serving("sh work.sh", files=["work.sh"])},
        "services": {"model": service},
        "links": ["writer -> model"],
    }
    return bulkhead.up(topology, "--secrets", ".env")


PLANNER = """
    task=$(cat); echo "working on $task" >&2
    code=$(agentlink ask coder "write $task" --into got)
    agentlink board set notes last "$code" > /dev/null
    agentlink send news "did $task" > /dev/null
    echo "$code, $(cat got/file), $(agentlink board get notes style)"
"""


def test_an_agent_does_the_same_on_the_same_mail_and_a_change_is_shown(bulkhead):
    coder = (
        'date +%N > file; agentlink reply "$AGENTLINK_MESSAGE" "$(cat) $(date +%N)" --attach file'
    )
    team = bulkhead.up(
        {
            "name": "team",
            "agents": {"planner": serving(PLANNER), "coder": serving(coder, replicas=2), "log": {}},
            "topics": ["news"],
            "boards": ["notes"],
            "links": ["planner -> coder", "planner <-> notes", "planner -> news", "news -> log"],
        }
    )
    for task, style in (("parser", "terse"), ("lexer", "plain")):
        team.run("board set", "notes", "style", style)
        assert team.run("ask", "planner", task).out.endswith(f"{style}\n")
    journal = team.run("trace", "--json").out

    same = team.run("replay", "planner")
    assert same.out == "planner did the same: 8 steps, on 2 messages\n"
    assert "planner | working on lexer" in same.err

    changed = PLANNER.replace('"did $task"', '"did ${task%exer}"')
    differs = team.run(
        "replay", "planner", "--run", f"agentlink serve -- sh -c '{changed}'", code=1
    )
    first, mail, original, replay = differs.out.splitlines()
    assert first == "planner differs at step 7"
    assert mail.endswith("from operator: lexer")
    assert original == "  original:  sent to news: did lexer"
    assert replay == "  replay:    sent to news: did l"

    assert (
        "replay:    exited with code 3"
        in team.run("replay", "planner", "--run", "exit 3", code=1).out
    )
    silent = team.run("replay", "planner", "--run", "sleep 600", "--timeout", "200ms", code=1)
    assert "did nothing more for 200ms" in silent.out
    assert "name one of coder.0, coder.1" in team.run("replay", "coder", code=2).err
    assert "did you mean planner?" in team.run("replay", "planer", code=1).err
    assert team.run("trace", "--json").out == journal
    assert sessions(bulkhead) == ["team"]


def test_retries_restarts_forwards_and_mailed_replies_are_given_again(bulkhead):
    script = """
        if [ ! -e started ]; then touch started; exit 7; fi
        agentlink ask --detach --mail last side > /dev/null
        agentlink recv --from last > side
        exec agentlink serve --to last -- sh -c '[ $AGENTLINK_ATTEMPT = 2 ] && cat side -'
    """
    team = bulkhead.up(
        {
            "agents": {
                "middle": {"run": script, "restart": "on-failure"},
                "last": serving("tr a-z A-Z", fresh=True),
            },
            "links": ["middle -> last"],
        }
    )
    team.run("send", "middle", "plain")
    eventually(lambda: team.agent("last").get("received") == 2, "both messages to arrive")
    eventually(lambda: team.agent("last")["state"] == "idle")
    team.run("down")
    assert team.run("replay", "middle").out == "middle did the same: 3 steps, on 3 messages\n"
    assert team.run("replay", "last").out == "last did the same: 1 step, on 2 messages\n"
    more = """agentlink serve -- sh -c 'x=$(tr a-z A-Z); printf $x; [ $x = SIDE ]'"""
    assert "original:  did nothing more" in team.run("replay", "last", "--run", more, code=1).out


def test_the_last_of_a_chain_answers_the_request_that_it_was_handed(bulkhead):
    agents = {"first": serving("rev", "--to", "second"), "second": serving("tr a-z A-Z")}
    team = bulkhead.up({"agents": agents, "links": ["first -> second"]})
    assert [team.run("ask", "first", word).out for word in ("ab", "cd")] == ["BA", "DC"]
    for name in agents:
        assert team.run("replay", name).out == f"{name} did the same: 2 steps, on 2 messages\n"


def test_an_agent_that_sent_nothing_must_still_take_its_mail(bulkhead):
    team = bulkhead.up({"agents": {"a": serving("cat > /dev/null")}})
    sent = team.run("send", "a", "quiet work").out.strip()
    eventually(lambda: team.run("status", sent).out == "done\n")
    assert team.run("replay", "a").out == "a did the same: 0 steps, on 1 message\n"
    for command in ("exit 7", "true", "nosuchprogram", "sleep 600", "agentlink serve -- false"):
        assert "differs" in team.run("replay", "a", "--run", command, "--timeout", "1s", code=1).out


def test_work_that_was_cancelled_or_stopped_is_no_difference(bulkhead):
    script = """
        x=$(cat); [ -e $x ] && again=true; touch $x
        agentlink send operator $x > /dev/null
        [ $again ] || exec sleep 600
    """
    team = bulkhead.up({"agents": {"a": serving(script)}})
    first = team.run("ask", "a", "first", "--detach").out.strip()
    team.run("recv")
    team.run("cancel", first)
    second = team.run("ask", "a", "second", "--detach").out.strip()
    team.run("recv")
    team.run("down")
    bulkhead.run("up", "--name", team.name)
    team.run("wait", second)
    assert team.run("replay", "a").out == "a did the same: 4 steps, on 3 messages\n"


def test_an_answer_that_was_cut_short_is_played_so(bulkhead, model):
    team = with_model(bulkhead, model, record=True)
    assert "code 18" in team.run("ask", "writer", "hang up", code=1).err
    assert "did the same" in team.run("replay", "writer").out


def test_a_failure_becomes_a_test_that_needs_no_model_and_no_key(bulkhead, model):
    team = with_model(bulkhead, model, record=True)
    assert team.run("ask", "writer", "a poem").out == "answer 1 to a poem"
    bulkhead.kill_broker()
    assert team.run("ask", "writer", "a poem").out == "answer 2 to a poem"
    for path in bulkhead.home.glob("sessions/*/recordings/*/*/*"):
        assert b"made-up-key" not in path.read_bytes()
    team.run("export", "case.bulkhead")
    team.run("rm")

    case = Session(bulkhead, bulkhead.run("import", "case.bulkhead").out.strip())
    assert "did the same: 2 steps" in case.run("replay", "writer", "--offline").out

    bulkhead.write("work.sh", '(cat; echo " please") | curl -sS -d @- "$MODEL_URL/v1/chat"\n')
    reworded = case.run("replay", "writer", "team.yaml")
    assert "was given recorded answer 1, though its request differs" in reworded.err

    bulkhead.write("work.sh", 'for _ in 1 2 3; do curl -sS -d "a poem" "$MODEL_URL/v1/chat"; done')
    greedy = case.run("replay", "writer", "team.yaml", code=1)
    assert "no recorded answer is left" in greedy.err
    assert "\n-answer 1 to a poem\n+answer 1 to a poemanswer 2" in greedy.out
    assert model.calls == 2


def test_a_service_without_a_recording_is_really_reached_unless_offline(bulkhead, model):
    team = with_model(bulkhead, model)
    team.run("ask", "writer", "a poem")
    live = team.run("replay", "writer", code=1)
    assert "writer will really reach model" in live.err
    assert "answer 2 to a poem" in live.out
    assert "replay with --offline" in team.run("replay", "writer", "--offline", code=1).err
    assert model.calls == 2


def test_recordings_are_bounded_and_a_trimmed_journal_is_refused(bulkhead, model):
    bulkhead.config({"limits": {"recordings": "6KiB", "journal": "64KiB"}})
    team = with_model(bulkhead, model, record=True)
    for prompt in ("kept", "dropped"):
        assert team.run("ask", "writer", prompt).out.endswith(prompt)
    assert "reached limits.recordings" in team.run("replay", "writer", code=1).err
    for _ in range(8):
        team.run("ask", "writer", json.dumps("x" * 20000))
    assert "limits.journal" in team.run("replay", "writer", code=1).err


def test_a_rehearsal_goes_with_its_command_and_only_it_takes_cues(bulkhead):
    team = bulkhead.up({"name": "team", "agents": {"a": serving("cat")}})
    team.run("ask", "a", "hello")
    replay = team.start("replay", "a", "--run", "echo begun; sleep 600")
    replay.expect("begun")
    assert sessions(bulkhead) == ["team", "team-replay"]
    replay.kill()
    eventually(lambda: sessions(bulkhead) == ["team"], "the rehearsal to be removed")
    assert "no rehearsal" in team.operator().refusal("cue", stop=True).message
