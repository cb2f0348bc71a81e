"""Serves one run from its tape. Nothing here can open a connection."""

import asyncio
import contextlib
import threading
from collections import Counter, deque
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Final, NamedTuple

from aiohttp import web

from ambit_replay.formats.tape import Call, Divergence, Playback, RunEnding, Tape, TapeMatch
from ambit_replay.formats.usage import UsageMeter
from ambit_replay.gateway.dialects.sse import event_data, is_usage_only, split_events
from ambit_replay.gateway.http import CandidateRequest, Handlers, ResponseWriter, plain_response, receive
from ambit_replay.gateway.replay.comparison import Changes, Comparison
from ambit_replay.gateway.replay.request import Conversation, read_request, request_of
from ambit_replay.gateway.routes import error_body, route_of
from ambit_replay.store.tapes import CallFile, TapeReader

_LOOK_AHEAD, _PARALLEL_READS = 64, 8
# A candidate that repeats a request this often cannot go on without an answer, and is stopped.
_MAX_REFUSALS = 3
# How long an answer waits for parallel calls while nothing happens, and how far apart their answers go.
_PATIENCE_SECONDS, _SPACING_SECONDS = 2.0, 0.01


class _Entry(NamedTuple):
    fingerprint: bytes
    after: int
    generates: bool
    was_heard: bool


