"""What a sandbox keeps out, what it leaves behind, and how it outlives the broker."""

import contextlib
import functools
import os
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from harness import eventually, is_alive

pytestmark = pytest.mark.each_user

PAIR = {"agents": {"a": {}, "b": {}}}
# Leaves a process in a session of its own, which no process group's death would end.
UNRULY = "(setsid sleep 300 &); trap '' TERM INT; echo ready; "


def test_host_files_and_other_agents_are_out_of_reach(bulkhead):
    session = bulkhead.up(PAIR)
    secret = bulkhead.write(Path(bulkhead.env["HOME"]) / "marked-secret", "host's")
    session.sh("b", "for d in /workspace $HOME /tmp /dev/shm; do touch $d/marked-by-b; done")
    search = "find / -path /usr -prune -o -path /proc -prune -o -name 'marked-*' -print"
    assert len(session.sh("b", search).out.split()) == 4
    assert session.sh("a", search).out == ""
    for path in (secret, bulkhead.work, bulkhead.home, "/root", "/sys", "/etc/shadow", "/etc/ssh"):
        session.exec("a", "test", "-e", path, code=1)
    sockets = session.sh("a", "find / -path /usr -prune -o -path /proc -prune -o -type s -print")
    assert sockets.out == "/run/bulkhead/gate/agent.sock\n"


