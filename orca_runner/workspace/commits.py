"""Brings an agent's commits into the user's repository as refs. No branch, index or file of theirs moves."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orca_runner.host import Host
from orca_runner.workspace import paths
from orca_runner.workspace.edits import Commits
from orca_runner.workspace.git import Git, GitError, has_repository, quoted


@dataclass(frozen=True)
class Offered:
    # The work tree of the repository that has the ref: "." but for a nested one.
    repository: str
    ref: str
    commit: str
    # Files that the agent committed with placeholders for keys. Checking the ref out would write those.
    masked: tuple[str, ...] = ()


def offer(
    root: Path,
    host: Host,
    run_id: str,
    commits: Commits,
    objects: Path,
    masked: Collection[str],
    *,
    dry_run: bool,
) -> list[Offered]:
    """Raises GitError if there is no repository, or if git finds fault with the objects."""
    folder = root.resolve() / os.fsdecode(commits.path)
    if folder.resolve() != folder or not has_repository(folder):
        raise GitError(f"there is no repository in {folder}")
    git = Git(folder, host.env)
    with_agents = partial(git.run, GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted(objects))
    known = git.run("for-each-ref", "--format=^%(objectname)")
    prefix = commits.path + b"/" * bool(commits.path)

    offered: dict[bytes, Offered] = {}
    for name, oid in commits.tips.items():
        suffix = re.sub(r"[^\w-]", "-", paths.shown(name).removeprefix("refs/").removeprefix("heads/"))
        ref = f"refs/orca/{run_id}" + (f"-{suffix}" if offered or name == b"refs/stash" else "")
        if any(other.ref == ref for other in offered.values()):
            ref += f"-{len(offered)}"
        new = with_agents("rev-list", "--objects", "--stdin", stdin=oid + b"\n" + known)
        named = {paths.shown(prefix + line[41:]) for line in new.split(b"\n")}
        place = paths.shown(commits.path) or "."
        offered.setdefault(oid, Offered(place, ref, oid.decode(), tuple(sorted(named.intersection(masked)))))

    if not dry_run:
        wanted = b"".join(oid + b"\n" for oid in offered) + known
        pack = with_agents("pack-objects", "-q", "--revs", "--stdout", stdin=wanted)
        # This hashes and checks every object, and no longer sees the agent's folder.
        git.run("unpack-objects", "-q", "--strict", stdin=pack)
        # Git refuses a ref whose lock a killed `apply` has left. Nothing else writes these refs.
        refs = os.fsdecode(git.run("rev-parse", "--git-path", "refs/orca").removesuffix(b"\n"))
        for lock in (folder / refs).glob(f"{run_id}*.lock"):
            lock.unlink(missing_ok=True)
        updates = "".join(f"update {one.ref} {one.commit}\n" for one in offered.values())
        git.run("update-ref", "--stdin", stdin=updates.encode())
    return list(offered.values())
