"""What is installed: by `cmake --install`, and from the .deb. Nothing reaches the host's /usr."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from conftest import ORDINARY_UID
from harness import REPOSITORY, Bulkhead, is_alive

BUILD = REPOSITORY / "build"
PROGRAMS = ["bulkhead", "bulkhead-broker", "bulkhead-web", "agentlink", "bulkhead-bench"]

# Writes to the system's folders land in memory, and end with the namespace.
PRIVATE_SYSTEM = """
    mount -t tmpfs layers "$1"
    for folder in /usr /etc /var/lib/dpkg; do
      mkdir -p "$1/upper$folder" "$1/work$folder"
      layers="lowerdir=$folder,upperdir=$1/upper$folder,workdir=$1/work$folder"
      mount -t overlay overlay -o "$layers" $folder
    done
    mount -t tmpfs hidden "$2"
    echo ready
    exec cat
"""


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{argv}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def review(user, topology):
    user.write("tree/deploy", "#!/bin/sh\necho $1\n")
    user.run("run", topology, "--attach", "tree", "--out", "out")
    assert re.search(r"deploy:2:6: .*SC2086", (user.work / "out/report.md").read_text())


@pytest.fixture(scope="module")
def prefix():
    with tempfile.TemporaryDirectory(prefix="bulkhead-install-") as folder:
        Path(folder).chmod(0o755)
        run("cmake", "--install", BUILD, "--prefix", "a prefix", cwd=folder, umask=0o022)
        yield Path(folder) / "a prefix"


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    fast = "CPACK_DEBIAN_COMPRESSION_TYPE=gzip"
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder, "-D", fast)
    (package,) = folder.glob("bulkhead_*.deb")
    return package


@pytest.fixture
def system(tmp_path):
    """The prefix of a command that runs in a private copy of this machine, with no checkout."""
    unshare = ["unshare", "--mount", "--propagation=private"]
    argv = [*unshare, "sh", "-ec", PRIVATE_SYSTEM, "sh", tmp_path, REPOSITORY]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"]


def test_an_install_runs_a_copy_of_the_review_example(prefix):
    user = Bulkhead(prefix / "bin", ORDINARY_UID if os.geteuid() == 0 else None)
    try:
        user.spawn("cp", "-r", prefix / "share/bulkhead/examples/review", "mine").wait()
        review(user, "mine/review.yaml")
    finally:
        user.close()


def test_every_program_has_the_version_and_a_man_page(prefix):
    version = re.search(r"Bulkhead VERSION (\S+)", (REPOSITORY / "CMakeLists.txt").read_text())[1]
    assert sorted(path.name for path in (prefix / "bin").iterdir()) == sorted(
        [*PROGRAMS, "bulkhead-provider"]  # It speaks only the protocol of plugins.
    )
    for program in PROGRAMS:
        assert run(prefix / "bin" / program, "--version") == f"{program} {version}\n"
        assert "COMMANDS" in run("mandoc", "-Thtml", prefix / f"share/man/man1/{program}.1.gz")


def test_installed_examples_need_nothing_from_a_checkout(bulkhead, prefix):
    examples = prefix / "share/bulkhead/examples"
    for example in examples.glob("*/*.yaml"):
        assert "../.." not in example.read_text(), example
    for link in re.findall(r"\]\(([^)#]+)", (examples / "README.md").read_text()):
        assert (examples / link).exists(), link
    assert "/workspace holds 0 files" in bulkhead.spawn(examples / "contain/try.sh").wait().out


def test_the_installed_manual_links_to_its_pages_and_to_the_examples(prefix):
    links = [
        page.parent / link
        for page in (prefix / "share/doc/bulkhead").rglob("*.md")
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert any("examples" in link.parts for link in links)
    assert [link for link in links if not link.exists()] == []


def test_an_install_lists_its_files_for_uninstalling(prefix):
    listed = (prefix / "share/bulkhead/installed-files").read_text().splitlines()
    assert set(map(Path, listed)) == {path for path in prefix.rglob("*") if not path.is_dir()}


def test_the_unit_and_the_profile_name_the_installed_programs(bulkhead, prefix):
    unit = prefix / "lib/systemd/user/bulkhead.service"
    assert f'"{prefix}/bin/bulkhead" serve' in unit.read_text()
    verify = ["systemd-analyze", "--user", "--man=no", "verify", unit.name]
    bulkhead.write(unit.name, unit.read_bytes())
    said = bulkhead.spawn(*verify, env={"XDG_RUNTIME_DIR": bulkhead.env["TMPDIR"]}).wait().err
    assert unit.name not in said
    assert f'"{prefix}/bin/agentlink"' in (prefix / "share/bulkhead/apparmor-profile").read_text()


@pytest.mark.root
def test_the_deb_installs_runs_the_review_upgrades_and_leaves(deb, system):
    depends = run("dpkg-deb", "--field", deb, "Depends")
    for needed in ("bubblewrap", "librocksdb", "libzmq", "libseccomp", "libc6"):
        assert needed in depends
    assert not re.search("nats|redis", depends)

    dpkg = [*system, "dpkg", "--no-triggers", "--log=/dev/null", "--force-unsafe-io"]
    run(*dpkg, "--install", deb)
    assert run(*system, "ls", "-A", REPOSITORY) == ""

    user = Bulkhead(Path("/usr/bin"), ORDINARY_UID)
    user.prefix = [*system, f"--wdns={user.work}", *user.prefix]
    try:
        review(user, "/usr/share/bulkhead/examples/review/review.yaml")

        team = user.up("agents: {echo: {run: agentlink serve -- cat}}")
        assert team.run("ask", "echo", "before").out == "before"
        sandbox, broker = team.agent("echo")["pid"], user.broker_pid()
        run(*dpkg, "--install", deb)
        user.run("shutdown", "--leave-running")
        assert team.run("ask", "echo", "after").out == "after"
        assert team.agent("echo")["pid"] == sandbox
        assert not is_alive(broker)
    finally:
        user.close()

    files = run(*dpkg, "--listfiles", "bulkhead").splitlines()
    assert [file for file in files if not file.startswith("/usr")] in ([], ["/."])
    run(*dpkg, "--purge", "bulkhead")
    ours = [file for file in files if re.search("bulkhead|agentlink", file, re.IGNORECASE)]
    run(*system, "sh", "-ec", 'for file; do test ! -e "$file"; done', "sh", *ours)
