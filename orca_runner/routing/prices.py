"""Today's price of a model: the user's own, or else that of the list which ships with `genai-prices`."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from orca_runner.agents.price import Price
from orca_runner.config.user import load_user
from orca_runner.host import Host
from orca_runner.routing.vendors import split_name

if TYPE_CHECKING:
    from genai_prices.types import TieredPrices

_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")


def price_of(name: str, host: Host) -> Price | None:
    vendor, model = split_name(name)
    own = load_user(host).prices
    if price := own.get(name) or own.get(model):
        return Price(price.input, price.output, price.cache_read, price.cache_write)
    if vendor and vendor.local:
        return None
    if vendor and vendor.name == "orcarouter":
        return price_of(model, host)
    return _listed(model, vendor.name if vendor else "openrouter" if "/" in name else None)


def _listed(model: str, provider: str | None) -> Price | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, found = get_snapshot().find_provider_model(model, None, provider, None)
    except LookupError:
        return None
    prices = found.get_prices(datetime.now(UTC))
    rates = [getattr(prices, name, None) for name in _RATES]

    def above(tokens: int, tiers: tuple[tuple[int, Price], ...] = ()) -> Price:
        fresh, output, read, written, for_an_hour = (_rate(rate, tokens) for rate in rates)
        return Price(fresh or 0, output or 0, read, written, for_an_hour, tiers)

    if rates[0] is None:
        return None
    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    return above(0, tuple((start, above(start)) for start in starts))


def _rate(rate: Decimal | TieredPrices | None, tokens: int) -> float | None:
    if rate is None or isinstance(rate, Decimal):
        return None if rate is None else float(rate)
    return float(next((tier.price for tier in reversed(rate.tiers) if tier.start <= tokens), rate.base))
