"""The runner's HTTP client for one witness. It waits for a witness that is restarting."""

import asyncio
import contextlib
import io
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp

from ambit_replay.errors import InputError, MachineError, VerificationError
from ambit_replay.gateway.upstream.account import is_loopback, is_plain_url, proxy_for
from ambit_replay.gateway.upstream.connection import TRANSPORT_ERRORS
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES
from ambit_replay.witness.protocol import MAX_HEAD_BYTES, Refusal, frame

# For how many seconds a witness may be out of reach before it counts as down.
PATIENCE = 30.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_CONNECT_SECONDS = 15
_SILENCE_SECONDS = 120
_RESUME = "Repeat the command once it is back, and the plan will resume."

Result = TypeVar("Result")


def checked_url(url: str) -> str:
    """Return a witness's address. Raises `InputError` unless it is HTTPS, or HTTP on loopback."""
    if not is_plain_url(url):
        raise InputError(
            "A witness's address must be an http or https URL with no user, password or query.",
            "Write it like https://witness.example.org.",
        )
    parts = urlsplit(url)
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise InputError(
            f"{url} would send your cases over the network unencrypted.",
            "Use https. Plain http is only for a witness on this machine.",
        )
    return url.rstrip("/")


class WitnessConnection:
    """Sends requests to one witness.

    Use it on one event loop. `gives_up` says when to stop waiting early.
    """

    def __init__(self, url: str, gives_up: Callable[[], bool] = lambda: False) -> None:
        self.url = checked_url(url)
        self._gives_up = gives_up
        self._proxy = proxy_for(self.url, os.environ)
        self._client: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def ask(
        self,
        path: str,
        *frames: bytes,
        headers: Mapping[str, str] | None = None,
        patience: float | None = None,
    ) -> bytes:
        """Send a request until it is answered, and return the whole answer. With no frames it is a GET."""

        async def once() -> bytes:
            async with self.send(path, *frames, headers=headers) as response:
                return await _read_up_to(response, MAX_ATTESTATION_BYTES)

        return await self.patiently(once, patience)

    async def patiently(self, work: Callable[[], Awaitable[Result]], patience: float | None = None) -> Result:
        """Repeat `work` while the witness cannot be reached. Raises `MachineError` if it stays down."""
        deadline, pause = None, _FIRST_PAUSE
        while True:
            try:
                return await work()
            except aiohttp.ClientSSLError as error:
                raise MachineError(
                    f"No secure connection can be made to the witness at {self.url}: {error.os_error}.",
                    "Check the address. For a private certificate, name its authority in SSL_CERT_FILE.",
                ) from None
            except TRANSPORT_ERRORS as error:
                deadline = deadline or time.monotonic() + (PATIENCE if patience is None else patience)
                if time.monotonic() >= deadline or self._gives_up():
                    problem = f"The witness at {self.url} cannot be reached ({type(error).__name__})."
                    raise MachineError(problem, _RESUME) from None
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    @contextlib.asynccontextmanager
    async def send(
        self, path: str, *frames: bytes, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request once. A refusal is raised as the error that the witness gave."""
        self._client = self._client or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS),
        )
        data = b"".join(map(frame, frames))
        async with self._client.request(
            "POST" if frames else "GET",
            self.url + path,
            data=io.BytesIO(data) if len(data) > 2**20 else data or None,
            headers={"Accept-Encoding": "identity", **(headers or {})},
            proxy=self._proxy,
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                raise self._error_in(response.status, await _read_up_to(response, MAX_HEAD_BYTES))
            yield response

    def _error_in(self, status: int, data: bytes) -> Exception:
        try:
            said = Refusal.model_validate_json(data)
        except ValueError:
            # A proxy answers so for a witness that is restarting.
            if status >= 500:
                return ConnectionError()
            return InputError(f"{self.url} answered with status {status}.", "Check that it is a witness.")
        kind = VerificationError if status == 403 else InputError if status in (400, 404) else MachineError
        return kind(f"The witness at {self.url} refused. {said.message}", said.remedy)


async def _read_up_to(response: aiohttp.ClientResponse, limit: int) -> bytes:
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > limit:
            raise MachineError(f"The witness's answer is larger than the limit of {limit} bytes.")
    return bytes(data)
