"""What is signed once a plan runs: each run, each verdict, the result, and a replay's countersignature."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from ambit_replay.formats.digests import Digest
from ambit_replay.formats.document import Blob, Count, Document
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.sandbox import SandboxRecord
from ambit_replay.formats.statement import Predicate, predicate_type
from ambit_replay.formats.states import Ending, Judgement, State
from ambit_replay.formats.tape import ModelUse

ReplayOutcome = Literal["identical", "equivalent", "diverged", "inconclusive"]
TapeOutcome = Literal["none", "exact", "inexact", "live"]


class Run(Predicate):
    """Facts about one attempt. All that the candidate produced is behind `evidence`, which is salted."""

    type_uri: ClassVar[str] = predicate_type("run")

    plan: Digest
    slot: Slot
    attempt: Annotated[int, Field(ge=1)]
    ending: Ending
    # The member of the budget that ran out.
    limit: str | None = None
    milliseconds: Count
    sandbox: SandboxRecord
    seal_probe_passed: bool
    model_use: ModelUse | None = None
    evidence: Blob

    def subjects(self) -> dict[str, str]:
        return {"evidence": self.evidence.digest}


class Verdict(Predicate):
    """A judgement of one run. `findings` is encrypted to the case's key."""

    type_uri: ClassVar[str] = predicate_type("verdict")

    run: Digest
    judgement: Judgement
    exit_status_judged: bool
    state: State
    findings: Blob
    # An adjudicator's word, which no oracle can recheck.
    ruling: bool = False
    # For a ruling: the holds and leaks that it has weighed.
    settles: tuple[Digest, ...] | None = None
    supersedes: Digest | None = None

    def subjects(self) -> dict[str, str]:
        return {"run": self.run}


class ResultRow(Document):
    """A planned run: every attempt at it, in order, and the verdict that stands on the last."""

    slot: Slot
    attempts: tuple[Digest, ...]
    verdict: Digest | None = None
    state: State


class Result(Predicate):
    """The close of a plan, with one row for each planned run."""

    type_uri: ClassVar[str] = predicate_type("result")

    plan: Digest
    rows: tuple[ResultRow, ...]
    # The grants that entitle its judges.
    grants: tuple[Digest, ...] = ()
    # The notices that its signer knew of, so that no courier can drop a hold or a leak.
    notices: tuple[Digest, ...] | None = None
    supersedes: Digest | None = None

    def subjects(self) -> dict[str, str]:
        return {"plan": self.plan}


class Countersignature(Predicate):
    """What a replay of `result` found. `replay` is the replayer's own result, the evidence for it."""

    type_uri: ClassVar[str] = predicate_type("countersignature")

    result: Digest
    replay: Digest
    outcome: ReplayOutcome
    verdicts: Literal["rechecked", "unchecked"]
    tape: TapeOutcome
    replayed: Count
    replayable: Count

    def subjects(self) -> dict[str, str]:
        return {"result": self.result}

    @property
    def partial(self) -> bool:
        return self.replayed < self.replayable

    @property
    def endorses(self) -> bool:
        """Whether it vouches for every verdict of the result."""
        agrees = self.outcome in ("identical", "equivalent")
        return agrees and self.verdicts == "rechecked" and not self.partial and self.tape != "live"


class Withheld(Document):
    """Says which private parts a copy of a result leaves out. It is unsigned: it can only take away."""

    format: Literal["ambit-replay/withheld/1"] = "ambit-replay/withheld/1"
    # Cases whose names and runs' evidence are left out, and cases whose verdicts' findings are.
    evidence: tuple[Digest, ...] = ()
    findings: tuple[Digest, ...] = ()
    candidates: bool = False
