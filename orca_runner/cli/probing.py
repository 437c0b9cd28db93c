"""The commands that run something of the user's on a run's snapshots."""

from typing import Annotated, Any

import typer

from orca_runner.cli import render_views
from orca_runner.cli.flags import VERIFY, Protect, Sandbox, Timeout, agent_stdio, option, taking
from orca_runner.cli.invocation import RunArgument, begin


@taking(Sandbox)
def bisect(
    context: typer.Context,
    verify: Annotated[str, option(*VERIFY)],
    run: RunArgument = "last",
    protect: Protect = None,
    timeout: Annotated[
        float | None, option("--timeout", "SECONDS", "For each check. Default: 600.", min=0.001)
    ] = None,
    **flags: Any,
) -> None:
    """Find the turn that broke a check. Calls no model.

    \b
    Examples:
      orca bisect --verify "npm test"
      orca bisect run_7c41e2 --verify "pytest tests/test_auth.py" --json
    """
    orca, output = begin(context)
    output.result(
        orca.bisect(run, verify=verify, protect=protect or (), timeout=timeout, **flags),
        render_views.bisected,
    )


@taking(Sandbox)
def shell(
    context: typer.Context,
    run: Annotated[
        str, typer.Argument(metavar="RUN [-- COMMAND]", help="A run, as for `orca show`.")
    ] = "last",
    at: Annotated[
        int | None, option("--at", "SEQ", "The files as of this event. Default: the end.", min=0)
    ] = None,
    timeout: Timeout = None,
    **flags: Any,
) -> int:
    """Open a throw-away sandbox on a run's files, with no network.

    \b
    Examples:
      orca shell
      orca shell run_7c41e2 --at 58 -- npm test
    """
    orca, output = begin(context)
    command = context.obj.agent_args or ()
    visit = orca.shell(run, command, at=at, stdio=agent_stdio(output), timeout=timeout, **flags)
    output.result(visit)
    return visit.exit_code
