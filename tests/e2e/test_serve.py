"""`agentlink serve`, in real sandboxes."""

import json

import pytest

from harness import eventually

# Each message's body is the script to run for it.
SHELL = ["sh", "-c", 'eval "$(cat)"']


def serving(*options, command=SHELL, **keys):
    return {"run": ["agentlink", "serve", *options, "--", *command], **keys}


def start(bulkhead, worker=None, links=(), **agents):
    agents = {"lead": {}, "worker": worker or serving(), **agents}
    return bulkhead.up({"agents": agents, "links": list(links) or ["lead -> worker"]})


def ask(team, script, *options, code=0):
    return team.agentlink("lead", "ask", "worker", script, *options, code=code)


def reply_to(team, script, code=0):
    return ask(team, script, "--json", code=code).json()


def await_state(team, message, state):
    def status():
        found = team.agentlink("lead", "status", message, "--json").json()
        return found["state"] == state and found

    return eventually(status, f"{message} to be {state}")


def await_log(team, text):
    eventually(lambda: text in team.run("logs", "worker").out, f"{text!r} in the log")


def assert_same_life_serves_on(team):
    assert ask(team, "echo alive").out == "alive\n"
    assert team.agent("worker")["lives"] == 1


@pytest.mark.each_user
def test_the_command_gets_the_message_and_its_output_is_the_reply(bulkhead):
    team = start(bulkhead)
    team.sh("lead", "mkdir src; echo in > src/a; echo note > note")
    script = """
        echo "$AGENTLINK_MESSAGE $AGENTLINK_FROM $PWD"; echo noise >&2
        cp -r "$AGENTLINK_IN"/* "$AGENTLINK_OUT"; chmod a-w "$AGENTLINK_OUT/src"
    """
    reply = ask(team, script, "--attach", "src", "--attach", "note", "--into", "got", "--json")
    assert reply.json()["body"] == f"{reply.json()['id']} lead /workspace\n"
    assert reply.json()["exit_code"] == 0
    assert team.sh("lead", "cat got/src/a got/note").out == "in\nnote\n"
    await_log(team, "noise")
    left = 'find /workspace "$AGENTLINK_IN" "$AGENTLINK_OUT" -mindepth 1; find ~ /tmp -name note'
    assert ask(team, left).out == ""


def test_bodies_pass_through_unchanged_and_structured_ones_as_json(bulkhead):
    team = start(bulkhead, serving(command=["cat"]))
    for body in (b"", bytes(range(256)) * 4096):
        assert team.agentlink("lead", "ask", "worker", "-", stdin=body).stdout == body
    reply = team.operator().call("ask", to="worker", body={"n": 1})["reply"]
    assert json.loads(reply["body"]) == {"n": 1}


def test_cd_runs_it_in_the_one_attached_folder(bulkhead):
    team = start(bulkhead, serving("--cd", command=["./check"]))
    team.sh("lead", "mkdir src; echo 'basename $PWD' > src/check; chmod +x src/check")
    assert ask(team, "", "--attach", "src").out == "src\n"
    assert ask(team, "", "--attach", "src/check").out == "in\n"
    assert "cannot run ./check" in ask(team, "", code=1).err


def test_a_failed_request_is_answered_with_all_that_the_command_made(bulkhead):
    team = start(bulkhead)
    script = "echo half; echo log > $AGENTLINK_OUT/log; seq 9999 >&2; echo boom >&2; exit 3"
    failed = ask(team, script, "--into", "got", code=1)
    assert failed.out == "half\n"
    assert "exited with code 3" in failed.err
    assert failed.err.endswith("9999\nboom\n")
    assert team.sh("lead", "cat got/log").out == "log\n"
    kept = "find ~/.cache/agentlink -name log"
    assert team.sh("worker", kept).out.endswith("/out/log\n")
    assert ask(team, kept).out == ""
    reply = reply_to(team, "exit 3", code=1)
    assert (reply["ended"], reply["exit_code"], reply["attempt"]) == ("exit", 3, 1)


