"""Serves one live run: admits each call, sends it on, tapes it, and ends the run when it must."""

import asyncio
import functools
import logging
import threading
import time
from collections.abc import Container, MutableMapping
from dataclasses import dataclass

from aiohttp import web

from ambit_replay.formats.tape import Interruption, ModelApi, ModelBudget, RunEnding, TapeEnd, Usage
from ambit_replay.formats.usage import Halt, UsageMeter
from ambit_replay.gateway.dialects.requests import worst_usage
from ambit_replay.gateway.http import Handlers, ResponseWriter, ended_response, receive
from ambit_replay.gateway.prices import Prices, Quote
from ambit_replay.gateway.record.call import LiveCall
from ambit_replay.gateway.record.clock import RunClock
from ambit_replay.gateway.record.cost_limit import CostLimit
from ambit_replay.gateway.record.forwarder import Forwarder
from ambit_replay.gateway.record.halts import halt_for
from ambit_replay.gateway.record.history import RunHistory
from ambit_replay.gateway.routes import RefusalError, Route, route_of
from ambit_replay.gateway.upstream.faults import FaultError
from ambit_replay.gateway.upstream.provider import UpstreamRequest
from ambit_replay.gateway.upstream.request_filter import models_named, screen
from ambit_replay.store.tapes import TapeWriter

# Each holds a request and a response in memory.
_PARALLEL_CALLS = 32
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordingSettings:
    """What all the runs of a plan share. `halts` says, by caller, why its runs must stop."""

    cost_limit: CostLimit
    prices: Prices | None
    allowed_fields: Container[str]
    halts: MutableMapping[str, Halt]


