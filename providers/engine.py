"""What Docker and Podman share. A box is a container whose first process is the supervisor."""

import contextlib
import hashlib
import io
import json
import os
import re
import socket
import tarfile
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from . import box_files, programs, trees
from .errors import DownError, GoneError, ProviderError
from .messages import Abilities, Box, BoxSpec, Layout, Limits, Mount
from .options import Option
from .provider import Provider

OWNER_LABEL = "bulkhead.owner"
SOURCE_LABEL = "bulkhead.source"  # On an image: the folder that it was made from, in hex.
PLAIN_RUNTIMES = ("", "runc", "crun")


@dataclass(frozen=True)
class EngineFacts:
    hostname: str
    # The limits that it enforces. It ignores others, with at most a warning.
    limits: frozenset[str]


class Engine(Provider):
    OPTIONS: ClassVar = {
        "runtime": Option("string", "an OCI runtime that the engine knows, such as runsc or kata")
    }
    CAN = Abilities(
        pause=True,
        mounts=True,
        limits=("memory", "cpus", "processes"),
        images=True,
        layers=True,
        host=True,
        least_memory=6 << 20,  # Docker refuses less.
    )

    UNREACHABLE: ClassVar[str]  # A pattern for the client's words when its engine is down.
    COPY: ClassVar[tuple[str, ...]] = ("cp",)
    EXEC: ClassVar[tuple[str, ...]] = ("exec",)
    REMOVE: ClassVar[tuple[str, ...]] = ("rm", "--force", "--volumes")

    @abstractmethod
    def facts(self) -> EngineFacts: ...

    @abstractmethod
    def create_words(self, spec: BoxSpec) -> list[str]:
        """The verb `create`, with the flags that are this engine's own."""

    def abilities(self) -> Abilities:
        """Under gVisor or Kata, the engine would count the runtime's processes, not the agent's."""
        if os.path.basename(self.options.text("runtime")) in PLAIN_RUNTIMES:
            return self.CAN
        return replace(self.CAN, limits=("memory", "cpus"))

    def full_name(self, image: str) -> str:
        return image

    def program(self) -> str:
        return programs.find(self.kind, "it, or choose another kind of sandbox")

    def call(self, *words: str, feed: programs.Feed = b"") -> programs.Outcome:
        outcome = programs.run([self.program(), *words], feed)
        if outcome.code != 0 and re.search(self.UNREACHABLE, outcome.stderr_tail, re.IGNORECASE):
            raise DownError(f"{self.kind}'s engine cannot be reached: {outcome.stderr_tail}")
        return outcome

    def create(self, box: Box, spec: BoxSpec) -> Layout:
        found = self._inspect(box)
        if found is None or not _is_alive(found):
            if found is not None:
                self.destroy(box)
            found = self._start(box, spec)
        if not spec.image:
            return box_files.layout_of(spec)
        # Take the image's variables, since the container's include what the engine added.
        image = self.call("image", "inspect", "--", found["Image"]).check("inspect the image")
        env = (json.loads(image.stdout)[0].get("Config") or {}).get("Env") or []
        return box_files.layout_of(spec, box_files.variables(env))

    def attach(self, box: Box, command: list[str]) -> None:
        code = programs.join([self.program(), *self.EXEC, "--interactive", box.name, *command])
        if code == GoneError.exit_code:
            raise GoneError(f"the supervisor of {box.name} has ended")
        if code != 0:
            self._require(box)
            raise ProviderError(f"{self.kind} exec ended with code {code}")

    def renew(self, box: Box, lifetime_s: int) -> None:
        """The supervisor keeps the time, and the engine removes the container when that exits."""
        self._require(box)

    def pause(self, box: Box) -> None:
        if self._require(box)["State"]["Status"] != "paused":
            self.call("pause", box.name).check("pause the container")

    def resume(self, box: Box) -> None:
        if self._require(box)["State"]["Status"] == "paused":
            self.call("unpause", box.name).check("resume the container")

    def destroy(self, box: Box) -> None:
        deadline = time.monotonic() + 60
        while (found := self._inspect(box)) is not None:
            if found["State"]["Status"] == "paused":
                self.call("unpause", found["Id"])
            # This fails while the engine is removing it by itself.
            removal = self.call(*self.REMOVE, found["Id"])
            if removal.code != 0:
                if time.monotonic() > deadline:
                    removal.check("remove the container")
                time.sleep(0.05)

    def boxes(self) -> list[str]:
        listed = self.call("ps", "--all", f"--filter=label={self._tag}", "--format={{.Names}}")
        return listed.check("list containers").text.split()

    @property
    def _tag(self) -> str:
        return f"{OWNER_LABEL}={self.owner}"

    def _inspect(self, box: Box) -> dict[str, Any] | None:
        outcome = self.call("container", "inspect", box.name)
        if outcome.code != 0 and re.search("no such (container|object)", outcome.stderr_tail, re.I):
            return None
        listed = json.loads(outcome.check("inspect the container").stdout)
        found: dict[str, Any] = listed[0]
        # One without our label is not ours, whatever its name.
        return found if (found["Config"]["Labels"] or {}).get(OWNER_LABEL) == self.owner else None

    def _require(self, box: Box) -> dict[str, Any]:
        found = self._inspect(box)
        if found is None or not _is_alive(found):
            raise GoneError(f"the container {box.name} is gone")
        return found

    def _start(self, box: Box, spec: BoxSpec) -> dict[str, Any]:
        mounts = [*([] if spec.image or spec.layers else _host_mounts(box)), *_mounts(spec)]
        self._check_engine(spec.limits, bool(mounts))
        layout = box_files.layout_of(spec)
        program, *arguments = layout.supervisor(spec.lifetime_s)
        self.call(
            *self.create_words(spec),
            f"--name={box.name}",
            f"--hostname={box_files.hostname_of(spec)}",
            f"--add-host={box_files.hostname_of(spec)}:127.0.0.1",
            f"--label={self._tag}",
            f"--label=bulkhead.agent={spec.session}/{spec.agent}",
            *("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            f"--user={trees.AGENT_ID}:{trees.AGENT_ID}",
            *("--rm", "--log-driver=none", "--no-healthcheck", "--workdir=/"),
            *_limit_flags(spec.limits),
            *(_mount_flag(mount) for mount in mounts),
            f"--entrypoint={program}",
            *("--", self._image(spec), *arguments),
        ).check("create the container")

        files = box_files.own_files(spec)
        if spec.image:
            passwd = box_files.with_agent(self._read(box, "/etc/passwd"), layout.home)
            files["etc/passwd"] = trees.file(passwd, owner=0)
        self.call(
            *self.COPY, "-", f"{box.name}:/", feed=lambda tar: trees.write_tar(files, tar)
        ).check("copy agentlink into the container")
        self.call("start", box.name).check("start the container")
        found = self._inspect(box)
        if found is None or not _is_alive(found):
            raise ProviderError("the container ended at once; is its machine of this architecture?")
        return found

    def _check_engine(self, limits: Limits, has_mounts: bool) -> None:
        asked = {name for name, value in vars(limits).items() if value is not None}
        if not asked and not has_mounts:
            return
        facts = self.facts()
        if ignored := sorted(asked - facts.limits):
            raise ProviderError(
                f"this {self.kind} would ignore the limit on {' and '.join(ignored)}; "
                "give it cgroup v2 with those controllers delegated, or leave the limit out"
            )
        if has_mounts and facts.hostname != socket.gethostname():
            raise ProviderError(
                f"{self.kind}'s engine runs on {facts.hostname}, so it cannot mount this machine's "
                "folders; give the agent an image as its `template`, and no `mounts`"
            )

    def _read(self, box: Box, path: str) -> bytes:
        """Reads a file of the container. Gives no bytes unless it is a regular file."""
        copied = self.call("cp", f"{box.name}:{path}", "-")
        packed = io.BytesIO(copied.stdout)
        with contextlib.suppress(tarfile.TarError), tarfile.open(fileobj=packed) as archive:
            member = archive.next()
            if member and member.isfile() and (content := archive.extractfile(member)):
                return content.read()
        return b""

    def _image(self, spec: BoxSpec) -> str:
        if spec.image:
            return self.full_name(spec.image)
        if spec.layers:
            key, source = trees.key_of(spec.layers), spec.layers[-1]
            return self._import(key, source, lambda: box_files.template_root(spec))
        tree = box_files.bare_root()
        for link in filter(os.path.islink, box_files.SYSTEM_FOLDERS):
            tree[link[1:]] = trees.symlink(os.readlink(link))
        key = hashlib.sha256(repr(tree).encode()).hexdigest()[:24]
        return self._import(key, spec.agentlink, lambda: tree)

    def _import(self, key: str, source: Path, root: Callable[[], trees.Tree]) -> str:
        name = f"localhost/bulkhead-{self.owner}:{key}"
        with trees.locked(source):
            if self.call("image", "inspect", name).code != 0:
                self._remove_stale_images()
                self.call(
                    "import",
                    f"--change=LABEL {self._tag}",
                    f"--change=LABEL {SOURCE_LABEL}={bytes(source).hex()}",
                    *("-", name),
                    feed=lambda tar: trees.write_tar(root(), tar),
                ).check("import the template")
        return name

    def _remove_stale_images(self) -> None:
        """Removes images whose template has left the cache, unless a container uses them."""
        ids = set(self.call("images", "--quiet", f"--filter=label={self._tag}").text.split())
        for image in json.loads(self.call("image", "inspect", *ids).stdout or "[]") if ids else []:
            if not os.path.exists(bytes.fromhex(image["Config"]["Labels"].get(SOURCE_LABEL, ""))):
                self.call("rmi", image["Id"])


def _is_alive(container: dict[str, Any]) -> bool:
    return container["State"]["Status"] in ("running", "paused")


def _limit_flags(limits: Limits) -> list[str]:
    flags = []
    if limits.memory:
        flags += [f"--memory={limits.memory}b", f"--memory-swap={limits.memory}b"]
    if limits.cpus:
        flags.append(f"--cpus={limits.cpus:.3f}")
    if limits.processes:
        flags.append(f"--pids-limit={limits.processes}")
    return flags


def _host_mounts(box: Box) -> list[Mount]:
    folders = ["/usr", *(path for path in box_files.SYSTEM_FOLDERS if not os.path.islink(path))]
    if any(box.folder().resolve().is_relative_to(path) for path in folders):
        raise ProviderError("the template `host` would show BULKHEAD_HOME; move that out of /usr")
    shown = filter(os.path.exists, [*folders, *box_files.PUBLIC_ETC])
    return [Mount(os.path.realpath(path), path) for path in shown]


def _mounts(spec: BoxSpec) -> list[Mount]:
    """Engines make only the top of a bind read-only, so nothing writable may be mounted below."""
    table = [line.split() for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    writable = [
        Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), row[4])))
        for row in table
        if row[5].startswith(b"rw")
    ]
    mounts = [Mount(os.path.realpath(mount.source), mount.target) for mount in spec.mounts]
    for mount in mounts:
        for inner in writable:
            if Path(mount.source) in inner.parents:
                raise ProviderError(
                    f"cannot mount {mount.source} read-only, since {inner} is mounted within it; "
                    "mount the folders that the agent needs one by one"
                )
    return mounts


def _mount_flag(mount: Mount) -> str:
    """The value is a line of CSV, so a comma in a path must not start a field."""
    paths = (f"source={mount.source}", f"target={mount.target}")
    quoted = ",".join('"' + field.replace('"', '""') + '"' for field in paths)
    return f"--mount=type=bind,readonly,{quoted}"
