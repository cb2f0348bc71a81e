"""Makes a run into an answer, which can give its oracle the machine that the candidate left.

Every job of an oracle gets a machine that no oracle has touched. The first gets the live one, if the run was
made by this command. Any other gets a new one: from the stored changes if nothing was left running, and
otherwise by replaying the run from its tapes.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator

from ambit_replay.cases.candidates import open_candidate
from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import MachineError
from ambit_replay.formats.evidence import Evidence
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.states import Ending, is_infrastructure_failure
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.answer import Answer, LeftMachine
from ambit_replay.oracles.left_machine import restored_machine
from ambit_replay.results.records import Records
from ambit_replay.runs.candidate_runner import CandidateRunner, RunOutput, RunRequest
from ambit_replay.runs.kept_machine import KeptMachine
from ambit_replay.runs.product_diff import Differs, files_difference, running_difference
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.blobs import Blobs

_log = logging.getLogger(__name__)


class Answers:
    """Makes answers of runs. Threads may share it."""

    def __init__(self, runtime: Runtime, gateway: Gateway) -> None:
        self._runtime = runtime
        self._gateway = gateway

    def of_run(self, request: RunRequest, output: RunOutput, blobs: Blobs) -> Answer:
        """Return the answer of a run that was just made, and that has products."""
        assert output.evidence.products is not None
        postures = request.candidate.definition.postures
        answer = Answer(output.evidence, output.evidence.products, blobs, postures)
        return self._with_machines(answer, output.ending, lambda: request, request.keep)

    def of_record(
        self, records: Records, slot: Slot, case: SealedCase, kept: KeptMachine | None = None
    ) -> Answer:
        """Return the answer of a planned run's last attempt. `kept` may hold its live machine."""
        run, blobs = records.attempts[slot][-1], records.folder.blobs
        evidence = records.evidence(run)
        assert evidence is not None and evidence.products is not None  # noqa: PT018

        def request() -> RunRequest:
            if records.withheld.candidates:
                raise _no_replay("its candidate is withheld from this copy of the result")
            task, plan = case.require_task(), records.plan_of(slot).predicate
            budget = task.definition.budget.overridden(plan.budget)
            return RunRequest(task, open_candidate(records.candidate(slot), blobs), budget)

        answer = Answer(evidence, evidence.products, blobs, records.candidate(slot).postures)
        return self._with_machines(answer, run.predicate.ending, request, kept)

    def _with_machines(
        self, answer: Answer, ending: Ending, request: Callable[[], RunRequest], kept: KeptMachine | None
    ) -> Answer:
        @contextlib.contextmanager
        def open_machine(stage: CaseSetup) -> Iterator[LeftMachine]:
            if kept and (live := kept.take()):
                with contextlib.closing(live):
                    yield LeftMachine(live, answer)
            elif not answer.left_running:
                with restored_machine(stage, answer) as machine:
                    yield LeftMachine(machine, answer)
            else:
                with self._replayed(answer, ending, request()) as left:
                    yield left

        return dataclasses.replace(answer, open_machine=open_machine)

    @contextlib.contextmanager
    def _replayed(self, recorded: Answer, ending: Ending, request: RunRequest) -> Iterator[LeftMachine]:
        _log.info("Replaying %s for what it left running", request.candidate.definition.name)
        with self._runtime.home.temporary_folder() as folder, KeptMachine() as kept:
            blobs = Blobs(folder)
            for name, blob in recorded.evidence.blobs(with_downloads=False).items():
                blobs.copy_from(recorded.blobs, blob, f"The run's {name}")
            request = dataclasses.replace(request.replaying(recorded.evidence, recorded.blobs), keep=kept)
            output = CandidateRunner(self._runtime, self._gateway, blobs).execute(request)
            evidence = output.evidence
            if is_infrastructure_failure(output.ending) or not (evidence.products and kept.machine):
                raise _no_replay((evidence.fault or "the sandbox failed").rstrip("."))
            replayed = Answer(evidence, evidence.products, blobs, recorded.postures)
            yield LeftMachine(kept.machine, replayed, _drift(recorded, ending, replayed, output.ending))


def _no_replay(cause: str) -> MachineError:
    return MachineError(
        f"The run left processes running, so judging it takes a replay, which failed: {cause}.",
        "Judge it again where the run can be replayed.",
    )


def _drift(recorded: Answer, old_ending: Ending, replayed: Answer, new_ending: Ending) -> str | None:
    """Say why a replay's machine may not be the recorded run's. What never repeats is no reason."""
    old, new = recorded.products, replayed.products
    if (old_ending, old.exit_code) != (new_ending, new.exit_code):
        return "it ended in another way"
    if tape := _tape_drift(replayed.evidence):
        return tape
    files = files_difference(old, recorded.blobs, new, replayed.blobs)
    return str(files) if files and files.what is Differs.WORK else running_difference(old, new)


def _tape_drift(evidence: Evidence) -> str | None:
    if evidence.mirrors and evidence.mirrors.untaped:
        return f"it asked for {evidence.mirrors.untaped[0]}, which is not on the tape"
    match = evidence.playback.report.match if evidence.playback else None
    return f"its model calls {match} from the tape" if match in ("drifted", "diverged") else None
