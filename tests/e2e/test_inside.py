"""Looking inside a sandbox: `shell`, `exec`, `cp`, `forward` and `logs -f`."""

import hashlib
import os
import random
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, eventually
from harness.terminal import Terminal

BOX = {"agents": {"box": {}}}
PYTHON = "/usr/bin/python3"
WEB_SERVER = [PYTHON, "-um", "http.server", "-b", "127.0.0.1", "8000"]


def programs(session):
    return session.sh("box", "cat /proc/[0-9]*/comm || true").out.split()


def open_shell(session):
    """The sum is there because a terminal echoes what is typed."""
    terminal = Terminal(session.bulkhead, "shell", session.name, "box", TERM="vt100")
    terminal.expect(b"$ ")
    terminal.type(b"echo $((1 + 1)) $TERM $(stty size)\n")
    terminal.expect(b"2 vt100 24 80")
    return terminal


def forward(session, port):
    forwarder = session.start("forward", "box", port)
    forwarder.expect("Ctrl-C stops it")
    return forwarder, int(forwarder.out.removeprefix("127.0.0.1:"))


def exchange(port, request):
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as client:
        client.sendall(request)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


def fetch(port, path):
    return exchange(port, f"GET /{path} HTTP/1.0\r\n\r\n".encode()).partition(b"\r\n\r\n")[2]


def detach_web_server(session):
    session.sh("box", "echo hello >page")
    session.run("exec", "box", "--detach", "--", *WEB_SERVER)
    logs = session.start("logs", "-f")
    logs.expect("box | Serving HTTP")
    return logs


JOB = """
    import os, signal
    wanted = {signal.SIGWINCH, signal.SIGCONT}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print("waiting")
    while True:
        resized = signal.sigwait(wanted) == signal.SIGWINCH
        print(*reversed(os.get_terminal_size()) if resized else ["continued"])"""


@pytest.mark.each_user
def test_a_shell_has_a_terminal_with_resizing_and_job_control(bulkhead):
    bulkhead.write("job.py", JOB)
    terminal = open_shell(bulkhead.up({"agents": {"box": {"files": ["job.py"]}}}))
    assert terminal.raw
    assert b"box:/workspace$ " in terminal.screen
    terminal.type(f"{PYTHON} job.py\n".encode())
    terminal.expect(b"waiting")
    terminal.resize(50, 132)
    terminal.expect(b"50 132")
    terminal.type(b"\x1a")
    terminal.expect(b"Stopped")
    terminal.type(b"fg\n")
    terminal.expect(b"continued")
    terminal.screen = b""
    terminal.type(b"\x03")
    terminal.expect(b"$ ")
    terminal.type(b"exit\n")
    assert terminal.finish() == 128 + signal.SIGINT
    assert not terminal.raw
    terminal.hang_up()


@pytest.mark.parametrize("end", ["signal", "hang-up", "broker", "down"])
def test_however_a_shell_ends_its_jobs_do_and_the_terminal_is_restored(bulkhead, end):
    session = bulkhead.up(BOX)
    terminal = open_shell(session)
    terminal.type(b"setsid sleep 600 &\n")
    eventually(lambda: "sleep" in programs(session), "the job")
    if end == "signal":
        terminal.process.send_signal(signal.SIGTERM)
    elif end == "broker":
        bulkhead.kill_broker()
    elif end == "down":
        session.run("down")
    if end != "hang-up":
        terminal.finish()
        assert not terminal.raw
    assert terminal.hang_up() != 0
    eventually(lambda: not {"sleep", "bash"} & set(programs(session)), "the shell to be killed")


def test_a_shell_without_a_terminal_reads_a_script(bulkhead):
    session = bulkhead.up(BOX)
    assert session.run("shell", "box", stdin="pwd\nexit 3\n", code=3).out == "/workspace\n"
    typed = session.run("exec", "box", "--tty", "--", "sh", "-c", "tty; wc -c", stdin="abc")
    assert re.search(r"/dev/pts/\d+\r\n(abc)?3\r\n", typed.out)


