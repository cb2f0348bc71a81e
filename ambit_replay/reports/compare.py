"""Compares two candidates case by case."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from ambit_replay.errors import InputError
from ambit_replay.formats.custody import Standing, alias
from ambit_replay.formats.digests import short
from ambit_replay.formats.states import State
from ambit_replay.reports.collect import find_arms, narrowed
from ambit_replay.reports.intervals import Interval, paired_interval, sign_test
from ambit_replay.reports.model import Arm, ReportData, ReportedCase
from ambit_replay.reports.statistics import MIN_SAMPLES, CandidateSummary, summarise_candidate, tally_cases

FailWhen = Literal["observed", "certain", "possible"]
Gate = Literal["passed", "regressed", "undecided"]
_MAX_NAMED = 5


@dataclass(frozen=True)
class Flip:
    """A case whose share of passes moved. Each side is (passed, trials)."""

    case: str
    case_id: str
    before: tuple[int, int]
    after: tuple[int, int]


@dataclass(frozen=True)
class Pairing:
    """The comparison on one category of cases, such as Core.

    With too few `samples` there is no difference, interval or p-value.

    `unpaired` are the cases where a side has no trial. `gate` is None unless a margin was given.
    """

    standing: Standing
    before: CandidateSummary
    after: CandidateSummary
    paired: int
    samples: int
    improved: tuple[Flip, ...]
    regressed: tuple[Flip, ...]
    unpaired: tuple[Flip, ...]
    difference: float | None
    interval: Interval | None
    p_value: float | None
    gate: Gate | None


def shared_cases(before: ReportData, after: ReportData, *, common: bool) -> list[ReportedCase]:
    """List the cases that both sides have, with the same id and category."""
    ours, theirs = ({(case.case_id, case.standing): case for case in side.cases} for side in (before, after))
    shared = [case for key, case in ours.items() if key in theirs]
    if shared and (common or ours.keys() == theirs.keys()):
        return shared
    sides = []
    for word, own, other in (("before", ours, theirs), ("after", theirs, ours)):
        alone = [f"{case.label} ({short(key[0])}, {key[1]})" for key, case in own.items() if key not in other]
        more = f" and {len(alone) - _MAX_NAMED} more" if len(alone) > _MAX_NAMED else ""
        sides += [f"Only {word}: {', '.join(alone[:_MAX_NAMED])}{more}."] if alone else []
    raise InputError(
        f"The two sides were not run on the same cases. {' '.join(sides)}",
        "A case that was edited is another case. If only its oracle changed, bring the older result up "
        "to date with `judge --amend`. Otherwise run both on one bundle"
        + (f", or compare the {len(shared)} that they share with --common." if shared else "."),
    )


def pair(
    before: ReportData,
    after: ReportData,
    cases: Sequence[ReportedCase],
    margin: float | None,
    fail_when: FailWhen,
) -> Pairing:
    """Compare two sides, each with one candidate, on cases of one category."""
    labels, standing = {case.case_id: case.label for case in cases}, cases[0].standing
    old, new = (
        [run.outcome for run in side.runs if run.case.case_id in labels and run.case.standing == standing]
        for side in (before, after)
    )
    sides = [
        {case_id: (tally.passed, tally.trials) for case_id, tally in tally_cases(side).items()}
        for side in (old, new)
    ]
    flips = [
        Flip(label, key, sides[0].get(key, (0, 0)), sides[1].get(key, (0, 0)))
        for key, label in labels.items()
    ]
    # Exact, so that a drop of just the margin is never taken for more.
    moves = {
        each: Fraction(*each.after) - Fraction(*each.before)
        for each in flips
        if each.before[1] and each.after[1]
    }
    # A published copy has no tags, so either side may be the one that knows a case's intent.
    intents = min(
        ({each.case_id: each.cluster for each in side} for side in (old, new)),
        key=lambda each: len(set(each.values())),
    )
    differences = _by_cluster(moves, intents)
    mean = sum(differences, Fraction()) / len(differences) if differences else None
    interval = paired_interval(list(map(float, differences))) if len(differences) >= MIN_SAMPLES else None
    unpaired = tuple(each for each in flips if each not in moves)
    never_run = {each.case_id for each in old if each.state is State.UNSUPPORTED}
    lost = any(each.case_id not in never_run for each in unpaired)
    waiting = any(each.state is State.PENDING for each in (*old, *new))
    better, worse = sum(each > 0 for each in differences), sum(each < 0 for each in differences)
    return Pairing(
        standing=standing,
        before=summarise_candidate(old),
        after=summarise_candidate(new),
        paired=len(moves),
        samples=len(differences),
        improved=tuple(each for each, move in moves.items() if move > 0),
        regressed=tuple(each for each, move in moves.items() if move < 0),
        unpaired=unpaired,
        difference=float(mean) if interval and mean is not None else None,
        interval=interval,
        p_value=sign_test(better, worse) if interval else None,
        gate=None if margin is None else _gate(mean, interval, margin, fail_when, gaps=lost or waiting),
    )


def _by_cluster(moves: Mapping[Flip, Fraction], clusters: Mapping[str, str]) -> list[Fraction]:
    groups: dict[str, list[Fraction]] = defaultdict(list)
    for flip, move in moves.items():
        groups[clusters[flip.case_id]].append(move)
    return [sum(group, Fraction()) / len(group) for group in groups.values()]


def _gate(
    mean: Fraction | None, interval: Interval | None, margin: float, when: FailWhen, *, gaps: bool
) -> Gate:
    figure: Fraction | float | None = mean
    if when != "observed":
        figure = interval and (interval.high if when == "certain" else interval.low)
    if figure is not None and figure < -Fraction(str(margin)):
        return "regressed"
    return "undecided" if figure is None or gaps else "passed"


def aliased(report_data: ReportData, closed: Mapping[str, bool]) -> ReportData:
    """Replace the names of protected cases with their aliases."""
    cases = (
        replace(case, label=alias(case.case_id)) if closed.get(case.case_id) else case
        for case in report_data.cases
    )
    return replace(report_data, cases=tuple(sorted(cases, key=lambda case: case.label)))


def choose_sides(
    studies: Sequence[ReportData], before: str | None, after: str | None
) -> tuple[ReportData, ReportData]:
    """Pick the two candidates to compare, and return each one's data."""
    first, last = studies[0], studies[-1]
    olds, news = (
        find_arms(report_data, name) if name else list(report_data.arms)
        for report_data, name in ((first, before), (last, after))
    )
    if len(studies) == 1 and len(first.arms) > 1:
        if not before and not after:
            both = _without_baseline(olds, 2)
            olds, news = (both[:1], both[1:]) if len(both) == 2 else (both, both)
        elif not after:
            news = [arm for arm in news if arm not in olds]
        elif not before:
            olds = [arm for arm in olds if arm not in news]
    olds, news = _without_baseline(olds, 1), _without_baseline(news, 1)
    for flag, arms in (("--before", olds), ("--after", news)):
        if len(arms) != 1:
            choices = "; ".join(arm.label for arm in arms or first.arms)
            raise InputError(
                "It is not clear which candidates to compare.", f"Pick one with {flag}: {choices}."
            )
    return narrowed(first, olds), narrowed(last, news)


def _without_baseline(arms: list[Arm], wanted: int) -> list[Arm]:
    others = [arm for arm in arms if not arm.did_nothing]
    return others if len(others) >= wanted else arms
