"""Files and trees between sandboxes, the operator and stock DEALERs."""

import glob
import hashlib
import os
import random
import re
import signal
from functools import partial

import pytest

from harness import REPOSITORY, eventually, is_alive
from harness.processes import peak_memory

MIB = 1 << 20

TEAM = {"agents": {"alice": {}, "bob": {}, "carol": {}}, "links": ["alice -> bob", "carol -> bob"]}

MAKE_TREE = r"""
    mkdir -p tree/src/deep tree/empty
    seq 100000 > tree/src/numbers
    for n in $(seq 50); do echo $n > tree/src/deep/$n; done
    : > tree/nothing
    echo odd > "tree/$(printf 'new\nline \377')"
    printf '#!/bin/sh\n' > tree/run.sh && chmod +x tree/run.sh
    ln -s src/numbers tree/near && ln -s /no/such/file tree/far
"""


def describe(session, agent, folder):
    script = f"""
        cd {folder}
        find . -printf '%y %M %p %l\\n' | sed -E 's/^(.) ...(.)....../\\1 \\2/' | LC_ALL=C sort
        find . -type f -exec sha256sum {{}} + | LC_ALL=C sort
    """
    return session.sh(agent, script).stdout


def file_ref(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def manifest(*records):
    return "".join(f"{record}\0" for record in ("bulkhead tree 1", *records, "end")).encode()


def file_record(path, content):
    return f"f {hashlib.sha256(content).hexdigest()} {len(content)} {path}"


def stored(bulkhead, part):
    return sorted((bulkhead.home / "artifacts" / part).iterdir())


@pytest.fixture
def team(bulkhead):
    return bulkhead.up(TEAM)


@pytest.mark.each_user
def test_a_tree_arrives_identical_and_later_edits_do_not_reach_it(team):
    team.sh("alice", MAKE_TREE)
    sent = describe(team, "alice", "tree")
    assert b"f x ./run.sh" in sent
    team.sh(
        "alice",
        """
        agentlink send bob --attach tree --attach tree/run.sh
        echo edited >> tree/src/numbers
        rm tree/run.sh
        """,
    )
    team.sh("bob", "agentlink recv --into in; test -x in/run.sh")
    assert describe(team, "bob", "in/tree") == sent


MAPPED_WRITER = """
import mmap, os, subprocess

def stored(name):
    ref = subprocess.check_output(["agentlink", "put", "tree"], text=True).strip()
    subprocess.check_call(["agentlink", "get", ref, "copy"])
    return open(f"copy/{name}").read()

with open("tree/mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[:] = b"two"
    os.utime("tree/plain", (1, 1))
    while os.stat("tree/plain").st_ctime_ns + 2 * 10**8 > os.stat("copy").st_ctime_ns:
        stored("plain")  # Until both are old enough to be remembered.
    assert stored("mapped") == "two"
    mapped[:] = b"six"  # Which moves none of the file's times.
    assert stored("mapped") == "six"
with open("tree/plain", "w") as file:
    file.write("two")
os.utime("tree/plain", (1, 1))
assert stored("plain") == "two"
"""


def test_a_folder_stored_again_shows_changes_that_leave_size_and_mtime_alone(team):
    script = "mkdir tree copy; truncate -s 2M tree/big; printf one | tee tree/mapped tree/plain"
    team.sh("alice", f"{script}; python3 - <<'END'\n{MAPPED_WRITER}\nEND")


def test_exclude_and_gitignore_trim_a_folder_and_a_fifo_is_refused_by_name(team):
    team.sh("alice", "mkdir t; cd t; touch a.c a.o a.log; echo '*.o' > .gitignore; mkfifo pipe")
    assert "t/pipe is a FIFO" in team.agentlink("alice", "send", "bob", "--attach", "t", code=2).err
    team.sh("alice", "agentlink send bob --attach t --gitignore --exclude pipe --exclude '*.log'")
    assert team.sh("bob", "agentlink recv --into .; ls -A t").out.split() == [".gitignore", "a.c"]


def test_knowing_a_ref_grants_nothing(team):
    ref = file_ref(b"secret\n")
    unknown = team.agentlink("carol", "get", ref, "copy", code=3).err
    assert team.sh("alice", "echo secret > s; agentlink put s").out.strip() == ref
    team.agentlink("bob", "get", ref, "copy", code=3)
    team.agentlink("alice", "send", "bob", "--attach", ref)
    team.agentlink("bob", "recv")
    assert team.sh("bob", f"agentlink get {ref} copy; cat copy").out == "secret\n"

    assert team.agentlink("carol", "get", ref, "copy", code=3).err == unknown
    team.agentlink("carol", "send", "bob", "--attach", ref, code=3)
    assert team.sh("carol", "ls -A").out == ""

    # Nor does naming the content in a manifest.
    carol = team.dealer("carol")
    claim = manifest(file_record("s", b"secret\n"))
    assert carol.call("put", kind="tree", data=claim, more=True)["have"] == []
    assert carol.refusal("put", offset=len(claim) + 7).code == "invalid"


def test_sessions_share_the_disk_but_no_grants_and_rm_collects(bulkhead):
    first, second = (bulkhead.up(TEAM, "--name", name) for name in ("first", "second"))
    shared = first.sh("alice", "seq 50000 > f; agentlink put f").out.strip()
    first.sh("alice", MAKE_TREE + "agentlink put tree")
    second.agentlink("alice", "get", shared, "copy", code=3)
    assert second.operator().refusal("get", ref=shared).code == "denied"

    before = stored(bulkhead, "blobs")
    assert second.sh("alice", "seq 50000 > f; agentlink put f").out.strip() == shared
    assert stored(bulkhead, "blobs") == before

    first.run("rm")
    eventually(lambda: len(stored(bulkhead, "blobs")) == 1, "the tree to be collected")
    assert stored(bulkhead, "trees") == []
    second.sh("alice", f"agentlink get {shared} copy; cmp f copy")
    second.run("rm")
    eventually(lambda: not stored(bulkhead, "blobs"), "the file to be collected")


def test_the_operator_sends_a_folder_and_nothing_leaves_out(bulkhead):
    outside = bulkhead.write("outside/file", "mine").parent
    bulkhead.write("given/file", "given")
    (bulkhead.work / "out").mkdir()
    (bulkhead.work / "out/result").symlink_to(outside)
    script = f'cp -r given "$AGENTLINK_OUT/result"; ln -s {outside} "$AGENTLINK_OUT/result/link"'
    serve = ["agentlink", "serve", "--", "sh", "-ec", f'cd "$AGENTLINK_IN"; {script}']
    topology = bulkhead.topology({"lead": "boss", "agents": {"boss": {"run": serve}}})
    bulkhead.run("run", topology, "--attach", "given", "--out", "out")

    [result] = [path for path in (bulkhead.work / "out").iterdir() if not path.is_symlink()]
    assert (result / "file").read_text() == "given"
    assert not os.path.lexists(result / "link")
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "mine")]


