"""Running `agentlink` or `bulkhead`, for the work that a client should not do a second way."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agentlink._errors import KINDS, Error, UnavailableError
from agentlink._waiting import Waiter


@dataclass(frozen=True)
class Printed:
    code: int
    out: str
    err: str

    def checked(self) -> str:
        """Stdout, or else the error that stderr names."""
        if self.code == 0:
            return self.out
        lines = self.err.strip().splitlines()
        for at, line in enumerate(lines):
            code, _, words = line.partition(": ")
            if code in KINDS:
                raise KINDS[code]("\n".join([words, *lines[at + 1 :]]))
        raise Error("\n".join(lines) or f"the program exited with {self.code}")


class Program:
    def __init__(self, name: str, env: Mapping[str, str], also_in: str = "") -> None:
        self._name = name
        self._env = dict(env)
        self._folders = os.pathsep.join(filter(None, [env.get("PATH", os.defpath), also_in]))

    async def run(
        self,
        waiter: Waiter,
        words: Sequence[str],
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
    ) -> Printed:
        path = shutil.which(self._name, path=self._folders)
        if path is None:
            raise UnavailableError(
                f"the program `{self._name}` is not on PATH; this package is only a client, so "
                "install Bulkhead, or add its bin folder to PATH"
            )
        pipe = subprocess.PIPE
        environment = {**self._env, **(env or {})}
        child = subprocess.Popen(
            [path, *words], env=environment, stdin=pipe, stdout=pipe, stderr=pipe
        )
        out, err = await waiter.offload(lambda: child.communicate(stdin), child.terminate)
        return Printed(child.returncode, out.decode(errors="replace"), err.decode(errors="replace"))
