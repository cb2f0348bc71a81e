"""The witness's side of a model call: filter it, price it, send it on, log it, and only then let it end."""

import asyncio
import contextlib
from collections.abc import Container, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web

from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.tape import Call, Interruption, ModelApi, Usage
from ambit_replay.formats.witness import call_digest
from ambit_replay.gateway.dialects.requests import worst_usage
from ambit_replay.gateway.http import CandidateRequest, ResponseWriter
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.record.call import LiveCall
from ambit_replay.gateway.record.cost_limit import CostLimit
from ambit_replay.gateway.routes import RefusalError, Route, route_of
from ambit_replay.gateway.upstream.account import Upstream
from ambit_replay.gateway.upstream.faults import FaultError
from ambit_replay.gateway.upstream.provider import Provider, UpstreamRequest
from ambit_replay.gateway.upstream.queues import Wait
from ambit_replay.gateway.upstream.request_filter import models_named, screen
from ambit_replay.gateway.upstream.retry_policy import RetryPolicy
from ambit_replay.store.tapes import MAX_TAPE_CALLS
from ambit_replay.witness.protocol import UPDATE_SECONDS, CallEnd, CallHead, Fault, Update, frame
from ambit_replay.witness.starts import EndedCall, Start

# A runner's gateway keeps to half of this.
_MAX_OPEN_CALLS = 64
# The header by which `route_of` tells whose list of models is meant.
_MARKS: Mapping[ModelApi, str] = {"openai": "", "anthropic": "anthropic-version", "gemini": "x-goog-api-key"}


@dataclass(frozen=True)
class CallSettings:
    """The choices of the witness's operator. `max_cost` is for each runner, over the whole log."""

    upstreams: Mapping[ModelApi, Upstream]
    prices: Prices | None = None
    max_cost: float | None = None
    allowed_fields: Container[str] = ()


class Calls:
    """Passes every runner's calls to the witness's own providers."""

    def __init__(self, settings: CallSettings) -> None:
        self.settings = settings
        self._providers = {api: Provider(each, RetryPolicy()) for api, each in settings.upstreams.items()}

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.connection.close()

    async def serve(
        self, request: web.BaseRequest, start: Start, head: CallHead, body: bytes, cost_limit: CostLimit
    ) -> web.StreamResponse:
        """Make one call. It is read to its end even if the runner hangs up, so none goes uncounted."""
        route = route_of(head.target, [_MARKS[head.api]])
        if route is None or route.api not in start.said.apis or route.api not in self._providers:
            raise InputError("The witness does not serve that endpoint to this candidate.")
        if head.id in start.ended or head.id in start.open:
            raise VerificationError("The witness has served that call already, and keeps no copy of it.")
        if len(start.open) >= _MAX_OPEN_CALLS or len(start.ended) >= MAX_TAPE_CALLS:
            raise InputError(f"An attempt may make {MAX_TAPE_CALLS} calls, and {_MAX_OPEN_CALLS} at once.")
        incoming = CandidateRequest(route.method, head.target, dict(head.headers.items()), body.decode())
        call = _Call(LiveCall(incoming, ResponseWriter(request), Wait(), 0), start, head, cost_limit)
        if start.is_stopping:
            return await call.finish(None)
        task = start.open[head.id] = asyncio.create_task(
            call.make(route, self._providers[route.api], self.settings)
        )
        try:
            while (await asyncio.wait([task], timeout=UPDATE_SECONDS))[1]:
                await call.send([])
            number = call.log(route.api, urlsplit(self.settings.upstreams[route.api].base_url).hostname or "")
            del start.open[head.id]
            return await call.finish(number)
        finally:
            start.open.pop(head.id, None)
            task.cancel()
            call.live.upstream.close()


