"""Stops a command, and all that it starts, before each system call that changes a file or sends a message.

A seccomp filter and ptrace do it, so the command runs unmodified, and the calls of git and libgit2 count too.
"""

import ctypes
import os
import signal
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

# The numbers of x86-64.
_WRITE, _OPENAT, _ARCHITECTURE = 1, 257, 0xC000003E
_ALWAYS = {
    44: "sendto",
    46: "sendmsg",
    73: "flock",
    74: "fsync",
    76: "truncate",
    77: "ftruncate",
    82: "rename",
    83: "mkdir",
    84: "rmdir",
    86: "link",
    87: "unlink",
    88: "symlink",
    166: "umount",
    258: "mkdirat",
    263: "unlinkat",
    264: "renameat",
    265: "linkat",
    266: "symlinkat",
    316: "renameat2",
}
_NAMES = _ALWAYS | {_WRITE: "write", _OPENAT: "create"}
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_SET, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_ALLOW, _TRACE = 0x7FFF0000, 0x7FF00000
_PR_SET_SECCOMP, _FILTER = 22, 2
_PEEK_USER, _CONTINUE, _SEIZE, _LISTEN, _CALL_NUMBER = 3, 7, 0x4206, 0x4208, 120
# Follow forks, threads, exec and the filter; and kill all if we die.
_OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_FILTERED, _STOPPED = 7, 128
_ALL_OF_THIS_THREAD = 0x40000000 | 0x20000000

_libc = ctypes.CDLL(None, use_errno=True)


class Stepped:
    """`popen(argv, stdin=)` starts the command. It waits for `follow`, and nobody else may wait for it."""

    def __init__(self, argv, popen):
        def start():
            _set_filter()
            return popen(["sh", "-c", 'read _; exec "$@" </dev/null', "sh", *argv], stdin=subprocess.PIPE)

        # A filter belongs to the thread that sets it, and to that thread's children.
        with ThreadPoolExecutor(1) as thread:
            self._process = thread.submit(start).result()
        self.pid = self._process.pid
        self.threads = {self.pid}

    def follow(self, before):
        """On a thread of its own: calls `before(thread, call)` until all has ended. Gives the exit code."""
        assert _ptrace(_SEIZE, self.pid, 0, _OPTIONS) == 0, os.strerror(ctypes.get_errno())
        self._process.stdin.close()
        while True:
            try:
                thread, status = os.waitpid(-1, _ALL_OF_THIS_THREAD)
            except ChildProcessError:
                return self._process.returncode
            if not os.WIFSTOPPED(status):
                self.threads.discard(thread)
                if thread == self.pid:
                    self._process.returncode = os.waitstatus_to_exitcode(status)
                continue
            self.threads.add(thread)
            event, number = status >> 16, os.WSTOPSIG(status)
            if event == _FILTERED:
                before(thread, _NAMES.get(_ptrace(_PEEK_USER, thread, _CALL_NUMBER, 0)))
            if event == _STOPPED and number == signal.SIGSTOP:
                _ptrace(_LISTEN, thread, 0, 0)
            else:
                _ptrace(_CONTINUE, thread, 0, 0 if event else number)


def _ptrace(*arguments):
    return _libc.ptrace(*map(ctypes.c_long, arguments))


def _set_filter():
    rules = [
        (_LOAD, 4, None, None),
        (_IF_EQUAL, _ARCHITECTURE, None, "allow"),
        (_LOAD, 0, None, None),
        *((_IF_EQUAL, number, "stop", None) for number in _ALWAYS),
        (_IF_EQUAL, _WRITE, "write", None),
        (_IF_EQUAL, _OPENAT, None, "allow"),
        (_LOAD, 32, None, None),
        (_IF_SET, os.O_CREAT, "stop", "allow"),
        # Printing is no step.
        (_LOAD, 16, None, None),
        (_IF_ABOVE, 2, "stop", "allow"),
        (_RETURN, _TRACE, None, None),
        (_RETURN, _ALLOW, None, None),
    ]
    places = {"write": len(rules) - 4, "stop": len(rules) - 2, "allow": len(rules) - 1}
    program = b"".join(
        struct.pack("HBBI", code, *(places[jump] - place - 1 if jump else 0 for jump in jumps), value)
        for place, (code, value, *jumps) in enumerate(rules)
    )
    code = ctypes.create_string_buffer(program)
    if _libc.prctl(
        _PR_SET_SECCOMP, ctypes.c_ulong(_FILTER), struct.pack("HP", len(rules), ctypes.addressof(code))
    ):
        raise OSError(ctypes.get_errno(), "cannot set the filter")
