"""Drives `agentlink`, or with a session's name `bulkhead`: each call runs the program."""

import base64
import json
import subprocess
import sys
from typing import Any

Json = dict[str, Any]

SESSION = sys.argv[1:]
locks: dict[tuple[str, str], "subprocess.Popen[bytes]"] = {}


class RefusedError(Exception):
    def __init__(self, stderr: bytes, printed: list[Json]) -> None:
        code, _, text = stderr.decode().partition(": ")
        self.outcome: Json = {"error": code, "text": text}
        if code == "timeout":
            self.outcome["pending"] = [line["id"] for line in printed if line.get("pending")]
        if code == "conflict" and printed:
            self.outcome["version"] = printed[0]["version"]


def argv(command: str, call: Json, *words: str) -> list[str]:
    options = [f"--attach={path}" for path in call.get("attach", [])]
    names = {"reason": "error", "if_version": "if-version", "from": "from", "after": "after"}
    if "to" in call:
        names["key"] = "key"
    options += [f"--{option}={call[key]}" for key, option in names.items() if key in call]
    if "timeout_ms" in call:
        options.append(f"--timeout={call['timeout_ms']}ms")
    return ["bulkhead" if SESSION else "agentlink", *command.split(), *SESSION, *options, *words]


def decoded(line: bytes) -> Json:
    if not line.startswith(b"{"):
        return {"word": line.decode()}
    fields: Json = json.loads(line)
    for key in ("body", "value"):
        if f"{key}_base64" in fields:
            fields[key] = {"$bytes": base64.b64decode(fields[f"{key}_base64"]).hex()}
    fields.pop("error", None)  # That of a failed reply, which is no refusal.
    return fields


def run(command: str, call: Json, *words: str, stdin: bytes = b"") -> list[Json]:
    done = subprocess.run(argv(command, call, *words), input=stdin, capture_output=True)
    printed = [decoded(line) for line in done.stdout.splitlines()]
    if done.returncode != 0 and not (printed and "ended" in printed[-1]):
        raise RefusedError(done.stderr, printed)
    return printed


def raw(body: Any) -> bytes | None:
    """What stdin must hold to send this body. A structured one can go only in a step."""
    if isinstance(body, dict) and "$bytes" in body:
        return bytes.fromhex(body["$bytes"])
    return body.encode() if isinstance(body, str) else None


def step(**fields: Any) -> Json:
    return run("step", {}, "-", stdin=json.dumps(fields).encode())[0]


def without_op(call: Json) -> Json:
    return {key: value for key, value in call.items() if key != "op"}


def send(call: Json) -> Json:
    op, body = call["op"], raw(call.get("body", ""))
    if body is None:
        message = step(send=[without_op(call) | {"request": op != "send"}])["messages"][0]
        return run("wait", {}, "--json", message)[0] if op == "ask" else {"message": message}
    if op == "ask":
        return run("ask", call, "--json", call["to"], "-", stdin=body)[0]
    command, words = ("send", []) if op == "send" else ("ask", ["--detach"])
    return {"message": run(command, call, *words, call["to"], "-", stdin=body)[0]["word"]}


def lock(call: Json) -> None:
    """`cat` keeps the lock until its input is closed."""
    words = argv("lock", call, call["board"], call["key"], "--", "sh", "-c", "echo; exec cat")
    pipe = subprocess.PIPE
    holder = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe)
    if not (holder.stdout and holder.stdout.readline()):
        raise RefusedError(holder.communicate()[1], [])
    locks[call["board"], call["key"]] = holder


def first_or(absent: str, nothing: Json, command: str, call: Json, *words: str) -> Json:
    try:
        return run(command, call, "--json", *words)[0]
    except RefusedError as refusal:
        if refusal.outcome["error"] != absent:
            raise
        return nothing


def make(call: Json) -> Json:
    match op := call["op"]:
        case "whoami":
            me = run(op, call, "--json")[0]
            return me | {"send_to": [peer["name"] for peer in me["send_to"]]}
        case "send" | "ask" | "ask_detached":
            return send(call)
        case "wait":
            return {"replies": run(op, call, "--json", *call["messages"])}
        case "status":
            return run(op, call, "--json", call["message"])[0]
        case "recv":
            return first_or("timeout", {"id": None}, op, call, "--hold")
        case "board_get":
            return first_or(
                "not_found", {"key": None}, "board get", call, call["board"], call["key"]
            )
        case "board_set":
            if (value := raw(call["value"])) is None:
                return {"version": step(board_set=[without_op(call)])["versions"][0]}
            return run("board set", call, "--json", call["board"], call["key"], "-", stdin=value)[0]
        case "board_list":
            return {"entries": run("board list", call, "--json", call["board"], call["prefix"])}
        case "board_watch":
            return run("board watch", call, "--json", "--count=1", call["board"], call["key"])[0]
        case "step":
            return step(**without_op(call))
        case "put":
            return run(op, call, "--json", call["path"])[0]
        case "reply":
            if (body := raw(call.get("body", ""))) is None:
                step(reply=[without_op(call)])
            else:
                run(op, call, call["message"], "-", stdin=body)
        case "cancel" | "ack" | "nack":
            run(op, call, call["message"])
        case "board_delete":
            run("board delete", call, call["board"], call["key"])
        case "lock":
            lock(call)
        case "unlock":
            locks.pop((call["board"], call["key"])).communicate()
        case "get":
            run(op, call, call["ref"], call["path"])
        case "stop":
            run(op, call, call["instance"])
        case _:
            raise ValueError(f"unknown op {op}")
    return {}


for text in sys.stdin:
    try:
        outcome = make(json.loads(text))
    except RefusedError as refused:
        outcome = refused.outcome
    print(json.dumps(outcome), flush=True)
