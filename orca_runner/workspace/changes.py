"""What differs between two trees, for people: renames, line counts and patches."""

import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from orca_runner.workspace.listing import File, object_id
from orca_runner.workspace.paths import shown

if TYPE_CHECKING:
    import pygit2

ReadBlob = Callable[[bytes], bytes]
Status = Literal["added", "modified", "deleted", "renamed"]

# A rename with edits is looked for among at most this many pairs of files.
_MAX_RENAME_PAIRS = 400
# Lines of a larger file are not counted, as a turn would have to wait for it.
_MAX_COUNTED_BYTES = 8 << 20
_EMPTY_BLOB = object_id(b"blob", b"")


class Delta(NamedTuple):
    path: bytes
    old: File | None
    new: File | None


@dataclass(frozen=True)
class Change:
    path: str
    status: Status
    insertions: int
    deletions: int
    # Nothing but line endings changed.
    eol_only: bool = False
    old_path: str | None = None


def describe(deltas: Sequence[Delta], read: ReadBlob) -> list[Change]:
    found = []
    for source, (path, old, new) in _with_renames(deltas, read):
        status: Status = "added" if not old else "deleted" if not new else "modified"
        old_path = None
        if source != path:
            status, old_path = "renamed", shown(source)
        before, after = _contents(old, new, read)
        eol_only = before != after and before.replace(b"\r\n", b"\n") == after.replace(b"\r\n", b"\n")
        found.append(Change(shown(path), status, *_count_lines(before, after), eol_only, old_path))
    return found


def patch(deltas: Sequence[Delta], read: ReadBlob) -> bytes:
    parts: list[bytes] = []
    for source, (path, old, new) in _with_renames(deltas, read):
        # A patch cannot turn a file into a link in one step.
        retyped = old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode)
        for sides in [(old, None), (None, new)] if retyped else [(old, new)]:
            parts.extend(_file_patch(source, Delta(path, *sides), read))
    return b"".join(parts)


def _file_patch(source: bytes, delta: Delta, read: ReadBlob) -> Iterator[bytes]:
    path, old, new = delta
    left, right = _quoted(b"a/" + source), _quoted(b"b/" + path)
    yield b"diff --git %s %s\n" % (left, right)
    if old and new and old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    elif new and not old:
        yield b"new file mode %o\n" % new.mode
    elif old and not new:
        yield b"deleted file mode %o\n" % old.mode
    if source != path:
        yield b"rename from %s\nrename to %s\n" % (_quoted(source), _quoted(path))
    before, after = _contents(old, new, read)
    if before != after:
        ids = [(side.blob if side else bytes(20)).hex().encode() for side in (old, new)]
        mode = b" %o" % new.mode if old and new and old.mode == new.mode else b""
        yield b"index %s..%s%s\n" % (*ids, mode)
        # libgit2 knew no paths or modes, so only what follows its header is used.
        body = _diff(before, after).data.split(b"\n", 2)[2]
        if body.startswith(b"--- "):
            names = [name if side else b"/dev/null" for name, side in ((left, old), (right, new))]
            yield b"--- %s\n+++ %s\n" % tuple(name + b"\t" * (b" " in name) for name in names)
            body = body.split(b"\n", 2)[2]
        yield body


def _contents(old: File | None, new: File | None, read: ReadBlob) -> tuple[bytes, bytes]:
    if old and new and old.blob == new.blob:
        return b"", b""
    return read(old.blob) if old else b"", read(new.blob) if new else b""


def _diff(before: bytes, after: bytes) -> pygit2.Patch:
    import pygit2

    return pygit2.Patch.create_from(before, after, flag=pygit2.enums.DiffOption.SHOW_BINARY)


def _count_lines(before: bytes, after: bytes) -> tuple[int, int]:
    if before == after or any(len(d) > _MAX_COUNTED_BYTES or b"\0" in d[:8000] for d in (before, after)):
        return 0, 0
    if before and after:
        return _diff(before, after).line_stats[1:]
    return _line_count(after), _line_count(before)


def _line_count(data: bytes) -> int:
    return data.count(b"\n") + (data[-1:] not in (b"", b"\n"))


def _quoted(path: bytes) -> bytes:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], path)
    return path if escaped == path else b'"%s"' % escaped


def _with_renames(deltas: Sequence[Delta], read: ReadBlob) -> list[tuple[bytes, Delta]]:
    """Each change with the path that its old side had."""
    deleted = {path: old for path, old, new in deltas if old and not new and stat.S_ISREG(old.mode)}
    added = {path: new for path, old, new in deltas if new and not old and stat.S_ISREG(new.mode)}
    sources: dict[bytes, tuple[bytes, File]] = {}

    by_blob: dict[bytes, list[bytes]] = {}
    for path, file in reversed(deleted.items()):
        by_blob.setdefault(file.blob, []).append(path)
    for path, file in list(added.items()):
        if by_blob.get(file.blob) and file.blob != _EMPTY_BLOB:
            source = by_blob[added.pop(path).blob].pop()
            sources[path] = source, deleted.pop(source)

    if 0 < len(added) * len(deleted) <= _MAX_RENAME_PAIRS:
        lines = {path: _line_hashes(read(file.blob)) for path, file in (added | deleted).items()}
        scores = [
            (len(lines[old] & lines[new]) / max(len(lines[old]), len(lines[new]), 1), old, new)
            for old in deleted
            for new in added
        ]
        for score, source, path in sorted(scores, reverse=True):
            if score > 0.5 and source in deleted and path not in sources:
                sources[path] = source, deleted.pop(source)

    moved = {source for source, _ in sources.values()}
    return [
        (sources[path][0], Delta(path, sources[path][1], new))
        if path in sources
        else (path, Delta(path, old, new))
        for path, old, new in deltas
        if path not in moved
    ]


def _line_hashes(data: bytes) -> set[int]:
    return set(map(hash, data.splitlines())) if len(data) <= _MAX_COUNTED_BYTES else set()
