"""`orca mcp`: runs and their views as tools for an agent. Each result is the command's `--json` document."""

import asyncio
import json
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field

from orca_runner.api import Orca
from orca_runner.cli.output import document
from orca_runner.cli.render_forks import rows
from orca_runner.errors import OrcaError
from orca_runner.runs.caller import Interrupts
from orca_runner.version import __version__

Run = Annotated[str, Field(description="A run's id, the start of one, or `last`.")]
Verify = Annotated[
    str, Field(description="A shell command that passes by exiting 0. It runs with no network.")
]
Kinds = Annotated[tuple[str, ...], Field(description="Only these kinds, such as tool, shell or file.")]
Turns = Annotated[list[int] | None, Field(description="Only these turns.")]
Whole = Annotated[int | None, Field(description="Give the event with this seq in full, and no timeline.")]
Dollars = Annotated[float | None, Field(ge=0, description="Stop a fork once it has cost this many dollars.")]
# `from` is a keyword of Python's.
From = Annotated[int | None, Field(validation_alias="from", description="The seq of the event to fork at.")]

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_RUNS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
_SPENDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=True)


def build_server(orca: Orca) -> MCPServer[Any]:
    server: MCPServer[Any] = MCPServer("orca", version=__version__, log_level="WARNING")

    # Of the call that is being served.
    cancelled: ContextVar[Interrupts] = ContextVar("cancelled")

    def tool[**P](annotations: ToolAnnotations) -> Callable[[Callable[P, object]], None]:
        def register(function: Callable[P, object]) -> None:
            def answer(*args: P.args, **kwargs: P.kwargs) -> CallToolResult:
                try:
                    result, failed = function(*args, **kwargs), False
                except OrcaError as error:
                    result, failed = {"error": {"message": error.message, "hint": error.hint}}, True
                text = json.dumps(result, default=document, separators=(",", ":"))
                return CallToolResult(content=[TextContent(type="text", text=text)], is_error=failed)

            @wraps(function)
            async def call(*args: P.args, **kwargs: P.kwargs) -> CallToolResult:
                cancelled.set(interrupts := Interrupts())
                try:
                    return await asyncio.to_thread(answer, *args, **kwargs)
                finally:
                    # A client that has cancelled or gone must not go on paying. The thread then winds up.
                    interrupts.fire()

            server.add_tool(call, annotations=annotations, structured_output=False)

        return register

    @tool(_READS)
    def orca_list_runs() -> object:
        """List this project's recorded runs, newest first."""
        return orca.runs()

    @tool(_READS)
    def orca_show_run(
        run: Run = "last", kinds: Kinds = (), turns: Turns = None, event: Whole = None
    ) -> object:
        """What looks wrong in a run, its usage, and its timeline. Narrow a long run by kinds or turns."""
        return orca.show(run, kinds=kinds, turns=turns) if event is None else orca.event(run, event)

    @tool(_READS)
    def orca_checkpoints(run: Run = "last") -> object:
        """The events of a run at which it can be forked."""
        return orca.checkpoints(run)

    @tool(_READS)
    def orca_graph(run: Run = "last", to: int | None = None) -> object:
        """What caused what in a run. With `to`, only what led to the event with that seq."""
        return orca.graph(run, to=to)

    @tool(_READS)
    def orca_blame(path: str, run: Run = "last") -> object:
        """The turns and tool calls that changed or deleted a file."""
        return orca.blame(run, path)

    @tool(_RUNS)
    def orca_replay(run: Run = "last", worktree: bool = True) -> object:
        """Run a recording again in a sandbox, for free. It is always in a copy, whatever `worktree` says."""
        return orca.stopped_by(cancelled.get()).replay(run)

    @tool(_RUNS)
    def orca_bisect(verify: Verify, run: Run = "last") -> object:
        """Find the turn of a run that broke a check, with its diff. Calls no model."""
        return orca.stopped_by(cancelled.get()).bisect(run, verify=verify)

    @tool(_SPENDS)
    def orca_compare(
        models: list[str],
        run: Run = "last",
        checkpoint: From = None,
        verify: Verify = "",
        max_cost: Dollars = None,
    ) -> object:
        """Fork a run onto each model and grade the forks. This calls live models and SPENDS MONEY."""
        return rows(
            orca.stopped_by(cancelled.get()).compare(
                run, models, checkpoint=checkpoint, verify=verify or None, max_cost=max_cost
            )
        )

    return server
