"""A real API server, scheduler and etcd on the loopback, with a stand-in for the node."""

import contextlib
import json
import random
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.downloads import made_once
from harness.installation import Bulkhead
from harness.kinds import Kind
from harness.kinds.daemons import daemon, output, scratch
from harness.kinds.kubernetes_node import NAMESPACE, PODS, POLICIES, TOKEN, Api, Node

MARKS = ["slow", "root"]

PINS = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"]
# The user of the provider has only the rights that docs/reference/sandbox-kinds.md asks for.
RIGHTS = [
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "get", "list", "delete"]},
    {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create", "get"]},
    {
        "apiGroups": ["networking.k8s.io"],
        "resources": ["networkpolicies"],
        "verbs": ["create", "list", "delete"],
    },
]


@dataclass(frozen=True)
class Cluster:
    api: Api
    node: Node
    options: dict[str, Any]

    def boxes(self) -> set[str]:
        items = [item for path in (PODS, POLICIES) for item in self.api("GET", path)["items"]]
        return {item["metadata"]["name"] for item in items}

    def plant(self, name: str, owner: str) -> None:
        metadata = {"name": name, "labels": {"bulkhead-owner": owner, "bulkhead-box": name}}
        self.api("POST", POLICIES, {"metadata": metadata, "spec": {"podSelector": {}}})


@contextlib.contextmanager
def cluster(bulkhead: Bulkhead) -> Iterator[Cluster]:
    install = 'micromamba create -qy -p "$PWD/env" --override-channels -c conda-forge "$@"'
    programs = made_once("conda", PINS, install, *PINS) / "env/bin"
    bulkhead.env["PATH"] = f"{programs}:{bulkhead.env['PATH']}"
    with scratch() as folder, _api_server(programs, folder) as api:
        _prepare_namespace(api)
        scheduler = [f"{programs}/kube-scheduler", "--secure-port=0", "--leader-elect=false"]
        scheduler.append(f"--kubeconfig={_kubeconfig(folder, api, TOKEN)}")
        with daemon(folder, *scheduler, is_ready=lambda _: True), Node(api, folder) as node:
            options = {"kubeconfig": _kubeconfig(folder, api, "user"), "namespace": NAMESPACE}
            yield Cluster(api, node, options)


@contextlib.contextmanager
def _api_server(programs: Path, folder: Path) -> Iterator[Api]:
    # An address of its own, so that nothing takes the port before the server does.
    address = f"127.{random.randrange(1, 255)}.{random.randrange(255)}.{random.randrange(1, 255)}"
    with socket.create_server((address, 0)) as probe:
        port = probe.getsockname()[1]
    output(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cluster"),
        *("-addext", f"subjectAltName=IP:{address}"),
        *("-keyout", folder / "key.pem", "-out", folder / "cert.pem"),
    )
    (folder / "tokens").write_text(f"{TOKEN},admin,1,system:masters\nuser,user,2\n")
    api = Api(f"https://{address}:{port}", ssl.create_default_context(cafile=folder / "cert.pem"))
    etcd = [f"{programs}/etcd", "--unsafe-no-fsync"]
    etcd += [f"--{flag}-client-urls=unix://etcd:1" for flag in ("listen", "advertise")]
    etcd += [f"--{flag}-peer-urls=unix://peer:1" for flag in ("listen", "initial-advertise")]
    etcd.append("--initial-cluster=default=unix://peer:1")
    flags = {
        "etcd-servers": "unix://etcd:1",
        "bind-address": address,
        "advertise-address": address,
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": "cert.pem",
        "tls-private-key-file": "key.pem",
        "token-auth-file": "tokens",
        "authorization-mode": "RBAC",
        "service-account-issuer": "cluster",
        "service-account-key-file": "key.pem",
        "service-account-signing-key-file": "key.pem",
        "kubelet-preferred-address-types": "InternalIP",
        # No controller runs to lift a new node's taint, and the stand-in speaks only WebSocket.
        "disable-admission-plugins": "TaintNodesByCondition",
        "feature-gates": "TranslateStreamCloseWebsocketRequests=false",
    }
    server = [f"{programs}/kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())]
    with (
        daemon(folder, *etcd, is_ready=lambda _: (folder / "etcd:1").exists()),
        daemon(folder, *server, is_ready=lambda _: api.is_ready()),
    ):
        yield api


def _prepare_namespace(api: Api) -> None:
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})
    named = {"metadata": {"name": "default"}}
    api("POST", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", named)
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}"
    api("POST", f"{rbac}/roles", named | {"rules": RIGHTS})
    binding = {
        "roleRef": {"kind": "Role", "name": "default"},
        "subjects": [{"kind": "User", "name": "user"}],
    }
    api("POST", f"{rbac}/rolebindings", named | binding)


def _kubeconfig(folder: Path, api: Api, token: str) -> str:
    server = {"server": api.url, "certificate-authority": str(folder / "cert.pem")}
    config = {
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": server}],
        "users": [{"name": "it", "user": {"token": token}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    path = folder / f"kubeconfig-{token}"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))
    return str(path)


@contextlib.contextmanager
def provide(bulkhead: Bulkhead) -> Iterator[Kind]:
    with cluster(bulkhead) as it:
        yield Kind(
            sandbox={"kind": "kubernetes", **it.options},
            boxes=it.boxes,
            plant=it.plant,
            template=lambda root: f"docker://{it.node.add_image(root)}",
            unenforced=frozenset({"memory", "cpus", "disk"}),
        )
