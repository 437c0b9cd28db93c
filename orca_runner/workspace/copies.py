"""Working copies: a pool of folders for each project, each brought to a run's start and handed out."""

import fcntl
import marshal
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from orca_runner.errors import TraceError, WorkspaceError
from orca_runner.files import private_dir, write_atomic
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.workspace import layout, nofollow, paths
from orca_runner.workspace.layout import Layout, Leased, Repository
from orca_runner.workspace.listing import (
    File,
    Folder,
    graft,
    object_id,
    outwait,
    seal,
    stamp,
    too_recent,
    tree_id,
)
from orca_runner.workspace.shadow import Shadow
from orca_runner.workspace.start import HISTORY_MOUNT, Start
from orca_runner.workspace.survey import Seen, look, unpack
from orca_runner.workspace.survey import __file__ as survey_script

_FORGED = "copy the whole run folder again, or record a new run"
_PROGRESS_STEP = 2000
# About 4,000 files, which take as long to look over as another process takes to start.
_LARGE_LISTING_BYTES = 300_000
# By hold folder, the copies that `surveying` has claimed and no lease has taken yet.
_surveys: dict[Path, tuple[Path, Popen[bytes] | None]] = {}


@dataclass(frozen=True)
class WorkingCopy:
    path: Path
    # For the `Snapshotter`.
    listing: Path


@contextmanager
def lease(
    root: Path,
    run_dir: Path,
    start: Start,
    host: Host,
    reporter: Reporter,
    *,
    owner: tuple[int, int] | None,
    hold: Path,
) -> Iterator[WorkingCopy]:
    """The workspace as `start` describes it, from the run folder alone but for exposed files.

    The copy goes to nobody else for as long as the folder `hold` exists, even after this process has died.
    """
    shadow = Shadow(run_dir / "fs")
    recorded = layout.read_versioned(run_dir / layout.LAYOUT_FILE, Layout)
    slot, survey = _surveys.pop(hold) if hold in _surveys else (_claim(root, host, hold), None)
    copy = WorkingCopy(slot / "work", slot / "listing")
    before = layout.read_cached(copy.listing, Leased)
    have = before.top if before and before.owner == owner else Folder()

    if recorded:
        _check(recorded.top, have, 0)
        if tree_id(recorded.top, object_id) != start.tree:
            raise TraceError(
                f"{run_dir / layout.LAYOUT_FILE} does not describe the run's first tree", _FORGED
            )
    else:
        recorded = Layout.of(shadow.listing(start.tree))
    builder = _Builder(shadow, owner, reporter)
    wanted = recorded.top
    for dependency in start.dependencies:
        wanted = _add(wanted, paths.split(os.fsencode(dependency.path)), Folder())
    for repository in recorded.repositories:
        _check_history(run_dir)
        names = paths.split(repository.path) if repository.path else []
        wanted = _add(wanted, [*names, b".git"], _git_folder(repository, builder))
    folders = {dependency.path for dependency in start.dependencies}
    exposed = [paths.split(os.fsencode(path)) for path in start.exposed if path not in folders]
    for names in exposed:
        wanted = _add(wanted, names, builder.host_file(root, names))

    try:
        surveyed = _result(survey) if survey else {}
        builder.build(slot, wanted, have, surveyed)
        _take_stamps(recorded.top, wanted)
        commits = {repository.path: repository.commits for repository in recorded.repositories}
        layout.write(copy.listing, Leased(recorded.top, owner, recorded.excludes, commits))
        yield copy
    finally:
        for *above, name in exposed:
            with (
                suppress(OSError),
                nofollow.open_root(slot) as top,
                nofollow.open_folder(top, b"work", *above, unlock=True) as fd,
            ):
                os.chmod(fd, os.fstat(fd).st_mode | 0o200)
                os.unlink(name, dir_fd=fd)


