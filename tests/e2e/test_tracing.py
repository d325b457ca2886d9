"""`trace --format`, and the broker's log as JSON."""

import json
import re
import subprocess
import sys
from datetime import datetime

import pytest

from harness.downloads import DOWNLOAD_PATIENCE, pypi_packages
from harness.waiting import eventually

MARKUP = '<img src=x> "a"; %%{init: {}}%% #60; $$x$$ `é😀`\nend'

# OTLP's JSON is protobuf's but for the ids, which are hex and not base64.
PARSE_OTLP = """
import base64, json, sys
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

def with_binary_ids(part):
    for key in {"traceId", "spanId", "parentSpanId"} & part.keys():
        assert len(part[key]) == (32 if key == "traceId" else 16) and int(part[key], 16)
        part[key] = base64.b64encode(bytes.fromhex(part[key])).decode()
    return part

request = ParseDict(json.load(sys.stdin, object_hook=with_binary_ids), ExportTraceServiceRequest())
spans = [span for part in request.resource_spans for span in part.scope_spans[0].spans]
assert all(10**18 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)
print(len(spans))
"""


def talk(bulkhead):
    team = bulkhead.up("""
        agents: [planner, end]
        topics: [news]
        links: [planner -> end, planner -> news -> end]
    """)
    planner, end = team.dealer("planner"), team.dealer("end")

    def take(dealer):
        return dealer.call("recv")["messages"][0]["id"]

    team.run("ask", "planner", MARKUP, "--detach")
    task = take(planner)
    planner.call("send", to="news", body=b"\xff")
    end.call("ack", messages=[take(end)])
    team.agentlink("planner", "ask", "end", "part", "--detach")
    end.call("reply", message=take(end), body="", exit_code=3)
    planner.call("reply", message=task, body="done")
    team.run("send", "end", "unread")
    return team


def check_spans(printed):
    packages = pypi_packages("opentelemetry-proto==1.37.0", "protobuf==6.32.1")
    parsed = subprocess.run(
        [sys.executable, "-c", PARSE_OTLP],
        input=printed.stdout,
        env={"PYTHONPATH": str(packages)},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert int(parsed.stdout) == 5
    parts = printed.json()["resourceSpans"]
    spans = {span["name"]: span for part in parts for span in part["scopeSpans"][0]["spans"]}
    names = {span["spanId"]: name for name, span in spans.items()}
    assert {name: names.get(span.get("parentSpanId")) for name, span in spans.items()} == {
        "operator -> planner": None,
        "planner -> news": "operator -> planner",
        "news -> end": "planner -> news",
        "planner -> end": "operator -> planner",
        "operator -> end": None,
    }
    assert len({span["traceId"] for span in spans.values()}) == 2
    assert [name for name in spans if spans[name]["status"].get("code") == 2] == ["planner -> end"]


def check_diagram(printed):
    first, *lines = printed.out.splitlines()
    assert first == "sequenceDiagram"
    plain = r"([A-Za-z0-9 .,/?!-]|#\d+;)+"
    for line in lines:
        assert re.fullmatch(rf"  (participant p\d as |p\d--?(>>|\)|x)p\d: ){plain}", line)
    shown = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), printed.out)
    assert MARKUP.split("\n")[0] in shown
    arrows = re.findall(r"(?m)^  (p\d\S+p\d):", printed.out)
    assert arrows == ["p0->>p1", "p1-)p2", "p2--)p3", "p1->>p3", "p3--xp1", "p1-->>p0", "p0-)p3"]


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_a_trace_becomes_spans_and_a_diagram(bulkhead):
    team = talk(bulkhead)
    check_spans(team.run("trace", "--format", "otlp"))
    check_diagram(team.run("trace", "--format", "mermaid"))
    assert team.run("trace", "--format", "json").out == team.run("trace", "--json").out
    assert "text, json, otlp or mermaid" in team.run("trace", "--format", "dot", code=2).err


def test_the_config_file_makes_the_log_json(bulkhead):
    bulkhead.config({"log_format": "json"})
    team = bulkhead.up("agents: [a]")
    bulkhead.kill_broker()
    eventually(lambda: re.search(r"starting it again.*\n", bulkhead.broker_log()), "the keeper")
    entries = [json.loads(line) for line in bulkhead.broker_log().split("\n")[:-1]]
    assert ("info", f"{team.name} is running") in [(e["level"], e["message"]) for e in entries]
    assert all(datetime.fromisoformat(entry["time"]).tzinfo for entry in entries)


def test_the_flag_of_serve_makes_the_log_json(bulkhead):
    home = bulkhead.work / 'a"\\\tb'
    broker = bulkhead.start("serve", "--log-format", "json", env={"BULKHEAD_HOME": str(home)})
    eventually(lambda: broker.err.endswith("\n"), "a line of the log")
    assert json.loads(broker.err.splitlines()[0])["message"].endswith(str(home))
    broker.process.terminate()
    broker.wait(0)
    assert "text or json" in bulkhead.run("serve", "--log-format", "xml", code=2).err
