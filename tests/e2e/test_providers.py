"""The broker's side of providers: options, falling back, and boxes that go astray."""

import contextlib
import json
import re
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import REPOSITORY, Session, eventually, is_alive, kinds
from harness.host_roots import make_small_root
from harness.kinds import plugin

WAYWARD = Path(__file__).parent / "harness/wayward_provider.py"
KEY = "made-up-key-0123456789"


@dataclass
class Cloud:
    kind: kinds.Kind
    desk: Path

    def sandbox(self, **options):
        return {**self.kind.sandbox, "plugin": str(WAYWARD), "desk": str(self.desk), **options}

    def fail(self, how, *verbs):
        for verb in verbs:
            (self.desk / "draft").write_text(how)
            (self.desk / "draft").rename(self.desk / verb)

    def mend(self):
        for verb in ("create", "destroy", "list", "attach", "renew"):
            (self.desk / verb).unlink(missing_ok=True)

    def calls(self, verb):
        lines = (self.desk / "calls").read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if call["verb"] == verb]


@pytest.fixture
def cloud(bulkhead):
    with kinds.provided(plugin, bulkhead) as kind:
        cloud = Cloud(kind, bulkhead.write("desk/calls", "").parent)
        yield cloud
        cloud.mend()


def files_with(folder, text):
    def has(path):
        with contextlib.suppress(OSError):
            return path.is_file() and text.encode() in path.read_bytes()

    return [path for path in folder.rglob("*") if has(path)]


def test_the_example_runs(bulkhead, cloud):
    example = shutil.copytree(REPOSITORY / "topologies/examples/plugin", bulkhead.work / "plugin")
    file = example / "plugin.yaml"
    folder = cloud.kind.sandbox["folder"]
    file.write_text(file.read_text().replace(".py}", f".py, folder: {folder}}}"))
    assert re.search(r"greeter +\| HELLO FROM A PLUGIN", bulkhead.run("run", file).err)


def test_check_says_where_a_kind_falls_short(bulkhead):
    shutil.copy(plugin.PROGRAM, bulkhead.work / "box.py")
    bulkhead.write("mute.sh", "#!/bin/sh\necho hello\n", 0o755)
    bulkhead.config("sandboxes:\n  e2b: {lifetime: soon}\n")
    bulkhead.topology(f"""
        defaults: {{sandbox: {{plugin: box.py}}, limits: {{cpus: 1}}}}
        templates: {{t: {{from: host}}}}
        agents:
          a: {{idle: 1s, user: root, tools: [git], template: t, budget: {{cpu: 1s}}}}
          b: {{sandbox: {{plugin: box.py, foldr: x, grace: 0}}, limits: null}}
          c: {{sandbox: [bubblewrap, dokcer, local, {{plugin: absent}}, {{plugin: mute.sh}}]}}
          d: {{sandbox: {{plugin: {WAYWARD}}}}}
          e: {{sandbox: {{size: huge, cores: many, desk: ., plugin: {WAYWARD}}}}}
          f: {{sandbox: e2b}}
          g: {{sandbox: microvm, limits: null}}
    """)
    problems = bulkhead.run("check", "team.yaml", code=2).err
    for expected in (
        "1:54: limits: the sandbox box of a cannot limit cpus",
        "4:3: budget: the sandbox box of a has no meter",
        "4:13: idle: the sandbox box of a cannot pause",
        "4:23: user: the sandbox box of a cannot run it as root",
        "4:37: tools: the sandbox box of a cannot use",
        "4:53: template: the sandbox box of a cannot start from t",
        '5:33: unknown key "foldr" (did you mean folder?)',
        "5:50: grace: expected at least 1s",
        "6:17: sandbox: bubblewrap is never down",
        '6:29: sandbox: "dokcer" is not a choice (did you mean docker?)',
        "6:37: sandbox: local cannot be in a list",
        "6:44: sandbox: absent: cannot run",
        "6:62: sandbox: mute: its answer to `describe` is no JSON object",
        "7:16: sandbox: wayward_provider: the option `desk` is missing (Where the faults are)",
        '8:23: size: "huge" is not a choice',
        "8:36: cores: expected a number",
        f"9:16: sandbox: e2b: {bulkhead.root}/config/bulkhead/config.yaml:2:19: lifetime:",
        "10:16: template: the sandbox microvm of g has no use for the template `host`",
    ):
        assert f"team.yaml:{expected}" in problems
    bulkhead.topology("agents: {a: {idle: 1s}}")
    replaced = bulkhead.run("check", "team.yaml", "--sandbox", "./box.py", code=2)
    assert "team.yaml:1:20: idle: the sandbox box of a cannot pause" in replaced.err