def test_the_examples_in_the_manual_work_on_a_stock_dealer(bulkhead):
    session = bulkhead.up({"agents": {"alice": {}, "coder": {}}, "links": ["alice -> coder"]})
    alice = session.dealer("alice")
    names = {"call": alice.call, "hashlib": hashlib}
    page = (REPOSITORY / "docs/reference/wire.md").read_text().partition("\n## Artifacts\n")[2]
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert session.sh("coder", "agentlink recv --into .; cat hello.txt").out == "hello"

    inverted = bytes(byte ^ 0xFF for byte in hashlib.sha256(names["manifest"]).digest())
    assert names["tree"] == "sha256:" + inverted.hex()
    put_by_cli = session.sh("alice", "mkdir -p t/docs; printf hi > t/docs/note; agentlink put t")
    assert put_by_cli.out.strip() == names["tree"]

    large = random.Random(1).randbytes(3 * MIB + 1)
    assert names["put"](large, "file") == file_ref(large)
    assert names["get"](file_ref(large)) == large
    stream = manifest(file_record("a", large), file_record("b", b"small")) + large + b"small"
    assert names["get"](names["put"](stream, "tree")) == stream


def test_bad_manifests_and_names_are_refused_and_cost_nothing(team):
    alice = team.dealer("alice")
    for stream, words in [
        (manifest(file_record("../escaped", b"x")) + b"x", "not a plain name"),
        (manifest(file_record("/escaped", b"x")) + b"x", "is absolute"),
        (manifest("l a", "..", file_record("a/escaped", b"x")) + b"x", "does not follow"),
        (manifest("l a", "..", "d a"), "listed twice"),
        (manifest(file_record("a", b"x")) + b"y", "does not match"),
        (manifest(file_record("a", b"xx")) + b"x", "stops at"),
        (b"\xff" * 10000, "too long"),
    ]:
        refusal = alice.refusal("put", kind="tree", data=stream)
        assert (refusal.code, words in refusal.message) == ("invalid", True), refusal
    huge = manifest(f"f {'0' * 64} {1 << 50} a")
    assert "limits.artifacts" in alice.refusal("put", kind="tree", data=huge, more=True).message
    assert alice.refusal("put", data=b"x", path="somewhere").code == "unsupported"
    assert alice.refusal("get", ref="../format").code == "invalid"
    assert stored(team.bulkhead, "blobs") == stored(team.bulkhead, "drafts") == []

    ref = alice.call("put", data=b"x")["ref"]
    for name in ("", "..", "../escaped", "/escaped"):
        refusal = alice.refusal("send", to="bob", artifacts=[{"name": name, "ref": ref}])
        assert refusal.code == "invalid"


