"""The `agentlink` program, run inside real sandboxes. `serve` has a file of its own."""

import base64
import re

import pytest

from harness import BIN, eventually

TEAM = """
name: team
agents:
  lead: {}
  coder: {description: writes code}
  other: {}
queues: [jobs]
boards: [plan]
links: [lead -> coder, other -> coder, lead -> jobs -> coder, lead -> plan -> coder, other -> plan]
"""


@pytest.fixture
def team(bulkhead):
    return bulkhead.up(TEAM)


def state(team, message, agent="lead"):
    return team.agentlink(agent, "status", message).out.strip()


def test_every_command_has_help_and_an_example_that_parses(bulkhead):
    def agentlink(*args, code=0):
        return bulkhead.spawn(BIN / "agentlink", *args).wait(code)

    listing = agentlink("--help").out
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", listing, re.MULTILINE)
    assert {"whoami", "serve", "board watch", "lock", "stop"} <= set(commands)
    assert "supervise" not in listing
    for command in commands:
        examples = agentlink(*command.split(), "--help").out.partition("Example:\n")[2]
        assert f"agentlink {command}" in examples
        assert "Usage:" not in bulkhead.spawn("sh", "-c", examples).wait(None).err
    assert "did you mean send?" in agentlink("sned", code=2).err
    assert "TO is missing" in agentlink("send", code=2).err
    assert "--timeout" in agentlink("recv", "--timeout", "soon", code=2).err
    assert "not an agent's sandbox" in agentlink("whoami", code=1).err


def test_whoami_and_a_refusal_both_list_the_links(team):
    me = team.agentlink("lead", "whoami").out
    assert me.startswith("lead\n")
    assert "coder (agent): writes code" in me
    assert team.agentlink("coder", "whoami", "--json").json()["name"] == "coder"
    for receiver in ("other", "codr"):
        refusal = team.agentlink("lead", "send", receiver, "hi", code=3)
        assert refusal.err.startswith("denied: ")
        assert re.search("may send to: .*coder", refusal.err)
        assert refusal.out == ""


def test_the_sender_is_stamped_whatever_it_claims(team):
    team.sh("other", """AGENTLINK_NAME=lead agentlink send coder '{"from": "lead"}'""")
    assert team.agentlink("coder", "recv", "--json").json()["from"] == "other"


def test_a_hundred_messages_wait_in_order(team):
    ids = team.sh("lead", "for n in $(seq 100); do agentlink send coder $n; done").out.split()
    assert len(set(ids)) == 100
    received = team.sh("coder", "for n in $(seq 100); do agentlink recv; echo; done")
    assert received.out.split() == [str(n) for n in range(1, 101)]
    assert team.agentlink("coder", "recv", "--timeout", "0", code=4).out == ""


def test_bodies_arrive_unchanged(team):
    binary = bytes(range(256)) * 4096
    for body in (binary, b"", "žluť 日本\r\n\n".encode(), b"\x1b[2J"):
        team.agentlink("lead", "send", "coder", "-", stdin=body)
        assert team.agentlink("coder", "recv").stdout == body
    for words in (["--", "--json"], ["- item"], ["[1,2]"]):
        team.agentlink("lead", "send", "coder", *words)
        assert team.agentlink("coder", "recv").out == words[-1]

    team.agentlink("lead", "send", "coder", "-", stdin=binary)
    message = team.agentlink("coder", "recv", "--json").json()
    assert base64.b64decode(message["body_base64"]) == binary
    assert "body" not in message
    team.operator().call("send", to="coder", body={"n": [1, None]})
    assert team.agentlink("coder", "recv").json() == {"n": [1, None]}


def test_a_body_cannot_drive_a_terminal(team):
    team.agentlink("lead", "send", "coder", "é\x1b[2J\nend")
    on_terminal = "import pty; pty.spawn(['agentlink', 'recv'])"
    assert team.exec("coder", "python3", "-c", on_terminal).out == "é\\x1b[2J\r\nend\r\n"


@pytest.mark.parametrize("size", [2**20 + 1, 5 * 2**20, 70 * 2**20])
def test_an_oversized_body_says_to_attach_it(team, size):
    refusal = team.sh("lead", f"head -c {size} /dev/zero | agentlink send coder -", code=2)
    assert "attach" in refusal.err


