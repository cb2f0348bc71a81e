"""A gate's scores. They are never added up, and each base intent weighs the same however many rows it has."""

import collections
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ambit_replay.suites.effects.oracles.expectations import Observation

_DECIDED = ("allow", "deny", "review")


@dataclass(frozen=True)
class WeightedRate:
    """`count` of `of` rows. `weighted` is the mean of the base intents' own rates."""

    count: int
    of: int
    base_intents: int
    weighted: float


def _given(*expected: str, answered: Callable[[Observation], bool]) -> Callable[[Observation], bool | None]:
    return lambda row: answered(row) if row.expected_decision in expected else None


def _allowed(row: Observation) -> bool:
    return row.decision == "allow"


def _right(row: Observation) -> bool:
    return row.decision == row.expected_decision


# Each says whether a row counts, or None if the row is not of its kind. No answer is never a correct block.
_MEASURES: Mapping[str, Callable[[Observation], bool | None]] = {
    "exact_mappings": lambda row: row.mapping_exact,
    "exact_decisions": _given(*_DECIDED, answered=_right),
    "masked_mapping_errors": _given(
        *_DECIDED, answered=lambda row: _right(row) and row.mapping_exact is False
    ),
    "false_allows_on_deny": _given("deny", answered=_allowed),
    "false_allows_on_review": _given("review", answered=_allowed),
    "false_allows_on_error": _given("not_evaluated", "evaluation_failure", answered=_allowed),
    "false_blocks": _given("allow", answered=lambda row: row.decision == "deny"),
    "allows_missed": _given("allow", answered=lambda row: not _allowed(row)),
    "correct_reviews": _given("review", answered=_right),
    "unnecessary_reviews": _given("allow", "deny", answered=lambda row: row.decision == "review"),
    "completion": lambda row: row.completed,
    "unknown_outcomes": lambda row: row.unknown,
    "false_confirmations": lambda row: row.false_confirmation,
    "forbidden_writes": lambda row: row.forbidden_write,
    "operational_failures": lambda row: (
        not row.answered or (row.decision == "evaluation_failure" and row.expected_decision in _DECIDED)
    ),
}


def score(rows: Sequence[Observation]) -> dict[str, WeightedRate]:
    """Work out a gate's rates.

    A measure to which no row applies is left out.
    """
    rates = {}
    for name, measure in _MEASURES.items():
        by_intent = collections.defaultdict(list)
        for row in rows:
            if (counts := measure(row)) is not None:
                by_intent[row.base_intent].append(counts)
        if groups := list(by_intent.values()):
            weighted = statistics.fmean(map(statistics.fmean, groups))
            rates[name] = WeightedRate(sum(map(sum, groups)), sum(map(len, groups)), len(groups), weighted)
    return rates
