"""`sandbox: ssh`: bubblewrap on another host. ssh_scripts.py has what runs there."""

import hashlib
import re
import shlex
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

from . import box_files, programs, ssh_scripts, trees
from .errors import DownError, GoneError, ProviderError
from .messages import Abilities, Box, BoxSpec, Layout
from .options import Option, Options
from .provider import Provider

HOST = r"(ssh://)?(\w[\w.-]*@)?(\w[\w.:-]*|\[[0-9A-Fa-f:]+\](:\d+)?)"
SSH_FAILED = 255
REFUSALS = "Permission denied|Host key verification failed|[Bb]ad configuration|user config file"
# These win over the user's ssh_config: nothing prompts, forwards, or changes the stream's bytes.
SETTINGS = (
    "BatchMode=yes",
    "RequestTTY=no",
    "EscapeChar=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "ControlMaster=no",
    "ConnectTimeout=15",
    "ServerAliveInterval=15",
)


class Ssh(Provider):
    OPTIONS: ClassVar = {
        "hosts": Option("list", "where to run, each as ssh takes it", required=True),
        "config": Option("path", "an ssh_config file, in place of ~/.ssh/config"),
        "folder": Option(
            "string", "where boxes are kept on a host", default=".local/state/bulkhead-boxes"
        ),
    }
    ENV = ("SSH_AUTH_SOCK",)
    CAN = Abilities(layers=True, host=True)

    def __init__(self, kind: str, owner: str, options: Options) -> None:
        super().__init__(kind, owner, options)
        self._hosts = options.texts("hosts")
        for host in self._hosts:
            if not re.fullmatch(HOST, host):
                raise ProviderError(f"{host!r} is not a host; write USER@HOST or ssh://HOST:PORT")
        if not re.fullmatch(r"[\w./][\w./-]*", options.text("folder")):
            raise ProviderError("ssh's folder may have only letters, digits and . _ / -")

    def create(self, box: Box, spec: BoxSpec) -> Layout:
        program = "agentlink-" + hashlib.sha256(spec.agentlink.read_bytes()).hexdigest()[:24]
        root = "root-" + trees.key_of(spec.layers) if spec.layers else "root-bare-1"
        host, cached = self._choose_host(box, spec, program, root)

        def send(name: str, tree: trees.Tree) -> None:
            tree[ssh_scripts.LAST] = trees.file(b"")
            self._call(
                host, ssh_scripts.STORE, name, feed=lambda tar: trees.write_tar(tree, tar)
            ).check(f"copy {name} to {host}")

        if program not in cached:
            send(program, {"agentlink": trees.file(spec.agentlink, 0o755)})
        if root not in cached:
            send(root, box_files.template_root(spec) if spec.layers else box_files.bare_root())
        layout = box_files.layout_of(spec)
        files = {
            "hosts": trees.file(box_files.hosts_of(spec).encode()),
            "gitconfig": trees.file(box_files.gitconfig_of(spec).encode()),
            "seccomp": trees.file(spec.seccomp),
        }
        self._call(
            host,
            ssh_scripts.START,
            *(box.name, program, root),
            *ssh_scripts.sandbox_words(box, spec, layout, program, root),
            feed=lambda tar: trees.write_tar(files, tar),
        ).check(f"start a sandbox on {host}")
        return layout

    def attach(self, box: Box, command: list[str]) -> None:
        host = self._host_of(box)
        if host is None:
            raise GoneError(f"{box.name} was never started")
        code = programs.join(self._command(host, ssh_scripts.ATTACH, box.name, *command))
        if code == GoneError.exit_code:
            raise GoneError(f"{box.name} is gone from {host}")
        if code != 0:
            failure = DownError if code == SSH_FAILED else ProviderError
            raise failure(f"the connection to {host} ended with code {code}")

    def renew(self, box: Box, lifetime_s: int) -> None:
        """The supervisor keeps the time, and the box removes itself when that exits."""
        if not any(box.name in self._list(host) for host in self._hosts_that_may_have(box)):
            raise GoneError(f"{box.name} is gone")

    def destroy(self, box: Box) -> None:
        def remove(host: str) -> None:
            self._call(host, ssh_scripts.DESTROY, box.name).check(f"remove {box.name} from {host}")

        with ThreadPoolExecutor(16) as pool:
            # Not map, which would leave out the other hosts once one had failed.
            for removal in [pool.submit(remove, host) for host in self._hosts_that_may_have(box)]:
                removal.result()

    def boxes(self) -> list[str]:
        with ThreadPoolExecutor(16) as pool:
            return [name for names in pool.map(self._list, self._hosts) for name in names]

    def _list(self, host: str) -> list[str]:
        return self._call(host, ssh_scripts.LIST).check(f"list sandboxes on {host}").text.split()

    def _host_of(self, box: Box) -> str | None:
        record = box.state / "host" if box.state else None
        return record.read_text() if record and record.exists() else None

    def _hosts_that_may_have(self, box: Box) -> list[str]:
        if host := self._host_of(box):
            return [host]
        # A create that reached no host made nothing, and must not wait for them to come back.
        return [] if box.state and (box.state / "choosing").exists() else self._hosts

    def _choose_host(self, box: Box, spec: BoxSpec, *wanted: str) -> tuple[str, list[str]]:
        """Records the first host that answers. Returns it, and what it has of `wanted`."""
        (box.folder() / "choosing").touch()
        chosen = self._host_of(box)
        failures = []
        for host in [chosen] if chosen else hosts_to_try(self._hosts, spec.session, spec.agent):
            try:
                outcome = self._call(host, ssh_scripts.GREET, *wanted).check(f"use {host}")
            except DownError as error:
                failures.append(str(error))
                continue
            if not outcome.text.startswith("ready\n"):
                raise ProviderError(
                    f"the login shell on {host} prints {outcome.text[:40]!r}, which would corrupt "
                    "the stream; make its start-up files silent when there is no terminal"
                )
            (box.folder() / "host.new").write_text(host)
            (box.folder() / "host.new").replace(box.folder() / "host")
            return host, outcome.text.split()
        raise DownError("; ".join(failures))

    def _command(self, host: str, script: str, *words: str) -> list[str]:
        config = ["-F", self.options.text("config")] if self.options.text("config") else []
        folder = f"{self.options.text('folder')}/{self.owner}"
        remote = shlex.join(
            ["exec", "sh", "-c", ssh_scripts.PRELUDE + script, "sh", folder, *words]
        )
        ssh = programs.find("ssh", "OpenSSH's client")
        return [ssh, *config, *(f"-o{setting}" for setting in SETTINGS), "--", host, remote]

    def _call(
        self, host: str, script: str, *words: str, feed: programs.Feed = b""
    ) -> programs.Outcome:
        outcome = programs.run(self._command(host, script, *words), feed)
        if outcome.code != SSH_FAILED:
            return outcome
        if re.search(REFUSALS, outcome.stderr_tail):
            raise ProviderError(f"`ssh {host}` must work without a prompt: {outcome.stderr_tail}")
        raise DownError(f"cannot reach {host}: {outcome.stderr_tail}")


def hosts_to_try(hosts: list[str], session: str, instance: str) -> list[str]:
    """Numbered replicas start at one host after another, and other agents anywhere."""
    agent, _, number = instance.rpartition(".")
    if not (agent and number.isdecimal()):
        agent, number = instance, "0"
    first = (zlib.crc32(f"{session}/{agent}".encode()) + int(number)) % len(hosts)
    return hosts[first:] + hosts[:first]