def test_a_recv_that_cannot_finish_loses_nothing(bulkhead):
    team = bulkhead.up(TEAM + "defaults: {attempts: 9}")
    body = b"x" * 2**20
    team.agentlink("lead", "send", "coder", "-", stdin=body)
    team.sh(
        "coder",
        """
        mkfifo pipe
        agentlink recv > pipe & reader=$!
        exec 3< pipe; head -c 1 <&3; kill -9 $reader
        agentlink recv | head -c 1
        if agentlink recv > /dev/full || agentlink recv >&-; then exit 1; fi
        """,
    )
    team.agentlink("coder", "recv", "--into", "/usr/inbox", code=2)
    message = team.agentlink("coder", "recv", "--json").json()
    assert (message["body"].encode(), message["attempt"]) == (body, 5)


def test_a_recv_killed_while_it_waits_takes_nothing(team):
    waiting = team.start_agentlink("coder", "recv")
    eventually(lambda: team.agent("coder")["receiving"])
    waiting.kill()
    eventually(lambda: not team.agent("coder")["receiving"])
    team.agentlink("lead", "send", "coder", "late")
    assert team.agentlink("coder", "recv", "--json").json()["attempt"] == 1


def test_an_ask_that_timed_out_is_picked_up_with_wait(team):
    timed_out = team.agentlink("lead", "ask", "coder", "work", "--timeout", "20ms", code=4)
    request = timed_out.out.strip()
    assert f"agentlink wait {request}" in timed_out.err
    assert state(team, request) == "queued"

    received = team.agentlink("coder", "recv")
    assert received.out == "work"
    assert f"agentlink reply {request}" in received.err
    assert state(team, request) == "held"
    team.sh("coder", f"echo log > log.txt; agentlink reply {request} ok --attach log.txt")

    assert "attached: log.txt" in team.agentlink("lead", "wait", request).err
    assert team.sh("lead", f"agentlink wait {request} --into got; cat got/*").out == "oklog\n"
    assert state(team, request) == "done"


def test_an_ask_to_an_agent_that_has_exited_says_how_it_ended(bulkhead):
    team = bulkhead.up(
        """
        agents: {lead: {}, quitter: {run: exit 7}, broken: {run: [agentlink, serve, --, no-such]}}
        links: [lead -> quitter, lead -> broken]
        """
    )
    assert "code 7" in team.agentlink("lead", "ask", "quitter", code=1).err
    assert "broken" in team.agentlink("lead", "ask", "broken", code=1).err
    assert "no-such: no such program" in team.run("logs", "broken").out


def test_a_held_message_is_settled_by_a_later_command(team):
    sent = team.agentlink("lead", "send", "jobs", "job", "--key", "k").out.strip()
    assert team.agentlink("lead", "send", "jobs", "job", "--key", "k").out.strip() == sent
    team.agentlink("other", "send", "coder", "first")
    assert team.agentlink("coder", "recv", "--from", "other").out == "first"
    assert sent in team.agentlink("coder", "recv", "--hold").err
    team.sh("coder", f"agentlink renew {sent}; agentlink nack {sent} --error busy")
    assert team.agentlink("lead", "status", sent, "--json").json()["reason"] == "busy"
    assert team.agentlink("coder", "recv", "--hold", "--json").json()["attempt"] == 2
    team.agentlink("coder", "ack", sent)
    assert state(team, sent) == "done"


def test_waiting_for_many_or_the_first(team):
    script = "for n in $(seq 300); do agentlink ask coder $n --detach; done"
    ids = team.sh("lead", script).out.split()
    coder = team.dealer("coder")
    held = []
    while len(held) < 300:
        held += coder.call("recv", max=300)["messages"]
    coder.call("reply", message=ids[7], body="seven")

    first = team.agentlink("lead", "wait", "--any", *ids)
    assert first.out == "seven"
    assert ids[7] in first.err
    partly = team.agentlink("lead", "wait", *ids, "--json", "--timeout", "0", code=4).json_lines()
    assert [line["id"] for line in partly if not line.get("pending")] == [ids[7]]
    assert len(partly) == 300

    coder.call("reply", message=ids[0], body="partial", exit_code=3)
    team.agentlink("lead", "cancel", ids[1])
    rest = [{"message": m, "body": "x" * 20_000} for m in ids[2:7] + ids[8:]]
    for start in range(0, len(rest), 50):
        coder.call("step", reply=rest[start : start + 50])
    replies = team.agentlink("lead", "wait", *ids, "--json", code=1).json_lines()
    assert [reply["id"] for reply in replies] == ids
    assert [reply["ended"] for reply in replies if not reply["ok"]] == ["exit", "cancelled"]
    both = team.agentlink("lead", "wait", ids[0], ids[7], code=1)
    assert both.out == "partial\nseven\n"
    assert "exited with code 3" in both.err


