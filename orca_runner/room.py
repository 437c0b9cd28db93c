"""Telling that a disk is full, since git, an engine or an agent that fails on one may not say so."""

import errno
import os
from contextlib import suppress
from pathlib import Path

# What failed has often removed its part of a file again.
_LEAST_BYTES, _LEAST_FILES = 1 << 20, 100


def for_want_of_room(error: Exception) -> bool:
    """By its words, as libgit2 gives no number."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))


def full_disk(*folders: Path) -> Path | None:
    """The first of these that has next to no room left."""
    for folder in folders:
        with suppress(OSError):
            disk = os.statvfs(folder)
            # A total of 0 says that there is no such limit.
            if (disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_BYTES) or (
                disk.f_files and disk.f_favail < _LEAST_FILES
            ):
                return folder
    return None
