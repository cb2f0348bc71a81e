"""Picking the two sides of a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ambit_replay.errors import InputError
from ambit_replay.formats.custody import alias
from ambit_replay.reports.collect import find_arms, narrowed
from ambit_replay.reports.model import Arm, ReportData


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
