"""Locks on folders. They need no file of their own, so a full disk can have them, and a kill frees them."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def locked(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold the folder that has this name once the lock is ours, though another may have taken its place.

    Raises FileNotFoundError if there is none, and without `wait` BlockingIOError if it is held.
    """
    while True:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            if os.path.samestat(os.fstat(fd), os.stat(folder)):
                yield
                return
        finally:
            os.close(fd)


def take(stack: ExitStack, folder: Path, *, shared: bool = False, wait: bool = True) -> bool:
    """Hold it until `stack` closes. False if it is gone, or without `wait` if it is held."""
    try:
        stack.enter_context(locked(folder, shared=shared, wait=wait))
    except FileNotFoundError, BlockingIOError:
        return False
    return True
