"""A plan and the runs and verdicts signed under it. The rows of a result follow from these alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from ambit_replay.cases.verify import pool_notices, status_of
from ambit_replay.formats.case import CaseContents
from ambit_replay.formats.custody import Amendment, Grant, Index, Notice, Seal, Standing
from ambit_replay.formats.evidence import Evidence
from ambit_replay.formats.plan import Plan, PlannedCandidate, Slot
from ambit_replay.formats.result import Result, ResultRow, Run, Verdict, Withheld
from ambit_replay.formats.states import Judgement, OnLimit, State, derive_state, is_infrastructure_failure
from ambit_replay.formats.status import Status
from ambit_replay.formats.witness import Closing, Receipt
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.statements import Attempts, Verdicts
from ambit_replay.trust.attestation import Attestation

# The default of a field that starts empty, and that cannot be made without the folder.
_EMPTY: Any = object()


@dataclass
class CaseRecord:
    """What a result knows of one version of a case.

    Where its `contents` are withheld, `name` is its alias and it has no tags.
    """

    seal: Attestation[Seal]
    name: str
    tags: tuple[str, ...] = ()
    grants: list[Attestation[Grant]] = field(default_factory=list)
    # Those filed in the result, and any that the reader knows from elsewhere.
    notices: tuple[Attestation[Notice], ...] = ()
    contents: CaseContents | None = None
    # The index that the plan names, the notices that it names, and when runs on it were last planned.
    index: Attestation[Index] | None = None
    planned_notices: tuple[str, ...] = ()
    planned_at: datetime | None = None
    # The place in `Records.plans` of the plan that added it.
    added_by: int = 0
    # For a version with a corrected oracle: its amendment, and the version that it replaced.
    amendment: Attestation[Amendment] | None = None
    replaced: "CaseRecord | None" = None

    @classmethod
    def of(cls, seal: Attestation[Seal], contents: CaseContents | None) -> "CaseRecord":
        if contents is None:
            return cls(seal, seal.predicate.label)
        return cls(seal, contents.name, contents.tags, contents=contents)

    def amended(self, amendment: Attestation[Amendment], corrected: "CaseRecord") -> "CaseRecord":
        """Return the record of a corrected version that takes this one's place."""
        return replace(
            corrected, amendment=amendment, replaced=self, planned_at=self.planned_at, added_by=self.added_by
        )

    def versions(self) -> list["CaseRecord"]:
        """List the version that was planned, then each correction, ending with this one."""
        versions = [self]
        while replaced := versions[-1].replaced:
            versions.append(replaced)
        return versions[::-1]

    @property
    def case_id(self) -> str:
        return self.seal.predicate.case_id

    @property
    def amendment_digest(self) -> str | None:
        """What a verdict by this version's oracle has as its `amendment`."""
        return self.amendment.digest if self.amendment else None

    @property
    def standing(self) -> Standing:
        """The category, such as Core, that this result's runs count in. Retiring it later changes nothing."""
        for version in self.versions():
            for notice in (each for each in version.notices if each.predicate.retires):
                known = notice.digest in version.planned_notices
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

    `cases` has the newest version of each case, under the id that the plan and its runs give it.
    `attempts` are in order. `verdicts` are by the digest of their run, the latest one last.
    """

    folder: ResultFolder
    plan: Attestation[Plan]
    cases: dict[str, CaseRecord]
    withheld: Withheld = field(default_factory=Withheld)
    attempts: Attempts = _EMPTY
    verdicts: Verdicts = _EMPTY
    result: Attestation[Result] | None = None
    # The results that it has replaced, the newest first.
    superseded: list[Attestation[Result]] = field(default_factory=list)
    # The plans that `plan` extends, the first one first.
    extended: list[Attestation[Plan]] = field(default_factory=list)
    # The witness's receipts by the digest of their run, and its closings, the newest last.
    receipts: dict[str, Attestation[Receipt]] = field(default_factory=dict)
    closings: list[Attestation[Closing]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.attempts is _EMPTY:
            self.attempts = Attempts(self.folder)
        if self.verdicts is _EMPTY:
            self.verdicts = Verdicts(self.folder)

    @property
    def plans(self) -> list[Attestation[Plan]]:
        """The first plan, then each extension."""
        return [*self.extended, self.plan]

    def plan_of(self, slot: Slot) -> Attestation[Plan]:
        """Return the plan that added a run, which is the one that its attempts name."""
        for signed in self.extended[self.cases[slot.case_id].added_by :]:
            plan = signed.predicate
            if slot.repeat <= plan.repeats and any(each.digest == slot.candidate for each in plan.candidates):
                return signed
        return self.plan

    def case_versions(self) -> list[CaseRecord]:
        """List every version of every case."""
        return [version for case in self.cases.values() for version in case.versions()]

    def amendments(self) -> tuple[Attestation[Amendment], ...]:
        return tuple(each.amendment for each in self.case_versions() if each.amendment)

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

    def all_attempts(self) -> Iterator[Attestation[Run]]:
        """Yield every attempt at every run. Each loop reads them from disk again, and holds few at once."""
        for attempts in self.attempts.values():
            yield from attempts

    def last_run(self, slot: Slot) -> Attestation[Run] | None:
        return attempts[-1] if (attempts := self.attempts.get(slot)) else None

    def verdicts_on(self, slot: Slot) -> list[Attestation[Verdict]]:
        """List the verdicts on a run's last attempt, the latest one last."""
        runs = self.attempts.digests(slot)
        return self.verdicts.get(runs[-1], []) if runs else []

    def verdict(self, slot: Slot) -> Attestation[Verdict] | None:
        """Return the verdict that counts: the latest, unless the oracle has been amended since."""
        verdicts, amendment = self.verdicts_on(slot), self.cases[slot.case_id].amendment_digest
        return verdicts[-1] if verdicts and verdicts[-1].predicate.amendment == amendment else None

    def first_state(self, slot: Slot) -> State | None:
        """Return the state that a run had before an amendment replaced its verdict, if one did."""
        verdicts = [each.predicate for each in self.verdicts_on(slot)]
        if not verdicts or verdicts[0].amendment == self.cases[slot.case_id].amendment_digest:
            return None
        return [each.state for each in verdicts if each.amendment == verdicts[0].amendment][-1]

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
        if verdict := self.verdict(slot):
            return verdict.predicate.state
        run = self.last_run(slot)
        return derive_state(run.predicate.ending, None) if run else State.UNSUPPORTED

    def counted_state(self, slot: Slot) -> State:
        """Return a run's state for totals: `state`, unless it is left to an adjudicator."""
        return State.PENDING if self.doubts(slot) or self.contradicts_ruling(slot) else self.state(slot)

    def doubts(self, slot: Slot) -> list[Attestation[Notice]]:
        """List the holds and leaks that affect a run and that no ruling has settled."""
        case = self.cases[slot.case_id]
        noticed = [version for version in case.versions() if version.notices]
        run = self.last_run(slot) if noticed else None
        if run is None or is_infrastructure_failure(run.predicate.ending):
            return []
        raised: set[str] = set()
        for status in (version.status for version in noticed):
            raised.update(
                status.holds if case.standing == "retired" else status.doubts(run.predicate.signed_at)
            )
        raised -= {digest for each in self.verdicts_on(slot) for digest in each.predicate.settles or ()}
        return [notice for version in noticed for notice in version.notices if notice.digest in raised]

    def contradicts_ruling(self, slot: Slot) -> bool:
        """Say whether a corrected oracle disagrees with the last ruling on a run."""
        rulings = [each.predicate for each in self.verdicts_on(slot) if each.predicate.ruling]
        return bool(rulings and self.verdict(slot)) and rulings[-1].state is not self.state(slot)

    def file_notices(self) -> None:
        """Put in the folder the notices learned elsewhere, so that its next reader has them too."""
        for notice in (notice for case in self.case_versions() for notice in case.notices):
            self.folder.add("cases", notice)

    def row(self, slot: Slot) -> ResultRow:
        verdict = self.verdict(slot)
        return ResultRow(
            slot=slot,
            attempts=self.attempts.digests(slot),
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
        uses = (run.predicate.model_use for run in self.all_attempts())
        return sum(use.charged or 0 for use in uses if use)

    def add_run(self, run: Attestation[Run]) -> None:
        self.folder.add("runs", run)
        self.attempts.add(run.predicate.slot, run)

    def add_verdict(self, verdict: Attestation[Verdict]) -> None:
        self.folder.add("verdicts", verdict)
        self.verdicts.add(verdict.predicate.run, verdict)
