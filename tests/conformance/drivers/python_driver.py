"""Drives the Python package: blocking, or with DRIVE_ASYNCIO set its asyncio flavour."""

import asyncio
import contextlib
import dataclasses
import inspect
import json
import os
import sys
from typing import Any

import agentlink

Json = dict[str, Any]

IS_ASYNC = "DRIVE_ASYNCIO" in os.environ
locks: dict[tuple[str, str], contextlib.AsyncExitStack] = {}


async def done(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def from_json(fields: Json) -> Any:
    return bytes.fromhex(fields["$bytes"]) if "$bytes" in fields else fields


def to_json(value: Any) -> Json:
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    fields.pop("error", None)  # That of a failed reply, which is no refusal.
    return {"from" if name == "sender" else name: item for name, item in fields.items()}


async def make(client: Any, op: str, call: Json) -> Any:
    match op:
        case "whoami":
            me = await done(client.whoami())
            return to_json(me) | {"send_to": [peer.name for peer in me.send_to]}
        case "send" | "ask_detached":
            return {"message": await done(getattr(client, op)(**call))}
        case "wait":
            return {"replies": await done(client.wait(call.pop("messages"), **call))}
        case "recv":
            try:
                return await done(client.recv(**call))
            except agentlink.TimedOutError:
                return {"id": None}
        case "ack":
            await done(client.ack(call["message"]))
        case "board_set":
            return {"version": await done(client.board_set(**call))}
        case "board_get":
            return await done(client.board_get(**call)) or {"key": None}
        case "board_list":
            return {"entries": await done(client.board_list(**call))}
        case "board_watch":
            changes = client.board_watch(**call)
            return await anext(changes) if IS_ASYNC else next(changes)
        case "lock":
            stack = contextlib.AsyncExitStack()
            enter = stack.enter_async_context if IS_ASYNC else stack.enter_context
            await done(enter(client.lock(**call)))
            locks[call["board"], call["key"]] = stack
        case "unlock":
            await locks.pop((call["board"], call["key"])).aclose()
        case "step":
            step = agentlink.Step()
            for message in call.pop("ack", []):
                step.ack(message)
            for kind, items in call.items():
                for item in items:
                    getattr(step, kind)(**item)
            return await done(client.step(step))
        case "get":
            await done(client.get(call["ref"], call["path"]))
        case _:
            return await done(getattr(client, op)(**call))
    return None


async def outcome_of(client: Any, call: Json) -> Any:
    names = {"from": "source", "reason": "error"}
    call = {names.get(key, key): value for key, value in call.items()}
    if "timeout_ms" in call:
        call["timeout"] = call.pop("timeout_ms") / 1000
    try:
        return await make(client, call.pop("op"), call) or {}
    except agentlink.Error as error:
        current = getattr(error, "current", None)
        return getattr(error, "reply", None) or {
            "error": error.code,
            "text": str(error),
            "pending": getattr(error, "pending", None),
            "version": current and current.version,
        }


async def main() -> None:
    client: Any
    if sys.argv[1:]:
        import bulkhead

        client = await done((bulkhead.connect_async if IS_ASYNC else bulkhead.connect)(sys.argv[1]))
    else:
        client = agentlink.AsyncAgent() if IS_ASYNC else agentlink.Agent()
    for line in sys.stdin:
        outcome = await outcome_of(client, json.loads(line, object_hook=from_json))
        print(json.dumps(outcome, default=to_json), flush=True)


asyncio.run(main())
