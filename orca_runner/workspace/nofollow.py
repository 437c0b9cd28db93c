"""File access that follows no link, for folders that an agent can change while we are in them."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from orca_runner.workspace.survey import FOLDER_FLAGS
from orca_runner.workspace.survey import list_names as list_names

# Without O_NONBLOCK, a FIFO swapped in for the file would hang us.
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

# What the kernel says when a name has gone, or has become another kind of thing.
GONE = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL})


@contextmanager
def _opened(name: bytes | Path, flags: int, parent: int | None, unlock: int) -> Iterator[int]:
    with ExitStack() as stack:
        if unlock and not may(parent, name, unlock >> 6):
            # The handle pins the inode, so the mode that we change is not that of a link's target.
            handle = os.open(name, os.O_PATH | flags & (os.O_NOFOLLOW | os.O_DIRECTORY), dir_fd=parent)
            stack.callback(os.close, handle)
            mode = os.fstat(handle).st_mode
            if not stat.S_ISLNK(mode) and os.fstat(handle).st_uid == os.geteuid():
                os.chmod(by_fd(handle), stat.S_IMODE(mode) | unlock)
                stack.callback(_relock, handle, mode, unlock)
        fd = os.open(name, flags, dir_fd=parent)
        stack.callback(os.close, fd)
        yield fd


def may(parent: int | None, name: bytes | Path, access: int) -> bool:
    return os.access(name, access, dir_fd=parent, effective_ids=True, follow_symlinks=False)


def _relock(handle: int, mode: int, unlock: int) -> None:
    # A mode that the agent has set meanwhile stays.
    if os.fstat(handle).st_mode == mode | unlock:
        os.chmod(by_fd(handle), stat.S_IMODE(mode))


def by_fd(fd: int) -> str:
    """A path to an open file, for the calls that take no descriptor."""
    return f"/proc/self/fd/{fd}"


@contextmanager
def open_root(path: Path, *, unlock: bool = False) -> Iterator[int]:
    """A folder whose own path is trusted."""
    with _opened(path.resolve(), FOLDER_FLAGS, None, 0o500 * unlock) as fd:
        yield fd


def open_folder(parent: int, *names: bytes, unlock: bool = False) -> AbstractContextManager[int]:
    """The folder at `names` below `parent`. With `unlock`, even if its owner has shut themselves out."""
    if len(names) == 1 and (not unlock or may(parent, names[0], os.R_OK | os.X_OK)):
        return _Child(parent, names[0])
    return _descend(parent, names, unlock)


class _Child:
    """The usual step of a walk, at a tenth of the cost of generators and exit stacks."""

    def __init__(self, parent: int, name: bytes) -> None:
        self._parent, self._name = parent, name

    def __enter__(self) -> int:
        self._fd = os.open(self._name, FOLDER_FLAGS, dir_fd=self._parent)
        return self._fd

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


@contextmanager
def _descend(parent: int, names: Iterable[bytes], unlock: bool) -> Iterator[int]:
    with ExitStack() as stack:
        for name in names:
            parent = stack.enter_context(_opened(name, FOLDER_FLAGS, parent, 0o500 * unlock))
        yield parent


@contextmanager
def open_file(parent: int | None, name: bytes, *, unlock: bool = False) -> Iterator[int]:
    with _opened(name, _FILE, parent, 0o400 * unlock) as fd:
        _regular_size(fd)
        yield fd


def _regular_size(fd: int) -> int:
    info = os.fstat(fd)
    if not stat.S_ISREG(info.st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    return info.st_size


def open_regular(path: bytes) -> int:
    """The caller closes it."""
    with open_file(None, path) as fd:
        return os.dup(fd)


def read_file(parent: int | None, name: bytes, limit: int, *, unlock: bool = False) -> bytes:
    """A regular file's content. Raises OSError, with EFBIG past `limit` bytes."""
    try:
        fd = os.open(name, _FILE, dir_fd=parent)
    except PermissionError:
        with open_file(parent, name, unlock=unlock) as unlocked:
            fd = os.dup(unlocked)
    try:
        size = _regular_size(fd)
        if size > limit:
            raise OSError(errno.EFBIG, "too large")
        data = os.read(fd, size)
        while len(data) < size and (more := os.read(fd, size - len(data))):
            data += more
        return data
    finally:
        os.close(fd)


def read_or_empty(parent: int, path: bytes, limit: int, *, unlock: bool = False) -> bytes:
    """The content of an optional file. A link, or anything else that is odd, counts as no file."""
    *folders, name = path.split(b"/")
    try:
        with open_folder(parent, *folders, unlock=unlock) as fd:
            return read_file(fd, name, limit, unlock=unlock)
    except OSError:
        return b""


def entries(fd: int, names: Iterable[bytes] | None = None) -> Iterator[tuple[bytes, os.stat_result]]:
    """Those of `names`, or of all in the folder, that are still there."""
    lstat = os.lstat
    for name in list_names(fd) if names is None else names:
        try:
            yield name, lstat(name, dir_fd=fd)
        except FileNotFoundError:
            continue


def statuses(fd: int) -> dict[bytes, os.stat_result]:
    """`entries` of a whole folder."""
    names, lstat = list_names(fd), os.lstat
    try:
        return {name: lstat(name, dir_fd=fd) for name in names}
    except FileNotFoundError:
        return dict(entries(fd, names))


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def copy_all(source: int, target: int) -> None:
    while os.sendfile(target, source, None, 1 << 30):
        pass
