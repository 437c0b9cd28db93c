"""Git packs that the runs of a project share by hard link, and a writer for them."""

import errno
import fcntl
import hashlib
import io
import os
import re
import shutil
import struct
import weakref
import zlib
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from orca_runner.errors import WorkspaceError
from orca_runner.files import private_dir, write_atomic
from orca_runner.workspace.listing import Kind, object_id
from orca_runner.workspace.nofollow import open_regular, open_root, read_file

PACK_FILE = re.compile(r"pack-[0-9a-f]{40}\.(pack|idx)")
PACK_TYPES: dict[Kind, int] = {b"commit": 1, b"tree": 2, b"blob": 3, b"tag": 4}
# Past this many packs, all but the largest few are dropped and what is still needed is packed again.
_MAX_PACKS, _KEPT_PACKS = 24, 4
_IDS_OFFSET = 8 + 256 * 4
_MAX_BYTES = 1 << 30


def link_or_copy(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except FileExistsError:
        return
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP):
            raise
        shutil.copy(source, target)


class Pack:
    def __init__(self, stem: Path) -> None:
        self.name = stem.name
        self.files = stem.with_suffix(".pack"), stem.with_suffix(".idx")

    @cached_property
    def _index(self) -> bytes:
        return read_file(None, bytes(self.files[1]), _MAX_BYTES)

    def _end_of(self, first_byte: int) -> int:
        """Where in the index the ids that start with this byte end."""
        at = 8 + 4 * first_byte
        return _IDS_OFFSET + (20 * int.from_bytes(self._index[at : at + 4]) if first_byte >= 0 else 0)

    @cached_property
    def ids(self) -> set[bytes]:
        index = self._index
        return {index[start : start + 20] for start in range(_IDS_OFFSET, self._end_of(255), 20)}

    def __contains__(self, oid: bytes) -> bool:
        """For a few ids, this is quicker than making the set."""
        return self._position(oid) is not None

    def _position(self, oid: bytes) -> int | None:
        at = self._index.find(oid, self._end_of(oid[0] - 1), self._end_of(oid[0])) if oid else -1
        return (at - _IDS_OFFSET) // 20 if at >= 0 and (at - _IDS_OFFSET) % 20 == 0 else None

    @cached_property
    def _fd(self) -> int:
        fd = open_regular(bytes(self.files[0]))
        weakref.finalize(self, os.close, fd)
        return fd

    def read(self, kind: Kind, oid: bytes) -> bytes | None:
        """Unchecked. None unless it is stored whole, in the first 2 GiB."""
        if (position := self._position(oid)) is None:
            return None
        # After the ids come a checksum for each, and then the offsets.
        count = (self._end_of(255) - _IDS_OFFSET) // 20
        at = _IDS_OFFSET + 24 * count + 4 * position
        offset = int.from_bytes(self._index[at : at + 4])
        start = os.pread(self._fd, 4096, offset)
        if offset >> 31 or not start or start[0] >> 4 & 7 != PACK_TYPES[kind]:
            return None
        size, used = start[0] & 15, 1
        while start[used - 1] & 0x80 and used < min(len(start), 5):
            size |= (start[used] & 0x7F) << 7 * used - 3
            used += 1
        unpacker, most = zlib.decompressobj(), min(size, _MAX_BYTES) + 1
        data = unpacker.decompress(start[used:], most)
        if not unpacker.eof and len(data) < most:
            # Data that cannot be compressed grows a little.
            rest = os.pread(self._fd, most + most // 4, offset + len(start))
            data += unpacker.decompress(rest, most - len(data))
        return data


class SharedPacks:
    """The packs in `folder` that `names` lists. Others may have come with a clone, so they are not used."""

    def __init__(self, folder: Path, names: Collection[str]) -> None:
        self.folder = folder
        packs = (Pack(folder / name) for name in names)
        self._packs = [pack for pack in packs if all(file.is_file() for file in pack.files)]
        if len(self._packs) > _MAX_PACKS:
            self._packs.sort(key=lambda pack: -pack.files[0].stat().st_size)
            del self._packs[_KEPT_PACKS:]

    @property
    def names(self) -> list[str]:
        return [pack.name for pack in self._packs]

    def ids(self) -> set[bytes]:
        return set().union(*(pack.ids for pack in self._packs))

    def __contains__(self, oid: bytes) -> bool:
        return any(oid in pack for pack in self._packs)

    def add(self, name: str) -> None:
        if name not in self.names:
            self._packs.append(Pack(self.folder / name))

    def drop_holding(self, ids: Collection[bytes]) -> None:
        self._packs = [pack for pack in self._packs if not any(oid in pack for oid in ids)]

    def drop_stale(self, wanted: Collection[bytes]) -> None:
        """Let go of the packs that are mostly about something else."""
        self._packs = [pack for pack in self._packs if 2 * len(pack.ids.intersection(wanted)) > len(pack.ids)]

    def link_into(self, pack_dir: Path) -> None:
        """Give a run these packs, and delete the rest. Earlier runs keep their own links to those."""
        used = [file for pack in self._packs for file in pack.files]
        for file in used:
            link_or_copy(file, pack_dir / file.name)
        for file in set(self.folder.iterdir()).difference(used):
            if PACK_FILE.fullmatch(file.name) or file.name.startswith("tmp_"):
                file.unlink()


@contextmanager
def locked_packs(root: Path) -> Iterator[tuple[Path, Path]]:
    """The project's folders of file packs and of history packs, held against other captures."""
    top = root / ".orca" / "packs"
    files, history = top / "files", top / "history" / "pack"
    for folder in (top, files, history.parent, history):
        if folder.is_symlink() or folder.is_file():
            raise WorkspaceError(f"{folder} is not a folder of orca's", "delete it and try again")
        private_dir(folder)
    with open_root(top) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield files, history


def deflate(data: bytes) -> bytes:
    """Zlib's tables are sized to the data, as clearing whole ones takes longer than packing a small file."""
    bits = min(max(len(data).bit_length(), 9), zlib.MAX_WBITS)
    packer = zlib.compressobj(1, zlib.DEFLATED, bits, bits - 7)
    return packer.compress(data) + packer.flush()


class PackWriter:
    """One new pack, without deltas: far quicker than a file for each object."""

    def __init__(self, folder: Path, mode: int) -> None:
        self._folder = folder
        self._mode = mode
        self._path = folder / f"tmp_{os.urandom(6).hex()}"
        self._file = io.BufferedRandom(io.FileIO(self._path, "x+"), 1 << 20)
        self._size = self._file.write(bytes(12))
        # Id to offset and checksum.
        self._objects: dict[bytes, tuple[int, int]] = {}

    def __enter__(self) -> PackWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)

    def add(self, kind: Kind, data: bytes, oid: bytes | None = None) -> bytes:
        oid = oid or object_id(kind, data)
        if oid not in self._objects:
            header = bytearray([PACK_TYPES[kind] << 4 | len(data) & 15])
            rest = len(data) >> 4
            while rest:
                header[-1] |= 0x80
                header.append(rest & 0x7F)
                rest >>= 7
            packed = deflate(data)
            self._objects[oid] = self._size, zlib.crc32(packed, zlib.crc32(header))
            self._size += self._file.write(header) + self._file.write(packed)
        return oid

    def finish(self) -> str | None:
        """The pack's name, or None if it would be empty."""
        if not self._objects:
            return None
        self._file.seek(0)
        self._file.write(struct.pack(">4sII", b"PACK", 2, len(self._objects)))
        self._file.seek(0)
        checksum = hashlib.file_digest(self._file, "sha1").digest()
        self._file.write(checksum)
        self._file.flush()
        # Later runs rely on this pack without reading it, so it must outlive a power cut.
        os.fsync(self._file.fileno())
        pack = Pack(self._folder / f"pack-{checksum.hex()}")
        self._path.replace(pack.files[0])
        write_atomic(pack.files[1], b"".join(self._index(checksum)), sync=True)
        for file in pack.files:
            file.chmod(self._mode)
        return pack.name

    def _index(self, checksum: bytes) -> Iterable[bytes]:
        """Version 2 of git's pack index."""
        ids = sorted(self._objects)
        far: list[int] = []
        offsets = []
        for oid in ids:
            offset = self._objects[oid][0]
            if offset >> 31:
                far.append(offset)
                offset = 1 << 31 | len(far) - 1
            offsets.append(offset)
        fanout = [bisect_left(ids, bytes([first])) for first in range(1, 256)]
        body = b"".join(
            [
                struct.pack(">4s257I", b"\xfftOc", 2, *fanout, len(ids)),
                *ids,
                struct.pack(f">{len(ids)}I", *(self._objects[oid][1] for oid in ids)),
                struct.pack(f">{len(ids)}I{len(far)}Q", *offsets, *far),
                checksum,
            ]
        )
        return body, hashlib.sha1(body, usedforsecurity=False).digest()
