"""Sends one run's model calls through a witness, and keeps its tape equal to what the witness logs.

If the two ever differ, as when an answer is lost on the way, the run ends in a fault of the infrastructure.
"""

import asyncio
import contextlib
import itertools
import time

from ambit_replay.errors import AmbitReplayError, MachineError
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import Document
from ambit_replay.formats.witness import call_salt
from ambit_replay.gateway.dialects.responses import ResponseSummary
from ambit_replay.gateway.record.call import LiveCall
from ambit_replay.gateway.upstream.call import Outcome, UpstreamCall
from ambit_replay.gateway.upstream.connection import TRANSPORT_ERRORS
from ambit_replay.gateway.upstream.faults import FaultError
from ambit_replay.gateway.upstream.provider import UpstreamRequest
from ambit_replay.store.tapes import MAX_LINE_BYTES
from ambit_replay.trust.identity import Identity
from ambit_replay.witness import protocol
from ambit_replay.witness.connection import WitnessConnection


class WitnessForwarder:
    """The gateway's `Forwarder` for a witnessed run. Use it only on the gateway's loop."""

    def __init__(self, ticket: protocol.Ticket, tape_salt: str) -> None:
        self._start = ticket.start
        self._key = Identity.parse(ticket.key, "The attempt's key")
        self._salt = call_salt(tape_salt)
        self._connection = WitnessConnection(ticket.url, lambda: self._lost is not None)
        self._ids = itertools.count(1)
        self._open = 0
        # How many of the calls that the witness has committed to are on the tape.
        self._taped = 0
        self._lost: FaultError | None = None
        self._changed = asyncio.Event()

    async def forward(self, call: LiveCall, request: UpstreamRequest) -> None:
        call.upstream = remote = _RemoteCall(call, request)
        head = protocol.CallHead.model_validate(
            {
                "start": self._start,
                "id": next(self._ids),
                "salt": self._salt,
                "api": request.route.api,
                "target": call.incoming.target,
                "headers": request.headers,
                "body": digest_of(request.body),
            }
        )
        self._open += 1
        try:
            end = await self._connection.patiently(lambda: self._send(head, remote))
            if end.number:
                await self._take_turn(end.number)
        except (AmbitReplayError, ValueError) as error:
            raise self._lose(error) from None
        finally:
            self._open -= 1
            self._notify()
        remote.take_end(end)

    async def finish(self) -> None:
        if self._lost:
            raise self._lost
        data, headers = self._signed(protocol.StopHead(start=self._start))
        try:
            answer = await self._connection.ask(protocol.STOP_PATH, data, headers=headers)
            logged = protocol.Stopped.model_validate_json(answer).calls
        except (AmbitReplayError, ValueError) as error:
            raise self._lose(error) from None
        while self._open:
            await self._changed.wait()
        if self._lost or logged != self._taped:
            raise self._lose(MachineError("An answer was lost on its way from the witness."))

    async def close(self) -> None:
        await self._connection.close()

    async def _send(self, head: protocol.CallHead, remote: "_RemoteCall") -> protocol.CallEnd:
        """Send a call once. It may be sent again only while the candidate has had none of its answer."""
        data, headers = self._signed(head)
        remote.begin()
        try:
            async with self._connection.send(
                protocol.CALL_PATH, data, remote.body, headers=headers
            ) as response:
                while True:
                    frame = await protocol.read_frame(response.content, MAX_LINE_BYTES)
                    update = protocol.Update.model_validate_json(frame)
                    await remote.take(update)
                    if update.end:
                        # Reaching the response's end lets its connection serve another call.
                        with contextlib.suppress(*TRANSPORT_ERRORS):
                            await response.content.readany()
                        return update.end
        except TRANSPORT_ERRORS:
            if remote.streamed:
                raise MachineError("The witness broke off in the middle of an answer.") from None
            remote.wait_again()
            raise

    async def _take_turn(self, number: int) -> None:
        """Hold a call until those that ended before it at the witness have ended here."""
        while self._taped + 1 < number and not self._lost:
            await self._changed.wait()
        if self._taped + 1 != number:
            raise MachineError("An answer was lost on its way from the witness.")
        self._taped = number

    def _signed(self, head: Document) -> tuple[bytes, dict[str, str]]:
        data = head.model_dump_json().encode()
        return data, {protocol.SIGNATURE_HEADER: self._key.sign_bytes(data).hex()}

    def _lose(self, error: Exception) -> FaultError:
        detail = (
            error.message if isinstance(error, AmbitReplayError) else "The witness's answer is malformed."
        )
        self._lost = self._lost or FaultError("gateway", detail)
        self._notify()
        return self._lost

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class _RemoteCall(UpstreamCall):
    """The runner's copy of an `UpstreamCall` that a witness is making."""

    def __init__(self, call: LiveCall, request: UpstreamRequest) -> None:
        super().__init__()
        self.body = request.body
        self._writer = call.writer
        self._request = request
        self._sent_at = 0.0
        self._passed: list[str] = []
        self._pending: list[bytes] = []
        self._end: protocol.CallEnd | None = None
        self._summary: ResponseSummary | None = None

    @property
    def summary(self) -> ResponseSummary | None:
        return self._summary

    @property
    def text(self) -> str:
        return self._end.text if self._end else super().text or "".join(self._passed)

    @property
    def answer_size(self) -> int:
        return self._end.answer_size if self._end else 0

    @property
    def pending_events(self) -> list[bytes]:
        return self._pending if self._end else []

    def end_with(self, outcome: Outcome, status: int, code: str, message: str) -> None:
        """End in an error, unless the witness has already committed to how the call ended."""
        if self._end is None:
            super().end_with(outcome, status, code, message)

    def begin(self) -> None:
        self._request.wait.ended = self._sent_at = time.monotonic()

    def wait_again(self) -> None:
        """Stop the run's clock until the witness is back."""
        self._request.wait.ended, self._request.trouble = None, "outage"

    async def take(self, update: protocol.Update) -> None:
        request, events = self._request, [event.encode() for event in update.events]
        request.trouble = update.trouble or request.trouble
        request.wait.ended = (
            None if update.is_waiting else min(self._sent_at + update.waited, time.monotonic())
        )
        if update.streamed and not self.streamed:
            self.status, self.streamed = 200, True
            await self._writer.open()
        if update.end:
            self._pending = events
        else:
            self._passed += update.events
            await self._writer.send(events)

    def take_end(self, end: protocol.CallEnd) -> None:
        """Adopt the witness's account of the call. Raises `FaultError` if the witness met one."""
        request = self._request
        self._end, self.outcome, self.status, self.cut = end, end.outcome, end.status, end.cut
        self._summary = summary = ResponseSummary(request.route)
        summary.model, summary.usage, summary.ids = end.answering_model, end.usage, set(end.ids)
        request.attempts, request.billable, request.usage_added = end.attempts, end.billable, end.usage_added
        if end.unavailable:
            self.unavailable = FaultError(end.unavailable.cause, end.unavailable.detail)
        for usage in end.overheads:
            request.add_overhead(usage)
        if end.fault:
            raise FaultError(end.fault.cause, end.fault.detail)
