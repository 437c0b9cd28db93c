"""The commands that only read runs."""

import json
import re
import sys
from typing import Annotated

import typer

from orca_runner.cli import render, render_views
from orca_runner.cli.flags import Gateway, comma_list
from orca_runner.cli.invocation import RunArgument, begin
from orca_runner.cli.render_sharing import remote_runs
from orca_runner.errors import UsageError


def list_runs(
    context: typer.Context,
    remote: Annotated[bool, typer.Option("--remote", help="List a gateway's runs instead.")] = False,
    gateway: Gateway = None,
    source: Annotated[str | None, typer.Option(metavar="WHICH", help="Only gateway, or upload.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="At most N. Default: 20.")] = None,
) -> None:
    """List this project's runs, newest first.

    \b
    Examples:
      orca list
      orca list --remote --limit 50 --json
    """
    if not remote and (gateway or source or limit):
        raise UsageError("--gateway, --source and --limit are for a gateway's runs", "add --remote")
    orca, output = begin(context)
    if remote:
        output.result(orca.remote_runs(gateway=gateway, source=source, limit=limit), remote_runs)
    else:
        output.result(orca.runs(), render.runs)


def show(
    context: typer.Context,
    run: RunArgument = "last",
    kind: Annotated[
        list[str] | None, typer.Option(metavar="KINDS", help="Only these kinds, such as tool,shell,file.")
    ] = None,
    turn: Annotated[str | None, typer.Option(metavar="N[-M]", help="Only this turn, or these.")] = None,
    event: Annotated[int | None, typer.Option(metavar="SEQ", min=0, help="One event in full.")] = None,
    housekeeping: Annotated[
        bool, typer.Option("--all", help="Also the agent's own shells and refused telemetry.")
    ] = False,
) -> None:
    """Print what looks wrong in a run, its timeline, and its usage and cost.

    \b
    Examples:
      orca show
      orca show run_7c41e2 --kind tool,shell --turn 3-5
      orca show --event 58
    """
    if event is not None and (kind or turn or housekeeping):
        raise UsageError("--event does not go with a filter", "leave --kind, --turn and --all out")
    orca, output = begin(context)
    if event is not None:
        output.result(orca.event(run, event), render_views.detail)
        return
    kinds = comma_list(",".join(kind or ()))
    turns = None if turn is None else _turns(turn)
    output.result(orca.show(run, kinds=kinds, turns=turns, housekeeping=housekeeping), render_views.timeline)


def graph(
    context: typer.Context,
    run: RunArgument = "last",
    to: Annotated[int | None, typer.Option(metavar="N", min=0, help="Only what led to this event.")] = None,
) -> None:
    """Print what led to what: the recorded edges, then the inferred ones, each with its rule.

    \b
    Examples:
      orca graph
      orca graph run_7c41e2 --to 58 --json
    """
    orca, output = begin(context)
    output.result(orca.graph(run, to=to), render_views.graph)


def blame(
    context: typer.Context,
    first: Annotated[str, typer.Argument(metavar="RUN", help="A run. Default: `last`.")],
    second: Annotated[str | None, typer.Argument(metavar="PATH", help="A file or a folder.")] = None,
) -> None:
    """List the turns and tool calls that changed or deleted a file.

    \b
    Examples:
      orca blame src/auth.ts
      orca blame run_7c41e2 src --json
    """
    orca, output = begin(context)
    run, path = ("last", first) if second is None else (first, second)
    output.result(orca.blame(run, path), render_views.blame)


def prompt(
    context: typer.Context,
    run: RunArgument = "last",
    turn: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Those of this turn, such as a sub-agent's.")
    ] = None,
) -> None:
    """Print the system prompt and tools that the agent sent, without details of the machine.

    \b
    Examples:
      orca prompt
      orca prompt run_7c41e2 --turn 4 --json
    """
    orca, output = begin(context)
    output.result(orca.prompt(run, turn=turn), render_views.prompt)


def events(context: typer.Context, run: RunArgument = "last") -> None:
    """Print a run's events as they are stored, one on each line.

    \b
    Examples:
      orca events | grep tool.call
      orca events run_7c41e2 --json
    """
    orca, output = begin(context)
    output.result([event.raw for event in orca.events(run)], lambda raws: map(json.dumps, raws))


def checkpoints(context: typer.Context, run: RunArgument = "last") -> None:
    """List the events at which a run's conversation and files are both known.

    \b
    Examples:
      orca checkpoints
      orca checkpoints run_7c41e2 --json
    """
    orca, output = begin(context)
    output.result(orca.checkpoints(run), render.checkpoints)


def diff(
    context: typer.Context,
    run: RunArgument = "last",
    other: Annotated[str | None, typer.Argument(metavar="RUN_B", help="A run to set against it.")] = None,
    turn: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only what this turn's tools changed.")
    ] = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only name the files.")] = False,
) -> None:
    """Print what a run changed, as a patch; or where two runs first part.

    \b
    Examples:
      orca diff
      orca diff run_7c41e2 --turn 3
      orca diff run_7c41e2 run_90b3fa
    """
    orca, output = begin(context)
    if other is not None:
        if turn is not None or stat:
            raise UsageError("--turn and --stat are for one run", "leave them out, or name one run")
        output.result(orca.diff_runs(run, other), render_views.parting)
        return
    changed = orca.diff(run, turn=turn)
    if stat:
        output.result(changed, lambda changed: render.changes(changed.changes))
    elif output.as_json or sys.stdout.isatty():
        output.result(changed, render.patch)
    else:
        # Byte for byte, so that `git apply` can take it.
        sys.stdout.buffer.write(changed.patch)


def verify(context: typer.Context, run: RunArgument = "last") -> int:
    """Check a run's events, blobs and trees against their digests.

    \b
    Examples:
      orca verify
      orca verify path/to/run_7c41e2 --json
    """
    orca, output = begin(context)
    verdict = orca.verify(run)
    output.result(verdict, render.verdict)
    return 0 if verdict.ok else 1


def _turns(text: str) -> range:
    if (span := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text)) and (
        turns := range(int(span[1]), int(span[2] or span[1]) + 1)
    ):
        return turns
    raise UsageError(f"{text!r} names no turns", "give one, as in --turn 3, or some, as in --turn 3-5")
