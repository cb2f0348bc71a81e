"""Carries a provider's answer to the caller, with the operator's key taken out."""

from typing import Any, Protocol

from ambit_replay.gateway.dialects.json_access import loose_json
from ambit_replay.gateway.dialects.responses import ResponseSummary
from ambit_replay.gateway.dialects.sse import EventSplitter, event_data, is_usage_only
from ambit_replay.gateway.routes import MAX_RESPONSE_BYTES
from ambit_replay.gateway.upstream.connection import TRANSPORT_ERRORS, Answer, Connection, OversizedError
from ambit_replay.gateway.upstream.faults import FaultError, diagnose, status_of_error
from ambit_replay.gateway.upstream.provider import UpstreamRequest
from ambit_replay.gateway.upstream.redaction import OPENING


class EventSink(Protocol):
    """Where the events of a stream go."""

    async def open(self) -> None: ...

    async def send(self, events: list[bytes]) -> None: ...


class StreamRelay:
    """Passes a provider's stream to the caller.

    `kept` is the response so far. `pending` are events that the caller has yet to be sent.
    """

    def __init__(self, connection: Connection, request: UpstreamRequest, answer: Answer) -> None:
        self.summary = ResponseSummary(request.route)
        self.kept = bytearray()
        self.pending: list[bytes] = []
        self.text_size = 0
        self._connection = connection
        self._request = request
        self._answer = answer
        self._size = 0
        self._tail = ""
        self._held: list[tuple[bytes, Any]] = []

    def read_plain(self) -> None:
        redactor = self._connection.redactor
        text = redactor.answer(self._answer.opening).decode(errors="replace")
        self.summary.read_body(loose_json(text))
        self.kept += redactor.error(text.encode()) if self.summary.error else text.encode()
        self.text_size = len(text)

    async def pass_stream(self, sink: EventSink) -> None:
        """Send events on as they come, but leave the last pending, so that the call can be recorded first."""
        splitter = EventSplitter()
        while chunk := await self._read():
            for event in splitter.feed(chunk):
                self._take(event)
                if self.summary.ended:
                    return self._blame()
            # Gemini's stream has no closing event, so its last is the one that gives a finish reason.
            if not (self.summary.may_end and self._request.route.dialect == "gemini"):
                await sink.send(self.pending)
                self.pending = []
        if event_data(bytes(splitter.rest)) is not None:
            self._take(bytes(splitter.rest))
        if not (self.summary.ended or self.summary.may_end):
            raise FaultError("outage", "The stream ended before the answer did.")
        self._release()
        return self._blame()

    async def _read(self) -> bytes:
        opening = b"" if self._size else self._answer.opening
        try:
            chunk = opening or await self._connection.read(self._answer.response)
        except TRANSPORT_ERRORS as error:
            raise FaultError("outage", f"The response broke off ({type(error).__name__}).") from None
        self._size += len(chunk)
        if self._size > MAX_RESPONSE_BYTES:
            raise OversizedError
        return chunk

    def _take(self, event: bytes) -> None:
        redactor = self._connection.redactor
        event = redactor.answer(event).decode(errors="replace").encode()
        data = event_data(event)
        added = self.summary.read_event(data)
        self.text_size += len(added)
        if redactor.is_spelt_by(self._tail + added):
            raise FaultError("outage", "The provider began to spell out the operator's key.")
        self._tail = (self._tail + added)[-OPENING:]
        self._held.append((redactor.error(event) if self.summary.error else event, data))
        if self.summary.ended or not redactor.may_be_begun_by(self._tail):
            self._release()

    def _release(self) -> None:
        for event, data in self._held:
            self.kept += event
            if not (self._request.usage_added and is_usage_only(data)):
                self.pending.append(event)
        self._held = []

    def _blame(self) -> None:
        error = self.summary.error
        if error and (cause := diagnose(status_of_error(error), error, {}).cause):
            detail = "The provider's answer ended in an error."
            raise FaultError("quota" if cause == "quota" else "outage", detail)
