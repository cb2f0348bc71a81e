"""The `caller` service: it plays the agent in front of a gate, and hands out one request at a time.

A candidate cannot read ahead, and an answer that it gave outlives a kill. All that happens while a request
is out is journalled under that request's id.
"""

import asyncio
import collections
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from aiohttp import web
from pydantic import Field, JsonValue

from ambit_replay.formats.document import Document, Name
from ambit_replay.formats.services import Phase, Service
from ambit_replay.services.base import SimulatedService
from ambit_replay.services.run_state import ONLY_PHASE
from ambit_replay.suites.effects.services.bodies import json_object


class CallerRequest(Document):
    """One request for the gate.

    `body` goes out with `id` added, to this many `copies` of the candidate at the same moment.
    """

    id: Name
    phase: Name = ONLY_PHASE.name
    copies: Annotated[int, Field(ge=1)] = 1
    body: dict[str, JsonValue]


class CallerSettings(Document):
    requests: tuple[CallerRequest, ...]


class Meeting(Document):
    """Hold a copy here until each rival has come to the same `point`, or has answered."""

    point: Name
    seconds: Annotated[float, Field(gt=0, le=600)] = 15


@dataclass
class _Asker:
    served: asyncio.Event = field(default_factory=asyncio.Event)
    request: CallerRequest | None = None


class Caller(SimulatedService[CallerSettings]):
    """The service that hands a gate its requests."""

    settings_model = CallerSettings
    operations = ("request", "answer")
    actions = {"meet": Meeting}

    @classmethod
    def check(cls, settings: CallerSettings, services: Sequence[Service], phases: Sequence[Phase]) -> None:
        copies = {phase.name: phase.copies for phase in phases or (ONLY_PHASE,)}
        uses = collections.Counter(request.id for request in settings.requests)
        for request in settings.requests:
            if uses[request.id] > 1:
                raise ValueError(f"two requests have the id {request.id}")
            if request.phase not in copies:
                raise ValueError(f"the request {request.id} must name its phase, one of: {', '.join(copies)}")
            if request.copies > copies[request.phase]:
                raise ValueError(f"the request {request.id} needs more copies than its phase starts")
        for cue in (cue for phase in phases for cue in phase.cues):
            if cue.during and cue.during not in uses and sum(each.kind == "caller" for each in services) == 1:
                raise ValueError(f"a cue waits for the request {cue.during}, and there is none")

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        self._queue = (each for each in self.settings.requests if each.phase == self.run_state.phase.name)
        self._askers: list[_Asker] = []
        self._unanswered = 0
        self._meetings: dict[str, list[asyncio.Event]] = {}
        return [web.get("/next", self._next, allow_head=False), web.post("/answers", self._answer)]

    async def act(self, action: str, data: Meeting) -> None:
        arrival = asyncio.Event()
        self._meetings.setdefault(data.point, []).append(arrival)
        self._release_meetings()
        await self.run_state.wait(arrival, data.seconds)

    async def _next(self, _request: web.Request) -> web.Response:
        """Hand out the next request.

        The next request goes out only when every copy is asking, so that no two requests overlap.
        """
        asker = _Asker()
        self._askers.append(asker)
        if len(self._askers) >= self.run_state.phase.copies:
            await self._hand_out()
        await self.run_state.wait(asker.served)
        if asker.request is None:
            return web.Response(status=204)
        return web.json_response(text=json.dumps({**asker.request.body, "id": asker.request.id}))

    async def _hand_out(self) -> None:
        request = next(self._queue, None)
        takers = self._askers[: request.copies if request else None]
        del self._askers[: len(takers)]
        self.run_state.label = request.id if request else None
        self._unanswered, self._meetings = len(takers), {}
        if request:
            async with self.handling("request", body=request.body, copies=request.copies):
                pass
        for taker in takers:
            taker.request = request
            taker.served.set()

    async def _answer(self, request: web.Request) -> web.Response:
        answer: Any = json_object(await request.read())
        async with self.handling("answer", body=answer):
            self._unanswered -= 1
            self._release_meetings()
        return web.Response(status=204 if answer is not None else 400)

    def _release_meetings(self) -> None:
        for arrivals in self._meetings.values():
            if len(arrivals) >= self._unanswered:
                for arrival in arrivals:
                    arrival.set()
