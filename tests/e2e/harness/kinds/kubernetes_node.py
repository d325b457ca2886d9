"""A stand-in for a kubelet. It runs pods under bubblewrap, and serves exec to the API server."""

import base64
import contextlib
import hashlib
import json
import os
import re
import signal
import ssl
import struct
import subprocess
import threading
import urllib.error
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import parse_qs, urlsplit

from harness.kinds.daemons import SYSTEM_PATH, output
from harness.waiting import eventually

TOKEN = "admin"
NAMESPACE = "agents"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
POLICIES = f"/apis/networking.k8s.io/v1/namespaces/{NAMESPACE}/networkpolicies"
UID = 54319
IMAGE_ENV = {"PATH": SYSTEM_PATH, "FROM_IMAGE": "yes"}

Object = dict[str, Any]


@dataclass(frozen=True)
class Api:
    url: str
    tls: ssl.SSLContext

    def __call__(self, method: str, path: str, body: Object | None = None) -> Any:
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": form}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        direct = urllib.request.ProxyHandler({})
        opener = urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=self.tls))
        with opener.open(request) as response:
            content = response.read()
        return json.loads(content) if content.startswith(b"{") else content

    def is_ready(self) -> bool:
        with contextlib.suppress(OSError):
            return bool(self("GET", "/readyz"))
        return False


@dataclass(frozen=True)
class _Container:
    bwrap: subprocess.Popen[bytes]
    pid: int

    def enter(self, *command: str) -> list[str]:
        target = ["--target", str(self.pid), "--all", "--root", "--wd"]
        user = ["setpriv", "--no-new-privs", "nsenter", *target, "--setuid=1000", "--setgid=1000"]
        return [*user, *command]

    def kill(self) -> None:
        if self.bwrap.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self.bwrap.wait()


