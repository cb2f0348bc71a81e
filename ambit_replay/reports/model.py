"""All that a report says, as plain data. All text is raw: escape it for wherever it is shown."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from ambit_replay.formats.budget import BudgetOverrides
from ambit_replay.formats.custody import Standing
from ambit_replay.reports.statistics import CandidateSummary, RunOutcome, summarise_candidate
from ambit_replay.reports.transcript.run import RunDetail
from ambit_replay.trust.verifier import Party


@dataclass(frozen=True)
class Arm:
    """A candidate under one budget. `label` tells it from the others in a report, and identifies nothing."""

    label: str
    name: str
    digest: str
    budget: BudgetOverrides
    # Whether it is the baseline: in every run it exited at once, and left no trace.
    did_nothing: bool = False
    models: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReportedCase:
    """One case in a report."""

    label: str
    case_id: str
    standing: Standing
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReplayNote:
    """One replay in a report."""

    signer: str
    outcome: str
    verdicts: str
    tape: str
    replayed: int
    replayable: int
    endorses: bool
    independent: bool
    endorsed: int = 0
    not_endorsed: tuple[str, ...] = ()


@dataclass(frozen=True)
class SignedResult:
    """One result in a report, with its signers and replays."""

    digest: str
    plan: str
    signed_at: str
    signers: tuple[Party, ...]
    replays: tuple[ReplayNote, ...] = ()
    # Each extension and amendment, in a sentence.
    later_changes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReportedRun:
    """One run in a report.

    `number` counts an arm's runs on a case, over all results. `digest` is the last attempt's.
    """

    case: ReportedCase
    arm: Arm
    number: int
    outcome: RunOutcome
    result: str
    reason: str = ""
    digest: str | None = None
    signed_at: str | None = None
    # Reads the run's criteria, changes, logs and transcript, while its result is open.
    detail: Callable[[], RunDetail] | None = None


@dataclass(frozen=True)
class ArmSummary:
    """One candidate and its totals."""

    candidate: Arm
    summary: CandidateSummary


@dataclass(frozen=True)
class Standings:
    """Every candidate's totals on one category of cases, such as Core."""

    standing: Standing
    cases: int
    k: int
    candidates: tuple[ArmSummary, ...]


@dataclass(frozen=True)
class ReportData:
    """All that a report shows.

    `protected` counts the cases whose protected content it holds, `withheld`, those it leaves out.
    """

    results: tuple[SignedResult, ...]
    arms: tuple[Arm, ...]
    cases: tuple[ReportedCase, ...]
    runs: tuple[ReportedRun, ...]
    k: int | None = None
    protected: int = 0
    withheld: int = 0
    notes: tuple[str, ...] = ()
    # The cases whose runs are left out because the results also have a later version.
    older_versions: tuple[str, ...] = ()

    @cached_property
    def standings(self) -> tuple[Standings, ...]:
        groups: dict[Standing, list[ReportedRun]] = defaultdict(list)
        for run in self.runs:
            groups[run.case.standing].append(run)
        return tuple(self._summarise(each, groups[each]) for each in get_args(Standing) if each in groups)

    def _summarise(self, standing: Standing, runs: list[ReportedRun]) -> Standings:
        k = self.k or min(Counter((run.arm.label, run.case.label) for run in runs).values())
        outcomes: dict[str, list[RunOutcome]] = defaultdict(list)
        for run in runs:
            outcomes[run.arm.label].append(run.outcome)
        rows = (
            ArmSummary(arm, summarise_candidate(outcomes[arm.label], k))
            for arm in self.arms
            if arm.label in outcomes
        )
        return Standings(standing, len({run.case.case_id for run in runs}), k, tuple(rows))
