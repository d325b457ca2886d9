"""What every stand-in has: boxes that expire, faults on demand, and a test's controls."""

import asyncio
import inspect
import json
import math
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from harness.clouds.machine import Machine

PAGE = 2  # Smaller than any real page, so that every listing has several.
RETRY_AFTER_S = 1


@dataclass(eq=False)
class Box:
    id: str
    name: str
    machine: Machine
    asked: dict[str, Any]  # The request that made it.
    expires: float = math.inf
    pauses_on_expiry: bool = False
    streams: set[Callable[[], object]] = field(default_factory=set)  # Each cuts one.

    def cut(self) -> None:
        for cut in list(self.streams):
            cut()

    def pause(self) -> None:
        self.machine.pause()
        self.expires = math.inf
        self.cut()


class Service:
    def __init__(self) -> None:
        self.boxes: dict[str, Box] = {}
        self._skipped = 0.0
        self._faults: dict[str, list[str]] = {}
        self._throttled_until: dict[str, float] = {}
        self._calls: Counter[str] = Counter()

    async def listen(self, folder: str) -> dict[str, str]:
        """Gives the environment that leads a client here."""
        raise NotImplementedError

    def now(self) -> float:
        return time.monotonic() + self._skipped

    def fault(self, call: str) -> str | None:
        """Counts a call, and says how it is to fail."""
        self._calls[call] += 1
        if time.monotonic() < self._throttled_until.get(call, 0):
            self._calls["too soon"] += 1
            return "throttle"
        fault = self._faults[call].pop(0) if self._faults.get(call) else None
        if fault == "throttle":
            self._throttled_until[call] = time.monotonic() + RETRY_AFTER_S
        return fault

    def named(self, name: str) -> Box | None:
        return next((box for box in self.boxes.values() if box.name == name), None)

    async def remove(self, box: Box) -> None:
        self.boxes.pop(box.id, None)
        box.cut()
        await box.machine.destroy()

    async def expire(self) -> None:
        for box in list(self.boxes.values()):
            if box.expires < self.now():
                if box.pauses_on_expiry:
                    box.pause()
                else:
                    await self.remove(box)

    # What a test may ask, through Cloud.

    def on_names(self) -> list[str]:
        return sorted(box.name for box in self.boxes.values())

    def on_plant(self, name: str, owner: str) -> None:
        raise NotImplementedError

    def on_inspect(self, name: str) -> dict[str, Any]:
        box = self.named(name)
        assert box, f"no box {name}"
        return {"asked": box.asked, "paused": box.machine.paused}

    def on_fail(self, call: str, *faults: str) -> None:
        self._faults[call] = list(faults)

    def on_calls(self) -> dict[str, int]:
        return self._calls

    def on_cut(self) -> None:
        for box in self.boxes.values():
            box.cut()

    async def on_skip(self, seconds: float) -> None:
        self._skipped += seconds
        await self.expire()

    async def on_run(self, name: str, script: str) -> str:
        box = self.named(name)
        assert box, f"no box {name}"
        return (await box.machine.run(script)).decode(errors="replace")

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(0.2)
            await self.expire()

    async def serve(self) -> None:
        """Answers each line of stdin, and destroys every box when that ends."""
        print(json.dumps(await self.listen(sys.argv[1])), flush=True)
        ticking = asyncio.create_task(self._tick())
        try:
            while line := await asyncio.to_thread(sys.stdin.readline):
                name, *arguments = json.loads(line)
                result = getattr(self, f"on_{name}")(*arguments)
                result = await result if inspect.isawaitable(result) else result
                print(json.dumps(result), flush=True)
        finally:
            ticking.cancel()
            for box in list(self.boxes.values()):
                await self.remove(box)
