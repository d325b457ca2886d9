"""Approvals, deadlocks and budgets, in real sandboxes. tests/broker/core has each rule."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import Session, eventually, python, typescript
from harness.downloads import DOWNLOAD_PATIENCE


def serving(script, *options, **keys):
    return {"run": ["agentlink", "serve", *options, "--", "sh", "-c", script], **keys}


def next_pending(team):
    return eventually(lambda: team.run("approve", "--json").json_lines(), "a pending message")[0]


def events(team, name):
    return [event for event in team.run("trace", "--json").json_lines() if event["event"] == name]


def await_spent(team, words):
    def spent():
        texts = (budget.get("spent", "") for budget in team.run("budget", "--json").json())
        return next((text for text in texts if words in text), None)

    return eventually(spent, f"a budget to be spent, with {words!r}")


def test_a_person_releases_or_rejects_each_message_across_a_crash(bulkhead):
    links = [{"from": "writer", "to": "press", "approve": True}]
    team = bulkhead.up({"agents": {"writer": {}, "press": {}}, "links": links})
    assert "a person approves" in team.agentlink("writer", "whoami").out
    send = (
        r"echo text > a.txt; printf 'one\n\033[2Jm1-9 two' | agentlink send press - --attach a.txt"
    )
    sent = team.sh("writer", send).out.strip()
    bulkhead.kill_broker()

    listed = team.run("approve").out
    assert listed.startswith(f"{sent}  writer -> press  message\n  | one\n  | \\x1b[2Jm1-9 two\n")
    assert f"1 message waits for approval; see: bulkhead approve {team.name}" in team.run("ps").out
    assert team.agentlink("writer", "status", sent).out == "pending\n"
    ref = next_pending(team)["artifacts"][0]["ref"]
    assert ref in listed
    team.run("get", ref, "seen.txt")
    team.agentlink("press", "get", ref, "early.txt", code=3)
    team.agentlink("press", "recv", "--timeout", "0s", code=4)

    team.run("approve", "--reject", "why", code=2)
    assert team.run("approve", sent).out == f"{sent}\n"
    assert team.sh("press", "agentlink recv --into in > /dev/null; cat in/a.txt").out == "text\n"
    assert "does not wait for approval" in team.run("approve", sent, code=1).err

    asking = team.start_agentlink("writer", "ask", "press", "may I?")
    team.run("approve", next_pending(team)["id"], "--reject", "not today")
    assert "not today" in asking.wait(3).err
    team.agentlink("writer", "send", "press", "anyway")
    team.run("approve", "--all", "--reject", "still no")
    assert "still no" in team.agentlink("writer", "recv").out
    assert "from writer to press was rejected: still no" in team.run("trace").out


def test_run_says_what_waits_for_approval(bulkhead):
    topology = {
        "lead": "writer",
        "agents": {"writer": serving("cat", "--to", "press"), "press": serving("tr a-z A-Z")},
        "links": [{"from": "writer", "to": "press", "approve": True}],
    }
    run = bulkhead.start("run", bulkhead.topology(topology), "news", "--name", "paper")
    run.expect("from writer to press waits for approval; see: bulkhead approve paper")
    bulkhead.run("approve", "paper", "--all")
    assert run.wait().out.strip() == "NEWS"


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_each_serve_is_told_of_a_deadlock_and_keeps_a_rejection_from_its_handler(bulkhead):
    # Each asks the next. The one that a body names does so in two steps, and takes its ask back.
    in_python = """
        import agentlink
        me = agentlink.Agent()
        def handle(message):
            print("handled", message.body, flush=True)
            if message.body == "post":
                return me.send("press")
            if message.body != "python":
                return me.ask("node", message.body).body
            request = me.ask_detached("node")
            try:
                me.wait([request])
            except agentlink.DeadlockError as error:
                me.cancel(request)
                return str(error)
        me.serve(handle)
    """
    in_node = """
        const me = new agentlink.Agent();
        await me.serve(async ({ body }) => {
          console.log("handled", body);
          if (body === "post") return me.send("press");
          if (body !== "node") return (await me.ask("shell", body)).body;
          const request = await me.askDetached("shell");
          const error = await me.wait([request]).catch((failure) => failure);
          assert.ok(error instanceof agentlink.DeadlockError);
          await me.cancel(request);
          return error.message;
        });
    """
    in_shell = """
        body=$(cat); echo "handled $body" >&2
        [ "$body" != post ] || exec agentlink send press
        [ "$body" = shell ] || { agentlink ask python "$body" --timeout 10m 2>&1; exit 0; }
        request=$(agentlink ask python --detach)
        agentlink wait "$request" 2>&1
        agentlink cancel "$request"
    """
    names = ("shell", "python", "node")
    agents = {
        "shell": serving(in_shell),
        "python": {"run": python.program(in_python)},
        "node": typescript.agent(in_node),
        "press": {},
    }
    links = [{"from": name, "to": "press", "approve": True} for name in names]
    team = bulkhead.up({"agents": agents, "links": ["shell -> python -> node -> shell", *links]})

    for name in names:
        team.run("ask", name, "post")
    team.run("approve", "--all", "--reject", "no posts")
    for name in names:
        log = eventually(lambda n=name: "no posts" in (out := team.run("logs", n).out) and out)
        assert "handled the operator" not in log

    for first, closer, cycle in [
        ("shell", "node", "shell → python → node → shell"),
        ("node", "python", "node → shell → python → node"),
        ("python", "shell", "python → node → shell → python"),
        ("python", "a plain ask", "python → node → shell → python"),
    ]:
        assert f"closes a deadlock, {cycle}" in team.run("ask", first, closer).out
    assert [event["from"] for event in events(team, "deadlock")] == [
        "node",
        "python",
        *["shell"] * 2,
    ]


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_the_libraries_approve_reject_and_raise(bulkhead):
    topology = {"agents": ["a", "b"], "links": [{"from": "a", "to": "b", "approve": True}]}
    team = bulkhead.up(topology, "--name", "team")
    team.sh("a", "for n in 1 2 3 4; do agentlink send b $n; done")
    in_python = """
        import bulkhead
        with bulkhead.connect("team") as team:
            first, second, *_ = team.approvals()
            team.approve(first["id"])
            team.reject(second["id"], "no")
            assert team.budget("a", tokens=5)[1]["limits"] == {"tokens": 5}
    """
    in_node = """
        const team = await connect("team");
        const [third, fourth] = await team.approvals();
        await team.reject(third.id, "no");
        await team.approve(fourth.id);
        const budgets = await team.budget({ agent: "a", cpuMs: 3600000 });
        assert.deepEqual(budgets[1].limits, { tokens: 5, cpu_ms: 3600000 });
        await team.close();
    """
    python.start_on_host(bulkhead, in_python).wait()
    typescript.start_on_host(bulkhead, in_node).wait()
    assert team.sh("b", "echo $(agentlink recv) $(agentlink recv)").out == "1 4\n"
    assert team.info()["approvals"] == 0


def test_run_and_ps_warn_of_a_cycle_among_agents_that_promised_nothing(bulkhead):
    topology = {
        "agents": {"a": {"run": "agentlink ask b"}, "b": {"run": "agentlink ask a"}},
        "links": ["a <-> b"],
    }
    run = bulkhead.start("run", bulkhead.topology(topology), "--name", "knot")
    run.expect("may be a deadlock")
    listed = bulkhead.run("ps", "knot").out
    assert "a waits for a reply from b" in listed
    assert "b waits for a reply from a" in listed
    run.interrupt()
    assert run.wait(1).err.count("may be a deadlock") == 1


def ring(**keys):
    agents = {name: serving("cat", "--to", to) for name, to in ("ab", "bc", "ca")}
    return {"agents": agents, "links": ["a -> b -> c -> a"], **keys}


def test_a_ring_stops_at_its_chain_across_crashes_and_goes_on_when_it_is_raised(bulkhead):
    topology = ring(budget={"chain": 30})
    topology["agents"]["b"] = serving(
        "until [ -e open ] || [ $(echo >> seen; wc -l < seen) -lt 4 ]; do sleep 0.05; done; cat",
        *("--to", "c"),
    )
    team = bulkhead.up(topology)
    team.run("send", "a", "echo")
    eventually(lambda: len(events(team, "sent")) == 11, "the ring to be under way")
    bulkhead.kill_broker()
    team.sh("b", "touch open")
    assert "in the loop c → a → b → c" in await_spent(team, "chain: 30")
    bulkhead.kill_broker()
    assert len(events(team, "sent")) == 30
    assert {agent["state"] for agent in team.info()["agents"]} == {"paused"}
    assert "30/30" in team.run("ps").out
    assert f"bulkhead budget {team.name} --chain N" in team.run("resume", code=3).err

    team.run("budget", "--chain", "0", code=2)
    team.run("budget", "nobody", "--chain", "9", code=1)
    team.run("budget", "--chain", "40")
    await_spent(team, "chain: 40")
    assert len(events(team, "sent")) == 40


def test_a_spent_budget_stops_a_run_which_can_be_raised_and_resumed(bulkhead):
    topology = bulkhead.topology(ring(lead="a", budget={"messages": 7}))
    failed = bulkhead.run("run", topology, "echo", "--name", "loop", code=1).err
    assert "loop failed: the session reached its budget of messages: 7, in the loop b → c" in failed
    team = Session(bulkhead, "loop")
    usage = team.run("trace", "--json").json_lines()[-1]["usage"]
    assert (usage["messages"], usage["chain"]) == (7, 8)

    assert "reached its budget" in bulkhead.run("up", "--name", "loop").err
    team.run("budget", "--messages", "12")
    await_spent(team, "messages: 12")
    assert len(events(team, "sent")) == 13


def test_a_review_of_twenty_rounds_within_its_budget_is_untouched(bulkhead):
    rounds = "n=0; for _ in $(seq 20); do n=$(agentlink ask critic $n); done; echo $n"
    topology = {
        "lead": "author",
        "budget": {"messages": 20, "chain": 2, "cpu": "1h"},
        "agents": {"author": serving(rounds), "critic": serving("echo $(($(cat) + 1))")},
        "links": ["author -> critic"],
    }
    assert bulkhead.run("run", bulkhead.topology(topology), "go").out == "20\n"


class Metered(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"usage": {"input_tokens": 40, "output_tokens": 20}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def model_url():
    with HTTPServer(("127.0.0.1", 0), Metered) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_cpu_time_and_tokens_pause_only_their_owner(bulkhead, model_url):
    call = "curl -s -o /dev/null -w '%{http_code}' -d '{}' $MODEL_URL/v1/messages"
    spin = "timeout 120 sh -c 'while :; do :; done'"
    team = bulkhead.up(
        {
            "agents": {
                "hog": {"run": spin, "budget": {"cpu": "200ms"}},
                "talker": serving(f"while {call}; do :; done", budget={"tokens": 100}),
                "other": {},
            },
            "services": {"model": {"url": model_url, "url_env": "MODEL_URL", "meter": "anthropic"}},
            "links": ["talker -> model", "other -> model"],
        }
    )
    team.run("send", "talker")
    await_spent(team, "hog reached its budget of cpu: 200ms")
    await_spent(team, "talker reached its budget of tokens: 100")
    assert team.sh("talker", call).out == "402"
    assert team.sh("other", call).out == "200"
    eventually(lambda: team.info()["usage"]["tokens"] >= 180, "three answers to be charged")
    info = team.info()
    assert [agent["state"] for agent in info["agents"]] == ["paused", "paused", "running"]
    assert info["usage"]["cpu_ms"] >= 200
