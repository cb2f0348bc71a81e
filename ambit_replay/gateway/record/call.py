"""One live call, from its arrival to its line on the tape."""

import contextlib
import time

from aiohttp import web

from ambit_replay.formats.tape import Call, Usage
from ambit_replay.gateway.http import CandidateRequest, ResponseWriter, plain_response
from ambit_replay.gateway.prices import Quote
from ambit_replay.gateway.upstream.call import UpstreamCall
from ambit_replay.gateway.upstream.provider import UpstreamRequest
from ambit_replay.gateway.upstream.queues import Wait

_BYTES_PER_TOKEN = 4
_NOTHING = Usage(input=0, output=0)


class LiveCall:
    """One model call in progress.

    `request` and `quote` are set once the call has passed the filter and been priced.
    """

    def __init__(self, incoming: CandidateRequest, writer: ResponseWriter, wait: Wait, after: int) -> None:
        self.incoming = incoming
        self.writer = writer
        self.wait = wait
        self.upstream = UpstreamCall()
        self.request: UpstreamRequest | None = None
        self.quote: Quote | None = None
        self._after = after

    @property
    def worst_cost(self) -> float:
        return self.quote.at_most(None) if self.quote else 0

    @property
    def usage(self) -> Usage | None:
        """What the answer used, or None if that is unknown."""
        if not (self.request and self.request.billable and self.request.route.is_billed):
            return _NOTHING
        return self.upstream.summary.usage if self.upstream.summary else None

    @property
    def has_unbounded_cost(self) -> bool:
        """Whether it was answered at a cost that nothing in hand can bound."""
        if self.upstream.outcome != "answered" or not (self.request and self.quote):
            return False
        # An embedding has no output, so the size of its request bounds it.
        return not self.quote.covers(self.usage) if self.usage else self.request.route.generates

    def to_call(self, number: int, began: int) -> Call:
        """Write the call as it stands. `began` is when it arrived, in the tape's milliseconds."""
        request, upstream, usage, quote = self.request, self.upstream, self.usage, self.quote
        answering_model = upstream.summary.model if upstream.summary else None
        size = len(self.incoming.body) + (upstream.answer_size if request and request.route.generates else 0)
        return Call(
            number=number,
            after=self._after,
            began=began,
            milliseconds=round((time.monotonic() - self.wait.began) * 1000),
            method=self.incoming.method,
            target=self.incoming.target,
            headers=dict(self.incoming.headers),
            request=self.incoming.body,
            outcome=upstream.outcome,
            status=upstream.status,
            streamed=upstream.streamed,
            response=upstream.text,
            usage_hidden=bool(request and request.usage_added),
            cut=upstream.cut,
            hung_up_after=self.writer.sent if self.writer.has_hung_up else None,
            attempts=request.attempts if request else 0,
            waited=round(self.wait.seconds * 1000),
            requested_model=request.model if request else None,
            answering_model=answering_model,
            usage=usage,
            cost=quote.total([usage, *request.overheads], answering_model) if quote and request else None,
            charged_tokens=usage.input + usage.output if usage else size // _BYTES_PER_TOKEN,
            charged_cost=quote.at_most(usage, answering_model) if quote else None,
        )

    async def respond(self) -> web.StreamResponse:
        """Send the candidate what it has not been sent yet."""
        upstream = self.upstream
        if not upstream.streamed:
            return plain_response(upstream.status or 502, upstream.text)
        await self.writer.send(upstream.pending_events)
        if upstream.cut:
            self.writer.cut()
        else:
            with contextlib.suppress(ConnectionError):
                await self.writer.response.write_eof()
            await upstream.drain()
        return self.writer.response
