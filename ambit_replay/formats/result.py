"""What is signed once a plan runs: each run, each verdict, the result, and a replay's countersignature."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self, TypedDict

from pydantic import Field, model_validator

from ambit_replay.formats.case import Mirror
from ambit_replay.formats.digests import Digest
from ambit_replay.formats.document import Blob, Count, Document
from ambit_replay.formats.mirrors import OracleDownloads
from ambit_replay.formats.plan import MAX_PLANNED_RUNS, Slot
from ambit_replay.formats.sandbox import SandboxRecord
from ambit_replay.formats.statement import Predicate, predicate_type
from ambit_replay.formats.states import Ending, Judgement, State
from ambit_replay.formats.tape import ModelUse

ReplayOutcome = Literal["identical", "equivalent", "diverged", "inconclusive"]
TapeOutcome = Literal["none", "exact", "inexact", "drifted", "live"]
OUTCOMES_WORST_FIRST: tuple[ReplayOutcome, ...] = ("diverged", "inconclusive", "equivalent", "identical")
TAPES_WEAKEST_FIRST: tuple[TapeOutcome, ...] = ("live", "drifted", "inexact", "exact", "none")
ROWS_PER_PAGE = 1000


class Run(Predicate):
    """Facts about one attempt. All that the candidate produced is behind `evidence`, which is salted."""

    type_uri: ClassVar[str] = predicate_type("run")

    plan: Digest
    slot: Slot
    attempt: Annotated[int, Field(ge=1)]
    # How often this attempt had started before, under a command that was interrupted or killed.
    restarts: Annotated[Count, Field(ge=1)] | None = None
    ending: Ending
    # The member of the budget that ran out.
    limit: str | None = None
    milliseconds: Count
    sandbox: SandboxRecord
    seal_probe_passed: bool
    model_use: ModelUse | None = None
    # The mirrors that served the run with no regard to the cutoff.
    unfiltered: tuple[Mirror, ...] | None = None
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
    downloads: OracleDownloads | None = None
    # How many of the answer's changes the oracle did not see. The findings name them.
    set_aside: Count | None = None
    # An adjudicator's word, which no oracle can recheck.
    ruling: bool = False
    # For a ruling: the holds and leaks that it has weighed.
    settles: tuple[Digest, ...] | None = None
    # The amendment that gave the oracle, if it is not the one that the plan names.
    amendment: Digest | None = None
    supersedes: Digest | None = None

    def subjects(self) -> dict[str, str]:
        return {"run": self.run}


class ResultRow(Document):
    """A planned run: every attempt at it, in order, and the latest verdict on the last."""

    slot: Slot
    attempts: tuple[Digest, ...]
    verdict: Digest | None = None
    state: State


class RowPage(Document):
    """Some of a long result's rows."""

    format: Literal["ambit-replay/row-page/1"] = "ambit-replay/row-page/1"
    rows: Annotated[tuple[ResultRow, ...], Field(min_length=1, max_length=ROWS_PER_PAGE)]


