"""A stand-in for Fly.io's Sprites."""

import asyncio
import contextlib
import math
import time
from asyncio.subprocess import Process
from typing import Any

from aiohttp import WSMsgType, web

from harness.clouds.machine import Machine, exit_code, feed, kill
from harness.clouds.service import Box
from harness.clouds.web import Handler, WebService, hang_up, page_of, refusal

TOKEN = "made-up-org/1/0123456789abcdef"
POLICY_DELAY_S = 1  # A policy holds only some time after the call that sets it.
RUN_AFTER_DISCONNECT = "10s"
IDLE_S = 30


class Fly(WebService):
    def __init__(self) -> None:
        super().__init__()
        self._policies: dict[Box, tuple[float, list[Any]]] = {}  # With the time that each holds.
        self._commands: dict[Box, list[Process]] = {}
        for call, path, handler in (
            ("create", "POST /v1/sprites", self.create),
            ("list", "GET /v1/sprites", self.listing),
            ("get", "GET /v1/sprites/{name}", self.get),
            ("destroy", "DELETE /v1/sprites/{name}", self.delete),
            ("set policy", "POST /v1/sprites/{name}/policy/network", self.set_policy),
            ("get policy", "GET /v1/sprites/{name}/policy/network", self.get_policy),
            ("upload", "PUT /v1/sprites/{name}/fs/write", self.upload),
            ("exec", "GET /v1/sprites/{name}/exec", self.execute),
        ):
            self.route(call, path, self._checked(handler))

    def environment(self, url: str) -> dict[str, str]:
        return {"SPRITES_TOKEN": TOKEN, "SPRITES_API_URL": url}

    def _checked(self, handler: Handler) -> Handler:
        async def checked(request: Any) -> Any:
            if (given := request.headers.get("Authorization")) != f"Bearer {TOKEN}":
                return refusal(401, f"invalid token in {given}")
            box = request["box"] = self.boxes.get(request.match_info.get("name"))
            if "name" in request.match_info and not box:
                return refusal(404, "sprite not found")
            return await handler(request)

        return checked

    async def expire(self) -> None:
        """A Sprite never ends. It sleeps, once it has run no command for a while."""
        for box in self.boxes.values():
            if any(command.returncode is None for command in self._commands.get(box, [])):
                box.expires = self.now() + IDLE_S
        await super().expire()

    def _add(self, asked: dict[str, Any]) -> Box:
        name = asked["name"]
        self.boxes[name] = Box(name, name, Machine(offline=False), asked, pauses_on_expiry=True)
        return self.boxes[name]

    def _awake(self, box: Box) -> Machine:
        if box.machine.paused:
            box.machine.resume()
        box.expires = self.now() + IDLE_S
        since, rules = self._policies.get(box, (math.inf, []))
        denied = rules == [{"domain": "*", "action": "deny"}]
        box.machine.offline = denied and since < time.monotonic()
        return box.machine

    def on_plant(self, name: str, owner: str) -> None:
        self._add({"name": name, "labels": [f"bulkhead-owner-{owner}"]})

    def _shown(self, box: Box) -> dict[str, Any]:
        return {**box.asked, "id": box.id, "status": "warm" if box.machine.paused else "running"}

    async def create(self, request: Any) -> Any:
        asked = await request.json()
        if asked["name"] in self.boxes:
            return refusal(409, "a sprite with this name already exists")
        return web.json_response(self._shown(self._add(asked)), status=201)

    async def listing(self, request: Any) -> Any:
        prefix = request.query.get("prefix", "")
        shown = [self._shown(box) for box in self.boxes.values() if box.name.startswith(prefix)]
        page, token = page_of(shown, request.query.get("continuation_token"))
        more = {"has_more": bool(token), "next_continuation_token": token or None}
        return web.json_response({"sprites": page, **more})

    async def get(self, request: Any) -> Any:
        return web.json_response(self._shown(request["box"]))

    async def delete(self, request: Any) -> Any:
        await self.remove(request["box"])
        return web.Response(status=204)

    async def set_policy(self, request: Any) -> Any:
        rules = (await request.json())["rules"]
        self._policies[request["box"]] = (time.monotonic() + POLICY_DELAY_S, rules)
        return web.Response(status=204)

    async def get_policy(self, request: Any) -> Any:
        return web.json_response({"rules": self._policies.get(request["box"], (0, []))[1]})

    async def upload(self, request: Any) -> Any:
        path, mode, content = request.query["path"], request.query["mode"], await request.read()
        machine = self._awake(request["box"])
        await machine.run('cat >"$1"; chmod "$2" "$1"', path, mode, stdin=content, user="sprite")
        return web.json_response({"path": path, "size": len(content), "mode": mode})

    async def execute(self, request: Any) -> Any:
        box, socket = request["box"], web.WebSocketResponse(heartbeat=60, max_msg_size=1 << 20)
        process = await self._awake(box).start(request.query.getall("cmd"), "sprite")
        self._commands.setdefault(box, []).append(process)
        assert process.stdin

        def cut() -> None:
            hang_up(request)

        box.streams.add(cut)
        with contextlib.suppress(ConnectionError):
            await socket.prepare(request)
            await socket.send_json({"type": "session_info", "session_id": "1", "tty": False})
            await socket.ping(b"there?")
        telling = asyncio.create_task(self._tell(socket, process))
        with contextlib.suppress(ConnectionError, RuntimeError):
            async for message in socket:
                with contextlib.suppress(ConnectionError):
                    if message.type == WSMsgType.BINARY and message.data[:1] == b"\0":
                        await feed(process, message.data[1:])
                    elif message.type == WSMsgType.BINARY and message.data == b"\4":
                        process.stdin.close()
        box.streams.discard(cut)
        limit = request.query.get("max_run_after_disconnect", RUN_AFTER_DISCONNECT)
        if seconds := float(limit.removesuffix("s")):
            asyncio.get_running_loop().call_later(seconds, kill, process)
        await telling
        return socket

    async def _tell(self, socket: Any, process: Process) -> None:
        async def pump(stream: bytes, pipe: Any) -> None:
            while data := await pipe.read(1 << 17):
                with contextlib.suppress(ConnectionError, RuntimeError):  # Then it is lost.
                    await socket.send_bytes(stream + data)

        await asyncio.gather(pump(b"\1", process.stdout), pump(b"\2", process.stderr))
        with contextlib.suppress(ConnectionError, RuntimeError):
            await socket.send_bytes(bytes([3, await exit_code(process)]))
            await socket.close()


if __name__ == "__main__":
    asyncio.run(Fly().serve())
