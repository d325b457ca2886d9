"""The TypeScript package in a sandbox. test_conformance.py has what all clients share."""

import math

import pytest

from harness import eventually
from harness.downloads import DOWNLOAD_PATIENCE
from harness.typescript import agent, program

pytestmark = pytest.mark.timeout(DOWNLOAD_PATIENCE)


def up(bulkhead, agents, **keys):
    return bulkhead.up({"durability": "process", "agents": agents, **keys})


def start(team, name, script):
    return team.start("exec", name, "--", *program(script))


def test_values_cross_unchanged_or_are_refused(bulkhead):
    script = """
        const me = new agentlink.Agent();
        const request = await me.recv();
        const { integers, bytes } = request.body;
        assert.deepEqual(integers, [
          2 ** 31, 2 ** 32, -(2 ** 31) - 1, 2 ** 53 - 1, 2n ** 53n, -(2n ** 63n), 2n ** 64n - 1n,
        ]);
        assert.ok(bytes instanceof Uint8Array);

        const loop = {};
        loop.self = loop;
        for (const body of [
          new Map(), new Date(), new Float32Array(1), [() => 1], 2n ** 64n, -(2n ** 63n) - 1n,
          "\\ud83d".padEnd(99), { "\\udc00": 1 }, loop, Symbol(), JSON.parse('{"__proto__": {}}'),
        ]) {
          await thrown(me.reply(request, body), agentlink.InvalidError);
        }
        for (const size of [(1 << 20) + 1, 3 << 20]) {
          await thrown(me.reply(request, new Uint8Array(size)), agentlink.TooLargeError, "attach");
        }
        await thrown(me.recv({ timeout: 1 }), agentlink.InvalidError, "timeoutMs");
        await thrown(me.recv({ timeoutMs: NaN }), agentlink.InvalidError, "NaN");
        for (const call of [
          () => me.recv(1), () => me.send("operator", "", 1), () => me.ask("operator", "", 1),
          () => me.wait([], 1), () => me.boardSet("plan", "key", "", 1), () => me.serve(String, 1),
        ]) {
          await thrown(call(), agentlink.InvalidError, "options go in an object");
        }
        const step = new agentlink.Step();
        assert.throws(() => step.send("operator", "", { attach: "path" }), /call `put`/);
        step.send("operator", "", { attach: { name: "one", ref: "sha256:0" } });
        assert.equal(step.fields.send[0].artifacts[0].name, "one");
        await thrown(me.put("absent"), agentlink.BulkheadError, "absent");
        await me.reply(request, { ...request.body, absent: undefined });
    """
    team = up(bulkhead, {"a": agent(script)})
    marked = "\ufeff" + "long " * 50
    body = {
        "integers": [2**31, 2**32, -(2**31) - 1, 2**53 - 1, 2**53, -(2**63), 2**64 - 1],
        "floats": [0.1, 1e300, 2.0**53, -math.inf, math.nan],
        "bytes": bytes(range(256)),
        marked: [marked, "\ufeff", marked.encode(), "🙂" * 99],
        "snake_case": {"constructor": None},
    }
    reply = team.operator().call("ask", to="a", body=body)["reply"]
    assert repr(reply["body"]) == repr(body)


