"""`bulkhead run`, in a pipe and on a terminal."""

import os
import re
import signal

import pytest

from harness import Session, eventually
from harness.terminal import Terminal


def lead(script, **keys):
    return {"lead": "boss", "agents": {"boss": {"run": script, **keys}}}


def serving(script, **keys):
    return lead(["agentlink", "serve", "--", "sh", "-ec", script], **keys)


def states(bulkhead):
    return [session["state"] for session in bulkhead.run("ps", "--json").json()]


def assert_nothing_runs(bulkhead):
    assert all("bulkhead-" in command for command in bulkhead.processes().values())
    assert [path.name for path in bulkhead.home.rglob("*") if path.is_socket()] == ["control.sock"]


def test_the_answer_alone_is_on_stdout_and_nothing_is_left(bulkhead):
    file = bulkhead.topology(serving("echo thinking >&2; cat"))
    done = bulkhead.run("run", file, "-", stdin=b"\xff\x00binary")
    assert done.stdout == b"\xff\x00binary"
    assert "boss | thinking\n" in done.err
    assert not re.search("[\x1b\r]", done.err)
    assert states(bulkhead) == []
    assert_nothing_runs(bulkhead)


def test_attachments_go_in_trimmed_and_come_out(bulkhead):
    for name in ("main.c", "main.o", "secret"):
        bulkhead.write(f"src/{name}", "")
    bulkhead.write("src/.gitignore", "secret\n")
    file = bulkhead.topology(serving('ls "$AGENTLINK_IN/src" > "$AGENTLINK_OUT/listing"'))
    bulkhead.run("run", file, "--attach", "src", "--exclude", "*.o", "--gitignore", "--out", "a/b")
    assert os.listdir(bulkhead.work / "a/b") == ["listing"]
    assert (bulkhead.work / "a/b/listing").read_text() == "main.c\n"


def test_mail_is_shown_and_replaces_no_file(bulkhead):
    mine = bulkhead.write("report.md", "mine")
    script = "echo theirs > report.md; agentlink send operator 'a report' --attach report.md"
    done = bulkhead.run("run", bulkhead.topology(lead(script)))
    assert done.out == ""
    assert "boss -> operator: a report\n" in done.err
    assert "saved report.1.md" in done.err
    assert mine.read_text() == "mine"
    assert (bulkhead.work / "report.1.md").read_text() == "theirs\n"


def test_all_output_and_mail_outlast_the_session(bulkhead):
    script = "for i in $(seq 150); do agentlink send operator $i >/dev/null; done; seq 50000"
    err = bulkhead.run("run", bulkhead.topology(lead(script + "; printf last"))).err
    assert re.findall(r"operator: (\d+)", err) == [str(i) for i in range(1, 151)]
    assert re.findall(r"boss \| (.*)", err) == [*map(str, range(1, 50001)), "last"]


def test_a_request_to_the_operator_is_answered_from_outside(bulkhead):
    run = bulkhead.start("run", bulkhead.topology(serving("agentlink ask operator 'may I?'")), "go")
    run.expect("answer it with")
    assert "boss asks operator: may I?" in run.err
    bulkhead.run(*re.search(r"bulkhead (reply \S+ \S+)", run.err)[1].split(), "yes")
    assert run.wait().out == "yes"


@pytest.mark.parametrize(
    "topology",
    [lead("true"), lead("agentlink recv"), lead("agentlink recv", attempts=1)],
    ids=["unread", "read", "read-once"],
)
def test_a_lead_that_exits_0_without_answering_is_a_success(bulkhead, topology):
    done = bulkhead.run("run", bulkhead.topology(topology), "hello")
    assert (done.out, states(bulkhead)) == ("", [])
    assert "dead letter" not in done.err


