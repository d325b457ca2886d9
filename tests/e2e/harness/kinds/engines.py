"""Real container engines, each with its own storage and cgroup, and none with a network."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import images
from harness.installation import Bulkhead, Word
from harness.kinds import Kind
from harness.kinds.daemons import (
    APART,
    APART_SETUP,
    SYSTEM_PATH,
    daemon,
    output,
    scratch,
    write_program,
)

DOCKERD = f"""
{APART_SETUP}; mount -t tmpfs opt /opt; mount -t tmpfs etc /etc/docker
exec dockerd --host "unix://$PWD/socket" --data-root "$PWD/data" --cgroup-parent "${{PWD##*/}}" \\
  --exec-opt native.cgroupdriver=cgroupfs --bridge none --iptables=false --ip-forward=false \\
  --add-runtime "runsc=$PWD/runsc"
"""


@dataclass(frozen=True)
class Engine:
    name: str
    env: dict[str, str]

    def __call__(self, *words: Word, stdin: bytes = b"") -> str:
        return output(self.name, *words, env=self.env, stdin=stdin)

    def containers(self) -> set[str]:
        return set(self("ps", "--all", "--format={{.Names}}").split())

    def plant(self, name: str, owner: str) -> None:
        self("import", "-", "localhost/planted", stdin=images.tar(*images.folders("bin")))
        label = f"--label=bulkhead.owner={owner}"
        self("create", f"--name={name}", label, "--network=none", "localhost/planted", "/bin/x")

    def kind(self) -> Kind:
        return Kind(sandbox=self.name, boxes=self.containers, plant=self.plant)


@contextlib.contextmanager
def docker(bulkhead: Bulkhead) -> Iterator[Engine]:
    with _scratch() as folder:
        write_program(folder / "runsc", '#!/bin/sh\nexec /usr/bin/runsc --network=none "$@"\n')
        with daemon(
            folder, *APART, "sh", "-ec", DOCKERD, is_ready=lambda it: "API listen on" in it.err
        ):
            bulkhead.env["DOCKER_HOST"] = f"unix://{folder}/socket"
            with _emptied(Engine("docker", dict(bulkhead.env))) as engine:
                yield engine


@contextlib.contextmanager
def podman(bulkhead: Bulkhead) -> Iterator[Engine]:
    with _scratch() as folder:
        (folder / "containers.conf").write_text(
            "[containers]\ndefault_ulimits = []\n[network]\n"
            f'network_config_dir = "{folder}/networks"\n[engine]\nruntime = "runc"\n'
            f'cgroup_manager = "cgroupfs"\nevents_logger = "none"\nlock_type = "file"\n'
            f'tmp_dir = "{folder}/tmp"\n'
        )
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/data"\n'
            f'runroot = "{folder}/run"\n[storage.options.overlay]\nskip_mount_home = "true"\n'
        )
        # No setting but this flag keeps containers out of the cgroup that every Podman shares.
        write_program(
            folder / "bin/podman",
            f'#!/bin/sh\n[ "$1" != create ] || {{ shift; '
            f'set -- create --cgroup-parent={folder.name} "$@"; }}\n'
            f'exec {shutil.which("podman", path=SYSTEM_PATH)} "$@"\n',
        )
        bulkhead.env["PATH"] = f"{folder}/bin:{bulkhead.env['PATH']}"
        bulkhead.env["CONTAINERS_CONF"] = f"{folder}/containers.conf"
        bulkhead.env["CONTAINERS_STORAGE_CONF"] = f"{folder}/storage.conf"
        with _emptied(Engine("podman", dict(bulkhead.env))) as engine:
            yield engine


@contextlib.contextmanager
def _emptied(engine: Engine) -> Iterator[Engine]:
    try:
        yield engine
    finally:
        if left := engine.containers():
            subprocess.run([engine.name, "unpause", *left], env=engine.env, capture_output=True)
            subprocess.run([engine.name, "rm", "-f", *left], env=engine.env, capture_output=True)


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    """Its name is also that of the engine's cgroups."""
    with scratch() as folder:
        try:
            yield folder
        finally:
            ours = ["(", "-name", folder.name, "-o", "-path", f"*/{folder.name}/*", ")"]
            find = ["find", "/sys/fs/cgroup", "-type", "d", *ours, "-delete"]
            subprocess.run(find, capture_output=True, check=False)
