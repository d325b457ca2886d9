"""What Docker and Podman do beyond the contract. A scripted client stands in for the quick ones."""

import csv
import json
import os
import socket
import tarfile

import pytest

from harness import eventually
from harness.host_roots import make_small_root
from harness.kinds import engines
from harness.provider_driver import DOWN, GONE, ProviderDriver

# Notes its words, keeps what it is to import, and refuses to create anything.
CLIENT = """
    #!/bin/sh
    printf '%s\\n' "$@" >"$HOME/$1"
    case $1 in
      info) cat "$HOME/info.json" ;;
      import) cat >"$HOME/root.tar" ;;
      images) ;;
      *) cat "$HOME/refusal" >&2; exit 1 ;;
    esac
"""


@pytest.fixture
def docker(bulkhead):
    bulkhead.env["PATH"] = f"{bulkhead.write('bin/docker', CLIENT, 0o755).parent}:/usr/bin:/bin"
    bulkhead.env["HOME"] = str(bulkhead.work)
    bulkhead.write("refusal", "Error: No such container: box")
    bulkhead.write("info.json", json.dumps({"Name": socket.gethostname(), "MemoryLimit": True}))
    return ProviderDriver(bulkhead, "docker")


@pytest.fixture(params=["docker", "podman"])
def engine(request, bulkhead):
    with getattr(engines, request.param)(bulkhead) as started:
        yield started


def test_a_container_is_closed_and_users_strings_stay_values(bulkhead, docker):
    source = bulkhead.write('a,"readonly=false/file', "").parent
    docker.create(1, image="--privileged", mounts=[{"from": source, "to": "/x,y"}])
    words = (bulkhead.work / "create").read_text().splitlines()
    assert {"--network=none", "--cap-drop=ALL", "--user=1000:1000", "--rm"} <= set(words)
    assert words[words.index("--privileged") - 1] == "--"
    (mount,) = csv.reader(word for word in words if word.startswith("--mount"))
    assert mount == ["--mount=type=bind", "readonly", f"source={source}", "target=/x,y"]


def test_what_an_engine_would_ignore_is_refused(bulkhead, docker):
    limits = {"memory": 1 << 28, "processes": 9}
    assert "would ignore the limit on processes;" in docker.create(1, image="a", limits=limits).err
    bulkhead.write("info.json", '{"Name": "elsewhere"}')
    assert "runs on elsewhere, so it cannot mount" in docker.create(1).err
    docker.options["runtime"] = "runsc"
    assert "cannot limit processes" in docker.create(1, image="a", limits=limits).err
    assert not (bulkhead.work / "create").exists()


def test_an_engine_that_is_down_is_told_from_a_box_that_is_gone(bulkhead, docker):
    docker("renew", GONE)
    docker("destroy")
    bulkhead.write("refusal", "context not found: open meta.json: no such file or directory")
    assert "context not found" in docker("destroy", 1).err
    bulkhead.write("refusal", "Cannot connect to the Docker daemon at unix:///nowhere.")
    docker("destroy", DOWN)
    docker("list", DOWN)
    bulkhead.env["PATH"] = "/nowhere"
    assert "docker is not on PATH" in docker("list", DOWN).err


def test_layers_are_merged_as_overlayfs_shows_them(bulkhead, docker):
    for name in ("low/kept", "low/deleted", "low/emptied/old", "top/emptied/new", "low/was/dir"):
        bulkhead.write(name, name)
    low, top = bulkhead.work / "low", bulkhead.work / "top"
    os.mknod(top / "deleted", 0o20000, 0)
    os.setxattr(top / "emptied", "user.overlay.opaque", b"y")
    (top / "was").symlink_to(bulkhead.root)
    (top / "etc").symlink_to("/etc")

    docker.create(1, layers=[low, top])

    with tarfile.open(bulkhead.work / "root.tar") as root:
        files = {member.name for member in root if member.isfile()}
        assert files == {"kept", "emptied/new", "etc/passwd", "etc/group", "etc/hosts"}
        assert root.getmember("was").issym()
        assert root.getmember("etc").isdir()
        assert root.extractfile("etc/passwd").read().count(b"\n") == 2


@pytest.mark.slow
@pytest.mark.root
def test_an_image_or_the_host_runs_and_ends_without_a_broker(bulkhead, engine):
    root = make_small_root(bulkhead.work / "root")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/:/bin/sh\n")
    bulkhead.spawn("tar", "-cf", "root.tar", "-C", root, ".").wait()
    engine("import", "--change=ENV FROM_IMAGE=yes", bulkhead.work / "root.tar", "localhost/app:v1")
    team = bulkhead.up(
        {
            "defaults": {"sandbox": engine.name},
            "agents": {"image": {"template": "docker://localhost/app:v1"}, "host": {}},
        }
    )
    assert team.sh("image", "whoami; echo $FROM_IMAGE; touch ~/a a").out == "agent\nyes\n"
    assert team.sh("host", "python3 -c 'import agentlink'; git config user.name").out == "host\n"
    team.run("rm")

    driver = ProviderDriver(bulkhead, engine.name)
    driver.create()
    first = engine("inspect", "--format={{.Id}}", driver.box)
    driver.create()
    assert engine("inspect", "--format={{.Id}}", driver.box) == first
    driver("destroy")
    driver.create(None, lifetime_s=3)
    eventually(lambda: not engine.containers(), "the container to remove itself")
    driver("attach", GONE)


@pytest.mark.slow
@pytest.mark.root
def test_runtime_picks_gvisor(bulkhead):
    with engines.docker(bulkhead):
        agent = {"sandbox": {"kind": "docker", "runtime": "runsc"}}
        agent["template"] = str(make_small_root(bulkhead.work / "root"))
        team = bulkhead.up({"agents": {"a": agent}})
        assert "gVisor" in team.sh("a", "dmesg").out
        team.run("rm")
