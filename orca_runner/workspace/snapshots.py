"""Snapshots of the workspace while an agent works in it. Starts no process and follows no link."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from orca_runner.errors import WorkspaceError
from orca_runner.workspace import keeping, layout
from orca_runner.workspace.listing import Folder, Store, differences, graft, tree_id
from orca_runner.workspace.rewind import rewind
from orca_runner.workspace.scanner import Scanner, Touched
from orca_runner.workspace.selection import IGNORE_FILE, VENV_MARK, Place, Selection
from orca_runner.workspace.shadow import Shadow
from orca_runner.workspace.start import Start
from orca_runner.workspace.watcher import Names, Watcher


@dataclass(frozen=True)
class Final:
    tree: str
    # Whether anything was left for `orca apply`.
    pending: bool


class _View(Scanner):
    def __init__(self, selection: Selection, store: Store, watcher: Watcher, *, unlock: bool) -> None:
        super().__init__(selection, store, unlock=unlock)
        self._watcher = watcher

    def entering(self, place: Place) -> None:
        self._watcher.watch(place.fd, place.names)

    def can_vouch(self, info: os.stat_result) -> bool:
        # Under another of its names it may be mapped, and then change without a new ctime.
        return info.st_nlink == 1 and super().can_vouch(info)


class Snapshotter:
    """`run_dir/fs` must already hold the objects of `start.tree`. `listing` is the working copy's.

    With `in_place` the view is the checkout itself: its masked files are never read, and no mode is changed.
    """

    def __init__(
        self, view: Path, run_dir: Path, start: Start, listing: Path, *, in_place: bool = False
    ) -> None:
        leased = layout.read_cached(listing, layout.Leased)
        if leased is None:
            raise WorkspaceError(
                f"the listing of the working copy is gone: {listing}", "record the run again"
            )
        self.shadow = Shadow(run_dir / "fs")
        self._view = view
        self._start = start
        self._leased = leased
        self._top = leased.top
        self._watcher = Watcher()
        # Until a scan has run to its end, the watcher's news cannot be relied on.
        self._in_step = False
        known = {prefix: folder.files.keys() for prefix, folder in leased.top.walk() if folder.tree != b""}
        withheld = map(os.fsencode, [*start.exposed, *(folder.path for folder in start.dependencies)])
        masked = [os.fsencode(path) for path in start.masked if in_place]
        self._stand_ins = [
            (names, folder.files[names[-1]])
            for names in (path.split(b"/") for path in masked)
            if (folder := leased.top.at(names[:-1])) and names[-1] in folder.files
        ]
        selection = Selection(known, leased.excludes, start.track, [*withheld, *masked])
        self._scanner = _View(selection, self.shadow.store, self._watcher, unlock=not in_place)

    def __enter__(self) -> Snapshotter:
        self._watcher.__enter__()
        try:
            self.take()
        except BaseException:
            self._watcher.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._watcher.__exit__()

    def take(self) -> str:
        """The tree that the view is now."""
        paths, sure = self._watcher.collect()
        sure = sure and self._in_step and not any(names[-1] in (IGNORE_FILE, VENV_MARK) for names in paths)
        self._in_step = False
        self._distrust(paths)
        top = self._top
        # A listing counts only once all that it names is stored.
        with self.shadow.batch():
            if sure and paths:
                top = self._scanner.scan(self._view, top, _as_touched(paths))
                sure = not self._scanner.saw_hard_link
            if not sure:
                self._watcher.start_over()
                top = self._scanner.scan(self._view, top)
        self._top, self._in_step = top, True
        for names, file in self._stand_ins:
            top = graft(top, names, file)
        return tree_id(top, self.shadow.store)

    def rewind(self, tree: str, chosen: Callable[[bytes], bool]) -> None:
        """Make the chosen paths of the view as `tree` has them."""
        deltas = self.shadow.deltas(self.take(), tree)
        rewind(self._view, self.shadow, [delta for delta in deltas if chosen(delta.path)])

    def finish(self, pending_dir: Path | None) -> Final:
        """The last snapshot, which relies on no event. The agent must be dead."""
        # A page that is mapped and already dirty can change again without a new ctime.
        self._distrust(tuple(path.split(b"/")) for path, _, _ in differences(self._leased.top, self._top))
        self._in_step = False
        tree = self.take()
        if pending_dir is None:
            return Final(tree, False)
        kept = keeping.keep(
            pending_dir, self._view, self._start, self._leased, self._top, self._scanner.left_out, self.shadow
        )
        return Final(tree, kept)

    def _distrust(self, paths: Iterable[Names]) -> None:
        for *above, name in paths:
            folder: Folder | None = self._top.at(above)
            if folder:
                folder.stamps.pop(name, None)


def _as_touched(paths: Iterable[Names]) -> Touched:
    top: Touched = {}
    for *above, name in paths:
        place: Touched | None = top
        for step in above:
            place = None if place is None else place.setdefault(step, {})
        if place is not None:
            place[name] = None
    return top
