"""Bodies that are binary or too large for memory. Each is a plain blob, written and read in pieces."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orca_runner.errors import TraceError
from orca_runner.files import private_dir
from orca_runner.trace.disk import open_file
from orca_runner.trace.event import is_blob
from orca_runner.trace.format import RECOPY

MEDIA_TYPE = "application/octet-stream"
_PIECE_BYTES = 1 << 18


@dataclass(frozen=True)
class Download:
    """A payload whose blob is in the run folder already."""

    digest: str
    size: int

    @classmethod
    def of(cls, payload: Any) -> Download | None:
        if is_blob(payload) and payload.get("media_type") == MEDIA_TYPE:
            return cls(payload["$blob"].removeprefix("sha256:"), payload["bytes"])
        return None

    @property
    def reference(self) -> Mapping[str, Any]:
        return {"$blob": f"sha256:{self.digest}", "bytes": self.size, "media_type": MEDIA_TYPE}

    def path(self, run_dir: Path) -> Path:
        return run_dir.joinpath("blobs", self.digest[:2], self.digest)

    def pieces(self, run_dir: Path) -> Iterator[bytes]:
        if (file := open_file(self.path(run_dir))) is None:
            raise TraceError(f"blob {self.digest} is missing", RECOPY)
        with file:
            while piece := file.read(_PIECE_BYTES):
                yield piece

    def check(self, run_dir: Path) -> None:
        digest, size = hashlib.sha256(), 0
        for piece in self.pieces(run_dir):
            digest.update(piece)
            size += len(piece)
        if (digest.hexdigest(), size) != (self.digest, self.size):
            raise TraceError(f"blob {self.digest} was altered", RECOPY)


class Spool:
    """A download on its way into a run. Call `finish` or `discard`."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._path = private_dir(run_dir / "blobs") / f".{os.urandom(6).hex()}.tmp"
        self._file = open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")  # noqa: SIM115
        self._digest = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self._digest.update(data)
        self._file.write(data)

    def finish(self) -> Download:
        download = Download(self._digest.hexdigest(), self._file.tell())
        self._file.close()
        private_dir(download.path(self._run_dir).parent)
        os.replace(self._path, download.path(self._run_dir))
        return download

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        self._path.unlink(missing_ok=True)