def test_limits_are_named_and_a_closed_connection_gives_its_room_back(bulkhead):
    bulkhead.config({"limits": {"artifacts": "1MiB", "tree_entries": 3}})
    session = bulkhead.up(TEAM)
    crowded = session.sh("alice", "mkdir -p t/1 t/2 t/3 t/4; agentlink put t", code=2)
    assert "limits.tree_entries" in crowded.err

    carol = session.dealer("carol")
    carol.call("put", data=bytes(MIB // 2), more=True)
    put = "head -c 600000 /dev/zero > f; agentlink put f"
    assert "limits.artifacts" in session.sh("alice", put, code=2).err
    carol.close()
    eventually(lambda: session.sh("alice", put, code=None).code == 0, "room")


def test_a_flipped_bit_is_reported_and_a_new_put_repairs_it(team):
    ref = team.sh("alice", "seq 500000 > f; agentlink put f").out.strip()
    [blob] = stored(team.bulkhead, "blobs")
    damaged = bytearray(blob.read_bytes())
    damaged[2 * MIB] ^= 1
    blob.write_bytes(damaged)

    assert "damaged" in team.agentlink("alice", "get", ref, "copy", code=1).err
    assert team.sh("alice", "ls -A").out == "f\n"
    assert team.dealer("alice").refusal("get", ref=ref, offset=2 * MIB - 1000).code == "storage"
    assert blob.read_bytes() == damaged
    team.sh("alice", f"agentlink put f; agentlink get {ref} copy; cmp f copy")


@pytest.mark.parametrize("durability", ["disk", "process"])
def test_transfers_ride_out_a_broker_crash(bulkhead, durability):
    # Agents' own commands, since those of `exec` end with the broker.
    make = "mkdir t; seq 1000 > t/small; truncate -s 200M t/large"
    agents = {
        "alice": {"run": f"{make}; agentlink send bob --attach t; echo exit $?; sleep infinity"},
        "bob": {"run": "agentlink recv --into .; echo exit $?; sleep infinity"},
    }
    session = bulkhead.up({"durability": durability, "agents": agents, "links": ["alice -> bob"]})

    # On a busy machine a transfer may end unseen, which must not leave the test waiting.
    def reached(agent, sign):
        under_way = glob.glob(sign, root_dir=bulkhead.home, recursive=True)
        return under_way or "exit" in session.run("logs", agent).out

    for stage in ("alice", "artifacts/drafts/*"), ("bob", "sessions/**/.bulkhead-partial-*"):
        broker = bulkhead.broker_pid()
        eventually(partial(reached, *stage), f"the transfer of {stage[0]}")
        os.kill(broker, signal.SIGKILL)
        eventually(lambda pid=broker: not is_alive(pid), "the broker to die")

    eventually(lambda: "exit" in session.run("logs", "bob").out, "bob to finish")
    assert "exit 0" in session.run("logs", "bob").out
    assert describe(session, "bob", "t") == describe(session, "alice", "t")
    assert stored(bulkhead, "drafts") == []


def test_memory_is_flat_however_large_the_file_or_deep_the_pipeline(team):
    broker = team.bulkhead.broker_pid()
    before = peak_memory(broker)
    script = """
        truncate -s 300M large
        (ulimit -v 65536; agentlink get "$(agentlink put large)" copy)
        cmp large copy
    """
    team.sh("alice", script)

    carol = team.dealer("carol")
    piece = bytes(MIB)
    puts = [carol.start("put", data=piece, offset=n * MIB, more=n < 149) for n in range(150)]
    ref = [carol.answer(call) for call in puts][-1]["ref"]
    gets = [carol.start("get", ref=ref, offset=n * MIB) for n in range(150)]
    assert all(carol.answer(call)["data"] == piece for call in gets)
    assert peak_memory(broker) - before < 64 * MIB
