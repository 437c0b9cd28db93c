"""Snapshots of the user's own checkout, for a run that has no sandbox and no copy."""

import os
from pathlib import Path

from orca_runner.errors import WorkspaceError
from orca_runner.workspace import layout
from orca_runner.workspace.copies import WorkingCopy
from orca_runner.workspace.shadow import Shadow, share_objects
from orca_runner.workspace.snapshots import Snapshotter
from orca_runner.workspace.start import Start

_MOST_NAMED = 5


def checkout_as_copy(root: Path, run_dir: Path, start: Start, scratch: Path, *, compare: bool) -> WorkingCopy:
    """With `compare`, refuses a checkout that is not as the run at `run_dir` found it."""
    recorded = layout.read_versioned(run_dir / layout.LAYOUT_FILE, layout.Layout) or layout.Layout.of(
        Shadow(run_dir / "fs").listing(start.tree)
    )
    copy = WorkingCopy(root, scratch / "listing")
    layout.write(copy.listing, layout.Leased(recorded.top, None, recorded.excludes, {}))
    if compare:
        share_objects(run_dir, scratch)
        with Snapshotter(root, scratch, start, copy.listing, in_place=True) as snapshotter:
            differing = [
                os.fsdecode(delta.path) for delta in snapshotter.shadow.deltas(start.tree, snapshotter.take())
            ]
        if differing:
            more = f", and {len(differing) - _MOST_NAMED} more" if len(differing) > _MOST_NAMED else ""
            raise WorkspaceError(
                f"the checkout is not as the recording found it: {', '.join(differing[:_MOST_NAMED])}{more}",
                "put those back, as with `git stash -u`, or leave out --in-place to replay in a copy",
            )
    return copy


def outline_store(copy: Path) -> None:
    """An agent that was recorded in the checkout saw `.orca` there, and some list it in their prompt."""
    for folder in (copy / ".orca", copy / ".orca/packs", copy / ".orca/runs"):
        folder.mkdir()
        folder.chmod(0o755)
    (ignore := copy / ".orca/.gitignore").write_text("*\n")
    ignore.chmod(0o644)
