"""One upstream, shared by every run of a plan: paces calls, retries them, and finds who is to blame."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ambit_replay.formats.tape import Cause, Usage
from ambit_replay.gateway.dialects.json_access import member
from ambit_replay.gateway.dialects.usage import tier_in
from ambit_replay.gateway.routes import Route
from ambit_replay.gateway.upstream.account import Upstream
from ambit_replay.gateway.upstream.connection import Answer, Connection, Rejection
from ambit_replay.gateway.upstream.faults import Diagnosis
from ambit_replay.gateway.upstream.probes import PROBE_USAGE, probe
from ambit_replay.gateway.upstream.queues import Pace, ServerQueue, Wait
from ambit_replay.gateway.upstream.retry_policy import RetryPolicy, wait_for_allowance


@dataclass(eq=False)
class UpstreamRequest:
    """A request that has passed the filter, and how it has fared so far."""

    route: Route
    # None for a list of models.
    model: str | None
    body: bytes
    fields: dict[str, Any]
    headers: Mapping[str, str]
    # Anything that is the same for the calls of one run.
    run: object = None
    # This model has already answered this run, at this kind of endpoint.
    proven: bool = False
    wait: Wait = field(default_factory=Wait)
    # Hears of each of `overheads`, and may raise `FaultError` to stop the retries.
    on_overhead: Callable[[Usage | None], None] = lambda _: None

    attempts: int = field(default=0, init=False)
    # What each probe or failed attempt used, if the provider may charge for it. None is an unknown amount.
    overheads: list[Usage | None] = field(default_factory=list, init=False)
    # It is with the provider, which may be charging for it.
    billable: bool = field(default=False, init=False)
    # What last held it up.
    trouble: Cause | None = field(default=None, init=False)
    # The gateway asked for the stream's usage, which the candidate did not.
    usage_added: bool = field(default=False, init=False)

    def add_overhead(self, usage: Usage | None) -> None:
        self.overheads.append(usage)
        self.on_overhead(usage)


class Provider:
    """Sends calls to one provider, with pacing and retries.

    Use it only on the gateway's loop.
    """

    def __init__(self, upstream: Upstream, policy: RetryPolicy) -> None:
        self.connection = Connection(upstream, policy)
        self._policy = policy
        # Providers limit each model and service tier apart.
        self._paces: defaultdict[tuple[str | None, str | None], Pace] = defaultdict(Pace)
        self._queue = ServerQueue()
        self._refusing_stream_options: set[str | None] = set()

    async def send(self, request: UpstreamRequest) -> Answer | Rejection:
        """Give the start of an answer, or the error that is left after retries. Then call `finish`."""
        if not _lacks_usage(request) or request.model in self._refusing_stream_options:
            return await self._send(request, request.body)
        options = request.fields.get("stream_options")
        options = (options if isinstance(options, dict) else {}) | {"include_usage": True}
        request.usage_added = True
        result = await self._send(request, json.dumps(request.fields | {"stream_options": options}).encode())
        if not _blames_request(result):
            return result
        # The candidate answers only for the request that it wrote.
        if isinstance(result, Answer):
            result.response.close()
        request.usage_added = False
        result = await self._send(request, request.body)
        if isinstance(result, Answer) and not result.is_error:
            self._refusing_stream_options.add(request.model)
        return result

    def finish(self, request: UpstreamRequest) -> None:
        """Note that the provider is no longer working on this request."""
        self._queue.leave(request.wait)
        request.wait.end()

    async def _send(self, request: UpstreamRequest, body: bytes) -> Answer | Rejection:
        pace = self._paces[request.model, tier_in(request.fields)]
        try:
            if pace.is_held:
                request.trouble = "rate_limit"
                await pace.hold(request)
                pace.release(request)
            result = await self._retry(request, body, pace)
        finally:
            pace.release(request)
        if isinstance(result, Rejection):
            return await self._confirm(request, body, result)
        pace.pause(wait_for_allowance(result.response.headers))
        return result

    async def _retry(self, request: UpstreamRequest, body: bytes, pace: Pace) -> Answer | Rejection:
        policy = self._policy
        # Counted in planned pauses, so that the number of attempts does not depend on the machine's load.
        paused: defaultdict[Cause | None, float] = defaultdict(float)
        retries: Counter[Cause | None] = Counter()
        backoff = policy.first_retry
        result = await self._attempt(request, body)
        while isinstance(result, Rejection) and (asked := result.diagnosis.retry_after) is not None:
            cause = result.diagnosis.cause
            patience = policy.rate_limit_patience if cause == "rate_limit" else policy.outage_patience
            if retries[cause] >= policy.retries and paused[cause] >= patience:
                break
            pause, backoff = max(backoff, asked), min(2 * backoff, policy.longest_backoff)
            retries[cause] += 1
            paused[cause] += pause
            if cause == "rate_limit":
                # No other call leaves until this one has got through, so none can starve it.
                pace.pause(pause)
                await pace.hold(request)
            else:
                pace.release(request)
                await asyncio.sleep(pause)
            admitted = asyncio.get_running_loop().call_later(policy.admission, pace.release, request)
            try:
                result = await self._attempt(request, body)
            finally:
                admitted.cancel()
        return result

    async def _confirm(self, request: UpstreamRequest, body: bytes, error: Rejection) -> Answer | Rejection:
        """Settle an error that either side could have caused, by asking the model something sound."""
        is_crash = error.status == 500 and error.diagnosis.cause == "outage"
        is_withdrawal = error.diagnosis.is_local and request.proven
        if not (request.model and request.route.generates and (is_crash or is_withdrawal)):
            return error
        if await probe(
            self.connection, request.route.dialect, request.model, request.fields, request.headers
        ):
            cause: Cause = "bad_key" if error.diagnosis.cause == "bad_key" else "outage"
            return replace(error, diagnosis=Diagnosis(cause))
        request.add_overhead(PROBE_USAGE)
        # The provider may have recovered just before the probe.
        again = await self._attempt(request, body)
        if isinstance(again, Answer) or again.status != error.status:
            return again
        # The time that this took is the candidate's after all.
        request.trouble, request.wait.ended = None, request.wait.began
        return replace(again, diagnosis=Diagnosis(None))

    async def _attempt(self, request: UpstreamRequest, body: bytes) -> Answer | Rejection:
        request.attempts += 1
        request.billable = True
        if request.route.generates:
            self._queue.enter(request.wait, request.run)
        else:
            request.wait.end()
        result = await self.connection.attempt(request.route, body, request.headers)
        if isinstance(result, Answer):
            if request.route.generates and not result.is_error:
                self._queue.note_answer(request.wait)
            return result
        self._queue.leave(request.wait)
        request.billable = False
        if result.diagnosis.cause in ("outage", "rate_limit"):
            # The failed attempt's own time is waiting too.
            request.trouble, request.wait.ended = result.diagnosis.cause, None
        if result.is_billable:
            request.add_overhead(result.usage)
        return result


def _lacks_usage(request: UpstreamRequest) -> bool:
    """Say whether a request would be answered without a count of tokens.

    A chat stream has no count of tokens unless one is asked for.
    """
    is_stream = request.route.dialect == "chat" and request.route.generates and request.fields.get("stream")
    return bool(is_stream) and member(request.fields, "stream_options", "include_usage") is not True


def _blames_request(result: Answer | Rejection) -> bool:
    if isinstance(result, Answer):
        return result.is_error
    return result.diagnosis.cause is None or "stream_options" in result.text
