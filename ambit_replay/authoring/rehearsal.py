"""Trying a case's controls before it is sealed, exactly as candidates will be run and judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.cases.candidates import pack_candidate
from ambit_replay.cases.draft import Draft
from ambit_replay.cases.sealing import rehearsal_of
from ambit_replay.formats.states import State, derive_state, is_rig_fault
from ambit_replay.gateway.core import Gateway
from ambit_replay.oracles.answer import Answer
from ambit_replay.runs.execution import Facts, Runner, Task
from ambit_replay.runs.judging import Judge, Opinion, nothing_done
from ambit_replay.workbench import Workbench


@dataclass(frozen=True)
class Trial:
    """`opinion` is None if the rig failed before there was anything to judge."""

    facts: Facts
    opinion: Opinion | None

    @property
    def state(self) -> State:
        if self.opinion is None:
            return derive_state(self.facts.ending, None)
        return derive_state(
            self.facts.ending, self.opinion.judgement, exit_status_judged=self.opinion.exit_status_judged
        )


class Rehearsal:
    """Nothing that it does is signed by the user or kept. What trials produce is in the draft's blobs."""

    def __init__(self, draft: Draft, bench: Workbench, gateway: Gateway) -> None:
        self.blobs = draft.blobs
        self.case, key = rehearsal_of(draft)
        self._bench = bench
        self._runner = Runner(bench, gateway, draft.blobs)
        self._judge = Judge(bench, gateway, {self.case.case_id: key})

    def trial(self, control: Path | None, oracle_shell: Sequence[str] | None = None) -> Trial:
        """Run and judge a candidate's folder. None is doing nothing."""
        if control is None:
            answer = nothing_done(self.case, self.blobs)
            return Trial(
                Facts("completed", answer.evidence),
                self._judge.opinion(self.case, answer, shell=oracle_shell),
            )
        task = self.case.require_task()
        candidate = pack_candidate(control, self.blobs, self._bench, task.definition.platform)
        facts = self._runner.execute(Task(task, candidate, task.definition.budget))
        if is_rig_fault(facts.ending) or facts.evidence.products is None:
            return Trial(facts, None)
        answer = Answer(facts.evidence, facts.evidence.products, self.blobs, candidate.definition.postures)
        return Trial(facts, self._judge.opinion(self.case, answer, shell=oracle_shell))
