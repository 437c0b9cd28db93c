"""Has a command wait for the agent where the agent's reading of it would be a race.

Some agents read stdout and stderr apart and join the pieces as they come, so lines change places from run to
run. opencode also stops reading when a command ends, and loses what it had not yet worked through.
"""

import os
import time

from . import kernel

LOOK_EVERY_S = 0.004
# For an agent that never rests, as while another command prints without pause.
_LONGEST_S = 2.0
# So that a command which changes streams at every line is not slowed for long.
_MOST_CHANGES, _MOST_WAITED_S = 200, 5.0


class Reader:
    """The process that reads one command's output."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        # The stream that was written last.
        self.stream: int | None = None
        self.changes = 0
        self.waited_s = 0.0


class _Held:
    def __init__(self, ticket: int, reader: Reader) -> None:
        self.ticket, self.reader = ticket, reader
        self.began = self.looked = time.monotonic()
        self.seen = _sleeps(reader.pid)


class Pacing:
    def __init__(self, listener: kernel.Listener) -> None:
        self._listener = listener
        self.held: list[_Held] = []

    def holds_write(self, ticket: int, reader: Reader, stream: int) -> bool:
        last, reader.stream = reader.stream, stream
        if last in (None, stream) or reader.changes >= _MOST_CHANGES or reader.waited_s > _MOST_WAITED_S:
            return False
        reader.changes += 1
        self.held.append(_Held(ticket, reader))
        return True

    def holds_exit(self, ticket: int, reader: Reader) -> bool:
        if reader.stream is not None:
            self.held.append(_Held(ticket, reader))
        return reader.stream is not None

    def look(self) -> None:
        """Lets those go on whose reader has slept since the last look."""
        for held in [each for each in self.held if time.monotonic() - each.looked >= LOOK_EVERY_S]:
            before, held.seen, held.looked = held.seen, _sleeps(held.reader.pid), time.monotonic()
            if (before is not None and before == held.seen) or held.looked - held.began > _LONGEST_S:
                self.held.remove(held)
                held.reader.waited_s += held.looked - held.began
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