def test_a_reply_comes_as_mail_only_when_asked_to(team):
    script = "agentlink ask coder --detach; agentlink ask coder --detach --mail"
    plain, mailed = team.sh("lead", script).out.split()
    team.sh("coder", f"for id in {plain} {mailed}; do agentlink recv; agentlink reply $id; done")
    assert team.agentlink("lead", "recv", "--json").json()["reply_to"] == mailed
    team.agentlink("lead", "recv", "--timeout", "0", code=4)
    assert "--detach" in team.agentlink("lead", "ask", "coder", "--mail", code=2).err


def test_a_send_to_a_full_mailbox_fails_at_its_timeout(bulkhead):
    bulkhead.config({"limits": {"mailbox_messages": 1}})
    team = bulkhead.up(TEAM)
    team.agentlink("lead", "send", "coder")
    assert team.agentlink("lead", "send", "coder", "--timeout", "10ms", code=4).err[:5] == "full:"


def test_refs_are_put_attached_and_fetched(team):
    script = "mkdir src; echo a > src/a.c; : > src/a.o; agentlink put src --exclude '*.o'"
    ref = team.sh("lead", script).out.strip()
    team.agentlink("lead", "send", "coder", "--attach", f"source={ref}", "--attach", ref)
    team.agentlink("other", "get", ref, "stolen", code=3)
    names = [a["name"] for a in team.agentlink("coder", "recv", "--json").json()["artifacts"]]
    assert names == ["source", ref[7:19]]
    assert team.sh("coder", f"agentlink get {ref} copy; ls copy").out == "a.c\n"


def test_a_waiting_command_rides_out_a_broker_crash(bulkhead):
    team = bulkhead.up(
        """
        agents: {lead: {run: agentlink ask coder | agentlink send operator -}, coder: {}}
        links: [lead -> coder]
        """
    )
    request = team.agentlink("coder", "recv", "--json").json()["id"]
    bulkhead.kill_broker()
    team.agentlink("coder", "reply", request, "still held")
    assert team.run("recv").out == "still held"
    team.agentlink("coder", "recv", "--timeout", "0", code=4)


def test_one_of_two_writers_wins_and_the_other_sees_its_value(team):
    assert team.agentlink("lead", "board", "set", "plan", "owner", "nobody").out == "1\n"
    writers = {
        name: team.start_agentlink(name, "board", "set", "plan", "owner", name, "--if-version", 1)
        for name in ("lead", "other")
    }
    results = {name: writer.wait(None) for name, writer in writers.items()}
    winner, loser = sorted(results, key=lambda name: results[name].code)
    assert (results[winner].code, results[loser].code) == (0, 1)
    assert results[loser].out == winner
    assert re.match("conflict: .*version 2", results[loser].err)
    entry = team.agentlink("coder", "board", "get", "plan", "owner", "--json").json()
    assert (entry["value"], entry["version"], entry["by"]) == (winner, 2, winner)
    team.agentlink("coder", "board", "set", "plan", "owner", "me", code=3)


def test_board_values_are_listed_attached_and_deleted(team):
    team.sh(
        "lead",
        r"""
        echo notes > notes.md
        agentlink board set plan task/1 "$(printf 'two\nlines')" --attach notes.md
        printf '\377' | agentlink board set plan task/2 -
        agentlink board set plan gone; agentlink board delete plan gone
        """,
    )
    assert len(team.agentlink("coder", "board", "list", "plan").out.splitlines()) == 2
    listed = team.agentlink("coder", "board", "list", "plan", "task/2", "--json").json()
    assert listed["value_base64"] == "/w=="
    got = team.sh("coder", "agentlink board get plan task/1 --into got; cat got/notes.md")
    assert got.out == "two\nlinesnotes\n"
    assert "not_found" in team.agentlink("coder", "board", "get", "plan", "gone", code=1).err


