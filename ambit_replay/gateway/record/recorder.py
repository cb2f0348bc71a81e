"""Serves one live run: admits each call, sends it on, tapes it, and ends the run when it must."""

import asyncio
import threading
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass

from aiohttp import web

from ambit_replay.formats.tape import Interruption, ModelApi, ModelBudget, RunEnding, TapeEnd
from ambit_replay.formats.usage import UsageMeter
from ambit_replay.gateway.http import Handlers, ResponseWriter, ended_response, receive
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.record.call import LiveCall
from ambit_replay.gateway.record.cost_limit import CostLimit
from ambit_replay.gateway.record.faults import FaultError
from ambit_replay.gateway.record.provider import Provider
from ambit_replay.gateway.record.rate_limits import RateLimits
from ambit_replay.gateway.record.request_filter import RefusalError, screen
from ambit_replay.gateway.routes import ROUTES, Route
from ambit_replay.store.tapes import TapeWriter


@dataclass(frozen=True)
class RecordingSettings:
    """What the operator has set for every run of a plan."""

    cost_limit: CostLimit
    prices: Prices | None
    rate_limits: RateLimits
    allowed_fields: Container[str]


class Recorder:
    def __init__(
        self,
        terms: RecordingSettings,
        providers: Mapping[ModelApi, Provider],
        budget: ModelBudget,
        writer: TapeWriter,
        stop: threading.Event,
        handlers: Handlers,
    ) -> None:
        self.meter = UsageMeter()
        self.fault: FaultError | None = None
        self._terms = terms
        self._providers = providers
        self._budget = budget
        self._writer = writer
        self._stop = stop
        self._limits_cost = budget.model_cost is not None or terms.cost_limit.max_cost is not None
        self._began = time.monotonic()
        self._handlers = handlers
        self._slots = asyncio.Semaphore(terms.rate_limits.parallel_calls_per_run)
        self._in_flight: set[LiveCall] = set()
        self._issued: set[str] = set()
        self._proven: set[ModelApi] = set()
        self._stopped: int | None = None
        self._last_settled = self._began

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        after = self._writer.calls
        with self._handlers.tracking():
            async with self._slots:
                incoming = await receive(request)
                if self.fault or self._handlers.closed:
                    await self._handlers.hold_for_the_kill()
                    return ended_response()
                exchange = LiveCall(ResponseWriter(request, self._is_killing), incoming, after)
                try:
                    await self._conduct(exchange)
                    if self.fault:
                        await self._handlers.hold_for_the_kill()
                    return await exchange.respond()
                finally:
                    exchange.close()

    async def end(self, ending: RunEnding, ended_at: float) -> TapeEnd:
        if ending == "timeout" and not self._handlers.closed:
            # A call that was open at the kill may have ended while the job's files were captured.
            if self._in_flight or self._last_settled > ended_at:
                self._note_stop(ended_at)
            self._excuse_timeout()
        await self.close()
        interruption = Interruption(cause=self.fault.cause) if self.fault else None
        return TapeEnd(
            calls=self._writer.calls, ending=ending, interruption=interruption, stopped=self._stopped
        )

    async def close(self) -> None:
        await self._handlers.close()

    def _is_killing(self) -> bool:
        return self.fault is not None and self._handlers.kills

    def _note_stop(self, moment: float) -> None:
        if self._stopped is None:
            self._stopped = self._on_tape(moment)

    def _on_tape(self, moment: float) -> int:
        return max(round((moment - self._began) * 1000), 0)

    async def _conduct(self, exchange: LiveCall) -> None:
        reserved = False
        try:
            route = self._admit(exchange)
            self._in_flight.add(exchange)
            await self._terms.cost_limit.reserve(exchange.worst_cost)
            reserved = True
            await exchange.forward(self._providers[route.api], self._issued)
            if exchange.outcome == "answered":
                self._proven.add(route.api)
        except RefusalError as refusal:
            exchange.end_with("refused", refusal.status, "refused", str(refusal))
        except RecursionError:
            exchange.end_with("refused", 400, "refused", "The request is nested too deeply.")
        except FaultError as fault:
            message = f"{Interruption(cause=fault.cause).explanation} {fault.detail}".strip()
            exchange.end_with(
                "failed" if reserved else "refused", 502 if reserved else 400, fault.cause, message
            )
            self._interrupt(fault)
        except Exception as error:  # noqa: BLE001 - our own failure must not pass for the candidate's
            exchange.end_with("failed", 502, "gateway", "The gateway failed.")
            self._interrupt(FaultError("gateway", f"It met {type(error).__name__}."))
        finally:
            self._in_flight.discard(exchange)
            self._settle(exchange, reserved)

    def _admit(self, exchange: LiveCall) -> Route:
        incoming = exchange.incoming
        route = ROUTES.get(incoming.target) if incoming.method == "POST" else None
        if route is None:
            raise RefusalError("Only a POST to a model endpoint on the gateway's own address passes.", 404)
        if route.api not in self._providers:
            raise RefusalError(f'The candidate does not declare "{route.api}" among its models.', 404)
        if incoming.problem:
            raise incoming.problem
        body = screen(
            route.dialect, incoming.body, incoming.headers, self._issued, self._terms.allowed_fields
        )
        exchange.prepare(route, body, route.api in self._proven)
        if cause := self.meter.spent(self._budget, len(self._in_flight)):
            raise FaultError(cause, "")
        exchange.price = self._terms.prices.find(body["model"]) if self._terms.prices else None
        if self._limits_cost and exchange.price is None:
            # Midway it is only refused, or a losing candidate could name any model to void its run.
            detail = f"There is no price for the model {body['model']}."
            raise RefusalError(detail) if self._proven else FaultError("unknown_cost", detail)
        return route

    def _settle(self, exchange: LiveCall, reserved: bool) -> None:
        call = exchange.to_call(self._writer.calls + 1, self._on_tape)
        self._last_settled = time.monotonic()
        self.meter.add(call)
        if self._limits_cost and call.outcome == "answered" and call.usage is None:
            self._interrupt(FaultError("unknown_cost", "The provider did not count a call's tokens."))
        if reserved:
            self._terms.cost_limit.settle(exchange.worst_cost, call.charged_cost or 0)
        if cause := self.meter.exceeded(self._budget):
            self._interrupt(FaultError(cause, ""))
        elif self._writer.is_full:
            self._interrupt(FaultError("tape_size", ""))
        self._writer.add(exchange.as_held(call) if self._is_killing() else call)
        if self._writer.has_failed:
            self._interrupt(FaultError("gateway", "The tape cannot be written."))

    def _interrupt(self, fault: FaultError) -> None:
        self._terms.cost_limit.report(fault)
        if not self.fault and not self._handlers.closed:
            self.fault = fault
            self._note_stop(time.monotonic())
            self._stop.set()

    def _excuse_timeout(self) -> None:
        """A candidate can always have a call in flight, so that alone does not blame the provider."""
        now = time.monotonic()
        for exchange in self._in_flight:
            trouble = exchange.outgoing.trouble if exchange.outgoing else None
            is_most_of_run = now - exchange.began > (now - self._began) / 2
            if trouble and is_most_of_run and (trouble == "outage" or not self._proven):
                self._interrupt(FaultError(trouble, "The run's time went in retrying one call."))
            elif is_most_of_run and not self._proven and not exchange.has_response:
                self._interrupt(FaultError("stall", "The run's time went in waiting for a first answer."))
