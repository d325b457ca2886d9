"""Templates that start from a root file system or an image."""

import json
import subprocess
import tarfile

import pytest

from harness import eventually
from harness.images import Registry, apt_system, busybox, entry, symlink, tar, write_layout
from harness.origins import Origin


@pytest.fixture
def layout(bulkhead):
    """An image whose second layer replaces one file and removes another."""
    lower = tar(*busybox(), entry("app/version", "1\n"), entry("app/removed"))
    upper = tar(entry("app/version", "2\n"), entry("app/.wh.removed"))
    folder = bulkhead.work / "layout"
    write_layout(folder, [lower, upper], Env=["PATH=/bin", "MODE=image"], WorkingDir="/app")
    bulkhead.give(folder)
    return folder


@pytest.fixture
def registry(layout):
    registry = Registry(layout)
    yield registry
    registry.close()


def agents(**templates):
    return {"agents": {name: {"template": base} for name, base in templates.items()}}


@pytest.mark.each_user
def test_a_folder_or_a_tar_is_the_whole_system(bulkhead):
    archive = bulkhead.write("root.tar", tar(*busybox(), entry("etc/issue", "tiny\n")))
    bulkhead.spawn("sh", "-c", f"mkdir root && tar -xf {archive} -C root").wait()
    session = bulkhead.up(agents(a="./root", b="./root.tar"))
    for agent in "ab":
        script = "cat /etc/issue; pwd; whoami; test ! -e /usr/bin/env; echo changed > /etc/issue"
        assert session.sh(agent, script).out == "tiny\n/workspace\nagent\n"
        session.agentlink(agent, "send", "operator", "hello")
    assert (bulkhead.work / "root/etc/issue").read_text() == "tiny\n"


@pytest.mark.each_user
def test_an_image_in_any_form_keeps_its_env_and_workdir(bulkhead, layout, registry):
    for archive in ("oci-archive:oci.tar:v1", "docker-archive:saved.tar:app:v1"):
        copy = ["skopeo", "--insecure-policy", "copy", "-q", "oci:layout:v1", archive]
        bulkhead.spawn(*copy).wait()
    topology = agents(
        a="oci:layout:v1",
        b="oci-archive:oci.tar",
        c="docker-archive:saved.tar",
        d=registry.image,
        e="baked",
    )
    step = "echo $MODE > /baked; pwd >> /baked; id -u >> /baked"
    topology["templates"] = {"baked": {"from": registry.image, "setup": [step]}}
    topology["agents"]["f"] = {"template": "baked", "env": {"MODE": "own"}, "files": ["oci.tar"]}
    session = bulkhead.up(topology)
    for agent in "abcde":
        assert session.sh(agent, "echo $MODE; pwd; ls; cat *").out == "image\n/app\nversion\n2\n"
    assert session.sh("f", "echo $MODE; ls; cat /baked").out == "own\noci.tar\nimage\n/app\n0\n"
    bulkhead.run("template", "build", "team.yaml")
    assert registry.pulls == 1


def test_an_image_without_a_shell_is_told_to_use_a_list(bulkhead):
    bulkhead.write("bare.tar", tar(entry("etc/issue", "bare\n"), entry("usr/bin/app")))

    def run(command, code):
        topology = {"agents": {"a": {"template": "./bare.tar", "run": command}}}
        return bulkhead.run("run", bulkhead.topology(topology), code=code).err

    refusal = run("agentlink whoami", 1)
    assert "this image has no shell, so write each command as a list" in refusal
    assert "tools" not in refusal
    run(["agentlink", "whoami"], 0)


def test_a_pull_goes_by_the_digest_and_outlasts_a_reset_connection(bulkhead, layout, registry):
    digest = json.loads((layout / "index.json").read_text())["manifests"][0]["digest"]
    registry.resets = 1
    session = bulkhead.up(agents(a=registry.image.replace(":v1", f":moved@{digest}")))
    assert session.sh("a", "cat version").out == "2\n"
    assert registry.resets == 0


def test_a_pull_uses_the_login_in_dockers_credential_store(bulkhead, registry):
    registry.login = "me:made-up-password"
    server = registry.image.split("/")[2]
    config = {"auths": {server: {}}, "credsStore": "test"}
    folder = bulkhead.write("docker/config.json", json.dumps(config)).parent
    helper = f"""#!/bin/sh
        test "$1 $(cat) $AWS_PROFILE" = 'get {server} work' && test -e {folder}/unlocked &&
            echo '{{"Username": "me", "Secret": "made-up-password"}}'"""
    bulkhead.write(folder / "docker-credential-test", helper, 0o755)
    bulkhead.env["PATH"] += f":{folder}"
    bulkhead.env |= {"DOCKER_CONFIG": str(folder), "AWS_PROFILE": "work"}
    topology = agents(a=registry.image)
    assert "gave no login" in bulkhead.run("up", bulkhead.topology(topology), code=1).err
    (folder / "unlocked").touch()
    assert bulkhead.up(topology).sh("a", "cat version").out == "2\n"
    assert not list(bulkhead.home.glob("templates/**/config.json"))


