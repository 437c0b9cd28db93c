"""Linux calls that `os` and `signal` lack in a Python that was built for old systems, as conda-forge's is."""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_libc = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1
# The same on every architecture.
_PIDFD_SEND_SIGNAL = 424


@contextmanager
def memory_file(content: bytes) -> Iterator[int]:
    """For what must reach no disk, and must not show in the process list as an argument would."""
    with open(_checked(_libc.memfd_create(b"orca", _MFD_CLOEXEC)), "w+b") as file:
        file.write(content)
        file.seek(0)
        yield file.fileno()


def kill(folder_fd: int) -> None:
    """End the process whose folder in /proc this is, whatever its number means to us."""
    _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, folder_fd, signal.SIGKILL, 0, 0))))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
