"""Diffs of snapshots for people to read, a file at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from orca_runner.errors import TraceError
from orca_runner.text import printable
from orca_runner.workspace import changes
from orca_runner.workspace.listing import Kind
from orca_runner.workspace.paths import shown
from orca_runner.workspace.shadow import Shadow

_LARGEST_FILE = 2 << 20


class Snapshots(Shadow):
    """The objects of one run, and after them those of another."""

    def __init__(self, run_dir: Path, other_dir: Path | None = None) -> None:
        super().__init__(run_dir / "fs")
        self._other = Shadow(other_dir / "fs") if other_dir else None
        self.present = all((folder / "fs").is_dir() for folder in (run_dir, other_dir or run_dir))

    def read(self, kind: Kind, oid: bytes) -> bytes:
        try:
            return super().read(kind, oid)
        except TraceError:
            if self._other is None:
                raise
            return self._other.read(kind, oid)


@dataclass(frozen=True)
class Patches:
    """`clean` is given whole files, since a secret's header can lie outside the lines that a hunk shows."""

    snapshots: Snapshots
    clean: Callable[[bytes], bytes] = bytes

    def between(self, old: str, new: str) -> FileDiffs:
        return FileDiffs(self, self.snapshots.deltas(old, new))

    def text(self, oid: bytes) -> bytes:
        data = self.snapshots.blob(oid)
        # A binary patch holds the content, in a form that no redaction sees into.
        if (is_binary := b"\0" in data) or len(data) > _LARGEST_FILE:
            what = "binary" if is_binary else "large"
            return f"({what} file of {len(data):,} bytes, {oid.hex()[:8]})\n".encode()
        return self.clean(data)


class FileDiffs:
    def __init__(self, patches: Patches, deltas: list[changes.Delta]) -> None:
        self._patches = patches
        self._deltas = {shown(delta.path): delta for delta in deltas}

    def hunks(self, path: str, old_path: str | None = None) -> str:
        """Empty if only the name or the mode changed."""
        if (delta := self._deltas.get(path)) is None:
            return ""
        old = self._deltas.get(old_path or path, delta).old
        sides = [self._patches.text(file.blob) if file else b"" for file in (old, delta.new)]
        return _hunks(*sides)

    def unified(self, chosen: Iterable[changes.Change]) -> str:
        """For reading, not for `git apply`."""
        pieces = []
        for change in chosen:
            old = "/dev/null" if change.status == "added" else f"a/{change.old_path or change.path}"
            new = "/dev/null" if change.status == "deleted" else f"b/{change.path}"
            pieces.append(f"--- {printable(old)}\n+++ {printable(new)}\n")
            pieces.append(self.hunks(change.path, change.old_path))
        return "".join(pieces)


def _hunks(before: bytes, after: bytes) -> str:
    import pygit2

    # Where every line of both sides ends in CRLF, the CRs tell the reader nothing.
    if all(side.count(b"\n") == side.count(b"\r\n") for side in (before, after)):
        before, after = (side.replace(b"\r\n", b"\n") for side in (before, after))
    patch = pygit2.Patch.create_from(before, after, flag=pygit2.enums.DiffOption.FORCE_TEXT).data
    start = patch.find(b"\n@@ ")
    return patch[start + 1 :].decode(errors="replace") if start >= 0 else ""
