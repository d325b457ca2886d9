"""The routes of `bulkhead web`, as its administrator uses them."""

import base64
import hashlib
import http.client
import json
import os
import re
import ssl
import sys
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from harness import eventually
from harness.downloads import DOWNLOAD_PATIENCE, pypi_packages
from harness.pages import run_page
from harness.terminal import Terminal
from harness.web_api import Api, websockets

pytestmark = pytest.mark.timeout(DOWNLOAD_PATIENCE)

TEAM = """
    agents:
      echo: {run: [agentlink, serve, --, cat], description: Repeats}
      box: {}
      flaky: {run: [agentlink, serve, --, "false"], attempts: 1}
    boards: [plan]
    links: [box -> plan, {from: box, to: echo, approve: true}]
"""


@pytest.fixture
def team(bulkhead):
    return bulkhead.up(TEAM)


@pytest.fixture
def api(bulkhead, team):
    return Api.start(bulkhead).within(team.name)


def test_only_registered_topologies_start_each_with_its_own_inputs(bulkhead):
    file = bulkhead.topology("""
        params: {who: null}
        agents: {a: {env: {WHO: {param: who}}, secrets: [KEY]}}
    """)
    secrets = bulkhead.write("keys.env", "KEY=from-the-file")
    web = Api.start(
        bulkhead, "--topology", f"demo={file}", "--secrets", secrets, "--max-sessions", 2
    )
    assert web.get("/v1/topologies") == {"topologies": [{"name": "demo"}]}

    def start(status, **fields):
        return web.post("/v1/sessions", status, **{"topology": "demo", **fields})

    def inputs(name):
        argv = ["sh", "-c", "echo $WHO $KEY"]
        return web.within(name).post("/agents/a/exec", argv=argv)["out"]

    assert "--topology" in start(404, topology=str(file))["error"]["message"]
    assert "who" in start(400)["error"]["message"]
    assert "KYE" in start(400, params={"who": "x"}, secrets={"KYE": "x"})["error"]["message"]
    start(201, name="one", params={"who": "Ann"}, secrets={"KEY": "given-with-it"})
    start(409, name="one", params={"who": "Ann"})
    two = start(201, params={"who": "Bo"})["session"]["name"]
    assert [inputs("one"), inputs(two)] == ["Ann given-with-it\n", "Bo from-the-file\n"]
    assert "--max-sessions" in start(429, params={"who": "Cy"})["error"]["message"]

    web.within("one").post("/stop")
    assert web.within(two).request("DELETE", "").status == 200
    listed = web.get("/v1/sessions")["sessions"]
    assert [(session["name"], session["state"]) for session in listed] == [("one", "stopped")]
    assert "given-with-it" not in web.server.err
    web.server.process.terminate()
    web.server.wait(0)


def test_messages_boards_dead_letters_and_approvals(api, team):
    assert api.post("/ask", to="echo", body="hi ✓")["reply"]["body"] == "hi ✓"
    asked = api.post("/ask", to="echo", body_base64="/wA=", detach=True)["message"]
    assert api.get(f"/messages/{asked}/reply")["reply"]["body_base64"] == "/wA="
    unanswered = api.post("/ask", 504, to="box", timeout_ms=0)["error"]["request"]
    api.post(f"/messages/{unanswered}/cancel")
    assert api.get(f"/messages/{unanswered}")["ended"] == "cancelled"

    assert api.post("/recv") == {"messages": []}
    asking = team.start_agentlink("box", "ask", "operator", "may I?")
    (question,) = api.post("/recv", timeout_ms=60_000)["messages"]
    api.post(f"/messages/{question['id']}/reply", body="you may")
    assert asking.wait().out == "you may"
    note = team.agentlink("box", "send", "operator", "note").out.strip()
    assert api.post("/recv")["messages"][0]["body"] == "note"
    eventually(lambda: api.get(f"/messages/{note}")["state"] == "done")

    team.agentlink("box", "board", "set", "plan", "step", "one")
    assert api.get("/boards/plan")["entries"][0]["value"] == "one"

    doomed = api.post("/send", to="flaky")["message"]
    assert eventually(lambda: api.get("/dead")["letters"])[0]["id"] == doomed
    api.post(f"/dead/{doomed}/retry")
    eventually(lambda: api.get("/dead")["letters"])
    assert api.request("DELETE", f"/dead/{doomed}").status == 200
    assert api.get("/dead") == {"letters": []}

    for verdict, reason, code in [("approve", {}, 0), ("reject", {"reason": "too rude"}, None)]:
        asking = team.start_agentlink("box", "ask", "echo", "please")
        (held,) = eventually(lambda: api.get("/approvals")["messages"])
        api.post(f"/approvals/{held['id']}/{verdict}", **reason)
        finished = asking.wait(code)
        assert reason.get("reason", "please") in finished.out + finished.err
    assert api.post("/budget", messages=999)["budgets"][0]["limits"] == {"messages": 999}

    graph = api.get("/graph")
    assert {"name": "echo", "kind": "agent", "description": "Repeats"} in graph["nodes"]
    assert [(link["to"], link["approve"]) for link in graph["links"]] == [
        ("plan", False),
        ("echo", True),
    ]


def assert_is_only_saved(response):
    assert response.status == 200
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert response.headers["Content-Security-Policy"].startswith("sandbox;")
    assert re.fullmatch(
        r"attachment; filename\*=UTF-8''[\w%.~-]*", response.headers["Content-Disposition"]
    )


def test_artifacts_and_files_go_as_streams_and_never_as_pages(api, team):
    content = b"<script>alert(1)</script>" + os.urandom(3_000_000)
    ref = "sha256:" + hashlib.sha256(content).hexdigest()
    for body in (content, iter([content[:7], content[7:]])):  # With a length, and in chunks.
        assert api.request("POST", "/artifacts", body).json()["ref"] == ref
    fetched = api.request("GET", f"/artifacts/{ref}?name=a.html%0d%0aSet-Cookie:%20x=%22")
    assert_is_only_saved(fetched)
    assert fetched.body == content
    assert "Set-Cookie" not in fetched.headers

    api.post("/send", to="box", artifacts=[{"name": "<b>.html", "ref": ref}])
    team.sh(
        "box",
        """
        agentlink recv --into out
        mkdir out/sub; echo deep > out/sub/z; : > out/empty; ln -s /etc out/link
        agentlink send operator --attach out
        mkfifo pipe
        """,
    )
    listed = api.get("/agents/box/files", path="out")["entries"]
    assert [(entry["name"], entry["kind"]) for entry in listed] == [
        ("<b>.html", "file"),
        ("empty", "file"),
        ("link", "symlink"),
        ("sub", "folder"),
    ]
    fetched = api.request("GET", "/agents/box/file?path=out/%3Cb%3E.html")
    assert_is_only_saved(fetched)
    assert fetched.body == content
    assert api.request("GET", "/agents/box/file?path=out/empty").body == b""
    api.get("/agents/box/file", 400, path="pipe")
    api.get("/agents/box/file", 404, path=team.bulkhead.work / "team.yaml")

    tree = api.post("/recv")["messages"][0]["artifacts"][0]["ref"]
    entries = api.get(f"/artifacts/{tree}/entries")["entries"]
    assert [entry["path"] for entry in entries] == ["<b>.html", "empty", "link", "sub", "sub/z"]
    assert api.request("GET", f"/artifacts/{tree}?path=sub/z").body == b"deep\n"
    api.get(f"/artifacts/{tree}", 400)

    bytes_in = base64.b64encode(b"\xff").decode()
    ran = api.post("/agents/box/exec", argv=["sh", "-c", "cat; exit 3"], input_base64=bytes_in)
    assert (ran["exit_code"], ran["out_base64"]) == (3, bytes_in)
    api.post("/agents/box/exec", 413, argv=["head", "-c", "5000000", "/dev/zero"])


PREVIEWED = """
    import http.server, json
    from websockets.sync.server import serve
    import threading

    class Page(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(200)
            self.send_header("Set-Cookie", "own=1")
            self.send_header("Set-Cookie", "wide=1; Domain=localhost")
            self.end_headers()
            self.wfile.write(json.dumps({"body": body, **self.headers}).encode())

    with serve(lambda ws: ws.send(ws.recv().upper()), "127.0.0.1", 8001) as sockets:
        threading.Thread(target=sockets.serve_forever).start()
        pages = http.server.HTTPServer(("127.0.0.1", 8000), Page)
        print("serving", flush=True)
        pages.serve_forever()
"""


def test_a_preview_has_an_origin_and_a_key_of_its_own(bulkhead):
    bulkhead.write("server.py", PREVIEWED)
    library = os.path.dirname(websockets("version").__file__)
    site = {"run": "python3 server.py", "files": ["server.py", library]}
    team = bulkhead.up({"agents": {"site": site}})
    web = Api.start(bulkhead)
    api = web.within(team.name)
    eventually(lambda: "serving" in json.dumps(api.get("/logs")))
    browser = web.holding(None)

    def enter(port):
        link = urlsplit(api.post("/agents/site/previews", 201, port=port)["url"])
        entered = browser.request("GET", f"{link.path}?{link.query}", Host=link.netloc)
        assert (entered.status, entered.headers["Location"]) == (303, "/")
        return {"Host": link.netloc, "Cookie": entered.headers["Set-Cookie"].split(";")[0]}

    page, sockets, nothing = enter(8000), enter(8001), enter(8002)
    assert re.fullmatch(rf"\w{{32}}\.localhost:{web.port}", page["Host"])
    answer = browser.request(
        "POST", "/v1/x", "hi", Host=page["Host"], Cookie=f"{page['Cookie']}; a=b"
    )
    seen = answer.json()
    assert (seen["body"], seen["Host"], seen["Cookie"]) == ("hi", "localhost:8000", "a=b")
    assert answer.headers.get_all("Set-Cookie") == ["own=1"]

    assert web.request("GET", "/v1/sessions", Host=page["Host"]).status == 401
    assert browser.request("GET", "/", Host=page["Host"], Cookie=sockets["Cookie"]).status == 401
    assert browser.request("POST", "/", Origin=f"http://{sockets['Host']}", **page).status == 403
    assert web.request("GET", "/v1/sessions", Origin=f"http://{page['Host']}").status == 403
    assert browser.request("GET", "/", **nothing).status == 502

    line = browser.connect()
    line.connect()
    with websockets("sync.client").connect(
        f"ws://{sockets['Host']}/", sock=line.sock, additional_headers={"Cookie": sockets["Cookie"]}
    ) as socket:
        socket.send("reload")
        assert socket.recv(60) == "RELOAD"


def test_health_metrics_and_logs(bulkhead, team):
    web = Api.start(bulkhead)
    web.within(team.name).post("/send", to="box")
    assert web.holding(None).get("/v1/health", token=web.token)["ok"]
    lines = web.request("GET", "/metrics").body.decode().splitlines()
    assert f'bulkhead_messages_queued{{session="{team.name}",mailbox="box"}} 1' in lines
    assert 'bulkhead_sessions{state="running"} 1' in lines
    samples = [line.rpartition(" ")[0] for line in lines if not line.startswith("#")]
    assert len(samples) == len(set(samples))
    assert all(re.fullmatch(r'\w+(\{(\w+="[\w.-]+",?)+\})?', sample) for sample in samples)

    web.server.expect('"path":"/v1/health","status":200')
    web.server.process.terminate()
    logged = web.server.wait().err
    assert all({"at", "level", "message"} <= set(json.loads(line)) for line in logged.splitlines())
    assert web.token not in logged


def test_a_terminal_is_told_only_of_requests_that_failed(bulkhead):
    terminal = Terminal(bulkhead, "web", "--listen", "127.0.0.1:0")
    try:
        terminal.expect(b"?token=")
        line = http.client.HTTPConnection(re.search(r"//(\S+)/", terminal.screen.decode())[1])
        token = (bulkhead.home / "web-token").read_text().strip()
        for path in "/v1/health", "/v1/absent":  # One thread serves both, and logs them in turn.
            line.request("GET", f"{path}?token={token}")
            line.getresponse().read()
        line.close()
        terminal.expect(b'"path":"/v1/absent"')
        assert b"/v1/health" not in terminal.screen
    finally:
        terminal.hang_up()


