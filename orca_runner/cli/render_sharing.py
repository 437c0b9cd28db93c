"""The results of testing, sharing and cleaning up, as lines for people."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from orca_runner.cli.output import Output
from orca_runner.cli.render import table

if TYPE_CHECKING:
    from orca_runner.runs.bundling import Bundled
    from orca_runner.runs.gc import Collected
    from orca_runner.runs.remote import RemoteRun
    from orca_runner.runs.scrubbing import Scrubbed
    from orca_runner.runs.verdicts import Suite
    from orca_runner.sharing.scan import Finding

_OUTPUT_LINES = 20


def suite_lines(suite: Suite) -> Iterator[str]:
    for case in suite.cases:
        replay = case.replay
        requests = f"{replay.matched_exact}/{replay.exchanges} requests, " if replay else ""
        trees = f"{replay.trees_matched}/{replay.trees_total} trees, " if replay else ""
        result = "updated" if case.updated else case.verdict
        yield f"{result:7} {case.name} ({requests}{trees}{case.seconds:.1f} s)"
        yield from (f"        {line}" for line in (case.message or "").splitlines())
        yield from (
            f"        | {line}" for line in (case.output or "").expandtabs().splitlines()[-_OUTPUT_LINES:]
        )
    yield f"{suite.tally}, in {suite.seconds:.1f} s"


def remote_runs(runs: Sequence[RemoteRun]) -> Iterator[str]:
    if not runs:
        return iter(["the gateway has no runs"])
    rows = [
        (
            run.run_key,
            run.started_at,
            run.source,
            run.turns,
            run.tool_calls,
            ",".join(run.models),
            run.outcome,
        )
        for run in runs
    ]
    cells = [["-" if cell in (None, "") else cell for cell in row] for row in rows]
    return table([("RUN", "STARTED", "SOURCE", "TURNS", "TOOLS", "MODELS", "OUTCOME"), *cells])


def scrubbed(result: Scrubbed) -> Iterator[str]:
    if not result.changed:
        yield f"{result.run_id}: nothing to erase was found"
        return
    verb = "would erase" if result.dry_run else "erased"
    yield f"{result.run_id}: {verb} {result.in_events} places in events and {result.in_files} in git objects"
    yield from (f"  {path}" for path in result.paths)
    if result.in_checks:
        yield f"{verb} {result.in_checks} places in its compares"
    if result.dropped_fs:
        yield f"{verb} its snapshots and history"
    if result.replays_exactly:
        yield "scrubbed, it still replays exactly"
    elif result.why_not:
        known = (
            "scrubbed, it does not replay exactly"
            if result.replays_exactly is False
            else "it was not replayed"
        )
        yield from f"{known}: {result.why_not}".splitlines()
    if result.related:
        yield f"these runs may hold the same, and were not scrubbed: {' '.join(result.related)}"


def collected(result: Collected) -> Iterator[str]:
    verb = "would delete" if result.dry_run else "deleted"
    for run_id in result.runs:
        yield f"{verb} {run_id}" + ", and its edits that were never applied" * (
            run_id in result.edits_dropped
        )
    yield from (f"{verb} {name}" for name in (*result.compares, *result.caches, *result.images))
    yield from (f"{verb} the containers and volumes of {run_id}" for run_id in result.containers)
    for run_id in result.kept_for_edits:
        yield f"kept {run_id}, whose edits were never applied: `orca apply {run_id}`, or pass --discard-edits"
    yield f"{'would free' if result.dry_run else 'freed'} {result.bytes / 1e6:,.1f} MB"


def log_secrets(findings: Sequence[Finding], output: Output) -> None:
    for finding in findings:
        output.log("warn", "secret.shared", kind=finding.kind, where=finding.where)


def log_bundled(bundled: Bundled, output: Output) -> None:
    log_secrets(bundled.secrets, output)
    if bundled.needs_vault:
        hint = "these values are only in your vault, so the bundle will not replay exactly"
        output.log("warn", "export.needs_vault", placeholders=" ".join(bundled.needs_vault[:5]), hint=hint)
    if bundled.needs_flags:
        output.log("warn", "export.needs_flags", hint=f"replay it with {' '.join(bundled.needs_flags)}")
    if bundled.expects:
        hint = "install these where it is replayed, or export --with-deps"
        output.log("info", "export.expects", folders=", ".join(bundled.expects), hint=hint)
    output.log("info", "export.done", run=bundled.run_id, bytes=bundled.bytes, image=bundled.image)
