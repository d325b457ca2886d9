"""Output that was printed before a timeout reaches the caller."""

import pytest

from harness import python, typescript
from harness.downloads import DOWNLOAD_PATIENCE
from harness.web_api import Api

# It prints at once, and has the rest of its time for that to happen on a busy machine.
HANG = "echo so far; echo trouble >&2; sleep 600"


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_exec_gives_it_in_every_interface(bulkhead):
    team = bulkhead.up("agents: [box]")
    in_python = f"""
        import agentlink, bulkhead
        with bulkhead.connect("{team.name}") as team, raises(agentlink.TimedOutError) as caught:
            team.exec("box", "{HANG}", timeout=2)
        print((caught[0].stdout + caught[0].stderr).decode(), end="")
    """
    in_typescript = f"""
        const team = await connect("{team.name}");
        const running = team.exec("box", "{HANG}", {{ timeoutMs: 2000 }});
        const {{ stdout, stderr }} = await thrown(running, agentlink.TimedOutError);
        process.stdout.write(`${{stdout}}${{stderr}}`);
    """
    programs = [
        typescript.start_on_host(bulkhead, in_typescript),
        python.start_on_host(bulkhead, in_python),
    ]
    command = team.start("exec", "box", "--timeout", "2s", "--", "sh", "-c", HANG)
    api = Api.start(bulkhead).within(team.name)
    answer = api.post("/agents/box/exec", argv=["sh", "-c", HANG], timeout_ms=2000)
    assert (answer["out"], answer["err"], answer["timed_out"]) == ("so far\n", "trouble\n", True)
    assert [program.wait().out for program in programs] == ["so far\ntrouble\n"] * 2
    ended = command.wait(4)
    assert ended.out == "so far\n" and ended.err.startswith("trouble\ntimeout: ")


def test_a_message_timeout_gives_the_asker_what_the_command_had_made(bulkhead):
    worker = {"message_timeout": "2s"}
    team = bulkhead.up(
        {
            "agents": {
                "plain": worker | {"run": "agentlink serve -- sh"},
                "streaming": worker | {"run": "agentlink serve --stream -- sh"},
                "stage": worker | {"run": "agentlink serve --to plain -- sh"},
            },
            "links": ["stage -> plain"],
        }
    )
    script = f"echo draft > $AGENTLINK_OUT/notes; {HANG}"
    askers = [
        team.start("ask", "plain", script, "--into", "results"),
        team.start("ask", "streaming", script, "--follow"),
        team.start("ask", "stage", script),
    ]
    for asker in askers:
        ended = asker.wait(1)
        assert ended.out == "so far\n"
        assert "its message_timeout of 2s; its stderr ends:\ntrouble" in ended.err
    assert (bulkhead.work / "results/notes").read_text() == "draft\n"
    assert team.run("ask", "plain", "echo next").out == "next\n"


def test_run_prints_what_its_lead_had_printed(bulkhead):
    lead = {"run": "agentlink serve -- sh", "message_timeout": "2s"}
    served = bulkhead.topology({"lead": "a", "agents": {"a": lead}}, "served.yaml")
    life = bulkhead.topology({"agents": {"a": {"run": HANG, "timeout": "2s"}}}, "life.yaml")
    session = bulkhead.topology({"timeout": "2s", "agents": {"a": {"run": HANG}}}, "session.yaml")
    runs = [bulkhead.start("run", *words) for words in ([served, HANG], [life], [session])]
    answered, *logged = (run.wait(1) for run in runs)
    assert answered.out == "so far\n"
    assert all("so far" in run.err and "trouble" in run.err for run in logged)
