"""Where a plan's attempts are made and signed."""

from dataclasses import dataclass
from typing import Protocol

from ambit_replay.formats.document import now
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import Run
from ambit_replay.gateway.server import Gateway
from ambit_replay.runs.candidate_runner import Runner, Task
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.trust.attestation import Attestation, sign
from ambit_replay.trust.identity import Identity


@dataclass(frozen=True)
class Assignment:
    plan: str
    slot: Slot
    attempt: int
    task: Task


class Executor(Protocol):
    """Threads share it, `capacity` of them at once."""

    @property
    def capacity(self) -> int: ...

    def attempt(self, assignment: Assignment) -> Attestation[Run]:
        """Make the attempt. All that the run names is in the result's blobs when this returns."""
        ...


class LocalExecutor:
    def __init__(self, identity: Identity, runtime: Runtime, gateway: Gateway, blobs: Blobs) -> None:
        self.capacity = runtime.jobs
        self._runtime = runtime
        self._identity = identity
        self._blobs = blobs
        self._runner = Runner(runtime, gateway, blobs)

    def attempt(self, assignment: Assignment) -> Attestation[Run]:
        facts = self._runner.execute(assignment.task)
        calls = facts.evidence.recording or facts.evidence.playback
        run = Run(
            signed_at=now(),
            plan=assignment.plan,
            slot=assignment.slot,
            attempt=assignment.attempt,
            ending=facts.ending,
            limit=facts.limit,
            milliseconds=facts.milliseconds,
            sandbox=self._runtime.sandbox(assignment.task.case.definition.platform).record,
            seal_probe_passed=facts.evidence.probe is not None,
            model_use=calls.use if calls else None,
            evidence=self._blobs.put(facts.evidence.to_bytes()),
        )
        return sign(run, self._identity)
