"""The provider's side of a call: pacing, credentials, and retries of what is not the request's fault."""

import asyncio
import contextlib
import io
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError

from ambit_replay.formats.tape import Cause
from ambit_replay.gateway.dialects.json_access import loose_json
from ambit_replay.gateway.dialects.responses import error_in, is_preamble
from ambit_replay.gateway.dialects.sse import EventSplitter, event_data
from ambit_replay.gateway.record.faults import FaultError, cause_of_status, status_of_error
from ambit_replay.gateway.record.rate_limits import RateLimits
from ambit_replay.gateway.record.redaction import Redactor
from ambit_replay.gateway.record.upstreams import Upstream
from ambit_replay.gateway.routes import MAX_RESPONSE_BYTES, Route, error_body

PROBE_PROMPT = "This is a health check. Say OK."
PROBE_TOKENS = 16
TRANSPORT_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
_MAX_ERROR_BYTES = 2**20
_LONGEST_BACKOFF = 15


@dataclass
class UpstreamRequest:
    """A request on its way, and how it has fared."""

    route: Route
    model: str
    body: bytes
    headers: Mapping[str, str]
    proven: bool
    attempts: int = 0
    probes: int = 0
    # It is with the provider, which may be charging for it.
    billable: bool = False
    trouble: Cause | None = None
    # What has been read of a good stream before `send` returns it.
    opening: bytes = b""


@dataclass(frozen=True)
class UpstreamRefusal:
    """An error, with no credential in its `text`. With no `cause`, the request is to blame."""

    status: int
    text: str
    cause: Cause | None
    retry_after: float = 0


