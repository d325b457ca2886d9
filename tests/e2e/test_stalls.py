"""A waiting asker is told when a pause or a budget is why, in every interface."""

import json

import pytest

from harness import eventually, python, typescript
from harness.downloads import DOWNLOAD_PATIENCE
from harness.web_api import Api

pytestmark = pytest.mark.timeout(DOWNLOAD_PATIENCE)

WHY = "front waits for back, which is paused by the operator"


@pytest.fixture
def team(bulkhead):
    """Whoever asks `front` waits for `back`, which is paused."""
    team = bulkhead.up("""
        agents:
          user: {}
          front: {run: agentlink serve -- agentlink ask back -}
          back: {run: agentlink serve -- cat}
        links: [user -> front -> back]
    """)
    team.run("pause", "back")
    team.run("ask", "front", "opening", "--detach")
    eventually(lambda: team.agent("back")["mail"], "front to ask")
    return team


def test_the_commands_say_so_while_they_wait_and_at_their_timeout(team):
    askers = [
        team.start("ask", "front", "hello"),
        team.start_agentlink("user", "ask", "front", "hello", "--follow"),
    ]
    for asker in askers:
        asker.expect(f"waiting: {WHY}; `bulkhead resume {team.name} back`")
    late = team.run("ask", "front", "--timeout", "0", code=4)
    request = late.out.strip()
    assert WHY in late.err
    assert WHY in team.run("wait", request, "--timeout", "0", code=4).err
    assert team.run("status", request, "--json").json()["stall"]["cause"] == "pause"
    team.run("resume")
    assert [asker.wait().out for asker in askers] == ["hello", "hello"]


def test_the_libraries_warn_once_and_have_it_in_the_timeout(bulkhead, team):
    in_python = f"""
        import agentlink, asyncio, bulkhead
        async def main():
            async with await bulkhead.connect_async("{team.name}") as team:
                with raises(agentlink.TimedOutError, "{WHY}") as caught:
                    await team.ask("front", timeout=0)
                assert caught[0].stall.cause == "pause"
                assert (await team.status(caught[0].pending[0])).stall == caught[0].stall
                await asyncio.gather(*(team.ask("front") for _ in range(3)))
        asyncio.run(main())
    """
    in_typescript = f"""
        const team = await connect("{team.name}");
        const late = team.ask("front", "", {{ timeoutMs: 0 }});
        const error = await thrown(late, agentlink.TimedOutError, "{WHY}");
        assert.equal(error.stall.cause, "pause");
        assert.deepEqual((await team.status(error.pending[0])).stall, error.stall);
        await Promise.all([1, 2, 3].map(() => team.ask("front")));
    """
    programs = [
        python.start_on_host(bulkhead, in_python),
        typescript.start_on_host(bulkhead, in_typescript),
    ]
    for program in programs:
        program.expect(f"waiting: {WHY}")
    team.run("resume")
    assert [program.wait().err.count(WHY) for program in programs] == [1, 1]


def test_a_model_gets_progress_and_the_reason_in_its_result(team):
    server = team.start_agentlink("user", "mcp", stdin=None)

    def ask(number, **arguments):
        arguments |= {"to": "front", "body": ""}
        params = {"name": "ask", "arguments": arguments, "_meta": {"progressToken": number}}
        call = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
        server.process.stdin.write(json.dumps(call).encode() + b"\n")
        server.process.stdin.flush()
        eventually(lambda: server.out.count("\n") == number, "a line")
        return json.loads(server.out.splitlines()[-1])

    report = json.loads(ask(1, seconds=0)["result"]["content"][0]["text"])
    assert report["pending"] and report["stalled"].startswith(WHY)
    progress = ask(2)
    assert (progress["method"], progress["params"]["progressToken"]) == (
        "notifications/progress",
        2,
    )
    assert progress["params"]["message"].startswith(WHY)


def test_the_web_tells_a_visitor_without_naming_what_its_token_hides(bulkhead, team):
    api = Api.start(bulkhead).within(team.name)
    assert WHY in api.post("/ask", 504, to="front", timeout_ms=0)["error"]["stall"]["message"]

    visitor = api.visitor(send_to=["front"])
    plain = {"cause": "pause", "message": "the work is paused"}
    error = visitor.post("/ask", 504, to="front", timeout_ms=0)["error"]
    assert error["stall"] == plain and "back" not in error["message"]
    assert visitor.get(f"/messages/{error['request']}", ticket=error["ticket"])["stall"] == plain
    line = visitor.socket()
    unasked = line.start("ask", to="front", body="one")
    call = line.start("ask", to="front", body="two", notices=True)
    assert line.next(call) == {"id": call, "ok": True, "more": True, "stall": plain}
    team.run("resume")
    assert [line.next(each)["reply"]["body"] for each in (unasked, call)] == ["one", "two"]


def test_the_asker_of_a_ring_is_told_of_its_budget_and_ps_names_the_loop(bulkhead):
    team = bulkhead.up("""
        budget: {chain: 10}
        agents:
          red: {run: agentlink serve --to blue -- cat}
          blue: {run: agentlink serve --to red -- cat}
        links: [red <-> blue]
    """)
    asker = team.start("ask", "red", "token")
    asker.expect("reached its budget of chain: 10, in the loop")
    assert "in the loop blue → red → blue" in team.run("ps").out
