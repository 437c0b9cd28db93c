"""The command for container images."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from orca_runner.cli.flags import Trust, option
from orca_runner.cli.invocation import begin
from orca_runner.cli.render import table
from orca_runner.errors import UsageError

if TYPE_CHECKING:
    from orca_runner.runtimes.images import Image


def image(
    context: typer.Context,
    action: Annotated[str, typer.Argument(metavar="build|list")] = "list",
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME")] = None,
    base: Annotated[
        str | None, option("--base", "IMAGE", "What base and sidecar start from. Default: Debian 13.")
    ] = None,
    agent_version: Annotated[
        str | None, option("--agent-version", "VERSION", "Of the agent's npm package. Default: the latest.")
    ] = None,
    network: Annotated[str | None, option("--network", "NAME", "The engine's network to build in.")] = None,
    cache: Annotated[bool, typer.Option("--cache/--no-cache", help="Reuse unchanged steps.")] = True,
    trust: Trust = False,
) -> None:
    """Build or list orca's container images.

    A NAME is sidecar, base, claude, codex, opencode or gemini; one of the last five with -ci, which adds
    orca itself; or project, for the Dockerfile or devcontainer.json that orca.toml names. Without a name,
    sidecar and base are built.

    \b
    Examples:
      orca image list
      orca image build claude --agent-version 2.1.361
      orca image build base claude --base node:26-trixie-slim
    """
    orca, output = begin(context)
    if action == "list" and not (names or base or agent_version or network):
        output.result(orca.images(), _rows)
    elif action == "build":
        built = orca.build_images(
            names or ("sidecar", "base"),
            base=base,
            agent_version=agent_version,
            network=network,
            cache=cache,
            trust=trust,
        )
        output.result(built, _rows)
    else:
        raise UsageError("use `orca image build [NAME]...` or `orca image list`", "see `orca image --help`")


def _rows(images: Sequence[Image]) -> Iterator[str]:
    if not images:
        yield "no images yet; build some with `orca image build`"
        return
    rows = [
        (
            image.name,
            image.tag,
            image.id.removeprefix("sha256:")[:12],
            f"{image.size_bytes / 1e6:.0f} MB",
            time.strftime("%Y-%m-%d %H:%M", time.localtime(image.created)),
        )
        for image in images
    ]
    yield from table([("NAME", "TAG", "ID", "SIZE", "BUILT"), *rows])
