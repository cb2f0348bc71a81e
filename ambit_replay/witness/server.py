"""The witness's HTTP server: who may ask, and how much."""

import asyncio
import contextlib
import logging
import sqlite3
import ssl
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ambit_replay.errors import AmbitReplayError, InputError, MachineError, VerificationError
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import MAX_SAFE_INTEGER, Document
from ambit_replay.formats.plan import Plan
from ambit_replay.formats.witness import WitnessRequest
from ambit_replay.gateway.record.cost_limit import CostLimit
from ambit_replay.gateway.routes import MAX_REQUEST_BYTES
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES, authenticate
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.verifier import Verifier
from ambit_replay.witness import protocol
from ambit_replay.witness.calls import Calls, CallSettings
from ambit_replay.witness.log import Log
from ambit_replay.witness.registry import Registry
from ambit_replay.witness.starts import Starts

_HEAD_SECONDS = 10
_BODY_SECONDS = 120
_IDLE_SECONDS = 60
_SHUTDOWN_SECONDS = 0.1
_BACKLOG = 1024
_STATUSES = {InputError.exit_code: 400, VerificationError.exit_code: 403, MachineError.exit_code: 503}
_log = logging.getLogger(__name__)
# A stranger's malformed HTTP must not fill the operator's terminal.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)

SignedHead = TypeVar("SignedHead", protocol.CallHead, protocol.StopHead)


