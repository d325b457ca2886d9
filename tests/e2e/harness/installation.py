"""Bulkhead as one test's user has it: the programs, a home, a config folder and a work folder."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.commands import Background, Finished
from harness.dealer import Dealer
from harness.processes import is_alive, processes_of
from harness.waiting import PATIENCE, eventually

REPOSITORY = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("BULKHEAD_BUILD") or REPOSITORY / "build").resolve()
BIN = Path(os.environ.get("BULKHEAD_BIN") or BUILD / "bin").resolve()

Word = str | int | Path


class Bulkhead:
    """With `uid`, every command runs as that user, which takes root.

    Commands start in `work`. A test may change `env`, and put a wrapper in `prefix`.
    """

    def __init__(self, programs: Path = BIN, uid: int | None = None) -> None:
        self.bin = programs
        self.uid = uid
        # Not pytest's tmp_path, which another user cannot reach.
        self.root = Path(tempfile.mkdtemp(prefix="bulkhead-test-")).resolve()
        self.work = self.root / "work"
        self.env = {
            "PATH": f"{programs}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "LANG": "C.UTF-8",
            "HOME": str(self.root / "user"),
            "TMPDIR": str(self.root / "tmp"),
            "XDG_CONFIG_HOME": str(self.root / "config"),
            "BULKHEAD_HOME": str(self.root / "home"),
            **{name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")},
        }
        self.prefix: list[str] = []
        if uid is not None:
            self.prefix = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        self._opened: list[Background | Dealer] = []
        for name in ("work", "user", "tmp", "config"):
            (self.root / name).mkdir()
        self.give(self.root)

    @property
    def home(self) -> Path:
        return Path(self.env["BULKHEAD_HOME"])

    def give(self, path: Path) -> None:
        """Makes what the test created by itself belong to the user."""
        if self.uid is not None:
            subprocess.run(["chown", "-hR", f"{self.uid}:{self.uid}", path], check=True)

    def write(self, name: str | Path, content: str | bytes, mode: int = 0o644) -> Path:
        """Writes a file of the user's, relative to `work`. Text is dedented."""
        path = self.work / name
        created = [path, *(folder for folder in path.parents if not folder.exists())]
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).removeprefix("\n").encode()
        path.write_bytes(content)
        path.chmod(mode)
        self.give(created[-1])
        return path

    def config(self, settings: str | dict[str, Any]) -> Path:
        """Writes the config file, which a broker reads when it starts."""
        text = settings if isinstance(settings, str) else json.dumps(settings)
        return self.write(self.root / "config/bulkhead/config.yaml", text)

    def spawn(
        self,
        *argv: Word,
        stdin: str | bytes | None = b"",
        env: dict[str, str] | None = None,
        cwd: Path | None = None,
    ) -> Background:
        """Starts any program as the user. `env` adds to the environment."""
        words = self.prefix + [str(word) for word in argv]
        command = Background(words, self.env | (env or {}), cwd or self.work, stdin)
        self._opened.append(command)
        return command

    def start(self, *args: Word, **options: Any) -> Background:
        """Starts `bulkhead ARGS`, with the options of `spawn`."""
        return self.spawn(self.bin / "bulkhead", *args, **options)

    def run(
        self, *args: Word, code: int | None = 0, timeout: float = PATIENCE, **options: Any
    ) -> Finished:
        """Runs `bulkhead ARGS`, and checks its exit code unless `code` is None."""
        with contextlib.closing(self.start(*args, **options)) as command:
            return command.wait(code, timeout)

    def topology(self, topology: str | dict[str, Any], file: str = "team.yaml") -> Path:
        return self.write(file, topology if isinstance(topology, str) else json.dumps(topology))

    def up(self, topology: str | dict[str, Any], *args: Word, file: str = "team.yaml") -> "Session":
        return Session(self, self.run("up", self.topology(topology, file), *args).out.strip())

    def broker_pid(self) -> int:
        """Starts a broker if none runs."""
        return int(self.run("status", "--json").json()["pid"])

    def kill_broker(self) -> int:
        """Sends SIGKILL, waits for the end, and returns the pid."""
        pid = self.broker_pid()
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_alive(pid), "the broker to die")
        return pid

    def dealer(self, path: Path, **common: Any) -> Dealer:
        dealer = Dealer(path, **common)
        self._opened.append(dealer)
        return dealer

    def control(self, **common: Any) -> Dealer:
        """A DEALER on the control socket. Starts a broker if none runs."""
        self.broker_pid()
        return self.dealer(self.home / "control.sock", **common)

    def processes(self) -> dict[int, str]:
        """The brokers, sandboxes and commands of this test, by pid."""
        return processes_of(self.root)

    def broker_log(self) -> str:
        with contextlib.suppress(OSError):
            return (self.home / "broker.log").read_text(errors="replace")
        return ""

    def close(self) -> None:
        """Shuts down, and fails if a process is left."""
        try:
            for opened in self._opened:
                opened.close()
            if self.processes():
                self.run("status", code=None)  # Sandboxes may be waiting to be adopted.
                self.run("shutdown", code=None)
            with contextlib.suppress(AssertionError):
                eventually(lambda: not self.processes(), timeout=15)
            left = self.processes()
            assert not left, f"processes were left after shutdown: {left}\n{self.broker_log()}"
        finally:
            for pid in self.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            # An agent may leave folders that their owner cannot enter.
            subprocess.run(["chmod", "-Rf", "u+rwX", self.root], check=False)
            subprocess.run(["rm", "-rf", "--one-file-system", self.root], check=False)


