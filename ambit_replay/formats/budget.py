"""What a candidate may use. It is fixed in the case, or in the signed plan, before anything runs."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from ambit_replay.formats.document import MAX_SAFE_INTEGER, Count, Document
from ambit_replay.formats.states import OnLimit
from ambit_replay.formats.tape import ModelBudget

MIB = 2**20
DEFAULT_DOWNLOADS = 4096 * MIB
# Values that a plan puts in place of those in every case's budget.
BudgetOverrides = Mapping[str, float | OnLimit]


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("this is a number, and not true or false")
    return value


def _one_size(value: object) -> object:
    """Refuse text that is not exactly one size.

    pydantic ignores whatever follows a size, and so would take "1,024KiB" for one byte.
    """
    if isinstance(value, str) and not re.fullmatch(r"\s*\d{0,18}\.?\d{1,18}\s*[A-Za-z]*\s*", value):
        raise ValueError(f'{value[:40]!r} is not a size; write one such as "512MiB" or "1.5GiB"')
    return _not_a_switch(value)


Seconds = Annotated[float, Field(gt=0, le=30 * 86_400), BeforeValidator(_not_a_switch)]
_Size = Annotated[ByteSize, BeforeValidator(_one_size)]


def _at_least(smallest: int) -> AfterValidator:
    def check(size: ByteSize) -> ByteSize:
        if not smallest <= size <= MAX_SAFE_INTEGER:
            raise ValueError(f'must be at least {smallest} bytes; write a size such as "512MiB"')
        return size

    return AfterValidator(check)


class Budget(Document):
    """The limits on one run. Sizes are bytes, or text such as "512MiB". `output` is for each stream."""

    seconds: Seconds = 600
    memory: Annotated[_Size, _at_least(16 * MIB)] = ByteSize(2048 * MIB)
    processes: Annotated[int, Field(ge=1, le=2**20)] = 512
    output: Annotated[_Size, _at_least(1), Field(le=1024 * MIB)] = ByteSize(16 * MIB)
    disk: Annotated[_Size, _at_least(64 * 1024)] = ByteSize(1024 * MIB)
    model_calls: Count = 200
    model_tokens: Count = 10_000_000
    model_cost: Annotated[float, Field(ge=0)] | None = None
    # All that the mirrors may serve. A case without mirrors leaves it out, and so keeps its id.
    downloads: Annotated[_Size, _at_least(1)] | None = None
    # Left out of case.toml, this is decided when the case is sealed. A sealed case without it means "fail".
    on_limit: OnLimit | None = None

    @property
    def download_bytes(self) -> int:
        return int(self.downloads or DEFAULT_DOWNLOADS)

    @property
    def for_models(self) -> ModelBudget:
        return ModelBudget(
            model_calls=self.model_calls, model_tokens=self.model_tokens, model_cost=self.model_cost
        )

    def overridden(self, overrides: BudgetOverrides) -> "Budget":
        """Return this budget with a plan's values in place of its own."""
        return Budget.from_json({**self.to_json(), **overrides}, "The plan's budget") if overrides else self


def describe_budget(overrides: BudgetOverrides) -> str:
    """Write a plan's overrides as `--budget` takes them."""
    pairs = (
        f"{key}={value}" if isinstance(value, str) else f"{key}={value:.15g}"
        for key, value in sorted(overrides.items())
    )
    return ", ".join(pairs) or "the cases' own budgets"
