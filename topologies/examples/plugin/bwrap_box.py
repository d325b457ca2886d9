#!/usr/bin/env python3
"""A provider whose boxes are bubblewrap on this host. docs/reference/plugins.md has the protocol.

It is a pattern to copy: `sandbox: bubblewrap` starts faster, and filters system calls too.
"""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

Json = dict[str, Any]

GONE, DOWN = 69, 75
NOBODY = 65534
PROGRAMS, RUN = "/run/bulkhead/bin", "/run/bulkhead/run"


def fail(why: str, code: int = 1) -> NoReturn:
    print(why, file=sys.stderr)
    sys.exit(code)


def folder_of(request: Json) -> Path:
    """Has a folder for each box, and so stands for a provider's own list."""
    folder = Path(request["options"].get("folder", f"/tmp/bwrap-box-{os.getuid()}"))
    folder.mkdir(mode=0o711, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        fail(f"{folder} is someone else's; name another with the option `folder`")
    return folder


def is_running(box: Path) -> bool:
    """A box holds its lock for as long as it has a process."""
    with contextlib.suppress(FileNotFoundError), (box / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def bwrap(box: Path) -> list[str]:
    """The start of a command that sees the host's /usr, the box's two folders, and no network."""
    words = ["bwrap", "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000"]
    for top in ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives"):
        words += ["--ro-bind-try", top, top]
    words += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
    words += ["--ro-bind", f"{box}/bin", PROGRAMS, "--bind", f"{box}/run", RUN]
    # An agent is never the host's root.
    unprivileged = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return (unprivileged if os.getuid() == 0 else []) + words


def describe(_: Json) -> Json:
    return {
        "version": 1,
        "options": {"folder": {"type": "path", "help": "Where the boxes are kept"}},
        "env": [],
        "can": {"host": True, "mounts": True},
    }


def create(request: Json) -> Json:
    if not shutil.which("bwrap"):
        fail("bwrap is not on PATH; install bubblewrap", DOWN)
    box = folder_of(request) / request["box"]
    if not is_running(box):  # It is if the answer to an earlier `create` was lost.
        start(box, request)
    return {"programs": PROGRAMS, "run": RUN, "workspace": "/workspace", "home": "/home/agent"}


def start(box: Path, request: Json) -> None:
    os.umask(0o022)
    (box / "bin").mkdir(parents=True, exist_ok=True)
    (box / "run").mkdir(mode=0o700, exist_ok=True)
    shutil.copy(request["agentlink"], box / "bin")
    if os.getuid() == 0:
        os.chown(box / "run", NOBODY, NOBODY)
    command = bwrap(box)
    for folder in ("/tmp", "/workspace", "/home/agent"):
        command += ["--tmpfs", folder]
    for mount in request["mounts"]:
        command += ["--ro-bind", mount["from"], mount["to"]]
    with (
        (box / "lock").open("w") as lock,
        (box / "info").open("w") as info,
        (box / "log").open("w") as log,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        command += ["--sync-fd", str(lock.fileno()), "--info-fd", str(info.fileno())]
        command += [f"{PROGRAMS}/agentlink", "box", RUN, "--lifetime", str(request["lifetime_s"])]
        # In a session of its own, since the box outlasts this process, and the broker too.
        subprocess.Popen(
            command,
            env={"PATH": os.environ["PATH"]},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            pass_fds=[lock.fileno(), info.fileno()],
            start_new_session=True,
        )


def attach(request: Json) -> NoReturn:
    box = folder_of(request) / request["box"]
    if not is_running(box):
        with contextlib.suppress(OSError), (box / "log").open(errors="replace") as log:
            print(log.read(500), end="", file=sys.stderr)  # Why it could not start, if so.
        fail("the box has ended", GONE)
    command = [*bwrap(box), f"{PROGRAMS}/agentlink", "attach", RUN]
    os.execvpe(command[0], command, {"PATH": os.environ["PATH"]})


def renew(_: Json) -> Json:
    """There is nothing to pay for, and the supervisor ends by itself once no broker attaches."""
    return {}


def destroy(request: Json) -> Json:
    box = folder_of(request) / request["box"]
    while is_running(box):
        with contextlib.suppress(ValueError, OSError):  # It may be starting, or ending.
            os.kill(json.loads((box / "info").read_text())["child-pid"], signal.SIGKILL)
        time.sleep(0.01)
    subprocess.run(["chmod", "-Rf", "u+rwX", box], check=False)
    subprocess.run(["rm", "-rf", box], check=True)
    return {}


def list_boxes(request: Json) -> Json:
    return {"boxes": [box.name for box in folder_of(request).glob(f"bh-{request['owner']}-*")]}


def read_request() -> Any:
    """A byte at a time, since what follows the line is the stream of `attach`."""
    line = bytearray()
    while (byte := os.read(0, 1)) not in (b"\n", b""):
        line += byte
    return json.loads(line)


VERBS = {
    "describe": describe,
    "create": create,
    "attach": attach,
    "renew": renew,
    "destroy": destroy,
    "list": list_boxes,
}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in VERBS:
        fail(f"give one verb ({', '.join(VERBS)}), and its request on stdin")
    print(json.dumps(VERBS[sys.argv[1]](read_request())))
