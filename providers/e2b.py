"""`sandbox: e2b`: a Firecracker virtual machine that E2B hosts."""

import json
import os
import time
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

from . import hosted
from .envd import EnvdProcess, StreamingProcess, can_stream_input, upload
from .errors import GoneError, ProviderError
from .https import ATTEMPTS, TRUST_ENV, Service, UncertainError, read_key
from .messages import Abilities, Box, BoxSpec, Layout
from .options import Option
from .provider import Provider

ENVD_PORT = "49983"
HOUR = 3600
# E2B ends or pauses the box on time. A supervisor that also counted might end before the pause.
SUPERVISOR_LIFETIME_S = 365 * 24 * HOUR
RECORD = "e2b.json"

Sandbox = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """What later verbs need to know of a box. It holds no secret."""

    path: str  # The sandbox's path in E2B's API.
    lifetime_s: int
    streams_input: bool
    held: bool = False  # Paused by the user, so attaching must not resume it.

    @staticmethod
    def load(box: Box) -> "Record":
        try:
            return Record(**json.loads((box.folder() / RECORD).read_text()))
        except FileNotFoundError:
            raise GoneError(f"{box.name} was never finished") from None

    def save(self, box: Box) -> None:
        draft = box.folder() / f"{RECORD}.{os.getpid()}"
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(box.folder() / RECORD)


def path_of(sandbox: Sandbox) -> str:
    return f"/sandboxes/{quote(sandbox['sandboxID'], safe='')}"


