"""Turns a folder on disk into a listing, reading only the files that an earlier listing cannot vouch for."""

import errno
import os
from collections.abc import Set
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG

from orca_runner.workspace import nofollow
from orca_runner.workspace.listing import File, Folder, Kind, Store, seal, stamp, too_recent
from orca_runner.workspace.paths import MAX_DEPTH, RESERVED
from orca_runner.workspace.selection import Place, Reason, Selection
from orca_runner.workspace.survey import STAMPED, names_in, pack

MAX_FILE_BYTES = 256 << 20

# Where to look, by name: at all of that entry (None), or only at these places inside it.
Touched = dict[bytes, "Touched | None"]
_Statuses = dict[bytes, os.stat_result]


class Scanner:
    """With `unlock`, entries whose owner has taken away their own access are read all the same."""

    def __init__(self, selection: Selection, store: Store, *, unlock: bool) -> None:
        self._selection = selection
        self._keep = store
        self._unlock = unlock
        # Of the last scan.
        self.left_out: dict[bytes, Reason] = {}
        self.saw_hard_link = False

    def scan(self, root: Path, old: Folder, touched: Touched | None = None) -> Folder:
        """A sealed listing. All outside `touched` is taken from `old` unseen."""
        self.left_out = {}
        self.saw_hard_link = False
        with nofollow.open_root(root, unlock=self._unlock) as fd:
            return self._folder(Place(fd, b"", None, self._selection.excludes, self._unlock), old, touched)

    def entering(self, place: Place) -> None:
        """Called before a folder is listed in full."""

    def reading(self, place: Place, name: bytes) -> None:
        """Called before a file is read."""

    def why_not(self, place: Place, name: bytes, is_folder: bool) -> Reason | None:
        return self._selection.why_not(place, name, is_folder)

    def can_vouch(self, info: os.stat_result) -> bool:
        """Whether a file that is about to be read can be known again by its stamp."""
        return not too_recent(info.st_ctime_ns)

    def _store(self, kind: Kind, data: bytes) -> bytes:
        try:
            return self._keep(kind, data)
        except OSError as error:
            # It must not pass for a file that has gone, or is too large.
            if error.errno in nofollow.GONE or error.errno == errno.EFBIG:
                raise OSError(errno.EIO, error.strerror) from error
            raise

    def _folder(self, place: Place, old: Folder, touched: Touched | None) -> Folder:
        own = os.fstat(place.fd)
        new = Folder(own.st_mode, own.st_mtime_ns)
        if touched is None:
            self.entering(place)
        known = self._selection.known.get(place.prefix, frozenset())
        withheld = self._selection.withheld.get(place.prefix)
        skipped = RESERVED | withheld if withheld else RESERVED
        intact, vouched = False, old.stored_stamps
        if touched is None:
            found = nofollow.statuses(place.fd)
            others = None if withheld else _others_if_intact(found, old, known)
            if others is not None:
                found, intact = others, True
        else:
            found = dict(nofollow.entries(place.fd, touched))
            new.stored_files, new.stored_stamps = dict(old.files), dict(old.stamps)
            new.folders = dict(old.folders)
            for name in touched:
                new.files.pop(name, None)
                new.folders.pop(name, None)
                new.stamps.pop(name, None)

        for name, info in found.items():
            if name in skipped:
                continue
            try:
                if S_ISDIR(info.st_mode):
                    self._subfolder(place, name, name in known, old, new, touched and touched[name])
                    continue
                if info.st_nlink > 1:
                    self.saw_hard_link = True
                if name not in known and (reason := self.why_not(place, name, False)):
                    self.left_out[place.prefix + name] = reason
                elif old.stamps.get(name) == (seen := stamp(info)) and name in old.files:
                    new.files[name] = old.files[name]
                    new.stamps[name] = seen
                elif S_ISREG(info.st_mode) or S_ISLNK(info.st_mode):
                    self._file(place, name, info, new)
            except OSError as error:
                if error.errno == errno.EFBIG:
                    self.left_out[place.prefix + name] = Reason.TOO_LARGE
                elif isinstance(error, PermissionError) and error.filename == name:
                    self.left_out[place.prefix + name] = Reason.UNREADABLE
                elif error.errno not in nofollow.GONE:
                    raise

        if intact and new.files:
            new.stored_files, new.stored_stamps = old.files | new.files, old.stamps | new.stamps
        elif intact:
            new.stored_files, new.stored_stamps = old.stored_files, vouched
        if touched is None:
            new.pack_stamps()
        if new.has_tree_of(old):
            new.tree = old.tree
        seal(new, self._store)
        return new

    def _subfolder(
        self, place: Place, name: bytes, known: bool, old: Folder, new: Folder, touched: Touched | None
    ) -> None:
        path = place.prefix + name
        if len(place.names) >= MAX_DEPTH:
            self.left_out[path] = Reason.TOO_DEEP
        elif not (known or path + b"/" in self._selection.known) and (why := self.why_not(place, name, True)):
            self.left_out[path] = why
        else:
            before = old.folders.get(name)
            with nofollow.open_folder(place.fd, name, unlock=self._unlock) as fd:
                if not nofollow.may(fd, b".", os.X_OK):
                    raise PermissionError(errno.EACCES, "cannot be entered", name)
                inside = touched if before else None
                new.folders[name] = self._folder(place.child(fd, name), before or Folder(), inside)

    def _file(self, place: Place, name: bytes, info: os.stat_result, new: Folder) -> None:
        self.reading(place, name)
        vouched = self.can_vouch(info)
        if S_ISLNK(info.st_mode):
            data = os.readlink(name, dir_fd=place.fd)
        else:
            data = nofollow.read_file(place.fd, name, MAX_FILE_BYTES, unlock=self._unlock)
        new.files[name] = File(info.st_mode, info.st_mtime_ns, self._store(b"blob", data))
        if vouched:
            new.stamps[name] = stamp(info)


def _others_if_intact(found: _Statuses, old: Folder, known: Set[bytes]) -> _Statuses | None:
    """All that `old` has no file for, if its files are as they were and no rule can leave one out.

    This is most of a scan, so it loops in C alone.
    """
    if not isinstance(packed := old.stored_stamps, bytes):
        return None
    names = names_in(packed)
    try:
        now = pack(names, map(hash, map(STAMPED, map(found.__getitem__, names))))
    except KeyError:
        return None
    if now != packed or not all(map(known.__contains__, names)):
        return None
    return {name: found[name] for name in sorted(found.keys() - names)} if len(found) > len(names) else {}