def test_a_served_function_settles_by_what_it_gives(bulkhead):
    script = """
        const me = new agentlink.Agent();
        await me.serve(async (message, { signal }) => {
          switch (message.body) {
            case "throw": throw new RangeError("too far \\ud83d");
            case "refused": return new Map();
            case "failed": return new agentlink.Answer("partial", { error: "no luck" });
            case "retry": if (message.attempt < 2) throw new agentlink.RetryError(); return 2;
            case "stream": await me.stream(message, "ab"); return;
            case "tell": return (await me.send("operator", "told"));
            case "hang":
              await me.send("operator", "hanging");
              if (!signal.aborted) await new Promise((go) => signal.addEventListener("abort", go));
              await me.send("operator", signal.reason.message);
          }
          return message.body;
        });
    """
    first = "await agentlink.serve((message) => message.body + '!', { to: 'server' });"
    agents = {"server": agent(script), "first": agent(first), "asker": agent()}
    team = up(bulkhead, agents, links=["asker -> first -> server", "asker -> server"])
    asker = """
        const me = new agentlink.Agent();
        const failure = async (body) =>
          (await thrown(me.ask("server", body), agentlink.RequestError)).reply;
        assert.equal((await failure("throw")).error, "RangeError: too far \\ufffd");
        assert.match((await failure("refused")).error, /refused.*Map/);
        const failed = await me.ask("server", "failed", { check: false });
        assert.deepEqual([failed.ok, failed.body, failed.error], [false, "partial", "no luck"]);
        assert.equal((await me.ask("server", "retry")).body, 2);
        assert.equal((await me.ask("first", "passed on")).body, "passed on!");

        const ids = await Promise.all(["stream", null].map((b) => me.askDetached("server", b)));
        assert.equal(Buffer.concat(await collect(me.follow(ids[0]))).toString(), "ab");
        assert.deepEqual((await me.wait(ids)).map((reply) => reply.body), ["", null]);
        const completed = await collect(me.asCompleted(ids));
        assert.deepEqual(completed.map(({ id }) => id).sort(), ids.sort());
    """
    start(team, "asker", asker).wait()

    operator = team.operator()

    def mail():
        [message] = operator.call("recv")["messages"]
        operator.call("ack", messages=[message["id"]])
        return message

    told = operator.call("send", to="server", body="tell")["message"]
    assert mail()["cause"] == told
    hung = operator.call("ask", to="server", body="hang", detach=True)["message"]
    assert mail()["body"] == "hanging"
    operator.call("cancel", message=hung)
    assert mail()["body"] == f"{hung} has ended: cancelled"
    assert operator.call("status", message=told)["state"] == "done"
    assert operator.call("ask", to="server", body="alive")["reply"]["body"] == "alive"


def test_serving_is_concurrent_renews_leases_and_ends_with_its_signal(bulkhead):
    script = """
        const me = new agentlink.Agent();
        for (let n = 0; n < 12; n++) await me.send("jobs", n);
        const renew = me.renew.bind(me);
        let allRenewed;
        const [renewed, ready] = [new Set(), new Promise((resolve) => (allRenewed = resolve))];
        me.renew = async (message) => {
          await renew(message);
          if (renewed.add(message.id).size === 12) allRenewed();
        };
        const ending = new AbortController();
        await me.serve(
          () => ready.then(() => ending.abort()),
          { from: "jobs", concurrency: 12, signal: ending.signal },
        );
        for (const id of renewed) assert.equal((await me.status(id)).state, "done");
    """
    queues = {"jobs": {"lease": "6s"}}
    team = up(bulkhead, {"a": agent()}, queues=queues, links=["a -> jobs -> a"])
    assert start(team, "a", script).wait().err == ""


def test_a_signal_withdraws_a_wait_and_a_program_ends_without_closing(bulkhead):
    script = """
        const [me, other] = [new agentlink.Agent(), new agentlink.Agent()];
        async function abort(begin) {
          const giveUp = new AbortController();
          const waiting = begin({ signal: giveUp.signal });
          await me.whoami();
          giveUp.abort(new RangeError());
          await thrown(waiting, RangeError);
          await me.whoami();
        }

        await abort((options) => me.recv(options));
        await me.send("jobs", "kept");
        assert.equal((await other.recv()).attempt, 1);
        const lock = await other.lock("plan", "key");
        await abort((options) => me.lock("plan", "key", options));
        await abort((options) => me.boardWatch("plan", "key", options).next());
        await lock[Symbol.asyncDispose]();
        await lock.release();
        await other.lock("plan", "key");
        await thrown(me.recv({ signal: AbortSignal.abort() }), DOMException);

        const cutShort = thrown(other.recv(), agentlink.UnavailableError, "closed");
        await other.close();
        await cutShort;
        await thrown(other.whoami(), agentlink.UnavailableError, "closed");
        await me.lock("plan", "key");
        for await (const message of me.messages()) {
          assert.equal(message.attempt, 2);
          break;
        }
        await thrown(me.recv({ timeoutMs: 100 }), agentlink.TimedOutError);
    """
    links = ["a -> jobs -> a", "a <-> plan"]
    team = up(bulkhead, {"a": agent()}, queues=["jobs"], boards=["plan"], links=links)
    assert start(team, "a", script).wait().err == ""
    exits = "new agentlink.Agent().recv({ from: 'operator' }); setTimeout(process.exit, 100, 7);"
    assert start(team, "a", exits).wait(code=7).err == ""


