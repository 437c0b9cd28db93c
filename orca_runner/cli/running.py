"""The commands that start a sandbox or change the checkout."""

from pathlib import Path
from typing import Annotated, Any

import typer

from orca_runner.cli import render, render_views
from orca_runner.cli.flags import Agent, Hosts, Models, Runtime, Sandbox, agent_stdio, option, taking
from orca_runner.cli.invocation import RunArgument, begin
from orca_runner.cli.output import document
from orca_runner.errors import UsageError
from orca_runner.text import printable


@taking(Agent, Sandbox, Models, Hosts)
def record(
    context: typer.Context,
    agent: Annotated[
        str | None, typer.Argument(metavar="AGENT [-- ARGS]", help="claude, codex, gemini, opencode, ...")
    ] = None,
    setup: Annotated[
        str | None, option("--setup", "COMMAND", "Install the dependencies with this, once, in a sandbox.")
    ] = None,
    track: Annotated[
        list[str] | None, option("--track", "PATH", "Snapshot an ignored path. Repeatable.")
    ] = None,
    history: Annotated[
        int | None, option("--history", "N", "Commits that the agent sees. Default: 50.", min=0)
    ] = None,
    apply: Annotated[
        bool | None,
        typer.Option(
            "--apply/--no-apply", help="Bring the edits home at the end. Default: ask on a terminal."
        ),
    ] = None,
    shell: Annotated[bool, typer.Option("--shell/--no-shell", help="Record shell commands.")] = True,
    agent_spans: Annotated[
        bool,
        typer.Option("--agent-spans/--no-agent-spans", help="Record a framework's agents and graph nodes."),
    ] = True,
    mcp_config: Annotated[
        str | None, option("--mcp-config", "FILE", "Give the agent these MCP servers.")
    ] = None,
    **flags: Any,
) -> int:
    """Run an agent in a sandbox and record it.

    Your checkout is not written. The agent's edits wait for `orca apply`.

    \b
    Examples:
      orca record claude
      orca record claude -- -p "fix the failing test" --dangerously-skip-permissions
      orca record -- python agent.py
      orca record claude --allow pypi --allow github
    """
    if apply is not None and not flags["sandbox"]:
        raise UsageError(
            "with --no-sandbox the agent edits the checkout itself", "leave out --apply and --no-apply"
        )
    args = context.obj.agent_args or []
    if not agent and not args:
        raise UsageError(
            "name an agent or a command", "as in `orca record claude` or `orca record -- python agent.py`"
        )
    if not agent:
        from orca_runner.agents.registry import agent_for

        agent, args = agent_for(args)
    orca, output = begin(context)
    stdio = agent_stdio(output)
    flags |= {"shell": shell, "agent_spans": agent_spans, "mcp_config": mcp_config}
    recorded = orca.record(agent, args, setup=setup, track=track or (), history=history, stdio=stdio, **flags)
    render.log_recorded(recorded, output)
    result = document(recorded)
    if recorded.pending and apply is None and stdio.terminal_size():
        for line in render.changes(orca.diff(recorded.run_id).changes, most=20):
            output.say(printable(line))
        apply = output.confirm("Apply the agent's edits to your checkout?")
    if recorded.pending and apply:
        applied = orca.apply(recorded.run_id)
        render.log_applied(applied, output)
        result |= {"pending": False, "applied": applied}
    elif recorded.pending:
        output.log("info", "apply.pending", next=f"orca apply {recorded.run_id}")
    output.result(result)
    return recorded.exit_code


def apply(
    context: typer.Context,
    run: RunArgument = "last",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")
    ] = False,
    skip: Annotated[
        list[str] | None,
        option("--skip", "PATH", "Set the edits here aside, as past a conflict. Repeatable."),
    ] = None,
    discard: Annotated[bool, typer.Option("--discard", help="Drop the waiting edits instead.")] = False,
) -> None:
    """Bring a run's edits into your checkout, all or nothing.

    Files that you have changed since are merged. The agent's commits become refs/orca/RUN.

    \b
    Examples:
      orca apply
      orca apply run_7c41e2 --dry-run
    """
    if discard and (dry_run or skip):
        raise UsageError("--discard takes no other flag", "give it alone")
    orca, output = begin(context)
    if discard:
        run_id = orca.discard(run)
        output.log("info", "apply.discarded", run=run_id)
        output.result({"runId": run_id, "discarded": True})
    else:
        applied = orca.apply(run, dry_run=dry_run, skip=skip or ())
        output.result(applied, render.applied)
        render.log_applied(applied, output)


def quickstart(
    context: typer.Context,
    folder: Annotated[Path, option("--dir", "FOLDER", "An empty or new folder.")] = Path("orca-quickstart"),
    full: Annotated[
        bool, typer.Option("--full/--no-full", help="Also print the timeline and the diff.")
    ] = False,
    runtime: Runtime = None,
) -> int:
    """Record and replay a small fix. Needs no key: the model is scripted.

    \b
    Examples:
      orca quickstart
      orca quickstart --dir /tmp/demo --full
    """
    orca, output = begin(context)
    tour = orca.quickstart(folder, runtime=runtime, stdio=agent_stdio(output, interactive=False))
    if full and not output.as_json:
        output.result(orca.show(str(tour.record.run_dir)), render_views.timeline)
        output.result(orca.diff(str(tour.record.run_dir)), render.patch)
    output.result(tour, render.tour)
    return 0 if tour.ok else 1


def doctor(context: typer.Context) -> int:
    """Try each runtime for real, and say how to mend what fails.

    \b
    Examples:
      orca doctor
      orca doctor --json
    """
    orca, output = begin(context)
    diagnosis = orca.doctor()
    output.result(diagnosis, render.diagnosis)
    return 0 if diagnosis.ok else 1
