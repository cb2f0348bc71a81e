"""Scoring a result as a conformance suite does. Matching the expected answer and agreeing are kept apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from ambit_replay.errors import InputError
from ambit_replay.formats.claim import Agreement, CaseOutcome, ClaimedCase, FieldUse, Score, Suite, part_of
from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.plan import PlannedCandidate, Slot
from ambit_replay.formats.states import State
from ambit_replay.results.findings import findings_on
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.store.config_files import unknown_name
from ambit_replay.trust.encryption import SecretKey

# A case takes the outcome of the first of these that any repeat has. Otherwise it is undecided.
_DECISIVE: dict[State, CaseOutcome] = {
    State.FAILURE: "failed",
    State.VIOLATION: "failed",
    State.UNSUPPORTED: "unsupported",
}


@dataclass(frozen=True)
class Failure:
    """A case that a candidate did not pass, and the reason."""

    case: str
    reason: str


@dataclass(frozen=True)
class CandidateScore:
    """One candidate's score on a suite.

    `outcomes` counts runs by the suite's own word for how they went, where it has such words.
    """

    candidate: str
    score: Score
    parts: Mapping[str, Score]
    cases: tuple[ClaimedCase, ...]
    outcomes: Mapping[str, int]
    failures: tuple[Failure, ...]


def suites_of(records: Records) -> dict[Suite, dict[str, CaseRecord]]:
    """Group a result's cases by their suite."""
    suites: dict[Suite, dict[str, CaseRecord]] = {}
    for case in sorted(records.cases.values(), key=lambda each: (each.name, each.case_id)):
        suites.setdefault(Suite.from_tags(case.tags), {})[case.case_id] = case
    return suites


def choose_suite(records: Records, wanted: str | None) -> Suite:
    """Pick one of a result's suites.

    `wanted` is a suite's name or digest. A result of one suite needs neither.
    """
    suites = list(suites_of(records))
    matching = [suite for suite in suites if wanted in (None, suite.name, suite.digest)]
    if not matching:
        raise InputError(unknown_name("suite", wanted or "", [suite.name for suite in suites]))
    if len(matching) > 1:
        listed = ", ".join(f"{suite.name} ({suite.digest or 'no digest'})" for suite in matching)
        raise InputError(
            f"The result has several suites: {listed}.", "Choose one with --suite NAME_OR_DIGEST."
        )
    return matching[0]


