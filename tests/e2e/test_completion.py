"""Man pages and shell completion, which the programs derive from their tables of commands."""

import re

import pytest

from harness import REPOSITORY

PROGRAMS = ["bulkhead", "agentlink", "bulkhead-bench"]
SCRIPTS = REPOSITORY / "packaging/completion"


def output(bulkhead, *argv):
    return bulkhead.spawn(*argv).wait().out


def offers(bulkhead, *words, program="bulkhead"):
    kind, *lines = output(bulkhead, program, "--complete", *words).splitlines()
    return [line.partition("\t")[0] for line in lines] if kind == "words" else kind


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_manual_and_completion_have_all_that_help_has(bulkhead, program):
    page = bulkhead.write("page.1", output(bulkhead, program, "--manual"))
    assert output(bulkhead, "mandoc", "-Tlint", "-Werror", page) == ""
    shown = re.sub(".\b", "", output(bulkhead, "mandoc", "-Tutf8", page))
    manual = " ".join(shown.split())

    commands = re.findall(r"^  (\S+(?: \S+)?)  ", output(bulkhead, program, "--help"), re.MULTILINE)
    assert offers(bulkhead, "", program=program) == sorted({c.split()[0] for c in commands})
    for command in commands:
        text = output(bulkhead, program, *command.split(), "--help")
        options = re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)
        assert offers(bulkhead, *command.split(), "-", program=program) == sorted(options)
        for part in re.split(r"Usage:|Arguments:|Options:|Example:|\n\n|-h, --help.*", text):
            assert " ".join(part.split()) in manual


def test_completion_knows_what_each_place_takes(bulkhead):
    assert offers(bulkhead, "board", "") == ["delete", "get", "list", "set", "watch"]
    assert offers(bulkhead, "run", "") == "files"
    assert offers(bulkhead, "run", "--name", "x", "--keep", "") == "files"
    assert offers(bulkhead, "run", "team.yaml", "") == []
    assert offers(bulkhead, "run", "team.yaml", "--attach", "") == "files"
    assert offers(bulkhead, "run", "--name", "") == []
    assert offers(bulkhead, "exec", "team", "a", "--", "ls", "-") == "files"
    assert offers(bulkhead, "nonsense", "") == []
    assert "run" in offers(bulkhead)


def test_completion_names_sessions_and_agents_but_starts_no_broker(bulkhead):
    assert offers(bulkhead, "logs", "") == []
    assert not bulkhead.processes()
    bulkhead.up("{agents: [ann, bob], queues: [jobs]}")
    assert offers(bulkhead, "logs", "-f", "t") == ["team"]
    assert offers(bulkhead, "logs", "team", "") == ["ann", "bob"]
    assert {"ann", "jobs"} <= set(offers(bulkhead, "send", "team", ""))


SHELLS = {
    "bash": ("bash --norc -i", "source ./bash"),
    "zsh": ("zsh -fi", "fpath=($PWD $fpath); autoload compinit; compinit -uD"),
    "fish": ("fish -iN", "source bulkhead.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_a_line_in_a_real_shell(bulkhead, shell):
    start, load = SHELLS[shell]
    name = {"zsh": "_bulkhead", "fish": "bulkhead.fish"}.get(shell, shell)
    bulkhead.write(name, (SCRIPTS / shell).read_bytes())
    bulkhead.write("my team.yaml", "{params: [p], agents: [ann]}")

    # script(1) gives the shell a terminal.
    terminal = bulkhead.spawn(
        "script", "-qfc", start, "/dev/null", stdin=None, env={"TERM": "xterm"}
    )

    def enter(line, expected):
        terminal.process.stdin.write(line.encode() + b"\n")
        terminal.process.stdin.flush()
        terminal.expect(expected)

    enter(f"{load}; expr 12345 + 1", "12346")
    enter("bulkhead chec\t--param p=1 my\t--js\t", '"agents":')
    enter("bulkhead templ\tli\t--he\t", "Usage: bulkhead template list")
    enter("exit", "exit")
    terminal.wait()
