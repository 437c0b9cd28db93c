"""Decides what each of an agent's edits means for the checkout as it is now. Writes nothing there."""

import os
import re
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from orca_runner.errors import WorkspaceError
from orca_runner.workspace import nofollow, paths
from orca_runner.workspace.edits import Edit, Edits, Side
from orca_runner.workspace.listing import git_mode
from orca_runner.workspace.scanner import MAX_FILE_BYTES

# What stands in for a redacted value, and for one of the user's keys.
_PLACEHOLDER = re.compile(rb"<secret:[\w-]+:[0-9a-f]{8}>|orca-placeholder[\w-]*")


@dataclass(frozen=True)
class Step:
    """One change to the checkout."""

    path: bytes
    kind: Literal["added", "modified", "merged", "deleted"]
    # What is there now, if it is a file or a link.
    found: os.stat_result | None
    mode: int = 0
    # A merge's result, or else the agent's version.
    content: bytes | Side = b""


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    already_there: int = 0
    # Each with its reason. A conflict stops everything; a skipped edit stops only itself.
    conflicts: list[tuple[Edit, str]] = field(default_factory=list)
    skipped: list[tuple[Edit, str]] = field(default_factory=list)


class _Refused(Exception):
    pass


def plan(top: int, edits: Edits, read: Callable[[Side], bytes], skip: Collection[str]) -> Plan:
    result = Plan()
    planner = _Planner(top, edits, read)
    # Deletions first, since a file may take the place of a folder that they empty, or the reverse.
    for edit in sorted(edits.edits, key=lambda edit: edit.new is not None):
        if paths.within(edit.path, planner.protected):
            result.skipped.append((edit, "the agent did not start from your version of it"))
        elif paths.within(edit.path, skip):
            result.skipped.append((edit, "you asked to skip it"))
        else:
            try:
                step = planner.step(edit)
            except (_Refused, OSError) as refusal:
                reason = refusal.strerror if isinstance(refusal, OSError) else None
                (result.skipped if edit.ignored else result.conflicts).append((edit, reason or str(refusal)))
                continue
            if step:
                result.steps.append(step)
            else:
                result.already_there += 1
    return result


class _Planner:
    def __init__(self, top: int, edits: Edits, read: Callable[[Side], bytes]) -> None:
        self.protected = set(edits.protected)
        self._top = top
        self._edits = edits
        self._read = read
        self._deleted: set[bytes] = set()

    def step(self, edit: Edit) -> Step | None:
        """None if there is nothing to do."""
        path, base, new = edit.path, edit.base, edit.new
        found, ours = self._look(path, making=new is not None)
        if new is None:
            if found is None:
                return None
            if not self._is(base, found, ours):
                raise _Refused("the agent deleted it, and you have changed it")
            self._deleted.add(path)
            return Step(path, "deleted", found)

        theirs = self._read(new)
        if found and (git_mode(found.st_mode), ours) == (git_mode(new.mode), theirs):
            return None
        if (marks := _placeholders(theirs)) and marks - self._placeholders_at_start:
            raise _Refused("the agent wrote one of orca's placeholders into it, in place of a secret")
        if found is None:
            if base:
                raise _Refused("the agent changed it, and you have deleted it")
            return Step(path, "added", None, new.mode, new)
        if base is None:
            raise _Refused("you have a file there that the run did not start from")
        if not all(map(stat.S_ISREG, (base.mode, found.st_mode, new.mode))):
            if not self._is(base, found, ours):
                raise _Refused("both you and the agent changed it, and on one side it is a link")
            return Step(path, "modified", found, new.mode, new)

        mode = found.st_mode
        if git_mode(base.mode) != git_mode(new.mode) != git_mode(mode):
            mode = mode | (mode & 0o444) >> 2 if new.mode & stat.S_IXUSR else mode & ~0o111
        before = self._read(base)
        if ours == before:
            return (
                None if (theirs, mode) == (ours, found.st_mode) else Step(path, "modified", found, mode, new)
            )
        both = ours if theirs in (before, ours) else merged(before, ours, theirs)
        if both is None:
            raise _Refused("both you and the agent changed the same part of it")
        return None if (both, mode) == (ours, found.st_mode) else Step(path, "merged", found, mode, both)

    def _is(self, side: Side | None, found: os.stat_result, data: bytes) -> bool:
        return bool(
            side and stat.S_IFMT(side.mode) == stat.S_IFMT(found.st_mode) and self._read(side) == data
        )

    @cached_property
    def _placeholders_at_start(self) -> set[bytes]:
        """Such text was the user's own, even where the agent has moved it to another file."""
        bases = (e.base for e in self._edits.edits if e.base and not paths.within(e.path, self.protected))
        return {mark for base in bases for mark in _placeholders(self._read(base))}

    def _look(self, path: bytes, *, making: bool) -> tuple[os.stat_result | None, bytes]:
        """The file or link at `path` once the deletions are done, and its content."""
        *above, name = paths.split(path)
        if not self._deleted.isdisjoint(paths.parents(path)):
            return None, b""
        try:
            with nofollow.open_folder(self._top, *above) as fd:
                found = os.lstat(name, dir_fd=fd)
                if stat.S_ISLNK(found.st_mode):
                    return found, os.readlink(name, dir_fd=fd)
                if not stat.S_ISDIR(found.st_mode):
                    return found, nofollow.read_file(fd, name, max(found.st_size, MAX_FILE_BYTES))
                if making and not self._deleted.issuperset(all_below(fd, name, path)):
                    raise _Refused("you have a folder there, with files in it")
        except FileNotFoundError:
            pass
        except NotADirectoryError:
            if making:
                raise _Refused("a folder on the way to it is a link or a file in your checkout") from None
        return None, b""


def all_below(parent: int, name: bytes, path: bytes) -> Iterator[bytes]:
    with nofollow.open_folder(parent, name) as fd:
        for child, info in nofollow.entries(fd):
            if stat.S_ISDIR(info.st_mode):
                yield from all_below(fd, child, path + b"/" + child)
            else:
                yield path + b"/" + child


def _placeholders(data: bytes) -> set[bytes]:
    return set(_PLACEHOLDER.findall(data))


def merged(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """None where the two conflict."""
    import pygit2

    try:
        return _merged(base, ours, theirs)
    except (pygit2.GitError, OSError) as error:
        # No fault of the edit's, so it is no conflict.
        message = f"nothing was applied, as a merge failed in the temporary folder: {error}"
        raise WorkspaceError(message, "make room there, or set TMPDIR, and apply again") from error


def _merged(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    import pygit2

    # Through trees, because pygit2's merge of single files returns text and not bytes.
    with tempfile.TemporaryDirectory() as folder:
        repository = pygit2.init_repository(folder, bare=True)
        # These rank above the user's own attributes, which could name another way to merge.
        os.makedirs(f"{folder}/info", exist_ok=True)
        with open(f"{folder}/info/attributes", "w") as attributes:
            attributes.write("* merge\n")
        trees = []
        for data in (base, ours, theirs):
            builder = repository.TreeBuilder()
            builder.insert("file", repository.create_blob(data), pygit2.enums.FileMode.BLOB)
            trees.append(builder.write())
        index = repository.merge_trees(trees[0], trees[1], trees[2])
        return None if index.conflicts else repository[index["file"].id].read_raw()
