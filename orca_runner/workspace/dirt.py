"""Whether a work tree is dirty. In a large one, git is asked only about what our own scan makes suspect."""

from collections.abc import Collection, Iterable
from pathlib import Path

from orca_runner.workspace import paths
from orca_runner.workspace.git import Git, GitError, quoted

# With fewer tracked files, git looks at them all sooner than it can be asked three questions.
MANY_FILES = 5000
_MOST_SUSPECTS = 100


def is_dirty(git: Git, only: Iterable[bytes] = ()) -> bool | None:
    """None if git cannot say."""
    options = "--porcelain", "-z", "--no-renames", "-unormal", "--ignore-submodules=dirty"
    try:
        status = git.run("status", *options, "--", *only)
    except GitError:
        return None
    return any(line and not line.startswith(b".orca/", 3) for line in status.split(b"\0"))


def has_staged_changes(git: Git) -> bool:
    """Also where git cannot say, as before the first commit."""
    try:
        git.run("diff-index", "--cached", "--quiet", "HEAD", "--")
    except GitError:
        return True
    return False


def differs_from_head(git: Git, tree: str, objects: Path, unseen: Collection[bytes]) -> bool | None:
    """`is_dirty`, with nothing staged. `tree`, in `objects`, is the work tree less the paths `unseen`."""
    try:
        differing = git.run(
            *("diff-tree", "-r", "-z", "--name-only", "--no-renames", "HEAD", tree, "--"),
            GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted(objects),
        )
    except GitError:
        return is_dirty(git)
    covered = set(map(paths.shown, unseen))
    suspects = [*(path for path in differing.split(b"\0")[:-1] if not paths.within(path, covered)), *unseen]
    if not suspects:
        return False
    # Git may find no fault with a suspect, as where it converts line ends.
    return is_dirty(git, suspects[:_MOST_SUSPECTS]) or (len(suspects) > _MOST_SUSPECTS and is_dirty(git))
