"""Queues, topics, replicas and lasting sessions, with real sandboxes."""

import os
import signal
import threading

from harness import eventually, is_alive

ECHO = "agentlink serve -- cat"


def running(team):
    return {agent["name"] for agent in team.info()["agents"] if agent["state"] == "running"}


def test_a_killed_workers_job_goes_to_exactly_one_other(bulkhead):
    team = bulkhead.up(
        {"agents": {"w": {"replicas": 3}}, "queues": ["jobs"], "links": ["jobs -> w"]}
    )
    job = team.run("ask", "jobs", "work", "--detach").out.strip()
    assert team.agentlink("w.0", "recv", "--json").json()["attempt"] == 1
    others = [team.dealer(name) for name in ("w.1", "w.2")]
    calls = [other.start("recv") for other in others]
    eventually(lambda: all(team.agent(name)["receiving"] for name in ("w.1", "w.2")))
    os.kill(team.agent("w.0")["pid"], signal.SIGKILL)
    (taken,) = eventually(lambda: [a for a in map(type(others[0]).poll, others, calls) if a])
    assert (taken["messages"][0]["id"], taken["messages"][0]["attempt"]) == (job, 2)
    assert [team.agent(name)["held"] for name in ("w.1", "w.2")].count(1) == 1


def test_no_wake_up_is_lost_when_a_send_races_a_reader_going_idle(bulkhead):
    team = bulkhead.up({"durability": "process", "agents": ["a", "b"], "links": ["a -> b"]})
    a, b = team.dealer("a"), team.dealer("b")
    line = threading.Barrier(2, timeout=60)

    def send():
        for number in range(1000):
            line.wait()
            a.call("send", to="b", body=number)

    sender = threading.Thread(target=send)
    sender.start()
    for number in range(1000):
        line.wait()
        # A short wait races its own timeout against the send as well.
        early = b.call("recv", timeout_ms=number % 2)["messages"] if number % 3 == 0 else []
        (message,) = early or b.call("recv")["messages"]
        assert (message["body"], message["attempt"]) == (number, 1)
        b.start("ack", messages=[message["id"]], quiet=True)
    sender.join()


def test_a_message_that_kills_every_reader_is_buried_and_the_rest_flow(bulkhead):
    bulkhead.write("work.sh", '[ "$(cat)" = poison ] && kill -9 $PPID; echo fine')
    script = "exec agentlink serve -- sh work.sh"
    worker = {"run": script, "files": ["work.sh"], "restart": "on-failure", "replicas": 2}
    team = bulkhead.up({"agents": {"w": worker}, "queues": ["jobs"], "links": ["jobs -> w"]})
    poison = team.run("ask", "jobs", "poison", "--detach").out.strip()
    assert team.run("ask", "jobs", "food").out == "fine\n"
    assert "gave up after 3 attempts" in team.run("wait", poison, code=1).err
    assert [letter["id"] for letter in team.run("dead list", "--json").json_lines()] == [poison]
    assert team.run("ask", "jobs", "more").out == "fine\n"


def test_a_range_follows_the_backlog_down_to_zero(bulkhead):
    bulkhead.config({"idle_replica": "100ms"})
    gate = "agentlink serve -- agentlink board watch go open --count 1"
    team = bulkhead.up(
        {"agents": {"w": {"run": gate, "replicas": "0..3"}}, "boards": ["go"], "links": ["go -> w"]}
    )
    assert running(team) == set()
    jobs = [team.run("ask", "w", "--detach").out.strip() for _ in range(5)]
    eventually(lambda: running(team) == {"w.0", "w.1", "w.2"})
    team.run("board set", "go", "open", "yes")
    team.run("wait", *jobs)
    eventually(lambda: not running(team))


def test_a_lead_creates_revisits_and_stops_an_instance(bulkhead):
    diary = "agentlink serve -- sh -c 'cat >> diary; cat diary'"
    team = bulkhead.up(
        {
            "agents": {"lead": {}, "coder": {"run": diary, "replicas": "0..2"}},
            "links": ["lead -> coder"],
        }
    )
    said = team.sh(
        "lead",
        """
        agentlink ask coder.auth a; echo; agentlink ask coder.db b; echo
        agentlink ask coder.auth c; echo; agentlink stop coder.auth; agentlink ask coder.auth d
        """,
    )
    assert said.out.split() == ["a", "b", "ac", "d"]


