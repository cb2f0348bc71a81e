"""Sends a replayed candidate as much of one answer as the recorded candidate was sent."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from ambit_replay.formats.tape import Call
from ambit_replay.gateway.dialects.sse import event_data, is_usage_only, split_events
from ambit_replay.gateway.http import ResponseWriter, plain_response

# Returns when the replay has got to a moment of the tape.
Reach = Callable[[int], Awaitable[None]]


class TapedAnswer:
    def __init__(self, call: Call, request: web.BaseRequest) -> None:
        self._call = call
        self._writer = ResponseWriter(request)
        events = split_events(call.response) if call.streamed else []
        if call.usage_hidden:
            events = [event for event in events if not is_usage_only(event_data(event))]
        self._events = events[: call.held_after if call.hung_up_after is None else call.hung_up_after]

    async def begin(self, reach: Reach) -> None:
        """Send what went out of a stream before its call ended, each part at its moment."""
        for moment, count in self._call.sendings or ():
            await reach(moment)
            await self._send_up_to(count)

    async def finish(self) -> web.StreamResponse:
        call = self._call
        if not call.streamed and call.was_sent_whole and call.status:
            return plain_response(call.status, call.response)
        # With no sending at all, the run was being ended before even the stream's head could go.
        if call.streamed and call.sendings != ():
            await self._send_up_to(len(self._events))
        if not call.was_sent_whole:
            # The recorded candidate heard no more, and either hung up or was ended.
            await asyncio.Event().wait()
        if call.cut:
            self._writer.cut()
        return self._writer.response

    async def _send_up_to(self, count: int) -> None:
        if not self._writer.response.prepared:
            await self._writer.open()
        await self._writer.send(self._events[self._writer.sent : count])
