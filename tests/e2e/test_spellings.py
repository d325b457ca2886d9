"""Values at the edge of what can be typed, through the real commands."""

import pytest


def test_a_choice_on_the_command_line_or_in_the_config_reads_in_any_case(bulkhead):
    bulkhead.config({"log_format": "JSON"})
    file = bulkhead.topology("agents: {a: {restart: Always}}")
    assert bulkhead.run("check", file, "--graph", "DOT").out.startswith("digraph")
    session = bulkhead.up("agents: {a: {}}", "--sandbox", "Local")
    assert session.run("trace", "--format", "Json").json_lines()
    bulkhead.run("init", "codex.yaml", "--agent", "Codex")
    assert "meter: openai" in (bulkhead.work / "codex.yaml").read_text()


@pytest.mark.parametrize("sandbox", ["bubblewrap", "local"])
def test_the_longest_values_that_check_takes_do_run(bulkhead, sandbox):
    def topology(extra):
        long = "x" * (128 * 1024 - 4)
        agent = f"sandbox: {sandbox}, env: {{VV: &long {long}}}"
        run = f"[sh, -c, 'echo ${{#VV}} $#', {long}xxx{extra}{', *long' * 13}]"
        return bulkhead.topology(f"agents: {{a: {{{agent}, run: {run}}}}}")

    assert "Linux takes 131071" in bulkhead.run("check", topology("x"), code=2).err
    done = bulkhead.run("run", topology(""))
    assert "131068 13" in done.out + done.err


def test_an_empty_secret_is_called_empty(bulkhead):
    file = bulkhead.topology("agents: {a: {secrets: [KEY]}}")
    assert "the secret KEY is empty" in bulkhead.run("up", file, env={"KEY": ""}, code=2).err
    bulkhead.run("up", file, "--name", "kept", env={"KEY": "old"})
    bulkhead.write("keys.env", "KEY=\n")
    for which in (["--name", "kept"], [file]):
        refusal = bulkhead.run("up", *which, "--secrets", "keys.env", code=2).err
        assert "the secret KEY is empty" in refusal
    bulkhead.run("up", file, "--secrets", "keys.env", env={"KEY": "exported"})
