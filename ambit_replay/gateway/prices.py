"""What the operator pays for each model's tokens, and so for each call."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from ambit_replay.formats.document import Count, Document
from ambit_replay.formats.tape import Usage

Rate = Annotated[float, Field(ge=0, le=1e9, strict=True)]

# These never cost more than the standard tier, so its price bounds them.
_CHEAPER_TIERS = ("batch", "flex")


class Rates(Document):
    """Prices per million tokens. A cache price that is left out is taken at its highest."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None

    def of(self, usage: Usage) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = 2 * self.input if self.cache_write is None else self.cache_write
        write_1h = max(2 * self.input, write) if self.cache_write_1h is None else self.cache_write_1h
        parts = (
            max(0, usage.input - usage.cache_read - usage.cache_write) * self.input,
            usage.cache_read * read,
            (usage.cache_write - usage.cache_write_1h) * write,
            usage.cache_write_1h * write_1h,
            usage.output * self.output,
        )
        return round(sum(parts) / 1e6, 12)


class LongPromptRates(Rates):
    """The prices of a whole call whose prompt has more than `above` tokens."""

    above: Count


class TierPrice(Rates):
    """One model's prices in one service tier."""

    long_prompt: LongPromptRates | None = None

    def of(self, usage: Usage) -> float:
        if self.long_prompt and usage.input > self.long_prompt.above:
            return self.long_prompt.of(usage)
        return super().of(usage)


class Price(TierPrice):
    """One model's prices in the standard tier, and in any others."""

    tiers: dict[str, TierPrice] = Field(default_factory=dict)

    def has_tier(self, tier: str | None) -> bool:
        return tier is None or tier in self.tiers


@dataclass(frozen=True)
class Quote:
    """The prices of the models that may answer one request, and the most that the request may use."""

    prices: Mapping[str, Price]
    worst: Usage

    def covers(self, usage: Usage | None) -> bool:
        """Whether `at_most` is a true bound for this usage."""
        return usage is not None and (usage.tier in _CHEAPER_TIERS or self._is_exact(usage))

    def at_most(self, usage: Usage | None, answering_model: str | None = None) -> float:
        """Give the cost of some usage, or the worst case where the usage is unknown."""
        usage = usage or self.worst
        # A router picks among the request's models, and may add a date to the name.
        named = [name for name in self.prices if (answering_model or "").startswith(name)]
        prices = [self.prices[max(named, key=len)]] if named else self.prices.values()
        costs = (price.tiers.get(usage.tier or "", price).of(usage) for price in prices)
        return max([usage.billed or 0, *costs])

    def total(self, usages: Iterable[Usage | None], answering_model: str | None) -> float | None:
        """Give what these usages cost together, or None if the amount or the price of any is unknown."""
        total = 0.0
        for usage in usages:
            if usage is None or not self._is_exact(usage):
                return None
            total += self.at_most(usage, answering_model)
        return round(total, 12)

    def _is_exact(self, usage: Usage) -> bool:
        return usage.billed is not None or all(price.has_tier(usage.tier) for price in self.prices.values())


class Prices(Document):
    """A prices file. Each key is a model's name, or a pattern with `*`."""

    models: dict[str, Price]

    def find(self, model: str) -> Price | None:
        """Give the price under that very name, or else under the longest pattern that fits it."""
        fitting = (pattern for pattern in self.models if fnmatchcase(model, pattern))
        return self.models.get(model) or self.models.get(max(fitting, key=len, default=model))

    def quote(self, models: Iterable[str], worst: Usage) -> Quote | None:
        """Price a request that any of these models may answer, or give None if one has no price."""
        prices = {}
        for model in models:
            if (price := self.find(model)) is None:
                return None
            prices[model] = price
        return Quote(prices, worst)
