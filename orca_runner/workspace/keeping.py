"""Fills a pending folder from the view of a dead agent, trusting and following nothing in that view."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from orca_runner.errors import TraceError
from orca_runner.files import private_dir, remove, remove_tree
from orca_runner.room import for_want_of_room
from orca_runner.workspace import layout, nofollow
from orca_runner.workspace.carrying import EARLIER, on_top_of_earlier
from orca_runner.workspace.edits import Commits, Edit, Edits, Side, edit_of, protected_paths
from orca_runner.workspace.listing import Folder, differences, git_mode
from orca_runner.workspace.packs import PACK_FILE
from orca_runner.workspace.paths import MAX_DEPTH, RESERVED, within
from orca_runner.workspace.pending import EDITS_FILE
from orca_runner.workspace.selection import Reason, holds, is_cache, is_dependency
from orca_runner.workspace.shadow import Shadow
from orca_runner.workspace.start import Start

# For all that is in no snapshot. The agent has gone, and the user is waiting.
MAX_EXTRA_FILES = 10_000
MAX_EXTRA_BYTES = 1 << 30
_MAX_REFS_BYTES = 16 << 20
_OID = re.compile(rb"[0-9a-f]{40}")
_LOOSE_OBJECT = re.compile(rb"[0-9a-f]{2}/[0-9a-f]{38}")


def keep(
    folder: Path,
    view: Path,
    start: Start,
    leased: layout.Leased,
    final: Folder,
    left_out: Mapping[bytes, Reason],
    shadow: Shadow,
) -> bool:
    """Returns whether there was anything to keep."""
    # A sidecar was killed after this step. Doing it again would put whole edits at risk.
    if (folder / EDITS_FILE).exists():
        return True
    with nofollow.open_root(private_dir(folder)) as fd:
        for name in nofollow.list_names(fd):
            if name != EARLIER.encode():
                remove(fd, name)

    edits = {
        path: edit_of(path, old, new)
        for path, old, new in differences(leased.top, final)
        if not (old and new and (old.blob, git_mode(old.mode)) == (new.blob, git_mode(new.mode)))
    }
    contents = private_dir(folder / "contents")
    made = {edit.new.content for edit in edits.values() if edit.new}
    for content in made:
        _write(contents / content, shadow.blob(bytes.fromhex(content)))
    for content in {edit.base.content for edit in edits.values() if edit.base} - made:
        # These are gone if the run's folder was deleted, and `apply` then looks in the checkout.
        with suppress(TraceError):
            _write(contents / content, shadow.blob(bytes.fromhex(content)))

    kept = Edits(layout.VERSION, [], protected_paths(start))
    with nofollow.open_root(view, unlock=True) as top:
        extras = _Extras(top, contents, start.exposed)
        # Single files first, so that one huge build folder does not crowd them out.
        for path in sorted(left_out, key=lambda path: (extras.is_folder(path), path)):
            ignored = left_out[path] is Reason.IGNORED
            if left_out[path] is Reason.DEPENDENCY or (ignored and any(map(is_cache, path.split(b"/")))):
                continue
            try:
                for found, side in extras.copy(path).items():
                    base = edits[found].base if found in edits else None
                    edits[found] = Edit(found, base, side, ignored)
            except OSError as error:
                # The view stays until there is room for it.
                if for_want_of_room(error):
                    raise
                kept.not_kept.append(path)
        edits = on_top_of_earlier(folder, edits)
        # What could not be read was not deleted.
        lost = tuple(path + b"/" for path in kept.not_kept)
        kept.edits = [edits[path] for path in sorted(edits) if not (path + b"/").startswith(lost)]

        # The agent may have made the project's first repository.
        for path in sorted({b"", *leased.commits}):
            objects = folder / "git" / str(len(kept.commits))
            if tips := _keep_commits(top, path, set(leased.commits.get(path, ())), objects):
                kept.commits.append(Commits(path, tips))

    if not (kept.edits or kept.commits or kept.not_kept):
        remove_tree(contents)
        remove_tree(folder / EARLIER)
        return False
    layout.write(folder / EDITS_FILE, kept, sync=True)
    return True


def _write(path: Path, source: bytes | int) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        if isinstance(source, bytes):
            nofollow.write_all(fd, source)
        else:
            nofollow.copy_all(source, fd)
    finally:
        os.close(fd)


class _Extras:
    """Copies files that no snapshot holds, each file or folder either whole or not at all."""

    def __init__(self, top: int, contents: Path, exposed: Collection[str]) -> None:
        self._top = top
        self._exposed = exposed
        self._contents = contents
        self._files = self._bytes = 0

    def is_folder(self, path: bytes) -> bool:
        return os.access(path + b"/", os.F_OK, dir_fd=self._top)

    def copy(self, path: bytes) -> dict[bytes, Side]:
        """Raises OSError if it cannot be read or does not fit."""
        files, size = self._files, self._bytes
        for _, _, _, info in self._walk(path):
            files, size = files + 1, size + info.st_size
            if files > MAX_EXTRA_FILES or size > MAX_EXTRA_BYTES:
                raise OSError("too large to keep")
        copied = {}
        for fd, name, found, info in self._walk(path):
            self._files, self._bytes = self._files + 1, self._bytes + info.st_size
            copied[found] = side = Side(info.st_mode, f"extra-{self._files}")
            if stat.S_ISLNK(info.st_mode):
                _write(self._contents / side.content, os.readlink(name, dir_fd=fd))
            else:
                with nofollow.open_file(fd, name, unlock=True) as source:
                    _write(self._contents / side.content, source)
        return copied

    def _walk(self, path: bytes) -> Iterator[tuple[int, bytes, bytes, os.stat_result]]:
        *above, name = path.split(b"/")
        with nofollow.open_folder(self._top, *above, unlock=True) as fd:
            found = _files_below(fd, [name], path[: -len(name)])
            yield from (file for file in found if not within(file[2], self._exposed))


def _files_below(
    fd: int, names: list[bytes] | None, prefix: bytes
) -> Iterator[tuple[int, bytes, bytes, os.stat_result]]:
    """Each file or link, but for caches and dependencies, as its open folder, name, path and status."""
    for name, info in nofollow.entries(fd, names):
        if name in RESERVED or (names is None and is_cache(name)):
            continue
        if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
            yield fd, name, prefix + name, info
        elif stat.S_ISDIR(info.st_mode) and not (is_dependency(fd, name) or holds(fd, name, b"CACHEDIR.TAG")):
            if prefix.count(b"/") >= MAX_DEPTH:
                raise OSError("too deep to keep")
            with nofollow.open_folder(fd, name, unlock=True) as inner:
                yield from _files_below(inner, None, prefix + name + b"/")


def _keep_commits(top: int, path: bytes, known: Collection[bytes], target: Path) -> dict[bytes, bytes]:
    """Copy a repository's own objects if it has new commits. `apply` has git check them on the way in."""
    try:
        with nofollow.open_folder(top, *filter(None, path.split(b"/")), b".git", unlock=True) as git:
            tips = {name: oid for name, oid in _tips(git).items() if _OID.fullmatch(oid) and oid not in known}
            if tips:
                _copy_objects(git, target)
            return tips
    except OSError as error:
        if error.errno not in nofollow.GONE:
            raise
        return {}


