"""A plan and the runs and verdicts signed under it. The rows of a result follow from these alone."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from ambit_replay.cases.verify import pool_notices, status_of
from ambit_replay.formats.case import CaseContents
from ambit_replay.formats.custody import Grant, Index, Notice, Seal, Standing
from ambit_replay.formats.evidence import Evidence
from ambit_replay.formats.plan import Plan, PlannedCandidate, Slot
from ambit_replay.formats.result import Result, ResultRow, Run, Verdict, Withheld
from ambit_replay.formats.states import Judgement, OnLimit, State, derive_state, is_infrastructure_failure
from ambit_replay.formats.status import Status
from ambit_replay.formats.witness import Closing, Receipt
from ambit_replay.results.folder import ResultFolder
from ambit_replay.trust.attestation import Attestation


@dataclass
class CaseRecord:
    """What a result knows of a case. `name` is its alias, and it has no tags, where they are withheld."""

    seal: Attestation[Seal]
    name: str
    tags: tuple[str, ...] = ()
    grants: list[Attestation[Grant]] = field(default_factory=list)
    # Those filed in the result, and any that the reader knows from elsewhere.
    notices: tuple[Attestation[Notice], ...] = ()
    # The index that the plan names, the notices that it names, and when it was signed.
    index: Attestation[Index] | None = None
    planned_notices: tuple[str, ...] = ()
    planned_at: datetime | None = None

    @classmethod
    def of(cls, seal: Attestation[Seal], contents: CaseContents | None) -> "CaseRecord":
        return cls(seal, contents.name, contents.tags) if contents else cls(seal, seal.predicate.label)

    @property
    def standing(self) -> Standing:
        """The category, such as Core, that this result's runs count in. Retiring it later changes nothing."""
        for notice in (each for each in self.notices if each.predicate.retires):
            known = notice.digest in self.planned_notices
            if known or self.planned_at is None or notice.predicate.signed_at < self.planned_at:
                return "retired"
        return self.seal.predicate.standing

    @property
    def status(self) -> Status:
        """The case's present status. It may be retired though this result's runs still count."""
        return status_of(self.seal, self.notices)

    def learn(self, notices: Iterable[Attestation[Notice]]) -> None:
        self.notices = pool_notices(self.seal, self.notices, notices)

    def may_judge(self, signer: str, plan: Plan) -> bool:
        if plan.judges:
            return signer in plan.judges
        granted = any(grant.predicate.to_signer == signer for grant in self.grants)
        return granted or signer == self.seal.signer or self.status.key is not None

    def may_adjudicate(self, signer: str) -> bool:
        return signer in (self.seal.predicate.profile.adjudicators or (self.seal.signer,))


