"""What `bulkhead web` refuses, and what a session's token shows."""

import json
import re
import signal
import socket

import pytest

from harness import eventually
from harness.downloads import DOWNLOAD_PATIENCE
from harness.web_api import Api, websockets

pytestmark = pytest.mark.timeout(DOWNLOAD_PATIENCE)

TEAM = """
    agents:
      front: {run: "echo hello from front; exec agentlink serve -- cat"}
      hidden: {run: "echo classified; exec sleep infinity"}
    links: [hidden -> front]
"""
GRANTS = ["exec", "files", "trace", "approvals", "preview", "upload"]


def every_route(web, session):
    values = {"session": session, "agent": "front", "board": "plan", "message": "m1-1"}
    values["ref"] = "sha256:" + "0" * 64
    return [
        (method.upper(), path.format(**values))
        for path, methods in web.described_paths().items()
        for method in methods
    ]


def test_nothing_answers_without_a_token(bulkhead):
    team = bulkhead.up(TEAM)
    web = Api.start(bulkhead)
    api = web.within(team.name)
    minted, expired = api.visitor().token, api.visitor(ttl_ms=1)
    eventually(lambda: expired.request("GET", "").status == 401)
    claims, signature = minted.split(".")
    altered = claims.replace(team.name.encode().hex(), team.name.upper().encode().hex())
    pages = [("GET", "/"), ("GET", "/index.html"), ("GET", "/missing"), ("OPTIONS", "/v1/sessions")]
    for token in (None, web.token[:-1], expired.token, f"{altered}.{signature}"):
        for method, path in every_route(web, team.name) + pages:
            assert web.holding(token).request(method, path).status == 401, (method, path)
    with pytest.raises(websockets("exceptions").InvalidStatus, match="401"):
        api.holding("").socket()

    # The link's cookie opens the dashboard's files, and nothing else.
    browser = web.holding(None)
    page = browser.request("GET", f"/?token={web.token}")
    assert "script-src 'self';" in page.headers["Content-Security-Policy"]
    cookie = page.headers["Set-Cookie"].split(";")[0]
    assert web.token not in cookie
    assert browser.request("GET", "/", Cookie=cookie).body == page.body
    assert browser.request("GET", "/v1/sessions", Cookie=cookie).status == 401
    assert web.holding(cookie.split("=")[1]).request("GET", "/v1/sessions").status == 401
    assert (bulkhead.home / "web-token").stat().st_mode & 0o777 == 0o600


def test_host_and_origin_are_checked(bulkhead):
    team = bulkhead.up("agents: {a: {}}")
    web = Api.start(bulkhead, "--host", "team.test", "--allow-origin", "http://site.test:*")

    def status(**headers):
        return web.request("GET", "/v1/health", **headers).status

    assert [status(Host=host) for host in ("team.test:1", "localhost", "[::1]:2")] == [200] * 3
    assert [status(Host=host) for host in ("other.test", "localhost.test", "a b")] == [
        403,
        403,
        400,
    ]
    assert status(Origin=f"http://127.0.0.1:{web.port}") == 200
    for origin in ("null", "http://127.0.0.1:1", "http://site.test.org", "https://site.test"):
        assert status(Origin=origin) == 403
    with pytest.raises(websockets("exceptions").InvalidStatus, match="403"):
        web.within(team.name).socket(origin="http://other.test")
    asked = web.holding(None).request("OPTIONS", "/v1/sessions", Origin="http://site.test:81")
    assert (asked.status, asked.body) == (204, b"")
    assert asked.headers["Access-Control-Allow-Origin"] == "http://site.test:81"


def test_a_token_shows_nothing_of_another_session(bulkhead):
    mine, other = bulkhead.up(TEAM, "--name", "visit1"), bulkhead.up(TEAM, "--name", "visit2")
    web = Api.start(bulkhead)
    visitor = web.within(mine.name).visitor(send_to=["front"], see=["front"], grants=GRANTS)
    roaming = web.holding(visitor.token)
    for present, absent in zip(
        every_route(web, other.name), every_route(web, "visit3"), strict=True
    ):
        answer = roaming.request(*present)
        assert (answer.status, answer.body) == (403, roaming.request(*absent).body), present
    line = visitor.socket()
    assert not line.next(line.start("ps", session=other.name))["ok"]

    theirs = web.within(other.name).request("POST", "/artifacts", b"theirs").json()
    visitor.get(f"/artifacts/{theirs['ref']}", 403, ticket=theirs["ticket"])

    # Nor of a later one that takes its name; and the broker's hint at a like name is kept back.
    mine.run("rm")
    assert line.close_code() == 4404
    assert "visit2" not in json.dumps(visitor.get("", 404))
    bulkhead.up(TEAM, "--name", "visit1")
    visitor.get("", 404)


def test_no_socket_or_ticket_passes_to_a_namesake(bulkhead):
    first = bulkhead.up(TEAM, "--name", "visit")
    api = Api.start(bulkhead).within("visit")
    line = api.visitor(send_to=["front"]).socket()
    line.call("ask", to="front", body="mine")

    # The server misses the removal, and the next broker has never heard of its socket.
    api.server.process.send_signal(signal.SIGSTOP)
    try:
        bulkhead.kill_broker()
        first.run("rm")
        second = bulkhead.up(TEAM, "--name", "visit")
        line.start("send", to="front", body="for the first")
    finally:
        api.server.process.send_signal(signal.SIGCONT)
    assert line.close_code() == 4404
    assert "for the first" not in second.run("trace").out

    # Under one broker, each session counts its ids from the same start.
    old = api.post("/ask", to="front", body="mine")
    second.run("rm")
    bulkhead.up(TEAM, "--name", "visit")
    new = api.post("/ask", to="front", body="private")
    assert new["message"] == old["message"]
    visitor = api.visitor()
    visitor.get(f"/messages/{new['message']}/reply", 403, ticket=old["ticket"])
    assert visitor.get(f"/messages/{new['message']}/reply", ticket=new["ticket"])["reply"]["ok"]


