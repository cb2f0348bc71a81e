"""A result's runs in a few words each."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ambit_replay.formats.custody import Amendment
from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.plan import Plan, Slot
from ambit_replay.formats.result import Run
from ambit_replay.formats.states import State, is_infrastructure_failure
from ambit_replay.formats.tape import ModelUse
from ambit_replay.results.findings import findings_on
from ambit_replay.results.records import Records
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.encryption import SecretKey

_MAX_QUOTED = 160
_MAX_PATHS = 3
_MAX_NAMES = 10


@dataclass(frozen=True, slots=True)
class RunSummary:
    """One run in a few words.

    `state` is the one to count. `set_aside`, and the oracle's part of `reason`, need the case's key.
    """

    case: str
    case_id: str
    candidate: str
    repeat: int
    state: State
    reason: str
    attempts: int
    standing: str
    set_aside: tuple[str, ...] = ()
    # That of the last attempt.
    model_use: ModelUse | None = None
    # Its state before an amendment replaced its verdict.
    first_state: State | None = None


@dataclass(frozen=True)
class RunReport:
    """A result's runs and their totals.

    `counts_by_standing` keeps Core cases apart from hidden-oracle, retired and synthetic ones.
    """

    result: Path
    runs: tuple[RunSummary, ...]
    counts: Mapping[State, int]
    counts_by_standing: Mapping[str, Mapping[State, int]]
    # Whether the candidate's code may have run in an oracle's sandbox, where it could forge a report.
    shared_isolation: bool
    # Each extension and amendment, in a sentence.
    later_changes: tuple[str, ...] = ()
    # How many runs a mirror served with no regard to the cutoff.
    unfiltered: int = 0


def summarise_result(records: Records, keys: Mapping[str, SecretKey]) -> RunReport:
    """Summarise every run of a result."""
    runs = tuple(_summarise_run(slot, records, keys.get(slot.case_id)) for slot, _ in records.slots())
    standings = sorted({run.standing for run in runs})
    seals = [case.seal.predicate for case in records.cases.values()]
    return RunReport(
        result=records.folder.path,
        runs=runs,
        counts=count_states(run.state for run in runs),
        counts_by_standing={
            each: count_states(run.state for run in runs if run.standing == each) for each in standings
        },
        shared_isolation=any(
            seal.isolation == "shared" and seal.oracle_kind in ("command", "tests") for seal in seals
        ),
        later_changes=describe_later_changes(records),
        unfiltered=count_unfiltered(records),
    )


def count_unfiltered(records: Records) -> int:
    """Count the runs that a mirror served with no regard to the cutoff."""
    return sum(bool(attempts[-1].predicate.unfiltered) for attempts in records.attempts.values())


def describe_unfiltered(runs: int) -> str:
    return f"A mirror was unfiltered in {runs} of the runs: it had releases from after the cutoff."


def describe_later_changes(records: Records, *, aliases: bool = False) -> tuple[str, ...]:
    """Say what each extension added and each amendment corrected, in the order in which they were made.

    With `aliases`, a protected case goes by the label that public text gives it.
    """
    names = {key: case.seal.predicate.label if aliases else case.name for key, case in records.cases.items()}
    places = {plan.digest: place for place, plan in enumerate(records.plans)}
    changes = [
        (
            (places[plan.digest], plan.predicate.signed_at),
            _describe_extension(earlier.predicate, plan.predicate, names),
        )
        for earlier, plan in pairwise(records.plans)
    ]
    # One command amends several cases for one reason.
    amended: dict[tuple[int, str, str], list[Amendment]] = {}
    for said in (each.predicate for each in records.amendments()):
        amended.setdefault((places.get(said.plan, 0), _day(said), said.reason), []).append(said)
    for (place, day, reason), group in amended.items():
        cases = listed(list(dict.fromkeys(names[each.case_id] for each in group)))
        sentence = (
            f"Amended on {day}, after the runs: the author corrected the oracle of {cases}. Reason: {reason}"
        )
        changes.append(((place, group[0].signed_at), sentence))
    return tuple(sentence for _, sentence in sorted(changes, key=lambda change: change[0]))


def _describe_extension(earlier: Plan, plan: Plan, names: Mapping[str, str]) -> str:
    added = {
        "case": [names[each.case_id] for each in plan.cases[len(earlier.cases) :]],
        "candidate": [each.name for each in plan.candidates[len(earlier.candidates) :]],
    }
    parts = [f"the {noun}{'s' if len(new) > 1 else ''} {listed(new)}" for noun, new in added.items() if new]
    if plan.repeats > earlier.repeats:
        parts.append(f"more repeats, from {earlier.repeats} to {plan.repeats}")
    return f"Added on {_day(plan)}, after earlier results were known: {'; '.join(parts)}."


def _day(statement: Plan | Amendment) -> str:
    return statement.signed_at.date().isoformat()


def listed(names: Sequence[str]) -> str:
    """Join names with commas, and count those that would make the list too long."""
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def count_states(states: Iterable[State]) -> dict[State, int]:
    counts = Counter(states)
    return {state: counts[state] for state in State}


def _summarise_run(slot: Slot, records: Records, key: SecretKey | None) -> RunSummary:
    case, findings = records.cases[slot.case_id], findings_on(slot, records, key)
    run, state = records.last_run(slot), records.counted_state(slot)
    use = run.predicate.model_use if run else None
    reason = describe_doubts(slot, records) or _reason(slot, records, findings)
    if state is State.FAILURE and use and (use.calls or use.refused) and not use.requested_models:
        reason += "; no model call was answered, and `show` says why"
    if state in (State.FAILURE, State.VIOLATION) and (count := count_set_aside(slot, records, findings)):
        reason = "; ".join(filter(None, (reason, _describe_set_aside(count, findings))))
    return RunSummary(
        case=case.name,
        case_id=case.case_id,
        candidate=records.candidate(slot).name,
        repeat=slot.repeat,
        state=state,
        # Most of a long plan's runs have the same few.
        reason=sys.intern(reason),
        attempts=len(records.attempts.digests(slot)),
        standing=case.standing,
        set_aside=findings.set_aside if findings else (),
        model_use=use,
        first_state=records.first_state(slot),
    )


def count_set_aside(slot: Slot, records: Records, findings: Findings | None = None) -> int:
    """Return how many of a run's changes its oracle did not see. Older verdicts say so only in findings."""
    verdict = records.verdict(slot)
    return (verdict and verdict.predicate.set_aside) or (len(findings.set_aside) if findings else 0)


