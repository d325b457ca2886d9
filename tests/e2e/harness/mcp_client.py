"""MCP servers under test, as the official SDK's client sees them."""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness.downloads import pypi_packages
from harness.installation import Bulkhead, Word

SDK = "mcp==2.4.1"

# As docs/reference/mcp.md states it.
RESULT_BUDGET = 10_000


class Sdk:
    """One process for many clients, since the SDK takes seconds to import."""

    def __init__(self) -> None:
        # With -c, since a script's folder would come first on its path.
        source = Path(__file__).with_name("mcp_driver.py").read_text()
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-c", source],
            env={"PYTHONPATH": str(pypi_packages(SDK))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._ids = itertools.count()
        self._answers: dict[int, dict[str, Any]] = {}
        self.open: list[int] = []

    def start(self, op: str, client: int, **keys: Any) -> int:
        number = next(self._ids)
        command = {"id": number, "op": op, "client": client, **keys}
        print(json.dumps(command), file=self._process.stdin, flush=True)
        return number

    def finish(self, number: int) -> Any:
        assert self._process.stdout
        while number not in self._answers:
            answer = json.loads(self._process.stdout.readline())
            self._answers[answer["id"]] = answer
        answer = self._answers.pop(number)
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["value"]

    def connect(self, bulkhead: Bulkhead, *args: Word, mode: str = "auto") -> "McpClient":
        """To the server that `bulkhead ARGS` runs."""
        argv = [*bulkhead.prefix, str(bulkhead.bin / "bulkhead"), *map(str, args)]
        number = next(self._ids)
        where = {"env": bulkhead.env, "cwd": str(bulkhead.work)}
        server = self.finish(self.start("connect", number, argv=argv, mode=mode, **where))
        self.open.append(number)
        return McpClient(self, number, server)

    def disconnect(self, client: int) -> None:
        self.open.remove(client)
        self.finish(self.start("close", client))

    def close(self) -> None:
        self._process.communicate()


class McpClient:
    def __init__(self, sdk: Sdk, number: int, server: dict[str, str]) -> None:
        self._sdk = sdk
        self._number = number
        self.version = server["version"]
        self.instructions = server["instructions"]

    def tools(self) -> dict[str, Any]:
        listed = self._sdk.finish(self._sdk.start("tools", self._number))
        return {tool["name"]: tool for tool in listed}

    def start(self, tool: str, patience: float | None = None, **arguments: Any) -> int:
        """After `patience` seconds, the SDK gives up and sends a cancellation."""
        return self._sdk.start(
            "call", self._number, name=tool, arguments=arguments, read_timeout_seconds=patience
        )

    def finish(self, call: int, fails: bool = False) -> Any:
        """Every result must be within the budget, and say how much mail waits."""
        result = self._sdk.finish(call)
        (content,) = result["content"]
        assert result["isError"] == fails, content
        assert len(content["text"].encode()) <= RESULT_BUDGET
        report = json.loads(content["text"])
        assert isinstance(report["mail_waiting"], int), report
        return report

    def call(self, tool: str, **arguments: Any) -> Any:
        return self.finish(self.start(tool, **arguments))

    def refusal(self, tool: str, **arguments: Any) -> str:
        report = self.finish(self.start(tool, **arguments), fails=True)
        return f"{report['error']}: {report['message']}"

    def close(self) -> None:
        self._sdk.disconnect(self._number)
