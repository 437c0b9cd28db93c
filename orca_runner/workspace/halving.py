"""A large new working copy is written by two processes. Threads would spend the gain on Python's lock.

The second writes some folders elsewhere. They are then moved in, and checked as an earlier run's would be.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, Popen

from orca_runner.files import private_dir
from orca_runner.workspace import layout
from orca_runner.workspace.layout import Leased
from orca_runner.workspace.listing import Folder

# Fewer are written before the other process is of use.
_MANY_FILES = 8000
_START = "import sys; sys.path[:] = sys.argv[3:]; import %s as it; it._main(*sys.argv[1:3])"


class Half:
    """Starts on the folders that a walk of `top` reaches last, in the new folder `place`."""

    def __init__(self, top: Folder, git_dir: Path, owner: tuple[int, int] | None, place: Path) -> None:
        self._place, self._process = place, None
        self._built: Leased | None = None
        files = _count(top)
        chosen = dict(_last(top, b"", files // 2)) if files >= _MANY_FILES else {}
        self._names = {prefix: b"%d" % number for number, prefix in enumerate(chosen)}
        if chosen:
            half = Folder(folders={self._names[prefix]: folder for prefix, folder in chosen.items()})
            layout.write(private_dir(place) / "wanted", Leased(half, owner, b"", {}))
            argv = [sys.executable, "-I", "-S", "-c", _START % __name__, str(git_dir), str(place), *sys.path]
            self._process = Popen(argv, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, env={})

    def move_in(self, prefix: bytes, parent: int, name: bytes) -> Folder | None:
        """The listing of the folder, if the other process has written it."""
        if self._process is None or prefix not in self._names:
            return None
        self._process.wait()
        self._built = self._built or layout.read_cached(self._place / "built", Leased)
        if self._built:
            with suppress(OSError):
                os.rename(bytes(self._place / "work") + b"/" + self._names[prefix], name, dst_dir_fd=parent)
                return self._built.top.folders[self._names[prefix]]
        return None

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


def _count(top: Folder) -> int:
    return sum(len(folder.files) for _, folder in top.walk())


def _last(folder: Folder, prefix: bytes, files: int) -> Iterator[tuple[bytes, Folder]]:
    """Whole folders from the end, with at most that many files in all."""
    for name, child in reversed(folder.folders.items()):
        if (size := _count(child)) > files:
            yield from _last(child, prefix + name + b"/", files)
            return
        files -= size
        yield prefix + name + b"/", child


def _main(git_dir: str, place: str) -> None:
    from orca_runner.reporter import Reporter
    from orca_runner.workspace.building import Builder
    from orca_runner.workspace.shadow import Shadow

    if half := layout.read_cached(Path(place, "wanted"), Leased):
        Builder(Shadow(Path(git_dir)), half.owner, Reporter()).build(Path(place), half.top, Folder(), {})
        for _, folder in half.top.walk():
            folder.pack_stamps()
        layout.write(Path(place, "built"), half)
