"""A run's `fs/`: the trees and blobs of its snapshots. Never the user's own `.git`.

Only `objects/` is opened, so the configuration and alternates of a run from a stranger count for nothing.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from orca_runner.errors import OrcaError, TraceError
from orca_runner.files import private_dir, write_atomic
from orca_runner.workspace import changes, paths
from orca_runner.workspace.changes import Change as Change
from orca_runner.workspace.changes import Delta
from orca_runner.workspace.listing import (
    DEFAULT_MTIME_NS,
    File,
    Folder,
    Kind,
    git_mode,
    graft,
    object_id,
    tree_id,
)
from orca_runner.workspace.objects import ObjectFolder
from orca_runner.workspace.packs import PACK_FILE, PACK_TYPES, link_or_copy

if TYPE_CHECKING:
    import pygit2

_EMPTY_TREE = object_id(b"tree", b"")
TREE_ENTRY = re.compile(rb"([0-7]{5,6}) ([^\0]*)\0(.{20})", re.DOTALL)
_LOOSE_FILE = re.compile(r"[0-9a-f]{38}")
GITLINK = 0o160000
# A few forged trees that name each other can describe billions of files.
_MAX_ENTRIES = 2_000_000
_KEPT_TREES = 32
_CONFIG = b"[core]\n\tbare = true\n\tautocrlf = false\n\tfsmonitor = false\n[gc]\n\tauto = 0\n"
_HINT = "copy the whole run folder again, with its fs/, or record a new run"


def init_git_dir(git_dir: Path) -> Path:
    """Make an empty bare repository, if there is none. Returns its folder of packs."""
    if not (git_dir / "HEAD").exists():
        private_dir(git_dir / "refs")
        write_atomic(git_dir / "config", _CONFIG)
        write_atomic(git_dir / "HEAD", b"ref: refs/heads/main\n")
    return private_dir(git_dir / "objects" / "pack")


def share_objects(from_run_dir: Path, to_run_dir: Path) -> None:
    """Give one run all the objects of another."""
    objects = init_git_dir(to_run_dir / "fs").parent
    for folder in filter(Path.is_dir, (from_run_dir / "fs" / "objects").glob("*")):
        named = PACK_FILE if folder.name == "pack" else _LOOSE_FILE
        with os.scandir(folder) as files:
            names = [f.name for f in files if named.fullmatch(f.name) and f.is_file(follow_symlinks=False)]
        if names and folder.name != "info":
            target = private_dir(objects / folder.name)
            for name in names:
                link_or_copy(f"{folder}/{name}", f"{target}/{name}")


class Shadow:
    """Methods that read raise TraceError when an object is missing or damaged."""

    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir
        self._made = False
        # From one snapshot to the next, half of the trees were read a moment ago.
        self._entries = lru_cache(_KEPT_TREES)(self._read_entries)
        self._objects = ObjectFolder(git_dir / "objects")
        self.batch = self._objects.batch

    @cached_property
    def _odb(self) -> pygit2.Odb:
        import pygit2

        objects = str(self._git_dir / "objects")
        odb = pygit2.Odb()
        odb.add_backend(pygit2.OdbBackendPack(objects), 2)
        odb.add_backend(pygit2.OdbBackendLoose(objects, 1, False, 0o700, 0o600), 1)
        return odb

    def store(self, kind: Kind, data: bytes) -> bytes:
        if not self._made:
            init_git_dir(self._git_dir)
            self._made = True
        return self._objects.write(kind, data)

    def read(self, kind: Kind, oid: bytes) -> bytes:
        if (data := self._objects.read(kind, oid)) is not None:
            return data
        import pygit2

        try:
            found, data = self._odb.read(pygit2.Oid(raw=oid))
            if found == PACK_TYPES[kind]:
                return data
        except KeyError, ValueError, OSError, pygit2.GitError:
            pass
        raise TraceError(f"{kind.decode()} {oid.hex()} is missing or damaged in {self._git_dir}", _HINT)

    def blob(self, oid: bytes) -> bytes:
        return self.read(b"blob", oid)

    def write_files(self, files: Mapping[str, tuple[bytes, int]]) -> str:
        """A tree of regular files, given as content and mode. Of a mode, only the executable bit is kept."""
        folder = Folder()
        for path, (data, mode) in files.items():
            file = File(stat.S_IFREG | mode & 0o777, DEFAULT_MTIME_NS, self.store(b"blob", data))
            folder = graft(folder, paths.split(os.fsencode(path)), file)
        return tree_id(folder, self.store)

    def read_files(self, tree: str) -> dict[str, tuple[bytes, int]]:
        """A tree's regular files, with mode 0644 or 0755. Their paths are safe to join to a folder."""
        return {
            os.fsdecode(path): (self.blob(file.blob), file.mode & 0o777)
            for path, _, file in self.deltas(_EMPTY_TREE.hex(), tree)
            if file and stat.S_ISREG(file.mode)
        }

    def listing(self, tree: str) -> Folder:
        """A tree as an unsealed listing, with default modes and mtimes."""
        top = Folder()
        for path, _, file in self.deltas(_EMPTY_TREE.hex(), tree):
            *names, name = path.split(b"/")
            folder = top
            for step in names:
                folder = folder.folders.get(step) or folder.folders.setdefault(step, Folder())
            if file:
                folder.files[name] = file
        return top

    def deltas(self, old: str, new: str) -> list[Delta]:
        """The files that differ, by path. Folders that are the same on both sides are not read."""
        found: list[Delta] = []
        queue = [(b"", _raw(old), _raw(new))]
        seen = 0
        while queue:
            prefix, *trees = queue.pop()
            before, after = map(self._entries, trees)
            names = {name for name, _ in before.items() ^ after.items()}
            seen += len(names)
            if seen > _MAX_ENTRIES or prefix.count(b"/") > paths.MAX_DEPTH:
                raise TraceError(f"a tree in {self._git_dir} is too large or too deep to be real", _HINT)
            for name in names:
                paths.check_name(name)
                old_file, old_tree = _file_or_tree(before.get(name))
                new_file, new_tree = _file_or_tree(after.get(name))
                if old_file != new_file:
                    found.append(Delta(prefix + name, old_file, new_file))
                if old_tree != new_tree:
                    queue.append((prefix + name + b"/", old_tree, new_tree))
        return sorted(found, key=lambda delta: delta.path)

    def changes(self, old: str, new: str) -> list[Change]:
        return changes.describe(self.deltas(old, new), self.blob)

    def changed_contents(self, old: str, new: str) -> Iterator[bytes]:
        """The new content of each file that was added or modified."""
        return (self.blob(delta.new.blob) for delta in self.deltas(old, new) if delta.new)

    def patch(self, old: str, new: str) -> bytes:
        """In the form that `git apply` takes, binary files included."""
        return changes.patch(self.deltas(old, new), self.blob)

    def verify(self, trees: Iterable[str]) -> list[str]:
        """What is wrong with these trees. Every object is read and hashed, but only once."""
        problems: list[str] = []
        checked: set[bytes] = set()
        previous = _EMPTY_TREE.hex()
        for tree in dict.fromkeys(trees):
            try:
                deltas = self.deltas(previous, tree)
            except OrcaError as error:
                problems.append(f"snapshot {tree}: {error.message}")
                continue
            previous = tree
            for path, _, file in deltas:
                if file and file.blob not in checked:
                    checked.add(file.blob)
                    try:
                        self.blob(file.blob)
                    except TraceError as error:
                        problems.append(f"snapshot {tree}: {paths.shown(path)}: {error.message}")
        return problems

    def _read_entries(self, tree: bytes) -> dict[bytes, tuple[bytes, bytes]]:
        if tree == _EMPTY_TREE:
            return {}
        data = self.read(b"tree", tree)
        found = TREE_ENTRY.findall(data)
        entries = {name: (mode, oid) for mode, name, oid in found}
        # A name given twice, as a link and as a folder, is how a forged tree puts a link in mid-path.
        if len(entries) != len(found) or len(b"".join(chain(*found))) + 2 * len(found) != len(data):
            raise TraceError(f"tree {tree.hex()} in {self._git_dir} is malformed", _HINT)
        return entries


def _raw(tree: str) -> bytes:
    if not re.fullmatch(r"[0-9a-f]{40}", tree):
        raise TraceError(f"{tree!r} is not the id of a tree", _HINT)
    return bytes.fromhex(tree)


def _file_or_tree(entry: tuple[bytes, bytes] | None) -> tuple[File | None, bytes]:
    mode = int(entry[0], 8) if entry else GITLINK
    # Other recorders store a nested repository as a gitlink, without its files.
    if entry is None or mode == GITLINK:
        return None, _EMPTY_TREE
    if stat.S_ISDIR(mode):
        return None, entry[1]
    return File(git_mode(mode), DEFAULT_MTIME_NS, entry[1]), _EMPTY_TREE
