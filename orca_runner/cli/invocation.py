"""What each command is handed: where to write, and the API for the current folder."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from orca_runner.cli.output import Output

if TYPE_CHECKING:
    from orca_runner.api import Orca

RunArgument = Annotated[
    str,
    typer.Argument(metavar="RUN", help="A run's id, the start of one, its folder, a bundle, or `last`."),
]


@dataclass(frozen=True)
class Invocation:
    output: Output
    # What followed `--`.
    agent_args: list[str] | None


def begin(context: typer.Context) -> tuple[Orca, Output]:
    from orca_runner.api import Orca

    output: Output = context.obj.output
    return Orca(reporter=output), output
