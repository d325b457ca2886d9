"""The base of every client: making calls, and moving files."""

import contextlib
import json
import os
import warnings
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentlink import _errors
from agentlink._channel import Call, Channel
from agentlink._frames import AnyPath, Frame, decode, encode_attachment
from agentlink._program import Program
from agentlink._records import Attachment, Entry, Message, Reply
from agentlink._waiting import Waiter

Attach = AnyPath | Attachment | Iterable[AnyPath | Attachment]

_MIB = 1 << 20
_ENVELOPE = 256  # More than the keys that the channel adds to a call.


class Caller:
    def __init__(
        self, channel: Channel, waiter: Waiter, program: Program, session: str | None = None
    ) -> None:
        self._channel = channel
        self._waiter = waiter
        self._program = program
        self._session_words = [] if session is None else [session]
        weakref.finalize(self, channel.close)

    async def close(self) -> None:
        """Gives back held messages and locks. Calls that still wait raise UnavailableError."""
        await self._waiter.offload(self._channel.close, lambda: None)

    async def call(self, op: str, /, *, timeout: float | None = None, **fields: Any) -> Frame:
        """Makes any call of the wire, and returns its answer."""
        return await self._finish(Call.of(op, fields, timeout))

    async def _all_pages(self, op: str, key: str) -> list[Frame]:
        """Joins the lists under `key` of a call that takes the last id so far as `after`."""
        items: list[Frame] = []
        while page := (await self.call(op, after=items[-1]["id"] if items else None))[key]:
            items += page
        return items

    async def _call_with_notices(
        self, op: str, /, *, timeout: float | None, **fields: Any
    ) -> Frame:
        """For a call that waits for an agent, so that the channel can log why that is paused."""
        try:
            return await self.call(op, timeout=timeout, notices=True, **fields)
        except _errors.UnsupportedError as error:
            if not str(error).startswith('unknown field "notices"'):
                raise
        # The user did not set that key, so a broker that lacks it must not fail the call.
        return await self.call(op, timeout=timeout, **fields)

    async def _finish(self, call: Call) -> Frame:
        if len(call.pairs) + _ENVELOPE > 2 * _MIB:
            await self._check_size(call)
        signal = self._waiter.signal()
        call.on_end = signal.set
        try:
            self._channel.start(call)
            await signal.wait()
        except _errors.Error:
            raise
        except BaseException:  # Ctrl-C, or a cancelled task.
            self._channel.withdraw(call)
            raise
        if isinstance(call.outcome, _errors.Error) and _errors.is_misfit(call.outcome):
            raise _errors.explain_misfit(call.outcome, await self._broker_version(call))
        return call.result()

    async def _check_size(self, call: Call) -> None:
        """A frame over the limit would end the connection, and with it every hold."""
        most = (await self.call("whoami"))["max_body"]
        if len(call.pairs) + _ENVELOPE > max(most, _MIB) + _MIB:
            raise _errors.TooLargeError(
                f"this {call.op} takes {len(call.pairs)} bytes, and a body holds {most} "
                "(limits.body); attach it as a file instead"
            )

    async def _broker_version(self, refused: Call) -> str | None:
        """Only the control socket tells the broker's version."""
        if self._session_words and refused.op != "broker_status":
            with contextlib.suppress(_errors.Error):
                return str((await self.call("broker_status"))["version"])
        return None

    async def _run(self, command: str, *words: str) -> str:
        argv = [command, *self._session_words, *words]
        printed = await self._program.run(self._waiter, argv)
        for line in printed.err.split("\n"):
            if line.startswith("warning: "):
                warnings.warn(line.removeprefix("warning: "), RuntimeWarning, stacklevel=1)
        return printed.checked()

    async def put(
        self, path: AnyPath, *, exclude: str | Iterable[str] = (), gitignore: bool = False
    ) -> Attachment:
        """Stores a file or folder. That shares it with nobody until it is attached."""
        globs = [exclude] if isinstance(exclude, str) else exclude
        options = [f"--exclude={glob}" for glob in globs] + ["--gitignore"] * gitignore
        printed = await self._run("put", "--json", *options, "--", os.fspath(path))
        return decode(Attachment, json.loads(printed))

    async def get(
        self, artifact: Attachment | str, destination: AnyPath, *, unsafe_symlinks: bool = False
    ) -> Path:
        """Makes `destination` a copy of an attachment, or of the artifact with that ref.

        On the host, a symlink that could lead outside it is left out with a RuntimeWarning, unless
        `unsafe_symlinks` is set.
        """
        path = Path(destination)
        ref = artifact if isinstance(artifact, str) else artifact.ref
        await self._run("get", *["--unsafe-symlinks"] * unsafe_symlinks, "--", ref, str(path))
        if isinstance(artifact, Attachment) and artifact.executable and artifact.kind == "file":
            mode = path.stat().st_mode & 0o777
            path.chmod(mode | (mode & 0o444) >> 2)
        return path

    async def fetch(
        self, source: Message | Reply | Entry, into: AnyPath = ".", *, unsafe_symlinks: bool = False
    ) -> list[Path]:
        """Saves all the attachments in a folder, under the names that their sender chose."""
        return [
            await self.get(each, Path(into, each.name), unsafe_symlinks=unsafe_symlinks)
            for each in source.artifacts
        ]

    async def _stored(self, attach: Attach) -> list[Attachment]:
        items = [attach] if isinstance(attach, str | os.PathLike | Attachment) else attach
        return [item if isinstance(item, Attachment) else await self.put(item) for item in items]

    async def _artifacts(self, attach: Attach) -> list[Frame] | None:
        return [encode_attachment(each) for each in await self._stored(attach)] or None