@contextmanager
def surveying(root: Path, host: Host, *, hold: Path) -> Iterator[None]:
    """Get a start on the `lease` with this `hold` that is to come: look over a large copy meanwhile."""
    slot = _claim(root, host, hold)
    with ExitStack() as stack:
        survey = None
        if os.path.exists(listing := slot / "listing") and listing.stat().st_size >= _LARGE_LISTING_BYTES:
            argv = [sys.executable, "-I", "-S", survey_script, os.fspath(slot / "work")]
            survey = stack.enter_context(Popen(argv, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, env={}))
            stack.callback(survey.kill)
        _surveys[hold] = slot, survey
        stack.callback(_surveys.pop, hold, None)
        yield


def _result(survey: Popen[bytes]) -> dict[bytes, Seen]:
    data, _ = survey.communicate()
    return {} if survey.returncode else marshal.loads(data)


def _claim(root: Path, host: Host, hold: Path) -> Path:
    pool = private_dir(layout.project_cache(host, root) / "copies")
    private_dir(hold)
    with nofollow.open_root(pool) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        slot = next(slot for slot in (pool / str(number) for number in count()) if not is_held(slot))
        write_atomic(private_dir(slot) / "hold", os.fsencode(hold.absolute()))
    return slot


def is_held(slot: Path) -> bool:
    return (slot / "hold").exists() and os.path.exists((slot / "hold").read_bytes())


def _check(folder: Folder, checked: Folder | None, depth: int) -> None:
    """Check the names in a run's listing and work out its trees, but for what an earlier lease has done."""
    for name, child in folder.folders.items():
        paths.check_name(name)
        if name in folder.files or depth >= paths.MAX_DEPTH:
            raise TraceError(f"the run's workspace has an impossible folder, {paths.shown(name)!r}", _FORGED)
        _check(child, checked and checked.folders.get(name), depth + 1)
    folder.stored_stamps = {}
    folder.tree = checked.tree if checked and folder.has_tree_of(checked) else None
    if folder.tree is None:
        for name in folder.files:
            paths.check_name(name)
        seal(folder, object_id)


def _take_stamps(folder: Folder, built: Folder) -> None:
    """`built` is `folder` with grafts."""
    if folder is not built:
        folder.stored_stamps = {name: seen for name, seen in built.stamps.items() if name in folder.files}
    folder.pack_stamps()
    for name, child in folder.folders.items():
        _take_stamps(child, built.folders.get(name) or Folder())


def _check_history(run_dir: Path) -> None:
    objects = run_dir.resolve() / "history" / "objects"
    # It is about to be mounted, and a link could lead to any folder of the user's.
    if objects.resolve() != objects or not objects.is_dir():
        raise TraceError(f"{objects} is missing, or is a link", _FORGED)
    # A copy made under a strict umask must still be readable by an agent that is another user.
    for path in (objects, objects / "pack", *objects.glob("pack/*")):
        if path.resolve() == path and path.exists() and not path.stat().st_mode & stat.S_IROTH:
            path.chmod(0o755 if path.is_dir() else 0o444)


def _add(top: Folder, names: list[bytes], entry: File | Folder) -> Folder:
    """Graft what no tree holds. A mount point must not lie behind a link, which would be followed."""
    for depth in range(len(names)):
        folder = top.at(names[:depth])
        if folder and names[depth] in folder.files:
            path = paths.shown(b"/".join(names))
            raise TraceError(f"the run's workspace has a file in the way of {path}", _FORGED)
    return graft(top, names, entry)


def _git_folder(repository: Repository, builder: "_Builder") -> Folder:
    files = repository.files | {b"objects/info/alternates": HISTORY_MOUNT.encode() + b"\n"}
    top = Folder()
    for path in (b"hooks", b"objects/pack", b"refs/heads", b"refs/tags"):
        top = graft(top, path.split(b"/"), Folder())
    for path, data in files.items():
        top = graft(
            top, paths.split(path), File(stat.S_IFREG | 0o644, repository.mtime_ns, builder.offer(data))
        )
    return top


