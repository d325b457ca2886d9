"""Bulkhead's asker and echo in Python: agent.py asker|echo [--pin]."""

import os
import sys

from timed_loop import Turn, echo_of

import agentlink


def carry_out(order: agentlink.Message) -> dict[str, object]:
    turn = Turn(order.body)
    for request in turn:
        turn.replied(agent.ask("python_echo", request).body)
    return turn.outcome


if "--pin" in sys.argv:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
agent = agentlink.Agent()
agent.serve(carry_out if sys.argv[1] == "asker" else lambda request: echo_of(request.body))
