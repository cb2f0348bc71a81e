"""Trying a case's controls before it is sealed, exactly as candidates will be run and judged."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.cases.candidate_folder import pack_candidate
from ambit_replay.cases.definition import Draft
from ambit_replay.cases.seal import control_runner_of
from ambit_replay.formats.oracle import Findings, Log
from ambit_replay.formats.states import OnLimit, State, derive_state, is_infrastructure_failure
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.context import log_of
from ambit_replay.runs.blame import ONE_TRY, nothing_done
from ambit_replay.runs.candidate_runner import CandidateRunner, RunOutput, RunRequest
from ambit_replay.runs.judge import Judge, UnsignedVerdict
from ambit_replay.runs.kept_machine import KeptMachine
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import Stream
from ambit_replay.store.trees.entries import Entry


@dataclass(frozen=True)
class Trial:
    """One run of a control, and its verdict.

    `answer` and `unsigned_verdict` are None if the infrastructure failed before there was anything to judge.
    """

    run_output: RunOutput
    answer: Answer | None = None
    unsigned_verdict: UnsignedVerdict | None = None
    on_limit: OnLimit | None = None

    @property
    def state(self) -> State:
        if self.unsigned_verdict is None:
            return derive_state(self.run_output.ending, None)
        return derive_state(
            self.run_output.ending,
            self.unsigned_verdict.judgement,
            on_limit=self.on_limit,
            exit_status_judged=self.unsigned_verdict.exit_status_judged,
        )

    @property
    def findings(self) -> Findings:
        return self.unsigned_verdict.findings if self.unsigned_verdict else Findings(summary=self.fault or "")

    @property
    def fault(self) -> str | None:
        """Describe an infrastructure failure, which says nothing about the control or the oracle."""
        if self.unsigned_verdict is None:
            return self.run_output.evidence.fault or "the sandbox failed"
        return self.unsigned_verdict.findings.summary if self.unsigned_verdict.machine_failed else None

    @property
    def refused(self) -> tuple[str, ...]:
        """The addresses that the control or the oracle asked for, and that the mirrors refused."""
        tapes = filter(None, (self.run_output.evidence.mirrors, self.findings.mirrors))
        return tuple(dict.fromkeys(address for tape in tapes for address in tape.refused))

    def changes(self) -> Iterator[Entry]:
        return self.answer.workspace_changes() if self.answer else iter(())

    def streams(self) -> Iterator[tuple[str, Stream]]:
        """All that was kept of what the control printed."""
        if self.answer:
            products, blobs = self.answer.products, self.answer.blobs
            for name, stream in (("control stdout", products.stdout), ("control stderr", products.stderr)):
                yield (
                    name,
                    Stream(blobs.read(stream.kept.digest, f"The {name}", stream.kept.size), stream.size),
                )

    def logs(self) -> tuple[Log, ...]:
        own = [log_of(name, stream) for name, stream in self.streams() if stream.size]
        return (*own, *self.findings.logs)


class ControlRunner:
    """Runs and judges a case's controls before the case is sealed.

    Nothing that it does is signed by the user or kept. What trials produce is in the draft's blobs.
    """

    def __init__(self, draft: Draft, runtime: Runtime, gateway: Gateway) -> None:
        self.blobs = draft.blobs
        self.case, key = control_runner_of(draft)
        self._runtime = runtime
        self._runner = CandidateRunner(runtime, gateway, draft.blobs)
        self.judge = Judge(runtime, gateway, {self.case.case_id: key}, ONE_TRY)

    def trial(self, control: Path | None) -> Trial:
        """Run and judge a candidate's folder. None is doing nothing."""
        with KeptMachine() as kept:
            trial = self.run(control, kept)
            if trial.answer is None:
                return trial
            verdict = self.judge.unsigned_verdict(self.case, trial.answer)
        on_limit = self.case.require_task().definition.budget.on_limit
        return Trial(trial.run_output, trial.answer, verdict, on_limit)

    def run(self, control: Path | None, keep: KeptMachine | None = None) -> Trial:
        """Run a control without judging it. `keep` holds its machine alive for an oracle."""
        if control is None:
            answer = nothing_done(self.case, self.blobs)
            return Trial(RunOutput("completed", answer.evidence), answer)
        task = self.case.require_task()
        candidate = pack_candidate(control, self.blobs, self._runtime, task.definition.platform)
        request = RunRequest(task, candidate, task.definition.budget, keep=keep)
        run_output = self._runner.execute(request)
        if is_infrastructure_failure(run_output.ending) or run_output.evidence.products is None:
            return Trial(run_output)
        return Trial(run_output, self.judge.answers.of_run(request, run_output, self.blobs))
