"""Git objects in the two forms that we write: loose, and whole in a pack.

libgit2 keeps Python's lock while it waits for the disk, which would stall every stream of the sidecar, and it
takes long to load. So it is asked only for what is not found here, such as another recorder's deltas.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orca_runner.files import private_dir, write_atomic
from orca_runner.workspace import nofollow
from orca_runner.workspace.listing import Kind, object_id
from orca_runner.workspace.packs import PACK_FILE, Pack, PackWriter, deflate

# Past this many new objects in one batch, the rest go into one pack, which saves a file for each.
_MOST_LOOSE = 100
_MAX_LOOSE_BYTES = 512 << 20


class ObjectFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._packs: dict[str, Pack] = {}
        self._batch: ExitStack | None = None
        self._written = 0
        self._writer: PackWriter | None = None

    def read(self, kind: Kind, oid: bytes) -> bytes | None:
        """None unless it is here and matches its id."""
        with suppress(OSError, zlib.error):
            data = self._packed(kind, oid)
            if data is None:
                data = self._loose(oid)
            if data is None and self._find_packs():
                data = self._packed(kind, oid)
            if data is not None and object_id(kind, data) == oid:
                return data
        return None

    def write(self, kind: Kind, data: bytes) -> bytes:
        oid = object_id(kind, data)
        if not self._packs:
            self._find_packs()
        if any(oid in pack for pack in self._packs.values()) or os.path.exists(path := self._path(oid)):
            return oid
        self._written += 1
        if self._batch and self._written > _MOST_LOOSE:
            self._writer = self._writer or self._batch.enter_context(PackWriter(self._folder / "pack", 0o600))
            return self._writer.add(kind, data, oid)
        private_dir(Path(path).parent)
        write_atomic(Path(path), deflate(b"%s %d\0%s" % (kind, len(data), data)))
        return oid

    @contextmanager
    def batch(self) -> Iterator[None]:
        """What is written inside may not be there to read until its end."""
        self._written = 0
        try:
            with ExitStack() as self._batch:
                yield
                if self._writer:
                    self._writer.finish()
                    self._find_packs()
        finally:
            self._batch = self._writer = None

    def _path(self, oid: bytes) -> str:
        return f"{self._folder}/{oid[:1].hex()}/{oid[1:].hex()}"

    def _loose(self, oid: bytes) -> bytes | None:
        try:
            stored = nofollow.read_file(None, os.fsencode(self._path(oid)), _MAX_LOOSE_BYTES)
        except FileNotFoundError:
            return None
        return zlib.decompressobj().decompress(stored, _MAX_LOOSE_BYTES).partition(b"\0")[2]

    def _packed(self, kind: Kind, oid: bytes) -> bytes | None:
        for pack in self._packs.values():
            if (data := pack.read(kind, oid)) is not None:
                return data
        return None

    def _find_packs(self) -> bool:
        """Whether there are new ones."""
        folder = self._folder / "pack"
        stems = (file.stem for file in folder.glob("*.idx") if PACK_FILE.fullmatch(file.name))
        new = {stem: Pack(folder / stem) for stem in stems if stem not in self._packs}
        # A new mapping, as another thread may be going through the old one.
        self._packs = self._packs | new
        return bool(new)
