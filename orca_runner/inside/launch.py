"""Starts the agent as its child, watches its shells, and ends as the agent does.

A parent, because many systems let only an ancestor read a process's memory.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select
import struct
import sys

from . import FOLDER, SHELL_PIPE, SITE, SPAN_PIPE, kernel
from .environment import become

_SI_KERNEL = 0x80


def main() -> None:
    if not os.path.exists(f"{FOLDER}/{SHELL_PIPE}"):
        _become_agent()
    ours, theirs = _socket.socketpair()
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    if not (agent := os.fork()):
        _start_agent(theirs, mask)
    theirs.close()
    problem, rights, _, _ = ours.recvmsg(1024, _socket.CMSG_SPACE(4))
    kernel_fd = struct.unpack("i", rights[0][2])[0] if rights else None

    from .pacing import LOOK_EVERY_S
    from .shells import Reports, Shells

    signals, poller = kernel.signal_fd(), select.epoll()
    poller.register(signals, select.EPOLLIN)
    reports = Reports(f"{FOLDER}/{SHELL_PIPE}")
    shells = None if kernel_fd is None else Shells(kernel.Listener(kernel_fd), poller, reports, agent)
    if shells is None:
        reports.send({"type": "trouble", "reason": problem.decode()})
    kernel.withdraw(b"orca-tap")
    # A pipe must close when the agent closes it.
    os.closerange(0, 2)

    status = None
    while status is None:
        for fd, _ in poller.poll(LOOK_EVERY_S if shells and shells.pacing.held else None):
            if fd == signals:
                status = _on_signal(agent, os.read(signals, 128))
            elif shells:
                shells.on_ready(fd)
        if shells and shells.pacing.held:
            shells.pacing.look()
    if shells:
        shells.sweep()
    reports.await_delivery()
    if shells and not os.fork():
        # Without a listener, what the agent left running would see its calls fail before it is killed.
        os.close(2)
        _signal.pause()
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


def _start_agent(parent: _socket.socket, mask: set[int]) -> None:
    try:
        listener = struct.pack("i", kernel.hold_calls())
        parent.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener)])
    except OSError as error:
        parent.send(str(error.strerror).encode())
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    _become_agent()


def _become_agent() -> None:
    try:
        become(sys.argv[1:], f"{FOLDER}/{SITE}" if os.path.exists(f"{FOLDER}/{SPAN_PIPE}") else "")
    except OSError as error:
        print(f"orca: cannot run {sys.argv[1]!r} in the sandbox: {error.strerror}", file=sys.stderr)
    os._exit(127)


def _on_signal(agent: int, info: bytes) -> int | None:
    """Gives the agent's wait status once it has ended."""
    number, origin, sender = struct.unpack_from("I4xiI", info)
    if number == _signal.SIGCHLD:
        ended, status = os.waitpid(agent, os.WNOHANG)
        return status if ended else None
    # What a terminal or a process of the sandbox sends to our group has reached the agent too.
    # In a pod, process 1 sends what `orca` asks for.
    if sender <= 1 and (origin != _SI_KERNEL or number == _signal.SIGHUP):
        os.kill(agent, number)
    return None
