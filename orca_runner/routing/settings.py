"""`orca setup` and `orca models`: choosing a gateway, and seeing what can be forked onto."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orca_runner.agents.route import Destination
from orca_runner.config.consent import public_url
from orca_runner.config.user import (
    Gateway,
    config_path,
    load_user,
    update_user,
    without_version,
)
from orca_runner.errors import UsageError
from orca_runner.routing.catalogue import check_model, served_models
from orca_runner.routing.prices import price_of
from orca_runner.routing.resolve import Resolver
from orca_runner.routing.vendors import VENDORS


@dataclass(frozen=True)
class Saved:
    path: Path
    gateway: str | None
    # None where the gateway has no list.
    available: list[str] | None
    models: list[str]


@dataclass(frozen=True)
class Model:
    id: str
    origin: str
    # Whether `compare` takes it by default.
    saved: bool
    # Dollars for a million tokens.
    input_price: float | None = field(metadata={"nullable": True})
    output_price: float | None = field(metadata={"nullable": True})


def save_setup(
    resolver: Resolver, url: str | None, key: str | None, key_env: str | None, models: Sequence[str] | None
) -> Saved:
    """Nothing is stored unless the gateway answers, takes the key and has the models."""
    host = resolver.router.context.host
    if key and key_env:
        raise UsageError("--key and --key-env cannot both be given", "leave one out")
    if (key or key_env) and not url:
        raise UsageError("a key belongs to a gateway", "name it with --gateway URL")
    if key_env and key_env not in host.env:
        # The name is not repeated: `--key-env $KEY` is an easy slip.
        raise UsageError("the variable that --key-env names is not set", "give a name, and export it first")
    changes: dict[str, Any] = {} if models is None else {"models": list(models)}
    available = None
    if url:
        gateway = Gateway(without_version(url), (key or host.env.get(key_env or "", "")).strip() or None)
        available = served_models(resolver.at_gateway(gateway, "the gateway", ""))
        signing = {"api_key_env": key_env} if key_env else {"api_key": gateway.key} if key else {}
        changes["gateway"] = {"url": gateway.url, "url_source": "named", **signing}
    for name in models or ():
        destination = resolver.destination(name, gateway if url else None)
        check_model(destination, served_models(destination))
    update_user(host, changes)
    stored = load_user(host)
    shown = public_url(stored.gateway.url) if stored.gateway else None
    return Saved(config_path(host), shown, available, list(stored.models))


def list_models(resolver: Resolver) -> list[Model]:
    """The saved models, then the gateway's, or without one those of each vendor that has a key here."""
    context = resolver.router.context
    saved = load_user(context.host).models
    origins = {}
    for name in saved:
        try:
            origins[name] = _origin(resolver.destination(name))
        except UsageError as error:
            origins[name] = error.message
    gateway = resolver.gateway
    vendors = [] if gateway else [vendor.name for vendor in VENDORS if resolver.is_set_up(vendor)]
    if gateway:
        destination = resolver.at_gateway(gateway, "the gateway", "")
        origins |= dict.fromkeys(sorted(served_models(destination) or ()), _origin(destination))
    for vendor in vendors:
        try:
            destination = resolver.destination(f"{vendor}/any")
            names = sorted(served_models(destination) or ())
            origins |= {f"{vendor}/{name}": _origin(destination) for name in names}
        except UsageError as error:
            context.reporter.log("warn", "models.unlisted", vendor=vendor, reason=str(error))
    if not (origins or gateway or vendors):
        raise UsageError("there is no gateway and no vendor's key", "run `orca setup`, or set OPENAI_API_KEY")
    prices = ((name, price_of(name, context.host)) for name in origins)
    return [
        Model(name, origins[name], name in saved, *((price.input, price.output) if price else (None, None)))
        for name, price in prices
    ]


def _origin(destination: Destination) -> str:
    return public_url(destination.api_root)
