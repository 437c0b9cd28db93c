"""Sets files of a sandbox's workspace to what a tree holds. Follows no link."""

import os
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from orca_runner.files import remove
from orca_runner.workspace import nofollow, paths
from orca_runner.workspace.changes import Delta
from orca_runner.workspace.listing import File
from orca_runner.workspace.shadow import Shadow


def rewind(view: Path, shadow: Shadow, deltas: Iterable[Delta]) -> None:
    """Make each delta's path what its `new` side says."""
    with nofollow.open_root(view, unlock=True) as top:
        owner = os.fstat(top)
        # Deletions first, as a folder may stand where a file is to be.
        for path, _, file in sorted(deltas, key=lambda delta: delta.new is not None):
            *above, name = path.split(b"/")
            with ExitStack() as stack:
                parent = top
                for folder in above:
                    _make_folder(parent, folder, owner)
                    parent = stack.enter_context(nofollow.open_folder(parent, folder, unlock=True))
                os.chmod(parent, os.fstat(parent).st_mode | 0o700)
                with suppress(FileNotFoundError):
                    remove(parent, name)
                if file:
                    _write(parent, name, file, shadow.blob(file.blob))
                    _give(parent, name, owner)
            for emptied in [] if file else sorted(paths.parents(path), reverse=True):
                *above, name = emptied.split(b"/")
                with suppress(OSError), nofollow.open_folder(top, *above) as parent:
                    os.rmdir(name, dir_fd=parent)


def _make_folder(parent: int, name: bytes, owner: os.stat_result) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            return
        os.unlink(name, dir_fd=parent)
    os.mkdir(name, 0o755, dir_fd=parent)
    _give(parent, name, owner)


def _write(parent: int, name: bytes, file: File, content: bytes) -> None:
    if stat.S_ISLNK(file.mode):
        os.symlink(content, name, dir_fd=parent)
    else:
        with open(os.open(name, nofollow.NEW_FILE, file.mode & 0o777, dir_fd=parent), "wb") as new:
            new.write(content)


def _give(parent: int, name: bytes, owner: os.stat_result) -> None:
    if os.geteuid() == 0:
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)
