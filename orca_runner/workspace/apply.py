"""Brings a run's edits into the checkout. Nothing else in orca writes there, outside `.orca`."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orca_runner.errors import WorkspaceError
from orca_runner.files import private_dir, write_atomic
from orca_runner.host import Host
from orca_runner.room import full_disk
from orca_runner.workspace import layout, merging, pending
from orca_runner.workspace.commits import Offered, offer
from orca_runner.workspace.edits import Edit, Edits, Side, edit_of, protected_paths
from orca_runner.workspace.git import GitError
from orca_runner.workspace.listing import object_id
from orca_runner.workspace.nofollow import open_root, read_or_empty
from orca_runner.workspace.paths import shown
from orca_runner.workspace.root import check_root
from orca_runner.workspace.scanner import MAX_FILE_BYTES
from orca_runner.workspace.shadow import Shadow, init_git_dir
from orca_runner.workspace.staging import carry_out, tidy_up
from orca_runner.workspace.start import Start

# What a shell, an editor, git, an installer, an agent or CI runs or obeys without being asked to.
_RUNS_AUTOMATICALLY = re.compile(
    rb"(^|/)("
    rb"\.(husky|githooks|devcontainer|circleci|claude|codex|cursor|gemini|idea|vscode|cargo|github/workflows)/.+"
    rb"|\.(envrc|gitattributes|gitmodules|npmrc|pnpmfile\.cjs|yarnrc(\.yml)?|mcp\.json|exrc|nvim\.lua)"
    rb"|\.(pre-commit-config\.yaml|gitlab-ci\.yml|dir-locals\.el)|\.?(lefthook\.yml|mise\.toml)"
    rb"|package\.json|setup\.py|conftest\.py|(site|user)customize\.py|[^/]*\.pth|build\.rs|orca\.toml"
    rb")\Z",
    re.DOTALL,
)
_MOST_NAMED = 20


@dataclass(frozen=True)
class Problem:
    path: str
    reason: str


@dataclass(frozen=True)
class Applied:
    """What was done or, in a dry run, would be."""

    run_id: str
    dry_run: bool
    added: tuple[str, ...]
    modified: tuple[str, ...]
    # Changed by both the user and the agent.
    merged: tuple[str, ...]
    deleted: tuple[str, ...]
    # The number of edits that the checkout had already.
    already_there: int
    # Among the files written. The user should read these before anything runs them.
    runs_automatically: tuple[str, ...]
    refs: tuple[Offered, ...]
    skipped: tuple[Problem, ...]
    # The folder that keeps the agent's version of what was skipped.
    set_aside: str | None
    # Only in a dry run, as a real one raises ConflictError.
    conflicts: tuple[Problem, ...]


class ConflictError(WorkspaceError):
    """Some edits cannot be applied, so none was."""

    def __init__(self, run_id: str, conflicts: tuple[Problem, ...]) -> None:
        named = "; ".join(f"{one.path} ({one.reason})" for one in conflicts[:_MOST_NAMED])
        more = f"; and {len(conflicts) - _MOST_NAMED} more" if len(conflicts) > _MOST_NAMED else ""
        super().__init__(
            f"nothing was applied, because of {named}{more}",
            f"see `orca diff {run_id}`, then settle those files or leave them out with --skip PATH",
        )
        self.conflicts = conflicts


def apply(
    root: Path,
    host: Host,
    run_id: str,
    run_dir: Path | None,
    start: Start | None,
    final_tree: str | None,
    *,
    dry_run: bool = False,
    skip: Collection[str] = (),
) -> Applied:
    """From the pending folder if there is one, else from the run's first and last tree.

    Edits at or below the paths in `skip` are set aside, which is the way past a conflict.
    The caller holds `pending.settled`.
    """
    check_root(root, host.home)
    folder = pending.pending_dir(host, root, run_id)
    edits, read = _pending_edits(folder, root) or _recorded_edits(run_id, run_dir, start, final_tree)
    aside = pending.set_aside_dir(host, root, run_id)
    try:
        with open_root(root) as top:
            plan = merging.plan(top, edits, read, skip)
            if plan.conflicts and not dry_run:
                raise ConflictError(run_id, _problems(plan.conflicts))
            if not dry_run:
                _set_aside((edit for edit, _ in plan.skipped), read, aside / "files")
            if plan.steps and not dry_run:
                carry_out(top, plan.steps, read)
    except OSError as error:
        raise WorkspaceError(f"nothing was applied: {error}", "put that right, and apply again") from error
    if not dry_run:
        left_out = {edit.path for edit, _ in plan.skipped}
        with open_root(root) as top:
            tidy_up(top, [edit.path for edit in edits.edits if not edit.new and edit.path not in left_out])

    skipped = [*_problems(plan.skipped)]
    skipped += [Problem(shown(path), "too large to keep, or unreadable") for path in edits.not_kept]
    refs: list[Offered] = []
    for number, commits in enumerate(edits.commits):
        objects = folder / "git" / str(number)
        try:
            refs += offer(root, host, run_id, commits, objects, edits.protected, dry_run=dry_run)
        except GitError as error:
            if not dry_run and full_disk(root / os.fsdecode(commits.path) / ".git"):
                raise WorkspaceError(
                    f"the files were applied, but not the commits: the disk of {root} is full",
                    "make room there, and apply again",
                ) from error
            skipped.append(Problem(shown(os.path.join(commits.path, b".git")), f"commits: {error.message}"))
            if not dry_run:
                _set_aside_commits(commits.tips, objects, aside / f"commits-{number}.git")
    if not dry_run:
        pending.discard(host, root, run_id)

    def named(kind: str) -> tuple[str, ...]:
        return tuple(shown(step.path) for step in plan.steps if step.kind == kind)

    written = (step.path for step in plan.steps if step.kind != "deleted")
    return Applied(
        run_id=run_id,
        dry_run=dry_run,
        added=named("added"),
        modified=named("modified"),
        merged=named("merged"),
        deleted=named("deleted"),
        already_there=plan.already_there,
        runs_automatically=tuple(shown(path) for path in written if _RUNS_AUTOMATICALLY.search(path)),
        refs=tuple(refs),
        skipped=tuple(skipped),
        set_aside=str(aside) if skipped and aside.exists() else None,
        conflicts=_problems(plan.conflicts),
    )


def _pending_edits(folder: Path, root: Path) -> tuple[Edits, Callable[[Side], bytes]] | None:
    unchanged: dict[str, bytes] = {}

    def read(side: Side) -> bytes:
        if side.content in unchanged:
            return unchanged[side.content]
        data = (folder / "contents" / side.content).read_bytes()
        # These were never synced, so a power cut may have emptied one.
        if not side.content.startswith("extra-") and object_id(b"blob", data).hex() != side.content:
            hint = "discard them, and apply again from the run's own snapshots"
            raise WorkspaceError(f"the edits that wait in {folder} are damaged", hint)
        return data

    edits = layout.read_versioned(folder / pending.EDITS_FILE, Edits)
    if edits is None:
        return None
    # A run whose folder was deleted under it could not keep the files that it started from.
    for edit in edits.edits:
        if edit.base and not (folder / "contents" / edit.base.content).exists():
            if object_id(b"blob", ours := _in_checkout(root, edit.path)).hex() == edit.base.content:
                unchanged[edit.base.content] = ours
            else:
                edit.base = None
    return edits, read


def _in_checkout(root: Path, path: bytes) -> bytes:
    with suppress(OSError):
        return os.readlink(os.path.join(bytes(root), path))
    with open_root(root) as top:
        return read_or_empty(top, path, MAX_FILE_BYTES)


def _recorded_edits(
    run_id: str, run_dir: Path | None, start: Start | None, final_tree: str | None
) -> tuple[Edits, Callable[[Side], bytes]]:
    if run_dir is None or start is None or final_tree is None:
        raise WorkspaceError(
            f"no edits of {run_id} are waiting, and it has no last snapshot", "see `orca list`"
        )
    shadow = Shadow(run_dir / "fs")
    edits = [edit_of(*delta) for delta in shadow.deltas(start.tree, final_tree)]
    return Edits(layout.VERSION, edits, protected_paths(start)), lambda side: shadow.blob(
        bytes.fromhex(side.content)
    )


def _problems(refusals: Iterable[tuple[Edit, str]]) -> tuple[Problem, ...]:
    return tuple(Problem(shown(edit.path), reason) for edit, reason in refusals)


def _set_aside(edits: Iterable[Edit], read: Callable[[Side], bytes], folder: Path) -> None:
    """A link is kept as a file that holds its target, so there is never one to follow."""
    for edit in edits:
        if edit.new:
            path = folder / os.fsdecode(edit.path)
            write_atomic(private_dir(path.parent) / path.name, read(edit.new))


def _set_aside_commits(tips: dict[bytes, bytes], objects: Path, git_dir: Path) -> None:
    """As a bare repository that `git fetch` can read."""
    init_git_dir(git_dir)
    if objects.exists():
        shutil.copytree(objects, git_dir / "objects", dirs_exist_ok=True)
    refs = (b"%s refs/heads/agent-%d\n" % (oid, number) for number, oid in enumerate(tips.values()))
    write_atomic(git_dir / "packed-refs", b"".join(refs))
