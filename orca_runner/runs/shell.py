"""A throw-away sandbox with a run's files as they were at some moment."""

from collections.abc import Sequence
from dataclasses import dataclass

from orca_runner.runs.caller import Caller
from orca_runner.runs.execute import staged
from orca_runner.runs.live import live_run
from orca_runner.runs.restage import Restaging, restage
from orca_runner.trace.derive import checkpoints, snap_to_checkpoint
from orca_runner.trace.reader import Trace
from orca_runner.views.log import Log


@dataclass(frozen=True)
class Visited:
    run_id: str
    checkpoint: int
    tree: str
    exit_code: int


def shell(
    caller: Caller, trace: Trace, at: int | None, command: Sequence[str], restaging: Restaging
) -> Visited:
    log = Log(trace)
    log.require_snapshots()
    if at is None:
        point, tree = log.steps[-1].snapshot.seq, log.steps[-1].after
    else:
        found = snap_to_checkpoint(checkpoints(log.events), log.event(at).seq)
        point, tree = found.seq, str(found.fs_tree)
        if point != at:
            caller.reporter.log("warn", "shell.snapped", asked=at, checkpoint=point)
    plan, runtime = restage(caller, trace, restaging, agent=False)
    caller.reporter.log(
        "info", "shell.start", run=trace.run_id, checkpoint=point, egress=plan.egress, edits="dropped"
    )
    argv = command or ["/bin/sh", "-c", 'exec "$(command -v bash || echo sh)"']
    with live_run(caller.host, caller.reporter, runtime, None) as live, staged(caller, plan, live) as stage:
        left = stage.check(caller, argv, tree=tree, timeout_s=restaging.timeout)
    if left.timed_out:
        caller.reporter.log("warn", "run.timeout", seconds=restaging.timeout)
    return Visited(trace.run_id, point, tree, left.code)
