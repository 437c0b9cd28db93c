"""`--workspace current`: a recording's tape, laid over the checkout as it is today.

What is made is a run folder like any other. Each of its snapshots is today's files with the edits that
the recorded agent had made by then, so a replay proves the same effects.
"""

import os
import stat
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orca_runner.config.project import load_project
from orca_runner.runs.caller import Caller
from orca_runner.runs.plan import Plan
from orca_runner.runs.remaking import unrouted_env, write_events
from orca_runner.sharing.contents import TREE_ATTRS, Contents, fill
from orca_runner.trace.event import Event
from orca_runner.trace.format import VAULT
from orca_runner.trace.reader import Trace
from orca_runner.trace.store import Store
from orca_runner.workspace import paths
from orca_runner.workspace.capture import capture
from orca_runner.workspace.layout import LAYOUT_FILE
from orca_runner.workspace.listing import File, Folder, graft, tree_id
from orca_runner.workspace.merging import merged
from orca_runner.workspace.packs import link_or_copy
from orca_runner.workspace.shadow import Shadow, share_objects


def on_current(caller: Caller, trace: Trace, plan: Plan, run_dir: Path) -> Plan:
    """`run_dir` is an empty folder, which must last for as long as the plan is used."""
    recorded, project = plan.recipe.start, load_project(caller.root)
    share_objects(trace.dir, run_dir)
    then = Shadow(trace.dir / "fs").listing(recorded.tree)
    # Where the recorded agent saw placeholders, today's sees the same.
    seen = {
        path: Shadow(trace.dir / "fs").blob(file.blob)
        for path in recorded.masked
        if (file := _file_at(then, os.fsencode(path)))
    }
    Store(caller.root).prepare()
    start = capture(
        caller.root,
        run_dir,
        caller.host,
        caller.reporter,
        # The recording's own patterns would let a stranger pick among this user's ignored files.
        track=project.track,
        expose=recorded.exposed,
        overrides=seen,
        mask_env=unrouted_env,
        on_top=None,
        **({} if project.history is None else {"history": project.history}),
    )
    installed = {one.path for one in start.dependencies}
    shadow = Shadow(run_dir / "fs")
    now = shadow.listing(start.tree)
    carried = {
        path: folder
        for path, folder in plan.carried.items()
        if path not in installed and not now.at(paths.split(os.fsencode(path)))
    }
    dependencies = (*start.dependencies, *(one for one in recorded.dependencies if one.path in carried))
    start = replace(start, dependencies=dependencies, track=(*start.track, *recorded.track))

    contents = Contents(trace)
    moved = {
        tree.hex(): _rebased(shadow, recorded.tree, tree.hex(), now) for tree in set(contents.event_trees)
    }
    fill(run_dir, (entry for entry in contents.files() if entry.name != LAYOUT_FILE))
    with suppress(FileNotFoundError):
        link_or_copy(trace.dir / VAULT, run_dir / VAULT)
    write_events(trace, (_with_trees(event, moved) for event in trace.events()), run_dir)
    return replace(plan, source=run_dir, recipe=replace(plan.recipe, start=start), carried=carried)


def _rebased(shadow: Shadow, first: str, tree: str, now: Folder) -> str:
    for path, old, new in shadow.deltas(first, tree):
        names, today = paths.split(path), _file_at(now, path)
        if old and new and today and today.blob != old.blob and stat.S_ISREG(new.mode):
            # On a conflict the recorded content is expected, and the replay says if it is not there.
            both = merged(*(shadow.blob(file.blob) for file in (old, today, new)))
            new = new if both is None else File(new.mode, new.mtime_ns, shadow.store(b"blob", both))
        if new or today:
            # A folder with no file in it is in no tree.
            now = graft(now, names, new or Folder())
    return tree_id(now, shadow.store)


def _file_at(top: Folder, path: bytes) -> File | None:
    *above, name = paths.split(path)
    return folder.files.get(name) if (folder := top.at(above)) else None


def _with_trees(event: Event, moved: dict[str, str]) -> dict[str, Any]:
    renamed = {key: moved[tree] for key in TREE_ATTRS if (tree := str(event.attrs.get(key))) in moved}
    return {**event.raw, **({"attrs": event.attrs | renamed} if renamed else {})}
