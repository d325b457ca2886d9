"""Services, through real sandboxes, against servers on the host's loopback.

NO_PROXY holds 127.0.0.1, so the servers behind the proxy are on 127.0.0.2 and 127.0.0.3. The only
names are under localhost, which the broker never looks up.
"""

import io
import json
import subprocess
import tarfile
import zipfile

import pytest

from harness import eventually
from harness.origins import Origin, make_certificate, postgres

KEY = "sk-marked-0123456789abcdef"
CURL = "curl -sS --cacert cert.pem"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A file, a git repository, a Python index and an npm tarball."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "hello").write_text("hello\n")
    script = """git init -q . && git add hello && git -c user.name=t -c user.email=t@t commit -qm t
        git clone -q --bare . repo.git && git -C repo.git update-server-info"""
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, env={"PATH": "/usr/bin:/bin"})

    (folder / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('hello')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")

    with tarfile.open(folder / "tiny.tgz", "w:gz") as tarball:
        manifest = json.dumps({"name": "tiny", "version": "1.0.0"})
        for name, text in {"package.json": manifest, "index.js": "console.log('hello')"}.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            tarball.addfile(entry, io.BytesIO(text.encode()))
    return folder


@pytest.fixture
def serve(bulkhead, site, certificate):
    """Starts servers, whose certificate the broker trusts."""
    bulkhead.env["SSL_CERT_FILE"] = str(bulkhead.write("cert.pem", certificate.read_text()))
    bulkhead.env["MODEL_KEY"] = KEY
    started = []

    def start(host, tls=True):
        started.append(Origin(host, site, certificate if tls else None))
        return started[-1]

    yield start
    for origin in started:
        origin.close()


def team(services, *links):
    """`a` is linked to every service, and `b` to none."""
    return {
        "agents": {"a": {"files": ["cert.pem"]}, "b": {"files": ["cert.pem"]}},
        "services": services,
        "links": [f"a -> {name}" for name in services] + list(links),
    }


def model(origin, host="localhost"):
    return {
        "url": f"https://{host}:{origin.server_port}/v1",
        "url_env": "URL",
        "key_env": "API_KEY",
        "headers": {"authorization": {"secret": "MODEL_KEY", "prefix": "Bearer "}},
    }


def events(session, kind):
    """Waits for one."""

    def find():
        return [e for e in session.run("trace", "--json").json_lines() if e["event"] == kind]

    return eventually(find, f"the event {kind}")


CLIENTS = {
    "curl": CURL + " -f {}/hello",
    "git": "GIT_SSL_CAINFO=cert.pem git clone -q {}/repo.git; cat repo/hello",
    "pip": """/usr/bin/python3 -m pip -q --disable-pip-version-check --cert cert.pem --retries 0 \
        install --target lib --index-url {}/simple tiny; /usr/bin/python3 lib/tiny.py""",
    "npm": """npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 \
        --cafile cert.pem --registry {} tiny >&2; node node_modules/tiny""",
}


@pytest.mark.parametrize(
    ("client", "tls"), [("curl", False), ("npm", False), *((client, True) for client in CLIENTS)]
)
def test_a_client_reaches_the_declared_host_and_no_other(bulkhead, serve, site, client, tls):
    declared, undeclared = serve("127.0.0.2", tls), serve("127.0.0.3", tls)
    release = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"{declared.url}/tiny.tgz"}}
    package = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    (site / "tiny").write_text(json.dumps(package))
    session = bulkhead.up(team({"web": {"hosts": [declared.endpoint]}}))

    assert session.sh("a", CLIENTS[client].format(undeclared.url), code=None).code != 0
    assert session.sh("a", CLIENTS[client].format(declared.url)).out == "hello\n"
    assert undeclared.connections == 0
    assert {event["to"] for event in events(session, "denied")} == {undeclared.endpoint}
    assert {event["to"] for event in events(session, "connected")} == {"web"}


