"""Whether a work tree is dirty. In a large one, git is asked only about what our own scan makes suspect."""

from collections.abc import Collection, Iterable
from concurrent.futures import Executor
from pathlib import Path

from orca_runner.workspace import paths
from orca_runner.workspace.git import Git, GitError, quoted

# With fewer tracked files, git looks at them all sooner than it can be asked three questions.
MANY_FILES = 5000
_MOST_SUSPECTS = 100


class Dirt:
    """Asks git on the thread `beside`, while the files are scanned."""

    def __init__(self, git: Git, tracked: int, beside: Executor) -> None:
        self._git, self._beside = git, beside
        self._many = tracked >= MANY_FILES
        self._answer = None if self._many else beside.submit(_is_dirty, git)

    def suspect(self, path: bytes) -> None:
        """A file has changed since the last scan. The first such usually settles the matter."""
        self._answer = self._answer or self._beside.submit(_is_dirty, self._git, [path])

    def scanned(self, tree: str, objects: Path, unseen: Collection[bytes]) -> None:
        """`tree`, in `objects`, is the work tree less the paths `unseen`."""
        git, first = self._git, self._answer

        def settle() -> bool | None:
            if first and first.result():
                return True
            return (
                _is_dirty(git) if _has_staged_changes(git) else _differs_from_head(git, tree, objects, unseen)
            )

        if self._many:
            self._answer = self._beside.submit(settle)

    def result(self) -> bool | None:
        """None if git cannot say."""
        return self._answer.result() if self._answer else None


def _is_dirty(git: Git, only: Iterable[bytes] = ()) -> bool | None:
    options = "--porcelain", "-z", "--no-renames", "-unormal", "--ignore-submodules=dirty"
    try:
        status = git.run("status", *options, "--", *only)
    except GitError:
        return None
    return any(line and not line.startswith(b".orca/", 3) for line in status.split(b"\0"))


def _has_staged_changes(git: Git) -> bool:
    """Also where git cannot say, as before the first commit."""
    try:
        git.run("diff-index", "--cached", "--quiet", "HEAD", "--")
    except GitError:
        return True
    return False


def _differs_from_head(git: Git, tree: str, objects: Path, unseen: Collection[bytes]) -> bool | None:
    try:
        differing = git.run(
            *("diff-tree", "-r", "-z", "--name-only", "--no-renames", "HEAD", tree, "--"),
            GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted(objects),
        )
    except GitError:
        return _is_dirty(git)
    covered = set(map(paths.shown, unseen))
    suspects = [*(path for path in differing.split(b"\0")[:-1] if not paths.within(path, covered)), *unseen]
    if not suspects:
        return False
    # Git may find no fault with a suspect, as where it converts line ends.
    return _is_dirty(git, suspects[:_MOST_SUSPECTS]) or (len(suspects) > _MOST_SUSPECTS and _is_dirty(git))
