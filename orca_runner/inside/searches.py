"""Gives each search one thread. With more, one that is cut short finds other files from run to run."""

import os
import struct

_BY_CORES = (b"rg", b"bfs", b"fd")
# Claude Code's `grep` has two threads even on one core. `-.` is the short form of `--hidden`.
_UGREP, _HIDDEN_ON_ONE_THREAD = [b"ugrep", b"-G", b"--ignore-files", b"--hidden"], b"-.J1\0"
NAMES = (*_BY_CORES, _UGREP[0])


def steady(thread: int, argv: list[bytes], argv_address: int) -> None:
    """`thread` is about to start the program."""
    if os.path.basename(argv[0]) in _BY_CORES:
        cores = sorted(os.sched_getaffinity(thread))
        os.sched_setaffinity(thread, [cores[thread % len(cores)]])
    elif argv[: len(_UGREP)] == _UGREP:
        with open(f"/proc/{thread}/mem", "r+b", 0) as memory:
            (address,) = struct.unpack(
                "Q", os.pread(memory.fileno(), 8, argv_address + 8 * (len(_UGREP) - 1))
            )
            os.pwrite(memory.fileno(), _HIDDEN_ON_ONE_THREAD, address)
