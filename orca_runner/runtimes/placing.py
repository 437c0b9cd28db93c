"""Stands in for mounts where none can be made: puts files at their paths, and takes them away again.

Nothing that was there is moved or deleted. Each step is noted before it is taken, so a kill can be undone.
"""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

from orca_runner.errors import SandboxError
from orca_runner.files import remove_tree, write_atomic
from orca_runner.runtimes.interpreter import import_paths

_JOURNAL = "placed.json"
# Root runs what is in these, so a recording must not get to put files there.
_SYSTEM = ("/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/local", "/usr/share")


class Placer:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self._journal = scratch, scratch / _JOURNAL
        self._steps: list[list[str]] = (
            json.loads(self._journal.read_bytes()) if self._journal.exists() else []
        )

    @property
    def has_placed(self) -> bool:
        return bool(self._steps)

    def move(self, source: Path, target: Path) -> None:
        """Until `undo`, which brings it back with its changes."""
        self._vacate(target)
        self._note("move", target, source)
        _run("mv", "-T", source, target)

    def copy(self, source: Path, target: Path) -> None:
        self._vacate(target)
        # The workspace may be inside, and its mount point in `source` must not change it.
        moved = [Path(step[1]) for step in self._steps if step[0] == "move"]
        before = {path: path.stat() for path in moved}
        self._note("clear", target)
        _run("cp", "-aT", source, target)
        for path, info in before.items():
            path.chmod(info.st_mode)
            os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))

    def link(self, source: Path, target: Path) -> None:
        """For a folder that the sidecar uses too."""
        for parent in source.parents:
            if not (mode := parent.stat().st_mode) & stat.S_IXOTH:
                self._remember(parent)
                parent.chmod(mode | stat.S_IXOTH)
        self._make(target.parent)
        self._note("remove", target)
        target.symlink_to(source)

    def write(self, source: Path, target: Path) -> None:
        """In place, as some of /etc is mounted file by file."""
        self._make(target.parent)
        if not target.exists():
            self._note("remove", target)
            shutil.copy(source, target)
        elif os.access(target, os.W_OK):
            self._note(
                "restore", target, shutil.copyfile(target, self._scratch / f"before{len(self._steps)}")
            )
            shutil.copyfile(source, target)

    def undo(self) -> None:
        # What was moved may lie in what is cleared.
        for kind, name, *more in reversed(sorted(self._steps, key=lambda step: step[0] == "move")):  # noqa: C413
            path = Path(name)
            # The agent may have put a link on the way.
            if not os.path.lexists(path) or path.parent.resolve() != path.parent:
                continue
            if kind == "move" and not os.path.lexists(more[0]) and not path.is_symlink():
                _run("mv", "-T", path, more[0])
                path.mkdir()
            elif kind == "restore":
                shutil.copyfile(more[0], path)
            elif kind == "remove":
                remove_tree(path)
            elif path.is_symlink():
                continue
            elif kind == "clear":
                for entry in list(path.iterdir()):
                    remove_tree(entry)
            elif kind == "status":
                os.chown(path, int(more[0]), int(more[1]))
                path.chmod(int(more[2]))
        self._steps = []
        self._journal.unlink(missing_ok=True)

    def _vacate(self, target: Path) -> None:
        """Leaves a folder there that holds nothing but what we put in it."""
        ours = {Path(step[1]) for step in self._steps if step[0] in ("remove", "clear", "move")}
        system = [*map(Path, (*_SYSTEM, sys.prefix)), *import_paths()]
        if target.resolve() != target or any(map(target.is_relative_to, system)):
            raise SandboxError(f"the recording needs {target}, which is the system's", "use another runtime")
        if not target.exists():
            self._make(target)
        elif ours.isdisjoint((target, *target.parents)):
            if not target.is_dir() or not ours.issuperset(target.iterdir()):
                raise SandboxError(
                    f"the recording needs {target}, which is in use in this container",
                    "keep the checkout, HOME and orca's XDG folders at other paths than the recording had",
                )
            self._remember(target)

    def _make(self, folder: Path) -> None:
        for path in reversed((folder, *folder.parents)):
            if not path.exists():
                self._note("remove", path)
                path.mkdir()
                path.chmod(0o755)

    def _remember(self, path: Path) -> None:
        info = path.stat()
        self._note("status", path, info.st_uid, info.st_gid, stat.S_IMODE(info.st_mode))

    def _note(self, *step: object) -> None:
        self._steps.append(list(map(str, step)))
        write_atomic(self._journal, json.dumps(self._steps).encode())


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env={"PATH": os.defpath})
    if done.returncode:
        raise SandboxError(f"cannot lay out the sandbox: {done.stderr.strip()}", "check the container's disk")