def test_host_environment_and_processes_are_out_of_reach(bulkhead):
    bulkhead.env["HOST_ONLY"] = "marked-value"
    session = bulkhead.up({"agents": {"a": {}, "b": {"run": "sleep 300", "env": {"B": "marked"}}}})
    everything = session.sh("a", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true").out
    assert "AGENTLINK_NAME=a" in everything
    assert "marked" not in everything
    assert str(bulkhead.root) not in everything
    assert session.sh("a", "exec cat /proc/[0-9]*/comm").out.split() == [
        "agentlink",
        "minder",
        "cat",
    ]


def test_host_network_is_out_of_reach(bulkhead):
    session = bulkhead.up(PAIR)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(f"\0{bulkhead.root.name}")
        unix.listen()
        probe = f"""if True:
            import socket
            print([name for _, name in socket.if_nameindex()],
                  socket.socket().connect_ex({tcp.getsockname()!r}) == 0,
                  socket.socket(socket.AF_UNIX).connect_ex({unix.getsockname()!r}) == 0)"""
        assert bulkhead.spawn("/usr/bin/python3", "-c", probe).wait().out.endswith("True True\n")
        assert session.exec("a", "/usr/bin/python3", "-c", probe).out == "['lo'] False False\n"


def test_an_agent_has_no_privilege(bulkhead):
    session = bulkhead.up(PAIR)
    pid = eventually(lambda: session.agent("a").get("pid"))
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
    assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
    assert {int(status[key][0], 16) for key in ("CapEff", "CapPrm", "CapInh", "CapAmb")} == {0}
    # bubblewrap drops only those that the headers of its build had. Every build has the first 36.
    assert int(status["CapBnd"][0], 16) % 2**36 == 0
    assert status["NoNewPrivs"] == ["1"]
    assert status["Seccomp"] == ["2"]
    assert "not permitted" in session.exec("a", "unshare", "--user", "true", code=1).err


def test_a_mount_is_read_only_and_never_exposes_the_home(bulkhead):
    bulkhead.write("data/table", "rows", mode=0o666)
    session = bulkhead.up({"agents": {"a": {"mounts": [{"from": "data", "to": "/data"}]}}})
    assert session.exec("a", "cat", "/data/table").out == "rows"
    assert "Read-only" in session.exec("a", "touch", "/data/table", code=1).err
    wide = bulkhead.topology({"agents": {"a": {"mounts": [{"from": "..", "to": "/data"}]}}})
    refusal = bulkhead.run("up", wide, code=None)
    assert refusal.code != 0
    assert "would expose $BULKHEAD_HOME" in refusal.err


def test_tmp_is_bounded_without_the_options_of_a_newer_bubblewrap(bulkhead):
    script = """
        #!/bin/sh
        newer='--size|--disable-userns'
        if [ "$1" = --help ]; then /usr/bin/bwrap --help | grep -Ev -e "$newer"; exit; fi
        if grep -Eqz -e "$newer" "/proc/self/fd/$2"; then echo Unknown option >&2; exit 1; fi
        exec /usr/bin/bwrap "$@"
        """
    old = bulkhead.write("old/bwrap", script, mode=0o755)
    bulkhead.root.chmod(0o755)
    bulkhead.env["PATH"] = f"{old.parent}:{bulkhead.env['PATH']}"
    session = bulkhead.up(PAIR)
    sizes = session.sh("a", "df -m --output=size /tmp /dev/shm").out.split()
    assert sizes[1:] == ["1024", "256"]
    session.exec("a", "unshare", "--user", "true", code=1)


@contextlib.contextmanager
def user_namespaces_refused(bulkhead):
    """Runs commands in a user namespace of the test's own, which may have no others below it."""
    refuse = "echo 0 >/proc/sys/user/max_user_namespaces"
    usual = bulkhead.prefix
    with contextlib.ExitStack() as stack:
        if bulkhead.uid is None and os.geteuid() == 0:
            hold = ["unshare", "--user", "sh", "-c", "echo; exec cat"]
            holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(holder)
            holder.stdout.readline()
            for name in ("uid_map", "gid_map"):
                Path(f"/proc/{holder.pid}/{name}").write_text("0 0 65536")
            enter = ["nsenter", "--user", f"--target={holder.pid}"]
        else:
            enter = ["unshare", "--user", "--map-current-user", "--keep-caps"]
        then = 'exec setpriv --inh-caps=-all --ambient-caps=-all "$@"'
        bulkhead.prefix = [*usual, *enter, "sh", "-ec", f"{refuse}; {then}", "sh"]
        stack.callback(setattr, bulkhead, "prefix", usual)
        yield


def test_refused_user_namespaces_are_explained_and_nothing_runs(bulkhead):
    team = bulkhead.topology({"agents": {"a": {"run": "echo $((6 * 7))-ran; touch ran"}}})
    with user_namespaces_refused(bulkhead):
        refusal = bulkhead.run("run", team, code=1)
    assert "user namespaces are refused" in refusal.err
    assert "sysctl -w user.max_user_namespaces" in refusal.err
    assert "42-ran" not in refusal.err
    assert not list(bulkhead.root.rglob("ran"))


def test_missing_bubblewrap_is_explained(bulkhead):
    team = bulkhead.topology({"agents": {"a": {"run": "true"}}})
    empty_path = f"PATH={bulkhead.work}"
    refusal = bulkhead.spawn("env", empty_path, bulkhead.bin / "bulkhead", "run", team).wait(1)
    assert "apt install bubblewrap" in refusal.err


def descendants(pid):
    found = set()
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found |= {child} | descendants(child)
    return found


@pytest.mark.parametrize("kind", ["bubblewrap", "local"])
@pytest.mark.parametrize("end", ["exit", "down", "interrupt"])
def test_nothing_of_a_session_is_left(bulkhead, kind, end):
    agent = {"run": UNRULY + "agentlink recv", "sandbox": kind}
    team = bulkhead.topology({"agents": {"a": agent}})
    run = bulkhead.start("run", team, "--name", "team")
    run.expect("ready")
    processes = descendants(bulkhead.broker_pid())
    assert len(processes) >= 4

    if end == "exit":
        bulkhead.run("send", "team", "a", "bye")
    elif end == "down":
        bulkhead.run("down", "team")
    else:
        run.interrupt()
    run.wait(0 if end == "exit" else None)

    assert not [pid for pid in processes if is_alive(pid)]
    assert str(bulkhead.root) not in Path("/proc/self/mountinfo").read_text()
    sockets = [
        path.name for path in bulkhead.root.rglob("*") if stat.S_ISSOCK(path.lstat().st_mode)
    ]
    assert sockets == ["control.sock"]


def test_rm_copes_with_whatever_an_agent_left(bulkhead):
    kept = bulkhead.write("outside/kept", "")
    session = bulkhead.up(PAIR)
    session.sh("a", f"ln -s {kept.parent} link; mkdir -p a/b/c; chmod 0 a/b a . $HOME")
    session.run("rm")
    assert not list(bulkhead.home.glob("sessions/*"))
    assert kept.exists()


def test_output_and_exit_code_survive_broker_kills(bulkhead):
    script = "for i in 0 1 2 3; do agentlink recv >/dev/null; seq ${i}0001 $((i + 1))0000; done"
    session = bulkhead.up({"agents": {"a": {"run": script + "; exit 7"}, "b": {}}})
    pid = eventually(lambda: session.agent("a").get("pid"))
    for _ in range(4):
        assert session.agent("a")["pid"] == pid
        session.run("send", "a", "go")
        bulkhead.kill_broker()
        eventually(lambda: session.agent("a")["state"] != "starting")
    eventually(lambda: session.agent("a")["state"] == "exited")
    assert (session.agent("a")["exit_code"], session.agent("a")["lives"]) == (7, 1)

    operator, printed, cursor = session.operator(), b"", None
    while (page := operator.call("logs", agent="a", cursor=cursor))["output"]:
        printed += b"".join(piece["data"] for piece in page["output"])
        cursor = page["cursor"]
    assert printed.decode().split() == [str(number) for number in range(1, 40001)]


def test_a_broker_killed_among_starting_sandboxes_leaks_none(bulkhead):
    def at_least(count, broker):
        found = descendants(broker)
        return found if len(found) >= count else None

    agents = {"a": {"run": "sleep 300", "replicas": 12, "restart": "always"}}
    for started in (1, 6, 11):
        broker = bulkhead.broker_pid()
        up = bulkhead.start("up", bulkhead.topology({"agents": agents}), "--name", "team")
        processes = eventually(functools.partial(at_least, 3 * started, broker))
        os.kill(broker, signal.SIGKILL)
        up.wait(None)
        bulkhead.run("rm", "team")
        eventually(lambda found=processes: not any(map(is_alive, found)), "the sandboxes to end")
        assert not [line for line in bulkhead.processes().values() if "supervise" in line]
        assert not list(bulkhead.home.glob("sessions/*"))
