"""`sandbox: podman`, with or without root."""

import json
import re

from .engine import Engine, EngineFacts
from .messages import BoxSpec, Limits


class Podman(Engine):
    ENV = (
        "CONTAINER_HOST",
        "CONTAINER_CONNECTION",
        "CONTAINER_SSHKEY",
        "CONTAINERS_CONF",
        "CONTAINERS_STORAGE_CONF",
        "CONTAINERS_REGISTRIES_CONF",
        "REGISTRY_AUTH_FILE",
        "DBUS_SESSION_BUS_ADDRESS",
        "XDG_CONFIG_HOME",
        "XDG_DATA_HOME",
        "XDG_RUNTIME_DIR",
        "SSH_AUTH_SOCK",
    )
    UNREACHABLE = "(cannot|unable to) connect to podman"
    COPY = ("cp", "--archive=false")  # This keeps the owners that the tar has.
    EXEC = ("exec", "--detach-keys=")  # Podman looks for detach keys even without a terminal.
    REMOVE = (*Engine.REMOVE, "--time=0")

    def facts(self) -> EngineFacts:
        host = json.loads(self.call("info", "--format=json").check("ask podman").stdout)["host"]
        controllers = host.get("cgroupControllers") or []
        if host["security"]["rootless"] and host["cgroupVersion"] == "v1":
            controllers = []
        needs = {"memory": "memory", "cpus": "cpu", "processes": "pids"}
        return EngineFacts(host["hostname"], frozenset(n for n in needs if needs[n] in controllers))

    def create_words(self, spec: BoxSpec) -> list[str]:
        runtime = self.options.text("runtime")
        words = [f"--runtime={runtime}", "create"] if runtime else ["create"]
        # containers.conf can change the default of each of these.
        words += ["--pid=private", "--ipc=private", "--uts=private", "--init=false"]
        words += ["--env-host=false", "--http-proxy=false", "--systemd=false"]
        if spec.limits != Limits():
            words.append("--cgroups=enabled")
        return [*words, "--sysctl=net.ipv4.ip_unprivileged_port_start=0"]

    def full_name(self, image: str) -> str:
        """`docker://gcc` is on Docker Hub for every kind, whatever Podman would search."""
        if re.match(r"(localhost|[^/:]+\.[^/:]+|[^/:]+:\d+)/", image):
            return image
        return f"docker.io/{image}"
