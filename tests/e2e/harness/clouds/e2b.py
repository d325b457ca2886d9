"""A stand-in for E2B: its control API, and envd behind its proxy."""

import asyncio
import base64
import contextlib
import json
import secrets
import struct
from asyncio.subprocess import Process
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from harness.clouds.machine import Machine, exit_code, feed
from harness.clouds.service import Box
from harness.clouds.web import Handler, WebService, hang_up, page_of, refusal

KEY = "e2b_" + "0123456789" * 4
DEFAULT_TIMEOUT_S = 300
PLAN_LIMIT_S = 3600
TEMPLATES = ("base", "tools")
SOME_TIME = "2026-01-01T00:00:00Z"


def frame(message: dict[str, Any], flags: int = 0) -> bytes:
    text = json.dumps(message).encode()
    return struct.pack("!BI", flags, len(text)) + text


async def read_frame(request: Any) -> Any:
    _, size = struct.unpack("!BI", await request.content.readexactly(5))
    return json.loads(await request.content.readexactly(size))


async def open_stream(request: Any) -> Any:
    response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
    await response.prepare(request)
    return response


@dataclass
class Running:
    """Its output goes to whoever is listening just then, and is otherwise lost."""

    process: Process
    listeners: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ended = asyncio.create_task(self._run())

    async def _run(self) -> None:
        await asyncio.gather(self._pump("stdout"), self._pump("stderr"))
        code = await exit_code(self.process)
        await self._tell({"end": {"exited": True, **({"exitCode": code} if code else {})}})

    async def _pump(self, name: str) -> None:
        while data := await getattr(self.process, name).read(32 << 10):
            await self._tell({"data": {name: base64.b64encode(data).decode()}})

    async def _tell(self, event: dict[str, Any]) -> None:
        for listener in list(self.listeners):
            with contextlib.suppress(ConnectionError):
                await listener.write(frame({"event": event}))


