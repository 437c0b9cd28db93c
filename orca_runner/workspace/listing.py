"""A listing: what a folder holds, as a git tree does, along with modes, mtimes and empty folders."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from orca_runner.errors import TraceError
from orca_runner.workspace.survey import STAMPED, pack, unpack

Kind = Literal[b"blob", b"tree", b"commit", b"tag"]
# Keeps a git object, and returns its raw id.
Store = Callable[[Kind, bytes], bytes]
Mode = Annotated[int, msgspec.Meta(ge=0, le=0o177777)]

# The clock that file times are taken from. Python has no name for it.
_CLOCK_REALTIME_COARSE = 5
FOLDER_MODE = stat.S_IFDIR | 0o755
# For entries whose real mtime is unknown: 2020-01-01, as zip files can hold nothing before 1980.
DEFAULT_MTIME_NS = 1_577_836_800 * 10**9


class File(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A regular file or a symbolic link."""

    mode: Mode
    mtime_ns: int
    blob: bytes


# Most folders of a large project go from one listing to the next without being decoded.
if TYPE_CHECKING:
    _Files = dict[bytes, File] | msgspec.Raw
else:
    _Files = msgspec.Raw
_FILES = msgspec.msgpack.Decoder(dict[bytes, File])


class Folder(msgspec.Struct, array_like=True, gc=False):
    mode: Mode = FOLDER_MODE
    mtime_ns: int = DEFAULT_MTIME_NS
    # None until `seal` has worked it out. Empty for a folder with no file at any depth.
    tree: bytes | None = None
    stored_files: _Files = {}
    folders: dict[bytes, Folder] = {}
    # Packed only where every file has one.
    stored_stamps: dict[bytes, int] | bytes = {}

    @property
    def files(self) -> dict[bytes, File]:
        if isinstance(self.stored_files, msgspec.Raw):
            try:
                self.stored_files = _FILES.decode(self.stored_files)
            except msgspec.DecodeError as error:
                hint = "copy the whole run folder again, or empty the caches with `orca gc --caches`"
                raise TraceError(f"a listing of the workspace is damaged: {error}", hint) from error
        return self.stored_files

    @property
    def stamps(self) -> dict[bytes, int]:
        """By name: while a file on disk has this `stamp`, it is still what `files` says."""
        if isinstance(self.stored_stamps, bytes):
            self.stored_stamps = unpack(self.stored_stamps)
        return self.stored_stamps

    def pack_stamps(self) -> None:
        if isinstance(stamps := self.stored_stamps, dict) and stamps.keys() == self.files.keys():
            self.stored_stamps = pack(names := sorted(stamps), map(stamps.__getitem__, names))

    def has_files_of(self, other: Folder) -> bool:
        mine, theirs = self.stored_files, other.stored_files
        return mine is theirs or mine == theirs or self.files == other.files

    def walk(self, prefix: bytes = b"") -> Iterator[tuple[bytes, Folder]]:
        """This folder and all below it, each with its path and a slash."""
        yield prefix, self
        for name, child in self.folders.items():
            yield from child.walk(prefix + name + b"/")

    def at(self, names: Sequence[bytes]) -> Folder | None:
        folder = self
        for name in names:
            if name not in folder.folders:
                return None
            folder = folder.folders[name]
        return folder

    def has_tree_of(self, other: Folder) -> bool:
        """Whether both make the same tree, given that the folders inside them are sealed."""
        return self.has_files_of(other) and self._subtrees() == other._subtrees()

    def _subtrees(self) -> dict[bytes, bytes | None]:
        return {name: child.tree for name, child in self.folders.items()}

    def without_stamps(self) -> Folder:
        folders = {name: child.without_stamps() for name, child in self.folders.items()}
        return Folder(self.mode, self.mtime_ns, self.tree, self.stored_files, folders)


def object_id(kind: Kind, data: bytes) -> bytes:
    digest = hashlib.sha1(b"%s %d\0" % (kind, len(data)), usedforsecurity=False)
    digest.update(data)
    return digest.digest()


def git_mode(mode: int) -> int:
    if stat.S_ISLNK(mode):
        return 0o120000
    return 0o100755 if mode & stat.S_IXUSR else 0o100644


def stamp(info: os.stat_result) -> int:
    return hash(STAMPED(info))


def too_recent(ctime_ns: int) -> bool:
    """Whether another write could still get the same ctime, which moves in ticks or whole seconds."""
    return time.time_ns() - ctime_ns < (25_000_000 if ctime_ns % 10**9 else 2 * 10**9)


def outwait(ctime_ns: int) -> None:
    """Return once the kernel's clock has ticked past this ctime of a local file, in a few milliseconds."""
    while 0 <= ctime_ns - time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) < 25_000_000:
        time.sleep(0.001)


def seal(folder: Folder, store: Store) -> bytes:
    """Work out and store each tree that is not known yet."""
    if folder.tree is None:
        lines = {
            name: b"%o %s\0%s" % (git_mode(file.mode), name, file.blob) for name, file in folder.files.items()
        }
        for name, child in folder.folders.items():
            if tree := seal(child, store):
                # Git sorts a folder as if its name ended in a slash.
                lines[name + b"/"] = b"40000 %s\0%s" % (name, tree)
        folder.tree = store(b"tree", b"".join([lines[key] for key in sorted(lines)])) if lines else b""
    return folder.tree


def tree_id(folder: Folder, store: Store) -> str:
    """The id of a whole workspace, which unlike a folder inside it may be empty."""
    return (seal(folder, store) or store(b"tree", b"")).hex()


def graft(folder: Folder, names: Sequence[bytes], entry: File | Folder) -> Folder:
    """A listing with `entry` at `names`. Only the folders on the way are copied, without their stamps."""
    return graft_all(folder, [(names, entry)])


def graft_all(folder: Folder, entries: Iterable[tuple[Sequence[bytes], File | Folder | None]]) -> Folder:
    """Each folder is copied once, however many entries it gets. None deletes a file."""
    files, folders = dict(folder.files), dict(folder.folders)
    below: dict[bytes, list[tuple[Sequence[bytes], File | Folder | None]]] = {}
    for (name, *rest), entry in entries:
        if rest:
            below.setdefault(name, []).append((rest, entry))
            continue
        files.pop(name, None)
        if isinstance(entry, File):
            files[name] = entry
            folders.pop(name, None)
        elif entry:
            folders[name] = entry
    for name, inner in below.items():
        if name in folders or any(entry for _, entry in inner):
            files.pop(name, None)
            folders[name] = graft_all(folders.get(name) or Folder(), inner)
    return Folder(folder.mode, folder.mtime_ns, None, files, folders)


def differences(
    old: Folder, new: Folder, prefix: bytes = b""
) -> Iterator[tuple[bytes, File | None, File | None]]:
    """Each path whose entry is not the same in both, mtimes included, with both sides."""
    if old is new:
        return
    if not old.has_files_of(new):
        for name in old.files | new.files:
            if old.files.get(name) != new.files.get(name):
                yield prefix + name, old.files.get(name), new.files.get(name)
    for name in old.folders | new.folders:
        sides = old.folders.get(name) or Folder(), new.folders.get(name) or Folder()
        yield from differences(*sides, prefix + name + b"/")
