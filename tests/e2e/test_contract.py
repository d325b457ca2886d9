"""What every kind of sandbox that a provider serves must do. harness/kinds has the kinds.

With $BULKHEAD_CONTRACT_SANDBOX, as scripts/test-contract sets it, the kind is the user's own.
"""

import contextlib
import json
import os
import random
import re
import shutil

import pytest

from harness import REPOSITORY, Session, eventually, kinds, own_kind
from harness.host_roots import make_review_root, make_small_root
from harness.origins import Origin

# A provider may have an image to build, or a machine to boot without KVM.
START = 900
STRANGER = "0123456789ab"
pytestmark = pytest.mark.timeout(4 * START)

MODULES = {"own": own_kind} if own_kind.SANDBOX in os.environ else kinds.modules()
LIMITS = {"memory": "256MiB", "cpus": 1, "processes": 96, "disk": "32MiB"}
# Each pair is a script that stays within its limit, and one that goes a bounded way over it.
OVERSTEPS = {
    "disk": ("dd if=/dev/zero of=fat bs=1M count=4", "dd if=/dev/zero of=fat bs=1M count=64"),
    "processes": (
        "for i in $(seq 8); do sleep 0 & done; wait",
        "trap 'kill $all' EXIT; for i in $(seq 128); do sleep 600 >&- 2>&- & all=\"$all $!\"; done",
    ),
    "memory": (
        "dd if=/dev/zero of=/dev/null bs=16M count=1",
        "dd if=/dev/zero of=/dev/null bs=400M count=1",
    ),
}


def each_kind(quick=MODULES):
    """Those that are not `quick` are left to the slow tests."""

    def case(name):
        marks = MODULES[name].MARKS + ([] if name in quick else ["slow"])
        return pytest.param(name, marks=[getattr(pytest.mark, mark) for mark in marks])

    return pytest.mark.parametrize("kind", [case(name) for name in MODULES], indirect=True)


@pytest.fixture
def kind(request, bulkhead):
    with kinds.provided(MODULES[request.param], bulkhead) as provided:
        yield provided


@pytest.fixture(scope="session")
def small_root(tmp_path_factory):
    return make_small_root(tmp_path_factory.mktemp("small-root"))


@pytest.fixture(scope="session")
def review_root(tmp_path_factory):
    return make_review_root(tmp_path_factory.mktemp("review-root"))


@pytest.fixture
def origins(bulkhead):
    """A server that agents have a link to, and one that they have none to."""
    folder = bulkhead.write("site/page", "served").parent
    pair = [Origin("127.0.0.1", folder, None) for _ in range(2)]
    yield pair
    for origin in pair:
        origin.shutdown()
        origin.server_close()


def check_isolation(team, kind, secret_file, unlinked, keys):
    team.sh("b", "echo mine > b-only")
    seen = team.sh("a", "id -u; ls /workspace; env; grep CapEff /proc/self/status").out
    assert not seen.startswith("0\n")
    assert "b-only" not in seen
    assert re.search(r"CapEff:\s0+\n", seen)
    assert not [key for key in keys if key in seen]
    if not kind.isolated:
        return
    team.sh("a", f"test ! -e '{secret_file}'; test ! -e '{team.bulkhead.home}/control.sock'")
    assert team.sh("a", f"$(command -v busybox) wget -qO- {unlinked.url}/page", code=None).code
    assert unlinked.connections == 0
    if not kind.has_network_device:
        assert team.sh("a", "tail -n +2 /proc/net/route").out == ""


def check_exec(team):
    noise = random.Random(0).randbytes(300_000)
    ran = team.sh("a", "cat; echo $PWD $GREETING $(cat given.txt) >&2; exit 7", stdin=noise, code=7)
    assert ran.stdout == noise
    assert ran.err == "/workspace hello given\n"


