"""A run's snapshots and history, written anew without some values."""

import os
import stat
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import pygit2

from orca_runner.errors import TraceError
from orca_runner.room import for_want_of_room
from orca_runner.sharing.contents import Contents, Entry, object_name
from orca_runner.sharing.eraser import Eraser
from orca_runner.sharing.objects import Objects, Reached, hex_ids
from orca_runner.workspace.layout import LAYOUT_FILE, Layout, Repository
from orca_runner.workspace.listing import File, Folder, Kind, object_id
from orca_runner.workspace.shadow import TREE_ENTRY


class GitScrub:
    """`moved` and `changed_paths` are complete once `entries` has been read through."""

    def __init__(self, contents: Contents, eraser: Eraser) -> None:
        self._contents, self._eraser = contents, eraser
        # Old id to new, for the blobs and trees that have changed.
        self.moved: dict[bytes, bytes] = {}
        self.changed_paths: set[bytes] = set()
        # Commits and tags keep their ids, which the agent has seen: git is told to read these in their place.
        self._replaced: dict[bytes, bytes] = {}
        self._past_moved: dict[bytes, bytes] = {}

    def entries(self) -> Iterator[Entry]:
        contents = self._contents
        yield from self._store("fs", contents.fs, contents.in_fs, self.moved)
        yield from self._store("history", contents.history, contents.in_history, self._past_moved)
        if old := contents.layout:
            repositories = [self._repository(one) for one in old.repositories]
            new = Layout(old.version, self._folder(old.top), self._eraser.text(old.excludes), repositories)
            yield Entry(LAYOUT_FILE, msgspec.msgpack.encode(new))

    def _store(
        self, store: str, objects: Objects, reached: dict[bytes, Reached], moved: dict[bytes, bytes]
    ) -> Iterator[Entry]:
        done: set[bytes] = set()

        def rewrite(oid: bytes) -> Iterator[Entry]:
            if oid in done or oid not in reached:
                return
            done.add(oid)
            (kind, path), old = reached[oid], objects.read(oid)
            if kind == b"tree":
                for _, _, child in TREE_ENTRY.findall(old):
                    yield from rewrite(child)
            elif kind == b"commit":
                for tree in hex_ids(old.partition(b"\n")[0]):
                    yield from rewrite(tree)
            new = self._content(kind, old, moved)
            if new == old or kind in (b"commit", b"tag"):
                yield Entry(object_name(store, kind, oid), new)
            if new != old:
                new_id = object_id(kind, new)
                (self._replaced if kind in (b"commit", b"tag") else moved)[oid] = new_id
                self.changed_paths.update([path] * (kind == b"blob"))
                yield Entry(object_name(store, kind, new_id), new)

        for oid in reached:
            yield from rewrite(oid)

    def _content(self, kind: Kind, old: bytes, moved: dict[bytes, bytes]) -> bytes:
        if kind == b"blob":
            return self._eraser.text(old)
        if kind != b"tree":
            first, rest = old.split(b"\n", 1)
            for tree in hex_ids(first):
                first = first.replace(tree.hex().encode(), moved.get(tree, tree).hex().encode())
            return first + b"\n" + self._eraser.text(rest)
        entries = TREE_ENTRY.findall(old)
        new = [(mode, self._eraser.text(name), moved.get(oid, oid)) for mode, name, oid in entries]
        if new == entries:
            return old
        if len({name for _, name, _ in new}) < len(new):
            raise ValueError("two files would get the same name")
        new.sort(key=lambda entry: entry[1] + b"/" * stat.S_ISDIR(int(entry[0], 8)))
        return b"".join(b"%s %s\0%s" % entry for entry in new)

    def _folder(self, old: Folder) -> Folder:
        name_of, moved = self._eraser.text, self.moved
        files = {
            name_of(name): File(file.mode, file.mtime_ns, moved.get(file.blob, file.blob))
            for name, file in old.files.items()
        }
        folders = {name_of(name): self._folder(child) for name, child in old.folders.items()}
        return Folder(old.mode, old.mtime_ns, old.tree and moved.get(old.tree, old.tree), files, folders)

    def _repository(self, old: Repository) -> Repository:
        erase = self._eraser.text
        files: dict[bytes, bytes] = {}
        for name, data in old.files.items():
            if name == b"index":
                files |= self._index(data)
            elif name.startswith((b"objects/", b"sharedindex.")):
                if self._eraser.is_clean(zlib.decompress(data) if name.startswith(b"objects/") else data):
                    files[name] = data
            else:
                files[erase(name)] = erase(data)
        refs = {line[41:]: line[:40] for line in files.get(b"packed-refs", b"").splitlines()}
        for oid in self._past_moved:
            refs.pop(b"refs/replace/" + oid.hex().encode(), None)
        for oid, new_id in self._replaced.items():
            refs[b"refs/replace/" + oid.hex().encode()] = new_id.hex().encode()
        files[b"packed-refs"] = b"".join(b"%s %s\n" % (refs[name], name) for name in sorted(refs))
        return Repository(erase(old.path), files, old.mtime_ns, old.commits)

    def _index(self, data: bytes) -> dict[bytes, bytes]:
        """Nothing, for an index that libgit2 cannot mend. Git then takes all files for untracked."""
        moved = self._past_moved
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "index")).write_bytes(data)
            try:
                index, changed = pygit2.Index(str(path)), False
                for entry in list(index):
                    name = self._eraser.text(os.fsencode(entry.path))
                    new = os.fsdecode(name), moved.get(entry.id.raw, entry.id.raw)
                    if new != (entry.path, entry.id.raw):
                        index.remove(entry.path)
                        index.add(pygit2.IndexEntry(new[0], pygit2.Oid(raw=new[1]), entry.mode))
                        changed = True
                if changed or not self._eraser.is_clean(data):
                    index.write()
                    data = path.read_bytes()
            except (pygit2.GitError, OSError, ValueError) as error:
                if for_want_of_room(error):
                    hint = "nothing was changed; make room there, or set TMPDIR"
                    raise TraceError(f"cannot write in {folder}: {error}", hint) from error
                if any(oid in data for oid in moved):
                    return {}
        return {b"index": data} if self._eraser.is_clean(data) else {}