class _Call:
    """One call, and the sink that passes its stream to the runner."""

    def __init__(self, live: LiveCall, start: Start, head: CallHead, cost_limit: CostLimit) -> None:
        self.live = live
        self._start = start
        self._head = head
        self._cost_limit = cost_limit
        self._is_reserved = False
        self._overhead_cost = 0.0
        self._fault: FaultError | None = None

    async def make(self, route: Route, provider: Provider, settings: CallSettings) -> None:
        live = self.live
        try:
            request = self._admit(route, settings)
            await self._cost_limit.reserve(live.worst_cost)
            self._is_reserved = True
            self._start.note_sent(self._head.id, live.worst_cost)
            await live.upstream.forward(provider, request, self)
        except RefusalError as refusal:
            live.upstream.end_with("refused", refusal.status, "refused", str(refusal))
        except RecursionError:
            live.upstream.end_with("refused", 400, "refused", "The request is nested too deeply.")
        except FaultError as fault:
            spent = fault.cause == "max_cost"
            self._fail(FaultError("quota", "You have spent all that the witness allows.") if spent else fault)
        except Exception as error:  # noqa: BLE001 - the witness's own failure must not pass for the candidate's
            self._fail(FaultError("gateway", f"The witness met {type(error).__name__}."))

    async def open(self) -> None:
        self._start.has_streamed = True
        await self.send([])

    async def send(self, events: list[bytes], end: CallEnd | None = None) -> None:
        live = self.live
        update = Update(
            waited=live.wait.seconds,
            is_waiting=live.wait.ended is None and end is None,
            trouble=live.request.trouble if live.request else None,
            streamed=live.upstream.streamed,
            events=tuple(event.decode() for event in events),
            end=end,
        )
        if not live.writer.response.prepared:
            await live.writer.open()
        await live.writer.send([frame(update.model_dump_json().encode())])

    def log(self, api: ModelApi, provider: str) -> int | None:
        """Log the call's end, and return its place in the commitment if it has one."""
        line, summary = self.live.to_call(0, 0), self.live.upstream.summary
        reserved = charged = 0.0
        if self._is_reserved:
            reserved, charged = self.live.worst_cost, line.charged_cost or 0
            self._cost_limit.settle(reserved, charged)
        ended = EndedCall(
            line=_without_text(line),
            digest=call_digest(self._head.salt, line),
            api=api,
            provider=provider,
            ids=tuple(summary.ids) if summary else (),
            fault=self._fault.cause if self._fault else None,
        )
        self._start.note_end(self._head.id, ended, charged + self._overhead_cost - reserved)
        return len(self._start.digests) if line.attempts else None

    async def finish(self, number: int | None) -> web.StreamResponse:
        upstream, request, summary = self.live.upstream, self.live.request, self.live.upstream.summary
        end = CallEnd(
            number=number,
            outcome=upstream.outcome,
            status=upstream.status,
            text=upstream.text,
            cut=upstream.cut,
            answer_size=upstream.answer_size,
            answering_model=summary.model if summary else None,
            usage=summary.usage if summary else None,
            ids=tuple(summary.ids) if summary else (),
            attempts=request.attempts if request else 0,
            billable=bool(request and request.billable),
            usage_added=bool(request and request.usage_added),
            overheads=tuple(request.overheads) if request else (),
            unavailable=_described(upstream.unavailable),
            fault=_described(self._fault),
        )
        await self.send(upstream.pending_events, end)
        with contextlib.suppress(ConnectionError):
            if self.live.writer.response.prepared:
                await self.live.writer.response.write_eof()
        if upstream.streamed and upstream.outcome == "answered":
            await upstream.drain()
        return self.live.writer.response

    def _admit(self, route: Route, settings: CallSettings) -> UpstreamRequest:
        live, start = self.live, self._start
        if start.fault:
            # Otherwise a runner could keep a fault in hand, and use it only if the run went badly.
            raise FaultError(start.fault, "An earlier call of this attempt met this fault.")
        incoming, body = live.incoming, live.incoming.body.encode()
        fields = screen(route, incoming.body, incoming.headers, start.issued, settings.allowed_fields)
        models = models_named(route, fields)
        model = models[0] if models else None
        live.request = UpstreamRequest(
            route,
            model,
            body,
            fields,
            incoming.headers,
            run=start,
            proven=(route.api, model) in start.answered,
            wait=live.wait,
            on_overhead=self._charge_overhead,
        )
        worst = worst_usage(route, fields, len(body))
        if settings.prices:
            live.quote = settings.prices.quote(models if route.is_billed else [], worst)
        if settings.max_cost is not None and not (live.quote and live.quote.covers(worst)):
            detail = f"The witness has no price for the model {' or '.join(models)} in that tier."
            # A runner who has seen an answer must not be able to earn a fault, and with it another try.
            has_seen_answer = start.answered or start.has_streamed
            raise RefusalError(detail) if has_seen_answer else FaultError("unknown_cost", detail)
        return live.request

    def _charge_overhead(self, usage: Usage | None) -> None:
        if self.live.quote:
            cost = self.live.quote.at_most(usage)
            self._overhead_cost += cost
            self._cost_limit.charge(cost)
            self._cost_limit.check()

    def _fail(self, fault: FaultError) -> None:
        self._fault, sent = fault, self._is_reserved
        message = f"{Interruption(cause=fault.cause).explanation} {fault.detail}"
        self.live.upstream.end_with(
            "failed" if sent else "refused", 502 if sent else 400, fault.cause, message
        )


def _without_text(line: Call) -> Call:
    blank: dict[str, object] = {"target": "", "headers": {}, "request": "", "response": ""}
    if line.outcome != "answered":
        # A name that no provider answered to is only the candidate's text.
        blank |= {"requested_model": None, "answering_model": None}
    return line.model_copy(update=blank)


def _described(fault: FaultError | None) -> Fault | None:
    return Fault(cause=fault.cause, detail=fault.detail) if fault else None
