"""The git objects that a run reaches. Its packs are shared with other runs, and may hold many more."""

import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pygit2

from orca_runner.errors import TraceError
from orca_runner.trace.format import RECOPY
from orca_runner.trace.known import KnownValues
from orca_runner.workspace.layout import Repository
from orca_runner.workspace.listing import Kind
from orca_runner.workspace.packs import PACK_TYPES
from orca_runner.workspace.shadow import GITLINK, TREE_ENTRY

HEX_ID = re.compile(rb"(?<![0-9a-f])[0-9a-f]{40}(?![0-9a-f])")
_KINDS = {number: kind for kind, number in PACK_TYPES.items()}


class Reached(NamedTuple):
    kind: Kind
    # Where it was first seen. Empty for a top tree, a commit or a tag.
    path: bytes


class Objects:
    """`objects/` folders. Ids are not checked, as history has stand-ins under the ids of other content."""

    def __init__(self, *folders: Path) -> None:
        self._folder = folders[0]
        self._backends: list[pygit2.OdbBackend] = []
        # A link in a stranger's run could lead to any repository of the user's.
        for folder in (str(one) for one in folders if one.is_dir() and one.resolve() == one):
            self._backends += [pygit2.OdbBackendPack(folder), pygit2.OdbBackendLoose(folder, 1, False)]

    def __iter__(self) -> Iterator[bytes]:
        return (oid.raw for backend in self._backends for oid in backend)

    def header(self, oid: bytes) -> tuple[Kind, int] | None:
        """Its kind and size. None if it is not here."""
        for backend in self._backends:
            if backend.exists(name := pygit2.Oid(raw=oid)):
                try:
                    number, size = backend.read_header(name)
                except KeyError, ValueError, OSError, pygit2.GitError:
                    raise self._damaged(oid) from None
                return _KINDS[number], size
        return None

    def read(self, oid: bytes) -> bytes:
        for backend in self._backends:
            try:
                return backend.read(pygit2.Oid(raw=oid))[1]
            except KeyError, ValueError, OSError, pygit2.GitError:
                continue
        raise self._damaged(oid)

    def reach(self, roots: Iterable[bytes], *, whole: bool) -> dict[bytes, Reached]:
        """All that `roots` lead to, but for a commit's parents. With `whole`, none of it may be missing."""
        found: dict[bytes, Reached] = {}
        queue = [(oid, b"") for oid in reversed(list(roots))]
        while queue:
            oid, path = queue.pop()
            if oid in found:
                continue
            if (header := self.header(oid)) is None:
                if whole:
                    raise self._damaged(oid)
                continue
            found[oid] = Reached(header[0], path)
            if header[0] == b"tree":
                for mode, name, child in TREE_ENTRY.findall(self.read(oid)):
                    if stat.S_IFMT(int(mode, 8)) != GITLINK:
                        queue.append((child, path + b"/" + name if path else name))
            elif header[0] != b"blob":
                # The first line names a commit's tree, or what a tag is on.
                queue += [(named, b"") for named in hex_ids(self.read(oid).partition(b"\n")[0])]
        return found

    def _damaged(self, oid: bytes) -> TraceError:
        return TraceError(f"object {oid.hex()} is missing or damaged in {self._folder}", RECOPY)


def hex_ids(text: bytes) -> list[bytes]:
    return [bytes.fromhex(name.decode()) for name in HEX_ID.findall(text)]


def history_of(objects: Objects, repositories: Sequence[Repository]) -> dict[bytes, Reached]:
    """What the private `.git` folders need: their commits, their refs, and what is staged."""
    texts = [b" ".join([*one.commits, one.files.get(b"packed-refs", b"")]) for one in repositories]
    found = objects.reach(hex_ids(b" ".join(texts)), whole=False)
    # Every version of the index holds ids as raw bytes, so it need not be parsed.
    others = KnownValues()
    for oid in objects:
        if oid not in found:
            others.add(oid, "")
    indexes = [data for one in repositories for name, data in one.files.items() if b"index" in name]
    staged = sorted({oid for index in indexes for _, oid in others.find(index)})
    return objects.reach(staged, whole=False) | found