@pytest.mark.parametrize(
    ("topology", "why"),
    [
        (lead("exit 3"), "boss.* exited with code 3"),
        (lead("agentlink recv; exit 3"), "boss.* exited with code 3"),
        (lead(["no-such-program"]), "boss.*no-such-program"),
        (serving("exit 4"), "boss.* code 4"),
        (lead("sleep 600") | {"timeout": "200ms"}, "time"),
    ],
    ids=["exit", "exit-holding", "missing", "failed-answer", "timeout"],
)
def test_a_failure_is_named_and_its_data_kept(bulkhead, topology, why):
    err = bulkhead.run("run", bulkhead.topology(topology), "hello", code=1).err
    assert re.search(f"team failed: .*{why}", err), err
    assert "bulkhead up --name team" in err
    assert "bulkhead rm team" in err
    assert states(bulkhead) == ["stopped"]
    assert_nothing_runs(bulkhead)


def test_without_a_lead_every_agent_counts(bulkhead):
    agents = {"a": {"run": "true"}, "b": {"run": "true"}}
    bulkhead.run("run", bulkhead.topology({"agents": agents}))
    agents["b"]["run"] = "printf 'last words'; exit 5"
    err = bulkhead.run("run", bulkhead.topology({"agents": agents}), code=1).err
    assert "b | last words\nb exited with code 5\n" in err
    assert re.search("team failed: .*b.* code 5", err)


def test_a_restart_is_told(bulkhead):
    topology = lead("test -e tried || { touch tried; exit 2; }", restart="on-failure")
    assert (
        "boss exited with code 2; it restarts"
        in bulkhead.run("run", bulkhead.topology(topology)).err
    )


def test_keep_and_kept_volumes_leave_a_stopped_session(bulkhead):
    bulkhead.run("run", bulkhead.topology(lead("echo hi > note")), "--keep", "--name", "kept")
    assert Session(bulkhead, "kept").exec("boss", "cat", "note").out == "hi\n"
    assert "kept" in bulkhead.run("run", "team.yaml", "--name", "kept", code=1).err

    topology = lead("agentlink ask worker; true") | {"links": ["boss -> worker"]}
    topology["agents"]["worker"] = serving("exit 1", fresh=True, keep="failed")["agents"]["boss"]
    assert "1 kept volume" in bulkhead.run("run", bulkhead.topology(topology)).err
    assert states(bulkhead) == ["stopped", "stopped"]


def test_an_opening_message_that_fails_leaves_nothing(bulkhead):
    file = bulkhead.topology(serving("cat"))
    (bulkhead.work / "src").mkdir()
    os.mkfifo(bulkhead.work / "src/fifo")
    assert "fifo" in bulkhead.run("run", file, "--attach", "src", code=2).err
    assert "attach" in bulkhead.run("run", file, "-", stdin=b"x" * (2**20 + 1), code=2).err
    assert states(bulkhead) == []


def test_ctrl_c_while_attaching_leaves_nothing(bulkhead):
    os.truncate(bulkhead.write("large", ""), 2**30)
    run = bulkhead.start("run", bulkhead.topology(serving("cat")), "--attach", "large")
    eventually(lambda: states(bulkhead))
    run.interrupt()
    assert "interrupted" in run.wait(1).err
    assert states(bulkhead) == []


def test_mail_that_cannot_be_saved_keeps_the_session(bulkhead):
    script = "agentlink recv; echo x > result; agentlink send operator --attach result"
    run = bulkhead.start("run", bulkhead.topology(lead(script)), "--out", "out")
    run.expect("started")
    (bulkhead.work / "out").rmdir()
    bulkhead.run("send", "team", "boss")
    assert "cannot save result" in run.wait(1).err
    bulkhead.run("recv", "team", "--into", "later")
    assert (bulkhead.work / "later/result").read_text() == "x\n"


def test_an_answer_that_cannot_be_written_keeps_the_session(bulkhead):
    bulkhead.topology(serving("cat"))
    err = bulkhead.spawn("sh", "-c", "bulkhead run team.yaml precious > /dev/full").wait(1).err
    assert bulkhead.run(*re.search(r"bulkhead (wait .*)", err)[1].split()).out == "precious"


