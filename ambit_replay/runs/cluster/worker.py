"""What runs on each node: it has its own home, cache and key, and is never sent a vault or a grant."""

import contextlib
import dataclasses
from dataclasses import dataclass

from ambit_replay.cases.candidates import open_candidate
from ambit_replay.cases.sealed import CaseReader
from ambit_replay.errors import AmbitReplayError
from ambit_replay.formats.budget import Budget
from ambit_replay.formats.custody import Seal
from ambit_replay.formats.document import Blob
from ambit_replay.formats.plan import PlannedCandidate, Slot
from ambit_replay.formats.sandbox import SandboxRecord
from ambit_replay.options import Options
from ambit_replay.runs.execution import Task
from ambit_replay.runs.executor import Assignment, LocalExecutor
from ambit_replay.runs.models import open_gateway
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees import CHUNK_BYTES
from ambit_replay.trust.attestation import authenticate
from ambit_replay.workbench import Workbench

TRANSFER_BYTES = 8 * CHUNK_BYTES


@dataclass(frozen=True)
class Terms:
    """The operator's choices that hold on every node. Credentials are each node's own."""

    platform: str
    options: Options
    prices: bytes | None


@dataclass(frozen=True)
class Introduction:
    signer: str
    sandbox: SandboxRecord


@dataclass(frozen=True)
class Order:
    plan: str
    slot: Slot
    attempt: int
    seal: bytes
    candidate: PlannedCandidate
    budget: Budget


@dataclass(frozen=True)
class Refusal:
    """One of our own errors, as a value: Ray would wrap it in a traceback."""

    message: str
    remedy: str


class Worker:
    """Ray calls it from several threads. Its blobs last as long as it does."""

    def __init__(self) -> None:
        self._resources = contextlib.ExitStack()

    def open(self, terms: Terms) -> Introduction | Refusal:
        try:
            return self._open(terms)
        except AmbitReplayError as error:
            return Refusal(error.message, error.remedy)

    def _open(self, terms: Terms) -> Introduction:
        self._bench = bench = self._resources.enter_context(Workbench(terms.options))
        self._blobs, self._incoming = Blobs(bench.new_folder()), bench.new_folder()
        if terms.prices is not None:
            prices = bench.new_folder() / "prices.toml"
            prices.write_bytes(terms.prices)
            bench.options = dataclasses.replace(bench.options, prices=prices)
        self._executor = LocalExecutor(bench, self._resources.enter_context(open_gateway(bench)), self._blobs)
        # Whoever can reach a cluster can run anything on it, so the driver's trust in an author is enough.
        self._reader = CaseReader(self._blobs, bench.verifier(unknown_signer=True))
        return Introduction(bench.identity().signer, bench.sandbox(terms.platform).record)

    def lacks(self, blobs: list[Blob]) -> list[Blob]:
        return [blob for blob in blobs if not self._blobs.has(blob.digest)]

    def receive(self, transfer: str, chunk: bytes, *, last: bool) -> None:
        """A blob is filed under the digest of what arrived, so a damaged one is just never found."""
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

    def attempt(self, order: Order) -> bytes | Refusal:
        """The signed run. What it names can then be fetched with `send`."""
        try:
            case = self._reader.read_task(authenticate(order.seal, "The case's seal", Seal))
            task = Task(case, open_candidate(order.candidate, self._blobs), order.budget)
            return self._executor.attempt(Assignment(order.plan, order.slot, order.attempt, task)).raw
        except AmbitReplayError as error:
            return Refusal(error.message, error.remedy)
        except OSError as error:
            return Refusal(str(error), "")

    def close(self) -> None:
        self._resources.close()
