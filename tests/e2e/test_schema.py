"""`bulkhead schema`, held to the reader: both know the same keys, and judge values alike."""

import copy
import json
import re
import subprocess

import jsonschema
import pytest
import yaml

from harness import BIN, REPOSITORY

# Uses every key, in every form that a map may take.
EVERYTHING = {
    "name": "team",
    "lead": "a",
    "durability": "process",
    "timeout": "1h",
    "budget": {"messages": 9, "chain": 9, "cpu": "1m", "tokens": 9},
    "params": {"word": "b", "here": "."},
    "defaults": {"restart": "never"},
    "agents": {
        "a": {
            "run": ["true"],
            "description": "The first",
            "files": [{"from": "team.json", "to": "copy"}],
            "workspace": {"from": ".", "exclude": ["x"], "include": ["y"]},
            "tools": ["sh"],
            "template": "baked",
            "user": "root",
            "mounts": [{"from": ".", "to": "/data"}],
            "env": {"WORD": {"param": "word", "prefix": "a"}},
            "secrets": {"KEY": {"secret": "OTHER"}},
            "sandbox": {"kind": "bubblewrap"},
            "limits": {"memory": "1GiB", "cpus": 1, "processes": 9, "disk": "1GiB"},
            "idle": "1m",
            "restart": "always",
            "timeout": "1m",
            "attempts": 2,
            "message_timeout": "1m",
            "replicas": "0..2",
            "fresh": False,
            "keep": "failed",
            "budget": {"chain": 3},
            "labels": ["untrusted"],
        },
        "b": {"workspace": {"param": "here"}},
        "c": {"sandbox": {"kind": "external", "listen": "127.0.0.1:7001", "grace": "5s"}},
    },
    "queues": {"jobs": {"attempts": 2, "backoff": "1s", "lease": "1m"}},
    "topics": {"news": {}},
    "boards": {"plan": {}},
    "services": {
        "web": {"hosts": ["example.org"], "addresses": ["10.0.0.0/8"]},
        "db": {"tcp": "127.0.0.1:5432"},
        "model": {
            "url": "https://example.org",
            "url_env": "URL",
            "key_env": "PLACEHOLDER",
            "headers": {"x-key": {"secret": "KEY", "prefix": "Bearer "}},
            "labels": ["trusted"],
            "meter": "openai",
            "paths": ["/files"],
            "provider_tools": True,
            "stream_options": False,
            "record": True,
        },
    },
    "templates": {
        "baked": {
            "from": "host",
            "files": ["team.json"],
            "setup": [["true"]],
            "env": {"A": "1"},
            "links": ["web"],
        }
    },
    "links": [
        "a -> jobs -> b",
        {"from": "a", "to": "b", "replies": True, "artifacts": True, "max_size": 9, "ports": [80]},
        {"from": "b", "to": "news", "approve": True, "accept_risk": "a only counts"},
    ],
}

REMOVED = object()
SHAPES = [REMOVED, None, True, 0, 1.5, "", "two words", ["b"], {}, {"param": "word"}]

# Each stands at the edge of what one kind of value may be.
EDGES = {
    ("name",): ["a" * 64, "a" * 65, "a_b-9", "9a", "a.b"],
    ("timeout",): ["1h30m", "1.5 S", "2min", "90", ".5d", "0s", "1w", "1h30", "-1", -1, "ms"],
    ("durability",): ["Disk", "DISKS"],
    ("budget", "chain"): ["none", "None", "no"],
    ("agents", "a", "restart"): ["Always", "ON-FAILURE"],
    ("agents", "a", "keep"): ["Failed"],
    ("agents", "a", "user"): ["Root"],
    ("agents", "a", "labels"): ["Untrusted", ["UNTRUSTED"], "Trusted"],
    ("agents", "a", "sandbox"): ["Bubblewrap", {"kind": "BubbleWrap", "image": "x"}],
    ("agents", "c", "sandbox", "kind"): ["External"],
    ("services", "model", "meter"): ["OpenAI", "Gemini"],
    ("services", "model", "labels"): ["Trusted"],
    ("services", "model", "paths"): ["/files/*", "files", "/files?a"],
    ("queues", "jobs", "backoff"): ["0s", -1],
    ("queues", "jobs", "attempts"): [1_000_000, 1_000_001, "3", "3.0", 3.0, "0", "3x"],
    ("links", 0): ["b<->jobs", " b -> a ", "a ->", "a - b", "a <- b", "a, b -> b"],
    ("links", 1, "max_size"): ["1.5GiB", "2 kb", "3M", "7b", "1iB", "1PiB", "KiB"],
    ("links", 1, "replies"): ["yes", "OFF", "y"],
    ("links", 2, "accept_risk"): [" ", "no", "False", "no harm"],
    ("links", 1, "ports"): [65535, 65536, [1, "2"], [[1]]],
    ("agents", "a", "replicas"): [3, "3", "1 .. 4", "0..0", "1..", "..2", "1-2"],
    ("agents", "a", "limits", "cpus"): [0.01, 0.001, 8192, 8193, "0.5"],
    ("agents", "a", "limits", "processes"): [4_000_000, 4_000_001],
    ("agents", "b", "template"): ["docker://gcc:12", "gcc:12", "oci:.", "./", ["host"], []],
    ("agents", "b", "run"): [" ", [], ["a", 1], [["a"]]],
    ("agents", "b", "env"): [{"_a1": 1}, {"1a": 1}, {"a-b": 1}],
    ("services", "db"): [{"tcp": "a.org:1", "url": "http://a.org"}, {"tcp": "a.org"}],
    ("services", "model", "url"): ["HTTP://a.org", "wss://a.org", "ftp://a.org"],
}

