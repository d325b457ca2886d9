"""One agent does its worst, in a real sandbox, while its neighbours work."""

import os
from pathlib import Path

from harness import REPOSITORY, eventually
from harness.processes import peak_memory


def test_neighbours_keep_working_and_the_broker_stays_bounded(bulkhead):
    bulkhead.config({"limits": {"mailbox_size": "16MiB", "output": "1MiB"}})
    bulkhead.write("hostile.py", (REPOSITORY / "tests/e2e/harness/hostile_agent.py").read_bytes())
    team = bulkhead.up(
        {
            "agents": {
                "hostile": {
                    "run": "agentlink recv && exec python3 hostile.py",
                    "files": ["hostile.py"],
                },
                "sink": {},
                "asker": {},
                "victim": {"run": "agentlink serve -- tr a-z A-Z"},
            },
            "boards": ["notes"],
            "links": ["hostile -> sink", "hostile <-> notes", "asker -> victim"],
        }
    )
    team.sh("asker", 'printf "a neighbour\'s file" > f; agentlink put f')
    pid = bulkhead.broker_pid()
    memory, descriptors = peak_memory(pid), len(os.listdir(f"/proc/{pid}/fd"))
    asker = team.dealer("asker")
    team.run("send", "hostile", "go")

    def work_until_it_is_done():
        assert asker.call("ask", to="victim", body="still here")["reply"]["body"] == "STILL HERE"
        printed = team.run("logs", "hostile").out
        assert team.agent("hostile")["state"] == "running", printed[-2000:]
        return "did hoard" in printed

    eventually(work_until_it_is_done, "the last attack")
    assert asker.call("ask", to="victim", body="after")["reply"]["body"] == "AFTER"
    assert team.run("recv", "--json").json()["artifacts"][0]["size"] == len("small")
    # It was sent over 300 MiB, and asked for 1,200. An agent has 64 connections, of 2 MiB each way.
    assert peak_memory(pid) - memory < 280 << 20
    assert len(list(Path(f"/proc/{pid}/fd").iterdir())) - descriptors < 64 + 16 + 20
    team.run("down")