@pytest.mark.each_user
def test_a_denial_names_the_missing_link_and_the_proxy_cannot_be_avoided(bulkhead, serve):
    origin = serve("127.0.0.2", tls=False)
    session = bulkhead.up(team({"web": {"hosts": [origin.endpoint]}}))
    assert "add `b -> web`" in session.sh("b", f"{CURL} {origin.url}/hello?token=marked").out
    session.sh("a", f"{CURL} --noproxy '*' {origin.url}/hello", code=7)
    assert origin.connections == 0

    assert session.sh("a", f"{CURL} {origin.url}/hello?token=marked").out == "hello\n"
    assert events(session, "disconnected")[0]["bytes_in"] > len("hello\n")
    trace = session.run("trace").out
    assert "b -> web  denied: no link from b to web" in trace
    assert f"a -> web  connected to {origin.endpoint}" in trace
    assert f"a -> web  disconnected from {origin.endpoint}" in trace
    assert "marked" not in session.run("trace", "--json").out


def test_an_agent_that_calls_a_model_without_a_link_is_told_which(bulkhead, serve):
    origin = serve("127.0.0.2")
    session = bulkhead.up(team({"model": model(origin, "127.0.0.2")}))
    assert "add `b -> model`" in session.sh("b", f"{CURL} -v {origin.url}/v1", code=56).err
    assert events(session, "denied")[0]["to"] == "model"
    assert origin.connections == 0


def test_a_name_reaches_loopback_only_if_its_service_declares_it(bulkhead, serve):
    port = serve("127.0.0.1", tls=False).server_port
    services = {
        "open": {"hosts": [f"*.open.localhost:{port}"], "addresses": ["127.0.0.0/8"]},
        "shut": {"hosts": [f"*.shut.localhost:{port}"]},
        "literal": {"hosts": [f"127.0.0.1:{port}"]},
    }
    session = bulkhead.up(team(services))

    def fetch(host):
        return session.sh("a", f"no_proxy= NO_PROXY= {CURL} http://{host}:{port}/hello").out

    assert fetch("x.open.localhost") == "hello\n"
    assert "no service has" in fetch("open.localhost")
    assert "loopback address 127.0.0.1" in fetch("x.shut.localhost")
    assert session.sh("a", f"{CURL} http://127.0.0.1:{port}/hello").out == "hello\n"


def test_psql_reaches_a_tcp_service_only_over_a_link(bulkhead, serve):
    with postgres() as port:
        session = bulkhead.up(team({"db": {"tcp": f"127.0.0.1:{port}"}}))
        query = f"psql -h localhost -p {port} -U test -d postgres -Atc 'select 6 * 7'"
        assert session.sh("a", query).out == "42\n"
        assert "refused" in session.sh("b", query, code=2).err
        assert events(session, "disconnected")[0]["to"] == "db"


def test_a_url_service_gets_the_key_and_the_sandbox_never_does(bulkhead, serve):
    origin, elsewhere = serve("127.0.0.1"), serve("127.0.0.2")
    session = bulkhead.up(team({"model": model(origin), "web": {"hosts": [elsewhere.endpoint]}}))
    echoed = session.sh("a", f'{CURL} -i -H "Authorization: Bearer $API_KEY" $URL/refuse | tee got')
    assert origin.requests[0][1].get_all("Authorization") == [f"Bearer {KEY}"]
    assert origin.requests[0][1]["Host"] == f"localhost:{origin.server_port}"
    assert echoed.out.count("Bearer " + "*" * len(KEY)) == 2

    assert session.sh("a", f'{CURL} -L "$URL/redirect?{elsewhere.url}/hello"').out == "hello\n"
    assert [headers["Authorization"] for _, headers in elsewhere.requests] == [None]
    assert "under /v1" in session.sh("a", f"{CURL} --path-as-is $URL/../hello").out

    everything = """cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true
        find / \\( -path /usr -o -path /proc -o -path /dev \\) -prune \
            -o -type f -exec cat {} + || :"""
    found = session.sh("a", everything).out
    assert "API_KEY=" in found
    assert "bad key" in found
    assert KEY not in found
    assert KEY not in session.run("trace", "--json").out + bulkhead.broker_log()


