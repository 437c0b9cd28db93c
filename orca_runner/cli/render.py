"""Results as lines for people. `Output.result` makes each line safe to print."""

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from orca_runner.cli.output import Output, document
from orca_runner.text import printable

if TYPE_CHECKING:
    from orca_runner.runs.doctor import Diagnosis
    from orca_runner.runs.quickstart import Tour
    from orca_runner.runs.results import Recorded, Replayed
    from orca_runner.trace.derive import Checkpoint
    from orca_runner.trace.store import RunInfo
    from orca_runner.views.files import Diff, Verified
    from orca_runner.workspace.apply import Applied
    from orca_runner.workspace.shadow import Change

_COMMAND_CHARS = 60
_MOST_DIVERGENCES = 10


def table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths, strict=False)).rstrip()


def runs(found: Sequence[RunInfo]) -> Iterator[str]:
    if not found:
        yield "no runs yet; make one with `orca record`"
        return
    rows: list[Sequence[object]] = [("RUN", "CREATED", "AGENT", "EXIT", "WHAT")]
    for run in found:
        what = " ".join(run.argv[1:])[:_COMMAND_CHARS]
        if run.is_replay_report:
            what = f"replay of {run.parent_run}"
        elif run.parent_run:
            what = f"fork of {run.parent_run} from {run.fork_point}" + f" to {run.fork_model}" * bool(
                run.fork_model
            )
        ending = "open" if not run.sealed else "-" if run.exit_code is None else run.exit_code
        rows.append((run.run_id, run.created_at, run.adapter, ending, run.problem or what))
    yield from table(rows)


def checkpoints(found: Sequence[Checkpoint]) -> Iterator[str]:
    return table(
        [("SEQ", "TURN", "TREE"), *((point.seq, point.turn, point.fs_tree or "-") for point in found)]
    )


def changes(changed: Sequence[Change], most: int | None = None) -> Iterator[str]:
    yield from table([(c.status, c.path, f"+{c.insertions} -{c.deletions}") for c in changed[:most]])
    if most is not None and len(changed) > most:
        yield f"and {len(changed) - most} more"


def patch(changed: Diff) -> Iterator[str]:
    return patch_lines(changed.patch)


def patch_lines(patch: bytes) -> Iterator[str]:
    return (line.expandtabs() for line in patch.decode(errors="backslashreplace").split("\n")[:-1])


def verdict(result: Verified) -> Iterator[str]:
    yield from (f"problem: {problem}" for problem in result.problems)
    trees = "no snapshots" if result.trees is None else f"{result.trees} trees"
    state = (
        "whole"
        if result.ok
        else "damaged"
        if result.problems
        else "not sealed, so its events cannot be checked"
    )
    yield f"{result.run_id} is {state}: {result.events} events, {trees}"


def diagnosis(result: Diagnosis) -> Iterator[str]:
    rows = []
    for check in result.checks:
        rows += [
            (check.status, check.name, check.detail),
            *([("", "", f"fix: {check.fix}")] if check.fix else []),
        ]
    return table(rows)


def tour(result: Tour) -> Iterator[str]:
    recorded, replayed = result.record, result.replay
    before, after = (
        "pass" if passed else "fail" for passed in (result.tests_pass_before, result.tests_pass_after)
    )
    exact = f"{replayed.matched_exact}/{replayed.exchanges} requests exact"
    trees = f"{replayed.trees_matched}/{replayed.trees_total} trees equal"
    verdicts = [f"{entry.model}: {entry.verdict}" for entry in result.compare.entries if not entry.baseline]
    yield ""
    yield from table(
        [
            ("project", f"{result.dir}: its tests {before}"),
            (
                "record",
                f"{recorded.run_id}: {recorded.model_exchanges} turns, model scripted, {recorded.runtime}",
            ),
            ("replay", f"with the model stopped and no network: {exact}, {trees}"),
            ("apply", f"with the agent's edit, the tests {after}"),
            ("compare", f"two scripted models, forked before the edit: {', '.join(verdicts)}"),
        ]
    )
    yield ""
    yield f"Next: cd {shlex.quote(str(result.dir))}, and try `orca list`, `orca show` and `orca ui`."
    yield "In a project of your own: `orca record claude`."


