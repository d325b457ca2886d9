"""The TypeScript package on the host, its page of the docs, and its tarball."""

import json
import shutil
import tarfile

import pytest

from harness import eventually
from harness.downloads import DOWNLOAD_PATIENCE
from harness.pages import run_page
from harness.typescript import PACKAGE, project, start_on_host

pytestmark = pytest.mark.timeout(DOWNLOAD_PATIENCE)


def states(bulkhead):
    return {session["name"]: session["state"] for session in bulkhead.run("ps", "--json").json()}


@pytest.mark.ordinary_user
def test_the_page_runs(bulkhead):
    shutil.copytree(project() / "node_modules", bulkhead.work / "node_modules", symlinks=True)
    shutil.copy(project() / "package.json", bulkhead.work)
    bulkhead.give(bulkhead.work)
    # The page's `tsc` also fails unless each of these lines is an error.
    bulkhead.write(
        "misuse.ts",
        """
        import { Agent } from "bulkhead-agentlink";
        // @ts-expect-error
        await new Agent().send("b", "hi", { timeout: 1 });
        // @ts-expect-error
        (await new Agent().recv()).body.length;
        """,
    )
    run_page(bulkhead, "docs/reference/typescript.md", {"npm_config_offline": "true"})
    assert states(bulkhead) == {}


def test_the_tarball_is_compiled_and_has_the_version_of_the_programs(bulkhead):
    version = bulkhead.run("status", "--json").json()["version"]
    with tarfile.open(project() / f"bulkhead-agentlink-{version}.tgz") as tarball:
        names = set(tarball.getnames())
    modules = [source.stem for source in PACKAGE.glob("src/*.ts")]
    compiled = {f"package/dist/{name}{end}" for name in modules for end in (".js", ".d.ts")}
    assert names == compiled | {"package/package.json"}
    assert start_on_host(bulkhead, "console.log(agentlink.version)").wait().out == f"{version}\n"
    locked = json.loads((PACKAGE / "package-lock.json").read_text())["packages"]
    assert not [name for name, package in locked.items() if "resolved" in package]


def test_a_topology_is_a_path_text_or_an_object(bulkhead):
    bulkhead.write("note", "here")
    bulkhead.write("teams/note", "beside the file")
    bulkhead.write("teams/-odd: name.yaml", "agents: {a: {files: [note]}}")
    script = """
        import { pathToFileURL } from "node:url";
        async function printed(command, topology, options) {
          const team = await up(topology, options);
          const { stdout } = await team.exec("a", command);
          await team.close();
          return stdout.toString();
        }
        for (const [topology, note] of [
          ["teams/-odd: name.yaml", "beside the file"],
          [pathToFileURL("teams/-odd: name.yaml"), "beside the file"],
          ["agents: {a: {files: [note]}}", "here"],
        ]) {
          assert.equal(await printed(["cat", "note"], topology), note);
        }
        const a = { env: { N: { param: "n" }, MOOD: "🙂" }, secrets: ["GIVEN", "INHERITED"] };
        const inputs = { params: { n: 3 }, secrets: { GIVEN: "made-up-1" } };
        const topology = { params: ["n"], agents: { a } };
        assert.equal(
          await printed("echo $N $MOOD $GIVEN $INHERITED", topology, inputs),
          "3 🙂 made-up-1 made-up-2\\n",
        );

        await thrown(up({ agnets: {} }), agentlink.InvalidError, "did you mean agents");
        await thrown(up("absent.yaml"), agentlink.InvalidError, "absent.yaml");
        await thrown(up("agents: [a]", { kept: true }), agentlink.InvalidError, "kept");
        const broken = { agents: { a: { run: ["no-such-program"] }, b: {} } };
        await thrown(up(broken), agentlink.BulkheadError, "no-such-program");
        await thrown(connect("nowhere"), agentlink.NotFoundError, "nowhere");
        process.env.PATH = "/nonexistent";
        await thrown(up("agents: [a]"), agentlink.UnavailableError, "not on PATH");
    """
    assert start_on_host(bulkhead, script, INHERITED="made-up-2").wait().err == ""
    assert states(bulkhead) == {}


def test_closing_removes_only_what_nobody_wants(bulkhead):
    script = """
        await (await up("{name: kept, agents: [a]}", { keep: true })).close();
        let team = await up("agents: [a]", { name: "named" });
        await team.exec("a", "echo saved > note");
        await team.close();
        team = await up(undefined, { name: "named" });
        assert.equal((await team.exec("a", "cat note")).stdout.toString(), "saved\\n");
        await team.close();
        team = await up("{name: removed, agents: [a]}");
        await team.remove();
        await team.close();
        const a = { fresh: true, keep: "failed", run: "agentlink serve -- false" };
        team = await up({ name: "volumes", agents: { a } });
        await team.ask("a", "", { check: false });
        await team.close();
        team = await up("{name: left, agents: [a]}", { sandbox: "local" });
        await team.detach();
        await team.close();
        await (await connect("left")).close();
    """
    said = start_on_host(bulkhead, script).wait().err
    assert "bulkhead rm volumes" in said and "is no sandbox" in said
    stopped = dict.fromkeys(["kept", "named", "volumes"], "stopped")
    assert states(bulkhead) == stopped | {"left": "running"}


def test_a_handle_is_one_session_and_closing_keeps_unsettled_mail(bulkhead):
    script = """
        const first = await up("{name: box, agents: [a]}");
        const joined = await connect("box");
        await first.remove();
        const second = await up("{name: box, agents: [a]}");
        assert.deepEqual([second.name, joined.id], ["box", first.id]);
        for (const stale of [first, joined]) {
          await thrown(stale.exec("a", "true"), agentlink.NotFoundError, "was removed");
          await stale.remove();
          await stale.close();
        }
        await second.send("a", "job");
        await second.close();
        await (await up("{name: tied, agents: [a]}", { tied: true })).detach();
        assert.equal((await (await connect("tied")).ps()).state, "running");
        process.exit(0);
    """
    assert "(1 unsettled message)" in start_on_host(bulkhead, script).wait().err
    eventually(lambda: states(bulkhead) == {"box": "stopped"}, "the tied session to go")


