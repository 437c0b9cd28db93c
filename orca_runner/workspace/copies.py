"""Working copies: a pool of folders for each project, each brought to a run's start and handed out."""

import fcntl
import marshal
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from orca_runner.errors import TraceError
from orca_runner.files import private_dir, write_atomic
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.workspace import layout, nofollow, paths
from orca_runner.workspace.building import FORGED, TRASH, Builder
from orca_runner.workspace.halving import Half
from orca_runner.workspace.layout import Layout, Leased, Repository
from orca_runner.workspace.listing import (
    File,
    Folder,
    graft,
    object_id,
    seal,
    tree_id,
)
from orca_runner.workspace.shadow import Shadow
from orca_runner.workspace.start import HISTORY_MOUNT, Start
from orca_runner.workspace.survey import Seen
from orca_runner.workspace.survey import __file__ as survey_script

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
            raise TraceError(f"{run_dir / layout.LAYOUT_FILE} does not describe the run's first tree", FORGED)
    else:
        recorded = Layout.of(shadow.listing(start.tree))
    builder = Builder(shadow, owner, reporter)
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
        aside = slot / TRASH / os.urandom(8).hex()
        half = None if copy.path.exists() else Half(recorded.top, run_dir / "fs", owner, aside)
        builder.build(slot, wanted, have, surveyed, half)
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
        builder.finish_sweeping()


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
            raise TraceError(f"the run's workspace has an impossible folder, {paths.shown(name)!r}", FORGED)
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
        raise TraceError(f"{objects} is missing, or is a link", FORGED)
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
            raise TraceError(f"the run's workspace has a file in the way of {path}", FORGED)
    return graft(top, names, entry)


def _git_folder(repository: Repository, builder: Builder) -> Folder:
    files = repository.files | {b"objects/info/alternates": HISTORY_MOUNT.encode() + b"\n"}
    top = Folder()
    for path in (b"hooks", b"objects/pack", b"refs/heads", b"refs/tags"):
        top = graft(top, path.split(b"/"), Folder())
    for path, data in files.items():
        top = graft(
            top, paths.split(path), File(stat.S_IFREG | 0o644, repository.mtime_ns, builder.offer(data))
        )
    return top
