"""Adds up what calls use, for one run and for a whole plan."""

from dataclasses import dataclass

from ambit_replay.formats.tape import MAX_MODEL_NAMES, Call, Cause, ModelBudget, ModelUse


@dataclass(frozen=True)
class Halt:
    """Why no further run should start: of one candidate, or at the maximum cost of any."""

    cause: Cause
    message: str
    remedy: str


class UsageMeter:
    """One run's totals. Recording, replay and verification all derive them from the same calls."""

    def __init__(self) -> None:
        self.calls = 0
        self.tokens = 0
        self._refused = 0
        self._requested: set[str] = set()
        self._answering: set[str] = set()
        self._usage: tuple[int, int] | None = (0, 0)
        # In whole parts of 1e-12, so that the order of adding cannot change the sum.
        self._cost: int | None = 0
        self._charged: int | None = 0

    def add(self, call: Call) -> None:
        if not call.attempts:
            self._refused += 1
            return
        # A list of models is free, and is no call to a model.
        if call.method == "GET":
            return
        self.calls += 1
        self.tokens += call.charged_tokens
        if call.outcome == "answered":
            # A name that no provider answered to is just the candidate's text, and this record is public.
            self._requested.update(filter(None, [call.requested_model]))
            self._answering.update(filter(None, [call.answering_model]))
        known, usage = self._usage, call.usage
        self._usage = (known[0] + usage.input, known[1] + usage.output) if known and usage else None
        self._cost = _plus(self._cost, call.cost)
        self._charged = _plus(self._charged, call.charged_cost)

    @property
    def use(self) -> ModelUse:
        return ModelUse(
            calls=self.calls,
            refused=self._refused,
            requested_models=tuple(sorted(self._requested)[:MAX_MODEL_NAMES]),
            answering_models=tuple(sorted(self._answering)[:MAX_MODEL_NAMES]),
            input_tokens=self._usage[0] if self._usage else None,
            output_tokens=self._usage[1] if self._usage else None,
            cost=None if self._cost is None else self._cost / 1e12,
            charged=None if self._charged is None else self._charged / 1e12,
        )

    def exceeded(self, budget: ModelBudget) -> Cause | None:
        return next((cause for cause, used, limit in self._lines(budget) if used > limit), None)

    def spent(self, budget: ModelBudget, in_flight: int = 0) -> Cause | None:
        """The budget that leaves no room for another call. A free model never spends a cost of 0."""
        for cause, used, limit in self._lines(budget):
            if cause == "model_cost" and not used:
                continue
            if used + (in_flight if cause == "model_calls" else 0) >= limit:
                return cause
        return None

    def _lines(self, budget: ModelBudget) -> list[tuple[Cause, float, float]]:
        lines: list[tuple[Cause, float, float | None]] = [
            ("model_calls", self.calls, budget.model_calls),
            ("model_tokens", self.tokens, budget.model_tokens),
            ("model_cost", (self._charged or 0) / 1e12, budget.model_cost),
        ]
        return [(cause, used, limit) for cause, used, limit in lines if limit is not None]


def _plus(total: int | None, cost: float | None) -> int | None:
    return None if total is None or cost is None else total + round(min(cost, 1e18) * 1e12)