def test_exec_events_logs_and_dead_letters(bulkhead):
    script = """
        import { randomBytes } from "node:crypto";
        const run = "echo out; echo err >&2; agentlink serve -- cat";
        const failing = { run: "agentlink serve -- sh -c 'exit 75'", attempts: 1 };
        const team = await up({ agents: { a: { run }, failing } });
        const [events, logs] = [team.events, team.logs].map((items) =>
          collect(items.call(team, { follow: true })),
        );
        const stdin = randomBytes(3 << 20);
        const done = await team.exec("a", "cat; echo oh >&2; exit 3", { stdin });
        assert.deepEqual([done.exitCode, String(done.stderr)], [3, "oh\\n"]);
        assert.ok(done.stdout.equals(stdin));
        assert.equal((await team.exec("a", ["true"], { stdin })).exitCode, 0);
        await thrown(team.exec("a", "sleep 600", { timeoutMs: 10 }), agentlink.TimedOutError);

        // The command holds a lock, which comes free once the signal has ended it.
        const giveUp = new AbortController();
        const command = "flock lock sh -c 'agentlink send operator; sleep 600'";
        const aborted = thrown(team.exec("a", command, { signal: giveUp.signal }), DOMException);
        await team.ack(await team.recv());
        giveUp.abort();
        await aborted;
        await team.exec("a", "flock lock true");

        const { reply: dead } = await thrown(team.ask("failing"), agentlink.DeadError);
        assert.deepEqual((await team.deadLetters()).map(({ id }) => id), [dead.id]);
        await team.restart("a", { fresh: true });
        await team.exec("a", "test ! -e lock");
        await team.pause("failing");
        await team.retryDead(dead);
        assert.deepEqual(await team.deadLetters(), []);
        assert.ok((await team.ps()).agents.some(({ state }) => state === "paused"));
        await team.resume();
        await team.wait([dead.id]);
        assert.equal(await team.fork({ snapshot: await team.snapshot(), name: "copy" }), "copy");
        await team.dropDead(dead);

        const reply = await team.ask("a", "hi");
        await team.down();
        assert.ok((await events).some(({ event, id }) => event === "sent" && id === reply.id));
        assert.deepEqual(await events, await collect(team.events()));
        const printed = (await logs).map(({ stream, data }) => `${stream} ${data}`);
        assert.ok(printed.includes("stdout out\\n") && printed.includes("stderr err\\n"));
        await thrown(team.ask("a"), agentlink.StoppedError);
        await team.close();
    """
    [kept, _nodes_hint] = start_on_host(bulkhead, script).wait().err.splitlines()
    assert "topology is stopped and kept, for its unsaved work (1 snapshot)" in kept


def test_a_team_starts_a_broker_in_a_home_with_a_long_path(bulkhead):
    bulkhead.env["BULKHEAD_HOME"] = str(bulkhead.root / ("long" * 40))
    script = """
        import { execSync } from "node:child_process";
        const team = await up("agents: {a: {run: agentlink serve -- cat}}");
        assert.equal((await team.ask("a", "one")).body, "one");
        execSync("bulkhead shutdown --leave-running");
        assert.equal((await team.ask("a", "two")).body, "two");
        await team.close();
    """
    start_on_host(bulkhead, script).wait()


def test_a_broker_of_another_version_works_or_is_named(bulkhead):
    """The stand-in adds keys to a real broker's answers, and does not know `template`."""
    bulkhead.up("agents: {a: {run: agentlink serve -- cat}}")
    script = """
        import { decode, encode } from "@msgpack/msgpack";
        import { Dealer, Router } from "zeromq";

        function grown(value) {
          if (Array.isArray(value)) return value.map(grown);
          if (value?.constructor !== Object) return value;
          const items = Object.entries(value).map(([key, item]) => [key, grown(item)]);
          return { ...Object.fromEntries(items), novelty: 1 };
        }

        const [front, back] = [new Router(), new Dealer()];
        back.connect(`ipc://${process.env.BULKHEAD_HOME}/control.sock`);
        await front.bind("ipc://control.sock");
        (async () => {
          for await (const [peer, frame] of front) {
            const { template, ...call } = decode(frame);
            await back.send(encode(template ? { ...call, "tem plate": template } : call));
            const answer = grown(decode((await back.receive())[0]));
            if (answer.version) answer.version = "0.0.7";
            if (call.op === "cancel") answer.error = { code: "novel", message: "a new refusal" };
            await front.send([peer, encode(answer)]);
          }
        })();

        process.env.BULKHEAD_HOME = ".";
        const team = await connect("team");
        assert.equal((await team.ask("a", "hi")).body, "hi");
        assert.equal((await team.whoami()).name, "operator");
        const novel = await thrown(team.cancel("m9-999"), agentlink.BulkheadError, "a new refusal");
        assert.equal(novel.code, "novel");
        const asking = team.ask("a", "", { template: "big" });
        console.log((await thrown(asking, agentlink.UnsupportedError, "tem plate")).message);
        await thrown(team.call("teleport"), agentlink.UnsupportedError, "0.0.7");
        await team.close();
        front.close();
    """
    version = bulkhead.run("status", "--json").json()["version"]
    said = start_on_host(bulkhead, script).wait().out
    assert f"This TypeScript client is version {version}, and the broker is version 0.0.7" in said
