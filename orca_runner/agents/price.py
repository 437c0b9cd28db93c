"""What a model charges, and so what one exchange cost."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orca_runner.dialects.conversation import Usage


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float
    # None where cached tokens have no price of their own, and so cost what other input does.
    cache_read: float | None = None
    cache_write: float | None = None
    # None where it is that of any other write.
    cache_write_1h: float | None = None
    # Rising. A prompt of more tokens than the number pays that price for the whole exchange.
    tiers: tuple[tuple[int, Price], ...] = ()

    def cost(self, usage: Usage) -> float | None:
        """Dollars for one exchange (a sum of them could pick the wrong tier). None if counts are unknown."""
        if usage.input is None or usage.output is None:
            return None
        # A provider that reports no cached tokens has counted them all as input.
        read, written = usage.cache_read or 0, usage.cache_write or 0
        prompt = usage.input + read + written
        price = next((price for start, price in reversed(self.tiers) if prompt > start), self)
        for_an_hour = 0 if price.cache_write_1h is None else min(written, usage.cache_write_1h or 0)
        charges = (
            (usage.input, price.input),
            (usage.output, price.output),
            (read, price.cache_read),
            (written - for_an_hour, price.cache_write),
            (for_an_hour, price.cache_write_1h),
        )
        return sum(count * (price.input if rate is None else rate) for count, rate in charges) / 1e6
