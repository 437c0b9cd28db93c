"""What a run's exchanges used, and what that cost: as a fork noted it, else at today's prices."""

from collections.abc import Callable
from dataclasses import dataclass, field

from orca_runner.agents.price import Price
from orca_runner.dialects import conversation
from orca_runner.trace.event import Event
from orca_runner.views.log import Log, count

PriceOf = Callable[[str], Price | None]
_COUNTS = ("input", "output", "cache_read", "cache_write")
_MOST_DOLLARS = 1e6


@dataclass(frozen=True)
class Usage:
    """`input` leaves out the cached tokens."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    # In dollars, of the exchanges whose price is known. None if that is none of them.
    cost: float | None = field(metadata={"nullable": True})
    # The models that `cost` leaves out.
    unpriced: list[str]
    # Of a fork: the part of `cost` that came after the fork point. The rest was replayed for free.
    live_cost: float | None = None


class Costs:
    def __init__(self, log: Log, price_of: PriceOf) -> None:
        # By the seq of the response.
        self.of: dict[int, float] = {}
        prices: dict[str, Price | None] = {}
        unpriced: dict[str, None] = {}
        totals = [0] * len(_COUNTS)
        for response in log.of("model.response"):
            counts = tokens(response)
            totals = [total + (n or 0) for total, n in zip(totals, counts, strict=True)]
            if not any(counts):
                continue
            model, cost = log.model(response), response.attrs.get("cost")
            if not (isinstance(cost, float) and 0 <= cost < _MOST_DOLLARS):
                if model not in prices:
                    prices[model] = price_of(model)
                price = prices[model]
                used = conversation.Usage(*(count(response, name) for name in conversation.Usage().attrs))
                cost = price.cost(used) if price else None
            if cost is None:
                unpriced[model] = None
            else:
                self.of[response.seq] = cost
        live = [cost for seq, cost in self.of.items() if log.by_seq[seq].attrs.get("live")]
        self.usage = Usage(
            **dict(zip(_COUNTS, totals, strict=True)),
            cost=sum(self.of.values()) if self.of else None,
            unpriced=list(unpriced),
            live_cost=sum(live) if live else None,
        )


def tokens(response: Event) -> list[int | None]:
    """Input, output, read from the cache, and written to it."""
    return [count(response, f"{name}_tokens") for name in _COUNTS]
