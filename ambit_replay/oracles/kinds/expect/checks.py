"""Single assertions. One that fails gives the path, what was expected and what came."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from ambit_replay.formats.oracle import CriterionResult
from ambit_replay.oracles.base import Assessment, outcome_of, summarise
from ambit_replay.oracles.kinds.expect.values import NOTHING, differences, joined, resolve, same, shown

_MAX_DIFFERENCES = 5


def criterion(name: str, fault: str | None) -> CriterionResult:
    """Make a criterion that is met unless there is a fault."""
    return CriterionResult(name=name, status="missed" if fault else "met", detail=fault or "")


def mismatch(path: str, expected: str, got: Any) -> str:
    """Describe how a value differs from the expected one."""
    return f"{path or 'the answer'}: expected {expected}, got {shown(got)}"


def holds(name: str, condition: bool, path: str, expected: str, got: Any) -> CriterionResult:
    """Make a criterion that is met if the condition holds."""
    return criterion(name, None if condition else mismatch(path, expected, got))


def equal(path: str, expected: Any, got: Any, *, subset: bool = False) -> CriterionResult:
    """Make the criterion that a value equals the expected one."""
    found = islice(differences(expected, got, path, subset=subset), _MAX_DIFFERENCES)
    return criterion(
        f"{path or 'the answer'} {'has the expected members' if subset else 'is as expected'}",
        "; ".join(mismatch(place, shown(wanted), came) for place, wanted, came in found),
    )


def by_path(
    value: Any, at: str, equals: Mapping[str, Any], present: Iterable[str] = (), absent: Iterable[str] = ()
) -> Iterator[CriterionResult]:
    """Yield the criteria that paths in a value are equal, present or absent."""
    for path, expected in equals.items():
        yield equal(joined(at, path), expected, resolve(value, path))
    for path in present:
        place, got = joined(at, path), resolve(value, path)
        yield holds(f"{place} is present", got is not NOTHING, place, "a value", got)
    for path in absent:
        place, got = joined(at, path), resolve(value, path)
        yield holds(f"{place} is absent", got is NOTHING, place, "nothing", got)


def containing(
    value: Any, at: str, texts: Sequence[str], required: Iterable[str], forbidden: Iterable[str]
) -> Iterator[CriterionResult]:
    """Yield the criteria that a value contains some texts and not others.

    `texts` are the forms of `value` that are searched.
    """
    for needles, wanted, verb in ((required, True, "contain"), (forbidden, False, "not contain")):
        for needle in needles:
            found, demand = any(needle in text for text in texts), f"{verb} {shown(needle)}"
            yield holds(f"{at or 'the answer'} must {demand}", found == wanted, at, f"it to {demand}", value)


def paired(
    at: str, expected: Sequence[Any], got: Sequence[Any], *, strict: bool
) -> tuple[CriterionResult, list[int]]:
    """Whether the names come in order, and the position in `got` of each that was found.

    Unless `strict`, each takes the next event of its name, and others may come between.
    """
    name = f"{at or 'the events'} come in the expected order"
    if strict:
        agree = same(list(expected), list(got))
        return holds(name, agree, at, shown(expected), got), list(range(len(got))) if agree else []
    remaining = enumerate(got)
    positions: list[int] = []
    for wanted in expected:
        position = next((index for index, each in remaining if same(wanted, each)), None)
        if position is None:
            return criterion(name, mismatch(at, f"{shown(expected)} in that order", got)), positions
        positions.append(position)
    return criterion(name, None), positions


def never(at: str, forbidden: Iterable[Any], got: Sequence[Any]) -> Iterator[CriterionResult]:
    """Yield the criteria that the forbidden events did not occur."""
    for name in forbidden:
        clear, demand = not any(same(name, each) for each in got), f"no {shown(name)}"
        yield holds(f"{at or 'the answer'} has {demand}", clear, at, demand, got)


def assessment_of(criteria: Sequence[CriterionResult], data: Mapping[str, Any] | None = None) -> Assessment:
    missed = [each for each in criteria if each.status != "met"]
    summary = summarise(criteria, "assertions")
    if missed:
        summary = f"{len(criteria) - len(missed)} of {len(criteria)} assertions met; {missed[0].detail}"
    return Assessment(outcome_of(criteria), summary, criteria, data=data or {})