def test_exec_answers_its_input_as_it_comes(bulkhead):
    session = bulkhead.up(BOX)
    cat = session.start("exec", "box", "--", "cat", stdin=None)
    cat.process.stdin.write(b"first\n")
    cat.process.stdin.flush()
    cat.expect("first\n")
    cat.process.stdin.close()
    cat.wait()
    closed = bulkhead.spawn("sh", "-c", f"bulkhead exec {session.name} box -- cat <&-").wait()
    assert closed.out + closed.err == ""


@pytest.mark.parametrize("sandbox", ["bubblewrap", "local"])
def test_a_timeout_kills_all_that_the_command_started_and_nothing_else(bulkhead, sandbox):
    session = bulkhead.up({"agents": {"box": {"run": "sleep 600"}}}, "--sandbox", sandbox)
    script = "(setsid sleep 601 &); trap '' TERM; sleep 602"
    late = session.run("exec", "box", "--timeout", "500ms", "--", "sh", "-c", script, code=4)
    assert "killed after 500ms" in late.err
    commands = " ".join(bulkhead.processes().values())
    assert set(re.findall(r"sleep (60\d)", commands)) == {"600"}
    session.run("exec", "box", "--timeout", "10m", "--", "sh", "-c", "exit 5", code=5)


@pytest.mark.each_user
def test_a_detached_server_outlives_its_client_and_the_broker(bulkhead):
    session = bulkhead.up(BOX)
    logs = detach_web_server(session)
    forwarder, port = forward(session, "0:8000")
    assert fetch(port, "page") == b"hello\n"
    bulkhead.kill_broker()
    assert fetch(port, "page?killed") == b"hello\n"
    bulkhead.run("shutdown", "--leave-running")
    assert fetch(port, "page?upgraded") == b"hello\n"

    logs.expect("upgraded")
    forwarder.interrupt()
    forwarder.wait()
    session.run("down")
    assert re.findall(r"GET /(\S+)", logs.wait().out) == ["page", "page?killed", "page?upgraded"]
    assert "python3" not in programs(session)


def test_a_detached_command_keeps_its_timeout_across_a_restart(bulkhead):
    session = bulkhead.up(BOX)
    session.run("exec", "box", "--detach", "--timeout", "1s", "--", "sleep", "600")
    bulkhead.kill_broker()
    session.start("logs", "-f").expect("`sleep 600` was killed after its timeout of 1s")
    eventually(lambda: "sleep" not in programs(session), "it to be gone")


def test_what_cannot_be_run_says_why(bulkhead):
    session = bulkhead.up(BOX)
    assert "no such program" in session.run("exec", "box", "--detach", "--", "nope", code=127).err
    assert "--tty" in session.run("exec", "box", "--detach", "-t", "--", "true", code=2).err
    assert "more than 0" in session.run("exec", "box", "--timeout", "0s", "--", "true", code=2).err
    assert "AGENT or --message" in session.run("shell", code=2).err
    session.run("down")
    assert "not running" in session.run("exec", "box", "--detach", "--", "true", code=1).err
    assert "not running" in session.run("forward", "box", "0:8000", code=1).err


def describe(folder):
    def entry(path):
        if path.is_symlink():
            return os.readlink(path)
        return None if path.is_dir() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))

    return {str(path.relative_to(folder)): entry(path) for path in folder.rglob("*")}


@pytest.mark.each_user
def test_cp_carries_a_tree_both_ways(bulkhead):
    session = bulkhead.up(BOX)
    box = f"{session.name}:box:"
    bulkhead.write("tree/large", random.Random(1).randbytes(3 * 2**20 + 1))
    bulkhead.write("tree/bin/run", "echo ran", mode=0o755)
    bulkhead.write("tree/odd: naïve\n", b"")
    bulkhead.spawn("sh", "-ec", "mkdir tree/empty; ln -s bin/run tree/link").wait()
    bulkhead.run("cp", "tree", box)
    assert session.sh("box", "tree/link; touch tree/large").out == "ran\n"
    bulkhead.run("cp", box + "/workspace/tree", "back")
    assert describe(bulkhead.work / "back") == describe(bulkhead.work / "tree")

    bulkhead.run("cp", "tree/bin/run", box + "/tmp/renamed")
    bulkhead.run("cp", box + "/tmp/renamed", "back/empty")
    assert describe(bulkhead.work / "back/empty") == {"renamed": (b"echo ran", True)}
    bulkhead.run("cp", box + "tree/.", "back/empty", "--exclude", "l*", "--exclude", "odd*")
    assert set(describe(bulkhead.work / "back/empty")) == {"renamed", "bin", "bin/run", "empty"}


