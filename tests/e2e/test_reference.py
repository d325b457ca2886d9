"""The reference has every command, option, key, operation and library call that there is."""

import json
import re

import pytest

from harness import REPOSITORY
from harness.python import ON_PATH, PYTHON

REFERENCE = REPOSITORY / "docs/reference"


def output(bulkhead, *argv, **options):
    return bulkhead.spawn(*argv, **options).wait().out


def missing(names, text):
    """Those of `names` that stand in no code span or block of `text`."""
    assert names
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))
    return sorted(set(names) - set(re.findall(r"[\w-]+", code)))


def page(name):
    return (REFERENCE / name).read_text()


def sections(heading):
    """The text under each such heading in the reference, down to the next heading."""
    section = rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)"
    return [
        text for file in REFERENCE.glob("*.md") for text in re.findall(section, file.read_text())
    ]


def commands_of(bulkhead, program):
    """Each command, with its options."""
    commands = {}
    for command in re.findall(r"(?m)^  (\S+(?: \S+)?)  ", output(bulkhead, program, "--help")):
        described = output(bulkhead, program, *command.split(), "--help")
        commands[command] = set(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", described)) - {"--help"}
    return commands


def choices_in(error):
    return [name for listed in re.findall(r"are: (.*)", error) for name in listed.split(", ")]


@pytest.mark.parametrize("program", ["bulkhead", "agentlink"])
def test_each_command_has_one_section_with_all_its_options(bulkhead, program):
    commands = commands_of(bulkhead, program)
    for command, options in commands.items():
        # The operator's commands for messages are described once, as the agents'.
        found = sections(f"`{program} {command}`") or sections(f"`agentlink {command}`")
        assert len(found) == 1, command
        assert not options or missing(options, found[0]) == [], command
    words = [command.split()[0] for command in commands]
    assert missing(words, page(f"{program}.md")) == []


def test_every_command_and_option_of_the_benchmark_is_described(bulkhead):
    commands = commands_of(bulkhead, "bulkhead-bench")
    del commands["agent"]  # Only the other commands start it.
    names = set(commands).union(*commands.values())
    assert missing(names, (REPOSITORY / "docs/internals/benchmarks.md").read_text()) == []


def test_every_key_of_a_topology_is_described(bulkhead):
    keys = set()

    def collect(part):
        keys.update(part.get("properties", {}))
        return part

    json.loads(bulkhead.run("schema").out, object_hook=collect)
    assert missing(keys, page("topology.md") + page("external-agents.md")) == []


def test_every_key_of_the_config_file_is_described(bulkhead):
    bulkhead.config({"zzzz": 1, "limits": {"zzzz": 1}})
    keys = choices_in(bulkhead.run("check", bulkhead.topology("agents: [a]"), code=2).err)
    assert {"idle_exit", "body"} <= set(keys)
    assert missing(keys, page("configuration.md")) == []


def test_every_kind_of_sandbox_and_its_options_are_described(bulkhead):
    def describe(kind, code):
        request = json.dumps({"version": 1, "kind": kind, "options": {}, "owner": "0" * 12})
        return bulkhead.spawn("bulkhead-provider", "describe", stdin=request + "\n").wait(code)

    kinds = choices_in(describe("zzzz", 1).err)
    options = [option for kind in kinds for option in describe(kind, 0).json()["options"]]
    assert missing([*kinds, *options], page("sandbox-kinds.md")) == []


@pytest.mark.parametrize("folder", ["wire", "artifacts", "control"])
def test_every_operation_is_named(folder):
    source = "".join(file.read_text() for file in (REPOSITORY / "protocol" / folder).glob("*.h"))
    operations = re.findall(r'kOp\s*\{\s*(?:\.name = )?"(\w+)"', source)
    assert missing(operations, page("wire.md")) == []


def test_every_call_of_the_python_library_is_described(bulkhead):
    script = """if True:
        import agentlink, bulkhead
        print(*dir(agentlink.Agent), *dir(agentlink.Step), *dir(bulkhead.Team))
        print(*(name for name in bulkhead.__all__ if name.islower()))
        print(*(name for name in agentlink.__all__ if name.endswith("Error")))
    """
    names = output(bulkhead, PYTHON, "-B", "-c", script, env=ON_PATH).split()
    public = [name for name in names if not name.startswith("_")]
    assert missing(public, page("python.md") + page("libraries.md")) == []


def test_every_call_of_the_typescript_library_is_described():
    names = ["caller", "calls", "boards", "client", "agent", "operator_calls", "team", "step"]
    source = "".join((REPOSITORY / f"agentlink/typescript/src/{n}.ts").read_text() for n in names)
    classes = "".join(re.findall(r"(?ms)^export class .*?^}", source))
    methods = set(re.findall(r"(?m)^  (?:async )?\*?(\w+)[(<]", classes)) - {"constructor"}
    assert missing(methods, page("typescript.md")) == []


@pytest.mark.parametrize(
    "header", ["agentlink/client/client.h", "frontends/library/team.h", "topologies/builder.h"]
)
def test_every_call_of_the_cpp_libraries_is_described(header):
    source = re.sub(r"//.*", "", (REPOSITORY / header).read_text())
    public = "".join(re.findall(r"(?ms)^ public:$(.*?)^(?: private:| protected:|};)", source))
    methods = re.findall(r"(?m)^  (?:static |const )?[\w:<>]+&? (\w+)\(", public)
    methods += re.findall(r"BH_\w+\(\w+, (\w+),", public)
    internal = {"TopologyPart", "Read"}  # Public only for the rest of Bulkhead.
    assert missing(set(methods) - internal, page("cpp.md")) == []