def test_check_knows_the_values_that_a_kind_cannot_take(bulkhead):
    bulkhead.topology("""
        defaults: {template: "docker://registry.invalid/tools"}
        agents:
          a: {sandbox: microvm, limits: {memory: 64MiB, cpus: 1.5, disk: 4MiB}}
          b: {sandbox: {kind: docker, runtime: runsc}, limits: {processes: 50}}
          c: {sandbox: {kind: ssh, hosts: [one two]}}
          d: {sandbox: {kind: kubernetes, nodes: [pool]}}
          e: {sandbox: {kind: firecracker, uid: 0}}
          fine: {sandbox: [docker, microvm], limits: {memory: 128MiB, cpus: 2, processes: 50}}
    """)
    problems = bulkhead.run("check", "team.yaml", code=2).err
    for expected in (
        "microvm of a needs at least 128 MiB of memory",
        "microvm of a takes only whole CPUs",
        "microvm of a needs at least 8 MiB of disk",
        "docker of b cannot limit processes; it can limit memory, cpus",
        "'one two' is not a host",
        "is written KEY=VALUE, not 'pool'",
        "uid must be a whole number above 0",
    ):
        assert expected in problems
    assert "of fine" not in problems


def test_a_provider_is_given_its_options_keys_and_templates(bulkhead, cloud):
    root = make_small_root(bulkhead.work / "root")
    options = {"size": "large", "cores": 2, "spot": "yes", "zones": "north", "warm": "2m"}
    agents = {
        "named": {"template": "docker://registry.invalid/gcc:12", "limits": {"memory": "64MiB"}},
        "baked": {"template": "extended"},
    }
    topology = {
        "defaults": {"sandbox": cloud.sandbox(**options)},
        "templates": {"extended": {"from": str(root), "setup": ["echo baked > /etc/mark"]}},
        "agents": agents,
    }
    bulkhead.run("status")  # The broker has neither variable.
    env = {"WAYWARD_KEY": KEY, "UNRELATED": "1"}
    bulkhead.run("up", bulkhead.topology(topology), env=env)
    team = Session(bulkhead, "team")

    creates = {call["agent"]: call for call in cloud.calls("create")}
    named, baked = creates["named"], creates["baked"]
    typed = {"size": "large", "cores": 2, "spot": True, "zones": ["north"], "warm": 120}
    assert typed.items() <= named["options"].items()
    assert (named["image"], named["layers"]) == ("registry.invalid/gcc:12", None)
    assert named["limits"] == {"memory": 64 << 20}
    assert named["env"].keys() - {"LC_CTYPE"} == {"PATH", "HOME", "WAYWARD_KEY"}
    lowest, top = map(Path, baked["layers"])
    assert (lowest / "bin/busybox").exists()
    assert (top / "etc/mark").read_text() == "baked\n"
    assert KEY not in team.sh("named", "env; cat /proc/*/environ", code=None).out
    assert {path.stat().st_mode & 0o777 for path in files_with(bulkhead.home, KEY)} == {0o600}

    # A resumed session has the key still, and does not repeat it.
    team.run("down")
    cloud.fail("refuse", "create")
    refused = bulkhead.run("up", "--name", "team", code=1).err
    assert r"wayward_provider: the key $WAYWARD_KEY is \x1b[31mno good" in refused
    team.run("rm")
    eventually(lambda: not files_with(bulkhead.home, KEY), "the key to be forgotten")


