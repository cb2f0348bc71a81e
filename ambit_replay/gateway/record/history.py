"""What a run's calls have shown so far, as evidence of who is to blame for how the run ends."""

import time

from ambit_replay.formats.tape import RunEnding
from ambit_replay.gateway.record.call import LiveCall
from ambit_replay.gateway.routes import Dialect, Route
from ambit_replay.gateway.upstream.faults import FaultError

# No client gives up on a call in fewer seconds than this.
_SHORTEST_CLIENT_TIMEOUT = 1


class RunHistory:
    """What a run's calls have shown so far.

    `ids` are those of the responses and items that this run has been given.
    """

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.ids: set[str] = set()
        # No model has answered this run, and the last one that it asked for is not there.
        self.unavailable: FaultError | None = None
        self._open: set[LiveCall] = set()
        self._answered: set[tuple[Dialect, str | None]] = set()
        self._last_ended = self.began
        self._latest: LiveCall | None = None
        self._latest_was_heard = False
        self._has_made_parallel_calls = False

    @property
    def has_answers(self) -> bool:
        return bool(self._answered)

    @property
    def open_calls(self) -> int:
        return len(self._open)

    def has_answered(self, route: Route, model: str | None) -> bool:
        return (route.dialect, model) in self._answered

    def had_open_call_at(self, moment: float) -> bool:
        # A call that was open at a kill may have ended while the job's files were captured.
        return bool(self._open) or self._last_ended > moment

    def begin(self, call: LiveCall) -> None:
        self._has_made_parallel_calls |= any(not other.writer.has_hung_up for other in self._open)
        self._open.add(call)
        self._latest, self._latest_was_heard = call, False

    def end(self, call: LiveCall) -> None:
        self._open.discard(call)
        self._last_ended = time.monotonic()
        request, upstream = call.request, call.upstream
        if call is self._latest:
            self._latest_was_heard = not call.writer.has_hung_up
        if upstream.summary:
            self.ids |= upstream.summary.ids
        if request and request.route.generates and upstream.outcome == "answered":
            self._answered.add((request.route.dialect, request.model))
        if request and request.route.is_billed and upstream.outcome in ("answered", "rejected"):
            self.unavailable = None if self._answered else upstream.unavailable

    def excuse(self, ending: RunEnding, ended_at: float) -> FaultError | None:
        """Find the provider's fault that made the run time out or give up, if the calls show one."""
        if ending == "timeout":
            return self._excuse_timeout()
        return self._excuse_giving_up(ended_at) if ending == "exited" else None

    def _excuse_timeout(self) -> FaultError | None:
        """Find a provider's fault that explains a timeout.

        A candidate can always have a call in flight, so that alone does not blame the provider.
        """
        now = time.monotonic()
        for call in self._open:
            if call.upstream.status is None and now - call.wait.began > (now - self.began) / 2:
                if call.request and call.request.trouble == "outage":
                    return FaultError("outage", "The run's time went in retrying one call.")
                if not self._answered:
                    return FaultError("stall", "The run's time went in waiting for a first answer.")
        return None

    def _excuse_giving_up(self, ended_at: float) -> FaultError | None:
        """Find a provider's fault that explains why the candidate gave up.

        The run's clock stops during retries, but the timeout of the candidate's own client does not.
        """
        call = self._latest
        if not (call and call.request and call.request.trouble) or self._latest_was_heard or call.writer.sent:
            return None
        waited = min(call.wait.seconds, ended_at - call.wait.began)
        # A burst of calls can provoke a rate limit, which must not earn the run another attempt.
        may_be_provoked = call.request.trouble == "rate_limit" and self._has_made_parallel_calls
        if waited < _SHORTEST_CLIENT_TIMEOUT or may_be_provoked:
            return None
        return FaultError(call.request.trouble, "The candidate gave up on a call that was being retried.")
