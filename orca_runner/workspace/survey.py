"""The stamps of a folder's files. Run as a script, it takes those of a whole working copy.

A large copy is surveyed by another process, while `orca` reads the checkout. So that this starts at once,
it imports nothing but the standard library.
"""

import marshal
import os
import sys
from array import array
from collections.abc import Iterable
from operator import attrgetter
from stat import S_IMODE, S_ISDIR

# A stamp is the hash of these. The ctime is what an agent cannot put back.
STAMPED = attrgetter("st_ctime_ns", "st_ino", "st_mtime_ns", "st_size", "st_mode")
FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_DEPTH = 200

# Of a folder: the packed stamps of all in it that is no folder, the names of the folders, and its own mode,
# mtime, owner and attributes.
Seen = tuple[bytes, list[bytes], tuple[int, int, tuple[int, int], list[str]]]


def pack(names: Iterable[bytes], stamps: Iterable[int]) -> bytes:
    """`names` are sorted, so that two folders' stamps are compared in one step."""
    return b"/".join(names) + b"\0" + array("q", stamps).tobytes()


def names_in(packed: bytes) -> list[bytes]:
    names = packed.partition(b"\0")[0]
    return names.split(b"/") if names else []


def unpack(packed: bytes) -> dict[bytes, int]:
    return dict(zip(names_in(packed), array("q", packed.partition(b"\0")[2]), strict=False))


def list_names(fd: int) -> list[bytes]:
    names = os.listdir(fd)
    # One call to the codec for the whole folder.
    return os.fsencode("/".join(names)).split(b"/") if names else []


def look(fd: int) -> Seen:
    """For a folder in which nobody is at work."""
    stamps, folders, lstat = {}, [], os.lstat
    for name in sorted(list_names(fd)):
        info = lstat(name, dir_fd=fd)
        if S_ISDIR(info.st_mode):
            folders.append(name)
        else:
            stamps[name] = hash(STAMPED(info))
    own, attributes = os.fstat(fd), [name for name in os.listxattr(fd) if not name.startswith("security.")]
    facts = S_IMODE(own.st_mode), own.st_mtime_ns, (own.st_uid, own.st_gid), attributes
    return pack(stamps, stamps.values()), folders, facts


def _survey(parent: int | None, name: bytes, prefix: bytes, found: dict[bytes, Seen]) -> None:
    """A folder that cannot be read is left to whoever mends the copy."""
    try:
        fd = os.open(name, FOLDER_FLAGS, dir_fd=parent)
        try:
            _, folders, _ = found[prefix] = look(fd)
            for folder in folders if prefix.count(b"/") < _MAX_DEPTH else ():
                _survey(fd, folder, prefix + folder + b"/", found)
        finally:
            os.close(fd)
    except OSError:
        return


if __name__ == "__main__":
    _found: dict[bytes, Seen] = {}
    _survey(None, os.fsencode(sys.argv[1]), b"", _found)
    sys.stdout.buffer.write(marshal.dumps(_found))
    sys.stdout.flush()
    # `orca` is waiting, and need not wait for all that to be freed.
    os._exit(0)
