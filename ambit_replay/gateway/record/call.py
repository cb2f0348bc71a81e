"""One live call, from its arrival to its line on the tape."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable
from typing import Any, Literal

import aiohttp
from aiohttp import web

from ambit_replay.formats.tape import Call, Usage
from ambit_replay.formats.usage import worst_usage
from ambit_replay.gateway.dialects.json_access import loose_json, member, string
from ambit_replay.gateway.dialects.responses import ResponseSummary
from ambit_replay.gateway.http import CandidateRequest, ResponseWriter, plain_response
from ambit_replay.gateway.prices import Price
from ambit_replay.gateway.record.faults import FaultError
from ambit_replay.gateway.record.provider import (
    PROBE_PROMPT,
    PROBE_TOKENS,
    TRANSPORT_ERRORS,
    Provider,
    UpstreamRefusal,
    UpstreamRequest,
)
from ambit_replay.gateway.record.stream_relay import OversizedError, StreamRelay
from ambit_replay.gateway.routes import Route, error_body

_BYTES_PER_TOKEN = 4
_NOTHING = Usage(input=0, output=0)
_PROBE = Usage(input=len(PROBE_PROMPT), output=PROBE_TOKENS)

Outcome = Literal["answered", "rejected", "refused", "failed", "unfinished"]


class LiveCall:
    def __init__(self, writer: ResponseWriter, incoming: CandidateRequest, after: int) -> None:
        self.incoming = incoming
        self.outcome: Outcome = "unfinished"
        self.outgoing: UpstreamRequest | None = None
        self.price: Price | None = None
        self.began = time.monotonic()
        self._after = after
        self._writer = writer
        self._status: int | None = None
        self._error: str | None = None
        self._streamed = self._cut = self._hide_usage = self._asks_for_bulk = False
        self._worst = _NOTHING
        self._reading: ResponseSummary | None = None
        self._relay: StreamRelay | None = None
        self._upstream: aiohttp.ClientResponse | None = None

    @property
    def worst_cost(self) -> float:
        return self.price.of(self._worst) if self.price else 0

    @property
    def has_response(self) -> bool:
        return self._status is not None

    def prepare(self, route: Route, body: dict[str, Any], proven: bool) -> None:
        data = self.incoming.body.encode()
        if route.generates:
            self._worst = worst_usage(body, len(data))
        self._asks_for_bulk = body.get("n") not in (None, 1) or bool(body.get("top_logprobs"))
        options = body.get("stream_options")
        if route.dialect == "chat" and body.get("stream") and member(options, "include_usage") is not True:
            # A chat stream has no count of tokens unless one is asked for.
            options = (options if isinstance(options, dict) else {}) | {"include_usage": True}
            data = json.dumps(body | {"stream_options": options}).encode()
            self._hide_usage = True
        self.outgoing = UpstreamRequest(route, body["model"], data, self.incoming.headers, proven)

    async def forward(self, provider: Provider, issued: set[str]) -> None:
        assert self.outgoing is not None
        result = await provider.send(self.outgoing)
        if isinstance(result, UpstreamRefusal):
            self.outcome, self._status, self._error = "rejected", result.status, result.text
            if result.cause:
                self.outcome = "failed"
                raise FaultError(result.cause, f"Status {result.status}: {_excerpt(result.text)}")
            return
        self._upstream = result
        self._reading = ResponseSummary(self.outgoing.route)
        self._reading.ids = issued
        self._relay = StreamRelay(provider, self._reading, self.outgoing.opening, self._hide_usage)
        try:
            if result.content_type == "text/event-stream":
                self._status, self._streamed = 200, True
                await self._writer.open()
                await self._relay.pass_stream(result, self._writer)
            else:
                await self._relay.read_plain(result)
        except OversizedError as error:
            if not self._asks_for_bulk:
                raise
            self.end_with("rejected", 413, "response_too_large", error.detail)
        else:
            self.outcome, self._status = "rejected" if self._reading.error else "answered", 200

    def end_with(self, outcome: Outcome, status: int, code: str, message: str) -> None:
        """End in an error of the gateway's own, unless the provider has already given one."""
        self.outcome = outcome
        if self._reading and self._reading.error:
            self._status = 200
        elif self._streamed:
            self._cut = True
        elif self._error is None:
            self._status, self._error = status, error_body(code, message)

    def to_call(self, number: int, on_tape: Callable[[float], int]) -> Call:
        """`on_tape` turns a `time.monotonic` into the tape's time."""
        outgoing, price = self.outgoing, self.price
        usage = self._reading.usage if self._reading else None
        if not (outgoing and outgoing.billable and outgoing.route.generates):
            usage = _NOTHING
        size = len(self.incoming.body) + (self._relay.text_size if self._relay else 0)
        probes = outgoing.probes if outgoing else 0
        sendings = tuple((on_tape(moment), sent) for moment, sent in self._writer.sendings)
        return Call(
            number=number,
            after=self._after,
            began=on_tape(self.began),
            milliseconds=round((time.monotonic() - self.began) * 1000),
            method=self.incoming.method,
            target=self.incoming.target,
            headers=dict(self.incoming.headers),
            request=self.incoming.body,
            outcome=self.outcome,
            status=self._status,
            streamed=self._streamed,
            response=self._text(),
            usage_hidden=self._hide_usage,
            cut=self._cut,
            hung_up_after=self._writer.sent if self._writer.has_hung_up else None,
            sendings=sendings if self._streamed else None,
            attempts=outgoing.attempts if outgoing else 0,
            requested_model=outgoing.model if outgoing else None,
            answering_model=self._reading.model if self._reading else None,
            usage=usage,
            cost=price.of(usage) if price and usage else None,
            charged_tokens=usage.input + usage.output if usage else size // _BYTES_PER_TOKEN,
            charged_cost=price.of(usage or self._worst) + probes * price.of(_PROBE) if price else None,
        )

    def as_held(self, call: Call) -> Call:
        return call.model_copy(update={"held_after": self._writer.sent})

    async def respond(self) -> web.StreamResponse:
        if not (self._streamed and self._relay):
            return plain_response(self._status or 502, self._text())
        await self._writer.send(self._relay.pending)
        if self._cut:
            self._writer.cut()
        elif self._upstream:
            # Reading to the end lets the connection serve the next call.
            with contextlib.suppress(TimeoutError, *TRANSPORT_ERRORS):
                await self._writer.response.write_eof()
                await asyncio.wait_for(self._upstream.content.readany(), 0.05)
        return self._writer.response

    def close(self) -> None:
        if self._upstream:
            self._upstream.release()

    def _text(self) -> str:
        if self._error is not None:
            return self._error
        return self._relay.taped.decode(errors="replace") if self._relay else ""


def _excerpt(text: str) -> str:
    body = loose_json(text)
    message = string(member(body, "error", "message")) or text
    return "".join(character if character.isprintable() else " " for character in message[:300])
