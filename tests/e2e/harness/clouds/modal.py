"""A stand-in for Modal's control plane and command router, on the SDK's own protocol files."""

import asyncio
import base64
import contextlib
import json
import secrets
import socket
import time
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf import json_format, message_factory
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal._utils.grpc_utils import custom_detail_codec
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

from harness.clouds.machine import Machine, exit_code, feed
from harness.clouds.service import PAGE, RETRY_AFTER_S, Box, Service

TOKEN_ID, TOKEN_SECRET = "ak-made-up", "as-made-up-0123456789"
CLAIMS = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 86400}).encode()).decode()
JWT = f"e30.{CLAIMS}.unsigned"
SUCCESS = {"status": api.GenericResult.GENERIC_STATUS_SUCCESS}
Fields = dict[str, Any]


class Exec:
    """Its output is kept, and its input counted, so that both can resume at an offset."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.written = 0
        self.output = {"stdout": bytearray(), "stderr": bytearray()}
        self.open = set(self.output)
        self.changed = asyncio.Condition()
        self._pumps = [asyncio.create_task(self._pump(name)) for name in self.output]

    async def _pump(self, name: str) -> None:
        while name in self.open:
            data = await getattr(self.process, name).read(1 << 16)
            self.output[name] += data
            if not data:
                self.open.remove(name)
            async with self.changed:
                self.changed.notify_all()

    async def read(self, name: str, offset: int) -> bytes:
        kept = self.output[name]
        async with self.changed:
            await self.changed.wait_for(lambda: len(kept) > offset or name not in self.open)
        return bytes(kept[offset : offset + (1 << 18)])


class Modal(Service):
    def __init__(self) -> None:
        super().__init__()
        self._apps: set[str] = set()
        self._images: dict[str, list[str]] = {}
        self._execs: dict[str, Exec] = {}
        self._watching: set[asyncio.Task[None]] = set()

    async def listen(self, folder: str) -> dict[str, str]:
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = Server([self], status_details_codec=custom_detail_codec)
        await self._server.start(sock=listener)
        keys = {"MODAL_TOKEN_ID": TOKEN_ID, "MODAL_TOKEN_SECRET": TOKEN_SECRET}
        return {**keys, "MODAL_SERVER_URL": self._url}

    def __mapping__(self) -> dict[str, Any]:
        calls: dict[str, tuple[str, Callable[[Any], Awaitable[Fields]] | None]] = {
            "AuthTokenGet": ("token", self.token),
            "EnvironmentGetOrCreate": ("environment", self.environment),
            "AppGetOrCreate": ("app", self.app),
            "ImageGetOrCreate": ("image", self.image),
            "SandboxCreateV2": ("create", self.create),
            "SandboxGetByName": ("get", self.by_name),
            "SandboxGetFromName": ("get old", self.old_by_name),
            "SandboxListPage": ("list", self.listing),
            "SandboxTagsGetV2": ("tags", self.tags),
            "SandboxWaitV2": ("wait", self.wait),
            "SandboxTerminateV2": ("destroy", self.terminate),
            "SandboxGetTaskIdV2": ("task", self.task),
            "SandboxGetCommandRouterAccess": ("router", self.router_access),
            "TaskExecStart": ("exec", self.start),
            "TaskExecStdinWrite": ("input", self.write),
            "TaskExecWait": ("exit", self.exit),
            "TaskExecStdioRead": ("output", None),
        }
        mapping = {}
        for protocol in (api, router):
            (service,) = protocol.DESCRIPTOR.services_by_name.values()
            for method in (method for method in service.methods if method.name in calls):
                call, answer = calls[method.name]
                asked = message_factory.GetMessageClass(method.input_type)
                reply = message_factory.GetMessageClass(method.output_type)
                mapping[f"/{service.full_name}/{method.name}"] = Handler(
                    self._unary(call, answer, reply) if answer else self.read,
                    Cardinality.UNARY_UNARY if answer else Cardinality.UNARY_STREAM,
                    asked,
                    reply,
                )
        return mapping

    def _unary(self, call: str, answer: Callable[[Any], Awaitable[Fields]], reply: Any) -> Any:
        async def handle(stream: Any) -> None:
            request, given = await stream.recv_message(), stream.metadata
            secret = given.get("x-modal-token-secret")
            if secret != TOKEN_SECRET and given.get("authorization") != f"Bearer {JWT}":
                raise GRPCError(Status.UNAUTHENTICATED, f"Token secret {secret} is incorrect")
            fault = self.fault(call)
            if fault == "throttle":
                policy = api.RPCRetryPolicy(retry_after_secs=RETRY_AFTER_S)
                raise GRPCError(Status.RESOURCE_EXHAUSTED, "rate limit exceeded", [policy])
            if fault == "down":
                raise GRPCError(Status.UNAVAILABLE, "no capacity")
            fields = await answer(request)
            if fault == "hang":
                await asyncio.Event().wait()
            if fault == "lose":
                raise GRPCError(Status.UNAVAILABLE, "connection reset")
            await stream.send_message(reply(**fields))

        return handle

    def _box(self, sandbox_or_task: str) -> Box:
        if box := self.boxes.get(sandbox_or_task.replace("ta-", "sb-", 1)):
            return box
        raise GRPCError(Status.NOT_FOUND, "Sandbox has already shut down")

    def _add(self, name: str, offline: bool, asked: Fields) -> Box:
        box = Box(f"sb-{secrets.token_hex(12)}V", name, Machine(offline), asked)
        self.boxes[box.id] = box
        return box

    def on_plant(self, name: str, owner: str) -> None:
        self._apps.add("bulkhead")
        tags = {"bulkhead-box": name, "bulkhead-owner": owner}
        self._add(name, True, {"app": "ap-bulkhead", "tags": tags})

    async def token(self, request: Any) -> Fields:
        return {"token": JWT}

    async def environment(self, request: Any) -> Fields:
        settings = {"image_builder_version": "2025.06"}
        return {"environment_id": "en-main", "metadata": {"name": "main", "settings": settings}}

    async def app(self, request: Any) -> Fields:
        if request.object_creation_type == api.OBJECT_CREATION_TYPE_CREATE_IF_MISSING:
            self._apps.add(request.app_name)
        if request.app_name not in self._apps:
            raise GRPCError(Status.NOT_FOUND, f"App '{request.app_name}' not found")
        return {"app_id": f"ap-{request.app_name}"}

    async def image(self, request: Any) -> Fields:
        """Only noted: every box sees the host's programs."""
        name = f"im-{len(self._images)}"
        below = [line for base in request.image.base_images for line in self._images[base.image_id]]
        self._images[name] = [*below, *request.image.dockerfile_commands]
        return {"image_id": name, "result": SUCCESS, "metadata": {"workdir": "/"}}

    async def create(self, request: Any) -> Fields:
        wanted = request.definition
        if wanted.name and self.named(wanted.name):
            raise GRPCError(Status.ALREADY_EXISTS, f"Sandbox '{wanted.name}' already exists")
        asked = json_format.MessageToDict(wanted, preserving_proto_field_name=True)
        asked["tags"] = {tag.tag_name: tag.tag_value for tag in request.tags}
        asked |= {"app": request.app_id, "image": self._images[wanted.image_id]}
        blocked = wanted.network_access.network_access_type == api.NetworkAccess.BLOCKED
        box = self._add(wanted.name or secrets.token_hex(4), blocked, asked)
        box.expires = self.now() + wanted.timeout_secs
        if wanted.entrypoint_args:
            first = await box.machine.start(list(wanted.entrypoint_args))
            self._watching.add(asyncio.create_task(self._end_with(box, first)))
        return {"sandbox_id": box.id, "metadata": {"app_id": request.app_id}}

    async def _end_with(self, box: Box, first: Process) -> None:
        while first.returncode is None:  # Process.wait would also wait for its pipes to close.
            await asyncio.sleep(0.05)
        await self.remove(box)

    def _entry(self, box: Box) -> Fields:
        return {"sandbox": {"id": box.id, "metadata": {"app_id": box.asked["app"]}}}

    async def by_name(self, request: Any) -> Fields:
        box = self.named(request.name)
        if not box or box.asked["app"] != f"ap-{request.app_name}":
            raise GRPCError(Status.NOT_FOUND, f"No running Sandbox '{request.name}'")
        return {"sandbox": self._entry(box)}

    async def old_by_name(self, request: Any) -> Fields:
        raise GRPCError(Status.NOT_FOUND, f"No running Sandbox '{request.sandbox_name}'")

    async def listing(self, request: Any) -> Fields:
        tags = {(tag.tag_name, tag.tag_value) for tag in request.tags}
        found = [
            self._entry(box)
            for box in self.boxes.values()
            if box.asked["app"] == request.app_id and tags <= box.asked["tags"].items()
        ]
        end = int(request.page_token or 0) + PAGE
        token = str(end) if end < len(found) else ""
        return {"sandboxes": found[end - PAGE : end], "next_page_token": token}

    async def tags(self, request: Any) -> Fields:
        tags = self._box(request.sandbox_id).asked["tags"]
        return {"tags": [{"tag_name": name, "tag_value": value} for name, value in tags.items()]}

    async def wait(self, request: Any) -> Fields:
        if request.sandbox_id in self.boxes:
            await asyncio.sleep(min(request.timeout, 0.1))
            return {}
        return {"result": {"status": api.GenericResult.GENERIC_STATUS_TERMINATED}}

    async def terminate(self, request: Any) -> Fields:
        if box := self.boxes.get(request.sandbox_id):
            await self.remove(box)
        return {}

    async def task(self, request: Any) -> Fields:
        return {"task_id": self._box(request.sandbox_id).id.replace("sb-", "ta-", 1)}

    async def router_access(self, request: Any) -> Fields:
        return {"url": self._url, "jwt": JWT}

    async def start(self, request: Any) -> Fields:
        """It runs on, with its input open, when the client has gone."""
        if request.exec_id not in self._execs:
            process = await self._box(request.task_id).machine.start(list(request.command_args))
            self._execs[request.exec_id] = Exec(process)
        return {}

    async def write(self, request: Any) -> Fields:
        self._box(request.task_id)
        running = self._execs[request.exec_id]
        if request.offset > running.written:
            raise GRPCError(Status.FAILED_PRECONDITION, "a write leaves a gap")
        new = request.data[running.written - request.offset :]
        running.written += len(new)
        with contextlib.suppress(ConnectionError):
            await feed(running.process, new)
        if request.eof and running.process.stdin:
            running.process.stdin.close()
        return {}

    async def exit(self, request: Any) -> Fields:
        return {"code": await exit_code(self._execs[request.exec_id].process)}

    async def read(self, stream: Any) -> None:
        request = await stream.recv_message()
        stdout = request.file_descriptor == router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        running, offset = self._execs[request.exec_id], request.offset
        box = self.boxes.get(request.task_id.replace("ta-", "sb-", 1))
        cut = stream.peer._transport.abort
        if box:
            box.streams.add(cut)
        while data := await running.read("stdout" if stdout else "stderr", offset):
            await stream.send_message(router.TaskExecStdioReadResponse(data=data))
            offset += len(data)


if __name__ == "__main__":
    asyncio.run(Modal().serve())
