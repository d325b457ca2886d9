"""`sandbox: fly`: a Sprite, which is Fly.io's hosted virtual machine for sandboxes."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from urllib.parse import urlencode

from . import hosted
from .errors import DownError, GoneError, ProviderError
from .https import BROKEN, TRUST_ENV, Service, decode, read_key
from .messages import Abilities, Box, BoxSpec, Layout
from .provider import Provider
from .websocket import BINARY, TEXT, WebSocket

STDIN, STDOUT, STDERR, EXIT = (bytes([stream]) for stream in range(4))
DENY_ALL = {"domain": "*", "action": "deny"}
# A policy has been seen to take hold about a second after the call returns, and nothing says when.
POLICY_DELAY_S = 2
# Commands run as the user `sprite`, who may use sudo.
SUDO = ["sudo", "-n"]


class SpriteProcess(hosted.Process):
    def __init__(self, api: Service, box: Box, argv: list[str], outlive: bool = False) -> None:
        query = [
            *(("cmd", word) for word in argv),
            ("path", argv[0]),
            ("stdin", "true"),
            ("max_run_after_disconnect", "0s" if outlive else "1s"),
        ]
        self._socket = WebSocket(api, f"/v1/sprites/{box.name}/exec?{urlencode(query)}", [404])
        if self._socket.status == 404:
            raise GoneError(f"Fly has no Sprite {box.name}")

    def output(self) -> Iterator[bytes]:
        try:
            for kind, message in self._socket.messages():
                stream, data = message[:1], message[1:]
                if kind == TEXT:
                    event = decode(message, dict)
                    if event.get("type") == "exit":
                        self.status = event.get("exit_code", 0)
                        return
                    if "error" in event:
                        self.note_errors(message)
                elif stream == STDOUT:
                    yield data
                elif stream == STDERR:
                    self.note_errors(data)
                elif stream == EXIT:
                    self.status = data[0] if data else 0
                    return
        except BROKEN as error:
            self.note_errors(str(error).encode())

    def write(self, data: bytes) -> None:
        self._socket.send(BINARY, STDIN + data)

    def close(self) -> None:
        self._socket.close()


class Fly(Provider):
    ENV = ("SPRITES_TOKEN", "SPRITES_API_URL", *TRUST_ENV)
    CAN = Abilities(host=True, root=True)

    @cached_property
    def _api(self) -> Service:
        url = os.environ.get("SPRITES_API_URL") or "https://api.sprites.dev"
        token = read_key("SPRITES_TOKEN", "a token for Fly.io's Sprites")
        return Service("Fly", url, "SPRITES_API_URL", token, {"Authorization": f"Bearer {token}"})

    def create(self, box: Box, spec: BoxSpec) -> Layout:
        self._make(box)
        self._close_network(box)
        closed_at = time.monotonic() + POLICY_DELAY_S
        query = urlencode({"path": hosted.UPLOAD, "workingDir": "/", "mode": "0644"})
        self._api.call(
            "PUT",
            f"/v1/sprites/{box.name}/fs/write?{query}",
            spec.agentlink.read_bytes(),
            headers={"Content-Type": "application/octet-stream"},
        )
        time.sleep(max(0, closed_at - time.monotonic()))

        waiting = [*SUDO, *hosted.waiting_supervisor(spec.lifetime_s)]
        with closing(SpriteProcess(self._api, box, waiting, outlive=True)):
            setup = hosted.setup(spec.root, spec.lifetime_s, " ".join(SUDO))
            return hosted.read_layout(SpriteProcess(self._api, box, setup))

    def _make(self, box: Box) -> None:
        """Names are unique, so asking twice cannot make two."""
        wanted = {
            "name": box.name,
            "labels": [f"{hosted.OWNER_TAG}-{self.owner}"],
            "url_settings": {"auth": "sprite"},
        }
        try:
            self._api.call("POST", "/v1/sprites", wanted)
        except DownError:
            raise
        except ProviderError:
            if not self._exists(box):  # Else it was refused because an earlier try made it.
                raise

    def _close_network(self, box: Box) -> None:
        path = f"/v1/sprites/{box.name}/policy/network"
        self._api.call("POST", path, {"rules": [DENY_ALL]})
        rules = self._api.call("GET", path).json(dict).get("rules") or []
        if [{k: v for k, v in rule.items() if v} for rule in rules] != [DENY_ALL]:
            raise ProviderError("Fly did not close the Sprite's network, so no agent was started")

    def _exists(self, box: Box) -> bool:
        return self._api.call("GET", f"/v1/sprites/{box.name}", expect=[404]).status != 404

    def attach(self, box: Box, command: list[str]) -> None:
        hosted.relay_stdio(SpriteProcess(self._api, box, [*SUDO, hosted.AS_AGENT, *command]))

    def renew(self, box: Box, lifetime_s: int) -> None:
        """A Sprite has no lifetime. Its supervisor has one, which being attached renews."""
        if not self._exists(box):
            raise GoneError(f"Fly has no Sprite {box.name}")

    def destroy(self, box: Box) -> None:
        self._api.call("DELETE", f"/v1/sprites/{box.name}", expect=[404])

    def boxes(self) -> list[str]:
        names: list[str] = []
        query = {"prefix": f"bh-{self.owner}-"}
        while True:
            page = self._api.call("GET", f"/v1/sprites?{urlencode(query)}").json(dict)
            names += [sprite["name"] for sprite in page.get("sprites") or []]
            if not page.get("has_more"):
                return names
            query["continuation_token"] = page["next_continuation_token"]