def test_closed_streams_are_no_failure(bulkhead):
    bulkhead.topology(serving("seq 100000 >&2; cat"))
    bulkhead.spawn("bash", "-c", "set -o pipefail; bulkhead run team.yaml hi 2>&1 | true").wait()
    bulkhead.spawn("sh", "-c", "bulkhead run team.yaml hi <&- 2>&-").wait()
    assert states(bulkhead) == []


def test_an_answer_is_not_lost_to_a_closed_stdout(bulkhead):
    bulkhead.topology(serving("cat"))
    err = bulkhead.spawn("sh", "-c", "bulkhead run team.yaml precious >&-").wait(1).err
    assert bulkhead.run(*re.search(r"bulkhead (wait .*)", err)[1].split()).out == "precious"


def test_a_waiting_lead_is_pointed_out_and_sigterm_stops_it(bulkhead):
    run = bulkhead.start("run", bulkhead.topology(serving("cat")))
    run.expect("given no MESSAGE")
    run.process.send_signal(signal.SIGTERM)
    assert "bulkhead rm team" in run.wait(1).err
    assert states(bulkhead) == ["stopped"]


@pytest.mark.parametrize(("command", "word"), [("down", "stopped"), ("rm", "removed")])
def test_it_ends_with_a_session_that_is_ended_from_outside(bulkhead, command, word):
    run = bulkhead.start("run", bulkhead.topology(lead("echo ready; sleep 600")), "hello")
    run.expect("boss | ready")
    bulkhead.run(command, "team")
    assert word in run.wait(1).err


def test_it_rides_out_a_broker_crash(bulkhead):
    script = "echo before >&2; agentlink ask operator; echo after >&2"
    run = bulkhead.start("run", bulkhead.topology(serving(script)), "go")
    run.expect("answer it with")
    bulkhead.kill_broker()
    bulkhead.run(*re.search(r"bulkhead (reply \S+ \S+)", run.err)[1].split(), "on")
    done = run.wait()
    assert done.out == "on"
    assert re.findall(r"boss \| (.*)", done.err) == ["before", "after"]


def test_a_terminal_has_colour_and_progress_and_ctrl_c_stops_it(bulkhead):
    bulkhead.topology(lead(r"printf '\033]0;title\007\n'; sleep 600"))
    terminal = Terminal(bulkhead, "run", "team.yaml")
    terminal.expect(b"boss |\x1b[0m \\x1b]0;title")
    terminal.expect(b"1 agent running")
    terminal.type(b"\x03")
    assert terminal.wait() == 1
    assert b"bulkhead up --name team" in terminal.screen
    assert b"\x1b]" not in terminal.screen
    assert states(bulkhead) == ["stopped"]
    assert_nothing_runs(bulkhead)


def test_a_terminal_that_hangs_up_stops_it(bulkhead):
    bulkhead.topology(lead("echo ready; sleep 600"))
    terminal = Terminal(bulkhead, "run", "team.yaml")
    terminal.expect(b"ready")
    assert terminal.hang_up() == 1
    assert states(bulkhead) == ["stopped"]


def test_with_no_color_no_escape_reaches_a_terminal(bulkhead):
    script = r"printf '\033[2Jout'; printf '\033[2Jerr' >&2"
    bulkhead.topology(serving(script))
    for args in (
        ["run", "team.yaml", "\x1b[2J", "--keep"],
        ["ps", "team"],
        ["logs", "team"],
        ["trace", "team"],
        ["exec", "team", "boss", "--", "sh", "-c", script],
    ):
        terminal = Terminal(bulkhead, *args, NO_COLOR="1")
        assert terminal.wait() == 0
        assert terminal.screen
        assert b"\x1b" not in terminal.screen


def test_a_run_that_its_lead_fails_is_not_put_down_to_the_operator(bulkhead):
    topology = {"name": "team", "lead": "a", "agents": {"a": {"run": "agentlink serve -- false"}}}
    bulkhead.run("run", bulkhead.topology(topology), "go", code=1)
    assert "exited with code 1" in bulkhead.run("ps", "team", "--json").json()["ended"]
