"""`bulkhead doctor` and `bulkhead init`."""

import re
import shutil

import pytest

NEED_CGROUPS = {"memory", "cpus", "processes", "protection"}


def findings(finished):
    return {check["name"]: check for check in finished.json()["checks"]}


def named(checks, status):
    return {name for name, check in checks.items() if check["status"] == status}


@pytest.mark.each_user
def test_doctor_tries_everything_and_leaves_nothing(bulkhead):
    checks = findings(bulkhead.run("doctor", "--json", timeout=240))
    assert {"bubblewrap", "seccomp", "workspace", "disk", "freezing"} <= named(checks, "ok")
    assert not named(checks, "skipped")
    assert not list(bulkhead.home.iterdir())

    # Whether this user may have cgroups depends on the machine, but `up` must agree.
    assert named(checks, "failed") <= NEED_CGROUPS
    bulkhead.topology("agents: {a: {limits: {memory: 64MiB}}}")
    started = bulkhead.run("up", "team.yaml", code=None)
    assert (started.code == 0) == (checks["memory"]["status"] == "ok")


def test_doctor_notices_a_sandbox_that_is_weaker_than_was_asked_for(bulkhead):
    wrapper = f"""
        #!/bin/sh
        [ "$1" = --args ] || exec {shutil.which("bwrap")} "$@"
        options=$2; shift 2
        exec {shutil.which("bwrap")} --args "$options" --share-net "$@"
    """
    bulkhead.root.chmod(0o755)  # A root broker runs it as another user.
    folder = bulkhead.write("wrappers/bwrap", wrapper, 0o755).parent
    path = f"{folder}:{bulkhead.env['PATH']}"
    ran = bulkhead.run("doctor", env={"PATH": path}, code=1, timeout=240)
    assert re.search(r"failed +namespaces +it shares the net namespace; check that bwrap", ran.out)
    assert re.search(r"ok +capabilities", ran.out)


def test_doctor_says_what_to_install(bulkhead):
    (bulkhead.work / "empty").mkdir()
    checks = findings(bulkhead.run("doctor", "--json", env={"PATH": "empty"}, code=1))
    assert named(checks, "failed") == {"bubblewrap", "git", "skopeo"}
    assert named(checks, "ok") == {"local"}
    for name in named(checks, "failed"):
        assert f"apt install {name}" in checks[name]["detail"]


@pytest.mark.ordinary_user
def test_doctor_says_how_to_allow_user_namespaces(bulkhead):
    # The limit belongs to the new user namespace, and ends with it.
    unshare = ("unshare", "--user", "--map-current-user", "--keep-caps")
    script = """echo 0 > /proc/sys/user/max_user_namespaces
                exec setpriv --inh-caps=-all --ambient-caps=-all bulkhead doctor --json"""
    checks = findings(bulkhead.spawn(*unshare, "sh", "-ec", script).wait(1))
    assert "user.max_user_namespaces" in checks["bubblewrap"]["detail"]


def test_an_interrupted_doctor_leaves_nothing(bulkhead):
    doctor = bulkhead.start("doctor")
    doctor.expect("bubblewrap")
    doctor.interrupt()
    doctor.wait(code=None)
    assert not list(bulkhead.home.iterdir())
    assert not bulkhead.processes()


@pytest.mark.each_user
def test_init_writes_a_topology_that_runs(bulkhead):
    assert bulkhead.run("init").out == "team.yaml\n"
    assert "HI FROM WRITER" in bulkhead.run("run", "team.yaml", "--param", "greeting=Hi").err


def test_what_init_leaves_in_comments_is_valid(bulkhead):
    file = bulkhead.work / bulkhead.run("init", "my team.yaml").out.strip()
    file.write_text(re.sub(r"(?m)^( *)# (?= *(\w+:|- ))", r"\1", file.read_text()))
    flows = bulkhead.run("check", file, "--json").json()
    assert (flows["secrets"], list(flows["tools"])) == (["MODEL_API_KEY"], ["writer"])
    assert [link["to"] for link in flows["links"]] == ["editor", "model"]


def test_init_replaces_nothing(bulkhead):
    mine = bulkhead.write("team.yaml", "mine")
    assert "exists" in bulkhead.run("init", code=2).err
    assert mine.read_text() == "mine"