def _describe_set_aside(count: int, findings: Findings | None) -> str:
    if findings is None:
        return f"{count} of its changes {'was' if count == 1 else 'were'} set aside"
    more = f" and {count - _MAX_PATHS} more" if count > _MAX_PATHS else ""
    return f"set aside: {', '.join(findings.set_aside[:_MAX_PATHS])}{more}"


def describe_doubts(slot: Slot, records: Records) -> str:
    """Why a hold or a leak leaves a run to an adjudicator, if one does."""
    if records.contradicts_ruling(slot):
        return "the corrected oracle disagrees with the ruling on it, so it needs a new ruling"
    notices = (each.predicate for each in records.doubts(slot))
    return "; ".join(
        ("its case is on hold" if each.action == "hold" else "it ran after its case may have become public")
        + (f" ({each.reason})" if each.reason else "")
        for each in notices
    )


def _reason(slot: Slot, records: Records, findings: Findings | None) -> str:
    run, verdict = records.last_run(slot), records.verdict(slot)
    if run is None:
        lacking = records.candidate(slot).lacks(records.cases[slot.case_id].seal.predicate.requires)
        return f"it does not declare {', '.join(lacking)}"
    judged = findings.summary if findings else "" if verdict else "it awaits a judge who holds the case's key"
    ending, said = run.predicate.ending, verdict.predicate if verdict else None
    exit_was_judged = ending == "crashed" and said and said.exit_status_judged
    if ending == "completed" or exit_was_judged or records.state(slot) is State.VIOLATION:
        return judged
    how = _describe_ending(run, records)
    if is_infrastructure_failure(ending):
        return how
    if records.state(slot) is not State.FAILURE:
        return "; ".join(filter(None, (judged, how)))
    if records.on_limit(slot) == "fail":
        return f'{how}; the case has on_limit = "fail"' if said and said.judgement == "passed" else how
    return "; ".join(filter(None, (how, judged)))


def _describe_ending(run: Attestation[Run], records: Records) -> str:
    ending = run.predicate.ending
    if ending == "over-budget":
        return f"it ran out of its budget of {run.predicate.limit}"
    evidence = records.evidence(run)
    if evidence is None or evidence.fault or evidence.products is None:
        return (evidence.fault if evidence else None) or f"its run ended as {ending}"
    stderr = evidence.products.stderr.kept
    lines = (
        records.folder.blobs.read(stderr.digest, "A run's standard error", stderr.size)[-4096:]
        .strip()
        .splitlines()
    )
    last_words = f": {lines[-1][:_MAX_QUOTED].decode(errors='backslashreplace')}" if lines else ""
    return f"it exited with {evidence.products.exit_code}{last_words}"
