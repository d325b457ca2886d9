"""The leak check, and the warning about cycles, as docs/reference/leak-check.md shows them."""

from harness.pages import blocks_of


def test_the_documented_leak_is_refused_until_it_is_cut(bulkhead):
    team, printed = (block.code for block in blocks_of("docs/reference/leak-check.md")[:2])
    file = bulkhead.topology(team)
    expected = printed.split("\n", 1)[1].replace("/teams/team.yaml", str(file))
    for command in ["check", "run", "up"]:
        assert bulkhead.run(command, file, code=2).err == expected
    assert bulkhead.run("ps", "--json").json() == []

    for option in ["approve: true", "accept_risk: only ISBNs"]:
        link = f"{{from: assistant, to: researcher, {option}}}\n  - researcher"
        file = bulkhead.topology(team.replace("assistant -> researcher", link))
        assert "researcher  gets untrusted text, has a way out" in bulkhead.run("check", file).out


def test_check_warns_of_a_cycle_until_it_has_a_budget(bulkhead):
    team = "agents: [writer, critic]\nlinks: [writer <-> critic]\n"
    warning = blocks_of("docs/reference/leak-check.md")[-1].code
    assert bulkhead.run("check", bulkhead.topology(team)).err == warning
    assert bulkhead.run("check", bulkhead.topology(team + "budget: {chain: 100}")).err == ""
    unmetered = bulkhead.run("check", bulkhead.topology(team + "budget: {tokens: 100}")).err
    assert "no service has a `meter`" in unmetered


def test_a_one_way_link_carries_no_words_back(bulkhead):
    team = bulkhead.up("""
        agents: [scout, vault]
        queues: [asked]
        topics: [news]
        links:
          - {from: scout, to: vault, replies: false}
          - scout -> news -> vault
          - scout -> asked -> vault
    """)
    scout, vault = team.dealer("scout"), team.dealer("vault")
    for to in ["vault", "news", "asked"]:
        scout.call("send", to=to, body="hello")
        held = vault.call("recv")["messages"][0]["id"]
        vault.call("nack", message=held, error="the secret")
        status = scout.call("status", message=held)
        assert ("the secret" in str(status)) == (to == "asked")
        assert vault.call("recv")["messages"][0]["id"] == held
        vault.call("ack", messages=[held])
