"""A submission's totals, and the order of many by one dimension."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist, fmean, stdev

from ambit_replay.formats.plan import Slot
from ambit_replay.formats.states import State
from ambit_replay.formats.submission import Aggregate, Dimension, EvidenceLevel, Measure, Score
from ambit_replay.formats.witness import WitnessSummary
from ambit_replay.reports.intervals import CONFIDENCE, pass_all_k, wilson_interval
from ambit_replay.reports.statistics import (
    MIN_SAMPLES,
    TRIAL_STATES,
    OutcomeCounts,
    RunOutcome,
    outcome_of,
    tally_cases,
)
from ambit_replay.results.records import Records
from ambit_replay.results.summary import count_states
from ambit_replay.store.files import read_piece
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES, Attestation
from ambit_replay.trust.verifier import Verifier

_HIGHER_IS_BETTER = ("capability", "reliability")


@dataclass(frozen=True)
class Entry:
    """One row of a leaderboard.

    `submissions` counts all of its signer's, refused ones too. `rank` is None where it has no measure.
    """

    rank: int | None
    score: Score
    submitter: str
    submissions: int
    maintainer: str
    witness: WitnessSummary | None = None


def scores_of(
    records: Records,
    states: Mapping[Slot, State],
    level: EvidenceLevel,
    endorsed: Collection[Slot] | None = None,
) -> tuple[Score, ...]:
    """Score each candidate. `endorsed` are the runs that a replay of the submitter's kit confirmed."""
    plan, outcomes = records.plan.predicate, defaultdict(list)
    ran = {
        slot: dataclasses.replace(outcome_of(records, slot), state=state) for slot, state in states.items()
    }
    # A replay plans only what ran, and a board counts the rest too.
    for slot, _ in plan.model_copy(update={"only": None}).slots(dict.fromkeys(records.cases, ())):
        outcomes[slot.candidate].append(ran.get(slot) or outcome_of(records, slot))
    return tuple(
        Score(
            name=candidate.name,
            candidate=candidate.digest,
            evidence="run-afresh" if level == "replayed-from-tape" and not candidate.models else level,
            repeats=plan.repeats,
            counts=count_states(each.state for each in outcomes[candidate.digest]),
            measures=_measures(outcomes[candidate.digest]),
            endorsed=None
            if endorsed is None
            else sum(slot.candidate == candidate.digest for slot in endorsed),
            drifted=None if endorsed is None else _drifted(records, candidate.digest) or None,
        )
        for candidate in plan.candidates
    )


def _drifted(replay: Records, candidate: str) -> tuple[str, ...]:
    """Name the candidate's runs that left their tapes, each by its case's public label."""
    names = []
    for slot in (each for each in replay.attempts if each.candidate == candidate):
        evidence = replay.evidence(replay.attempts[slot][-1])
        if evidence and evidence.playback and evidence.playback.report.match in ("drifted", "diverged"):
            repeat = f" (repeat {slot.repeat})" if replay.plan.predicate.repeats > 1 else ""
            names.append(replay.cases[slot.case_id].seal.predicate.label + repeat)
    return tuple(sorted(names))


def _measures(outcomes: Sequence[RunOutcome]) -> dict[Dimension, Measure]:
    # Every entry has the whole suite as its denominator, or leaving out hard cases would raise a rank.
    trials = [
        each if each.state in TRIAL_STATES else dataclasses.replace(each, state=State.FAILURE)
        for each in outcomes
    ]
    tallies = list(tally_cases(trials).values())
    measures: dict[Dimension, Measure] = {
        "capability": _share(tallies, lambda each: each.passed / each.trials),
        "reliability": _share(tallies, lambda each: pass_all_k(each.passed, each.trials, each.trials)),
        "risk": _share(tallies, lambda each: each.violations / each.trials),
    }
    started = [each for each in outcomes if each.endings]
    if started:
        measures["time"] = _amount([(each.cluster, each.seconds or 0) for each in started])
    if started and all(each.cost is not None for each in started):
        measures["cost"] = _amount([(each.cluster, each.cost or 0) for each in started])
    return measures


def _cluster_means(values: Sequence[tuple[str, float]]) -> list[float]:
    clusters = defaultdict(list)
    for cluster, value in values:
        clusters[cluster].append(value)
    return [fmean(each) for each in clusters.values()]


def _share(tallies: Sequence[OutcomeCounts], share: Callable[[OutcomeCounts], float]) -> Measure:
    means = _cluster_means([(each.cluster, share(each)) for each in tallies])
    interval = wilson_interval(math.fsum(means), len(means)) if len(means) >= MIN_SAMPLES else None
    return Measure(mean=fmean(means), samples=len(means), interval=interval)


def _amount(values: Sequence[tuple[str, float]]) -> Measure:
    means = _cluster_means(values)
    mean, count = fmean(means), len(means)
    if count < MIN_SAMPLES:
        return Measure(mean=mean, samples=count)
    half = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * stdev(means) / math.sqrt(count)
    return Measure(mean=mean, samples=count, interval=(max(mean - half, 0), mean + half))


def read_aggregate(path: Path, verifier: Verifier) -> Attestation[Aggregate]:
    """Read and verify a submission's signed totals."""
    piece = f"The aggregate {path}"
    return verifier.open(read_piece(path, piece, MAX_ATTESTATION_BYTES), piece, Aggregate, "judge")


def entries_by(dimension: Dimension, aggregates: Sequence[Attestation[Aggregate]]) -> list[Entry]:
    """Each signer's latest accepted score under each name, and not their best. Equal means share a rank."""
    by_result = {
        each.predicate.result: each for each in sorted(aggregates, key=lambda each: each.predicate.signed_at)
    }
    submissions = Counter(each.predicate.submitter for each in by_result.values())
    latest = {
        (each.predicate.submitter, score.name): (score, each)
        for each in by_result.values()
        for score in each.predicate.scores
    }

    def badness(score: Score) -> float:
        measure = score.measures.get(dimension)
        return (
            math.inf if measure is None else -measure.mean if dimension in _HIGHER_IS_BETTER else measure.mean
        )

    ordered = sorted(latest.values(), key=lambda pair: (badness(pair[0]), pair[0].name))
    sort_keys = [badness(score) for score, _ in ordered]
    return [
        Entry(
            rank=sort_keys.index(badness(score)) + 1 if dimension in score.measures else None,
            score=score,
            submitter=signed.predicate.submitter,
            submissions=submissions[signed.predicate.submitter],
            maintainer=signed.signer,
            witness=signed.predicate.witness,
        )
        for score, signed in ordered
    ]