class E2b(WebService):
    def __init__(self) -> None:
        super().__init__()
        self._made: dict[str, Box] = {}  # By idempotency key.
        self._running: dict[tuple[str, int], Running] = {}
        self._pids = 0
        for call, path, handler in (
            ("create", "POST /v2/sandboxes", self.create),
            ("list", "GET /v2/sandboxes", self.listing),
            ("get", "GET /sandboxes/{id}", self.get),
            ("destroy", "DELETE /sandboxes/{id}", self.delete),
            ("renew", "POST /sandboxes/{id}/timeout", self.timeout),
            ("pause", "POST /sandboxes/{id}/pause", self.pause),
            ("resume", "POST /v2/sandboxes/{id}/connect", self.connect),
        ):
            self.route(call, path, self._control(handler))
        for call, path, handler in (
            ("upload", "POST /files", self.upload),
            ("exec", "POST /process.Process/Start", self.start),
            ("rejoin", "POST /process.Process/Connect", self.rejoin),
            ("input", "POST /process.Process/SendInput", self.send_input),
            ("input stream", "POST /process.Process/StreamInput", self.stream_input),
        ):
            self.route(call, path, self._envd(handler))

    def environment(self, url: str) -> dict[str, str]:
        return {"E2B_API_KEY": KEY, "E2B_API_URL": url, "E2B_SANDBOX_URL": url}

    def _control(self, handler: Handler) -> Handler:
        async def checked(request: Any) -> Any:
            if (key := request.headers.get("X-API-Key")) != KEY:
                return refusal(401, f"Invalid API key {key}")
            if "id" in request.match_info and request.match_info["id"] not in self.boxes:
                return refusal(404, "sandbox doesn't exist or you don't have access to it")
            request["box"] = self.boxes.get(request.match_info.get("id"))
            request["body"] = await request.json() if request.can_read_body else {}
            if request["body"].get("timeout", 0) > PLAN_LIMIT_S:
                return refusal(400, "Timeout cannot be greater than 1 hours")
            return await handler(request)

        return checked

    def _envd(self, handler: Handler) -> Handler:
        async def checked(request: Any) -> Any:
            box = request["box"] = self.boxes.get(request.headers.get("E2b-Sandbox-Id"))
            if KEY in str(request.raw_headers):
                self.fault("key sent to a box")
            if not box or box.machine.paused or request.headers["E2b-Sandbox-Port"] != "49983":
                return refusal(502, "The sandbox was not found")
            if request.headers.get("X-Access-Token") != f"token-of-{box.id}":
                return refusal(401, "unauthorized access")
            basic = request.headers.get("Authorization", "").removeprefix("Basic ")
            user = base64.b64decode(basic).decode().rstrip(":")
            request["user"] = request.query.get("username") or user or "user"

            def cut() -> None:
                hang_up(request)

            box.streams.add(cut)
            try:
                return await handler(request)
            finally:
                box.streams.discard(cut)

        return checked

    def _add(self, asked: dict[str, Any]) -> Box:
        name = "i" + secrets.token_hex(10)
        machine = Machine(offline=asked.get("allow_internet_access") is False)
        box = Box(name, asked.get("metadata", {}).get("bulkhead-box", name), machine, asked)
        box.expires = self.now() + asked.get("timeout", DEFAULT_TIMEOUT_S)
        box.pauses_on_expiry = asked.get("autoPause", False)
        self.boxes[name] = box
        return box

    def on_plant(self, name: str, owner: str) -> None:
        tags = {"bulkhead-box": name, "bulkhead-owner": owner}
        self._add({"templateID": "base", "timeout": PLAN_LIMIT_S, "metadata": tags})

    def _shown(self, box: Box, token: bool = True) -> dict[str, Any]:
        return {
            "sandboxID": box.id,
            "templateID": box.asked["templateID"],
            "metadata": box.asked.get("metadata", {}),
            "state": "paused" if box.machine.paused else "running",
            "clientID": "stand-in",
            "envdVersion": "0.5.2",
            "domain": "localhost",
            "cpuCount": 2,
            "memoryMB": 512,
            "diskSizeMB": 1024,
            "pausedRetentionSeconds": None,
            "startedAt": SOME_TIME,
            "endAt": SOME_TIME,
            "expiresAt": None,
            **({"envdAccessToken": f"token-of-{box.id}"} if token else {}),
        }

    async def create(self, request: Any) -> Any:
        if (template := request["body"]["templateID"]) not in TEMPLATES:
            return refusal(404, f"template '{template}' not found")
        key = request.headers.get("Idempotency-Key") or secrets.token_hex()
        if key not in self._made or self._made[key].id not in self.boxes:
            self._made[key] = self._add(request["body"])
        return web.json_response(self._shown(self._made[key]), status=201)

    async def listing(self, request: Any) -> Any:
        tags = {unquote(k): unquote(v) for k, v in parse_qsl(request.query.get("metadata", ""))}
        states = request.query.get("state", "running,paused").split(",")
        shown = [self._shown(box, token=False) for box in self.boxes.values()]
        shown = [s for s in shown if tags.items() <= s["metadata"].items() and s["state"] in states]
        page, token = page_of(shown, request.query.get("nextToken"))
        return web.json_response(page, headers={"X-Next-Token": token} if token else {})

    async def get(self, request: Any) -> Any:
        return web.json_response(self._shown(request["box"]))

    async def delete(self, request: Any) -> Any:
        await self.remove(request["box"])
        return web.Response(status=204)

    async def timeout(self, request: Any) -> Any:
        if request["box"].machine.paused:
            return refusal(404, "sandbox not found")
        request["box"].expires = self.now() + request["body"]["timeout"]
        return web.Response(status=204)

    async def pause(self, request: Any) -> Any:
        if request["box"].machine.paused:
            return refusal(409, "sandbox is already paused")
        request["box"].pause()
        return web.Response(status=204)

    async def connect(self, request: Any) -> Any:
        box = request["box"]
        paused, until = box.machine.paused, self.now() + request["body"].get("timeout", 300)
        box.expires = until if paused else max(until, box.expires)
        if paused:
            box.machine.resume()
        return web.json_response(self._shown(box), status=201 if paused else 200)

    async def upload(self, request: Any) -> Any:
        path, part = request.query["path"], await (await request.multipart()).next()
        assert part.name == "file"
        content = bytes(await part.read())
        await request["box"].machine.run('cat >"$1"', path, stdin=content, user=request["user"])
        return web.json_response([{"name": path.rpartition("/")[2], "path": path, "type": "file"}])

    async def start(self, request: Any) -> Any:
        asked = await read_frame(request)
        argv = [asked["process"]["cmd"], *asked["process"].get("args", [])]
        process = await request["box"].machine.start(argv, request["user"])
        if not asked.get("stdin"):
            process.stdin.close()
        self._pids += 1
        pid, response = self._pids, None
        with contextlib.suppress(ConnectionError):
            response = await open_stream(request)
            await response.write(frame({"event": {"start": {"pid": pid}}}))
        running = self._running[request["box"].id, pid] = Running(process)
        return await self._follow(running, response) if response is not None else web.Response()

    async def rejoin(self, request: Any) -> Any:
        selector = (await read_frame(request))["process"]
        response = await open_stream(request)
        await response.write(frame({"event": {"start": selector}}))
        return await self._follow(self._running[request["box"].id, selector["pid"]], response)

    async def _follow(self, running: Running, response: Any) -> Any:
        running.listeners.append(response)
        await asyncio.shield(running.ended)
        with contextlib.suppress(ConnectionError):
            await response.write(frame({}, flags=2))
        return response

    async def _feed(self, request: Any, selector: Any, given: Any) -> None:
        running = self._running[request["box"].id, selector["pid"]]
        await feed(running.process, base64.b64decode(given["stdin"]))

    async def send_input(self, request: Any) -> Any:
        asked = await request.json()
        try:
            await self._feed(request, asked["process"], asked["input"])
        except ConnectionError:
            return web.json_response({"code": "not_found", "message": "no process"}, status=404)
        return web.json_response({})

    async def stream_input(self, request: Any) -> Any:
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            selector = (await read_frame(request))["start"]["process"]
            while True:
                if data := (await read_frame(request)).get("data"):
                    await self._feed(request, selector, data["input"])
        reply = frame({}) + frame({}, flags=2)
        return web.Response(body=reply, content_type="application/connect+json")


if __name__ == "__main__":
    asyncio.run(E2b().serve())
