"""Carries out a plan in the checkout: every step, or on any failure none."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from orca_runner.errors import WorkspaceError
from orca_runner.files import remove
from orca_runner.workspace import nofollow, paths
from orca_runner.workspace.edits import Side
from orca_runner.workspace.merging import Step, all_below
from orca_runner.workspace.selection import IGNORE_FILE

_STAGE, _KEPT = b".orca-apply-", b".orca-kept-"
_STAGE_NAME = re.compile(re.escape(_STAGE) + rb"[0-9a-f]{8}")


def carry_out(top: int, steps: Sequence[Step], read: Callable[[Side], bytes]) -> None:
    """Deletions must come first. Raises OSError with the checkout as it was. `tidy_up` follows."""
    # In the checkout, since a rename cannot leave its file system.
    name = _STAGE + (suffix := os.urandom(4).hex().encode())
    os.mkdir(name, 0o700, dir_fd=top)
    with nofollow.open_folder(top, name) as fd:
        stage = _Stage(top, fd)
        try:
            stage.hide_from_git()
            for number, step in enumerate(steps):
                if step.kind != "deleted":
                    stage.prepare(
                        number, step, read(step.content) if isinstance(step.content, Side) else step.content
                    )
            for number, step in enumerate(steps):
                stage.swap(number, step)
        except BaseException:
            try:
                stage.roll_back()
            except OSError as error:
                # Under this name, no later `apply` takes it for litter.
                with suppress(OSError):
                    os.rename(name, _KEPT + suffix, src_dir_fd=top, dst_dir_fd=top)
                    name = _KEPT + suffix
                raise WorkspaceError(
                    f"apply failed, and so did undoing it: {error}",
                    f"your earlier files are in {paths.shown(name)}; put them back before you try again",
                ) from error
            remove(top, name)
            raise


def tidy_up(top: int, deleted: Sequence[bytes]) -> None:
    """After `carry_out`, ours or that of an `apply` which was killed. None may be under way."""
    if stages := [name for name in nofollow.list_names(top) if _STAGE_NAME.fullmatch(name)]:
        _remove_emptied_folders(top, deleted)
    for name in stages:
        with nofollow.open_folder(top, name) as fd:
            for child in set(nofollow.list_names(fd)) - {IGNORE_FILE}:
                remove(fd, child)
        remove(top, name)


class _Stage:
    def __init__(self, top: int, fd: int) -> None:
        self._top = top
        self._fd = fd
        # Each is noted before its action, so that an interrupt cannot fall between the two.
        self._undo: list[tuple[list[bytes], Callable[[int], None]]] = []

    def hide_from_git(self) -> None:
        """A kill leaves this folder, and `git add -A` must not find it."""
        with open(os.open(IGNORE_FILE, nofollow.NEW_FILE, 0o600, dir_fd=self._fd), "wb") as file:
            file.write(b"*\n")

    def prepare(self, number: int, step: Step, data: bytes) -> None:
        name = f"new-{number}"
        if stat.S_ISLNK(step.mode):
            os.symlink(data, name, dir_fd=self._fd)
        else:
            fd = os.open(name, nofollow.NEW_FILE, step.mode & 0o777 | 0o600, dir_fd=self._fd)
            try:
                nofollow.write_all(fd, data)
                # A new file is under the user's umask. One that was there keeps its permissions.
                if step.found and stat.S_ISREG(step.found.st_mode):
                    os.chmod(fd, step.mode & 0o777)
            finally:
                os.close(fd)
        self._give(self._fd, name, step.found)

    def swap(self, number: int, step: Step) -> None:
        *above, name = step.path.split(b"/")
        old, new = f"old-{number}", f"new-{number}"
        with ExitStack() as stack:
            fd = self._top
            for depth, folder in enumerate(above):
                if not nofollow.may(fd, folder, os.F_OK):
                    self._make_folder(fd, above[:depth], folder)
                fd = stack.enter_context(nofollow.open_folder(fd, folder))
            now = dict(nofollow.entries(fd, [name])).get(name)
            # The plan has found that its deletions leave only empty folders in such a folder.
            emptied = now and stat.S_ISDIR(now.st_mode) and not any(all_below(fd, name, step.path))
            if _identity(None if emptied else now) != _identity(step.found):
                raise OSError(f"{paths.shown(step.path)} changed while the edits were being applied")
            # A file that is replaced is there at every moment, so a kill leaves the old or the new.
            replaced = step.found is not None and step.kind != "deleted"
            if replaced:
                self._back_up(fd, name, old)
            if now:
                self._undo.append(
                    (above, lambda fd: os.rename(old, name, src_dir_fd=self._fd, dst_dir_fd=fd))
                )
                if not replaced:
                    os.rename(name, old, src_dir_fd=fd, dst_dir_fd=self._fd)
            if step.kind != "deleted":
                if not replaced:
                    self._undo.append((above, lambda fd: os.unlink(name, dir_fd=fd)))
                os.rename(new, name, src_dir_fd=self._fd, dst_dir_fd=fd)

    def roll_back(self) -> None:
        for above, undo in reversed(self._undo):
            with suppress(FileNotFoundError), nofollow.open_folder(self._top, *above) as fd:
                undo(fd)

    def _back_up(self, parent: int, name: bytes, backup: str) -> None:
        try:
            os.link(name, backup, src_dir_fd=parent, dst_dir_fd=self._fd, follow_symlinks=False)
        except PermissionError:
            # It is another user's file, or the file system has no hard links.
            source, target = (Path(nofollow.by_fd(fd)) for fd in (parent, self._fd))
            shutil.copy2(source / os.fsdecode(name), target / backup, follow_symlinks=False)

    def _make_folder(self, parent: int, above: list[bytes], name: bytes) -> None:
        self._undo.append((above, lambda fd: os.rmdir(name, dir_fd=fd)))
        os.mkdir(name, dir_fd=parent)
        self._give(parent, name, None)

    def _give(self, parent: int, name: str | bytes, like: os.stat_result | None) -> None:
        """Root must not leave its own files in another user's checkout."""
        if os.geteuid() == 0:
            like = like or os.fstat(self._top)
            os.chown(name, like.st_uid, like.st_gid, dir_fd=parent, follow_symlinks=False)


def _identity(info: os.stat_result | None) -> object:
    # Not the ctime, which our own renaming of another name of the same file would change.
    return info and (info.st_ino, info.st_mtime_ns, info.st_size, info.st_mode)


def _remove_emptied_folders(top: int, deleted: Sequence[bytes]) -> None:
    for path in sorted({parent for file in deleted for parent in paths.parents(file)}, reverse=True):
        *above, name = path.split(b"/")
        with suppress(OSError), nofollow.open_folder(top, *above) as fd:
            os.rmdir(name, dir_fd=fd)
