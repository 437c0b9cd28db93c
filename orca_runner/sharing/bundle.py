"""The bundle file, as spec/bundle.md gives it: a mark, then one zstandard frame of a tar of plain files."""

import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import zstandard

from orca_runner.errors import TraceError, UsageError
from orca_runner.sharing.contents import Entry, is_allowed
from orca_runner.sharing.limits import Budget
from orca_runner.trace.format import UPGRADE
from orca_runner.workspace.bundles import MARK

VERSION = 1
_BLOCK = tarfile.BLOCKSIZE
_WINDOW_LOG = 27
_LEVEL = 9
_LFS_POINTER = b"version https://git-lfs"


def write_bundle(path: Path, entries: Iterable[Entry]) -> None:
    """Replaces `path` in one step, and not at all if `entries` raises."""
    # A thread of its own compresses while this one searches the next entries for secrets.
    settings = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, window_log=_WINDOW_LOG, enable_ldm=True, write_checksum=True, threads=1
    )
    compressor, budget = zstandard.ZstdCompressor(compression_params=settings), Budget()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(MARK + bytes([VERSION]))
            with compressor.stream_writer(file, closefd=False) as tar:
                for name, data, _ in entries:
                    budget.spend(name, len(data))
                    header = tarfile.TarInfo(name)
                    header.size = len(data)
                    for part in (header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % _BLOCK)):
                        tar.write(part)
                tar.write(bytes(2 * _BLOCK))
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except ValueError as error:
        raise UsageError(f"the run does not fit a bundle: {error}", "record a smaller project") from None
    finally:
        temporary.unlink(missing_ok=True)


def read_bundle(file: IO[bytes], shown: object) -> Iterator[Entry]:
    """Its entries, each with an allowed name. Raises ValueError, with the reason, at one that is not."""
    _check_mark(file, shown)
    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_LOG)
    budget = Budget()
    try:
        # Header by header, as `tarfile` would take an extended header of any size into memory.
        with decompressor.stream_reader(file, read_across_frames=True, closefd=False) as tar:
            while any(block := _read(tar, _BLOCK)):
                header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
                if header.type != tarfile.REGTYPE:
                    raise ValueError(f"{header.name!r} is a link, or something else that is no plain file")
                if not is_allowed(header.name):
                    raise ValueError(f"{header.name!r} is not a path that a bundle may have")
                budget.spend(header.name, header.size)
                yield Entry(header.name, _read(tar, header.size))
                _read(tar, -header.size % _BLOCK)
            # Reading to the end is what checks the frame's checksum.
            if any(rest := tar.read(tarfile.RECORDSIZE + _BLOCK)) or len(rest) > tarfile.RECORDSIZE:
                raise ValueError("it goes on past its end")
    except (zstandard.ZstdError, tarfile.HeaderError) as error:
        raise ValueError(f"it is damaged ({error}), perhaps by a change of line ends") from None


def _check_mark(file: IO[bytes], shown: object) -> None:
    start = file.read(len(MARK) + 1)
    if start[:-1] == MARK:
        if start[-1] > VERSION:
            raise TraceError(f"{shown} was written by a newer orca", UPGRADE)
    elif start and _LFS_POINTER.startswith(start):
        raise TraceError(f"{shown} is a Git LFS pointer, not the bundle itself", "run `git lfs pull`")
    else:
        raise TraceError(f"{shown} is not a bundle", "make one with `orca export RUN -o NAME.orca`")


def _read(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size) if size else b""
    while len(data) < size:
        if not (more := stream.read(size - len(data))):
            raise ValueError("it is cut short")
        data += more
    return data
