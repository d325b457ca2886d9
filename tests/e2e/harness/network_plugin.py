#!/usr/bin/python3 -IS
"""A provider whose boxes are folders, and whose streams are handed to a harness.network.Network."""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

DOWN, GONE = 75, 69


def read_request() -> Any:
    line = b""
    while not line.endswith(b"\n"):
        line += os.read(0, 1) or sys.exit(1)
    return json.loads(line)


def create(box: Path, request: Any) -> dict[str, Any]:
    folders = {part: str(box / part) for part in ("run", "workspace", "home")}
    for folder in folders.values():
        os.makedirs(folder, exist_ok=True)
    argv = [request["agentlink"], "box", folders["run"], "--lifetime", str(request["lifetime_s"])]
    null = subprocess.DEVNULL
    with (box / "alive").open("w") as alive:
        # The box's first process drops its standard descriptors, so a shell keeps the lock.
        fcntl.flock(alive, fcntl.LOCK_EX)
        script = '"$@" </dev/null & trap "kill $!" TERM; echo $$ >&0; wait; wait'
        subprocess.Popen(
            ["sh", "-c", script, "sh", *argv],
            stdin=alive,
            stdout=null,
            stderr=null,
            start_new_session=True,
        )
    return folders | {"programs": os.path.dirname(request["agentlink"]), "env": {}}


def is_running(box: Path) -> bool:
    try:
        with (box / "alive").open() as alive:
            fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def destroy(box: Path) -> None:
    while is_running(box):
        if pid := (box / "alive").read_text().strip():
            os.kill(int(pid), signal.SIGTERM)
            with (box / "alive").open() as alive:
                fcntl.flock(alive, fcntl.LOCK_SH)
    shutil.rmtree(box, ignore_errors=True)


def attach(box: Path, network: Path) -> None:
    if not is_running(box):
        sys.exit(GONE)
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(str(network / "socket"))
        socket.send_fds(line, [box.name.encode()], [0])
        os.closerange(0, 2)
        line.recv(1)


def answer(verb: str, request: Any) -> dict[str, Any]:
    if verb == "describe":
        options = {"network": {"type": "string", "help": "The test's folder"}}
        return {"version": 1, "options": options, "can": {"host": True, "limits": ["disk"]}}
    network = Path(request["options"]["network"])
    if verb == "list":
        return {"boxes": [box.name for box in network.glob("bh-*")]}
    box = network / request["box"]
    if (box / "out-of-reach").exists():
        sys.exit(DOWN)
    if verb == "create":
        return create(box, request)
    if verb == "attach":
        attach(box, network)
        os._exit(0)
    if verb == "destroy":
        destroy(box)
    return {}


if __name__ == "__main__":
    print(json.dumps(answer(sys.argv[1], read_request())))
