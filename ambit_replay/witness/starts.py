"""One start of one attempt, as the witness knows it: its key, its calls, and whether it has stopped."""

import asyncio
import secrets
from typing import Literal

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import Digest
from ambit_replay.formats.document import Document
from ambit_replay.formats.tape import Call, Cause, ModelApi
from ambit_replay.formats.usage import UsageMeter
from ambit_replay.trust.keys import PublicKey, decode_public_key
from ambit_replay.witness.log import Entry, Log
from ambit_replay.witness.protocol import StartRequest

_CANCEL_SECONDS = 0.001


class StartEntry(StartRequest):
    kind: Literal["start"] = "start"
    apis: tuple[ModelApi, ...]
    # Names the process of the witness that logged it.
    process: str


class EndedCall(Document):
    """What the witness keeps of a finished call.

    `line` is the call with all its text left out, and `digest` is the salted commitment to the whole.
    """

    line: Call
    digest: Digest
    api: ModelApi
    provider: str
    ids: tuple[str, ...]
    fault: Cause | None = None


class Start:
    """One start of one attempt, and its calls.

    All but `open` and `has_streamed` follows from the log, so a restarted witness carries on where it was.
    """

    def __init__(self, entry: Entry, log: Log) -> None:
        self.head, self.runner = entry.head, entry.runner
        self.said = StartEntry.model_validate_json(entry.body)
        self.open: dict[int, asyncio.Task[None]] = {}
        self.ended: set[int] = set()
        self.digests: list[str] = []
        self.meter = UsageMeter()
        self.providers: dict[ModelApi, str] = {}
        # The ids that a provider has given it, and the models that have answered it.
        self.issued: set[str] = set()
        self.answered: set[tuple[ModelApi, str | None]] = set()
        # The runner reads a stream before its call has ended and is in `answered`.
        self.has_streamed = False
        self.fault: Cause | None = None
        self.is_stopping = False
        self.is_stopped = False
        self._log = log
        # The calls that were sent, less those that the provider turned down.
        self._sent: set[int] = set()
        for call, event, body in log.calls_of(entry.head.size):
            if event == "sent":
                self._sent.add(call)
            elif event == "ended":
                self._count(call, EndedCall.model_validate_json(body))
            else:
                self._count_stop(body.decode())

    @property
    def called(self) -> bool:
        """Whether the runner may have seen any answer."""
        return bool(self._sent)

    def note_sent(self, call: int, worst_cost: float) -> None:
        """Log a call before it leaves. If its end is never logged, it has cost the worst case."""
        self._log.add_call(self.head.size, call, "sent", self.runner, worst_cost, b"")
        self._sent.add(call)

    def note_end(self, call: int, ended: EndedCall, more_cost: float) -> None:
        body = ended.model_dump_json(exclude_none=True).encode()
        self._log.add_call(self.head.size, call, "ended", self.runner, more_cost, body)
        self._count(call, ended)

    async def stop(self, process: str) -> None:
        """End the open calls, and serve no more."""
        self.is_stopping = True
        while self.open:
            for task in self.open.values():
                task.cancel()
            await asyncio.sleep(_CANCEL_SECONDS)
        if not self.is_stopped:
            self._log.add_call(self.head.size, 0, "stopped", self.runner, 0, process.encode())
            self._count_stop(process)

    def _count(self, call: int, ended: EndedCall) -> None:
        self.ended.add(call)
        if ended.line.outcome == "rejected" and not ended.line.streamed:
            self._sent.discard(call)
        self.fault = self.fault or ended.fault
        self.issued.update(ended.ids)
        self.meter.add(ended.line)
        if ended.line.attempts:
            self.digests.append(ended.digest)
            self.providers[ended.api] = ended.provider
        if ended.line.outcome == "answered" and ended.line.requested_model:
            self.answered.add((ended.api, ended.line.requested_model))

    def _count_stop(self, process: str) -> None:
        self.is_stopping = self.is_stopped = True
        if process != self.said.process:
            self.fault = self.fault or "gateway"


class Starts:
    """Finds starts in the log, and keeps in memory those that have not stopped."""

    def __init__(self, log: Log) -> None:
        self.process = secrets.token_hex(8)
        self._log = log
        self._running: dict[int, Start] = {}

    def key_of(self, position: int) -> PublicKey:
        """Find a start's key without reading its calls, which a stranger must not be able to ask for."""
        start = self._running.get(position)
        said = start.said if start else StartEntry.model_validate_json(self._entry(position).body)
        return decode_public_key(said.key)

    def find(self, position: int) -> Start:
        if start := self._running.get(position):
            return start
        start = Start(self._entry(position), self._log)
        if not start.is_stopped:
            self._running[position] = start
        return start

    async def stop(self, position: int) -> Start:
        start = self.find(position)
        await start.stop(self.process)
        self._running.pop(position, None)
        return start

    def _entry(self, position: int) -> Entry:
        entry = self._log.entry(position)
        if entry is None or entry.kind != "start":
            raise VerificationError("The witness knows of no such attempt.")
        return entry
