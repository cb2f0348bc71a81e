"""What runs on each node: it has its own home, cache and key, and is never sent a vault or a grant."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING

from ambit_replay.cases.candidates import open_candidate
from ambit_replay.cases.verify import CaseReader
from ambit_replay.context import CommandContext
from ambit_replay.errors import AmbitReplayError, MachineError
from ambit_replay.formats.budget import Budget
from ambit_replay.formats.custody import Seal
from ambit_replay.formats.document import Blob
from ambit_replay.formats.evidence import Evidence
from ambit_replay.formats.plan import PlannedCandidate, Slot
from ambit_replay.formats.sandbox import SandboxRecord
from ambit_replay.formats.tape import ModelApi, ModelBudget
from ambit_replay.options import Options
from ambit_replay.runs.candidate_runner import RunRequest
from ambit_replay.runs.executor import AttemptRequest, LocalExecutor
from ambit_replay.runs.model_access import open_gateway
from ambit_replay.runtime import JobInterrupted
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.entries import CHUNK_BYTES
from ambit_replay.trust.attestation import Attestation

if TYPE_CHECKING:
    from ambit_replay.witness.protocol import Ticket

TRANSFER_BYTES = 8 * CHUNK_BYTES


@dataclass(frozen=True)
class WorkerSettings:
    """The operator's choices that hold on every node. Credentials are each node's own."""

    version: str
    platform: str
    options: Options
    prices: bytes | None
    models: tuple[ModelApi, ...]
    model_budgets: tuple[ModelBudget, ...]
    witnessed: bool = False


@dataclass(frozen=True)
class WorkerInfo:
    """What a worker says about itself when it starts."""

    signer: str
    sandbox: SandboxRecord


@dataclass(frozen=True)
class RemoteAttempt:
    """An attempt as it is sent to a worker.

    `seal` is as the driver read it, since a worker may not have the roots that vouch for its author.
    """

    plan: str
    slot: Slot
    attempt: int
    seal: Attestation[Seal]
    candidate: PlannedCandidate
    budget: Budget
    restarts: int
    ticket: "Ticket | None" = None


@dataclass(frozen=True)
class WorkerError:
    """One of our own errors, as a value: Ray would wrap it in a traceback."""

    message: str
    remedy: str


@dataclass(frozen=True)
class NotStarted:
    """Why a candidate could not start on this worker. It may on another."""

    cause: str


def own_version() -> str:
    return metadata.version("ambit-replay")


class Worker:
    """Makes attempts on one node.

    Ray calls it from several threads. Its blobs last as long as it does.
    """

    def __init__(self) -> None:
        self._resources = contextlib.ExitStack()
        self._context: CommandContext | None = None
        self._attempts = 0
        self._attempt_ended = threading.Condition()

    def open(self, settings: WorkerSettings) -> WorkerInfo | WorkerError:
        try:
            return self._open(settings)
        except AmbitReplayError as error:
            return WorkerError(error.message, error.remedy)

    def _open(self, settings: WorkerSettings) -> WorkerInfo:
        if settings.version != own_version():
            raise MachineError(f"It has ambit-replay {own_version()}.", f"Install {settings.version} there.")
        self._context = context = self._resources.enter_context(CommandContext(settings.options))
        self._blobs, self._incoming = Blobs(context.home.new_folder()), context.home.new_folder()
        if settings.prices is not None:
            prices = context.home.new_folder() / "prices.toml"
            prices.write_bytes(settings.prices)
            context.runtime.options = dataclasses.replace(context.runtime.options, prices=prices)
        gateway = self._resources.enter_context(open_gateway(context.runtime))
        for budget in settings.model_budgets:
            gateway.check(settings.models, budget, witnessed=settings.witnessed)
        self._executor = LocalExecutor(context.keyring.identity(), context.runtime, gateway, self._blobs)
        self._reader = CaseReader(self._blobs, context.keyring.verifier(unknown_signer=True))
        return WorkerInfo(
            context.keyring.identity().signer, context.runtime.sandbox(settings.platform).record
        )

    def lacks(self, blobs: list[Blob]) -> list[Blob]:
        return [blob for blob in blobs if not self._blobs.has(blob.digest)]

    def receive(self, transfer: str, chunk: bytes, *, last: bool) -> None:
        """Receive one chunk of a blob.

        A blob is filed under the digest of what arrived, so a damaged one is just never found.
        """
        with (self._incoming / transfer).open("ab+") as file:
            file.write(chunk)
            if last:
                file.seek(0)
                self._blobs.put_chunks(iter(lambda: file.read(CHUNK_BYTES), b""))
                (self._incoming / transfer).unlink()

    def send(self, blob: Blob, offset: int) -> bytes:
        with self._blobs.path(blob.digest).open("rb") as file:
            file.seek(offset)
            return file.read(TRANSFER_BYTES)

    def attempt(self, remote_attempt: RemoteAttempt) -> bytes | NotStarted | WorkerError:
        """Make an attempt, and return the signed run. What it names can then be fetched with `send`."""
        try:
            with self._counted():
                return self._attempt(remote_attempt)
        except AmbitReplayError as error:
            return WorkerError(error.message, error.remedy)
        except OSError as error:
            return WorkerError(str(error), "")
        except JobInterrupted:
            return WorkerError("It was told to stop.", "")

    def _attempt(self, remote_attempt: RemoteAttempt) -> bytes | NotStarted:
        case, candidate = (
            self._reader.read_task(remote_attempt.seal),
            open_candidate(remote_attempt.candidate, self._blobs),
        )
        task = RunRequest(case, candidate, remote_attempt.budget, ticket=remote_attempt.ticket)
        run = self._executor.attempt(
            AttemptRequest(
                remote_attempt.plan,
                remote_attempt.slot,
                remote_attempt.attempt,
                task,
                remote_attempt.restarts,
            )
        )
        if run.predicate.ending != "not-started":
            return run.raw
        piece = "The run's evidence"
        evidence = Evidence.from_bytes(self._blobs.read(run.predicate.evidence.digest, piece), piece)
        return NotStarted(evidence.fault or "")

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        with self._attempt_ended:
            self._attempts += 1
        try:
            yield
        finally:
            with self._attempt_ended:
                self._attempts -= 1
                self._attempt_ended.notify_all()

    def close(self) -> None:
        """Stop the worker and remove its files.

        Runs under way are ended first, or they would write into folders that are being removed.
        """
        if self._context:
            self._context.runtime.interrupt()
        with self._attempt_ended:
            self._attempt_ended.wait_for(lambda: not self._attempts)
        self._resources.close()