class _Builder:
    """Makes a folder equal to a listing, whatever an earlier agent did to it, and stamps the listing."""

    def __init__(self, shadow: Shadow, owner: tuple[int, int] | None, reporter: Reporter) -> None:
        self._shadow = shadow
        self._owner = owner
        self._reporter = reporter
        # What is in no tree, under made-up ids: content, or a host file as its folder and names.
        self._extra: dict[bytes, bytes | tuple[Path, list[bytes]]] = {}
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

    def build(self, slot: Path, wanted: Folder, have: Folder, surveyed: Mapping[bytes, Seen]) -> None:
        """`surveyed` has what is in some of the folders now, by prefix."""
        self._surveyed = surveyed
        try:
            with nofollow.open_root(slot) as fd:
                self._folder(fd, b"work", b"", wanted, have, exists=nofollow.may(fd, b"work", os.F_OK))
        except OSError as error:
            hint = "make room there, or set XDG_CACHE_HOME to another disk"
            raise WorkspaceError(f"the working copy cannot be built in {slot}: {error}", hint) from error
        # So that whatever the agent does first changes a stamp.
        outwait(self._last_ctime_ns)
        for ctime_ns, stamps, name in self._coarse:
            if too_recent(ctime_ns):
                del stamps[name]
        if self._written >= _PROGRESS_STEP:
            self._reporter.progress("Copying the project", self._written, self._written)

    def _folder(
        self, parent: int, name: bytes, prefix: bytes, wanted: Folder, have: Folder, *, exists: bool
    ) -> None:
        if not exists:
            os.mkdir(name, 0o700, dir_fd=parent)
        elif os.lstat(name, dir_fd=parent).st_mode & 0o700 != 0o700:
            os.chmod(name, 0o700, dir_fd=parent)
        with nofollow.open_folder(parent, name) as fd:
            # First, as new files would inherit an access list.
            for attribute in os.listxattr(fd):
                if not attribute.startswith("security."):
                    os.removexattr(fd, attribute)
            stamps, folders = (self._surveyed.get(prefix) or look(fd)) if exists else (b"", [])
            present = set(folders)
            for other in present.difference(wanted.folders):
                nofollow.remove(fd, other)
            self._fill(fd, wanted, have, stamps)
            for inner, child in wanted.folders.items():
                before = have.folders.get(inner) or Folder()
                self._folder(fd, inner, prefix + inner + b"/", child, before, exists=inner in present)
            now = os.fstat(fd)
            # Left alone where it is right, so that a folder which did not change is not written to.
            if self._owner and (now.st_uid, now.st_gid) != self._owner:
                os.chown(fd, *self._owner)
            if now.st_mtime_ns != wanted.mtime_ns:
                os.utime(fd, ns=(wanted.mtime_ns, wanted.mtime_ns))
            if stat.S_IMODE(now.st_mode) != wanted.mode & 0o777:
                os.chmod(fd, wanted.mode & 0o777)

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
                nofollow.remove(fd, name)
        for name, file in wanted.files.items():
            if name not in stamps:
                self._file(fd, name, file, stamps)

    def _file(self, parent: int, name: bytes, file: File, stamps: dict[bytes, int]) -> None:
        source = self._extra[file.blob] if file.blob in self._extra else self._shadow.blob(file.blob)
        times = file.mtime_ns, file.mtime_ns
        if stat.S_ISLNK(file.mode) and isinstance(source, bytes):
            if not source or b"\0" in source:
                raise TraceError(
                    f"the run's workspace has an impossible link, {paths.shown(name)!r}", _FORGED
                )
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


@contextmanager
def _open_below(root: Path, names: list[bytes]) -> Iterator[int]:
    with (
        nofollow.open_root(root) as top,
        nofollow.open_folder(top, *names[:-1]) as folder,
        nofollow.open_file(folder, names[-1]) as fd,
    ):
        yield fd
