"""Says first what a reader wants: who won, by how much, at what cost, and on which cases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from ambit_replay.formats.custody import Standing
from ambit_replay.formats.states import State
from ambit_replay.reports.collect import narrowed
from ambit_replay.reports.compare import Pairing, pair
from ambit_replay.reports.model import Arm, ReportData, ReportedCase
from ambit_replay.reports.statistics import (
    CandidateSummary,
    Cost,
    OutcomeCounts,
    RunOutcome,
    mean_share,
    tally_cases,
)
from ambit_replay.reports.tables import amount, counted
from ambit_replay.results.summary import listed

_COSTS: dict[str, Callable[[Cost], float | None]] = {
    "Mean cost of a run": lambda cost: cost.per_run,
    "Mean tokens in a run": lambda cost: cost.tokens_per_run,
    "Median seconds of a run": lambda cost: cost.median_seconds,
}
# Each case that has a trial, by its id.
_Tallies = Mapping[str, OutcomeCounts]


@dataclass(frozen=True)
class Headline:
    """The main findings on one category of cases, such as Core. The first of `sentences` says who won.

    `leaders` are the candidates that share the best score, and `telling_cases` those where scores differ.
    """

    standing: Standing
    leaders: tuple[str, ...]
    telling_cases: tuple[str, ...]
    sentences: tuple[str, ...]


def headlines(report_data: ReportData) -> tuple[Headline, ...]:
    """Give one headline for each entry of a report's `standings`."""
    return tuple(
        _headline(
            report_data, group.standing, {each.candidate.label: each.summary for each in group.candidates}
        )
        for group in report_data.standings
    )


def _headline(
    report_data: ReportData, standing: Standing, summaries: Mapping[str, CandidateSummary]
) -> Headline:
    outcomes: dict[str, list[RunOutcome]] = {label: [] for label in summaries}
    for run in (each for each in report_data.runs if each.case.standing == standing):
        outcomes[run.arm.label].append(run.outcome)
    arms = _contenders([arm for arm in report_data.arms if arm.label in summaries], summaries)
    tallies = {arm.label: tally_cases(outcomes[arm.label]) for arm in arms}
    cases = [case for case in report_data.cases if case.standing == standing]
    shared = [case for case in cases if arms and all(case.case_id in each for each in tallies.values())]
    telling = tuple(case.label for case in cases if _tells_apart(case, tallies))

    if shared:
        scores = _scores(tallies, shared)
        arms.sort(key=lambda arm: -scores[arm.label])
        leaders = tuple(arm.label for arm in arms if scores[arm.label] == scores[arms[0].label])
        sentences = [_winner(arms, leaders, tallies, shared)]
        if len(arms) > 1 and len(leaders) == 1:
            best, second = (narrowed(report_data, [arm]) for arm in arms[:2])
            sentences.append(_margin(pair(second, best, shared, None, "observed"), arms[1]))
    else:
        leaders = ()
        sentences = ["There is no ranking, since no case has a verdict for every candidate."]
    # On every case, since a broken correction leaves its case with no trials now.
    sentences += _first_scores(arms, outcomes, cases)
    sentences += _costs(arms, summaries)
    if telling:
        sentences.append(f"Cases that tell them apart, {len(telling)} of {len(cases)}: {listed(telling)}.")
    elif shared and len(arms) > 1:
        sentences.append("No case tells them apart.")
    sentences += _gaps(len(shared), len(cases), summaries)
    return Headline(standing, leaders, telling, tuple(sentences))


def _contenders(arms: Sequence[Arm], summaries: Mapping[str, CandidateSummary]) -> list[Arm]:
    """Choose those with a trial. The do-nothing baseline is ranked only if there is no other rival."""
    tried = [arm for arm in arms if summaries[arm.label].capability.trials]
    rivals = [arm for arm in tried if not arm.did_nothing]
    return rivals if len(rivals) > 1 else tried


def _tells_apart(case: ReportedCase, tallies: Mapping[str, _Tallies]) -> bool:
    own = (each[case.case_id] for each in tallies.values() if case.case_id in each)
    return len({Fraction(each.passed, each.trials) for each in own}) > 1


def _scores(tallies: Mapping[str, _Tallies], cases: Sequence[ReportedCase]) -> dict[str, Fraction]:
    return {label: mean_share(own[case.case_id] for case in cases) for label, own in tallies.items()}


def _passed(tallies: _Tallies, cases: Sequence[ReportedCase]) -> str:
    own = [tallies[case.case_id] for case in cases if case.case_id in tallies]
    return f"{sum(each.passed for each in own)} of {sum(each.trials for each in own)}"


def _winner(
    ranked: Sequence[Arm],
    leaders: Sequence[str],
    tallies: Mapping[str, _Tallies],
    cases: Sequence[ReportedCase],
) -> str:
    if len(ranked) == 1:
        return f"{leaders[0]} passed {_passed(tallies[leaders[0]], cases)} trials."
    if len(leaders) == 1:
        lead = f"{leaders[0]} leads"
    else:
        lead = "The candidates tie" if len(leaders) == len(ranked) else f"The first {len(leaders)} tie"
    scores = [f"{arm.label} {_passed(tallies[arm.label], cases)}" for arm in ranked]
    return f"{lead}. Trials passed: {listed(scores)}."


def _margin(pairing: Pairing, second: Arm) -> str:
    better, worse = counted(len(pairing.improved), "case"), len(pairing.regressed)
    moved = f"It did better than {second.label} on {better} and worse on {worse}"
    if pairing.interval is None or pairing.difference is None:
        return f"{moved}. With {counted(pairing.samples, 'sample')}, that could be chance."
    lead, low, high = (f"{100 * each:.1f}" for each in (pairing.difference, *pairing.interval))
    doubt = "" if pairing.interval.low > 0 else " That could be chance."
    return f"{moved}, a lead of {lead} points (95% interval {low} to {high}).{doubt}"


def _first_scores(
    ranked: Sequence[Arm], outcomes: Mapping[str, Sequence[RunOutcome]], cases: Sequence[ReportedCase]
) -> Iterator[str]:
    if any(each.first_state for arm in ranked for each in outcomes[arm.label]):
        scores = [
            f"{arm.label} {_passed(tally_cases(map(RunOutcome.as_first_judged, outcomes[arm.label])), cases)}"
            for arm in ranked
        ]
        yield f"An oracle was corrected after the runs. By the first verdicts: {listed(scores)}."


def _costs(ranked: Sequence[Arm], summaries: Mapping[str, CandidateSummary]) -> Iterator[str]:
    """Give the first measure that any of them spent: money, tokens or time."""
    for measure, read in _COSTS.items():
        spent = {arm.label: read(summaries[arm.label].cost) for arm in ranked}
        if any(spent.values()):
            yield f"{measure}: {listed([f'{label} {amount(value)}' for label, value in spent.items()])}."
            return


def _gaps(shared: int, cases: int, summaries: Mapping[str, CandidateSummary]) -> Iterator[str]:
    if 0 < shared < cases:
        yield f"This covers the {shared} of {cases} cases on which every candidate has a verdict."
    if pending := sum(each.counts[State.PENDING] for each in summaries.values()):
        yield f"Pending runs could still change this: {pending}."
