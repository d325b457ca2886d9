"""Agents in four languages, in one session."""

import contextlib
import json

import pytest

from harness import typescript
from harness.downloads import DOWNLOAD_PATIENCE
from harness.drivers import CONFORMANCE, DRIVERS
from harness.python import PYTHON
from harness.stage import Stage

TYPESCRIPT = "await agentlink.serve((message) => message.body, { to: 'python' });"
PYTHON_AGENT = (
    "import agentlink; agentlink.serve(lambda message: agentlink.Answer(message.body), to='shell')"
)
# A command gets a structured body as JSON, and sends one in a step.
SHELL = """
    cat > body
    case $(head -c 1 body) in
      '{') { printf '{"send": [{"to": "cpp", "body": '; cat body; echo '}]}'; } |
        agentlink step - ;;
      *) agentlink send cpp - < body ;;
    esac
"""


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_bodies_go_round_cpp_typescript_python_and_shell_unchanged():
    topology = {
        "durability": "process",
        "agents": {
            "typescript": typescript.agent(TYPESCRIPT),
            "python": {"run": [PYTHON, "-c", PYTHON_AGENT]},
            "shell": {"run": ["agentlink", "serve", "--", "sh", "-ec", SHELL]},
        },
        "links": ["cpp -> typescript -> python -> shell -> cpp"],
    }
    usual = json.loads((CONFORMANCE / "bodies.json").read_text())
    bodies = [
        *(body for body in usual if isinstance(body, str | dict)),
        "\ufeff" + "long and marked 🙂 " * 1000,
        {"$bytes": bytes(range(256)).hex()},
        {"integers": [2**32, 2**53 + 1, -(2**63), 2**64 - 1], "others": [None, False, [], 0.1]},
    ]
    with contextlib.closing(Stage(topology, {"cpp": DRIVERS["cpp"]()})) as stage:
        for body in bodies:
            arrived = {"id": "$m", "from": "shell", "body": body}
            stage.play(
                [
                    {"as": "cpp", "call": {"op": "send", "to": "typescript", "body": body}},
                    {"as": "cpp", "call": {"op": "recv"}, "gives": arrived},
                    {"as": "cpp", "call": {"op": "ack", "message": "$m"}},
                ]
            )
