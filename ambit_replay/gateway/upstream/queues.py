"""The queues that a call can be in, and how long it has waited in them. There is no fixed rate."""

import asyncio
import math
import time
from dataclasses import dataclass, field

# Calls that leave closer together than this many seconds may reach the server in either order.
_SAME_MOMENT = 0.05


@dataclass(eq=False)
class Wait:
    """The time from a call's arrival until the provider set to work on the attempt that counts."""

    began: float = field(default_factory=time.monotonic)
    # None while the call is waiting.
    ended: float | None = None

    @property
    def seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.began

    def end(self) -> None:
        self.ended = self.ended or time.monotonic()


class Pace:
    """Holds back all calls to one model for as long as the provider says that it would refuse them."""

    def __init__(self) -> None:
        self._gate = asyncio.Lock()
        self._holder: object = None
        self._not_before = 0.0

    @property
    def is_held(self) -> bool:
        return self._gate.locked() or self._not_before > time.monotonic()

    def pause(self, seconds: float) -> None:
        self._not_before = max(self._not_before, time.monotonic() + seconds)

    async def hold(self, call: object) -> None:
        """Wait for this call's turn, and keep every later call waiting until `release`."""
        if self._holder is not call:
            await self._gate.acquire()
            self._holder = call
        if (left := self._not_before - time.monotonic()) > 0:
            await asyncio.sleep(left)

    def release(self, call: object) -> None:
        if self._holder is call:
            self._holder = None
            self._gate.release()


@dataclass(frozen=True)
class _Place:
    run: object
    sent: float
    was_first: bool


class ServerQueue:
    """Estimates how long a call waits inside a server that is busy with the calls of other runs.

    A server such as llama.cpp or Ollama works on a few calls at a time and silently queues the rest. A
    server is taken to work on one at a time, until it answers a call while earlier ones are still open.
    """

    def __init__(self) -> None:
        self._open: dict[Wait, _Place] = {}
        self._capacity = 1
        # The least time that the server has taken to begin an answer when it had nothing else to do.
        self._fastest = math.inf

    def enter(self, wait: Wait, run: object) -> None:
        self._open[wait] = _Place(run, time.monotonic(), was_first=not self._open)
        self._advance()

    def note_answer(self, wait: Wait) -> None:
        """The answer has begun, so the wait is over, and ended early enough to leave time for the work."""
        now, place = time.monotonic(), self._open[wait]
        if place.was_first:
            self._fastest = min(self._fastest, now - place.sent)
        wait.ended = max(place.sent, min(wait.ended or now, now - self._fastest))
        overtaken = sum(other.sent < place.sent - _SAME_MOMENT for other in self._open.values())
        self._capacity = max(self._capacity, overtaken + 1)
        self._advance()

    def leave(self, wait: Wait) -> None:
        if self._open.pop(wait, None):
            self._advance()

    def _advance(self) -> None:
        runs = set()
        for position, (wait, place) in enumerate(self._open.items()):
            runs.add(place.run)
            if position < self._capacity or len(runs) == 1:
                wait.end()
