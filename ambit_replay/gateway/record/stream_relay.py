"""Carries one good response from the provider to the candidate."""

from typing import Any

import aiohttp

from ambit_replay.gateway.dialects.json_access import loose_json
from ambit_replay.gateway.dialects.responses import ResponseSummary
from ambit_replay.gateway.dialects.sse import EventSplitter, event_data, is_usage_only
from ambit_replay.gateway.http import ResponseWriter
from ambit_replay.gateway.record.faults import FaultError, cause_of_error
from ambit_replay.gateway.record.provider import Provider
from ambit_replay.gateway.record.redaction import OPENING
from ambit_replay.gateway.routes import MAX_RESPONSE_BYTES


class OversizedError(FaultError):
    def __init__(self) -> None:
        super().__init__("outage", f"The response is larger than {MAX_RESPONSE_BYTES} bytes.")


class StreamRelay:
    """`taped` is what goes on the tape. `pending` are events that the candidate has yet to be sent."""

    def __init__(
        self, provider: Provider, reading: ResponseSummary, opening: bytes, hide_usage: bool
    ) -> None:
        self.taped = bytearray()
        self.pending: list[bytes] = []
        self.text_size = 0
        self._provider = provider
        self._reading = reading
        self._opening = opening
        self._hide_usage = hide_usage
        self._size = 0
        self._tail = ""
        self._held: list[tuple[bytes, Any]] = []

    async def read_plain(self, response: aiohttp.ClientResponse) -> None:
        data = bytearray()
        while chunk := await self._read(response):
            data += chunk
        redactor = self._provider.redactor
        text = redactor.answer(bytes(data)).decode(errors="replace")
        body = loose_json(text)
        if not isinstance(body, dict):
            raise FaultError("outage", "The provider's answer is not a JSON object.")
        self._reading.read_body(body)
        self.taped += redactor.error(text.encode()) if self._reading.error else text.encode()
        self.text_size = len(text)
        self._blame()

    async def pass_stream(self, response: aiohttp.ClientResponse, writer: ResponseWriter) -> None:
        """Leaves the last events pending, so that the call is on the tape before the candidate acts on it."""
        splitter = EventSplitter()
        while chunk := await self._read(response):
            for event in splitter.feed(chunk):
                self._take(event)
                if self._reading.ended:
                    return self._blame()
            await writer.send(self.pending)
            self.pending = []
        if event_data(bytes(splitter.rest)) is not None:
            self._take(bytes(splitter.rest))
        if not (self._reading.ended or self._reading.may_end):
            raise FaultError("outage", "The stream ended before the answer did.")
        self._release()
        return self._blame()

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        chunk = self._opening or await self._provider.read(response)
        self._opening = b""
        self._size += len(chunk)
        if self._size > MAX_RESPONSE_BYTES:
            raise OversizedError
        return chunk

    def _take(self, event: bytes) -> None:
        redactor = self._provider.redactor
        event = redactor.answer(event).decode(errors="replace").encode()
        data = event_data(event)
        added = self._reading.read_event(data)
        self.text_size += len(added)
        if redactor.is_spelt_by(self._tail + added):
            raise FaultError("outage", "The provider began to spell out the operator's key.")
        self._tail = (self._tail + added)[-OPENING:]
        self._held.append((redactor.error(event) if self._reading.error else event, data))
        if self._reading.ended or not redactor.may_be_begun_by(self._tail):
            self._release()

    def _release(self) -> None:
        for event, data in self._held:
            self.taped += event
            if not (self._hide_usage and is_usage_only(data)):
                self.pending.append(event)
        self._held = []

    def _blame(self) -> None:
        if self._reading.error and (cause := cause_of_error(self._reading.error)):
            raise FaultError(cause, "The provider's answer ended in an error.")
