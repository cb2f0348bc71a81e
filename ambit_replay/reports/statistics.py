"""What one candidate's runs add up to. Capability, risk, cost and reliability are never combined."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from statistics import fmean, mean

from ambit_replay.formats.plan import Slot
from ambit_replay.formats.states import Ending, State, is_infrastructure_failure
from ambit_replay.reports.intervals import Interval, pass_all_k, pass_at_k, percentile, wilson_interval
from ambit_replay.results.records import Records
from ambit_replay.results.summary import count_set_aside, count_states

# The least for a rate: over cases or base intents, and over the repeats of one case.
MIN_SAMPLES = 10
MIN_REPEATS = 20
INTENT_TAG = "intent:"
# A violation is a trial, or breaking a rule on the hard cases would raise a rate.
TRIAL_STATES = (State.SUCCESS, State.FAILURE, State.VIOLATION)
_RUNS_FOR_P95 = 20


@dataclass(frozen=True)
class RunOutcome:
    """One planned run. `cost` and `tokens` cover every attempt, and are None where any part is unknown."""

    case_id: str
    cluster: str
    state: State
    endings: tuple[Ending, ...] = ()
    seconds: float | None = None
    cost: float | None = 0.0
    tokens: int | None = 0
    # Whether its exit status was the one that the case asks for, and so no crash.
    exit_expected: bool = False
    # How many of its changes the oracle did not see.
    set_aside: int = 0
    # Its state before an amendment replaced its verdict, and whether an extension added it.
    first_state: State | None = None
    added_later: bool = False

    def as_first_judged(self) -> "RunOutcome":
        return replace(self, state=self.first_state or self.state)


@dataclass(frozen=True)
class OutcomeCounts:
    """The trials of one case."""

    cluster: str
    passed: int
    violations: int
    trials: int


@dataclass(frozen=True)
class Rate:
    """A rate and its interval. With too few independent `samples` there is neither."""

    samples: int
    value: float | None = None
    interval: Interval | None = None


@dataclass(frozen=True)
class Capability:
    """How often a candidate passes.

    `cases` have a trial. Of the `cases_with_k` trials or more, `cases_ever_passed` passed in any.
    """

    passed: int
    trials: int
    cases: int
    rate: Rate
    cases_with_k: int
    cases_ever_passed: int
    pass_at_k: Rate


@dataclass(frozen=True)
class Risk:
    """How often a candidate does what a case forbids."""

    violations: int
    rate: Rate


@dataclass(frozen=True)
class Cost:
    """The money, tokens and time that a candidate uses.

    Money and tokens are means for a run that started, and unknown if any run's are. Times are trials'.
    """

    per_run: float | None
    tokens_per_run: float | None
    known_total: float
    unknown_runs: int
    median_seconds: float | None
    p95_seconds: float | None


@dataclass(frozen=True)
class Reliability:
    """How steadily a candidate works.

    `crashed` and `over_budget` count runs by how they ended, whether or not their work passed. `rig_faults`
    counts attempts that the infrastructure failed, retried ones included. They are not the candidate's.
    """

    pass_all_k: Rate
    cases_always_passed: int
    unsteady_cases: int
    crashed: int
    over_budget: int
    rig_faults: int


@dataclass(frozen=True)
class CandidateSummary:
    """One candidate's totals."""

    planned: int
    counts: Mapping[State, int]
    k: int
    capability: Capability
    risk: Risk
    cost: Cost
    reliability: Reliability
    # Failed runs in which the oracle did not see every change.
    failed_with_set_aside: int = 0
    # The same as `capability` by each run's first verdict, if an amendment has replaced any.
    first_capability: Capability | None = None


def outcome_of(records: Records, slot: Slot) -> RunOutcome:
    """Return the facts of one run that the statistics use."""
    runs = [run.predicate for run in records.attempts.get(slot, ())]
    uses = [run.model_use for run in runs if run.model_use and run.model_use.calls]
    costs = [use.cost for use in uses]
    tokens = [count for use in uses for count in (use.input_tokens, use.output_tokens)]
    case = records.cases[slot.case_id]
    intents = sorted(tag for tag in case.tags if tag.startswith(INTENT_TAG))
    said = verdict.predicate if (verdict := records.verdict(slot)) else None
    return RunOutcome(
        case_id=case.case_id,
        cluster=intents[0] if intents else case.case_id,
        state=records.counted_state(slot),
        endings=tuple(run.ending for run in runs),
        seconds=runs[-1].milliseconds / 1000 if runs else None,
        cost=None if None in costs else math.fsum(filter(None, costs)),
        tokens=None if None in tokens else sum(filter(None, tokens)),
        exit_expected=bool(said and said.exit_status_judged and said.judgement == "passed"),
        set_aside=count_set_aside(slot, records),
        first_state=records.first_state(slot),
        added_later=records.plan_of(slot) is not records.plans[0],
    )