class Result(Predicate):
    """The close of a plan, with one row for each planned run."""

    type_uri: ClassVar[str] = predicate_type("result")

    plan: Digest
    # Absent beside `pages`, so that a program which knows only this field fails instead of counting no runs.
    rows: tuple[ResultRow, ...] | None = None
    # More rows than one page holds are all in these blobs, so that no reader needs them in memory at once.
    pages: Annotated[tuple[Blob, ...], Field(max_length=MAX_PLANNED_RUNS // ROWS_PER_PAGE)] | None = None
    # The grants that entitle its judges.
    grants: tuple[Digest, ...] = ()
    # The notices that its signer knew of, so that no courier can drop a hold or a leak.
    notices: tuple[Digest, ...] | None = None
    amendments: tuple[Digest, ...] | None = None
    supersedes: Digest | None = None

    @model_validator(mode="after")
    def _has_rows_in_one_place(self) -> Self:
        if (self.rows is None) == (self.pages is None):
            raise ValueError("a result has either rows or pages")
        return self

    def subjects(self) -> dict[str, str]:
        return {"plan": self.plan}


class RunCheck(Document):
    """What a replay found of one run. A fact is None where it could not be checked."""

    slot: Slot
    outcome: ReplayOutcome
    same_verdict: bool | None = None
    # Apart from git's bookkeeping and from caches, and in a machine from logs and process ids.
    same_files: bool | None = None
    tape: TapeOutcome
    # Lines of the tape that the replay never produced, and that are not noise. Its evidence quotes them.
    unexplained_lines: Count = 0
    # For a run that was cut short, whose recorded files are judged again.
    same_verdict_on_recorded_files: bool | None = None

    @property
    def endorsed(self) -> bool:
        return bool(self.same_verdict) and _bears_out(self.outcome, self.tape)

    @property
    def doubt(self) -> str:
        """Why a run is not endorsed, in words that quote nothing of its case."""
        if self.outcome == "diverged":
            return "the replay got another verdict"
        if self.same_verdict_on_recorded_files is False:
            return "its recorded files get another verdict"
        if self.unexplained_lines:
            return "its tape has text that the replay never produced"
        if self.same_files is None:
            return "the replay could not finish"
        return (
            "its verdict was not rechecked" if self.same_verdict is None else "the replay stopped elsewhere"
        )


class Countersignature(Predicate):
    """What a replay of `result` found. `replay` is the replayer's own result, the evidence for it.

    `outcome`, `verdicts` and `tape` are the worst of `runs`. Version 1 has no `runs`.
    """

    type_uri: ClassVar[str] = predicate_type("countersignature")

    result: Digest
    replay: Digest
    outcome: ReplayOutcome
    verdicts: Literal["rechecked", "unchecked"]
    tape: TapeOutcome
    replayed: Count
    replayable: Count
    runs: tuple[RunCheck, ...] | None = None

    def subjects(self) -> dict[str, str]:
        return {"result": self.result}

    @property
    def partial(self) -> bool:
        return self.replayed < self.replayable

    @property
    def endorsed(self) -> int:
        """How many runs it vouches for. Without `runs`, that is all that it replayed or none."""
        if self.runs is not None:
            return sum(run.endorsed for run in self.runs)
        return self.replayed if self.verdicts == "rechecked" and _bears_out(self.outcome, self.tape) else 0

    @property
    def endorses(self) -> bool:
        """Whether it vouches for every run of the result."""
        return self.endorsed == self.replayable

    @property
    def not_endorsed(self) -> tuple[RunCheck, ...]:
        """The runs that it replayed and does not vouch for."""
        return tuple(run for run in self.runs or () if not run.endorsed)


class Overall(TypedDict):
    """The fields of a countersignature that sum up all of its runs."""

    outcome: ReplayOutcome
    verdicts: Literal["rechecked", "unchecked"]
    tape: TapeOutcome


def overall(runs: Sequence[RunCheck]) -> Overall:
    """Sum up a replay's runs as its countersignature does."""
    return Overall(
        outcome=min((run.outcome for run in runs), key=OUTCOMES_WORST_FIRST.index),
        verdicts="unchecked" if any(run.same_verdict is None for run in runs) else "rechecked",
        tape=min((run.tape for run in runs), key=TAPES_WEAKEST_FIRST.index),
    )


def _bears_out(outcome: ReplayOutcome, tape: TapeOutcome) -> bool:
    return outcome in ("identical", "equivalent") and tape not in ("drifted", "live")


class Withheld(Document):
    """Says which private parts a copy of a result leaves out. It is unsigned: it can only take away."""

    format: Literal["ambit-replay/withheld/1"] = "ambit-replay/withheld/1"
    # Cases whose names and runs' evidence are left out, and cases whose verdicts' findings are.
    evidence: tuple[Digest, ...] = ()
    findings: tuple[Digest, ...] = ()
    candidates: bool = False
