"""Folders that appear, change and vanish in one step, so that a kill leaves one whole copy."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orca_runner.errors import TraceError
from orca_runner.files import private_dir, remove_tree
from orca_runner.locks import locked

_PREFIX = ".orca-staging-"
_AT_FDCWD = -100
# RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS.
_SWAP = 2


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """An empty folder in `parent`, removed with all in it at the end; after a kill, by the next one."""
    sweep(private_dir(parent))
    folder = _new_name(parent.resolve())
    with ExitStack() as stack:
        # A sweep must not come between making the folder and locking it.
        with locked(parent):
            stack.enter_context(locked(private_dir(folder)))
        stack.callback(remove_tree, folder)
        yield folder


def sweep(parent: Path) -> None:
    """Remove what killed commands have left."""
    with suppress(FileNotFoundError), locked(parent):
        for folder in parent.glob(f"{_PREFIX}*"):
            with suppress(BlockingIOError, FileNotFoundError), locked(folder, wait=False):
                _remove(folder)


def put(staged: Path, target: Path) -> None:
    """Make `target` the staged folder. What was there ends up in its place, and goes with the staging."""
    with locked(target.parent):
        if not os.path.lexists(target):
            staged.rename(target)
            return
    # The old copy is about to be deleted, so the new one must outlive a power cut.
    for path in (staged, *staged.rglob("*")):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    libc, new, old = ctypes.CDLL(None, use_errno=True), bytes(staged), bytes(target)
    if (
        libc.renamex_np(new, old, _SWAP)
        if sys.platform == "darwin"
        else libc.renameat2(_AT_FDCWD, new, _AT_FDCWD, old, _SWAP)
    ):
        raise TraceError(
            f"cannot replace {target} in one step: {os.strerror(ctypes.get_errno())}",
            "nothing was changed; move the project to a local disk and try again",
        )


def drop(folder: Path, unless: Callable[[Path], bool] = lambda _: False) -> bool:
    """Delete a folder that nobody has locked, and say if that was done. It takes no room on the disk.

    `unless` is asked while its parent is locked.
    """
    with suppress(BlockingIOError, FileNotFoundError), locked(folder, wait=False):
        with locked(folder.parent):
            if unless(folder):
                return False
            doomed = folder.rename(_new_name(folder.parent))
        _remove(doomed)
        return True
    return False


def _new_name(parent: Path) -> Path:
    return parent / f"{_PREFIX}{os.urandom(6).hex()}"


def _remove(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    else:
        remove_tree(folder)
