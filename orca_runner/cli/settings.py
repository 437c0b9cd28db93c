"""The commands that choose a gateway and list models."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from orca_runner.cli.flags import Trust, comma_list, option
from orca_runner.cli.invocation import begin
from orca_runner.cli.output import Output
from orca_runner.cli.render import table
from orca_runner.errors import UsageError
from orca_runner.text import printable

if TYPE_CHECKING:
    from orca_runner.routing.settings import Model, Saved

_MODELS_SHOWN = 20


def setup(
    context: typer.Context,
    gateway: Annotated[str | None, option("--gateway", "URL", "An OpenAI-compatible server.")] = None,
    key: Annotated[str | None, option("--key", "KEY", "Its key, to store with mode 0600.")] = None,
    key_env: Annotated[str | None, option("--key-env", "NAME", "Or the variable that holds it.")] = None,
    models: Annotated[str | None, option("--models", "A,B", "What `orca compare` takes by default.")] = None,
    trust: Trust = False,
) -> None:
    """Choose a gateway, and the models to compare. With no flag, it asks.

    \b
    Examples:
      orca setup
      orca setup --gateway https://openrouter.ai/api --key-env OPENROUTER_API_KEY
      orca setup --models claude-sonnet-4-5,openai/gpt-5
    """
    orca, output = begin(context)
    if gateway is None and models is None and not (key or key_env):
        if not output.can_ask():
            raise UsageError("there is no terminal to ask in", "pass --gateway URL, --models A,B or both")
        gateway = _ask(output, "Gateway URL (Enter for none): ") or None
        if gateway:
            from getpass import getpass

            key = getpass("Its key (Enter for none): ", sys.stderr) or None
            offered = orca.setup(gateway, key=key, trust=trust).available or []
            for name in offered[:_MODELS_SHOWN]:
                output.say(f"  {printable(name)}")
            if len(offered) > _MODELS_SHOWN:
                output.say(f"  and {len(offered) - _MODELS_SHOWN} more, which `orca models` lists")
        models = _ask(output, "Models to compare, with commas between (Enter to leave as is): ") or None
    names = None if models is None else comma_list(models)
    output.result(orca.setup(gateway, key=key, key_env=key_env, models=names, trust=trust), _saved)


def models(context: typer.Context, trust: Trust = False) -> None:
    """List the models that a fork can go to, with their prices.

    \b
    Examples:
      orca models
      orca models --json
    """
    orca, output = begin(context)
    output.result(orca.models(trust=trust), _listed)


def _ask(output: Output, question: str) -> str:
    output.say(question, end="")
    return sys.stdin.readline().strip()


def _saved(saved: Saved) -> Iterator[str]:
    yield f"Saved in {saved.path}."
    if saved.gateway:
        count = "" if saved.available is None else f", which lists {len(saved.available)} models"
        yield f"Recordings and forks go to {saved.gateway}{count}, unless an upstream is named."
    if saved.models:
        yield f"orca compare takes {', '.join(saved.models)}."


def _listed(found: list[Model]) -> Iterator[str]:
    def dollars(price: float | None) -> str:
        return "-" if price is None else f"${price:g}"

    rows = [
        (each.id, dollars(each.input_price), dollars(each.output_price), "yes" * each.saved, each.origin)
        for each in found
    ]
    yield from table([("MODEL", "IN/MTOK", "OUT/MTOK", "SAVED", "SERVED AT"), *rows])
