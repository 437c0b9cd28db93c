"""The sidecar's first moments: `python -m orca_runner.sidecar SCRATCH [GATE_FD]`.

With a gate, the gate sends the way into the sandbox. Without, this process is process 1 of the agent's
own namespaces. Either way the agent may start before the slow imports here are done.
"""

import ctypes
import fcntl
import gc
import os
import signal
import socket
import sys
from pathlib import Path

from orca_runner.sidecar.doors import VARIABLE, send_doors
from orca_runner.sidecar.lifeline import SIDECAR_LOCK, Line, address

_PR_SET_DUMPABLE = 4


def protect() -> None:
    # The agent may run under this uid. This keeps it out of our memory, descriptors and mounts.
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0)):
        sys.exit("cannot protect the sidecar's memory")
    # With no handlers, process 1 cannot be signalled from inside; orphans are reaped by the kernel.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)


def open_sandbox() -> socket.socket:
    """The way in to our own namespaces, as a gate would send it."""
    from orca_runner.agents.route import PROXY_PORT

    way_in, ourselves = socket.socketpair()
    with ourselves, socket.create_server(("127.0.0.1", PROXY_PORT), backlog=1024) as listener:
        if doors := os.environ.get(VARIABLE):
            send_doors(ourselves, doors)
        socket.send_fds(ourselves, [b"."], [listener.fileno(), os.open("/proc", os.O_RDONLY)])
    return way_in


def main() -> None:
    # Until the run begins, which `running` sees to: imports make no garbage.
    gc.disable()
    scratch = Path(sys.argv[1])
    protect()
    gate = socket.socket(fileno=int(sys.argv[2])) if len(sys.argv) > 2 else None
    if gate:
        gate.send(b".")
        # `orca` is still building the workspace, and sends a byte when it is done.
        import orca_runner.sidecar.service  # noqa: F401

        if not gate.recv(1):
            return
    fcntl.flock(os.open(scratch / SIDECAR_LOCK, os.O_RDONLY), fcntl.LOCK_EX)
    way_in = gate or open_sandbox()

    lifeline = socket.socket(socket.AF_UNIX)
    with address(scratch) as path:
        lifeline.connect(path)

    from orca_runner.sidecar.service import serve

    serve(Line(lifeline), way_in)
    sys.stderr.flush()
    # The run is sealed. A thread that still waits on a slow lookup must not keep us.
    os._exit(0)


if __name__ == "__main__":
    main()
