"""One attempt at a call: adds the credentials, and reads enough to tell an answer from an error."""

import asyncio
import contextlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError

from ambit_replay.formats.tape import Usage
from ambit_replay.gateway.dialects.json_access import loose_json, member
from ambit_replay.gateway.dialects.responses import ResponseSummary, error_in, is_preamble
from ambit_replay.gateway.dialects.sse import DONE, EventSplitter, event_data
from ambit_replay.gateway.routes import MAX_RESPONSE_BYTES, Route, error_body
from ambit_replay.gateway.upstream.account import Upstream
from ambit_replay.gateway.upstream.faults import Diagnosis, FaultError, diagnose, message_of, status_of_error
from ambit_replay.gateway.upstream.redaction import Redactor
from ambit_replay.gateway.upstream.retry_policy import RetryPolicy

TRANSPORT_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
_MAX_ERROR_BYTES = 2**20
_MAX_QUOTED = 300
_UNANSWERED = {"message": "The stream ended before the answer began."}
_PASSING_OUTAGE = Diagnosis("outage", retry_after=0)


class OversizedError(FaultError):
    """A provider's response is larger than the limit."""

    def __init__(self) -> None:
        super().__init__("outage", f"The response is larger than {MAX_RESPONSE_BYTES} bytes.")


@dataclass(frozen=True)
class Answer:
    """A response of status 200. `opening` is the whole of a plain one, or a stream up to its first words."""

    response: aiohttp.ClientResponse
    opening: bytes
    # An error for which the request is to blame came in place of the answer.
    is_error: bool = False

    @property
    def is_stream(self) -> bool:
        return _is_stream(self.response)


@dataclass(frozen=True)
class Rejection:
    """An error, with no credential in its `text`."""

    status: int
    text: str
    diagnosis: Diagnosis
    # The provider had done work that it may charge for. `usage` is how much, if it said.
    is_billable: bool = False
    usage: Usage | None = None

    @property
    def summary(self) -> str:
        message = message_of(member(loose_json(self.text), "error")) or self.text
        printable = "".join(each if each.isprintable() else " " for each in message[:_MAX_QUOTED])
        return f"Status {self.status}: {printable}"


class Connection:
    """The HTTP client for one upstream."""

    def __init__(self, upstream: Upstream, policy: RetryPolicy) -> None:
        self.redactor = Redactor(upstream.key)
        self._upstream = upstream
        self._policy = policy
        self._client: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def attempt(self, route: Route, body: bytes, headers: Mapping[str, str]) -> Answer | Rejection:
        """Send a request once. Raises `FaultError` if the provider falls silent or sends too much."""
        response = None
        try:
            async with asyncio.timeout(self._policy.stall):
                response = await self._request(route, body, headers)
            with contextlib.ExitStack() as unless_answered:
                unless_answered.callback(response.close)
                result = await self._examine(response, route)
                if isinstance(result, Answer):
                    unless_answered.pop_all()
                return result
        except TRANSPORT_ERRORS as error:
            if type(error) is TimeoutError:
                raise self._stall() from None
            # Only the error's type is told, since its text may quote a header or name the upstream.
            was_answering = response is not None and response.status == 200
            problem = "The response broke off" if response else "The provider cannot be reached"
            return _outage(f"{problem} ({type(error).__name__}).", is_billable=was_answering)

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        """Read the next bytes of a response, or none at its end. Raises one of `TRANSPORT_ERRORS`."""
        try:
            async with asyncio.timeout(self._policy.stall):
                return await response.content.readany()
        except TimeoutError:
            raise self._stall() from None

    async def _request(self, route: Route, body: bytes, given: Mapping[str, str]) -> aiohttp.ClientResponse:
        self._client = self._client or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=self._policy.connect),
        )
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if route.api == "anthropic":
            headers |= {"anthropic-version": "2023-06-01", **given}
        return await self._client.request(
            route.method,
            self._upstream.base_url + route.upstream_path,
            data=io.BytesIO(body) if len(body) > 2**20 else body or None,
            headers={**headers, **self._upstream.headers},
            proxy=self._upstream.proxy,
            allow_redirects=False,
        )

    async def _examine(self, response: aiohttp.ClientResponse, route: Route) -> Answer | Rejection:
        if 400 <= response.status <= 599:
            data = await self._read_up_to(response, _MAX_ERROR_BYTES)
            diagnosis = diagnose(response.status, loose_json(data), response.headers)
            return Rejection(response.status, self._error_text(data, diagnosis), diagnosis)
        if response.status != 200:
            message = f"The provider answered with status {response.status}. Redirects are not followed."
            return Rejection(421, error_body("outage", message), Diagnosis("outage"))
        summary = ResponseSummary(route)
        if _is_stream(response):
            opening, error = await self._read_opening(response)
        else:
            opening = await self._read_up_to(response, MAX_RESPONSE_BYTES)
            if len(opening) > MAX_RESPONSE_BYTES:
                raise OversizedError
            body = loose_json(opening.decode(errors="replace"))
            # Together gives its models as a bare list.
            if not isinstance(body, dict | list if route.purpose == "list" else dict):
                return _outage("The provider's answer is not a JSON object.")
            summary.read_body(body)
            error = summary.error
        if not error:
            return Answer(response, opening)
        status = status_of_error(error)
        diagnosis = diagnose(status, error, response.headers)
        if diagnosis.cause is None:
            return Answer(response, opening, is_error=True)
        text = self._error_text(json.dumps({"type": "error", "error": error}).encode(), diagnosis)
        return Rejection(status, text, diagnosis, summary.usage is not None, summary.usage)

    async def _read_up_to(self, response: aiohttp.ClientResponse, limit: int) -> bytes:
        data = bytearray()
        while len(data) <= limit and (chunk := await self.read(response)):
            data += chunk
        return bytes(data)

    async def _read_opening(self, response: aiohttp.ClientResponse) -> tuple[bytes, Any]:
        """Read a stream as far as the start of its answer, and give the error that came instead, if any."""
        opening, splitter = bytearray(), EventSplitter()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._policy.preamble):
                while len(opening) <= MAX_RESPONSE_BYTES and (chunk := await response.content.readany()):
                    opening += chunk
                    for data in map(event_data, splitter.feed(chunk)):
                        if not is_preamble(data):
                            return bytes(opening), _UNANSWERED if data == DONE else error_in(data)
                # The last event may lack its blank line, and an error may come as bare JSON.
                last = event_data(bytes(splitter.rest)) or loose_json(bytes(opening))
                return bytes(opening), _UNANSWERED if is_preamble(last) else error_in(last)
        return bytes(opening), None

    def _error_text(self, data: bytes, diagnosis: Diagnosis) -> str:
        if len(data) <= _MAX_ERROR_BYTES and b"\0" not in data:
            with contextlib.suppress(UnicodeDecodeError):
                return self.redactor.error(data, is_last=diagnosis == Diagnosis("bad_key")).decode()
        return error_body("withheld", "The provider's error was too long, or not text.")

    def _stall(self) -> FaultError:
        return FaultError("stall", f"The provider sent nothing for {self._policy.stall:g} seconds.")


def _is_stream(response: aiohttp.ClientResponse) -> bool:
    return response.content_type == "text/event-stream"


def _outage(message: str, *, is_billable: bool = False) -> Rejection:
    return Rejection(502, error_body("outage", message), _PASSING_OUTAGE, is_billable)
