"""A scripted stand-in for the model APIs that Claude Code, Codex and Gemini CLI call."""

import itertools
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_ids = itertools.count()


@dataclass(frozen=True)
class Use:
    """A call of one of `agentlink mcp`'s tools."""

    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Shell:
    command: str


# Text ends the turn.
Move = Use | Shell | str

# Is given all the text of a request, and the number of moves that the conversation has had.
Script = Callable[[str, int], Move]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _declared(request: dict[str, Any], name: str) -> str:
    """A real model can call only what the program told it of."""
    assert name in set(_strings(request["tools"])), f"{name} was not offered"
    return name


def _anthropic(request: dict[str, Any], script: Script) -> list[dict[str, Any]]:
    moves = sum(message["role"] == "assistant" for message in request["messages"])
    move = script("\n".join(_strings([request.get("system"), request["messages"]])), moves)
    block: dict[str, Any]
    if isinstance(move, str):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": move}
    else:
        name = f"mcp__agentlink__{move.tool}" if isinstance(move, Use) else "Bash"
        arguments = move.arguments if isinstance(move, Use) else {"command": move.command}
        block = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "input": {}}
        block["name"] = _declared(request, name)
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "content": []}
    stop = "end_turn" if isinstance(move, str) else "tool_use"
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def _openai(request: dict[str, Any], script: Script) -> list[dict[str, Any]]:
    """Codex has its default model call tools from JavaScript."""
    items = request["input"]
    moves = sum(i.get("role") == "assistant" or i.get("type") == "custom_tool_call" for i in items)
    move = script("\n".join(_strings(items)), moves)
    item: dict[str, Any]
    if isinstance(move, str):
        content = [{"type": "output_text", "text": move}]
        item = {"type": "message", "role": "assistant", "content": content}
    else:
        name = f"mcp__agentlink__{move.tool}" if isinstance(move, Use) else "exec_command"
        arguments = move.arguments if isinstance(move, Use) else {"cmd": move.command}
        item = {"type": "custom_tool_call", "call_id": f"call_{next(_ids)}", "name": "exec"}
        item["input"] = f"text(await tools.{name}({json.dumps(arguments)}))"
    response: dict[str, Any] = {"id": f"resp_{next(_ids)}"}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def _google(request: dict[str, Any], script: Script) -> list[dict[str, Any]]:
    contents = request["contents"]
    moves = sum(content["role"] == "model" for content in contents)
    move = script("\n".join(_strings([request.get("systemInstruction"), contents])), moves)
    part: dict[str, Any] = {"text": move}
    if not isinstance(move, str):
        name = f"mcp_agentlink_{move.tool}" if isinstance(move, Use) else "run_shell_command"
        arguments = move.arguments if isinstance(move, Use) else {"command": move.command}
        part = {"functionCall": {"name": _declared(request, name), "args": arguments}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
    return [{"candidates": [candidate], "usageMetadata": usage}]


_APIS = {"/messages": _anthropic, "/responses": _openai, ":streamGenerateContent": _google}


class Model(ThreadingHTTPServer):
    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls: list[Message] = []  # The headers of each.
        self.offered: set[str] = set()  # All the text in their lists of tools.
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self) -> None:
        """Unlike the inherited one, looks up no name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Model

    def _read_body(self) -> bytes:
        if length := self.headers["Content-Length"]:
            return self.rfile.read(int(length))
        body = b""
        while size := int(self.rfile.readline() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_POST(self) -> None:
        try:
            request = json.loads(self._read_body())
        except ValueError:  # The broker cut it short.
            return self.send_error(400)
        path = self.path.partition("?")[0]
        api = next((api for ending, api in _APIS.items() if path.endswith(ending)), None)
        if not api:
            return self.send_error(404)
        self.server.calls.append(self.headers)
        self.server.offered.update(_strings(request.get("tools")))
        try:
            events = api(request, self.server.script)
        except Exception as error:  # A status that no program tries again.
            return self.send_error(400, "the script failed", repr(error))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            kind = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())
