"""What a run's snapshots say: its changes, and whether they are all there."""

from dataclasses import dataclass, field

from orca_runner.errors import UsageError
from orca_runner.trace.reader import Trace
from orca_runner.views.log import Log
from orca_runner.workspace.shadow import Change, Shadow


@dataclass(frozen=True)
class Diff:
    run_id: str
    turn: int | None
    from_tree: str
    to_tree: str
    changes: list[Change]
    patch: bytes = field(repr=False)


@dataclass(frozen=True)
class Verified:
    run_id: str
    ok: bool
    integrity: str
    events: int
    # How many different trees were checked. None for a run that was made or shared without its `fs/`.
    trees: int | None
    problems: list[str]


def span(trace: Trace, turn: int | None = None) -> tuple[str, str]:
    """The trees before and after a run, or before and after the tools that one turn asked for."""
    log = Log(trace)
    log.require_snapshots()
    steps = log.steps
    if turn is None:
        return steps[0].after, steps[-1].after
    last = max((event.turn for event in log.of("model.response")), default=0)
    if not 0 <= turn <= last:
        raise UsageError(f"{trace.run_id} has no turn {turn}", f"its turns are 0 to {last}")
    log.require_turn_snapshots("leave --turn out")
    # Turn 0 is what the agent did before it first asked the model.
    before, after = (
        next((step.after for step in reversed(steps) if step.turn <= limit), steps[0].after)
        for limit in (turn - 1, turn)
    )
    return before, after


def diff(trace: Trace, turn: int | None) -> Diff:
    old, new = span(trace, turn)
    shadow = Shadow(trace.dir / "fs")
    return Diff(trace.run_id, turn, old, new, list(shadow.changes(old, new)), shadow.patch(old, new))


def verify(trace: Trace, more_trees: list[str]) -> Verified:
    problems = trace.verify()
    events, trees = 0, dict.fromkeys(more_trees)
    for event in trace.events():
        events += 1
        if event.type == "fs.snapshot":
            trees[str(event.attrs.get("tree"))] = None
    has_trees = (trace.dir / "fs").is_dir()
    if has_trees:
        problems += Shadow(trace.dir / "fs").verify(list(trees))
    elif trace.extended and more_trees:
        # A run with no sandbox to build may have had them dropped by `scrub`.
        problems.append("the snapshots (fs/) are missing")
    integrity = trace.integrity()
    ok = not problems and integrity == "verified"
    return Verified(trace.run_id, ok, integrity, events, len(trees) if has_trees else None, problems)