def _tips(git: int) -> dict[bytes, bytes]:
    def read(path: bytes) -> bytes:
        return nofollow.read_or_empty(git, path, _MAX_REFS_BYTES, unlock=True).strip()

    refs = {line[41:]: line[:40] for line in read(b"packed-refs").splitlines()}
    for name, _ in _regular_files(git, b"refs", MAX_DEPTH):
        refs[name] = read(name)
    head = read(b"HEAD")
    current = head.removeprefix(b"ref: ")
    tips = {current: refs.get(current, b"")} if current != head else {b"HEAD": head}
    # A stash may hold the user's own uncommitted work, which the final files then lack.
    return tips | {n: refs[n] for n in sorted(refs) if n.startswith(b"refs/heads/") or n == b"refs/stash"}


def _copy_objects(git: int, target: Path) -> None:
    for path, fd in _regular_files(git, b"objects", 1):
        inside = path.removeprefix(b"objects/")
        folder, _, name = inside.rpartition(b"/")
        if _LOOSE_OBJECT.fullmatch(inside) or (folder == b"pack" and PACK_FILE.fullmatch(os.fsdecode(name))):
            with nofollow.open_file(fd, name, unlock=True) as source:
                # Git writes no holes, and a sparse file could fill the user's disk.
                if os.fstat(source).st_size <= os.fstat(source).st_blocks * 512 + MAX_EXTRA_BYTES:
                    _write(private_dir(target / folder.decode()) / name.decode(), source)


def _regular_files(parent: int, path: bytes, depth: int) -> Iterator[tuple[bytes, int]]:
    """The paths below the folder `path`, whose last name is in `parent`, each with its open folder."""
    with (
        suppress(FileNotFoundError, NotADirectoryError),
        nofollow.open_folder(parent, path.rpartition(b"/")[2], unlock=True) as fd,
    ):
        for name, info in nofollow.entries(fd):
            if stat.S_ISREG(info.st_mode):
                yield path + b"/" + name, fd
            elif stat.S_ISDIR(info.st_mode) and depth:
                yield from _regular_files(fd, path + b"/" + name, depth - 1)