def test_a_token_does_only_what_it_names(bulkhead):
    team = bulkhead.up(TEAM)
    web = Api.start(bulkhead)
    api = web.within(team.name)
    assert "front" in api.post("/tokens", 400, see=["frnot"])["error"]["message"]
    visitor = api.visitor(send_to=["front"], see=["front"])
    eventually(lambda: len({piece["agent"] for piece in api.get("/logs")["output"]}) == 2)

    shown = [visitor.get(""), visitor.get("/logs"), visitor.get("/logs", cursor="end")]
    assert "hello from front" in json.dumps(shown)
    assert not re.search("hidden|classified|pid", json.dumps(shown))
    visitor.get("/logs", 403, agent="hidden")
    visitor.post("/send", 403, to="hidden")
    allowed = re.compile(rf"/{team.name}(/logs|/send|/ask|/socket)?$")
    for method, path in every_route(web, team.name):
        if method == "DELETE" or not allowed.search(path):
            answer = visitor.request(method, path.removeprefix(api.base))
            assert answer.status in ((403,) if path.startswith(api.base) else (404,)), path

    # Another's request to the same agent stays private, though its id and key are easy to guess.
    private = api.post("/ask", to="front", body="private", key="k")["message"]
    own = visitor.post("/ask", to="front", body="own", key="k")
    assert own["reply"]["body"] == "own"
    visitor.get(f"/messages/{private}/reply", 403, ticket=own["ticket"])
    assert visitor.get(f"/messages/{own['message']}/reply", ticket=own["ticket"])["reply"]["ok"]

    # So does an artifact, until an agent that the token sees sends it.
    ref = team.sh("hidden", "echo dossier > f; agentlink put f").out.strip()
    team.agentlink("hidden", "send", "operator", "--attach", ref)
    visitor.post("/recv", 403, **{"from": "hidden"})
    visitor.post("/send", 403, to="front", artifacts=[{"name": "f", "ref": ref}])
    visitor.get(f"/artifacts/{ref}", 403)
    ticket = api.post("/tokens", 201, artifacts=[ref])["tickets"][ref]
    assert visitor.request("GET", f"/artifacts/{ref}?ticket={ticket}").body == b"dossier\n"
    api.post("/tokens", 400, artifacts=["m1-1"])  # That would be a message's ticket.
    assert api.visitor().get("/logs")["output"] == []
    team.sh("front", "echo public > f; agentlink send operator --attach f")
    (mail,) = visitor.post("/recv", max=9, **{"from": "front"})["messages"]
    (given,) = mail["artifacts"]
    fetched = visitor.request("GET", f"/artifacts/{given['ref']}?ticket={given['ticket']}")
    assert fetched.body == b"public\n"
    visitor.post("/send", to="front", artifacts=[given])

    trusted = api.visitor(see=["front"], grants=GRANTS)
    assert trusted.post("/agents/front/exec", argv=["cat", "f"])["out"] == "public\n"
    assert trusted.request("GET", "/agents/front/file?path=f").body == b"public\n"
    assert trusted.request("POST", "/artifacts", b"").status == 201
    assert trusted.get("/events")["events"]
    assert trusted.get("/approvals") == {"messages": []}
    trusted.post("/agents/front/previews", 201, port=80)
    trusted.post("/agents/hidden/exec", 403, argv=["true"])
    trusted.get("/agents/hidden/files", 403)
    trusted.post("/agents/hidden/previews", 403, port=80)
    trusted.post("/tokens", 403)


def test_requests_and_connections_have_caps(bulkhead):
    team = bulkhead.up("agents: {a: {}}")
    api = Api.start(bulkhead, "--max-request", "4KiB", "--max-upload", "8KiB").within(team.name)
    assert "--max-request" in api.post("/send", 413, to="a", body="x" * 5000)["error"]["message"]
    for body in (bytes(9000), iter([bytes(5000)] * 2)):
        assert b"--max-upload" in api.request("POST", "/artifacts", body).body
    for body in (b"{", b"[]", b'{"to": 1}', b'{"to": "a", "bdoy": 1}', b'{"to": "\xff"}'):
        assert api.request("POST", "/send", body).status == 400
    assert api.request("POST", "/send", b"[" * 4000).status == 413
    assert api.request("GET", "", Long="x" * 70_000).status == 413
    line = api.socket()
    line.start("send", to="a", body="x" * 5000)
    assert line.close_code() == 1009
    assert team.agent("a")["mail"] == 0

    visitor = api.visitor()
    lines = [visitor.socket() for _ in range(32)]
    visitor.get("", 429)
    for line in lines[:2]:
        for _ in range(63):
            line.start("logs", follow=True)
        line.call("ps")
    for _ in range(2):
        lines[2].start("logs", follow=True)
    assert lines[2].next(lines[2].start("ps"))["error"]["code"] == "full"
    for line in lines:
        line.connection.close()

    small = Api.start(bulkhead, "--max-connections", 1).within(team.name)
    line = small.socket()
    with socket.create_connection(("127.0.0.1", small.port)) as second:
        assert b"--max-connections" in second.makefile("rb").read()
    line.connection.close()