def test_a_batch_keeps_what_failed_and_repeats_nothing(bulkhead):
    bulkhead.write(
        "task.sh", 'ls; n=$(cat); echo "task $n" >&2; echo "$n" > mark; [ $((n % 20)) != 7 ]'
    )
    task = {"run": "agentlink serve -- sh task.sh", "files": ["task.sh"], "fresh": True}
    team = bulkhead.up({"agents": {"task": {**task, "replicas": 8, "keep": "failed"}}})
    operator = team.operator()

    def submit():
        asks = [
            operator.start("ask", to="task", body=str(n), key=str(n), detach=True)
            for n in range(60)
        ]
        return [operator.answer(ask)["message"] for ask in asks]

    ids = submit()
    bulkhead.kill_broker()
    replies = team.run("wait", *ids, "--json", code=1).json_lines()
    assert {(reply["body"], reply["attempt"]) for reply in replies} == {("task.sh\n", 1)}
    failed = [reply["id"] for reply in replies if reply["exit_code"] == 1]
    assert failed == [ids[7], ids[27], ids[47]]
    eventually(lambda: len(list(bulkhead.home.glob("sessions/*/volumes/*"))) == 3)
    assert team.run("exec", "--message", ids[27], "--", "cat", "mark").out == "27\n"
    output = team.run("logs", "--message", ids[27])
    assert "task 27" in output.out + output.err
    assert "task 28" not in output.out + output.err
    operator = team.operator()
    assert submit() == ids
    assert team.run("trace", "--json").out.count('"delivered"') == 60


def test_down_and_up_bring_back_volumes_mailboxes_and_boards(bulkhead):
    team = bulkhead.up({"agents": ["a"], "boards": ["plan"], "links": ["a -> plan"]})
    team.run("send", "a", "held")
    team.run("send", "a", "queued")
    team.sh("a", "echo kept > file; agentlink board set plan step two; agentlink recv --hold")
    team.run("down")
    bulkhead.run("shutdown")
    bulkhead.run("up", "--name", team.name)
    assert team.sh("a", "cat file; agentlink board get plan step").out == "kept\ntwo"
    mail = [team.agentlink("a", "recv", "--json").json() for _ in range(2)]
    assert [(one["body"], one["attempt"]) for one in mail] == [("held", 1), ("queued", 1)]


def test_a_reboot_is_like_down(bulkhead):
    team = bulkhead.up({"agents": ["a", "b"]})
    team.run("send", "a", "job")
    team.agentlink("a", "recv", "--hold")
    pids = bulkhead.processes()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in filter(is_alive, pids):
            os.kill(pid, number)
    eventually(lambda: not bulkhead.processes())
    eventually(lambda: team.info()["state"] == "stopped")
    assert team.info()["dead_letters"] == 0
    bulkhead.run("up", "--name", team.name)
    assert team.agentlink("a", "recv", "--json").json()["attempt"] == 1


def test_up_applies_the_difference_to_a_live_session(bulkhead):
    agents = {"a": {}, "b": {"run": ECHO}, "c": {"run": ECHO}, "old": {}}
    team = bulkhead.up({"agents": agents, "links": ["a -> b"]})
    before = {name: team.agent(name)["pid"] for name in agents}
    a = team.dealer("a")
    assert a.call("ask", to="b", body="hi")["reply"]["body"] == "hi"
    agents = {"a": {}, "b": {"run": ECHO}, "c": {"run": "agentlink serve -- rev"}, "new": {}}
    changed = bulkhead.topology({"agents": agents, "links": ["a -> c"]})
    assert "removed link a -> b" in bulkhead.run("up", changed, "--name", team.name).err
    assert a.refusal("ask", to="b").code == "denied"
    assert a.call("ask", to="c", body="abc\n")["reply"]["body"] == "cba\n"
    assert [team.agent(name)["pid"] == before[name] for name in "abc"] == [True, True, False]
    eventually(lambda: running(team) == {"a", "b", "c", "new"} and not is_alive(before["old"]))


def test_a_full_mailbox_holds_its_sender_back_and_drops_nothing(bulkhead):
    bulkhead.config({"limits": {"mailbox_messages": 3}})
    team = bulkhead.up({"agents": ["a", "b"], "links": ["a -> b"]})
    sender = team.start_sh("a", "for n in 1 2 3 4 5 6; do agentlink send b $n; done")
    eventually(lambda: team.agent("a").get("waits_for") == "room at b")
    assert "full" in team.agentlink("a", "send", "b", "--timeout", "10ms", code=4).err
    assert team.sh("b", "for n in 1 2 3 4 5 6; do agentlink recv; done").out == "123456"
    sender.wait()


def test_two_sessions_with_the_same_names_share_nothing(bulkhead):
    topology = {"agents": ["a", "b"], "boards": ["plan"], "links": ["a -> b", "a -> plan"]}
    one, two = bulkhead.up(topology), bulkhead.up(topology)
    assert one.name != two.name
    sent = one.agentlink("a", "send", "b", "for one", "--key", "k").out.strip()
    one.agentlink("a", "board", "set", "plan", "k", "one's")
    ref = one.sh("a", "echo secret > f; agentlink put f").out.strip()
    two.agentlink("b", "recv", "--timeout", "0", code=4)
    two.agentlink("a", "board", "get", "plan", "k", code=1)
    two.agentlink("a", "get", ref, "f", code=3)
    two.run("get", ref, "f", code=3)
    assert two.dealer("a").refusal("cancel", message=sent).code == "not_found"
    two.agentlink("a", "send", "b", "for two", "--key", "k")
    assert [team.agentlink("b", "recv").out for team in (one, two)] == ["for one", "for two"]