class Witness:
    """The witness's HTTP server.

    `read_policy` is called for each request of a runner, so a change of trust needs no restart.
    """

    def __init__(
        self, log: Log, identity: Identity, read_policy: Callable[[], TrustPolicy], settings: CallSettings
    ) -> None:
        self._log = log
        self._signer = identity.signer
        self._read_policy = read_policy
        self._policy = read_policy()
        self._starts = Starts(log)
        self._registry = Registry(log, self._starts, identity)
        self._calls = Calls(settings)
        self._cost_limits: dict[frozenset[str], CostLimit] = {}

    @contextlib.asynccontextmanager
    async def listening(self, host: str, port: int, tls: ssl.SSLContext | None) -> AsyncIterator[int]:
        """Serve until the block ends, and give the port."""
        server = web.Server(
            self._handle,
            access_log=None,
            logger=_SILENT,
            keepalive_timeout=_IDLE_SECONDS,
            auto_decompress=False,
        )
        runner = web.ServerRunner(server, shutdown_timeout=_SHUTDOWN_SECONDS)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port, ssl_context=tls, backlog=_BACKLOG).start()
            except OSError as error:
                raise MachineError(
                    f"The witness cannot listen on port {port} of {host}: {error.strerror}.",
                    "Choose another with --port or --host.",
                ) from None
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()
            await self._calls.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            match request.method, request.path:
                case "POST", protocol.CALL_PATH:
                    return await self._call(request)
                case "POST", protocol.STOP_PATH:
                    head = await self._read_signed(request, protocol.StopHead)
                    return _reply(protocol.Stopped(calls=len((await self._starts.stop(head.start)).digests)))
                case "POST", protocol.RUNNER_PATH:
                    return _reply(await self._serve_runner(request))
                case "GET", protocol.LOG_PATH:
                    size = min(max(int(request.query.get("after", "0")), 0), MAX_SAFE_INTEGER)
                    digests = self._log.digests_after(size, protocol.LOG_PAGE_ENTRIES)
                    return _reply(protocol.LogPage(entries=tuple(digests)))
            return _refusal(InputError("This is an ambit-replay witness, and it has no such endpoint."), 404)
        except AmbitReplayError as error:
            return _refusal(error)
        except TimeoutError:
            return _refusal(MachineError("The request did not arrive in time."), 408)
        except (ValueError, ConnectionError, HttpProcessingError):
            return _refusal(InputError("The request is malformed."))
        except sqlite3.Error as error:
            _log.warning("The log cannot be written: %s", error)
            return _refusal(MachineError("The witness cannot write its log.", "Tell its operator."))

    async def _serve_runner(self, request: web.BaseRequest) -> Document | bytes:
        head = await _read(request, protocol.MAX_HEAD_BYTES, _HEAD_SECONDS)
        # A trust file that is being edited must not be taken for the runner's mistake.
        try:
            self._policy = policy = self._read_policy()
        except InputError as error:
            _log.warning("%s", error.message)
            raise MachineError("The witness cannot read whom it trusts.", "Tell its operator.") from None
        signed = authenticate(head, "The request", WitnessRequest, roots=policy.roots)
        runner, asked = signed.signer, signed.predicate
        if not policy.trusts(runner, "runner"):
            raise VerificationError(
                f"It does not trust you, {runner}, as a runner.",
                "Send its operator the file from `key export`, for `trust add FILE --role runner`.",
            )
        Verifier(policy).require_unrevoked(signed, "The request")
        if asked.action == "hello":
            return protocol.Greeting(signer=self._signer, apis=tuple(self._calls.settings.upstreams))
        if asked.witness != self._signer:
            raise VerificationError("The request is for another witness.")
        limit = MAX_ATTESTATION_BYTES if asked.action == "register" else protocol.MAX_HEAD_BYTES
        body = await _read_body(request, limit, asked.body)
        match asked.action:
            case "register":
                self._registry.register(runner, authenticate(body, "The plan", Plan, roots=policy.roots))
                return b""
            case "start":
                start = await self._registry.start(
                    runner, protocol.StartRequest.from_bytes(body, "The request")
                )
                return protocol.Started(start=start)
            case "receipt":
                return await self._registry.receipt(
                    runner, protocol.ReceiptRequest.from_bytes(body, "The request")
                )
            case "close":
                return self._registry.close(runner, body.decode(), policy.party_of(runner))

    async def _call(self, request: web.BaseRequest) -> web.StreamResponse:
        head = await self._read_signed(request, protocol.CallHead)
        start = self._starts.find(head.start)
        if not self._policy.trusts(start.runner, "runner"):
            raise VerificationError("It no longer trusts you as a runner.")
        body = await _read_body(request, MAX_REQUEST_BYTES, head.body)
        party = self._policy.party_of(start.runner)
        if party not in self._cost_limits:
            self._cost_limits[party] = CostLimit(self._calls.settings.max_cost, self._log.spent_by(party))
        return await self._calls.serve(request, start, head, body, self._cost_limits[party])

    async def _read_signed(self, request: web.BaseRequest, kind: type[SignedHead]) -> SignedHead:
        """Read a head that the key of its start has signed."""
        data = await _read(request, protocol.MAX_HEAD_BYTES, _HEAD_SECONDS)
        head = kind.model_validate_json(data)
        signature = bytes.fromhex(request.headers.get(protocol.SIGNATURE_HEADER, ""))
        if not self._starts.key_of(head.start).has_signed(data, signature):
            raise VerificationError("The request is not signed with its attempt's key.")
        return head


async def _read(request: web.BaseRequest, limit: int, seconds: float) -> bytes:
    async with asyncio.timeout(seconds):
        return await protocol.read_frame(request.content, limit)


async def _read_body(request: web.BaseRequest, limit: int, digest: str) -> bytes:
    body = await _read(request, limit, _BODY_SECONDS)
    if digest_of(body) != digest:
        raise VerificationError("The request's body is not the one that was signed.")
    return body


def _reply(content: Document | bytes, status: int = 200) -> web.Response:
    body = content if isinstance(content, bytes) else content.to_bytes()
    return web.Response(status=status, body=body, content_type="application/json")


def _refusal(error: AmbitReplayError, status: int | None = None) -> web.Response:
    _log.info("Refused a request: %r", error.message)
    refusal = protocol.Refusal(message=error.message, remedy=error.remedy)
    response = _reply(refusal, status or _STATUSES[error.exit_code])
    response.force_close()
    return response