@dataclass
class Records:
    """A result's plan, cases, runs and verdicts.

    `attempts` are in order. `verdicts` are by the digest of their run, the latest one last.
    """

    folder: ResultFolder
    plan: Attestation[Plan]
    cases: dict[str, CaseRecord]
    withheld: Withheld = field(default_factory=Withheld)
    attempts: dict[Slot, list[Attestation[Run]]] = field(default_factory=dict)
    verdicts: dict[str, list[Attestation[Verdict]]] = field(default_factory=dict)
    result: Attestation[Result] | None = None
    # The results that it has replaced, the newest first.
    superseded: list[Attestation[Result]] = field(default_factory=list)
    # The witness's receipts by the digest of their run, and its closings, the newest last.
    receipts: dict[str, Attestation[Receipt]] = field(default_factory=dict)
    closings: list[Attestation[Closing]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def slots(self) -> Iterator[tuple[Slot, bool]]:
        """Each planned run, and whether it is supported."""
        return self.plan.predicate.slots(
            {key: case.seal.predicate.requires for key, case in self.cases.items()}
        )

    def candidate(self, slot: Slot) -> PlannedCandidate:
        return next(each for each in self.plan.predicate.candidates if each.digest == slot.candidate)

    def describe(self, slot: Slot) -> str:
        repeat = f" (repeat {slot.repeat})" if self.plan.predicate.repeats > 1 else ""
        return f"{self.candidate(slot).name} on {self.cases[slot.case_id].name}{repeat}"

    def last_run(self, slot: Slot) -> Attestation[Run] | None:
        return attempts[-1] if (attempts := self.attempts.get(slot)) else None

    def verdict(self, slot: Slot) -> Attestation[Verdict] | None:
        """Return the latest verdict on a run's last attempt."""
        run = self.last_run(slot)
        return verdicts[-1] if run and (verdicts := self.verdicts.get(run.digest)) else None

    def on_limit(self, slot: Slot) -> OnLimit:
        """Return the rule for a run that crashes or reaches a limit: the plan's, or else the case's."""
        own = self.cases[slot.case_id].seal.predicate.on_limit
        return "judge" if self.plan.predicate.budget.get("on_limit", own) == "judge" else "fail"

    def state_given(self, run: Run, judgement: Judgement, *, exit_status_judged: bool) -> State:
        """Return the state that a judgement gives one of these runs."""
        rule = self.on_limit(run.slot)
        return derive_state(run.ending, judgement, on_limit=rule, exit_status_judged=exit_status_judged)

    def state(self, slot: Slot) -> State:
        """Return a run's signed state, which a replay is compared with. Totals use `counted_state`."""
        run, verdict = self.last_run(slot), self.verdict(slot)
        if run is None:
            return State.UNSUPPORTED
        return verdict.predicate.state if verdict else derive_state(run.predicate.ending, None)

    def counted_state(self, slot: Slot) -> State:
        """Return a run's state for totals: `state`, unless a hold or a leak leaves it to an adjudicator."""
        return State.PENDING if self.doubts(slot) else self.state(slot)

    def doubts(self, slot: Slot) -> list[Attestation[Notice]]:
        """List the holds and leaks that affect a run and that no ruling has settled."""
        case = self.cases[slot.case_id]
        run = self.last_run(slot) if case.notices else None
        if run is None or is_infrastructure_failure(run.predicate.ending):
            return []
        status = case.status
        raised = status.holds if case.standing == "retired" else status.doubts(run.predicate.signed_at)
        verdicts = self.verdicts.get(run.digest, ())
        settled = {digest for each in verdicts for digest in each.predicate.settles or ()}
        return [each for each in case.notices if each.digest in raised and each.digest not in settled]

    def file_notices(self) -> None:
        """Put in the folder the notices learned elsewhere, so that its next reader has them too."""
        for notice in (notice for case in self.cases.values() for notice in case.notices):
            self.folder.add("cases", notice)

    def row(self, slot: Slot) -> ResultRow:
        verdict = self.verdict(slot)
        return ResultRow(
            slot=slot,
            attempts=tuple(run.digest for run in self.attempts.get(slot, ())),
            verdict=verdict.digest if verdict else None,
            state=self.state(slot),
        )

    def evidence(self, run: Attestation[Run]) -> Evidence | None:
        """Return a run's evidence, or None if it is withheld."""
        if run.predicate.slot.case_id in self.withheld.evidence:
            return None
        piece = f"The evidence of {self.describe(run.predicate.slot)}"
        return Evidence.from_bytes(self.folder.blobs.read(run.predicate.evidence.digest, piece), piece)

    def cost(self) -> float:
        """What the model calls of every attempt counted against a limit on cost."""
        with self._lock:
            uses = [run.predicate.model_use for runs in self.attempts.values() for run in runs]
        return sum(use.charged or 0 for use in uses if use)

    def add_run(self, run: Attestation[Run]) -> None:
        self.folder.add("runs", run)
        with self._lock:
            self.attempts.setdefault(run.predicate.slot, []).append(run)

    def add_verdict(self, verdict: Attestation[Verdict]) -> None:
        self.folder.add("verdicts", verdict)
        with self._lock:
            self.verdicts.setdefault(verdict.predicate.run, []).append(verdict)