@pytest.mark.parametrize("failure", ["exit 75", "kill -9 $$"])
def test_a_request_is_tried_again_after_exit_75_or_a_signal(bulkhead, failure):
    team = start(bulkhead)
    assert reply_to(team, f"[ $AGENTLINK_ATTEMPT = 2 ] || {failure}")["attempt"] == 2


def test_another_message_is_tried_until_it_is_dead_and_its_stdout_is_logged(bulkhead):
    team = start(bulkhead, serving(attempts=2))
    sent = team.agentlink("lead", "send", "worker", "echo try $AGENTLINK_ATTEMPT; exit 3")
    assert "code 3" in await_state(team, sent.out.strip(), "dead")["reason"]
    await_log(team, "try 2")
    await_state(team, team.agentlink("lead", "send", "worker", "true").out.strip(), "done")


def test_long_stdout_becomes_an_attachment(bulkhead):
    team = start(bulkhead)
    peak = "grep VmHWM /proc/$PPID/status"
    script = "head -c 100000000 /dev/zero; echo mine > $AGENTLINK_OUT/stdout"
    sizes = {a["name"]: a["size"] for a in reply_to(team, script)["artifacts"]}
    assert sizes == {"stdout": 5, "stdout.1": 100_000_000}
    assert int(ask(team, peak).out.split()[1]) < 50_000
    assert len(ask(team, f"head -c {2**20} /dev/zero").stdout) == 2**20


def test_a_command_may_ignore_stdin_and_leave_a_child_behind(bulkhead):
    child = "(read -r _ < go; echo late; echo later >&2; agentlink send operator survived) &"
    team = start(bulkhead, serving(command=["sh", "-c", f"mkfifo go; {child} echo early"]))
    assert team.agentlink("lead", "ask", "worker", "-", stdin=b"x" * 2**20).out == "early\n"
    team.sh("worker", "echo > go")
    assert team.run("recv").out == "survived"
    await_log(team, "later")


@pytest.mark.parametrize("ending", ["cancelled", "timeout"])
def test_cancel_and_message_timeout_end_all_that_the_command_started(bulkhead, ending):
    limit = {"message_timeout": "2s", "attempts": 1} if ending == "timeout" else {}
    team = start(bulkhead, serving(**limit))
    script = """
        trap '' TERM
        sleep 300 & a=$!; (timeout 300 sleep 300 & echo $! > b); setsid sleep 300 &
        agentlink send operator "$$ $a $(cat b) $!"; wait
    """
    request = ask(team, script, "--detach").out.strip()
    pids = team.run("recv").out.split()
    if ending == "cancelled":
        team.agentlink("lead", "cancel", request)
    assert team.agentlink("lead", "wait", request, "--json", code=1).json()["ended"] == ending
    assert_same_life_serves_on(team)
    eventually(lambda: not set(pids) & set(team.exec("worker", "ls", "/proc").out.split()))


def test_a_lease_is_renewed_while_the_command_runs(bulkhead):
    team = bulkhead.up(
        {
            "agents": {"worker": serving()},
            "queues": {"jobs": {"lease": "1500ms"}},
            "links": ["jobs -> worker"],
        }
    )
    assert team.run("ask", "jobs", "sleep 3.2", "--json").json()["attempt"] == 1


def test_output_is_streamed_to_a_follower_and_printed_once(bulkhead):
    team = start(bulkhead, serving("--stream"))
    script = "mkfifo go; echo first; read -r _ < go; seq 300000; exit 2"
    follower = team.start_agentlink("lead", "ask", "worker", script, "--follow")
    follower.expect("first")
    team.sh("worker", "echo > go")
    assert follower.wait(1).out.split() == ["first", *map(str, range(1, 300_001))]
    assert ask(team, "echo plain").out == "plain\n"
    assert "agentlink wait m" in ask(team, "sleep 300", "--follow", "--timeout", 0.1, code=4).err


def test_following_a_worker_that_does_not_stream_prints_its_reply(bulkhead):
    assert ask(start(bulkhead), "echo whole", "--follow").out == "whole\n"


