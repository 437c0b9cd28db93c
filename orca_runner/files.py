"""Files that only their owner can read, and that a kill leaves either old or new; and deleting them."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def private_dir(path: Path) -> Path:
    """Make `path` and any missing parent with mode 0700."""
    if not path.is_dir():
        private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_atomic(path: Path, data: bytes, *, sync: bool = False) -> None:
    """Replace `path` in one step. With `sync`, the content also survives a power cut."""
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def remove_tree(path: Path) -> None:
    """`remove` by path. What is not there, or goes meanwhile, is no error."""
    with suppress(FileNotFoundError), _folder(None, path.parent.resolve(), os.O_PATH) as parent:
        remove(parent, path.name)


def remove(parent: int, name: bytes | str) -> None:
    """Delete anything, however deep or locked. Follows no link. No agent may be at work in it."""
    if _unlinked(parent, name):
        return
    with _folder(parent, name) as top:
        # Inner folders are moved up to the top, so that depth costs neither stack nor descriptors.
        while children := os.listdir(top):
            for child in (child for child in children if not _unlinked(top, child)):
                with _folder(top, child) as inner:
                    for full in (each for each in os.listdir(inner) if not _unlinked(inner, each)):
                        os.rename(full, os.urandom(8).hex(), src_dir_fd=inner, dst_dir_fd=top)
                os.rmdir(child, dir_fd=top)
    os.rmdir(name, dir_fd=parent)


def _unlinked(parent: int, name: bytes | str) -> bool:
    """False for a folder that holds something, which is then unlocked. An empty one may be anybody's."""
    try:
        try:
            os.unlink(name, dir_fd=parent)
        except IsADirectoryError:
            os.rmdir(name, dir_fd=parent)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise
        os.chmod(name, 0o700, dir_fd=parent)
        return False
    return True


@contextmanager
def _folder(parent: int | None, name: bytes | str | Path, access: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(name, access | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield fd
    finally:
        os.close(fd)