def test_a_pull_that_fails_or_hangs_leaves_nothing(bulkhead, registry):
    file = bulkhead.topology(agents(a=registry.image.replace(":v1", ":v2")))
    assert "no such tag" in bulkhead.run("up", file, code=1).err
    registry.proceed.clear()
    up = bulkhead.start("up", bulkhead.topology(agents(a=registry.image)))
    eventually(lambda: registry.pulls, "the pull to begin")
    up.interrupt()
    up.wait(code=1)
    eventually(lambda: not list(bulkhead.home.glob("templates/*/*")), "the draft to go")
    assert not [line for line in bulkhead.processes().values() if "skopeo" in line]


@pytest.mark.each_user
def test_root_is_root_inside_only(bulkhead, layout):
    session = bulkhead.up("agents: {a: {template: oci:layout, user: root}}")
    script = "whoami; touch /bin/made; chown 33:33 /bin/made; grep CapEff /proc/self/status"
    assert session.sh("a", script).out.split() == ["root", "CapEff:", "0" * 16]
    (made,) = bulkhead.home.glob("sessions/*/volumes/a/**/bin/made")
    assert made.stat().st_uid not in (0, 33)
    assert "mount" in session.sh("a", "! mount -t tmpfs none /app").err


@pytest.mark.each_user
def test_no_tar_or_image_writes_outside_its_root(bulkhead):
    outside = bulkhead.write("outside/kept", "kept").parent
    up = "../" * 20 + str(outside)[1:]
    link = {"type": tarfile.LNKTYPE}
    # What follows the first entry of each is in a later layer.
    cases = [
        [entry(f"{up}/new")],
        [entry(f"{outside}/kept", "absolute")],
        [symlink("way", outside), entry("way/kept", "through"), entry("way/new")],
        [symlink("way", up), entry("way/.wh.kept"), entry("way/.wh..wh..opq")],
        [entry("same", linkname=f"{outside}/kept", **link), entry("same", "linked")],
        # The sandbox's own mount points and files.
        [symlink(name, outside) for name in ("etc", "run", "workspace", "root", "tmp", "usr")],
    ]
    outcomes = []
    for number, case in enumerate(cases):
        bulkhead.write(f"{number}.tar", tar(*busybox(), *case))
        write_layout(bulkhead.work / str(number), [tar(*busybox(), case[0]), tar(*case[1:])])
        for base in (f"./{number}.tar", f"oci:{number}"):
            run = "echo ran > /workspace/kept; echo ran > ~/kept"
            file = bulkhead.topology({"agents": {"a": {"template": base, "run": run}}})
            outcomes.append(bulkhead.run("run", file, code=None).code == 0)
    assert outcomes[::2] == outcomes[1::2] == [False, True, True, True, False, True]
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"kept": "kept"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Serves the package `greet`, whose script gives a file away, as many do."""
    folder = tmp_path_factory.mktemp("apt")
    script = r"""
        mkdir -p greet/DEBIAN greet/usr/bin; umask 022; chmod -R 755 greet
        printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n' \
            | tee Packages > greet/DEBIAN/control
        printf '#!/bin/sh\ncat /etc/greeting\n' > greet/usr/bin/greet
        printf '#!/bin/sh -e\necho hello > /etc/greeting\nchown 33:33 /etc/greeting\n' \
            > greet/DEBIAN/postinst
        chmod 555 greet/usr/bin/greet greet/DEBIAN/postinst
        dpkg-deb -Zgzip --build greet greet.deb
        printf 'Filename: greet.deb\nSize: %s\nSHA256: %.64s\n' \
            $(stat -c %s greet.deb) "$(sha256sum greet.deb)" >> Packages
    """
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    origin = Origin("127.0.0.2", folder, None)
    yield origin
    origin.close()


@pytest.mark.each_user
def test_what_apt_installs_in_an_image_is_one_agents_and_outlasts_its_life(bulkhead, repository):
    sources = entry("etc/apt/sources.list", f"deb [trusted=yes] {repository.url} ./\n")
    bulkhead.write("debian.tar", tar(*apt_system(), sources))
    session = bulkhead.up(f"""
        templates: {{debian: {{from: ./debian.tar, setup: [apt-get update], links: [apt]}}}}
        agents: {{a: {{template: debian, user: root, replicas: 2}}}}
        services: {{apt: {{hosts: ["{repository.endpoint}"]}}}}
        links: [a -> apt]
    """)
    session.sh("a.0", "apt-get install -y greet")
    session.run("down")
    bulkhead.run("up", "--name", session.name)
    assert session.exec("a.0", "greet").out == "hello\n"
    session.exec("a.1", "greet", code=127)