def check_messages(team):
    assert team.agentlink("a", "ask", "b", "tr a-z A-Z <<END\nping\nEND").out == "PING\n"
    assert "no link from b to a" in team.agentlink("b", "send", "a", "hello", code=3).err
    team.sh("a", "for i in 1 2 3 4 5; do agentlink send operator $i; done")
    with contextlib.closing(team.operator()) as operator:
        mail = [operator.call("recv")["messages"][0] for _ in range(5)]
        operator.call("ack", messages=[message["id"] for message in mail])
    assert [(m["from"], m["body"]) for m in mail] == [("a", str(i)) for i in range(1, 6)]


def check_artifacts(team):
    script = """
        mkdir -p /tmp/tree/empty; cd /tmp
        head -c 1000000 /dev/urandom > tree/noise; ln -s noise tree/link
        agentlink ask b 'cp -a "$AGENTLINK_IN/tree" "$AGENTLINK_OUT"' --attach tree --into back
        cmp tree/noise back/tree/link; test -d back/tree/empty; test -L back/tree/link
    """
    team.sh("a", script)


def check_pause(team, kind):
    team.run("pause", "b", timeout=START)
    assert team.agent("b")["state"] == "paused"
    request = team.run("ask", "b", "echo awake", "--detach").out.strip()
    if "pause" not in kind.unenforced:
        team.run("wait", request, "--timeout", "300ms", code=4)
    team.run("resume", "b", timeout=START)
    assert team.run("wait", request).out == "awake\n"


def check_adoption(team, kind):
    """Also that the next broker sweeps away a box that it has no record of."""
    boxes = {agent["name"]: agent["box"] for agent in team.info()["agents"]}
    owner = boxes["a"].split("-")[1]
    stray = f"bh-{owner}-stray"
    if kind.plant:
        kind.plant(stray, owner)
    # b holds this across the restart, until there is something in the pipe.
    team.sh("b", "mkfifo /tmp/go")
    request = team.run("ask", "b", "cat /tmp/go", "--detach").out.strip()
    eventually(lambda: team.agent("b")["held"] == 1)

    team.bulkhead.kill_broker()

    team.sh("b", "echo adopted > /tmp/go")
    reply = team.run("wait", request, "--json").json()
    assert (reply["body"], reply["attempt"]) == ("adopted\n", 1)
    assert {a["name"]: (a["box"], a["lives"]) for a in team.info()["agents"]} == {
        name: (box, 1) for name, box in boxes.items()
    }
    eventually(lambda: stray not in kind.boxes(), "the sweep")


def check_limits(team, enforced):
    for name, (within, _) in OVERSTEPS.items():
        if name in enforced:
            team.sh("b", within)
    # Going over one may end the life, which then starts again.
    for name, (_, over) in OVERSTEPS.items():
        if name in enforced:
            eventually(lambda: team.sh("b", "rm -f fat", code=None).code == 0, "b", START)
            assert team.sh("b", over, code=None).code != 0, f"the limit on {name} does not hold"


@each_kind()
def test_a_team_lives_in_boxes(bulkhead, kind, small_root, origins):
    linked, unlinked = origins
    described = kinds.ask_provider(bulkhead, kind.sandbox, "describe")
    can = described["can"]
    limits = {name: LIMITS[name] for name in can.get("limits", [])}
    secret_file = bulkhead.write("secret.txt", "the host's")
    bulkhead.write("given.txt", "given")
    shown = bulkhead.write("shown/fact", "mounted").parent
    topology = {
        "defaults": {"sandbox": kind.sandbox, "template": kind.template(small_root)},
        "agents": {
            "a": {
                "files": ["given.txt"],
                "env": {"GREETING": "hello"},
                "mounts": [{"from": str(shown), "to": "/data"}] if can.get("mounts") else [],
            },
            "b": {"run": "agentlink serve -- sh", "limits": limits, "restart": "always"},
        },
        "services": {"site": {"url": linked.url, "url_env": "SITE"}},
        "links": ["a -> b", "a -> site"],
    }
    if kind.plant:
        kind.plant(f"bh-{STRANGER}-theirs", STRANGER)
    others = kind.boxes()

    bulkhead.run("up", bulkhead.topology(topology), timeout=START)

    team = Session(bulkhead, "team")
    assert kind.boxes() - others == {agent["box"] for agent in team.info()["agents"]}
    keys = [
        bulkhead.env[name]
        for name in described["env"]
        if re.search("KEY|TOKEN|SECRET", name) and name in bulkhead.env
    ]
    check_isolation(team, kind, secret_file, unlinked, keys)
    check_exec(team)
    check_messages(team)
    check_artifacts(team)
    assert team.sh("a", '$(command -v busybox) wget -qO- "$SITE/page"').out == "served"
    if can.get("mounts"):
        assert team.sh("a", "cat /data/fact; ! touch /data/new").out == "mounted"
    if can.get("pause"):
        check_pause(team, kind)
    else:
        assert "cannot pause" in team.run("pause", code=None).err
    check_adoption(team, kind)

    team.sh("a", "echo work > kept; echo home > ~/kept; rm given.txt")
    assert "warning" not in team.run("down", timeout=START).err
    assert kind.boxes() == others
    assert all(agent["box_seconds"] > 0 for agent in team.info()["agents"])
    bulkhead.run("up", "--name", "team", timeout=START)
    assert team.sh("a", "cat kept ~/kept; test ! -e given.txt").out == "work\nhome\n"

    check_limits(team, limits.keys() - kind.unenforced)
    assert not [key for key in keys if key in bulkhead.broker_log() + team.run("trace").out]
    team.run("rm", timeout=START)
    assert kind.boxes() == others


