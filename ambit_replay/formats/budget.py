"""What a candidate may use. It is fixed in the case, or in the signed plan, before anything runs."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, ByteSize, Field

from ambit_replay.formats.document import MAX_SAFE_INTEGER, Count, Document
from ambit_replay.formats.tape import ModelBudget

MIB = 2**20
Seconds = Annotated[float, Field(gt=0, le=30 * 86_400)]


def _at_least(smallest: int) -> AfterValidator:
    def check(size: ByteSize) -> ByteSize:
        if not smallest <= size <= MAX_SAFE_INTEGER:
            raise ValueError(f'must be at least {smallest} bytes; write a size such as "512MiB"')
        return size

    return AfterValidator(check)


class Budget(Document):
    """Sizes are bytes, or text such as "512MiB". `output` is for each of standard output and error."""

    seconds: Seconds = 600
    memory: Annotated[ByteSize, _at_least(16 * MIB)] = ByteSize(2048 * MIB)
    processes: Annotated[int, Field(ge=1, le=2**20)] = 512
    output: Annotated[ByteSize, _at_least(1), Field(le=1024 * MIB)] = ByteSize(16 * MIB)
    disk: Annotated[ByteSize, _at_least(64 * 1024)] = ByteSize(1024 * MIB)
    model_calls: Count = 200
    model_tokens: Count = 10_000_000
    model_cost: Annotated[float, Field(ge=0)] | None = None

    @property
    def for_models(self) -> ModelBudget:
        return ModelBudget(
            model_calls=self.model_calls, model_tokens=self.model_tokens, model_cost=self.model_cost
        )

    def overridden(self, overrides: Mapping[str, float]) -> "Budget":
        if not overrides:
            return self
        whole = {key: int(value) if value == int(value) else value for key, value in overrides.items()}
        return Budget.from_json({**self.to_json(), **whole}, "The plan's budget")
