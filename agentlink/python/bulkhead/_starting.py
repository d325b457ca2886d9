"""Starting a session, or joining one. `bulkhead up` reads the topology, so the rules are its."""

import json
import logging
import os
from collections.abc import Mapping
from typing import Any

from agentlink._errors import Error, InvalidError
from agentlink._frames import AnyPath
from agentlink._waiting import Asyncio, Blocking, Waiter, run_blocking
from bulkhead._broker import Broker
from bulkhead._team import AsyncTeam, Ending, Team

Topology = AnyPath | Mapping[str, Any]

_log = logging.getLogger("bulkhead")


def up(
    topology: Topology | None = None,
    *,
    name: str | None = None,
    params: Mapping[str, object] | None = None,
    secrets: Mapping[str, str] | None = None,
    sandbox: str | None = None,
    keep: bool = False,
    tied: bool = False,
) -> Team:
    """Starts a session, given a file's path, YAML text or a dict; or resumes the one named.

    Leaving its `with` block stops it. It is also removed, unless it has a `name`, `keep` or unsaved
    work, or the block raised. With `tied`, it is removed when this process ends, however that
    happens. A secret that is not in `secrets` comes from the environment.
    """
    return Team(run_blocking(_up(Blocking(), topology, name, params, secrets, sandbox, keep, tied)))


async def up_async(
    topology: Topology | None = None,
    *,
    name: str | None = None,
    params: Mapping[str, object] | None = None,
    secrets: Mapping[str, str] | None = None,
    sandbox: str | None = None,
    keep: bool = False,
    tied: bool = False,
) -> AsyncTeam:
    """As `up`, for `async with await bulkhead.up_async(...) as team`."""
    return await _up(Asyncio(), topology, name, params, secrets, sandbox, keep, tied)


def connect(name: str) -> Team:
    """The operator of the session with that name or id. Its `with` block leaves the session be."""
    return Team(run_blocking(_connect(Blocking(), name)))


async def connect_async(name: str) -> AsyncTeam:
    return await _connect(Asyncio(), name)


async def _connect(waiter: Waiter, name: str) -> AsyncTeam:
    broker = Broker()
    async with AsyncTeam(broker, waiter, name, Ending.LEAVE) as by_name:
        found = await by_name.call("identify")
    return AsyncTeam(broker, waiter, found["session_id"], Ending.LEAVE)


async def _up(
    waiter: Waiter,
    topology: Topology | None,
    name: str | None,
    params: Mapping[str, object] | None,
    secrets: Mapping[str, str] | None,
    sandbox: str | None,
    keep: bool,
    tied: bool,
) -> AsyncTeam:
    if topology is None and secrets:
        raise InvalidError("new secrets need the topology too; a resumed session keeps its own")
    if tied and keep:
        raise InvalidError("a session that is `tied` cannot have `keep`")
    words = ["up", "--json"]
    words += [f"--tied-to={os.getpid()}"] if tied else []
    words += [f"--name={name}"] if name is not None else []
    words += [f"--sandbox={sandbox}"] if sandbox is not None else []
    words += [f"--param={key}={_spelt(value)}" for key, value in (params or {}).items()]
    file, text = _source(topology) if topology is not None else (None, b"")
    words += ["--", file] if file is not None else []

    broker = Broker()
    # Secrets go in the environment, which unlike arguments no other user can read.
    printed = await broker.program.run(waiter, words, text, secrets)
    for line in printed.err.splitlines():
        _log.log(logging.WARNING if line.startswith("warning: ") else logging.INFO, "%s", line)
    session = json.loads(printed.out) if printed.out else {}
    if printed.code != 0 and session and name is None:
        # An agent could not start, and nobody has a name by which to stop the others.
        await broker.program.run(waiter, ["down" if keep else "rm", session["id"]])
        raise Error(printed.err.partition(f"\nsession {session['name']} is ")[0].strip())
    printed.checked()
    ending = Ending.STOP if keep or name is not None else Ending.REMOVE
    return AsyncTeam(broker, waiter, session["id"], ending)


def _spelt(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else str(value)


def _source(topology: Topology) -> tuple[str, bytes]:
    """The FILE of `bulkhead up`, and its stdin."""
    if isinstance(topology, Mapping):
        try:
            return "-", json.dumps(dict(topology), indent=1, default=os.fspath).encode()
        except (TypeError, ValueError) as error:
            raise InvalidError(f"a topology holds only JSON's values and paths: {error}") from None
    if isinstance(topology, str) and _is_text(topology):
        return "-", topology.encode()
    return os.path.join(os.curdir, topology), b""


def _is_text(topology: str) -> bool:
    looks_it = "\n" in topology or ": " in topology or topology.lstrip().startswith("{")
    return looks_it and not os.path.exists(topology)