class Node(ThreadingHTTPServer):
    def __init__(self, api: Api, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Exec)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.enforces_policies = True  # Otherwise a pod can reach its name server.
        self.containers: dict[str, _Container] = {}
        self._api, self._folder = api, folder
        self._images: dict[str, Path] = {}
        self._name_servers: list[subprocess.Popen[bytes]] = []
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep_pods)

        room = {"cpu": "64", "memory": "64Gi", "pods": "100", "ephemeral-storage": "100Gi"}
        status = {
            "capacity": room,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server_port}},
        }
        metadata = {"name": "node", "labels": {"pool": "agents"}}
        api("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        self._keeper.start()

    def add_image(self, root: Path) -> str:
        name = f"registry.invalid/image-{len(self._images)}:v1"
        copy = self._folder / f"image-{len(self._images)}"
        output("cp", "-a", root, copy)
        for path in ("proc", "dev", "etc", "tmp", "workspace", "home/agent", "run/bulkhead"):
            (copy / path).mkdir(parents=True, exist_ok=True)
        (copy / "etc/resolv.conf").write_text("search cluster.invalid\nnameserver 127.0.0.1\n")
        output("chmod", "-R", "a+rX", copy)
        self._images[name] = copy
        return name

    def handle_error(self, *_: Any) -> None:
        """A client may hang up."""

    def server_close(self) -> None:
        self._closing.set()
        self._keeper.join()
        self.shutdown()
        super().server_close()

    def _keep_pods(self) -> None:
        try:
            while not self._closing.wait(0.1):
                for pod in self._api("GET", f"{PODS}?fieldSelector=spec.nodeName=node")["items"]:
                    with contextlib.suppress(urllib.error.HTTPError):  # It was deleted meanwhile.
                        self._keep(pod)
        finally:
            for container in self.containers.values():
                container.kill()
            for server in self._name_servers:
                server.kill()
                server.wait()

    def _keep(self, pod: Object) -> None:
        name, phase = pod["metadata"]["name"], pod["status"]["phase"]
        container = self.containers.get(name)
        status: Object = {}
        if "deletionTimestamp" in pod["metadata"]:
            if container:
                self.containers.pop(name).kill()
            self._api("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
        elif container:
            if phase == "Running" and container.bwrap.poll() is not None:
                status = {"phase": "Failed" if container.bwrap.returncode else "Succeeded"}
        elif (image := pod["spec"]["containers"][0]["image"]) in self._images:
            self.containers[name] = self._start(pod, self._images[image])
            status = {"phase": "Running"}
        else:
            waiting = {"reason": "ImagePullBackOff", "message": f"Back-off pulling image {image}"}
            status = {"containerStatuses": [{"name": "agent", "state": {"waiting": waiting}}]}
        if status:
            self._api("PATCH", f"{PODS}/{name}/status", {"status": status})

    def _start(self, pod: Object, root: Path) -> _Container:
        spec, (container,) = pod["spec"], pod["spec"]["containers"]
        user = str(spec["securityContext"]["runAsUser"])
        words = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", "bwrap"]
        words += ["--unshare-all", "--as-pid-1", "--die-with-parent", "--uid", user, "--gid", user]
        words += ["--hostname", spec["hostname"], "--ro-bind", str(root), "/"]
        words += ["--proc", "/proc", "--dev", "/dev", "--chdir", container["workingDir"]]
        for mount in container["volumeMounts"]:
            volume = self._folder / pod["metadata"]["uid"] / mount["name"]
            volume.mkdir(parents=True)
            os.chown(volume, UID, UID)
            words += ["--bind", str(volume), mount["mountPath"]]
        command = [re.sub(r"\$\$", "$", word) for word in container["command"]]
        reader, writer = os.pipe()
        argv = [*words, "--info-fd", str(writer), *command]
        bwrap = subprocess.Popen(argv, env=IMAGE_ENV, pass_fds=[writer], stdin=subprocess.DEVNULL)
        os.close(writer)
        with open(reader, "rb") as info:
            started = _Container(bwrap, json.load(info)["child-pid"])
        process = Path(f"/proc/{started.pid}")
        eventually(lambda: (process / "comm").read_text() != "bwrap\n", "the container to start")
        if not (self.enforces_policies and self._is_closed(pod)):
            listen = ["busybox", "nc", "-ll", "-p", "53", "-e", "true"]
            self._name_servers.append(
                subprocess.Popen(["nsenter", f"--net={process}/ns/net", *listen])
            )
            tables = [process / "net" / table for table in ("tcp", "tcp6")]
            eventually(lambda: any(":0035" in t.read_text() for t in tables if t.exists()))
        return started

    def _is_closed(self, pod: Object) -> bool:
        return any(
            spec["podSelector"].get("matchLabels", {}).items() <= pod["metadata"]["labels"].items()
            for spec in (policy["spec"] for policy in self._api("GET", POLICIES)["items"])
            if "Egress" in spec["policyTypes"]
        )


class _Exec(BaseHTTPRequestHandler):
    """v5.channel.k8s.io: a message's first byte is 0 stdin, 1 stdout, 2 stderr, 3 the outcome."""

    server: Node
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        self.close_connection = True
        url = urlsplit(self.path)
        container = self.server.containers.get(url.path.split("/")[3])
        if container is None or container.bwrap.poll() is not None:
            return self.send_error(500, "container not found")
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", accept)
        self.send_header("Sec-WebSocket-Protocol", "v5.channel.k8s.io")
        self.end_headers()

        self._sending = threading.Lock()
        argv, pipe = container.enter(*parse_qs(url.query)["command"]), subprocess.PIPE
        process = subprocess.Popen(argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=IMAGE_ENV)
        reporter = threading.Thread(target=self._report, args=(process,), daemon=True)
        reporter.start()
        with cast(IO[bytes], process.stdin) as stdin, contextlib.suppress(OSError, struct.error):
            self._receive(stdin)
        reporter.join()

    def _receive(self, stdin: IO[bytes]) -> None:
        message = b""
        while True:
            first, second = struct.unpack("BB", self.rfile.read(2))
            size = second & 0x7F
            if size >= 126:
                size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
            mask, data = self.rfile.read(4), self.rfile.read(size)
            if len(data) < size or first & 0xF == 8:
                return
            key = int.from_bytes((mask * (size // 4 + 1))[:size], "big")
            data = (int.from_bytes(data, "big") ^ key).to_bytes(size, "big")
            if first & 0xF == 9:
                self._send(10, data)
                continue
            message += data
            if first & 0x80:
                if message == b"\xff\x00":
                    stdin.close()
                elif message[:1] == b"\x00":
                    with contextlib.suppress(BrokenPipeError):
                        stdin.write(message[1:])
                message = b""

    def _report(self, process: subprocess.Popen[bytes]) -> None:
        def forward(channel: bytes, source: IO[bytes]) -> None:
            with source:
                while data := source.read(32768):
                    self._send(2, channel + data)

        errors = threading.Thread(target=forward, args=(b"\x02", process.stderr))
        errors.start()
        forward(b"\x01", cast(IO[bytes], process.stdout))
        errors.join()
        outcome: Object = {"status": "Success"}
        if code := process.wait():
            details = {"causes": [{"reason": "ExitCode", "message": str(code % 256)}]}
            outcome = {"status": "Failure", "reason": "NonZeroExitCode", "details": details}
        self._send(2, b"\x03" + json.dumps(outcome).encode())
        self._send(8, struct.pack(">H", 1000))

    def _send(self, opcode: int, data: bytes) -> None:
        size = bytes([len(data)]) if len(data) < 126 else struct.pack(">BH", 126, len(data))
        with self._sending, contextlib.suppress(OSError, ValueError):
            self.wfile.write(bytes([0x80 | opcode]) + size + data)
