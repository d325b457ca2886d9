"""Finding the broker, and having the `bulkhead` program start one when there is none."""

import os
import time

from agentlink._channel import Channel
from agentlink._errors import InvalidError, UnavailableError
from agentlink._program import Program
from agentlink._waiting import Blocking, run_blocking

# Otherwise a call that kills brokers would go on for ever.
_MOST_LAUNCHES_A_MINUTE = 10


def _home() -> str:
    if named := os.environ.get("BULKHEAD_HOME"):
        return os.path.abspath(named)
    if os.path.isabs(state := os.environ.get("XDG_STATE_HOME", "")):
        return os.path.join(state, "bulkhead")
    if home := os.environ.get("HOME"):
        return os.path.abspath(os.path.join(home, ".local/state/bulkhead"))
    raise InvalidError("there is no folder for Bulkhead's state; set BULKHEAD_HOME or HOME")


class Broker:
    """The one that the environment names now, whatever becomes of that or the current folder."""

    def __init__(self) -> None:
        self._home = _home()
        self.program = Program("bulkhead", {**os.environ, "BULKHEAD_HOME": self._home})
        self._launches: list[float] = []

    def channel(self, session: str) -> Channel:
        return Channel(os.path.join(self._home, "control.sock"), session, self._launch)

    def _launch(self) -> None:
        now = time.monotonic()
        self._launches = [at for at in self._launches if now - at < 60] + [now]
        if len(self._launches) > _MOST_LAUNCHES_A_MINUTE and not os.path.exists(
            os.path.join(self._home, "sessions.live")
        ):
            raise UnavailableError(
                f"the broker keeps ending before it answers; see {self._home}/broker.log"
            )
        run_blocking(self.program.run(Blocking(), ["status"])).checked()