def test_a_board_is_listed_and_watched_past_one_page(bulkhead):
    script = """
        const me = new agentlink.Agent();
        const keys = ["a", "b", "c", "d", "e", "f"];
        for (const key of keys) await me.boardSet("plan", key, new Uint8Array(600_000));
        assert.deepEqual((await me.boardList("plan")).map(({ key }) => key), keys);
        const seen = [];
        for await (const { key, deleted } of me.boardWatch("plan")) {
          if (seen.push(key) === 1) await me.step(new agentlink.Step().boardDelete("plan", "b"));
          if (deleted) break;
        }
        assert.deepEqual(seen, [...keys, "b"]);
    """
    team = up(bulkhead, {"a": agent()}, boards=["plan"], links=["a <-> plan"])
    start(team, "a", script).wait()


def test_many_asks_ride_out_restarts_with_no_duplicate(bulkhead):
    """The server answers nothing until the broker has been killed with every ask in its hands."""
    server = """
        const me = new agentlink.Agent();
        const seen = [];
        for (let round = 0; round < 2; round++) {
          const held = await Promise.all(Array.from({ length: 50 }, () => me.recv({ from: "a" })));
          seen.push(...held.map((message) => message.body));
          console.log(`holding round ${round}`);
          await me.ack(await me.recv({ from: "operator" }));
          await Promise.all(held.map((message) => me.reply(message, -message.body - 1)));
        }
        const request = await me.recv();
        await me.reply(request, { last: request.body, seen });
    """
    asker = """
        const me = new agentlink.Agent();
        const numbers = Array.from({ length: 100 }, (_, n) => n);
        const replies = [];
        for (const half of [numbers.slice(0, 50), numbers.slice(50)]) {
          replies.push(...(await Promise.all(half.map((n) => me.ask("b", n)))));
        }
        assert.deepEqual(replies.map(({ body }) => body), numbers.map((n) => -n - 1));
        assert.deepEqual((await me.ask("b", "end")).body, { last: "end", seen: numbers });
        console.log("each once, in order");
    """
    team = up(bulkhead, {"a": agent(asker), "b": agent(server)}, links=["a -> b"])
    for number in range(2):
        eventually(lambda n=number: f"holding round {n}" in team.run("logs").out, "the asks")
        bulkhead.kill_broker()
        team.run("send", "b", "go on")
    eventually(lambda: "each once, in order" in team.run("logs").out, "the asker's verdict")


def test_with_no_broker_a_timeout_says_so(bulkhead):
    script = """
        process.env.AGENTLINK_ENDPOINT = "ipc:///workspace/nobody.sock";
        const me = new agentlink.Agent();
        const sending = me.send("b", "", { timeoutMs: 20 });
        await thrown(sending, agentlink.TimedOutError, "nothing was done");
        const other = new agentlink.Agent();
        const cutShort = thrown(other.recv(), agentlink.UnavailableError, "closed");
        await other.close();
        await cutShort;
        delete process.env.AGENTLINK_ENDPOINT;
        assert.throws(() => new agentlink.Agent(), /not an agent's sandbox/);
    """
    start(up(bulkhead, {"a": agent()}), "a", script).wait()


def test_one_connection_too_many_is_named(bulkhead):
    script = """
        const clients = [];
        async function crowd() {
          while (clients.push(new agentlink.Agent()) < 200) await clients.at(-1).whoami();
        }
        await thrown(crowd(), agentlink.BulkheadError, "connections");
        await clients[0].whoami();
    """
    start(up(bulkhead, {"a": agent()}), "a", script).wait()
