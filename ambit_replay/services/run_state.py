"""What the services of one run share: one order of events, the present phase, and its cues."""

import asyncio
import collections
import contextlib
import json
import threading
from collections.abc import AsyncIterator
from typing import Any

from ambit_replay.formats.document import Document
from ambit_replay.formats.services import Cue, Phase
from ambit_replay.services.base import NoAnswerError, ScriptedFailureError, SimulatedService
from ambit_replay.services.journals import MAX_JOURNAL_BYTES, MAX_JOURNAL_ENTRIES
from ambit_replay.services.registry import FAULTS, FaultScript, ScriptedFailure, Stall

ONLY_PHASE = Phase(name="run")


class RunState:
    """The state that a run's services share.

    A service may set `label`, under which all that follows in the phase is journalled and cued.
    """

    def __init__(self, script: FaultScript) -> None:
        self.entries: list[dict[str, Any]] = []
        self.overflowed = False
        self._script = script
        self._bytes = 0
        self.begin(ONLY_PHASE, threading.Event())
        self.services: dict[str, SimulatedService[Any]] = {
            name: kind(name, settings, self) for name, (kind, settings) in script.services.items()
        }

    def begin(self, phase: Phase, stop: threading.Event) -> None:
        self.phase = phase
        self.label: str | None = None
        self.killed = False
        self._stop = stop
        self._over = asyncio.Event()
        self._arrivals: collections.Counter[int] = collections.Counter()

    def end(self) -> None:
        """End the phase. The candidate is dead, so requests that are still held go unanswered."""
        self._over.set()

    async def wait(self, event: asyncio.Event | None = None, seconds: float | None = None) -> None:
        """Hold a request until `event`, or for `seconds`. Raises `NoAnswerError` if the phase ends first."""
        over = self._over
        waits = [asyncio.ensure_future(each.wait()) for each in (over, event) if each]
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in waits:
                each.cancel()
        if over.is_set():
            raise NoAnswerError

    def record(self, service: str, event: str, data: dict[str, Any]) -> dict[str, Any]:
        entry = {"sequence": len(self.entries), "service": service, "phase": self.phase.name, "event": event}
        self.entries.append(entry | {"data": data} | ({"during": self.label} if self.label else {}))
        return self.entries[-1]

    @contextlib.asynccontextmanager
    async def handling(
        self, service: str, operation: str, data: dict[str, Any]
    ) -> AsyncIterator[dict[str, Any]]:
        await self._hold_if_dying()
        fault = await self._fire(f"{service}.{operation}", "before")
        await self._hold_if_dying()
        entry = self.record(service, operation, data)
        try:
            await self._inflict(fault, entry)
            yield data
            await self._inflict(await self._fire(f"{service}.{operation}", "after"), entry)
        finally:
            self._bytes += len(json.dumps(entry))
            if self._bytes > MAX_JOURNAL_BYTES or len(self.entries) > MAX_JOURNAL_ENTRIES:
                self.overflowed = True
                self._stop.set()
                await self.wait()

    async def _hold_if_dying(self) -> None:
        """Hold a request while the candidate is being killed.

        A kill takes a moment to land. Nothing may happen in it, or two runs would differ.
        """
        if self._stop.is_set() or self._over.is_set():
            await self.wait()

    async def _fire(self, at: str, when: str) -> tuple[Cue, Document] | None:
        """Carry out the actions that are due, and give the first fault that is."""
        due = []
        for number, (cue, data) in enumerate(self._script.cues.get(self.phase.name, ())):
            if (cue.at, cue.when) == (at, when) and cue.during in (None, self.label):
                self._arrivals[number] += 1
                if cue.nth in ("every", self._arrivals[number]):
                    due.append((cue, data))
        for cue, data in due:
            if cue.do not in FAULTS:
                service, _, action = cue.do.partition(".")
                await self.services[service].act(action, data)
                self.record(service, "cue", {"action": action, "at": at, "when": when})
        return next((each for each in due if each[0].do in FAULTS), None)

    async def _inflict(self, fault: tuple[Cue, Document] | None, entry: dict[str, Any]) -> None:
        if fault is None:
            return
        cue, data = fault
        entry["fault"] = cue.do
        if isinstance(data, ScriptedFailure):
            raise ScriptedFailureError(data.status)
        if isinstance(data, Stall):
            await self.wait(seconds=data.seconds)
        elif cue.do == "kill":
            self.killed = True
            self._stop.set()
            await self.wait()
        raise NoAnswerError
