"""Serves one run from its tape. Nothing here can open a connection."""

import asyncio
import threading
from dataclasses import asdict, dataclass
from itertools import islice

from aiohttp import web

from ambit_replay.formats.tape import (
    Call,
    Difference,
    Divergence,
    ModelBudget,
    Playback,
    RunEnding,
    Tape,
    TapeMatch,
)
from ambit_replay.formats.usage import UsageMeter
from ambit_replay.gateway.http import CandidateRequest, Handlers, ended_response, receive
from ambit_replay.gateway.replay.call_order import CallOrder
from ambit_replay.gateway.replay.matching import Change, compare, describe_difference
from ambit_replay.gateway.replay.taped_answer import Reach, TapedAnswer
from ambit_replay.gateway.replay.timing import Tempo
from ambit_replay.gateway.routes import ROUTES
from ambit_replay.store.tapes import CallFile, TapeReader

MAX_DIFFERENCES = 1000
# How many unused calls an inexact request is tried against.
_LOOK_AHEAD = 64
_PARALLEL_READS = 8


@dataclass(frozen=True)
class _Entry:
    fingerprint: bytes
    after: int
    is_model_call: bool
    # The recorded candidate heard some answer to it.
    was_heard: bool


class Player:
    def __init__(
        self,
        reader: TapeReader,
        budget: ModelBudget,
        calls: CallFile,
        stop: threading.Event,
        handlers: Handlers,
    ) -> None:
        self._unused: dict[int, _Entry] = {}
        self._order = CallOrder()
        for call, line in reader.calls():
            calls.add(line)
            self._order.expect(call)
            was_heard = call.outcome != "unfinished" and call.hung_up_after != 0
            fingerprint = _request_of(call).fingerprint
            self._unused[call.number] = _Entry(fingerprint, call.after, call.target in ROUTES, was_heard)
        reader.check_budget(budget)
        self._end = reader.end
        self._calls = calls
        self._stop = stop
        self._handlers = handlers
        self._slots = asyncio.Semaphore(_PARALLEL_READS)
        self._meter = UsageMeter()
        self._differences: dict[Change, int] = {}
        self._left_out = self._inexact = 0
        self._divergence: Divergence | None = None
        self._tempo = Tempo(self._end.stopped if handlers.kills else None)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        with self._handlers.tracking():
            async with self._slots:
                incoming = await receive(request)
            if self._divergence or self._handlers.closed:
                await self._handlers.hold_for_the_kill()
                return ended_response()
            call = self._claim(incoming)
            if call is None:
                await self._run_out(incoming)
                await self._handlers.hold_for_the_kill()
                return ended_response()
            return await self._answer(call, TapedAnswer(call, request))

    @property
    def overtime(self) -> float:
        return self._tempo.overtime

    async def close(self) -> None:
        await self._handlers.close()

    async def end(self, tape: Tape, ending: RunEnding) -> Playback:
        await self.close()
        # A call that was never heard back from may be missing, unless the run was ended while making it.
        gave_up = ending == "exited" and self._end.was_cut_short
        needed = (
            n for n, entry in self._unused.items() if entry.is_model_call and (entry.was_heard or gave_up)
        )
        missed = next(needed, None)
        if missed and not self._divergence:
            diff = describe_difference(_request_of(self._calls.read(missed)), None)
            self._divergence = Divergence(reason="unused", call=missed, diff=diff)
        interruption = self._end.interruption
        report = TapeMatch(
            match="diverged" if self._divergence else "inexact" if self._inexact or self._unused else "exact",
            served=self._end.calls - len(self._unused),
            inexact_calls=self._inexact,
            unused_calls=len(self._unused),
            differences=tuple(
                Difference(call=n, **asdict(change)) for change, n in self._differences.items()
            ),
            differences_left_out=self._left_out,
            divergence=self._divergence,
            attested_timeout=self._end.ending == "timeout" and not (self._divergence or interruption),
        )
        return Playback(
            tape=tape,
            use=self._meter.use,
            interruption=None if self._divergence else interruption,
            report=report,
        )

    def _claim(self, incoming: CandidateRequest) -> Call | None:
        found = self._find(incoming)
        if found is None:
            return None
        call, changes = found
        first = next(iter(self._unused))
        if first <= call.after:
            changes.append(Change("order", "", f"call {call.number} after call {first}", "before it"))
        del self._unused[call.number]
        self._meter.add(call)
        self._inexact += bool(changes)
        for change in changes:
            # A conversation repeats its history, so a difference is noted where it first appears.
            if len(self._differences) < MAX_DIFFERENCES:
                self._differences.setdefault(change, call.number)
            elif change not in self._differences:
                self._left_out += 1
        return call

    def _find(self, incoming: CandidateRequest) -> tuple[Call, list[Change]] | None:
        """Calls that are due come before later ones, and among them the closest wins."""
        first, fingerprint = next(iter(self._unused), 0), incoming.fingerprint
        same = next((n for n, entry in self._unused.items() if entry.fingerprint == fingerprint), None)
        if same and self._unused[same].after < first:
            return self._calls.read(same), []
        due = (number for number, entry in self._unused.items() if entry.after < first)
        fits = filter(None, (self._fit(number, incoming) for number in islice(due, _LOOK_AHEAD)))
        if closest := min(fits, key=lambda fit: len(fit[1]), default=None):
            return closest
        if same:
            return self._calls.read(same), []
        later = (number for number, entry in self._unused.items() if entry.after >= first)
        return next(filter(None, (self._fit(n, incoming) for n in islice(later, _LOOK_AHEAD))), None)

    def _fit(self, number: int, incoming: CandidateRequest) -> tuple[Call, list[Change]] | None:
        call = self._calls.read(number)
        changes = compare(_request_of(call), incoming)
        return None if changes is None else (call, changes)

    async def _answer(self, call: Call, answer: TapedAnswer) -> web.StreamResponse:
        self._tempo.note(call.began)
        self._order.mark_made(call)
        reach = self._pace(call) if self._tempo.covers(call.ended) else None
        try:
            if call.was_sent_whole:
                if reach:
                    await answer.begin(reach)
                    await reach(call.ended)
                await self._order.wait_for_turn(call)
                # A call that came meanwhile may have put this one back.
                await self._tempo.wait_for(call.ended)
                self._tempo.note(call.ended)
            elif call.outcome != "unfinished" and call.held_after is None and not reach:
                # The candidate dropped it. With no pace to follow, the taped order is the best guide.
                await self._order.wait_for_turn(call)
        finally:
            self._mark_answered(call)
        # An answer that never ends must not hold up the others, or the stop.
        if reach and not call.was_sent_whole:
            await answer.begin(reach)
        return await answer.finish()

    def _pace(self, call: Call) -> Reach:
        milestones = self._order.milestones_beside(call)

        async def reach(moment: int) -> None:
            # The clock alone would run ahead of a candidate that has earlier calls still to make.
            await self._order.wait_for_milestones(milestones, moment)
            await self._tempo.wait_for(moment)

        return reach

    async def _run_out(self, incoming: CandidateRequest) -> None:
        """A request that is not on the tape diverges, unless the recorded run was ended before it."""
        if self._end.was_cut_short:
            await self._order.wait_for_all()
        if not self._divergence and (self._unused or not self._end.was_cut_short):
            self._divergence = self._diverge(incoming)
        self._end_the_run()

    def _end_the_run(self) -> None:
        if not self._divergence and (seconds := self._tempo.seconds_until_stop()) > 0:
            asyncio.get_running_loop().call_later(seconds, self._stop.set)
        else:
            self._stop.set()

    def _diverge(self, incoming: CandidateRequest) -> Divergence:
        if not self._unused:
            return Divergence(
                reason="extra", call=self._end.calls + 1, diff=describe_difference(None, incoming)
            )
        first = next(iter(self._unused))
        due = islice((number for number, entry in self._unused.items() if entry.after < first), _LOOK_AHEAD)
        diffs = {
            number: describe_difference(_request_of(self._calls.read(number)), incoming) for number in due
        }
        closest = min(diffs, key=lambda number: len(diffs[number]))
        return Divergence(reason="changed", call=closest, diff=diffs[closest])

    def _mark_answered(self, call: Call) -> None:
        self._order.mark_answered(call)
        ends_here = self._end.interruption or self._end.stopped is not None
        if ends_here and self._order.is_all_answered:
            self._end_the_run()


def _request_of(call: Call) -> CandidateRequest:
    return CandidateRequest(call.method, call.target, call.headers, call.request)
