"""Keys, and topics with no reader, through the commands, the libraries and the web."""

import pytest

from harness import python, typescript
from harness.downloads import DOWNLOAD_PATIENCE
from harness.web_api import Api

ECHO = "agents: {echo: {run: agentlink serve -- cat}, box: {}}"


def test_a_key_refuses_other_content_also_in_a_fork(bulkhead):
    team = bulkhead.up(ECHO)
    bulkhead.write("task", "one")
    ask = ["echo", "first", "--key", "k", "--attach", "task"]
    first = team.run("ask", *ask, "--json").json()["id"]
    refusal = team.run("ask", "echo", "second", *ask[2:], code=1).err
    assert refusal.startswith("conflict: ") and first in refusal

    team.run("fork", "--name", "copy")
    bulkhead.run("up", "--name", "copy")
    assert bulkhead.run("ask", "copy", *ask).out == "first"
    bulkhead.write("task", "two")
    assert first in bulkhead.run("ask", "copy", *ask, code=1).err


def test_a_later_attempt_may_reword_and_gets_the_first_reply(bulkhead):
    bulkhead.write(
        "plan.sh",
        """
        agentlink ask echo "wording $AGENTLINK_ATTEMPT" --key k
        [ "$AGENTLINK_ATTEMPT" = 2 ] || exit 75
        """,
    )
    team = bulkhead.up("""
        agents:
          planner: {run: agentlink serve -- sh -e plan.sh, files: [plan.sh]}
          echo: {run: agentlink serve -- cat}
        links: [planner -> echo]
    """)
    assert team.run("ask", "planner").out == "wording 1"
    assert team.agent("echo")["received"] == 1


def test_a_repeated_ask_gets_its_reply_after_the_journal_is_trimmed(bulkhead):
    bulkhead.config({"limits": {"journal": "1MiB"}})
    team = bulkhead.up("agents: {echo: {run: agentlink serve --stream -- cat}}")
    assert team.run("ask", "echo", "kept", "--key", "k").out == "kept"
    operator = team.operator()
    for _ in range(12):
        operator.call("ask", to="echo", body="x" * 100_000)
    assert "no longer kept" in team.run("trace").err
    for options in [], ["--follow"]:
        assert team.run("ask", "echo", "kept", "--key", "k", *options).out == "kept"


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_the_libraries_and_the_web_name_the_first_message(bulkhead):
    team = bulkhead.up(ECHO)
    first = team.run("send", "box", "first", "--key", "k").out.strip()
    script = f"""
        import agentlink, bulkhead
        with bulkhead.connect("{team.name}") as team, raises(agentlink.ConflictError) as caught:
            team.send("box", "second", key="k")
        print(caught[0].first)
    """
    assert python.start_on_host(bulkhead, script).wait().out.strip() == first
    script = f"""
        const team = await connect("{team.name}");
        const sending = team.send("box", "second", {{ key: "k" }});
        console.log((await thrown(sending, agentlink.ConflictError)).first);
    """
    assert typescript.start_on_host(bulkhead, script).wait().out.strip() == first

    visitor = Api.start(bulkhead).within(team.name).visitor(send_to=["box"])
    own = visitor.post("/send", to="box", body={"a": 1, "b": 2}, key="k")["message"]
    assert visitor.post("/send", to="box", body={"b": 2, "a": 1}, key="k")["message"] == own
    error = visitor.post("/send", 409, to="box", body="other", key="k")["error"]
    assert (error["code"], error["request"]) == ("conflict", own)
    assert visitor.get(f"/messages/{own}", ticket=error["ticket"])["state"] == "queued"


def test_a_topic_whose_reader_has_exited_does_not_read_as_answered(bulkhead):
    team = bulkhead.up("""
        agents: {writer: {}, reader: {run: agentlink recv --from operator}}
        topics: [news]
        links: [writer -> news -> reader]
    """)
    unread = team.agentlink("writer", "send", "news", "early").out.strip()
    team.run("ask", "reader", "exit without a reply", code=1)
    assert team.run("status", unread).out == "dead\n"
    refusal = team.agentlink("writer", "send", "news", "late", code=1).err
    assert refusal.startswith("gone: nobody is left to read news: reader exited")
