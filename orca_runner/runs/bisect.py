"""Bisecting: a binary search over a run's snapshots for the turn that broke a check. No model is called."""

from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

from orca_runner.replay.trees import volatile_rule
from orca_runner.runs.caller import Caller
from orca_runner.runs.grading import Check, Checked, check_tree
from orca_runner.runs.restage import Restaging, restage
from orca_runner.runtimes.kubernetes.depot import BATCHES
from orca_runner.trace.reader import Trace
from orca_runner.views.log import Log, Step
from orca_runner.views.patches import Patches, Snapshots
from orca_runner.views.redaction import Redaction
from orca_runner.views.rows import row


@dataclass(frozen=True, kw_only=True)
class Bisected:
    run_id: str
    result: Literal["found", "fails_from_start", "passes_at_end"]
    checks: int
    # The turn whose tools broke the check, and the first snapshot on which it fails.
    turn: int | None = field(default=None, metadata={"nullable": True})
    seq: int | None = field(default=None, metadata={"nullable": True})
    changed: tuple[str, ...] = ()
    # A tool was still at work at that snapshot, so an earlier turn may have started what changed.
    unsettled: bool | None = None
    # The event to fork from to have that turn answered anew.
    fork_from: int | None = None
    # What the model said and called in that turn, and the diff. All are redacted.
    said: str | None = None
    calls: tuple[str, ...] = ()
    patch: str | None = field(default=None, repr=False)
    # The end of what the failing check printed, and whether it failed by taking too long.
    verify_output: str | None = None
    timed_out: bool | None = None


@BATCHES.batch()
def bisect(caller: Caller, trace: Trace, check: Check, restaging: Restaging) -> Bisected:
    log = Log(trace)
    log.require_turn_snapshots("record it again without --no-fs")
    plan, runtime = restage(caller, trace, restaging, agent=False)
    redaction = Redaction([trace.dir], caller.root, caller.host, plan.secrets)
    # Unsettled ones too: behind a server that the agent left running, all of them are.
    steps = [next(same) for _, same in groupby(log.steps, key=lambda step: step.after)]
    results: dict[str, Checked] = {}

    def passes(step: Step) -> bool:
        if step.after not in results:
            results[step.after] = checked = check_tree(caller, plan, runtime, check, step.after)
            if caller.interrupts.fired:
                raise KeyboardInterrupt
            facts = {"turn": step.turn, "seq": step.snapshot.seq, "exit": checked.exit_code}
            caller.reporter.log("info", "bisect.check", **facts)
        return not (results[step.after].exit_code or results[step.after].timed_out)

    good, bad = 0, len(steps) - 1
    if not passes(steps[good]):
        bad = good
    elif passes(steps[bad]):
        return Bisected(run_id=trace.run_id, result="passes_at_end", checks=len(results))
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if passes(steps[middle]) else (good, middle)

    failure = results[steps[bad].after]
    found = Bisected(
        run_id=trace.run_id,
        result="found" if bad else "fails_from_start",
        checks=len(results),
        verify_output=redaction.text(failure.output),
        timed_out=failure.timed_out or None,
    )
    return _explained(found, log, steps[bad], redaction) if bad else found


def _explained(found: Bisected, log: Log, step: Step, redaction: Redaction) -> Bisected:
    patches = Patches(Snapshots(log.trace.dir), redaction)
    trees = str(step.before), step.after
    everything = patches.snapshots.changes(*trees)
    changes = [change for change in everything if not volatile_rule(change.path)] or everything
    response = next((event for event in log.of("model.response") if event.turn == step.turn), None)
    request = response and log.question(response)
    calls = (row(log, call) for call in log.of("tool.call") if call.turn == step.turn)
    return replace(
        found,
        turn=step.turn,
        seq=step.snapshot.seq,
        changed=tuple(change.path for change in changes),
        unsettled=step.snapshot.attrs.get("unsettled") or None,
        fork_from=request.seq - 1 if request else None,
        said=redaction.text(log.said(response)) if response else None,
        calls=tuple(redaction.text(f"{call.label} {call.detail}") for call in calls),
        patch=redaction.text(patches.between(*trees).unified(changes)),
    )
