"""The system calls behind shell capture that Python does not wrap.

A seccomp filter holds a few calls until a listener has looked at them. It then lets them go on unchanged.
"""

import ctypes
import fcntl
import os
import struct

_libc = ctypes.CDLL(None, use_errno=True)

_HELD = ("exec", "exit", "write", "writev", "send", "copy", "sigaction")
# Per machine: the audit architecture, `seccomp`, and the numbers of the calls that are held.
_MACHINES = {
    "x86_64": (0xC000003E, 317, dict(zip((59, 231, 1, 20, 40, 326, 13), _HELD, strict=True))),
    "aarch64": (0xC00000B7, 277, dict(zip((221, 94, 64, 66, 71, 285, 134), _HELD, strict=True))),
}
# Which argument is the descriptor written to. These calls are held only for stdout and stderr.
OUTPUT_ARGUMENT = {"write": 0, "writev": 0, "send": 0, "copy": 2}

_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _HOLD = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x7FC00000)
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE = _AT_THIS_FD = _WAKE_ON_THIS_CPU = 1
_PIDFD_OPEN, _PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 434, 0xC040FF0B, 8
_PR_SET_DUMPABLE, _PR_SET_NAME = 4, 15
_SIGCHLD, _SA_RESTART = 17, 0x10000000
_NOTICE = struct.Struct("QI4xi12x4Q16x")
# The first release that can let a held call go on.
_OLDEST_LINUX = (5, 5)


def hold_calls() -> int:
    """Put this process and all that it starts under the filter. Gives the listener, or raises `OSError`."""
    system = os.uname()
    release = tuple(int(part) for part in system.release.replace("-", ".").split(".")[:2] if part.isdigit())
    if system.machine not in _MACHINES or release < _OLDEST_LINUX:
        raise OSError(0, "it needs Linux 5.5 or later, on x86-64 or ARM64")
    architecture, seccomp, calls = _MACHINES[system.machine]
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), _ALLOW, (_LOAD, 0, 0, 0)]
    for number, name in calls.items():
        body = [_HOLD]
        if name in OUTPUT_ARGUMENT:
            descriptor = (_LOAD, 0, 0, 16 + 8 * OUTPUT_ARGUMENT[name])
            body = [descriptor, (_IF_EQUAL, 2, 0, 1), (_IF_EQUAL, 1, 0, 2), _ALLOW, _HOLD]
        elif name == "sigaction":
            # Only for SIGCHLD, and not where it merely asks.
            body = [(_LOAD, 0, 0, 16), (_IF_EQUAL, 0, 2, _SIGCHLD), (_LOAD, 0, 0, 24), (_IF_EQUAL, 0, 1, 0)]
            body += [_ALLOW, _HOLD]
        steps += [(_IF_EQUAL, 0, len(body), number), *body]
    steps.append(_ALLOW)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    try:
        # From Linux 5.19, a signal cannot interrupt a call that is being looked at.
        return _syscall(seccomp, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program)
    except OSError:
        return _syscall(seccomp, _SET_MODE_FILTER, _NEW_LISTENER, program)


class Listener:
    """Each method raises `OSError` if the caller has died meanwhile."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._names = _MACHINES[os.uname().machine][2]
        # Only for speed, and only from Linux 6.6.
        _libc.ioctl(fd, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_WAKE_ON_THIS_CPU))

    def receive(self) -> tuple[int, int, str, list[int]]:
        """A held call: its ticket, its thread, its name and its first four arguments."""
        ticket, thread, number, *arguments = _NOTICE.unpack(fcntl.ioctl(self.fd, _RECEIVE, bytes(80)))
        return ticket, thread, self._names[number], arguments

    def release(self, ticket: int) -> None:
        fcntl.ioctl(self.fd, _SEND, struct.pack("QqiI", ticket, 0, 0, _CONTINUE))

    def replace_fd(self, ticket: int, theirs: int, ours: int) -> None:
        fcntl.ioctl(self.fd, _ADD_FD, struct.pack("Q4I", ticket, _AT_THIS_FD, ours, theirs, 0))


def make_restarting(thread: int, action: int) -> None:
    """Add SA_RESTART to the `struct sigaction` at this address."""
    with open(f"/proc/{thread}/mem", "r+b", 0) as memory:
        (flags,) = struct.unpack("Q", os.pread(memory.fileno(), 8, action + 8))
        os.pwrite(memory.fileno(), struct.pack("Q", flags | _SA_RESTART), action + 8)


def pidfd(pid: int) -> int:
    return _syscall(_PIDFD_OPEN, pid, 0)


def wait_status(pid: int, handle: int) -> int | None:
    """Of an ended process that is not our child. Before Linux 6.15 it is lost once the parent has it."""
    try:
        fields = stat_fields(pid)
        if fields[0] == b"Z":
            return int(fields[49])
    except OSError, IndexError:
        pass
    try:
        info = fcntl.ioctl(handle, _PIDFD_GET_INFO, struct.pack("Q56x", _PIDFD_INFO_EXIT))
    except OSError:
        return None
    known, status = struct.unpack("Q52xi", info)
    return status if known & _PIDFD_INFO_EXIT else None


def read_file(path: str | bytes, most: int = 4096) -> bytes:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(fd, most)
    finally:
        os.close(fd)


def stat_fields(pid: int) -> list[bytes]:
    """Those of /proc/PID/stat, from the third."""
    return read_file(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def signal_fd() -> int:
    """Gives the signals that this process blocks, 128 bytes each."""
    return int(_libc.signalfd(-1, b"\xff" * 128, os.O_CLOEXEC))


def withdraw(name: bytes) -> None:
    """Go by `name`, so that `pkill -f python` passes us by, and keep others out of our descriptors."""
    start, end = map(int, stat_fields(os.getpid())[45:47])
    ctypes.memmove(start, name.ljust(end - start, b"\0"), end - start)
    _libc.prctl(_PR_SET_NAME, name)
    _libc.prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))


def _syscall(number: int, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in (number, *arguments)]
    result: int = _libc.syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