# What only `bulkhead check` can know: other parts of the file, the host, and amounts with units.
BEYOND_A_SCHEMA = re.compile(
    r"unknown (name|agent|service|template|param) |has no default|is already the name of"
    r"|does not exist|is not on PATH|the path is empty|expected at least \d+ [KM]iB"
    r"|neither a host name nor an address|expected an address|only a service with a `(url|meter)`"
)


@pytest.fixture(scope="module")
def schema():
    printed = subprocess.run([BIN / "bulkhead", "schema"], capture_output=True, check=True)
    return json.loads(printed.stdout)


def walk(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from walk(value[key], (*path, key))


def changed(path, value):
    document = parent = copy.deepcopy(EVERYTHING)
    for key in path[:-1]:
        parent = parent[key]
    if value is REMOVED:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return document


def problems(bulkhead, document):
    """What the reader says. There are too many documents for the harness's slower waits."""
    file = bulkhead.work / "team.json"
    file.write_text(json.dumps(document))
    argv = [BIN / "bulkhead", "check", file]
    done = subprocess.run(argv, env=bulkhead.env, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 2), done.stderr
    said = done.stderr.removeprefix("invalid: the topology has problems\n")
    return said.splitlines() if done.returncode else []


def maps_of(schema):
    return [
        part["properties"]
        for _, part in walk(schema)
        if isinstance(part, dict) and "properties" in part and "additionalProperties" in part
    ]


def test_it_is_a_schema_that_describes_every_key(schema):
    jsonschema.Draft7Validator.check_schema(schema)
    for keys in maps_of(schema):
        assert [key for key in keys if not keys[key].get("description")] == []


def test_every_example_is_valid(bulkhead, schema):
    examples = list(REPOSITORY.glob("topologies/examples/*/*.yaml"))
    assert examples
    bulkhead.run("init")
    for example in [*examples, bulkhead.work / "team.yaml"]:
        jsonschema.validate(yaml.safe_load(example.read_text()), schema)


def test_the_reader_and_the_schema_know_the_same_keys(bulkhead, schema):
    known = set()
    for path, value in walk(EVERYTHING):
        if not isinstance(value, dict):
            continue
        document = changed((*path, "zzzz"), 1)
        said = "\n".join(problems(bulkhead, document))
        if "unknown key" in said:
            assert not jsonschema.Draft7Validator(schema).is_valid(document), path
        if listed := re.search(r"the keys here are: (.*)", said):
            known.add(frozenset(listed[1].split(", ")))
    assert known == {frozenset(keys) for keys in maps_of(schema)}

    # So a new key must join EVERYTHING, where the other tests will try it.
    assert set().union(*known) <= {path[-1] for path, _ in walk(EVERYTHING) if path}


def test_the_reader_and_the_schema_know_the_same_choices(bulkhead, schema):
    known = set()
    for path, value in walk(EVERYTHING):
        if isinstance(value, str):
            said = "\n".join(problems(bulkhead, changed(path, "zzzz")))
            if listed := re.search(r"is not a choice.*the choices are: (.*)", said):
                known.add(frozenset(listed[1].split(", ")))
    choices = [value for path, value in walk(schema) if path[-1:] == ("enum",)]
    assert known == {frozenset(names) - {None} for names in choices}


def disagreements(bulkhead, schema, changes):
    validator = jsonschema.Draft7Validator(schema)
    assert problems(bulkhead, EVERYTHING) == []
    validator.validate(EVERYTHING)
    for path, value in changes:
        document = changed(path, value)
        said = problems(bulkhead, document)
        if validator.is_valid(document):
            if missed := [line for line in said if not BEYOND_A_SCHEMA.search(line)]:
                yield f"only the schema takes {value!r} at {path}: {missed}"
        elif not said:
            yield f"only the reader takes {value!r} at {path}"


def test_they_agree_on_every_shape_in_every_place(bulkhead, schema):
    changes = [(path, shape) for path, _ in walk(EVERYTHING) if path for shape in SHAPES]
    found = list(disagreements(bulkhead, schema, changes))
    assert not found, "\n".join(found)


def test_they_agree_on_how_values_are_spelled(bulkhead, schema):
    changes = [(path, value) for path, values in EDGES.items() for value in values]
    found = list(disagreements(bulkhead, schema, changes))
    assert not found, "\n".join(found)