def test_cp_writes_through_no_symlink_that_an_agent_made(bulkhead):
    session = bulkhead.up(BOX)
    box = f"{session.name}:box:"
    outside = bulkhead.write("outside/file", "mine").parent
    session.sh("box", f"mkdir t; ln -s {outside} t/folder; ln -s {outside}/file t/file")
    bulkhead.run("cp", box + "t", "got", "--unsafe-symlinks")
    assert (bulkhead.work / "got/folder").is_symlink()

    session.sh(
        "box", "rm t/*; mkdir t/folder; echo theirs | tee t/file t/folder/file; chmod 6755 t/*"
    )
    for source, destination in (("t/file", "got/file"), ("t/folder/.", "got/folder")):
        assert "symlink" in bulkhead.run("cp", box + source, destination, code=None).err
    bulkhead.run("cp", box + "t/.", "got")
    assert (bulkhead.work / "got/folder/file").read_text() == "theirs\n"
    assert (bulkhead.work / "got/file").stat().st_mode & 0o6000 == 0
    assert describe(outside) == {"file": (b"mine", False)}

    # In the sandbox, the host's paths mean nothing.
    session.sh("box", f"ln -s {outside} out")
    assert bulkhead.run("cp", box + "out/file", "read", code=None).code != 0
    assert bulkhead.run("cp", "got/file", box + "out/", code=None).code != 0
    assert describe(outside) == {"file": (b"mine", False)}


def test_a_copy_that_fails_says_why_and_leaves_nothing(bulkhead):
    session = bulkhead.up(BOX)
    box = f"{session.name}:box:"
    bulkhead.write("file", bytes(2**21))
    session.sh("box", "mkfifo pipe")
    before = describe(bulkhead.work)
    for source, destination, words in [
        (box + "missing", "x", "No such file"),
        ("missing", box, "No such file"),
        (box + "pipe", "x", "only files and folders"),
        ("file", box + "/usr/x", "Read-only"),
        ("file", "x", "SESSION:AGENT:PATH"),
        ("file", f"{session.name}:bxo:", "box"),
    ]:
        failed = bulkhead.run("cp", source, destination, code=None)
        assert (failed.code != 0, words in failed.err) == (True, True), failed
    assert describe(bulkhead.work) == before
    assert session.sh("box", "ls -A").out == "pipe\n"


def test_a_dead_agents_workspace_can_be_entered(bulkhead):
    session = bulkhead.up({"agents": {"box": {"run": "echo clue >note; exit 9"}, "other": {}}})
    eventually(lambda: session.agent("box")["state"] == "exited", "the agent to die")
    terminal = open_shell(session)
    bulkhead.run("cp", bulkhead.write("fix", "fixed\n"), f"{session.name}:box:")
    terminal.type(b"cat note fix; exit\n")
    assert terminal.wait() == 0
    assert b"clue\r\nfixed\r\n" in terminal.screen
    assert (session.agent("box")["state"], session.agent("box")["lives"]) == ("exited", 1)

    session.run("down")
    bulkhead.run("cp", f"{session.name}:box:note", ".")
    assert (bulkhead.work / "note").read_text() == "clue\n"
    assert session.exec("box", "cat", "fix").out == "fixed\n"
    eventually(
        lambda: all("bulkhead-" in command for command in bulkhead.processes().values()),
        "the sandbox to go with its last visitor",
    )


def test_a_failed_tasks_files_are_copied_by_its_message(bulkhead):
    run = ["agentlink", "serve", "--", "sh", "-c", "cat >input; exit 3"]
    session = bulkhead.up({"agents": {"box": {"run": run, "fresh": True, "keep": "failed"}}})
    message = session.run("ask", "box", "the task", "--detach").out.strip()
    session.run("wait", message, code=1)
    bulkhead.run("cp", "--message", message, f"{session.name}::input", ".")
    assert (bulkhead.work / "input").read_text() == "the task"


