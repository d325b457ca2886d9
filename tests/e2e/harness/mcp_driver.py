"""Runs the official MCP SDK's client, in a process of its own so that its packages stay there.

Each line of stdin is a JSON command, and is answered with a line that has the same `id`.
"""

import asyncio
import importlib
import json
import sys
from typing import Any

sdk: Any = importlib.import_module("mcp")
clients: dict[int, Any] = {}
closing: dict[int, tuple[asyncio.Event, asyncio.Task[None]]] = {}


def plain(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def connect(number: int, argv: list[str], env: dict[str, str], cwd: str, mode: str) -> Any:
    server = sdk.StdioServerParameters(command=argv[0], args=argv[1:], env=env, cwd=cwd)
    opened: asyncio.Future[Any] = asyncio.Future()
    close = asyncio.Event()

    async def stay() -> None:  # A client must be left by the task that entered it.
        try:
            async with sdk.Client(server, mode=mode) as client:
                opened.set_result(client)
                await close.wait()
        except Exception as error:
            opened.set_exception(error)

    closing[number] = (close, asyncio.create_task(stay()))
    client = clients[number] = await opened
    return {"version": client.protocol_version, "instructions": client.instructions}


async def perform(op: str, client: int, **keys: Any) -> Any:
    if op == "connect":
        return await connect(client, **keys)
    if op == "tools":
        return plain(await clients[client].list_tools())["tools"]
    if op == "call":
        return plain(await clients[client].call_tool(**keys))
    close, task = closing.pop(client)
    close.set()
    return await task


async def answer(command: dict[str, Any]) -> None:
    line = {"id": command.pop("id")}
    try:
        line["value"] = await perform(**command)
    except Exception as error:
        line["error"] = repr(error)
    print(json.dumps(line), flush=True)


async def main() -> None:
    tasks = []
    while line := await asyncio.to_thread(sys.stdin.readline):
        tasks.append(asyncio.create_task(answer(json.loads(line))))


if __name__ == "__main__":
    asyncio.run(main())