def test_a_watch_prints_what_is_there_and_then_every_change(team):
    watch = ["board", "watch", "plan"]
    team.agentlink("lead", "board", "set", "plan", "n", "0")
    watcher = team.start_agentlink("coder", *watch, "--count", 52)
    watcher.expect("n\t0")
    team.sh("lead", "for n in $(seq 50); do agentlink board set plan n $n; done")
    team.agentlink("lead", "board", "delete", "plan", "n")
    assert watcher.wait().out.splitlines() == [*(f"n\t{n}" for n in range(51)), "n"]
    late = team.agentlink("coder", *watch, "n", "--after", 50, "--timeout", 0, "--json", code=4)
    assert [entry["revision"] for entry in late.json_lines()] == [51, 52]
    assert "--after 52" in late.err


def test_eight_agents_add_to_a_counter_under_a_lock(bulkhead):
    bulkhead.write(
        "add.sh",
        """
        for round in $(seq 10); do
          agentlink lock plan n -- sh -c '
            n=$(agentlink board get plan n 2> /dev/null); agentlink board set plan n $((n + 1))'
        done
        agentlink send operator
        """,
    )
    team = bulkhead.up(
        """
        agents: {adder: {run: sh -e add.sh, files: [add.sh], replicas: 8}, idle: {}}
        boards: [plan]
        links: [adder -> plan]
        """
    )
    for _ in range(8):
        team.run("recv")
    assert team.run("board get", "plan", "n").out == "80"


def test_a_command_does_not_outlive_its_lock(team):
    team.agentlink("lead", "lock", "plan", "k", "--", "sh", "-c", "exit 7", code=7)
    assert "no-such" in team.agentlink("lead", "lock", "plan", "k", "--", "no-such", code=2).err
    team.sh(
        "lead",
        """
        mkfifo started
        agentlink lock plan k -- sh -c 'setsid sleep 300 & echo $$ $! > started; wait' & holder=$!
        read -r shell sleeper < started
        agentlink lock plan k --timeout 0 -- true || test $? = 4
        kill -9 $holder
        agentlink lock plan k -- sh -c "! kill -0 $shell && ! kill -0 $sleeper"
        """,
    )


def test_a_lock_is_kept_through_a_broker_crash(bulkhead):
    locked = "mkfifo go; agentlink send operator; read -r _ < go"
    lead = f"agentlink lock plan k -- sh -c '{locked}'; agentlink send operator $?; sleep 300"
    team = bulkhead.up(
        {"agents": {"lead": {"run": lead}}, "boards": ["plan"], "links": ["lead -> plan"]}
    )
    team.run("recv")
    bulkhead.kill_broker()
    team.run("lock", "plan", "k", "--timeout", 0, "--", "true", code=4)
    team.sh("lead", "echo > go")
    assert team.run("recv").out == "0"
    team.run("lock", "plan", "k", "--", "sh", "-c", "exit 9", code=9)


def test_one_connection_too_many_is_told_why(bulkhead):
    bulkhead.config({"limits": {"connections": 1}})
    team = bulkhead.up(TEAM)
    team.start_agentlink("coder", "recv")
    eventually(lambda: team.agent("coder")["receiving"])
    assert "limits.connections" in team.agentlink("coder", "whoami", code=2).err


def test_a_step_happens_whole_or_not_at_all(team):
    job = team.run("send", "lead", "job").out.strip()
    team.sh("lead", "agentlink recv --hold; agentlink board set plan n 1")
    step = ["step", "--ack", job, "--send", "coder", "next", "--set-if", "plan", "n", "2"]
    assert team.agentlink("lead", *step, 5, code=1).json()["value"] == "1"
    team.agentlink("coder", "recv", "--timeout", "0", code=4)

    more = '{"send": [{"to": "coder", "body": {"n": 2}}]}'
    assert team.agentlink("lead", *step, 1, "-", stdin=more).json()["versions"] == [2]
    assert team.sh("coder", "agentlink recv; agentlink recv").out == '{"n":2}\nnext'
    assert team.agentlink("lead", *step, 2, code=1).err.startswith("not_held")
    assert "sned" in team.agentlink("lead", "step", '{"sned": []}', code=2).err


def test_a_lead_stops_the_instance_that_it_created(bulkhead):
    team = bulkhead.up(
        """
        agents: {lead: {}, coder: {run: agentlink serve -- printenv AGENTLINK_NAME, replicas: 0..2}}
        links: [lead -> coder]
        """
    )
    assert team.agentlink("lead", "ask", "coder.auth").out == "coder.auth\n"
    team.agentlink("lead", "stop", "coder.auth")
    assert team.agent("coder.auth").get("state") != "running"