def test_cp_refuses_a_volume_that_would_be_thrown_away(bulkhead):
    session = bulkhead.up({"agents": {"box": {"run": "agentlink recv", "fresh": True}}})
    session.run("down")
    assert "no volume" in bulkhead.run("cp", "team.yaml", f"{session.name}:box:", code=2).err


HASHING_SERVER = """if True:
    import hashlib, socketserver
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(hashlib.sha256(self.rfile.read()).digest() * 2**15)
    socketserver.TCPServer.request_queue_size = 64
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Handler)
    print("ready", flush=True)
    server.serve_forever()"""


def test_forward_carries_many_connections_with_half_closes(bulkhead):
    session = bulkhead.up(BOX)
    forwarder, port = forward(session, "0:8000")
    # The reset may come before `connect` has returned.
    with (
        pytest.raises(ConnectionResetError),
        socket.create_connection(("127.0.0.1", port), PATIENCE) as early,
    ):
        early.recv(1)
    forwarder.expect("nothing listens on port 8000")

    session.start("exec", "box", "--", PYTHON, "-c", HASHING_SERVER).expect("ready")
    requests = [random.Random(size).randbytes(size * 100_000) for size in range(16)]
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = pool.map(lambda request: exchange(port, request), requests)
    for request, answer in zip(requests, answers, strict=True):
        assert answer == hashlib.sha256(request).digest() * 2**15

    assert "choose another" in session.run("forward", "box", f"{port}:8000", code=1).err
    assert "LOCAL:PORT" in session.run("forward", "box", "65536", code=2).err


def test_a_forwarded_connection_wakes_a_frozen_server(bulkhead):
    session = bulkhead.up({"agents": {"box": {"idle": "200ms"}}})
    detach_web_server(session)
    _, port = forward(session, "0:8000")
    eventually(lambda: session.agent("box")["state"] == "frozen", "it to freeze")
    assert fetch(port, "page") == b"hello\n"


# Escape, bell, backspace, carriage return, C1's CSI raw and in UTF-8, and right-to-left override.
DRIVERS = [b"\x1b", b"\x07", b"\x08", b"\rz", b"\x9b", "\u202e".encode()]
HOSTILE_AGENT = r"""
    text=$(printf '\033]0;x\007 \010 \rz \302\233 \342\200\256 mark')
    printf '%s \233\n' "$text"; printf '%s \233\n' "$text" >&2
    printf '\302'; echo >&2; printf '\233\n'
    touch "$text"
    agentlink send operator "$text" --attach "./$text"
    agentlink send "$text" x
    agentlink board set notes "$text" "$text"
    curl -s -x $http_proxy --request-target "http://$text/" http://x.localhost/
    curl -s -x $http_proxy -X "$text" http://x.localhost/
    id=$(agentlink recv --json | grep -o 'm[0-9]*-[0-9]*' | head -1)
    agentlink nack $id --error "$text"
    agentlink lock notes "$text" -- agentlink lock notes "$text" -- true"""


def test_nothing_that_an_agent_says_can_drive_the_operators_terminal(bulkhead):
    topology = {
        "lead": "box",
        "agents": {"box": {"run": HOSTILE_AGENT, "attempts": 1}},
        "boards": ["notes"],
        "services": {"web": {"hosts": ["a.localhost"]}},
        "links": ["box -> operator", "box <-> notes"],
    }
    bulkhead.topology(topology)

    def show(command):
        terminal = Terminal(bulkhead, *command.split(), NO_COLOR="1")
        terminal.wait()
        assert [code for code in DRIVERS if code in terminal.screen] == [], command
        return terminal.screen

    assert b"mark" in show("run team.yaml go")
    for command in ("logs team", "trace team", "dead list team", "board list team notes"):
        assert b"mark" in show(command)
        assert b"mark" in show(command + " --json")
    assert show("exec team box -- sh -c ls;ls>&2").count(b"mark") == 2

    bulkhead.run("up", "--name", "team")
    bulkhead.run("send", "team", "box", "again")
    eventually(lambda: b"mark" in show("ps team"), "it to wait for its own lock")
    assert b"mark" in show("ps team --json")
