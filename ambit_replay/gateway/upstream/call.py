"""One call to a provider, from the filtered request to the response that the caller is owed."""

import asyncio
import contextlib
from typing import Literal

from ambit_replay.gateway.dialects.requests import asks_for_bulk
from ambit_replay.gateway.dialects.responses import ResponseSummary
from ambit_replay.gateway.routes import error_body
from ambit_replay.gateway.upstream.connection import TRANSPORT_ERRORS, Answer, OversizedError, Rejection
from ambit_replay.gateway.upstream.faults import FaultError
from ambit_replay.gateway.upstream.provider import Provider, UpstreamRequest
from ambit_replay.gateway.upstream.stream_relay import EventSink, StreamRelay

Outcome = Literal["answered", "rejected", "refused", "failed", "unfinished"]

_DRAIN_SECONDS = 0.05


class UpstreamCall:
    """One call to a provider.

    Call `forward`, or `end_with` if that raises or is never reached. Record the call, and then `close`.
    """

    def __init__(self) -> None:
        self.outcome: Outcome = "unfinished"
        self.status: int | None = None
        self.streamed = False
        # The stream must be broken off, so that the caller cannot take it for whole.
        self.cut = False
        # The provider has no such model or endpoint. The caller is told so, and may turn to another.
        self.unavailable: FaultError | None = None
        self._error: str | None = None
        self._answer: Answer | None = None
        self._relay: StreamRelay | None = None

    @property
    def summary(self) -> ResponseSummary | None:
        return self._relay.summary if self._relay else None

    @property
    def text(self) -> str:
        """The response so far, with no credential in it."""
        if self._error is not None:
            return self._error
        return self._relay.kept.decode(errors="replace") if self._relay else ""

    @property
    def answer_size(self) -> int:
        return self._relay.text_size if self._relay else 0

    @property
    def pending_events(self) -> list[bytes]:
        """The end of a stream, which `forward` leaves unsent."""
        return self._relay.pending if self._relay else []

    async def forward(self, provider: Provider, request: UpstreamRequest, sink: EventSink) -> None:
        """Make the call, passing a stream to `sink`. Raises `FaultError` if the provider is at fault."""
        try:
            result = await provider.send(request)
            if isinstance(result, Rejection):
                return self._reject(result, request)
            self._answer, self._relay = result, StreamRelay(provider.connection, request, result)
            if result.is_stream:
                self.status, self.streamed = 200, True
                await sink.open()
                await self._relay.pass_stream(sink)
            else:
                self._relay.read_plain()
            self.outcome, self.status = "rejected" if self._relay.summary.error else "answered", 200
        except OversizedError as error:
            if not asks_for_bulk(request.route, request.fields):
                raise
            self.end_with("rejected", 413, "response_too_large", error.detail)
        finally:
            provider.finish(request)

    def end_with(self, outcome: Outcome, status: int, code: str, message: str) -> None:
        """End in an error of the gateway's own, unless the provider has already given one."""
        self.outcome = outcome
        if self.summary and self.summary.error:
            self.status = 200
        elif self.streamed:
            self.cut = True
        elif self._error is None:
            self.status, self._error = status, error_body(code, message)

    async def drain(self) -> None:
        """Read what follows a stream's last event, so that the connection can serve another call."""
        if self._answer:
            with contextlib.suppress(*TRANSPORT_ERRORS):
                await asyncio.wait_for(self._answer.response.content.readany(), _DRAIN_SECONDS)

    def close(self) -> None:
        if self._answer:
            self._answer.response.release()

    def _reject(self, rejection: Rejection, request: UpstreamRequest) -> None:
        self.outcome, self.status, self._error = "rejected", rejection.status, rejection.text
        cause = rejection.diagnosis.cause
        if cause is None:
            return
        fault = FaultError(cause, rejection.summary)
        # A key may be allowed to call models and not to list them.
        if rejection.diagnosis.is_local or (cause, request.route.purpose) == ("bad_key", "list"):
            self.unavailable = fault
        else:
            raise fault
