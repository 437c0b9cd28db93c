"""The command that serves other programs."""

import typer

from orca_runner.cli.invocation import begin


def mcp(context: typer.Context) -> None:
    """Offer runs to an agent, as an MCP server on stdin and stdout.

    \b
    Examples:
      orca mcp
      claude mcp add orca -- orca mcp
    """
    from orca_runner.mcp_server import build_server

    build_server(begin(context)[0]).run()
