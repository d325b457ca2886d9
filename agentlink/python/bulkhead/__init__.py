"""Running teams of sandboxed agents from the host.

import bulkhead

with bulkhead.up("team.yaml") as team:
    print(team.ask("planner", "fix the parser").body)

Messages, replies and exceptions are those of `agentlink`.
"""

from agentlink import Error, __version__
from bulkhead._calls import Output
from bulkhead._starting import connect, connect_async, up, up_async
from bulkhead._team import AsyncTeam, Team

__all__ = [
    "AsyncTeam",
    "Error",
    "Output",
    "Team",
    "__version__",
    "connect",
    "connect_async",
    "up",
    "up_async",
]