def test_a_session_loads_without_its_plugin(bulkhead, cloud):
    program = Path(shutil.copy(plugin.PROGRAM, bulkhead.work))
    team = bulkhead.up(
        {"agents": {"a": {"sandbox": {**cloud.kind.sandbox, "plugin": str(program)}}}}
    )
    team.sh("a", "echo work > kept")
    team.run("down")
    program.unlink()
    bulkhead.kill_broker()

    assert team.agent("a")["sandbox"] == "bwrap_box"
    assert team.agent("a")["box_seconds"] > 0
    assert f"cannot run {program}" in bulkhead.run("up", "--name", "team", code=1).err
    bulkhead.run("up", "team.yaml", "--name", "team", "--sandbox", "bubblewrap")
    assert team.sh("a", "cat kept").out == "work\n"


def test_a_list_falls_back_and_says_so(bulkhead, cloud):
    cloud.fail("down", "create", "destroy", "list")
    agents = {
        "boxed": {"sandbox": [cloud.sandbox(), cloud.kind.sandbox]},
        "here": {"sandbox": [cloud.sandbox(), "bubblewrap"]},
    }
    why = "since wayward_provider is down: the cloud is away"
    said = bulkhead.run("up", bulkhead.topology({"agents": agents})).err
    team = Session(bulkhead, "team")
    team.sh("boxed", "echo work > kept")
    for text in (said, team.run("trace").out):
        assert f"boxed falls back to bwrap_box, {why}" in text
        assert f"here falls back to bubblewrap, {why}" in text
    bulkhead.kill_broker()
    listed = team.run("ps").out
    assert re.search(rf"boxed +bh-\S+ +\d+ +to bwrap_box, {why}", listed)
    assert re.search(rf"here .* to bubblewrap, {why}", listed)
    team.run("down")
    assert team.sh("boxed", "cat kept").out == "work\n"

    file = bulkhead.topology({"agents": {"a": {**agents["here"], "run": "true"}}}, "short.yaml")
    assert f"warning: a falls back to bubblewrap, {why}" in bulkhead.run("run", file).err
    # A provider that is up and says no is not passed over.
    cloud.fail("garble", "create")
    cloud.fail("", "destroy", "list")
    assert "its answer to `create` is no JSON object" in bulkhead.run("run", file, code=1).err
    eventually(lambda: not cloud.kind.boxes())


def test_a_create_whose_answer_is_lost_leaves_one_box(bulkhead, cloud):
    cloud.fail("lose", "create")
    team = bulkhead.up({"agents": {"a": {"sandbox": cloud.sandbox()}}})
    box = team.agent("a")["box"]
    assert [call["box"] for call in cloud.calls("create")] == [box, box]
    assert cloud.kind.boxes() == {box}
    team.sh("a", "true")


@pytest.mark.parametrize("ended_by", ["rm", "crash", "timeout"])
def test_a_create_that_hangs_is_cleared_away(bulkhead, cloud, ended_by):
    cloud.fail("hang", "create")
    sandbox = cloud.sandbox(start_timeout="1s" if ended_by == "timeout" else "1h")
    file = bulkhead.topology({"agents": {"a": {"sandbox": sandbox}}})
    starting = bulkhead.start("up", file, "--name", "team")
    if ended_by == "timeout":
        assert "`create` did not finish within 1s" in starting.wait(1).err
    else:
        [hung] = eventually(lambda: cloud.calls("create"))
        assert cloud.kind.boxes() == {hung["box"]}
        if ended_by == "crash":
            starting.kill()
            cloud.mend()
            bulkhead.kill_broker()
            team = Session(bulkhead, "team")
            [_, second] = eventually(lambda: len(made := cloud.calls("create")) > 1 and made)
            team.sh("a", "true")
            assert cloud.kind.boxes() == {second["box"]} != {hung["box"]}
        bulkhead.run("rm", "team")
        assert not is_alive(hung["pid"])
    assert not cloud.kind.boxes()


def test_only_eight_boxes_are_made_at_once(bulkhead, cloud):
    cloud.fail("hang", "create")
    file = bulkhead.topology({"agents": {"a": {"sandbox": cloud.sandbox(), "replicas": 10}}})
    bulkhead.start("up", file, "--name", "team")
    eventually(lambda: len(cloud.calls("create")) >= 8)
    bulkhead.run("rm", "team")
    assert len(cloud.calls("create")) == 8
    assert not cloud.kind.boxes()


