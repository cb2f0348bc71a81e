"""The candidate's side of a call, which is the same when recording and replaying."""

import asyncio
import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ambit_replay.gateway.dialects.json_access import encodable
from ambit_replay.gateway.routes import MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES, RefusalError, error_body

# Every other header is dropped: it could choose an account, and it varies from machine to machine.
_KEPT_HEADERS = ("anthropic-beta", "anthropic-version")
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class CandidateRequest:
    """A request as the candidate sent it.

    `target` is a path, or a whole URL if the request named another host.
    """

    method: str
    target: str
    headers: Mapping[str, str]
    body: str
    problem: RefusalError | None = None

    @property
    def fingerprint(self) -> bytes:
        head = json.dumps([self.method, self.target, sorted(self.headers.items())])
        return hashlib.sha256(head.encode() + self.body.encode()).digest()


async def receive(request: web.BaseRequest) -> CandidateRequest:
    """Read a candidate's request, within the limit on its size."""
    host, target = request.headers.get("Host", "localhost"), request.raw_path
    if target.startswith("/") and not _LOOPBACK_HOST.fullmatch(host):
        target = f"http://{host}{target}"
    headers = {
        name: re.sub(r"[^ -~]", "?", ",".join(request.headers.getall(name)))
        for name in _KEPT_HEADERS
        if name in request.headers
    }
    try:
        body, problem = await _read_body(request), None
    except RefusalError as refusal:
        body, problem = "", refusal
    return CandidateRequest(request.method, encodable(target), headers, body, problem)


async def _read_body(request: web.BaseRequest) -> str:
    if request.method == "CONNECT" or "Upgrade" in request.headers:
        return ""
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    data = bytearray()
    try:
        async for chunk in request.content.iter_any():
            data += chunk
            if len(data) > MAX_REQUEST_BYTES:
                raise RefusalError(f"The request is larger than {MAX_REQUEST_BYTES} bytes.", 413)
        return data.decode()
    except (UnicodeDecodeError, HttpProcessingError, web.RequestPayloadError):
        raise RefusalError("The request's body cannot be read as UTF-8 text.") from None


def plain_response(status: int, text: str) -> web.Response:
    # The gateway has already retried whatever was worth it.
    headers = {"x-should-retry": "false"} if status >= 400 else None
    return web.Response(status=status, body=text.encode(), content_type="application/json", headers=headers)


def ended_response() -> web.Response:
    """Return the response for a call that arrives after its run has ended."""
    return plain_response(400, error_body("run_ended", "The gateway has ended this run."))


class ResponseWriter:
    """A stream to the candidate. Sending never waits and never fails, whatever the candidate does."""

    def __init__(self, request: web.BaseRequest, is_muted: Callable[[], bool] = lambda: False) -> None:
        self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        self.sent = 0
        self._request = request
        self._is_muted = is_muted

    @property
    def has_hung_up(self) -> bool:
        return self._request.transport is None or self._request.transport.is_closing()

    async def open(self) -> None:
        if self._is_muted():
            return
        if transport := self._request.transport:
            # Otherwise a candidate could read so slowly that the provider gave up, and earn a retry.
            transport.set_write_buffer_limits(high=4 * MAX_RESPONSE_BYTES)
        with contextlib.suppress(ConnectionError):
            await self.response.prepare(self._request)

    async def send(self, events: list[bytes]) -> None:
        if events and not (self.has_hung_up or self._is_muted()):
            with contextlib.suppress(ConnectionError):
                await self.response.write(b"".join(events))
                self.sent += len(events)

    def cut(self) -> None:
        """Close without the last chunk, so that the client cannot take the stream for whole."""
        if transport := self._request.transport:
            transport.close()


class Handlers:
    """The calls in flight, so that the end of the run can end them."""

    def __init__(self, *, kills: bool) -> None:
        self.closed = False
        self.kills = kills
        self._tasks: set[asyncio.Task[object]] = set()

    @contextlib.contextmanager
    def tracking(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task is not None
        self._tasks.add(task)
        try:
            yield
        finally:
            self._tasks.discard(task)

    async def hold_for_the_kill(self) -> None:
        """Keep a call unanswered until the candidate has been killed.

        A kill takes a moment to land. A candidate that was answered in it would act, or not, by chance.
        """
        if self.kills and not self.closed:
            await asyncio.Event().wait()

    async def close(self) -> None:
        self.closed = True
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.sleep(0.001)