class Provider:
    """One upstream, shared by every run of a plan."""

    def __init__(self, upstream: Upstream, rate_limits: RateLimits) -> None:
        self.redactor = Redactor(upstream.key)
        self._upstream = upstream
        self._rate_limits = rate_limits
        self._client: aiohttp.ClientSession | None = None
        # Every call passes through the gate, and one that meets a rate limit keeps it shut.
        self._gate = asyncio.Lock()
        self._next_turn = 0.0

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def send(self, call: UpstreamRequest) -> aiohttp.ClientResponse | UpstreamRefusal:
        """The start of a good response, or the error that is left when patience has run out."""
        async with self._gate:
            await self._take_turn()
        result = await self._attempt(call)
        if not isinstance(result, UpstreamRefusal) or not _is_transient(result):
            return result
        if result.cause != "rate_limit":
            result = await self._persist(call, result, self._rate_limits.outage_patience)
        if isinstance(result, UpstreamRefusal) and result.cause == "rate_limit":
            async with self._gate:
                return await self._persist(call, result, self._rate_limits.rate_limit_patience)
        return result

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        """The next bytes, unpacked, or none at the end."""
        try:
            async with asyncio.timeout(self._rate_limits.stall):
                return await response.content.readany()
        except TimeoutError:
            raise self._stall() from None
        except TRANSPORT_ERRORS as error:
            raise FaultError("outage", f"The response broke off ({type(error).__name__}).") from None

    async def _take_turn(self) -> None:
        interval, now = 60 / self._rate_limits.calls_per_minute, time.monotonic()
        self._next_turn = max(self._next_turn + interval, now - interval * (self._rate_limits.burst - 1))
        if self._next_turn > now:
            await asyncio.sleep(self._next_turn - now)

    async def _persist(
        self, call: UpstreamRequest, refusal: UpstreamRefusal, patience: float
    ) -> aiohttp.ClientResponse | UpstreamRefusal:
        # Counted in time slept, so that the number of attempts does not depend on the machine's load.
        backoff, cause = self._rate_limits.first_retry, refusal.cause
        while patience > 0:
            pause = min(max(backoff, refusal.retry_after), patience)
            await asyncio.sleep(pause)
            patience -= pause
            backoff = min(2 * backoff, _LONGEST_BACKOFF)
            # A request may itself be what crashes a server, or be more than any minute allows.
            is_healthy = patience <= 0 and refusal.status in (429, 500) and await self._probe(call)
            result = await self._attempt(call)
            if not isinstance(result, UpstreamRefusal) or not _is_transient(result):
                return result
            if is_healthy and result.status == refusal.status:
                call.trouble = None
                return UpstreamRefusal(result.status, result.text, None)
            refusal = result
            if cause == "outage" and refusal.cause == "rate_limit":
                break
        return refusal

    async def _probe(self, call: UpstreamRequest) -> bool:
        """Whether the same model answers a request that is surely sound."""
        body: dict[str, object] = {"model": call.model}
        if call.route.dialect == "responses":
            body["input"] = PROBE_PROMPT
        else:
            body["messages"] = [{"role": "user", "content": PROBE_PROMPT}]
        body[
            {"chat": "max_completion_tokens", "responses": "max_output_tokens"}.get(
                call.route.dialect, "max_tokens"
            )
        ] = PROBE_TOKENS
        result = await self._attempt(
            UpstreamRequest(call.route, call.model, json.dumps(body).encode(), {}, True)
        )
        if isinstance(result, UpstreamRefusal):
            return False
        result.close()
        call.probes += 1
        return True

    async def _attempt(self, call: UpstreamRequest) -> aiohttp.ClientResponse | UpstreamRefusal:
        call.attempts += 1
        call.billable = True
        try:
            async with asyncio.timeout(self._rate_limits.stall):
                response = await self._post(call)
                with contextlib.ExitStack() as unless_good:
                    unless_good.callback(response.close)
                    refusal = await self._refusal(response, call)
                    if refusal is None:
                        unless_good.pop_all()
                        call.trouble = None
                        return response
        except TRANSPORT_ERRORS as error:
            if type(error) is TimeoutError:
                raise self._stall() from None
            # Only the error's type is told, since its text may quote a header or name the upstream.
            message = f"The provider cannot be reached ({type(error).__name__})."
            refusal = UpstreamRefusal(502, error_body("outage", message), "outage")
        call.billable = False
        call.trouble = refusal.cause
        return refusal

    async def _post(self, call: UpstreamRequest) -> aiohttp.ClientResponse:
        self._client = self._client or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=self._rate_limits.connect),
        )
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if call.route.api == "anthropic":
            headers |= {"anthropic-version": "2023-06-01", **call.headers}
        return await self._client.post(
            self._upstream.base_url + call.route.upstream_path,
            data=io.BytesIO(call.body) if len(call.body) > 2**20 else call.body,
            headers={**headers, **self._upstream.headers},
            proxy=self._upstream.proxy,
            allow_redirects=False,
        )

    async def _refusal(
        self, response: aiohttp.ClientResponse, call: UpstreamRequest
    ) -> UpstreamRefusal | None:
        if response.status == 200:
            call.opening, error = await self._read_opening(response)
            if not (error and (status := status_of_error(error))):
                return None
            return self._refusal_from(status, json.dumps({"type": "error", "error": error}).encode(), call)
        if not 400 <= response.status <= 599:
            message = f"The provider answered with status {response.status}. Redirects are not followed."
            return UpstreamRefusal(421, error_body("outage", message), "outage")
        data = b""
        while len(data) <= _MAX_ERROR_BYTES and (chunk := await response.content.readany()):
            data += chunk
        wait = response.headers.get("Retry-After", "")
        seconds = float(wait) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", wait) else 0
        return replace(self._refusal_from(response.status, data, call), retry_after=seconds)

    async def _read_opening(self, response: aiohttp.ClientResponse) -> tuple[bytes, Any]:
        """A stream as far as the start of its answer, and the error that came instead, if one did.

        A provider may send a 200 and only then report a rate limit, which must earn no retry of the run.
        """
        opening, splitter = bytearray(), EventSplitter()
        if response.content_type == "text/event-stream":
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._rate_limits.preamble):
                    while len(opening) <= MAX_RESPONSE_BYTES and (chunk := await response.content.readany()):
                        opening += chunk
                        for data in map(event_data, splitter.feed(chunk)):
                            if not is_preamble(data):
                                return bytes(opening), error_in(data)
        return bytes(opening), None

    def _refusal_from(self, status: int, data: bytes, call: UpstreamRequest) -> UpstreamRefusal:
        cause = cause_of_status(status, loose_json(data), call.proven)
        text = error_body("withheld", "The provider's error was too long, or not text.")
        if len(data) <= _MAX_ERROR_BYTES and b"\0" not in data:
            with contextlib.suppress(UnicodeDecodeError):
                text = self.redactor.error(data, is_last=cause == "bad_key").decode()
        return UpstreamRefusal(status, text, cause)

    def _stall(self) -> FaultError:
        return FaultError("stall", f"The provider sent nothing for {self._rate_limits.stall:g} seconds.")


def _is_transient(refusal: UpstreamRefusal) -> bool:
    return refusal.cause in ("outage", "rate_limit") and (
        refusal.status >= 500 or refusal.status in (408, 409, 429)
    )
