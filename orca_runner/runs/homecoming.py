"""Finding what `apply` needs: the edits that wait, or else the run's own snapshots."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from orca_runner.errors import UsageError
from orca_runner.locks import take
from orca_runner.runs.caller import Caller
from orca_runner.runs.recipe import RECIPE_FILE, read_recipe
from orca_runner.trace.reader import Trace
from orca_runner.trace.restore import Restorer
from orca_runner.trace.vault import user_key
from orca_runner.views.files import span
from orca_runner.workspace.apply import Applied, apply
from orca_runner.workspace.pending import settled, waiting


def apply_run(caller: Caller, run_dir: Path, *, dry_run: bool = False, skip: Sequence[str] = ()) -> Applied:
    with ExitStack() as stack:
        # Its edits may wait though its folder is gone.
        take(stack, run_dir, shared=True)
        stack.enter_context(settled(caller.host, caller.root, shared=dry_run))
        return _apply_run(caller, run_dir, dry_run, skip)


def _apply_run(caller: Caller, run_dir: Path, dry_run: bool, skip: Sequence[str]) -> Applied:
    root, host = caller.root, caller.host
    skip = [os.path.relpath(caller.cwd / path, root) for path in skip]
    if run_dir.name in waiting(host, root):
        return apply(root, host, run_dir.name, None, None, None, dry_run=dry_run, skip=skip)
    trace = Trace.open(run_dir)
    if trace.integrity() != "verified":
        raise UsageError(
            f"{trace.run_id} is still being recorded, or is damaged", "wait for its end, or run `orca verify`"
        )
    key = user_key(host.config_dir)
    recipe, _ = read_recipe(trace, Restorer(trace, key).value(trace.side_file(RECIPE_FILE)), key)
    return apply(root, host, trace.run_id, run_dir, recipe.start, span(trace)[1], dry_run=dry_run, skip=skip)
