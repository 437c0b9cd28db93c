"""Keeps a command from ending until the agent has taken in its output.

opencode stops reading when a command ends. Whatever it had not yet worked through is lost, to the model and
to the file in which it saves long output, so that the same command gives another result from run to run.
"""

import os
import time

from . import kernel

LOOK_EVERY_S = 0.004
# For an agent that never rests, as while another command prints without pause.
_LONGEST_S = 2.0


class _Exit:
    def __init__(self, ticket: int, reader: int) -> None:
        self.ticket, self.reader = ticket, reader
        self.began = self.looked = time.monotonic()
        self.seen = _sleeps(reader)


class Lingering:
    def __init__(self, listener: kernel.Listener) -> None:
        self._listener = listener
        self.exits: list[_Exit] = []

    def hold(self, ticket: int, reader: int) -> None:
        self.exits.append(_Exit(ticket, reader))

    def look(self) -> None:
        """Lets those end whose reader has slept since the last look."""
        for held in [each for each in self.exits if time.monotonic() - each.looked >= LOOK_EVERY_S]:
            before, held.seen, held.looked = held.seen, _sleeps(held.reader), time.monotonic()
            if (before is not None and before == held.seen) or held.looked - held.began > _LONGEST_S:
                self.exits.remove(held)
                try:  # noqa: SIM105
                    self._listener.release(held.ticket)
                except OSError:
                    pass


def _sleeps(pid: int) -> list[bytes] | None:
    """How often each thread has gone to sleep. None if one of them is at work."""
    counts = []
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):
            status = kernel.read_file(f"/proc/{pid}/task/{thread}/status", 16384)
            if b"\nState:\tR" in status or b"\nState:\tD" in status:
                return None
            counts.append(status.partition(b"\nvoluntary_ctxt_switches:")[2])
    except OSError:
        # The list then differs from the last one, unless the whole process has gone.
        pass
    return counts