class E2b(Provider):
    OPTIONS: ClassVar = {
        "template": Option("string", "The ID or name of an E2B template", default="base"),
        "on_expiry": Option(
            "string",
            "What becomes of a box whose lifetime runs out",
            default="kill",
            choices=("kill", "pause"),
        ),
        "keep_paused": Option(
            "duration",
            "How long E2B keeps a paused box",
            default=30 * 24 * HOUR,
            hours=(1, 876_000),
        ),
    }
    ENV = ("E2B_API_KEY", "E2B_DOMAIN", "E2B_API_URL", "E2B_SANDBOX_URL", *TRUST_ENV)
    CAN = Abilities(pause=True, host=True, root=True)

    @property
    def _domain(self) -> str:
        return os.environ.get("E2B_DOMAIN") or "e2b.app"

    @cached_property
    def _api(self) -> Service:
        url = os.environ.get("E2B_API_URL") or f"https://api.{self._domain}"
        key = read_key("E2B_API_KEY", "your E2B API key")
        return Service("E2B", url, "E2B_API_URL", key, {"X-API-Key": key})

    def _envd(self, sandbox: Sandbox) -> Service:
        """The daemon inside the box. It is never sent the API key."""
        name, token = sandbox["sandboxID"], sandbox.get("envdAccessToken")
        if not token:
            raise ProviderError("E2B left the box open to anyone; rebuild the template")
        own_url = f"https://{ENVD_PORT}-{name}.{sandbox.get('domain') or self._domain}"
        headers = {
            "E2b-Sandbox-Id": name,
            "E2b-Sandbox-Port": ENVD_PORT,
            "X-Access-Token": token,
            "Authorization": "Basic cm9vdDo=",  # "root:", which names the user.
        }
        url = os.environ.get("E2B_SANDBOX_URL") or own_url
        return Service("E2B's sandbox", url, "E2B_SANDBOX_URL", token, headers)

    def create(self, box: Box, spec: BoxSpec) -> Layout:
        sandbox = self._make(box, spec)
        envd = self._envd(sandbox)
        upload(envd, hosted.UPLOAD, spec.agentlink.read_bytes())
        EnvdProcess(envd, hosted.waiting_supervisor(spec.lifetime_s)).hang_up()
        setup = hosted.setup(spec.root, SUPERVISOR_LIFETIME_S)
        layout = hosted.read_layout(EnvdProcess(envd, setup))
        Record(path_of(sandbox), spec.lifetime_s, can_stream_input(envd)).save(box)
        return layout

    def _make(self, box: Box, spec: BoxSpec) -> Sandbox:
        wanted = {
            "templateID": self.options.text("template"),
            "timeout": spec.lifetime_s,
            "autoPause": self.options.text("on_expiry") == "pause",
            "pausedRetentionSeconds": int(self.options.number("keep_paused")),
            "allow_internet_access": False,
            "network": {"allowPublicTraffic": False},
            "metadata": {
                hosted.OWNER_TAG: self.owner,
                hosted.BOX_TAG: box.name,
                "bulkhead-session": spec.session,
                "bulkhead-agent": spec.agent,
            },
        }
        # The idempotency key covers a box that is still starting, and so is not yet listed.
        once = {"Idempotency-Key": box.name}
        failures = 0
        while not (found := self._tagged(hosted.BOX_TAG, box.name)):
            try:
                made = self._api.call("POST", "/v2/sandboxes", wanted, headers=once, repeat=False)
                return made.json(dict)
            except UncertainError:
                failures += 1
                if failures == ATTEMPTS:
                    raise
                time.sleep(0.1 * 2**failures)
        return self._connect(path_of(found[0]), spec.lifetime_s)

    def _tagged(self, tag: str, value: str) -> list[Sandbox]:
        """Lists the running and paused sandboxes that have this tag."""
        found: list[Sandbox] = []
        query = {"metadata": urlencode({tag: value}), "state": "running,paused"}
        while True:
            page = self._api.call("GET", f"/v2/sandboxes?{urlencode(query)}")
            found += [s for s in page.json(list) if (s.get("metadata") or {}).get(tag) == value]
            query["nextToken"] = page.headers.get("X-Next-Token", "")
            if not query["nextToken"]:
                return found

    def _call_on_box(self, method: str, path: str, body: Sandbox | None = None) -> Sandbox:
        reply = self._api.call(method, path, body, expect=[404])
        if reply.status == 404:
            raise GoneError("E2B no longer has the box: its lifetime ran out, or it was killed")
        return reply.json(dict)

    def _connect(self, path: str, lifetime_s: int) -> Sandbox:
        """Connects to a sandbox, and resumes it if it is paused."""
        return self._call_on_box("POST", f"/v2{path}/connect", {"timeout": lifetime_s})

    def attach(self, box: Box, command: list[str]) -> None:
        record = Record.load(box)
        sandbox = self._call_on_box("GET", record.path)
        if sandbox.get("state") == "paused":
            if Record.load(box).held:  # Read again, since `pause` may have run meanwhile.
                raise ProviderError("the box is paused")
            sandbox = self._connect(record.path, record.lifetime_s)
        envd, argv = self._envd(sandbox), [hosted.AS_AGENT, *command]
        hosted.relay_stdio(
            StreamingProcess(envd, argv)
            if record.streams_input
            else EnvdProcess(envd, argv, stdin=True)
        )

    def renew(self, box: Box, lifetime_s: int) -> None:
        path = Record.load(box).path
        reply = self._api.call("POST", f"{path}/timeout", {"timeout": lifetime_s}, expect=[404])
        if reply.status == 404:
            self._call_on_box("GET", path)  # A paused box has no lifetime, and is not gone.

    def pause(self, box: Box) -> None:
        record = Record.load(box)
        replace(record, held=True).save(box)
        try:
            reply = self._api.call("POST", f"{record.path}/pause", {}, expect=[404, 409])
        except ProviderError:
            record.save(box)
            raise
        if reply.status == 404:
            self._call_on_box("GET", record.path)

    def resume(self, box: Box) -> None:
        record = Record.load(box)
        self._connect(record.path, record.lifetime_s)
        replace(record, held=False).save(box)

    def destroy(self, box: Box) -> None:
        paths = {path_of(sandbox) for sandbox in self._tagged(hosted.BOX_TAG, box.name)}
        if box.state and (box.state / RECORD).exists():
            paths.add(Record.load(box).path)
        for path in paths:
            self._api.call("DELETE", path, expect=[404])

    def boxes(self) -> list[str]:
        ours = self._tagged(hosted.OWNER_TAG, self.owner)
        return [sandbox["metadata"].get(hosted.BOX_TAG, "") for sandbox in ours]
