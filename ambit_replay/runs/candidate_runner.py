"""One candidate on one case, once. This gathers facts and judges nothing: it never sees an oracle."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ambit_replay.cases.candidates import Candidate
from ambit_replay.cases.verify import VerifiedCase
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.budget import Budget
from ambit_replay.formats.digests import new_salt
from ambit_replay.formats.document import Archive
from ambit_replay.formats.evidence import (
    MAX_COMMAND_LENGTH,
    MAX_RUNNING,
    Captured,
    Evidence,
    MachineState,
    Products,
)
from ambit_replay.formats.services import PhaseRecord
from ambit_replay.formats.states import Ending
from ambit_replay.formats.tape import Playback, Recording, Tape
from ambit_replay.gateway.server import Gateway
from ambit_replay.gateway.session import Session
from ambit_replay.runs.candidate_job import candidate_job, split_for_machine, stage_of
from ambit_replay.runs.kept_machine import KeptMachine
from ambit_replay.runs.mirror_access import Mirrors, MirrorSource, open_mirrors
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import Job, Mount, Outcome, Stream
from ambit_replay.sandbox.case_setup import CaseSetup, ProcessNotReadyError
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries, pack
from ambit_replay.store.trees.entries import Entry

if TYPE_CHECKING:
    from ambit_replay.witness.protocol import Ticket


@dataclass(frozen=True)
class RunRequest:
    """One candidate to run on one case.

    `tape`, which is in the runner's blobs, answers the model calls in place of a provider.
    """

    case: VerifiedCase
    candidate: Candidate
    budget: Budget
    tape: Tape | None = None
    # For a replay: how many processors the recorded run had.
    processors: int | None = None
    # For a witnessed run: what lets its calls go through the witness.
    ticket: "Ticket | None" = None
    # For a machine case: where to leave the machine alive. Without it, the machine ends with the run.
    keep: KeptMachine | None = None
    # For a case with mirrors. By default the upstreams answer.
    mirrors: MirrorSource | None = None

    def replaying(self, recorded: Evidence, blobs: Blobs) -> "RunRequest":
        """Return the request that repeats a recorded run of this one from its tapes, with no network."""
        mirrors = MirrorSource(blobs, recorded.mirrors, air_gapped=True)
        return dataclasses.replace(
            self, tape=recorded.tape, processors=recorded.processors, ticket=None, mirrors=mirrors
        )


@dataclass(frozen=True)
class RunOutput:
    """What one run produced, and how it ended."""

    ending: Ending
    evidence: Evidence
    limit: str | None = None
    milliseconds: int = 0


class CandidateRunner:
    """Runs tasks, and keeps what they produce in `blobs`. Threads may share it."""

    def __init__(self, runtime: Runtime, gateway: Gateway, blobs: Blobs) -> None:
        self._runtime = runtime
        self._gateway = gateway
        self._blobs = blobs
        # Why a pair of environments could not be had, so that a long plan asks for it once.
        self._unavailable: dict[tuple[str, str | None], str] = {}

    def execute(self, task: RunRequest) -> RunOutput:
        lock = task.candidate.package.environment
        roots = (task.case.definition.environment.root, lock.root if lock else None)
        blank = Evidence(salt=new_salt(), case_environment=roots[0], candidate_environment=roots[1])
        calls_provider = task.candidate.definition.models and not task.tape
        halt = self._gateway.halt_for(_caller(task)) if calls_provider else None
        if obstacle := self._unavailable.get(roots) or (
            halt and f"The plan stopped early for this candidate. {halt.message}"
        ):
            return RunOutput("not-started", blank.model_copy(update={"fault": obstacle}))
        try:
            stage = stage_of(task.case, self._runtime)
            job = candidate_job(task.case, stage, task.candidate, task.budget, self._runtime)
            job = dataclasses.replace(job, processors=task.processors)
        except MachineError as error:
            self._unavailable[roots] = fault = f"{error.message} {error.remedy}".strip()
            return RunOutput("not-started", blank.model_copy(update={"fault": fault}))
        try:
            scripted = task.case.definition.services or task.case.definition.phases
            return (self._run_phases if scripted else self._run)(task, stage, job, blank)
        except (MachineError, ProcessNotReadyError) as error:
            fault = f"{error} {error.remedy if isinstance(error, MachineError) else ''}".strip()
            return RunOutput("fault", blank.model_copy(update={"fault": fault}))

    def _run(self, task: RunRequest, stage: CaseSetup, job: Job, blank: Evidence) -> RunOutput:
        captured: dict[str, Archive] = {}

        def capture(folder: str) -> Callable[[Iterator[Entry]], None]:
            return lambda entries: captured.update({folder: pack(entries, self._blobs)})

        def capturing(mount: Mount) -> Mount:
            return dataclasses.replace(mount, capture=capture(mount.target)) if mount.writable else mount

        job = dataclasses.replace(job, mounts=[capturing(mount) for mount in job.mounts])
        with (
            KeptMachine() as own,
            self._runtime.stoppable() as stop,
            self._model_session(task, stop) as session,
            self._mirrors(task, stage, job, stop) as mirrors,
        ):
            stage = mirrors.stage
            if stage.is_machine:
                kept, (shared, job) = task.keep or own, split_for_machine(job)
                kept.close()
                kept.machine = stage.open_machine(shared, capture=capture(""))
                stage = stage.inside(kept.machine)
            outcome = stage.run(dataclasses.replace(_with_models(job, session), stop=stop))
            return self._run_output(task, outcome, captured, session, mirrors, blank)

    def _run_phases(self, task: RunRequest, stage: CaseSetup, job: Job, blank: Evidence) -> RunOutput:
        # It brings in the web server, which a case without services must not pay for.
        from ambit_replay.runs.phases import PhasedRun

        run = PhasedRun(task.case.definition, self._runtime, self._gateway, self._blobs)
        with (
            self._model_session(task, run.stop) as session,
            self._mirrors(task, stage, job, run.stop) as mirrors,
        ):
            done = run.perform(mirrors.stage, _with_models(job, session))
            evidence = blank.model_copy(update={"phases": done.phases, "journals": done.journals})
            run_output = self._run_output(task, done.outcome, done.captured, session, mirrors, evidence)
        return (
            dataclasses.replace(run_output, ending="over-budget", limit="journal")
            if done.overflowed
            else run_output
        )

    def _run_output(
        self,
        task: RunRequest,
        outcome: Outcome,
        captured: dict[str, Archive],
        session: Session[Any] | None,
        mirrors: Mirrors,
        blank: Evidence,
    ) -> RunOutput:
        calls: Recording | Playback | None = session.finish(outcome) if session else None
        if isinstance(calls, Playback) and calls.report.unexplained_lines:
            # It brings in the web server, which a candidate without a model must not pay for.
            from ambit_replay.gateway.replay.listings import explain_listings

            base = archive_entries(task.case.contents.base, task.case.blobs, "The case's base state")
            calls = explain_listings(calls, base, self._blobs)
        ending, limit = _ending_of(outcome, calls)
        found: dict[str, Any] = {"probe": outcome.probe, "processors": outcome.processors}
        if calls:
            found["recording" if isinstance(calls, Recording) else "playback"] = calls
        if blank.phases and limit == "seconds":
            found["phases"] = _timed_out(blank.phases)
        if session and calls and calls.interruption and ending == "fault":
            found["fault"] = f"{calls.interruption.explanation} {session.detail}".strip()
        try:
            served = found["mirrors"] = mirrors.finish()
        except MachineError as error:
            ending, limit, found["fault"] = "fault", None, f"{error.message} {error.remedy}".strip()
        else:
            if served and served.over_budget and ending != "fault":
                ending, limit = "over-budget", "downloads"
            if served and task.mirrors:
                for path, blob in served.files.items():
                    self._blobs.copy_from(task.mirrors.blobs, blob, f"The download {path}")
        found["products"] = Products(
            exit_code=outcome.exit_code,
            stdout=self._keep(outcome.stdout),
            stderr=self._keep(outcome.stderr),
            workspace=captured["/workspace"],
            output=captured["/output"],
            files_lost=outcome.files_lost or None,
            machine=_machine_state(captured[""], outcome) if task.case.definition.scope else None,
        )
        return RunOutput(ending, blank.model_copy(update=found), limit, outcome.milliseconds)

    def _mirrors(
        self, task: RunRequest, stage: CaseSetup, job: Job, stop: threading.Event
    ) -> contextlib.AbstractContextManager[Mirrors]:
        source = task.mirrors or MirrorSource(self._blobs)
        return open_mirrors(task.case.definition, stage, task.budget, source, self._runtime, stop, job.root)

    @contextlib.contextmanager
    def _model_session(self, task: RunRequest, stop: threading.Event) -> Iterator[Session[Any] | None]:
        apis, budget = task.candidate.definition.models, task.budget.for_models
        if not apis:
            yield None
        elif task.tape:
            with self._gateway.replay(apis, budget, task.tape, self._blobs, stop, kills=True) as replayed:
                yield replayed
        else:
            witness = None
            if task.ticket:
                # It brings in the web client, which a candidate without a model must not pay for.
                from ambit_replay.witness.forwarder import WitnessForwarder

                witness = functools.partial(WitnessForwarder, task.ticket)
            else:
                require_live(task.candidate, self._runtime)
            with self._gateway.record(
                apis, budget, self._blobs, stop, kills=True, caller=_caller(task), witness=witness
            ) as recorded:
                yield recorded

    def _keep(self, stream: Stream) -> Captured:
        return Captured(kept=self._blobs.put(stream.kept), size=stream.size, truncated=stream.truncated)


def _machine_state(changes: Archive, outcome: Outcome) -> MachineState:
    # A command line may hold any bytes, and a document only text.
    lines = (line.encode(errors="backslashreplace").decode() for line in sorted(outcome.left_running))
    return MachineState(
        changes=changes, running=tuple(line[:MAX_COMMAND_LENGTH] for line in lines)[:MAX_RUNNING]
    )


def _caller(task: RunRequest) -> str:
    return f"The candidate {task.candidate.definition.name}"


def _with_models(job: Job, session: Session[Any] | None) -> Job:
    if session is None:
        return job
    variables = {**job.variables, **session.variables}
    return dataclasses.replace(job, variables=variables, ports=session.ports, clock=session.clock)


def _timed_out(phases: tuple[PhaseRecord, ...]) -> tuple[PhaseRecord, ...]:
    """Mark the last phase as timed out.

    A replay stops a phase where the recorded one ran out of time.
    """
    return tuple(
        phase.model_copy(update={"ending": "limit"}) if phase.ending == "stopped" else phase
        for phase in phases
    )


def _ending_of(outcome: Outcome, calls: Recording | Playback | None) -> tuple[Ending, str | None]:
    if calls and calls.interruption:
        interruption = calls.interruption
        return ("over-budget", interruption.cause) if interruption.fault == "candidate" else ("fault", None)
    if isinstance(calls, Playback) and calls.report.attested_timeout:
        return "over-budget", "seconds"
    if outcome.limit:
        return "over-budget", outcome.limit
    return "completed" if outcome.exit_code == 0 else "crashed", None


def require_live(candidate: Candidate, runtime: Runtime) -> None:
    """Raise `InputError` if the candidate calls a model and the operator has not allowed that."""
    definition = candidate.definition
    if definition.models and not runtime.options.live:
        prefix = definition.models[0].upper()
        raise InputError(
            f"The candidate {definition.name} calls a model, and nothing is spent without --live.",
            f"Set {prefix}_API_KEY, or {prefix}_BASE_URL for a server of your own, and add --live.",
        )