@dataclass(frozen=True)
class Session:
    """`options` are those of Bulkhead.run, or of Bulkhead.start for the methods that start."""

    bulkhead: Bulkhead
    name: str

    def run(self, command: str, *args: Word, **options: Any) -> Finished:
        """Runs `bulkhead COMMAND SESSION ARGS`. The command may be several words."""
        return self.bulkhead.run(*command.split(), self.name, *args, **options)

    def start(self, command: str, *args: Word, **options: Any) -> Background:
        return self.bulkhead.start(*command.split(), self.name, *args, **options)

    def exec(self, agent: str, *argv: Word, **options: Any) -> Finished:
        return self.run("exec", agent, "--", *argv, **options)

    def sh(self, agent: str, script: str, **options: Any) -> Finished:
        return self.exec(agent, "sh", "-ec", textwrap.dedent(script), **options)

    def agentlink(self, agent: str, *args: Word, **options: Any) -> Finished:
        return self.exec(agent, "agentlink", *args, **options)

    def start_sh(self, agent: str, script: str, **options: Any) -> Background:
        return self.start("exec", agent, "--", "sh", "-ec", textwrap.dedent(script), **options)

    def start_agentlink(self, agent: str, *args: Word, **options: Any) -> Background:
        return self.start("exec", agent, "--", "agentlink", *args, **options)

    def operator(self, **common: Any) -> Dealer:
        """A DEALER on the control socket, whose calls are the operator's in this session."""
        return self.bulkhead.control(session=self.name, **common)

    def info(self) -> dict[str, Any]:
        """The session, as the `ps` call has it."""
        with contextlib.closing(self.operator()) as operator:
            return dict(operator.call("ps")["sessions"][0])

    def agent(self, name: str) -> dict[str, Any]:
        """One instance from `info`, or an empty map if there is none of that name."""
        return next((agent for agent in self.info()["agents"] if agent["name"] == name), {})

    def socket(self, agent: str) -> Path:
        """The socket of an agent's present life, once it has one."""

        def find() -> Path | None:
            for path in self.bulkhead.home.glob("sessions/*/lives/*/**/agent.sock"):
                with contextlib.suppress(OSError), contextlib.closing(Dealer(path)) as dealer:
                    who = dealer.poll(dealer.start("whoami"), timeout=2) or {}
                    if (who.get("session"), who.get("name")) == (self.name, agent):
                        return path
            return None

        return eventually(find, f"the socket of {agent}")

    def dealer(self, agent: str, **common: Any) -> Dealer:
        """A DEALER that speaks as the agent."""
        return self.bulkhead.dealer(self.socket(agent), **common)