class Scoring:
    """One suite of a result. Agreement, fields and reasons cover only the cases whose key is in `keys`."""

    def __init__(self, records: Records, suite: Suite, keys: Mapping[str, SecretKey]) -> None:
        self.records = records
        self.suite = suite
        self.cases = suites_of(records)[suite]
        self.candidates = records.plan.predicate.candidates
        # An amended case is scored under its corrected id, while its runs keep the planned one.
        self._planned_ids = {case.case_id: planned_id for planned_id, case in records.cases.items()}
        self._readable = [case_id for case_id in self.cases if self._planned_ids[case_id] in keys]
        self._findings = {
            slot: findings
            for slot, _ in records.slots()
            if records.cases[slot.case_id].case_id in self.cases
            and (findings := findings_on(slot, records, keys.get(slot.case_id)))
        }

    def score(self, candidate: PlannedCandidate, *, aliases: bool = False) -> CandidateScore:
        """Score one candidate.

        With `aliases`, a protected case goes by the label that public text gives it.
        """
        cases = tuple(
            ClaimedCase(
                name=case.seal.predicate.label if aliases else case.name,
                case_id=case_id,
                part=part_of(case.tags),
                outcome=self._outcome(case_id, candidate),
                lacks=tuple(candidate.lacks(case.seal.predicate.requires)),
            )
            for case_id, case in self.cases.items()
        )
        words = (self._word(slot) for case_id in self.cases for slot in self._slots(case_id, candidate))
        return CandidateScore(
            candidate=candidate.name,
            score=Score.of([case.outcome for case in cases]),
            parts={
                part: Score.of([case.outcome for case in cases if case.part == part])
                for part in sorted({case.part for case in cases})
            },
            cases=cases,
            outcomes=dict(Counter(filter(None, words))),
            failures=tuple(
                Failure(case.name, self._reason(case.case_id, candidate))
                for case in cases
                if case.outcome == "failed"
            ),
        )

    def first_passed(self, candidate: PlannedCandidate) -> int:
        """Count the cases that a candidate passed by each run's first verdict, before any amendment."""
        records = self.records
        return sum(
            all(
                (records.first_state(slot) or records.counted_state(slot)) is State.SUCCESS
                for slot in self._slots(case_id, candidate)
            )
            for case_id in self.cases
        )

    def agreements(self) -> tuple[Agreement, ...]:
        """Count the cases on which each pair of candidates agrees.

        Only a consumer's answers can be compared: a host's hold times and session ids.
        """
        comparable = [
            each for each in self._readable if self.cases[each].seal.predicate.oracle_kind == "action-effect"
        ]
        pairs = combinations(self.candidates, 2) if comparable else ()
        return tuple(self._agreement(one, other, comparable) for one, other in pairs)

    def fields(self) -> tuple[FieldUse, ...]:
        expected: dict[str, set[str]] = {}
        relevant: dict[str, set[str]] = {}
        for slot, findings in self._findings.items():
            for name in _names(findings, "fields_expected"):
                expected.setdefault(name, set()).add(slot.case_id)
            for name in (*_names(findings, "fields_expected"), *_names(findings, "fields_not_expected")):
                relevant.setdefault(name, set()).add(slot.case_id)
        return tuple(
            FieldUse(name=name, expected=len(expected.get(name, ())), total=len(cases))
            for name, cases in sorted(relevant.items())
        )

    def _slots(self, case_id: str, candidate: PlannedCandidate) -> list[Slot]:
        repeats = range(1, self.records.plan.predicate.repeats + 1)
        return [
            Slot(case_id=self._planned_ids[case_id], candidate=candidate.digest, repeat=repeat)
            for repeat in repeats
        ]

    def _outcome(self, case_id: str, candidate: PlannedCandidate) -> CaseOutcome:
        states = {self.records.counted_state(slot) for slot in self._slots(case_id, candidate)}
        otherwise: CaseOutcome = "passed" if states == {State.SUCCESS} else "undecided"
        return next((outcome for state, outcome in _DECISIVE.items() if state in states), otherwise)

    def _limit(self, slot: Slot) -> str | None:
        run = self.records.last_run(slot)
        return run.predicate.limit if run else None

    def _word(self, slot: Slot) -> str | None:
        word = self._findings[slot].data.get("outcome") if slot in self._findings else None
        if not isinstance(word, str):
            return None
        # Only the runner knows which limit ended a run.
        return {None: word, "seconds": "adapter_timeout"}.get(self._limit(slot), "adapter_exit")

    def _reason(self, case_id: str, candidate: PlannedCandidate) -> str:
        slot = next(
            each for each in self._slots(case_id, candidate) if self.records.counted_state(each) in _DECISIVE
        )
        if limit := self._limit(slot):
            return f"it ran out of its budget of {limit}"
        return self._findings[slot].summary if slot in self._findings else "the reason needs the case's key"

    def _answer(self, slot: Slot) -> str | None:
        answer = self._findings[slot].data.get("answer") if slot in self._findings else None
        return answer if isinstance(answer, str) and not self._limit(slot) else None

    def _agreement(self, one: PlannedCandidate, other: PlannedCandidate, cases: Sequence[str]) -> Agreement:
        def agree(case_id: str) -> bool:
            answers = {self._answer(slot) for each in (one, other) for slot in self._slots(case_id, each)}
            return len(answers) == 1 and None not in answers

        agreed = list(filter(agree, cases))
        return Agreement(
            candidates=(one.name, other.name),
            total=len(cases),
            agreed=len(agreed),
            agreed_without_match=sum(self._outcome(case_id, one) != "passed" for case_id in agreed),
        )


def _names(findings: Findings, member: str) -> list[str]:
    names = findings.data.get(member)
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []
