"""Keeps a replay's parallel calls in their taped order, which may shape the next prompt.

No wait is endless: a replayed candidate may leave a call out, or make its calls one after another.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ambit_replay.formats.tape import Call

# How long a wait lasts with no call made or answered, and how far apart parallel answers are sent.
_PATIENCE_SECONDS = 2.0
_SPACING_SECONDS = 0.01


class _Span(NamedTuple):
    after: int
    began: int
    ended: int


class Milestone(NamedTuple):
    """On the tape, call `number` began or ended at `moment`."""

    moment: int
    number: int
    is_end: bool


class CallOrder:
    def __init__(self) -> None:
        self._unmade: set[int] = set()
        self._unanswered: dict[int, _Span] = {}
        # The unanswered calls, less those that were waited for in vain and have not come since.
        self._awaited: set[int] = set()
        self._progress = asyncio.Event()

    @property
    def is_all_answered(self) -> bool:
        return not self._unanswered

    def expect(self, call: Call) -> None:
        self._unmade.add(call.number)
        self._awaited.add(call.number)
        self._unanswered[call.number] = _Span(call.after, call.began, call.ended)

    def mark_made(self, call: Call) -> None:
        self._unmade.remove(call.number)
        self._awaited.add(call.number)
        self._announce_progress()

    def mark_answered(self, call: Call) -> None:
        del self._unanswered[call.number]
        self._awaited.remove(call.number)
        self._announce_progress()

    def milestones_beside(self, call: Call) -> deque[Milestone]:
        """What other calls did while `call` was open, earliest first."""
        milestones = []
        for number, span in self._unanswered.items():
            if number > call.after and span.after < call.number:
                milestones.append(Milestone(span.began, number, is_end=False))
                if number < call.number:
                    milestones.append(Milestone(span.ended, number, is_end=True))
        return deque(sorted(milestones))

    async def wait_for_milestones(self, milestones: deque[Milestone], moment: int) -> None:
        """Wait for those before `moment`. A call that never comes delays the run only once."""
        due: deque[Milestone] = deque()
        while milestones and milestones[0].moment < moment:
            due.append(milestones.popleft())

        def have_all_passed() -> bool:
            while due and self._has_passed(due[0]):
                due.popleft()
            return not due

        if not have_all_passed():
            await self._wait_until(have_all_passed)
            self._awaited -= {milestone.number for milestone in due} & self._unmade
            await asyncio.sleep(_SPACING_SECONDS)

    async def wait_for_turn(self, call: Call) -> None:
        if overlapped := range(call.after + 1, call.number):
            await self._wait_until(lambda: self._awaited.isdisjoint(overlapped))
            await asyncio.sleep(_SPACING_SECONDS)

    async def wait_for_all(self) -> None:
        await self._wait_until(lambda: self.is_all_answered)

    def _has_passed(self, milestone: Milestone) -> bool:
        if milestone.number not in self._awaited:
            return True
        return not milestone.is_end and milestone.number not in self._unmade

    async def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        with contextlib.suppress(TimeoutError):
            while not is_ready():
                await asyncio.wait_for(self._progress.wait(), _PATIENCE_SECONDS)

    def _announce_progress(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()