def test_tls(bulkhead, team):
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    bulkhead.spawn("openssl", *make.split()).wait()
    assert "--tls-key" in bulkhead.run("web", "--tls-cert", "cert.pem", code=2).err
    plain = Api.start(bulkhead, "--tls-cert", "cert.pem", "--tls-key", "key.pem").within(team.name)
    assert plain.server.out.startswith("https://")
    api = replace(plain, tls=ssl.create_default_context(cafile=bulkhead.work / "cert.pem"))
    long = "x" * 900_000
    assert api.post("/ask", to="echo", body=long)["reply"]["body"] == long
    socket = api.socket()
    assert socket.call("ask", to="echo", body=long)["reply"]["body"] == long
    socket.connection.close()
    with pytest.raises((OSError, http.client.HTTPException)):
        plain.get("")


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--listen", "8080"], "HOST:PORT"),
        (["--allow-origin", "https://example.org/page"], "no path"),
        (["--topology", "missing.yaml"], "missing.yaml"),
        (["--token-file", "short"], "20 or more"),
        (["--max-request", "much"], "--max-request"),
    ],
)
def test_a_bad_option_is_named(bulkhead, args, said):
    bulkhead.write("short", "secret")
    assert said in bulkhead.run("web", *args, code=2).err


def test_the_description_has_every_route_and_no_other(bulkhead):
    web = Api.start(bulkhead)
    described = web.described_paths()
    assert sum(map(len, described.values())) >= 42
    for path, methods in described.items():
        allowed = web.request("PATCH", re.sub("[{}]", "", path)).headers["Allow"]
        assert allowed.lower().split(", ") == list(methods), path


def run_schemathesis(bulkhead, team, *options):
    web = Api.start(bulkhead, "--topology", bulkhead.work / "team.yaml", "--max-sessions", 4)
    api = web.within(team.name)
    ref = api.request("POST", "/artifacts", b"data").json()["ref"]
    asked = api.post("/ask", to="echo", body="hi", artifacts=[{"name": "a", "ref": ref}])["message"]
    web.post("/v1/sessions", 201, topology="team", name="spare")
    # Real names, so that it sees answers as well as refusals; and no long waits.
    bulkhead.write(
        "schemathesis.toml",
        f"""
        [parameters]
        "path.session" = "{team.name}"
        "path.agent" = "box"
        "path.board" = "plan"
        "path.message" = "{asked}"
        "path.ref" = "{ref}"
        "query.follow" = "false"
        "body.timeout_ms" = 1
        "body.to" = "echo"
        "body.topology" = "team"
        [[operations]]
        include-operation-id = ["restart", "pause", "budget_set", "down", "rm"]
        parameters = {{ "path.session" = "spare" }}
        [checks.not_a_server_error]
        expected-statuses = ["2xx", "4xx", "504"]
        """,
    )
    bulkhead.write("openapi.yaml", web.request("GET", "/v1/openapi.yaml").body)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_schema_conformance,unsupported_method"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as s; s()", "run"]
    command += ["openapi.yaml", "--url", f"http://127.0.0.1:{web.port}", "--checks", checks]
    command += ["--header", f"Authorization: Bearer {web.token}", "--generation-deterministic"]
    command += ["--suppress-health-check", "all", "--request-timeout", "60", *options]
    env = {"PYTHONPATH": str(pypi_packages("schemathesis==4.32.5"))}
    print(bulkhead.spawn(*command, env=env).wait(timeout=600).out)


def test_schemathesis_finds_the_routes_as_described(bulkhead, team):
    run_schemathesis(bulkhead, team, "--phases", "fuzzing", "--max-examples", "3")


@pytest.mark.slow
def test_schemathesis_at_length(bulkhead, team):
    run_schemathesis(bulkhead, team, "--phases", "coverage,fuzzing", "--max-examples", "50")


def test_the_benchmark_leaves_nothing_of_its_visitors(bulkhead):
    bench = bulkhead.spawn(bulkhead.bin / "bulkhead-bench", "visitors", "--count", 4, "--json")
    assert bench.wait(timeout=150).json()["visitors"] == 4
    assert not list((bulkhead.root / "tmp").iterdir())


def test_the_page_runs(bulkhead):
    web = Api.start(bulkhead, "--topology", bulkhead.write("demo.yaml", ""))
    run_page(bulkhead, "docs/reference/web-api.md", {"WEB": f"http://127.0.0.1:{web.port}"})