def applied(result: Applied) -> Iterator[str]:
    kinds = {
        "added": result.added,
        "modified": result.modified,
        "merged": result.merged,
        "deleted": result.deleted,
    }
    rows = [(kind, path) for kind, paths in kinds.items() for path in paths]
    rows += [("conflict", f"{problem.path}: {problem.reason}") for problem in result.conflicts]
    return table(rows)


def log_applied(result: Applied, output: Output) -> None:
    for problem in result.skipped:
        output.log("warn", "apply.skipped", path=problem.path, reason=problem.reason, kept=result.set_aside)
    if result.runs_automatically:
        paths = ", ".join(result.runs_automatically)
        output.log(
            "warn", "apply.review", paths=paths, hint="tools run or obey these unasked; read them first"
        )
    for offered in result.refs:
        output.log("info", "apply.commits", **document(offered))
    files = sum(map(len, (result.added, result.modified, result.merged, result.deleted)))
    event = "apply.planned" if result.dry_run else "apply.done"
    output.log("info", event, run=result.run_id, files=files, already_there=result.already_there or None)


def log_recorded(result: Recorded, output: Output) -> None:
    output.log(
        "info",
        "record.done",
        run=result.run_id,
        events=result.events,
        exchanges=result.model_exchanges,
        changed=result.changed_files,
        exit=result.exit_code,
    )


def log_replayed(result: Replayed, output: Output) -> None:
    for divergence in result.details[:_MOST_DIVERGENCES]:
        output.log(
            "warn",
            "replay.divergence",
            level=divergence.level,
            seq=divergence.source_seq,
            detail=divergence.detail,
        )
    for placeholder in result.placeholders:
        output.log(
            "warn", "replay.placeholder", served=placeholder, hint="its value is not known on this machine"
        )
    if halt := result.halt:
        output.log("warn", "replay.unmatched", turn=halt.turn, seq=halt.source_seq)
        lines = [f"replay of {result.run_id} stopped at turn {halt.turn}: {halt.reason}"]
        if halt.where:
            lines += [
                f"first difference: {halt.where}",
                f"recorded: {halt.recorded}",
                f"now:      {halt.live}",
            ]
        lines.append(f"to see what was recorded: orca show {result.run_id}")
        output.complain([*lines, f"to go on live from here: orca replay {result.run_id} --loose"])
    elif result.unused:
        output.log(
            "warn",
            "replay.unused",
            requests=result.unused,
            hint="the agent did not ask all that it had asked",
        )
    if result.normalised:
        output.log("info", "replay.normalised", **result.normalised)
    if result.fork_run_id:
        cost = None if result.cost is None else f"${result.cost:.4f}"
        counts = {"exact": result.matched_exact, "divergences": result.divergences, "live": result.live_calls}
        output.log("info", "fork.done", run=result.fork_run_id, **counts, cost=cost, exit=result.exit_code)
        if result.pending:
            output.log("info", "apply.pending", next=f"orca apply {result.fork_run_id}")
        return
    output.log(
        "info",
        "replay.done",
        reused=f"{result.exchanges - result.unused}/{result.exchanges}",
        http=f"{result.http_served}/{result.http_total}" if result.http_total else None,
        retrieval=f"{result.retrieval_served}/{result.retrieval_total}" if result.retrieval_total else None,
        exact=result.matched_exact,
        divergences=result.divergences,
        unmatched=result.unmatched,
        exit=result.exit_code,
        trees=f"{result.trees_matched}/{result.trees_total}",
        unsettled=result.trees_unsettled or None,
        egress=result.egress,
    )