WEBSOCKET_CLIENT = """if True:
    import os, socket, urllib.parse
    url = urllib.parse.urlsplit(os.environ["URL"])
    stream = socket.create_connection((url.hostname, url.port)).makefile("rwb", 0)
    stream.write(f"GET {url.path}/socket HTTP/1.1\\r\\nHost: {url.netloc}\\r\\n".encode()
                 + b"Connection: Upgrade\\r\\nUpgrade: websocket\\r\\n"
                 + b"Sec-WebSocket-Version: 13\\r\\n"
                 + b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\\r\\n\\r\\n")
    status, *_ = iter(stream.readline, b"\\r\\n")
    stream.write(b"\\x81\\x84\\0\\0\\0\\0ping")
    print(status.split()[1].decode(), stream.read()[2:].decode())"""


def test_a_url_service_streams_events_uploads_and_websockets(bulkhead, serve):
    origin = serve("127.0.0.1")
    session = bulkhead.up(team({"model": model(origin)}))
    stream = session.start_sh("a", f"{CURL} -N $URL/events")
    stream.expect("data: first")
    origin.proceed.set()
    assert stream.wait().out == "data: first\n\ndata: last\n\n"

    upload = f"head -c 8M /dev/urandom >big; sha256sum <big; {CURL} -X POST -T - $URL/sum <big"
    sent, _, received = session.sh("a", upload).out.split()
    assert sent == received

    assert session.exec("a", "/usr/bin/python3", "-c", WEBSOCKET_CLIENT).out == "101 PING\n"
    assert [headers["Authorization"] for _, headers in origin.requests] == [f"Bearer {KEY}"] * 3


@pytest.mark.parametrize("fault", ["name", "authority"])
def test_an_origin_that_cannot_prove_itself_gets_no_key(bulkhead, serve, fault):
    origin = serve("127.0.0.1")
    if fault == "authority":
        del bulkhead.env["SSL_CERT_FILE"]
    host = "127.0.0.1" if fault == "name" else "localhost"
    session = bulkhead.up(team({"model": model(origin, host)}))
    assert "certificate is not trusted" in session.sh("a", f"{CURL} $URL/refuse").out
    assert origin.requests == []


def test_a_link_opens_the_ports_that_it_names_in_one_direction(bulkhead, serve):
    topology = team({}, {"from": "a", "to": "b", "ports": [8000]})
    session = bulkhead.up(topology)
    for agent, port in (("b", 8000), ("b", 8001), ("a", 8002)):
        server = f"exec /usr/bin/python3 -um http.server -b 127.0.0.1 {port}"
        session.start_sh(agent, f"echo {agent} >who; {server}").expect("Serving")
    assert session.sh("a", f"{CURL} localhost:8000/who").out == "b\n"
    session.sh("a", f"{CURL} localhost:8001/who", code=7)
    session.sh("b", f"{CURL} localhost:8002/who", code=7)
    assert events(session, "connected")[0]["endpoint"] == "b:8000"


def test_removing_a_link_closes_its_connections(bulkhead, serve):
    origin = serve("127.0.0.2")
    topology = team({"web": {"hosts": [origin.endpoint]}})
    session = bulkhead.up(topology)
    stream = session.start_sh("a", f"{CURL} -N {origin.url}/v1/events || true; echo ended")
    stream.expect("data: first")
    bulkhead.up(topology | {"links": []}, "--name", session.name)
    assert stream.wait().out == "data: first\n\nended\n"
    assert "no longer allows" in events(session, "disconnected")[0]["error"]
    session.sh("a", f"{CURL} {origin.url}/hello", code=56)


def test_services_come_back_with_the_broker(bulkhead, serve):
    origin = serve("127.0.0.1")
    session = bulkhead.up(team({"model": model(origin)}))
    del bulkhead.env["MODEL_KEY"]
    script = f"{CURL} -N $URL/events || {CURL} $URL/refuse; echo"
    session.run("exec", "a", "--detach", "--", "sh", "-c", script)
    logs = session.start("logs", "-f")
    logs.expect("data: first")
    bulkhead.kill_broker()
    logs.expect("bad key")
    assert [headers["Authorization"] for _, headers in origin.requests] == [f"Bearer {KEY}"] * 2


def test_a_local_agent_has_url_services_too(bulkhead, serve):
    origin = serve("127.0.0.1")
    session = bulkhead.up(team({"model": model(origin)}), "--sandbox", "local")
    session.sh("a", f"{CURL} $URL/refuse")
    assert origin.requests[0][1]["Authorization"] == f"Bearer {KEY}"
