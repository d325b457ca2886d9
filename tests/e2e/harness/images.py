"""Small root file systems and images, made from the host's programs, and a registry for them."""

import gzip
import hashlib
import io
import json
import platform
import re
import socket
import struct
import subprocess
import tarfile
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def entry(name: str, content: str | bytes = b"", **fields: Any) -> tuple[tarfile.TarInfo, bytes]:
    """A member of a tar. `fields` are those of TarInfo."""
    data = content.encode() if isinstance(content, str) else content
    info = tarfile.TarInfo(name)
    for field, value in {"size": len(data), "mode": 0o755, **fields}.items():
        setattr(info, field, value)
    return info, data


def symlink(name: str, target: str | Path) -> tuple[tarfile.TarInfo, bytes]:
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def folders(names: str) -> list[tuple[tarfile.TarInfo, bytes]]:
    return [entry(name, type=tarfile.DIRTYPE) for name in names.split()]


def tar(*entries: tuple[tarfile.TarInfo, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def busybox() -> list[tuple[tarfile.TarInfo, bytes]]:
    """A system whose shell has every command built in."""
    return [entry("bin/busybox", Path("/bin/busybox").read_bytes()), symlink("bin/sh", "busybox")]


def apt_system() -> list[tuple[tarfile.TarInfo, bytes]]:
    """The least in which this machine's apt and dpkg work. No package is installed."""
    programs = [f"/usr/bin/{name}" for name in ("apt-get", "dpkg", "dpkg-deb", "dpkg-split")]
    programs += [f"/usr/lib/apt/methods/{name}" for name in ("http", "store", "copy")]
    programs += ["/bin/tar"]
    linked = subprocess.run(["ldd", *programs], check=True, capture_output=True, text=True).stdout
    files = {*programs, *re.findall(r"(/\S+) \(0x", linked)}
    files |= {str(table) for table in Path("/usr/share/dpkg").glob("*table")}
    return [
        *busybox(),
        *(symlink(f"bin/{name}", "busybox") for name in ("rm", "diff")),
        *(symlink(f"sbin/{name}", "/bin/busybox") for name in ("ldconfig", "start-stop-daemon")),
        *(entry(file[1:], Path(file).read_bytes()) for file in sorted(files)),
        *folders("etc/apt/preferences.d etc/dpkg var/log/apt var/cache/apt var/lib/apt"),
        *folders("var/lib/dpkg/info var/lib/dpkg/updates"),
        entry("var/lib/dpkg/status"),
    ]


def write_layout(folder: Path, layers: list[bytes], **config: Any) -> None:
    """An OCI layout with one image, tagged v1. `config` has keys such as Env."""
    (folder / "blobs/sha256").mkdir(parents=True)

    def blob(kind: str, data: bytes) -> dict[str, Any]:
        digest = hashlib.sha256(data).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(data)
        media = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media, "digest": f"sha256:{digest}", "size": len(data)}

    machine = platform.machine()
    digests = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
    settings = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine),
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": digests},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": blob("config.v1+json", json.dumps(settings).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, 1)) for layer in layers],
    }
    listed = blob("manifest.v1+json", json.dumps(manifest).encode())
    listed["annotations"] = {"org.opencontainers.image.ref.name": "v1"}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [listed]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


class Registry(ThreadingHTTPServer):
    """A stand-in on the loopback, from which a layout can be pulled as `image`."""

    def __init__(self, layout: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Puller)
        self.layout = layout
        self.image = f"docker://127.0.0.1:{self.server_port}/team/app:v1"
        self.pulls = 0
        self.resets = 0  # So many of the next requests for a manifest get a reset connection.
        self.login: str | None = None  # "USER:PASSWORD", if it asks for one.
        self.proceed = threading.Event()  # While it is clear, a pull hangs.
        self.proceed.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_: Any) -> None:
        """A client tries TLS first, and may hang up."""

    def close(self) -> None:
        self.proceed.set()
        self.shutdown()
        self.server_close()


class _Puller(BaseHTTPRequestHandler):
    server: Registry

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        if self.rfile.peek(1)[:1] == b"G":  # type: ignore[attr-defined]
            super().handle()

    def do_GET(self) -> None:
        login = self.server.login
        if login and self.headers["Authorization"] != f"Basic {b64encode(login.encode()).decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.end_headers()
            return
        if self.server.resets and "/manifests/" in self.path:
            self.server.resets -= 1
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            return
        digest = re.sub("^/v2/team/app/(blobs|manifests)/", "", self.path)
        if self.path == "/v2/team/app/manifests/v1":
            self.server.pulls += 1
            self.server.proceed.wait()
            index = json.loads((self.server.layout / "index.json").read_text())
            digest = index["manifests"][0]["digest"]
        status, body = 404, b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "no such tag"}]}'
        if self.path == "/v2/":
            status, body = 200, b"{}"
        elif re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
            status = 200
            body = (self.server.layout / "blobs" / digest.replace(":", "/")).read_bytes()
        self.send_response(status)
        self.send_header("Content-Type", MANIFEST if status == 200 else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
