"""Params and secrets, and the example that calls a model."""

import contextlib
import json
import shutil
import stat
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

import pytest

from harness import REPOSITORY, Session, eventually

KEY = "sk-marked-0123456789abcdef"


class Chat(BaseHTTPRequestHandler):
    """Answers a chat completion with the last message, in brackets."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append({"path": self.path, "headers": self.headers, **request})
        message = {"content": f"[{request['messages'][-1]['content']}]"}
        body = json.dumps({"choices": [{"message": message}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def model():
    with ThreadingTCPServer(("127.0.0.1", 0), Chat) as server:
        server.calls = []
        server.url = f"http://127.0.0.1:{server.server_address[1]}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def topology(bulkhead, model):
    return bulkhead.topology(f"""
        params: {{tenant: nobody}}
        agents:
          caller: {{}}
          trusted: {{secrets: {{TOKEN: KEY}}}}
        services:
          model:
            url: {model.url}
            headers:
              authorization: {{secret: KEY}}
              x-tenant: {{param: tenant, prefix: "id="}}
        links: [caller -> model]
    """)


def start(bulkhead, *args, **options):
    return Session(bulkhead, bulkhead.run("up", *args, **options).out.strip())


def headers_of(team, model):
    """What the model is sent when `caller` calls it."""
    team.sh("caller", """curl -fsS "$MODEL_URL" -d '{"messages": [{"content": ""}]}'""")
    return model.calls[-1]["headers"]


def keys_of(team, model):
    """The key that the model is sent, and the one that `trusted` has."""
    return headers_of(team, model)["authorization"], team.sh("trusted", 'printf %s "$TOKEN"').out


def files_with_key(paths):
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            if path.is_file() and KEY.encode() in path.read_bytes():
                found.append(path)
    return found


def test_params_stand_in_env_template_and_workspace(bulkhead):
    for name in ("one", "two"):
        bulkhead.write(f"{name}/file", f"folder {name}\n")
    bulkhead.topology("""
        lead: a
        params: {text: plain, base: one, folder: one}
        templates:
          one: {setup: echo template one > ~/baked}
          two: {setup: echo template $N > ~/baked, env: {N: {param: folder}}}
        agents:
          a:
            run: agentlink serve -- sh -c 'echo "$TEXT"; cat ~/baked /workspace/file'
            env: {TEXT: {param: text}}
            template: {param: base}
            workspace: {param: folder}
    """)
    assert bulkhead.run("run", "team.yaml", "go").out == "plain\ntemplate one\nfolder one\n"
    text = "a=b: {c} $HOME 'é'"
    params = ("--param", f"text={text}", "--param", "base=two", "--param", "folder=two")
    ran = bulkhead.run("run", "team.yaml", "go", *params)
    assert ran.out == f"{text}\ntemplate two\nfolder two\n"


def test_a_wrong_or_missing_input_is_named_and_starts_nothing(bulkhead):
    bulkhead.topology("params: [branch]\nagents: {a: {secrets: [KEY, OTHER]}}")
    for args, why in {
        (): "give it with --param branch=VALUE",
        ("--param", "brnch=x"): "did you mean branch?",
        ("--param", "branch"): "NAME=VALUE",
        ("--param", "branch=x"): "the secrets KEY, OTHER are not set",
        ("--param", "branch=x", "--name", "named"): "the secrets KEY, OTHER are not set",
        ("--param", "branch=x", "--secrets", f"KEY={KEY}"): "takes a file",
    }.items():
        err = bulkhead.run("up", "team.yaml", *args, code=2).err
        assert why in err
        assert KEY not in err
    assert bulkhead.run("ps", "--json").json() == []
    listed = bulkhead.run("check", "team.yaml", "--param", "branch=x", "--json").json()
    assert listed["secrets"] == ["KEY", "OTHER"]


def test_each_session_has_its_own_secret_from_each_source(bulkhead, topology, model):
    bulkhead.write("keys.env", "# Mine\nexport KEY='from-file'\n")
    environment = {"KEY": "from-environment"}
    first = start(bulkhead, topology, env=environment)
    second = start(bulkhead, topology, "--secrets", "keys.env", env=environment)
    source = {"text": topology.read_bytes(), "path": bytes(topology), "home": b"/"}
    answer = bulkhead.control().call("up", topology=source, secrets={"KEY": "from-call"})
    third = Session(bulkhead, answer["session"]["name"])
    for team, key in ((first, "from-environment"), (second, "from-file"), (third, "from-call")):
        assert keys_of(team, model) == (key, key)
    assert "KEY is not set" in bulkhead.run("up", topology, "--name", "fourth", code=2).err


@pytest.mark.each_user
def test_a_secret_is_in_one_private_file_and_the_agent_that_is_given_it(bulkhead, topology, model):
    team = start(bulkhead, topology, env={"KEY": KEY})  # This starts the broker too.
    assert keys_of(team, model) == (KEY, KEY)

    (file,) = files_with_key(bulkhead.root.rglob("*"))
    assert (file.name, stat.S_IMODE(file.stat().st_mode)) == ("secrets", 0o600)
    processes = [Path(f"/proc/{pid}") for pid in bulkhead.processes()]
    assert Path(f"/proc/{bulkhead.broker_pid()}") in processes
    assert files_with_key(p / part for p in processes for part in ("cmdline", "environ")) == []
    for command in ("trace", "logs", "ps"):
        assert KEY not in team.run(command, "--json").out
    everywhere = "env; cat /proc/[0-9]*/environ; grep -rs marked- /workspace /home /run /tmp; true"
    assert KEY not in team.sh("caller", f"set +e; {everywhere}").out

    team.run("rm")
    assert files_with_key(bulkhead.root.rglob("*")) == []


@pytest.mark.each_user
def test_a_resumed_session_has_its_params_and_secrets(bulkhead, topology, model):
    team = start(bulkhead, topology, "--param", "tenant=7", env={"KEY": KEY})
    bulkhead.kill_broker()
    assert team.sh("trusted", 'printf %s "$TOKEN"').out == KEY
    team.run("down")
    bulkhead.run("shutdown")
    topology.unlink()
    bulkhead.run("up", "--name", team.name, env={"KEY": "somebody else's"})
    assert keys_of(team, model) == (KEY, KEY)
    assert headers_of(team, model)["x-tenant"] == "id=7"


def test_a_new_secret_restarts_only_the_agents_that_hold_it(bulkhead, topology, model):
    team = start(bulkhead, topology, env={"KEY": "first"})
    team.sh("caller", "touch /tmp/same-life")
    assert bulkhead.run("up", topology, "--name", team.name).err == ""

    bulkhead.write("keys.env", "KEY=second\n")
    for args, key in ((("--secrets", "keys.env"), "second"), ((topology,), "third")):
        err = bulkhead.run("up", *args, "--name", team.name, env={"KEY": "third"}).err
        assert err == "changed and restarted agent trusted\nchanged secret KEY\n"
        eventually(lambda: team.agent("trusted")["state"] == "running")
        assert keys_of(team, model) == (key, key)
    team.sh("caller", "test -e /tmp/same-life")


def test_a_file_of_secrets_is_not_handed_to_an_agent_by_accident(bulkhead):
    bulkhead.write(".env", f"KEY={KEY}\n")
    for key, value in {"workspace": ".", "files": "[.]", "mounts": "[{from: ., to: /m}]"}.items():
        bulkhead.topology(f"agents: {{a: {{{key}: {value}}}}}")
        err = bulkhead.run("up", "team.yaml", "--secrets", ".env", code=2).err
        assert f"a could read the secrets in {bulkhead.work}/.env through its `{key}`" in err
    assert files_with_key(bulkhead.home.rglob("*")) == []
    bulkhead.write(".gitignore", ".env\n")
    team = bulkhead.up("agents: {a: {workspace: .}}", "--secrets", ".env")
    team.sh("a", "test ! -e .env")


@pytest.mark.each_user
def test_the_model_example(bulkhead, model):
    shutil.copytree(REPOSITORY / "topologies/examples/model", bulkhead.work / "model")
    example = bulkhead.work / "model/model.yaml"
    example.write_text(example.read_text().replace("https://api.openai.com/v1", model.url))
    bulkhead.give(example.parent)
    args = ("run", example, "Why?", "--param", "model=small")
    assert "OPENAI_API_KEY is not set" in bulkhead.run(*args, code=2).err
    assert bulkhead.run(*args, env={"OPENAI_API_KEY": KEY}).out == "[[Why?]]\n"
    sent = [(c["path"], c["model"], c["headers"].get_all("authorization")) for c in model.calls]
    assert sent == [("/v1/chat/completions", "small", [f"Bearer {KEY}"])] * 2
