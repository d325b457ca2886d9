"""Every example of topologies/examples, run as its README says, and the demo."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from harness import REPOSITORY


@pytest.fixture
def examples(bulkhead):
    """A copy of the examples that the test's user can read, beside the build that they expect."""
    checkout = bulkhead.root / "a checkout"
    shutil.copytree(REPOSITORY / "topologies/examples", checkout / "topologies/examples")
    (checkout / "build/bin").mkdir(parents=True)
    shutil.copy(bulkhead.bin / "review-lead", checkout / "build/bin")
    bulkhead.give(checkout)
    return checkout / "topologies/examples"


def git(bulkhead, folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return bulkhead.spawn("git", "-C", folder, *identity, *args).wait().out


def test_hello(bulkhead, examples):
    hello = examples / "hello/hello.yaml"
    assert len(hello.read_text().splitlines()) == 10
    assert re.search(r"greeter +\| HELLO FROM GREETER", bulkhead.run("run", hello).err)


@pytest.mark.each_user
def test_contain(bulkhead, examples):
    out = bulkhead.spawn(examples / "contain/try.sh").wait().out
    assert "/workspace holds 2 files" in out
    assert "/workspace holds 0 files" in out
    assert re.search(r"rm: .*bulkhead-contain.*No such file", out)
    assert "work.txt still says: a day's work" in out
    assert "data.txt still says: precious" in out


def test_contain_notices_when_there_is_no_sandbox(bulkhead, examples):
    ran = bulkhead.spawn(examples / "contain/try.sh", "--sandbox", "local").wait(1)
    assert "removed directory" in ran.out
    assert "precious" not in ran.out


@pytest.mark.each_user
def test_review_merges_what_real_tools_find(bulkhead, examples):
    bulkhead.write("my tree/src/bad one.c", "int f(void) { int a[2] = {0}; return a[2]; }\n")
    bulkhead.write("my tree/deploy", "#!/bin/sh\necho $1\n")
    git(bulkhead, "my tree", "init")
    git(bulkhead, "my tree", "add", ".")
    git(bulkhead, "my tree", "commit", "-m", "Start the tree")

    review = examples / "review/review.yaml"
    summary = bulkhead.run("run", review, "--attach", "my tree", "--out", "out").out

    assert "3 lines in 2 text files" in summary
    assert "commits: 1, authors: 1" in summary
    report = (bulkhead.work / "out/report.md").read_text()
    assert report.startswith("# Review of my tree\n\n" + summary)
    assert re.search(r"bad one\.c:1: error: .*arrayIndexOutOfBounds", report)
    assert re.search(r"deploy:2:6: .*SC2086", report)
    assert "Start the tree" in report


def test_review_copes_with_nothing_to_review(bulkhead, examples):
    review = examples / "review/review.yaml"
    bulkhead.write("photos/cat.jpg", b"\xff\xd8\0\0")
    summary = bulkhead.run("run", review, "--attach", "photos", "--out", "out").out
    for nothing in ("text files", "C or C++ sources", "shell scripts", "git history"):
        assert f"no {nothing}" in summary
    assert "with --attach" in bulkhead.run("run", review, "review it", code=1).err


def test_mapreduce_is_exact_though_a_worker_is_killed(bulkhead, examples):
    tree = shutil.copytree(REPOSITORY / "base", bulkhead.work / "base")
    text = "".join(path.read_text() for path in tree.rglob("*") if path.is_file())

    ran = bulkhead.run("run", examples / "mapreduce/mapreduce.yaml", "--attach", tree)

    assert ran.err.count("killed while holding") == 1
    assert "shards: 8, tried again: 1" in ran.err
    lines = (bulkhead.work / "counts.txt").read_text().splitlines()
    counts = {word: int(count) for count, word in map(str.split, lines)}
    assert counts == Counter(re.findall(r"[A-Za-z_][A-Za-z0-9_]*", text))


def test_pipeline(bulkhead, examples):
    text = (REPOSITORY / "LICENSE").read_text()
    out = bulkhead.run("run", examples / "pipeline/pipeline.yaml", "-", stdin=text).out
    counts = Counter(re.findall("[a-z]+", text.lower()))
    commonest = sorted(counts, key=lambda word: (-counts[word], word))[:10]
    assert out.split() == [part for word in commonest for part in (str(counts[word]), word)]


def test_batch_keeps_failures_and_repeats_nothing(bulkhead, examples):
    files = [bulkhead.write(f"{n}.json", f"[{n}]").name for n in range(4)]
    files += [bulkhead.write("good.sh", "#!/bin/sh\ntrue\n").name]
    files += [bulkhead.write("bad one.py", "def f(:\n").name]
    bulkhead.run("up", examples / "batch/batch.yaml")

    def submit(code):
        out = bulkhead.spawn(examples / "batch/submit.sh", "batch", *files).wait(code).out
        return [line.split(maxsplit=2) for line in out.splitlines()]

    first = submit(code=1)
    assert [verdict for verdict, _, _ in first] == ["ok"] * 5 + ["FAILED"]
    opened = bulkhead.run("exec", "batch", "--message", first[-1][1], "--", "cat", "check.log")
    assert "SyntaxError" in opened.out

    bulkhead.write("bad one.py", "def f(): pass\n")
    second = submit(code=0)
    assert second[:-1] == first[:-1]
    assert second[-1][1] != first[-1][1]


def test_repair_passes_a_repository_until_its_tests_pass(bulkhead, examples):
    project = examples / "repair/project"
    before = (project / "stats.py").read_text()

    bulkhead.run("run", examples / "repair/repair.yaml", "--attach", project, "--out", "fixed")

    fixed = bulkhead.work / "fixed/repository"
    assert git(bulkhead, fixed, "log", "--format=%an").split() == ["coder", "coder", "reviewer"]
    assert "Ran 3 tests" in bulkhead.spawn("python3", "-m", "unittest", cwd=fixed).wait().err
    assert (project / "stats.py").read_text() == before


@pytest.fixture
def demo(bulkhead, examples):
    """scripts/demo in a checkout that needs no packages, and whose build links `bulkhead`."""
    scripts = examples.parents[1] / "scripts"
    bulkhead.write(scripts / "packages.sh", "install_packages() { :; }\n")
    build = f"#!/bin/sh\nln -sf '{bulkhead.bin}/bulkhead' build/bin\n"
    bulkhead.write(scripts / "build", build, 0o755)
    return bulkhead.write(scripts / "demo", (REPOSITORY / "scripts/demo").read_bytes(), 0o755)


@pytest.mark.each_user
def test_demo_reviews_its_checkout_or_a_named_folder(bulkhead, demo):
    def report(*args):
        out = bulkhead.spawn(demo, *args).wait().out
        return Path(out.rpartition("The report is in ")[2].strip()).read_text()

    assert "is not a folder" in bulkhead.spawn(demo, "nowhere").wait(2).err
    assert report().startswith("# Review of a checkout\n")
    bulkhead.write("mine/notes.txt", "one line\n")
    assert report("mine").startswith("# Review of mine\n")


@pytest.mark.ordinary_user
def test_demo_builds_nothing_where_namespaces_are_refused(bulkhead, demo):
    # The limit belongs to the new user namespace, and ends with it.
    unshare = ("unshare", "--user", "--map-current-user", "--keep-caps")
    script = """echo 0 > /proc/sys/user/max_user_namespaces
                exec setpriv --inh-caps=-all --ambient-caps=-all "$0" """
    err = bulkhead.spawn(*unshare, "sh", "-ec", script, demo).wait(1).err
    assert "user.max_user_namespaces is 0" in err
    assert "Fix:" in err
    assert not (demo.parents[1] / "build/bin/bulkhead").exists()