class Recorder:
    """Passes one run's calls to the provider, and tapes them.

    `caller` names the candidate or judge whose run this is. `fault` is why the gateway ended it.
    """

    def __init__(
        self,
        settings: RecordingSettings,
        caller: str,
        apis: Container[ModelApi],
        forwarder: Forwarder,
        budget: ModelBudget,
        writer: TapeWriter,
        stop: threading.Event,
        handlers: Handlers,
    ) -> None:
        self.meter = UsageMeter()
        self.clock = RunClock()
        self.fault: FaultError | None = None
        self._settings = settings
        self._caller = caller
        self._apis = apis
        self._forwarder = forwarder
        self._budget = budget
        self._writer = writer
        self._stop = stop
        self._handlers = handlers
        self._limits_cost = budget.model_cost is not None or settings.cost_limit.max_cost is not None
        self._slots = asyncio.Semaphore(_PARALLEL_CALLS)
        self._history = RunHistory()
        self._stopped: int | None = None

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        after = self._writer.calls
        with self._handlers.tracking():
            async with self._slots:
                incoming = await receive(request)
                if self.fault or self._handlers.closed:
                    await self._handlers.hold_for_the_kill()
                    return ended_response()
                with self.clock.waiting() as wait:
                    call = LiveCall(incoming, ResponseWriter(request, self._is_killing), wait, after)
                    try:
                        await self._conduct(call, route_of(incoming.target, request.headers))
                        if self.fault:
                            await self._handlers.hold_for_the_kill()
                        return await call.respond()
                    finally:
                        call.upstream.close()

    async def end(self, ending: RunEnding, ended_at: float) -> TapeEnd:
        """Close the run, and decide whether the provider is why it ended as it did."""
        if not self._handlers.closed:
            if ending == "timeout" and self._history.had_open_call_at(ended_at):
                self._note_stop(ended_at)
            # A candidate that spends its budget on calls that nothing can answer is not at fault.
            is_undecided = not self.fault or Interruption(cause=self.fault.cause).fault == "candidate"
            if is_undecided and self._history.unavailable:
                self.fault = None
                self._interrupt(self._history.unavailable)
            elif excuse := self._history.excuse(ending, ended_at):
                self._interrupt(excuse)
            try:
                await self._forwarder.finish()
            except FaultError as fault:
                self.fault = None
                self._interrupt(fault)
        await self.close()
        interruption = Interruption(cause=self.fault.cause) if self.fault else None
        return TapeEnd(
            calls=self._writer.calls, ending=ending, interruption=interruption, stopped=self._stopped
        )

    async def close(self) -> None:
        await self._handlers.close()
        await self._forwarder.close()

    async def _conduct(self, call: LiveCall, route: Route | None) -> None:
        reserved = False
        try:
            request = self._admit(call, route)
            self._history.begin(call)
            await self._settings.cost_limit.reserve(call.worst_cost)
            reserved = True
            await self._forwarder.forward(call, request)
        except RefusalError as refusal:
            call.upstream.end_with("refused", refusal.status, "refused", str(refusal))
        except RecursionError:
            call.upstream.end_with("refused", 400, "refused", "The request is nested too deeply.")
        except FaultError as fault:
            message = f"{Interruption(cause=fault.cause).explanation} {fault.detail}".strip()
            call.upstream.end_with(
                "failed" if reserved else "refused", 502 if reserved else 400, fault.cause, message
            )
            self._interrupt(fault)
        except Exception as error:  # noqa: BLE001 - our own failure must not pass for the candidate's
            call.upstream.end_with("failed", 502, "gateway", "The gateway failed.")
            self._interrupt(FaultError("gateway", f"It met {type(error).__name__}."))
        finally:
            self._history.end(call)
            self._settle(call, reserved)

    def _admit(self, call: LiveCall, route: Route | None) -> UpstreamRequest:
        """Filter and price a call. Raises `RefusalError` to refuse it, or `FaultError` to end the run."""
        incoming, history = call.incoming, self._history
        if route is None or route.method != incoming.method:
            raise RefusalError("The gateway serves no such endpoint, and no address but its own.", 404)
        if route.api not in self._apis:
            raise RefusalError(f'The candidate does not declare "{route.api}" among its models.', 404)
        if incoming.problem:
            raise incoming.problem
        fields = screen(route, incoming.body, incoming.headers, history.ids, self._settings.allowed_fields)
        models, body = models_named(route, fields), incoming.body.encode()
        model = models[0] if models else None
        call.request = UpstreamRequest(
            route,
            model,
            body,
            fields,
            incoming.headers,
            run=self,
            proven=history.has_answered(route, model),
            wait=call.wait,
        )
        if model and (cause := self.meter.spent(self._budget, history.open_calls)):
            raise FaultError(cause, "")
        if halt := self._settings.halts.get(self._caller):
            raise FaultError(halt.cause, "Another run has met this fault.")
        self._price(call, models if route.is_billed else [], worst_usage(route, fields, len(body)))
        if call.quote:
            call.request.on_overhead = functools.partial(self._charge_overhead, call.quote)
        return call.request

    def _price(self, call: LiveCall, models: list[str], worst: Usage) -> None:
        prices = self._settings.prices
        call.quote = prices.quote(models, worst) if prices else None
        if self._limits_cost and not (call.quote and call.quote.covers(worst)):
            tier = f" in the {worst.tier} tier" if worst.tier else ""
            detail = f"There is no price for the model {' or '.join(models)}{tier}."
            # Midway it is only refused, or a losing candidate could name any model to void its run.
            raise RefusalError(detail) if self._history.has_answers else FaultError("unknown_cost", detail)

    def _charge_overhead(self, quote: Quote, usage: Usage | None) -> None:
        """Count a probe or a failed attempt against the plan's maximum, but not against the run's budget."""
        self._settings.cost_limit.charge(quote.at_most(usage))
        self._settings.cost_limit.check()

    def _settle(self, call: LiveCall, reserved: bool) -> None:
        line = call.to_call(self._writer.calls + 1, self._on_tape(call.wait.began))
        self.meter.add(line)
        _log.info("%s: call %d %s after %d attempts", self._caller, line.number, line.outcome, line.attempts)
        if self._limits_cost and call.has_unbounded_cost:
            tier = line.usage.tier if line.usage else None
            detail = f"The {tier} tier answered." if tier else "The provider did not count a call's tokens."
            self._interrupt(FaultError("unknown_cost", detail))
        if reserved:
            self._settings.cost_limit.settle(call.worst_cost, line.charged_cost or 0)
        # What a call is charged when the run ends under it is a guess, and fails nobody.
        if line.outcome != "unfinished" and (cause := self.meter.exceeded(self._budget)):
            self._interrupt(FaultError(cause, ""))
        elif self._writer.is_full:
            self._interrupt(FaultError("tape_size", ""))
        if self._is_killing():
            line = line.model_copy(update={"held_after": call.writer.sent})
        self._writer.add(line)
        if self._writer.has_failed:
            self._interrupt(FaultError("gateway", "The tape cannot be written."))

    def _interrupt(self, fault: FaultError) -> None:
        # The maximum cost is the whole plan's, and the cost limit says so itself.
        if fault.cause != "max_cost" and (halt := halt_for(fault.cause, fault.detail)):
            self._settings.halts.setdefault(self._caller, halt)
        if not self.fault and not self._handlers.closed:
            self.fault = fault
            self._note_stop(time.monotonic())
            self._stop.set()

    def _is_killing(self) -> bool:
        return self.fault is not None and self._handlers.kills

    def _note_stop(self, moment: float) -> None:
        if self._stopped is None:
            self._stopped = self._on_tape(moment)

    def _on_tape(self, moment: float) -> int:
        return max(round((moment - self._history.began) * 1000), 0)
