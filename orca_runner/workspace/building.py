"""Makes a working copy equal to a listing."""

import os
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from orca_runner.errors import TraceError, WorkspaceError
from orca_runner.files import private_dir, remove
from orca_runner.reporter import Reporter
from orca_runner.workspace import nofollow, paths
from orca_runner.workspace.halving import Half
from orca_runner.workspace.listing import File, Folder, outwait, stamp, too_recent
from orca_runner.workspace.shadow import Shadow
from orca_runner.workspace.survey import Seen, look, unpack

FORGED = "copy the whole run folder again, or record a new run"
# Beside a copy. All in it is deleted once the copy is built.
TRASH = "trash"
_PROGRESS_STEP = 2000


class Builder:
    """Makes a folder equal to a listing, whatever an earlier agent did to it, and stamps the listing."""

    def __init__(self, shadow: Shadow, owner: tuple[int, int] | None, reporter: Reporter) -> None:
        self._shadow = shadow
        self._owner = owner
        self._reporter = reporter
        # What is in no tree, under made-up ids: content, or a host file as its folder and names.
        self._extra: dict[bytes, bytes | tuple[Path, list[bytes]]] = {}
        self._sweeper: threading.Thread | None = None
        self._written = 0
        self._last_ctime_ns = 0
        # Files on a file system whose ctimes are whole seconds, which is too long to wait for.
        self._coarse: list[tuple[int, dict[bytes, int], bytes]] = []

    def offer(self, source: bytes | tuple[Path, list[bytes]]) -> bytes:
        key = os.urandom(20)
        self._extra[key] = source
        return key

    def host_file(self, root: Path, names: list[bytes]) -> File:
        try:
            with _open_below(root, names) as fd:
                info = os.fstat(fd)
        except OSError as error:
            path = paths.shown(b"/".join(names))
            raise WorkspaceError(
                f"the run was recorded with --expose {path}, which cannot be read here",
                f"put that file in {root} ({error.strerror})",
            ) from error
        return File(info.st_mode, info.st_mtime_ns, self.offer((root, names)))

    def build(
        self,
        slot: Path,
        wanted: Folder,
        have: Folder,
        surveyed: Mapping[bytes, Seen],
        half: Half | None = None,
    ) -> None:
        """`surveyed` has what is in some of the folders now, by prefix."""
        self._surveyed, self._half, trash = surveyed, half, slot / TRASH
        try:
            with nofollow.open_root(slot) as fd, nofollow.open_root(private_dir(trash)) as self._trash:
                self._folder(fd, b"work", b"", wanted, have, exists=nofollow.may(fd, b"work", os.F_OK))
        except OSError as error:
            hint = "make room there, or set XDG_CACHE_HOME to another disk"
            raise WorkspaceError(f"the working copy cannot be built in {slot}: {error}", hint) from error
        finally:
            if half:
                half.stop()
            self._sweeper = threading.Thread(target=_sweep, args=[trash], daemon=True)
            self._sweeper.start()
        # So that whatever the agent does first changes a stamp.
        outwait(self._last_ctime_ns)
        for ctime_ns, stamps, name in self._coarse:
            if too_recent(ctime_ns):
                del stamps[name]
        if self._written >= _PROGRESS_STEP:
            self._reporter.progress("Copying the project", self._written, self._written)

    def finish_sweeping(self) -> None:
        if self._sweeper:
            self._sweeper.join()

    def _throw_away(self, parent: int, folder: bytes) -> None:
        """An earlier agent's build may have left many files, and this one need not wait while they go."""
        try:
            os.chmod(folder, 0o700, dir_fd=parent)
            os.rename(folder, os.urandom(8).hex(), src_dir_fd=parent, dst_dir_fd=self._trash)
        except OSError:
            remove(parent, folder)

    def _folder(
        self, parent: int, name: bytes, prefix: bytes, wanted: Folder, have: Folder, *, exists: bool
    ) -> None:
        if exists and self._is_right(prefix, wanted, have):
            return
        if not exists:
            os.mkdir(name, 0o700, dir_fd=parent)
        elif os.lstat(name, dir_fd=parent).st_mode & 0o700 != 0o700:
            os.chmod(name, 0o700, dir_fd=parent)
        with nofollow.open_folder(parent, name) as fd:
            stamps, folders, (*_, attributes) = (self._surveyed.get(prefix) if exists else None) or look(fd)
            # First, as new files would inherit an access list.
            for attribute in attributes:
                os.removexattr(fd, attribute)
            present = set(folders)
            for other in present.difference(wanted.folders):
                self._throw_away(fd, other)
            self._fill(fd, wanted, have, stamps)
            for inner, child in wanted.folders.items():
                below = prefix + inner + b"/"
                moved = self._half.move_in(below, fd, inner) if self._half else None
                before = moved or have.folders.get(inner) or Folder()
                self._folder(fd, inner, below, child, before, exists=bool(moved) or inner in present)
            now = os.fstat(fd)
            # Left alone where it is right, so that a folder which did not change is not written to.
            if self._owner and (now.st_uid, now.st_gid) != self._owner:
                os.chown(fd, *self._owner)
            if now.st_mtime_ns != wanted.mtime_ns:
                os.utime(fd, ns=(wanted.mtime_ns, wanted.mtime_ns))
            if stat.S_IMODE(now.st_mode) != wanted.mode & 0o777:
                os.chmod(fd, wanted.mode & 0o777)

    def _is_right(self, prefix: bytes, wanted: Folder, have: Folder | None) -> bool:
        """Whether the survey found nothing to mend in or below this folder. If so, it is stamped."""
        if have is None or prefix not in self._surveyed:
            return False
        stamps, folders, (mode, mtime_ns, owner, attributes) = self._surveyed[prefix]
        right = (
            (stamps, mode, mtime_ns) == (have.stored_stamps, wanted.mode & 0o777, wanted.mtime_ns)
            and self._owner in (None, owner)
            and not attributes
            and wanted.has_files_of(have)
            and wanted.folders.keys() == set(folders)
            and all(
                self._is_right(prefix + name + b"/", child, have.folders.get(name))
                for name, child in wanted.folders.items()
            )
        )
        if right:
            wanted.stored_stamps = stamps
        return right

    def _fill(self, fd: int, wanted: Folder, have: Folder, found: bytes) -> None:
        """Make its files right, given the stamps that they have now."""
        if found == have.stored_stamps and wanted.has_files_of(have):
            wanted.stored_stamps = found
            return
        stamps = wanted.stamps
        for name, seen in unpack(found).items():
            if (
                have.stamps.get(name) == seen
                and name in have.files
                and wanted.files.get(name) == have.files[name]
            ):
                stamps[name] = seen
            else:
                remove(fd, name)
        for name, file in wanted.files.items():
            if name not in stamps:
                self._file(fd, name, file, stamps)

    def _file(self, parent: int, name: bytes, file: File, stamps: dict[bytes, int]) -> None:
        source = self._extra[file.blob] if file.blob in self._extra else self._shadow.blob(file.blob)
        times = file.mtime_ns, file.mtime_ns
        if stat.S_ISLNK(file.mode) and isinstance(source, bytes):
            if not source or b"\0" in source:
                raise TraceError(f"the run's workspace has an impossible link, {paths.shown(name)!r}", FORGED)
            os.symlink(source, name, dir_fd=parent)
            if self._owner:
                os.chown(name, *self._owner, dir_fd=parent, follow_symlinks=False)
            os.utime(name, ns=times, dir_fd=parent, follow_symlinks=False)
            info = os.lstat(name, dir_fd=parent)
        else:
            fd = os.open(name, nofollow.NEW_FILE, file.mode & 0o777, dir_fd=parent)
            try:
                if isinstance(source, bytes):
                    nofollow.write_all(fd, source)
                else:
                    with _open_below(*source) as original:
                        nofollow.copy_all(original, fd)
                if self._owner:
                    os.chown(fd, *self._owner)
                os.utime(fd, ns=times)
                info = os.fstat(fd)
                # The umask seldom takes anything away.
                if (info.st_mode ^ file.mode) & 0o777:
                    os.chmod(fd, file.mode & 0o777)
                    info = os.fstat(fd)
            finally:
                os.close(fd)
        stamps[name] = stamp(info)
        self._last_ctime_ns = info.st_ctime_ns
        if info.st_ctime_ns % 10**9 == 0:
            self._coarse.append((info.st_ctime_ns, stamps, name))
        self._written += 1
        if self._written % _PROGRESS_STEP == 0:
            self._reporter.progress("Copying the project", self._written)


def _sweep(trash: Path) -> None:
    """What a failure or a kill leaves, the next lease sweeps."""
    with suppress(OSError), nofollow.open_root(trash) as fd:
        for name in nofollow.list_names(fd):
            remove(fd, name)


@contextmanager
def _open_below(root: Path, names: list[bytes]) -> Iterator[int]:
    with (
        nofollow.open_root(root) as top,
        nofollow.open_folder(top, *names[:-1]) as folder,
        nofollow.open_file(folder, names[-1]) as fd,
    ):
        yield fd