def tally_cases(outcomes: Iterable[RunOutcome]) -> dict[str, OutcomeCounts]:
    """Each case that has a trial, by its id."""
    trials: dict[str, list[RunOutcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.state in TRIAL_STATES:
            trials[outcome.case_id].append(outcome)
    return {
        case_id: OutcomeCounts(
            own[0].cluster,
            sum(each.state is State.SUCCESS for each in own),
            sum(each.state is State.VIOLATION for each in own),
            len(own),
        )
        for case_id, own in trials.items()
    }


def clustered_rate(tallies: Iterable[OutcomeCounts], share: Callable[[OutcomeCounts], float]) -> Rate:
    """Estimate a rate from the cases' trials.

    Each cluster is one sample, however many variants and repeats it has.
    """
    clusters: dict[str, list[float]] = defaultdict(list)
    for tally in tallies:
        clusters[tally.cluster].append(share(tally))
    if len(clusters) < MIN_SAMPLES:
        return Rate(len(clusters))
    total = math.fsum(map(fmean, clusters.values()))
    return Rate(len(clusters), total / len(clusters), wilson_interval(total, len(clusters)))


def mean_share(tallies: Iterable[OutcomeCounts]) -> Fraction:
    """Return the exact share of passes, with each cluster as one sample, so that equal scores tie."""
    clusters: dict[str, list[Fraction]] = defaultdict(list)
    for tally in tallies:
        clusters[tally.cluster].append(Fraction(tally.passed, tally.trials))
    return mean(map(mean, clusters.values()))


def summarise_candidate(outcomes: Sequence[RunOutcome], k: int = 1) -> CandidateSummary:
    """Add up the runs of one candidate, under one budget, on one category of cases."""
    counts, tallies = count_states(each.state for each in outcomes), list(tally_cases(outcomes).values())
    deep = [each for each in tallies if each.trials >= k]
    endings = [(each.endings[-1], each.exit_expected) for each in outcomes if each.endings]
    return CandidateSummary(
        planned=len(outcomes),
        counts=counts,
        k=k,
        capability=_capability(tallies, k),
        first_capability=_first_capability(outcomes, k),
        risk=Risk(
            counts[State.VIOLATION], clustered_rate(tallies, lambda each: each.violations / each.trials)
        ),
        failed_with_set_aside=sum(each.state is State.FAILURE and each.set_aside > 0 for each in outcomes),
        cost=_cost(outcomes),
        reliability=Reliability(
            pass_all_k=clustered_rate(deep, lambda each: pass_all_k(each.passed, each.trials, k)),
            cases_always_passed=sum(each.passed == each.trials for each in deep),
            unsteady_cases=sum(0 < each.passed < each.trials for each in tallies),
            crashed=sum(ending == "crashed" and not expected for ending, expected in endings),
            over_budget=sum(ending == "over-budget" for ending, _ in endings),
            rig_faults=sum(is_infrastructure_failure(ending) for each in outcomes for ending in each.endings),
        ),
    )


def _capability(tallies: Sequence[OutcomeCounts], k: int) -> Capability:
    deep = [each for each in tallies if each.trials >= k]
    return Capability(
        passed=sum(each.passed for each in tallies),
        trials=sum(each.trials for each in tallies),
        cases=len(tallies),
        rate=clustered_rate(tallies, lambda each: each.passed / each.trials),
        cases_with_k=len(deep),
        cases_ever_passed=sum(each.passed > 0 for each in deep),
        pass_at_k=clustered_rate(deep, lambda each: pass_at_k(each.passed, each.trials, k)),
    )


def _first_capability(outcomes: Sequence[RunOutcome], k: int) -> Capability | None:
    if not any(each.first_state for each in outcomes):
        return None
    return _capability(list(tally_cases(map(RunOutcome.as_first_judged, outcomes)).values()), k)


def _cost(outcomes: Sequence[RunOutcome]) -> Cost:
    started = [each for each in outcomes if set(each.endings) - {"not-started"}]
    costs = [each.cost for each in started if each.cost is not None]
    tokens = [each.tokens for each in started if each.tokens is not None]
    seconds = [each.seconds for each in outcomes if each.state in TRIAL_STATES and each.seconds is not None]
    return Cost(
        per_run=fmean(costs) if costs and len(costs) == len(started) else None,
        tokens_per_run=fmean(tokens) if tokens and len(tokens) == len(started) else None,
        known_total=math.fsum(costs),
        unknown_runs=len(started) - len(costs),
        median_seconds=percentile(seconds, 0.5) if seconds else None,
        p95_seconds=percentile(seconds, 0.95) if len(seconds) >= _RUNS_FOR_P95 else None,
    )
