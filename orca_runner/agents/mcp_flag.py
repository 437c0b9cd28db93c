"""`--mcp-config FILE`: hands the agent a file of MCP servers, in the way that it takes one."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from orca_runner.agents.adapter import Adapter
from orca_runner.agents.context import Context
from orca_runner.agents.documents import dump_json, load_json
from orca_runner.agents.mcp import check_config
from orca_runner.errors import UsageError

_COPY = PurePath(".orca-mcp.json")


def with_config(
    adapter: Adapter, context: Context, args: Sequence[str], path: Path
) -> tuple[Sequence[str], dict[str, str]]:
    """The agent's arguments, and the variables to add. Raises UsageError for a file that will not do."""
    if not path.is_file():
        raise UsageError(f"--mcp-config names {path}, which is not a file", "check the path")
    real = load_json(path)[0]
    check_config(real, path)
    if not context.mcp.captured:
        raise UsageError(
            "this runtime cannot capture MCP", "use a local Docker engine or --runtime bubblewrap"
        )
    if adapter.id == "claude-code":
        return [f"--mcp-config={path}", *args], {}
    if adapter.program:
        raise UsageError(
            f"{adapter.id} takes no file of MCP servers", "name them in its own settings, which orca reads"
        )
    content = dump_json(context.mcp.taken(real, context.masker.json(real), path))
    context.home.write(_COPY, content, 0o600)
    context.override(path, content)
    copy = str(context.host.home / _COPY)

    def moved(arg: str) -> str:
        head, equals, value = arg.rpartition("=")
        return head + equals + copy if (context.cwd / value).resolve() == path.resolve() else arg

    return [moved(arg) if path.name in arg else arg for arg in args], {"ORCA_MCP_CONFIG": copy}
