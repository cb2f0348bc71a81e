"""Where a plan's attempts are made and signed."""

from dataclasses import dataclass
from typing import Protocol

from ambit_replay.formats.document import now
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import Run
from ambit_replay.gateway.server import Gateway
from ambit_replay.runs.candidate_job import sandbox_for
from ambit_replay.runs.candidate_runner import CandidateRunner, RunRequest
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.trust.attestation import Attestation, sign
from ambit_replay.trust.identity import Identity


@dataclass(frozen=True)
class AttemptRequest:
    """One attempt to make at a planned run."""

    plan: str
    slot: Slot
    attempt: int
    task: RunRequest
    restarts: int = 0


class Executor(Protocol):
    """Makes and signs attempts, on this machine or on a cluster.

    Threads share it, `capacity` of them at once.
    """

    @property
    def capacity(self) -> int: ...

    def attempt(self, attempt_request: AttemptRequest) -> Attestation[Run]:
        """Make the attempt. All that the run names is in the result's blobs when this returns."""
        ...


class LocalExecutor:
    """Makes and signs attempts on this machine."""

    def __init__(self, identity: Identity, runtime: Runtime, gateway: Gateway, blobs: Blobs) -> None:
        self.capacity = runtime.jobs
        self._runtime = runtime
        self._identity = identity
        self._blobs = blobs
        self._runner = CandidateRunner(runtime, gateway, blobs)

    def attempt(self, attempt_request: AttemptRequest) -> Attestation[Run]:
        run_output = self._runner.execute(attempt_request.task)
        calls = run_output.evidence.recording or run_output.evidence.playback
        served = run_output.evidence.mirrors
        run = Run(
            signed_at=now(),
            plan=attempt_request.plan,
            slot=attempt_request.slot,
            attempt=attempt_request.attempt,
            restarts=attempt_request.restarts or None,
            ending=run_output.ending,
            limit=run_output.limit,
            milliseconds=run_output.milliseconds,
            sandbox=sandbox_for(attempt_request.task.case.definition, self._runtime),
            seal_probe_passed=run_output.evidence.probe is not None,
            model_use=calls.use if calls else None,
            unfiltered=(served.unfiltered or None) if served else None,
            evidence=self._blobs.put(run_output.evidence.to_bytes()),
        )
        return sign(run, self._identity)