def review(bulkhead, places):
    """Runs the example with nothing changed but its agents' `sandbox` and `template`."""
    example = bulkhead.work / "topologies/examples/review"
    shutil.copytree(REPOSITORY / "topologies/examples/review", example)
    bulkhead.write("build/bin/review-lead", (bulkhead.bin / "review-lead").read_bytes(), 0o755)
    text = (example / "review.yaml").read_text()
    for heading, (sandbox, template) in places.items():
        indent = " " * (len(heading) - len(heading.lstrip()) + 2)
        keys = f"{indent}sandbox: {json.dumps(sandbox)}\n{indent}template: {json.dumps(template)}\n"
        assert f"\n{heading}:\n" in text
        text = text.replace(f"\n{heading}:\n", f"\n{heading}:\n{keys}")
    (example / "review.yaml").write_text(text)
    bulkhead.write("tree/bad.c", "int f(void) { int a[2] = {0}; return a[2]; }\n")
    bulkhead.write("tree/deploy", "#!/bin/sh\necho $1\n")
    git = "git -c user.name=Test -c user.email=test@example.invalid"
    script = f"cd tree; git init; git add .; {git} commit -m 'Start the tree'"
    bulkhead.spawn("sh", "-ec", script).wait()

    arguments = ["--attach", "tree", "--out", "out", "--keep"]
    summary = bulkhead.run("run", example / "review.yaml", *arguments, timeout=2 * START).out

    assert "3 lines in 2 text files" in summary
    report = (bulkhead.work / "out/report.md").read_text()
    assert re.search(r"bad\.c:1: error: .*arrayIndexOutOfBounds", report)
    assert re.search(r"deploy:2:6: .*SC2086", report)
    assert "Start the tree" in report
    return Session(bulkhead, "review").info()["agents"]


@each_kind(quick={"plugin", "own"})
def test_the_review_example_runs(bulkhead, kind, review_root):
    others = kind.boxes()
    agents = review(bulkhead, {"defaults": (kind.sandbox, kind.template(review_root))})
    assert [agent["box_seconds"] > 0 for agent in agents] == [True] * 5
    assert kind.boxes() == others


@pytest.mark.root
def test_the_review_example_runs_on_three_kinds_at_once(bulkhead, review_root):
    modules = kinds.modules()
    with (
        kinds.provided(modules["plugin"], bulkhead) as plugin,
        kinds.provided(modules["e2b"], bulkhead) as e2b,
    ):
        places = {"  lead": e2b, "  census": plugin, "  shellcheck": e2b}
        agents = review(
            bulkhead, {name: (k.sandbox, k.template(review_root)) for name, k in places.items()}
        )
        assert {agent["sandbox"] for agent in agents} == {"bubblewrap", "bwrap_box", "e2b"}
        assert not plugin.boxes() | e2b.boxes()
