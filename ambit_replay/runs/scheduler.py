"""Carrying out a plan: each run that is still owed, its retries, and its verdict."""

import dataclasses
import logging
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.tape import Tape
from ambit_replay.options import Progress
from ambit_replay.results.records import Records
from ambit_replay.runs.attempt_log import AttemptLog
from ambit_replay.runs.candidate_runner import RunRequest
from ambit_replay.runs.executor import AttemptRequest, Executor
from ambit_replay.runs.kept_machine import KeptMachine
from ambit_replay.runs.mirror_access import MirrorSource
from ambit_replay.runs.plan import PlanRequest
from ambit_replay.runs.thread_pool import for_each
from ambit_replay.runs.verdicts import PlanJudge
from ambit_replay.runtime import Runtime

if TYPE_CHECKING:
    from ambit_replay.runs.witness_client import WitnessClient

_log = logging.getLogger(__name__)


class ProgressCounter:
    """Tells the user how far a plan has got."""

    def __init__(self, records: Records, total: int, runtime: Runtime) -> None:
        self._records = records
        self._total = total
        self._report = runtime.options.on_progress
        self._counts: Counter[str] = Counter()
        self._cost: float | None = None
        self._lock = threading.Lock()
        if self._report:
            self._report(Progress(0, total, {}))

    def count(self, slot: Slot) -> None:
        if self._report is None:
            return
        uses = [run.predicate.model_use for run in self._records.attempts.get(slot, ())]
        with self._lock:
            self._counts[self._records.state(slot)] += 1
            for cost in (use.cost for use in uses if use and use.cost is not None):
                self._cost = (self._cost or 0) + cost
            self._report(Progress(self._counts.total(), self._total, dict(self._counts), self._cost))


@dataclass
class Scheduler:
    """Runs and judges all that a plan still owes.

    For a replay, `tapes` answer the model calls and `mirrors` the downloads, `processors` are the recorded
    runs' counts, and `earlier` gives the findings to be checked.
    """

    plan_request: PlanRequest
    records: Records
    executor: Executor
    judge: PlanJudge
    runtime: Runtime
    tapes: Mapping[Slot, Tape] = field(default_factory=dict)
    processors: Mapping[Slot, int | None] = field(default_factory=dict)
    mirrors: Mapping[Slot, MirrorSource] = field(default_factory=dict)
    earlier: Callable[[Slot], Findings | None] = lambda slot: None
    # A replay keeps none, since its runs count in no score.
    log: AttemptLog | None = None
    witness: "WitnessClient | None" = None

    def __post_init__(self) -> None:
        self._cases = {case_id: case.require_task() for case_id, case in self.plan_request.cases.items()}
        self._candidates = {each.definition.content_digest(): each for each in self.plan_request.candidates}

    def drive(self) -> None:
        plan = self.records.plan.predicate
        progress = ProgressCounter(
            self.records, plan.size() if plan.only is None else len(plan.only), self.runtime
        )
        # A cluster may run far more at once than this machine can judge.
        judging = threading.Semaphore(self.runtime.jobs)

        def carry_out(planned: tuple[Slot, bool]) -> None:
            slot, supported = planned
            with KeptMachine() as kept:
                if supported:
                    self._attempt_until_settled(slot, kept)
                if supported and self.judge.owes_verdict(slot):
                    with judging:
                        _log.info("Judging %s", self.records.describe(slot))
                        self.judge.judge(slot, self.earlier(slot), kept)
                    if self.log and (verdict := self.records.verdict(slot)):
                        self.log.add_verdict(slot, verdict)
            _log.info("The state of %s is %s", self.records.describe(slot), self.records.state(slot))
            progress.count(slot)

        for_each(self.records.slots(), carry_out, self.runtime, self.executor.capacity)

    def _attempt_until_settled(self, slot: Slot, kept: KeptMachine) -> None:
        case, plan = self._cases[slot.case_id], self.records.plan_of(slot)
        budget = case.definition.budget.overridden(plan.predicate.budget)
        task = RunRequest(
            case,
            self._candidates[slot.candidate],
            budget,
            self.tapes.get(slot),
            self.processors.get(slot),
            keep=kept,
            mirrors=self.mirrors.get(slot),
        )
        while is_owed(slot, self.records):
            number = len(self.records.attempts.get(slot, ())) + 1
            _log.info("Running %s, attempt %d", self.records.describe(slot), number)
            if self.witness:
                task = dataclasses.replace(task, ticket=self.witness.start(plan.digest, slot, number))
            restarts = self.log.start(slot) if self.log else 0
            run = self.executor.attempt(AttemptRequest(plan.digest, slot, number, task, restarts))
            self.records.add_run(run)
            if self.log:
                self.log.add_run(run)
            if self.witness:
                self.witness.add_receipt(run, self.records)
            if run.predicate.ending == "not-started":
                # What stood in its way still does. Repeating the command tries again.
                return


def is_owed(slot: Slot, records: Records) -> bool:
    """Say whether a supported run is due a first attempt, or another."""
    counts = Counter(run.predicate.ending for run in records.attempts.get(slot, ()))
    return counts.keys() <= {"fault", "not-started"} and counts["fault"] <= records.plan.predicate.retries
