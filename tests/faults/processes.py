"""Tells the parts of a run apart by what each can see, whichever way it was started."""

import os
import signal
from contextlib import suppress
from pathlib import Path


def family(pids):
    """These and all their descendants, of those that are alive."""
    found, queue = [], list(pids)
    while queue:
        pid = queue.pop()
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError):
                    queue += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
            os.readlink(f"/proc/{pid}/exe")
            found.append(pid)
    return list(dict.fromkeys(found))


def process_of(thread):
    with suppress(OSError), open(f"/proc/{thread}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("Tgid:"))
    return None


def command_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
    return None


def side_of(pid, project):
    """`orca` is in our network. The sidecar has one of its own and sees the runs; the agent does not."""
    with suppress(OSError):
        if os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            return "orca"
        return "sidecar" if os.path.isdir(f"/proc/{pid}/root{project}/.orca/runs") else "agent"
    return None


def is_python(pid):
    with suppress(OSError):
        return "python" in os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    return False


def kill(pids):
    """All are stopped first, so that none gets to act on another's death."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
