#!/usr/bin/python3
"""The example plugin with more abilities and options, and with faults that a test asks for.

The option `desk` is a folder. Each request is added to its file `calls`, once done. A file there
named after a verb says what goes wrong with it: "down", "refuse", "hang", "garble", or "lose" for
an answer that is lost once. Limits and roots are accepted only so that a test can read the request.
"""

import contextlib
import json
import os
import runpy
import signal
import sys
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).resolve().parents[3] / "topologies/examples/plugin/bwrap_box.py"
example = runpy.run_path(str(EXAMPLE))


def describe(request: Any) -> Any:
    described = example["describe"](request)
    described["env"] = ["WAYWARD_KEY"]
    described["options"] |= {
        "desk": {"type": "path", "help": "Where the faults are", "required": True},
        "size": {"type": "string", "help": "", "choices": ["small", "large"]},
        "cores": {"type": "number", "help": ""},
        "spot": {"type": "boolean", "help": ""},
        "zones": {"type": "list", "help": ""},
        "warm": {"type": "duration", "help": ""},
    }
    described["can"] |= {"pause": True, "images": True, "layers": True, "limits": ["memory"]}
    return described


def signal_box(request: Any, number: int) -> Any:
    info = example["folder_of"](request) / request["box"] / "info"
    namespace = os.readlink(f"/proc/{json.loads(info.read_text())['child-pid']}/ns/pid")
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/pid") == namespace:
                os.kill(int(process.name), number)
    return {}


VERBS = example["VERBS"] | {
    "describe": describe,
    # So that a test can have quick renewals, and no box that a slow machine lets expire.
    "create": lambda request: example["create"](request | {"lifetime_s": 3600}),
    "pause": lambda request: signal_box(request, signal.SIGSTOP),
    "resume": lambda request: signal_box(request, signal.SIGCONT),
}


def main(verb: str) -> None:
    request = example["read_request"]()
    if verb == "describe":
        return print(json.dumps(describe(request)))
    desk = Path(request["options"]["desk"])
    fault = ""
    with contextlib.suppress(FileNotFoundError):
        fault = (desk / verb).read_text()
    if fault == "refuse":
        example["fail"](f"the key {os.environ['WAYWARD_KEY']} is \x1b[31mno good")
    call = {"verb": verb, "pid": os.getpid(), "env": dict(os.environ), **request}
    calls = os.open(desk / "calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    answer = VERBS[verb](request) if fault != "down" and verb != "attach" else None
    os.write(calls, json.dumps(call).encode() + b"\n")
    if fault == "down":
        example["fail"]("the cloud is away", example["DOWN"])
    elif verb == "attach":
        VERBS[verb](request)
    elif fault == "hang":
        signal.pause()
    elif fault == "lose":
        (desk / verb).unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    print("Done!" if fault == "garble" else json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1])