def test_a_pipeline_answers_with_its_last_stage(bulkhead):
    last = ["sh", "-c", 'cat - "$AGENTLINK_IN"/* | tr a-z A-Z | tee last']
    links = ["lead -> worker -> upper"]
    team = start(bulkhead, serving("--to", "upper"), links, upper=serving(command=last))
    reply = reply_to(team, "echo body; echo file > $AGENTLINK_OUT/f")
    assert (reply["body"], reply["from"]) == ("BODY\nFILE\n", "upper")
    assert reply_to(team, "echo early; exit 4", code=1)["body"] == "early\n"
    team.agentlink("lead", "send", "worker", "echo sent; : > $AGENTLINK_OUT/f")
    eventually(lambda: team.sh("upper", "cat last").out == "SENT\n")


@pytest.mark.parametrize(
    ("link", "script", "reason"),
    [
        ({"artifacts": False}, ": > $AGENTLINK_OUT/f", "artifacts"),
        ({"max_size": 100}, "seq 1000", "max_size"),
        ({}, "mkfifo $AGENTLINK_OUT/queue", "FIFO"),
        ({}, "ln -s nowhere $AGENTLINK_OUT/dangling", "dangling"),
        ({}, "cd $AGENTLINK_OUT; seq 2001 | xargs touch", "put them in a folder"),
    ],
)
def test_a_reply_that_is_refused_becomes_a_failure_in_words(bulkhead, link, script, reason):
    team = start(bulkhead, links=[{"from": "lead", "to": "worker", **link}])
    reply = reply_to(team, script, code=1)
    assert reason in reply["error"]
    assert reply["attempt"] == 1
    assert_same_life_serves_on(team)


def test_a_forward_that_is_refused_fails_the_message(bulkhead):
    team = start(bulkhead, serving("--to", "nobody", attempts=1))
    assert "denied" in ask(team, "true", code=1).err
    sent = team.agentlink("lead", "send", "worker", "true").out.strip()
    assert "nobody" in await_state(team, sent, "dead")["reason"]


def test_a_command_may_settle_its_own_message_or_remove_its_folders(bulkhead):
    team = start(bulkhead)
    script = "mkfifo go; agentlink reply $AGENTLINK_MESSAGE mine; read -r _ < go; echo ran on >&2"
    assert ask(team, script).out == "mine"
    team.sh("worker", "echo > go")
    await_log(team, "ran on")
    assert ask(team, 'rmdir "$AGENTLINK_IN" "$AGENTLINK_OUT"; echo ok').out == "ok\n"
    assert_same_life_serves_on(team)


def test_what_the_command_sends_is_caused_by_its_message(bulkhead):
    team = start(bulkhead)
    other = team.agentlink("lead", "send", "worker", "true").out.strip()
    reply = reply_to(team, f"agentlink send operator; agentlink send operator --cause {other}")
    causes = [team.run("recv", "--json").json()["cause"] for _ in range(2)]
    assert causes == [reply["id"], other]


def test_a_fresh_agent_keeps_the_folder_of_a_command_that_failed(bulkhead):
    team = start(bulkhead, serving("--cd", fresh=True, keep="failed"))
    assert ask(team, "ls; : > litter").out == ""
    failed = reply_to(team, "ls; echo clue > evidence; exit 1", code=1)
    assert failed["body"] == ""
    look = "cat ~/.cache/agentlink/*/*/in/evidence"
    assert team.run("exec", "--message", failed["id"], "--", "sh", "-c", look).out == "clue\n"


def test_a_command_runs_once_through_broker_crashes(bulkhead):
    team = start(bulkhead)
    script = "mkfifo go; echo run >> runs; agentlink send operator >&2; read -r _ < go; cat runs"
    request = ask(team, script, "--detach").out.strip()
    team.run("recv")
    bulkhead.kill_broker()
    team.sh("worker", "echo > go")
    bulkhead.kill_broker()
    reply = team.agentlink("lead", "wait", request, "--json").json()
    assert (reply["body"], reply["attempt"]) == ("run\n", 1)
    assert_same_life_serves_on(team)