class Player:
    """Finds each request's call by its conversation, and answers parallel calls in their taped order."""

    def __init__(self, tape: TapeReader, calls: CallFile, stop: threading.Event, handlers: Handlers) -> None:
        taped = {}
        for call, line in tape.calls():
            calls.add(line)
            generates = bool((route := route_of(call.target)) and route.generates)
            was_heard = call.outcome != "unfinished" and call.hung_up_after != 0
            taped[call.number] = _Entry(request_of(call).fingerprint, call.after, generates, was_heard)
        self._end, self._calls, self._stop, self._handlers = tape.end, calls, stop, handlers
        self._first_answer = next((n for n, entry in taped.items() if entry.generates), 0)
        # A call that the candidate gave up on and sent again is passed over, or it would wait again.
        heard = {entry.fingerprint: entry.after for entry in taped.values() if entry.was_heard}
        retried = {n for n, e in taped.items() if not e.was_heard and heard.get(e.fingerprint, -1) >= e.after}
        self._unused = {number: entry for number, entry in taped.items() if number not in retried}
        self._unanswered = set(self._unused)
        self._late: set[int] = set()
        self._progress, self._reads = asyncio.Event(), asyncio.Semaphore(_PARALLEL_READS)
        self._comparison, self._meter = Comparison(), UsageMeter()
        self._refused: deque[Conversation] = deque(maxlen=_PARALLEL_READS)
        self._refusals: Counter[bytes] = Counter()
        self._furthest = self._served = self._inexact = self._untaped = 0

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        with self._handlers.tracking():
            async with self._reads:
                incoming = await receive(request)
            if not self._handlers.closed and (call := self._claim(incoming)):
                return await self._send(call, request)
            await self._refuse(incoming)
            return plain_response(400, error_body("not_on_tape", "This call is not on the tape."))

    async def end(self, tape: Tape, ending: RunEnding) -> Playback:
        await self._handlers.close()
        divergence = self._divergence(ending)
        differences, left_out, unexplained = self._comparison.differences()
        is_exact = self._served == self._end.calls and not (self._inexact or self._untaped)
        likeness: Final = "exact" if is_exact else "inexact"
        report = TapeMatch(
            match="diverged" if divergence else "drifted" if unexplained else likeness,
            served=self._served,
            inexact_calls=self._inexact,
            unused_calls=self._end.calls - self._served,
            untaped_calls=self._untaped,
            unexplained_lines=unexplained,
            differences=differences,
            differences_left_out=left_out,
            divergence=divergence,
            attested_timeout=self._end.ending == "timeout" and not (divergence or self._end.interruption),
        )
        interruption = None if divergence else self._end.interruption
        return Playback(tape=tape, use=self._meter.use, interruption=interruption, report=report)

    def _claim(self, incoming: CandidateRequest) -> Call | None:
        fingerprint = incoming.fingerprint
        same = (n for n, entry in self._unused.items() if entry.fingerprint == fingerprint)
        if (number := next(filter(self._is_due, same), None)) is None:
            if (fit := min(self._fits(read_request(incoming)), default=None)) is None:
                return None
            _, number, taped, changes = fit
            self._comparison.log(number, taped, changes, incoming.body)
            self._inexact += 1
        del self._unused[number]
        self._furthest, self._served = max(self._furthest, number), self._served + 1
        self._refusals.clear()
        self._meter.add(call := self._calls.read(number))
        return call

    def _is_due(self, number: int) -> bool:
        return (after := self._unused[number].after) <= self._furthest or after not in self._unused

    @cached_property
    def _threads(self) -> dict[int, int]:
        return {number: hash(self._taped(number).thread) for number in self._unused}

    def _taped(self, number: int) -> Conversation:
        call = self._calls.read(number)
        return read_request(request_of(call), holds_task=call.after < self._first_answer)

    def _fits(self, replayed: Conversation) -> Iterator[tuple[tuple[int, ...], int, Conversation, Changes]]:
        """Each unused call that the request could be, after a rank by which the closest is least."""
        thread, has_fit = hash(replayed.thread), False
        numbers = [(not self._is_due(n), n) for n in self._unused if self._threads[n] == thread]
        for is_early, number in sorted(numbers)[:_LOOK_AHEAD]:
            if has_fit and is_early:
                return
            changes = self._comparison.changes(taped := self._taped(number), replayed)
            real = [part for part, change in changes if change.is_real]
            # A new conversation that is early and unlike the taped one is more likely not on the tape.
            may_drift = bool(replayed.answers) or not is_early
            if not real or (may_drift and not any(part.is_fixed for part in real)):
                has_fit = has_fit or not real or bool(replayed.answers)
                yield (bool(real), is_early, len(real), len(changes)), number, taped, changes

    async def _send(self, call: Call, request: web.BaseRequest) -> web.StreamResponse:
        """Send as much of the answer as the recorded candidate was sent."""
        text = self._comparison.answer(call.number, call.response)
        try:
            if call.was_sent_whole:
                await self._wait_for(range(call.after + 1, call.number))
                if not call.streamed and call.status:
                    return plain_response(call.status, text)
            writer = ResponseWriter(request)
            if call.streamed and call.held_after != 0:
                events = split_events(text)
                if call.usage_hidden:
                    events = [event for event in events if not is_usage_only(event_data(event))]
                await writer.open()
                await writer.send(events[: call.hung_up_after][: call.held_after])
        finally:
            self._unanswered.discard(call.number)
            self._progress.set()
            self._progress = asyncio.Event()
            if not self._unanswered and (self._end.interruption or self._end.stopped is not None):
                self._stop.set()
        if not call.was_sent_whole:
            # The recorded candidate heard no more, and either hung up or was ended.
            await asyncio.Event().wait()
        if call.cut:
            writer.cut()
        return writer.response

    async def _wait_for(self, numbers: Collection[int]) -> None:
        """Wait until these calls are answered. One that never comes delays the run only once."""
        with contextlib.suppress(TimeoutError):
            while self._unanswered.intersection(numbers) - self._late:
                await asyncio.wait_for(self._progress.wait(), _PATIENCE_SECONDS)
        self._late |= {number for number in numbers if number in self._unused}
        await asyncio.sleep(_SPACING_SECONDS if numbers else 0)

    async def _refuse(self, incoming: CandidateRequest) -> None:
        """Count a request that is not on the tape, and stop the run if it can go no further."""
        await self._wait_for(self._unanswered if self._end.was_cut_short else ())
        if not (is_at_end := self._end.was_cut_short and self._missed("stopped") is None):
            self._untaped += 1
            self._refused.append(read_request(incoming))
            self._refusals[incoming.fingerprint] += 1
        if is_at_end or self._refusals[incoming.fingerprint] >= _MAX_REFUSALS:
            self._stop.set()
            await self._handlers.hold_for_the_kill()

    def _missed(self, ending: RunEnding) -> int | None:
        """The first call still owed. One that was never answered is owed only if the run ended in it."""
        gave_up = ending == "exited" and self._end.was_cut_short
        owed = (n for n, entry in self._unused.items() if entry.generates and (entry.was_heard or gave_up))
        return next(owed, None)

    def _divergence(self, ending: RunEnding) -> Divergence | None:
        if (missed := self._missed(ending)) is None:
            is_stuck = max(self._refusals.values(), default=0) >= _MAX_REFUSALS
            return Divergence(reason="extra", call=self._end.calls + 1) if is_stuck else None
        # What the replay asked in its place shows what the tape has and the replay never produced.
        taped = self._taped(missed)
        if asked := [self._comparison.changes(taped, each) for each in self._refused]:
            self._comparison.log(missed, taped, min(asked, key=len))
        return Divergence(reason="changed" if asked else "unused", call=missed)