def test_a_box_is_destroyed_once_its_provider_is_back(bulkhead, cloud):
    team = bulkhead.up({"agents": {"a": {"sandbox": cloud.sandbox()}}})
    theirs = "bh-0123456789ab-theirs"
    cloud.kind.plant(theirs, "0123456789ab")
    cloud.fail("down", "destroy", "list")
    assert "warning: wayward_provider still has boxes" in team.run("down").err
    team.run("rm")
    bulkhead.kill_broker()
    bulkhead.run("status")
    assert len(cloud.kind.boxes()) == 2

    cloud.mend()

    eventually(lambda: cloud.kind.boxes() == {theirs})
    assert theirs not in {call["box"] for call in cloud.calls("destroy")}


def test_a_box_is_renewed_and_one_that_is_lost_is_replaced(bulkhead, cloud):
    agent = {"sandbox": cloud.sandbox(lifetime="3s"), "restart": "always"}
    team = bulkhead.up({"agents": {"a": agent}})
    first = team.agent("a")["box"]
    renewal = eventually(lambda: cloud.calls("renew"))[0]
    assert (renewal["box"], renewal["lifetime_s"]) == (first, 3)
    bulkhead.kill_broker()
    team.sh("a", "true")
    before = len(cloud.calls("renew"))
    eventually(lambda: len(cloud.calls("renew")) > before + 1, "the next broker to renew it")

    info = Path(cloud.kind.sandbox["folder"]) / first / "info"
    bulkhead.spawn("kill", f"-{signal.SIGKILL:d}", json.loads(info.read_text())["child-pid"]).wait()

    eventually(lambda: (a := team.agent("a"))["lives"] == 2 and a["state"] == "running")
    assert cloud.kind.boxes() == {team.agent("a")["box"]} != {first}


def test_a_box_pauses_when_idle_and_stays_paused_across_a_restart(bulkhead, cloud):
    agent = {"sandbox": cloud.sandbox(), "run": "agentlink serve -- cat", "idle": "200ms"}
    team = bulkhead.up({"agents": {"a": agent}})
    eventually(lambda: cloud.calls("pause"))
    assert team.run("ask", "a", "wake up").out.strip() == "wake up"

    team.run("pause")
    bulkhead.kill_broker()
    assert team.agent("a")["state"] == "paused"
    team.run("ask", "a", "too soon", "--timeout", "200ms", code=4)
    team.run("resume")
    assert team.run("ask", "a", "again").out.strip() == "again"
    assert team.agent("a")["lives"] == 1


def test_doctor_says_which_kinds_can_be_used(bulkhead):
    bulkhead.write("mine", '#!/bin/sh\nread -r _\necho \'{"version": 1, "boxes": []}\'\n', 0o755)
    assert re.search(r"ok +mine", bulkhead.run("doctor", "--sandbox", "./mine").out)
    # Each fails before it calls anything.
    found = bulkhead.run("doctor", "--sandbox", "e2b,ssh", "--json", code=1).json()["kinds"]
    assert [(kind["name"], kind["status"]) for kind in found] == [
        ("e2b", "failed"),
        ("ssh", "failed"),
    ]
    assert "E2B_API_KEY" in found[0]["detail"]
    assert "`hosts` is missing" in found[1]["detail"]


def test_the_benchmarks_run_on_a_provider(bulkhead, cloud):
    folder = cloud.kind.sandbox["folder"]
    wrapper = bulkhead.write(
        "placed.py",
        f"""
        #!/usr/bin/python3
        import json, runpy, sys
        example = runpy.run_path("{plugin.PROGRAM}")
        request = example["read_request"]() | {{"options": {{"folder": "{folder}"}}}}
        print(json.dumps(example["VERBS"][sys.argv[1]](request)))
        """,
        0o755,
    )

    def bench(*args):
        words = [*args, "--count", 1, "--sandbox", wrapper, "--free", "--json"]
        return bulkhead.spawn(bulkhead.bin / "bulkhead-bench", *words).wait().json()["results"]

    assert bench("start")[0]["ms"] > 0
    trips = bench("roundtrip", "--repeats", 1, "--clients", "direct", "--peers", "none")
    assert [row["p50_us"] > 0 for row in trips] == [True, True]
    assert not cloud.kind.boxes()
