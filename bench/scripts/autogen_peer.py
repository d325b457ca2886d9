"""AutoGen's distributed runtime as a peer: autogen_peer.py middle|echo|asker ADDRESS."""

import asyncio
import json
import sys
from base64 import b64decode, b64encode
from dataclasses import dataclass
from importlib.metadata import version

from autogen_core import (
    AgentId,
    BaseAgent,
    MessageContext,
    try_get_known_serializers_for_type,
)
from autogen_ext.runtimes.grpc import GrpcWorkerAgentRuntime, GrpcWorkerAgentRuntimeHost
from timed_loop import Turn, echo_of


@dataclass
class Parcel:
    """The runtime sends requests only as JSON, so bytes go as base64."""

    text: str

    @staticmethod
    def of(payload: bytes) -> "Parcel":
        return Parcel(b64encode(payload).decode())


class Echo(BaseAgent):  # type: ignore[misc]
    async def on_message_impl(self, message: Parcel, ctx: MessageContext) -> Parcel:
        return message if message.text else Parcel.of(echo_of(b""))


async def obey_orders(runtime: GrpcWorkerAgentRuntime) -> None:
    echo = AgentId("echo", "default")
    while line := await asyncio.to_thread(sys.stdin.readline):
        turn = Turn(json.loads(line))
        for request in turn:
            reply = await runtime.send_message(Parcel.of(request), echo)
            turn.replied(b64decode(reply.text))
        print(json.dumps(turn.outcome), flush=True)


async def play(part: str, address: str) -> None:
    if part == "middle":
        host = GrpcWorkerAgentRuntimeHost(address)
        host.start()
    else:
        runtime = GrpcWorkerAgentRuntime(address)
        runtime.add_message_serializer(try_get_known_serializers_for_type(Parcel))
        await runtime.start()
    if part == "echo":
        await Echo.register(runtime, "echo", lambda: Echo("Returns each request"))
    print(f"AutoGen {version('autogen-ext')}, Python, gRPC runtime, Unix socket", flush=True)
    await (obey_orders(runtime) if part == "asker" else asyncio.Event().wait())


asyncio.run(play(sys.argv[1], f"unix:{sys.argv[2]}"))
