#!/usr/bin/env python3
"""A site on which each visitor gets a team. Usage: server.py [PORT]"""

import contextlib
import json
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def call(path: str, **body: Any) -> Any:
    """Calls `bulkhead web` with the administrator's token, which never leaves this server."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    request = urllib.request.Request(api + path, json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(200, "text/html; charset=utf-8", (HERE / "index.html").read_bytes())

    def do_POST(self) -> None:
        """A real site signs its visitor in first, since each call starts sandboxes."""
        try:
            # The session is removed 3 seconds after the visitor's WebSocket closes.
            name = call("/v1/sessions", topology="site", linger_ms=3000)["session"]["name"]
            rights = {"send_to": ["editor"], "see": ["editor", "counter", "ranker"]}
            minted = call(f"/v1/sessions/{name}/tokens", **rights, ttl_ms=900_000)["token"]
        except urllib.error.HTTPError as refusal:
            return self.answer(refusal.code, "application/json", refusal.read())
        socket = f"ws{api.removeprefix('http')}/v1/sessions/{name}/socket?token={minted}"
        self.answer(201, "application/json", json.dumps({"socket": socket}).encode())

    def answer(self, status: int, kind: str, content: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(content)


site = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Site)
origin = f"http://127.0.0.1:{site.server_port}"
options = ["--listen=127.0.0.1:0", f"--topology={HERE / 'site.yaml'}", f"--allow-origin={origin}"]
signal.signal(signal.SIGTERM, signal.default_int_handler)
with subprocess.Popen(["bulkhead", "web", *options], stdout=subprocess.PIPE, text=True) as web:
    link = (web.stdout and web.stdout.readline().strip()) or sys.exit("bulkhead web did not start")
    api, _, token = link.partition("/?token=")
    with contextlib.suppress(KeyboardInterrupt):
        print(f"The site:      {origin}\nThe dashboard: {link}", flush=True)
        site.serve_forever()
    web.terminate()
