"""`sandbox: docker`, through the user's own client and its settings."""

import json

from .engine import Engine, EngineFacts
from .errors import DownError
from .messages import BoxSpec

# The client copies these from its config file into each container, passwords and all.
PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY")


class Docker(Engine):
    ENV = (
        "DOCKER_HOST",
        "DOCKER_CONTEXT",
        "DOCKER_CONFIG",
        "DOCKER_CERT_PATH",
        "DOCKER_TLS_VERIFY",
        "DOCKER_API_VERSION",
        "SSH_AUTH_SOCK",
    )
    UNREACHABLE = "connect to the docker (daemon|api)|error during connect"

    def facts(self) -> EngineFacts:
        info = json.loads(self.call("info", "--format={{json .}}").check("ask docker").stdout)
        if info.get("ServerErrors"):
            raise DownError(f"docker's engine cannot be reached: {info['ServerErrors'][0]}")
        keys = {"memory": "MemoryLimit", "cpus": "CpuCfsQuota", "processes": "PidsLimit"}
        return EngineFacts(info["Name"], frozenset(name for name in keys if info.get(keys[name])))

    def create_words(self, spec: BoxSpec) -> list[str]:
        words = ["create", "--init=false", "--ipc=private"]
        words += [f"--env={name}=" for proxy in PROXIES for name in (proxy, proxy.lower())]
        if runtime := self.options.text("runtime"):
            words.append(f"--runtime={runtime}")
        return words
