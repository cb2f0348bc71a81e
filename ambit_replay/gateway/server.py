"""The gateway of one plan: a synchronous, thread-safe wrapper around an event loop."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.tape import ModelApi, ModelBudget, Playback, Recording, RunEnding, Tape
from ambit_replay.formats.usage import Halt
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.record.cost_limit import CostLimit
from ambit_replay.gateway.session import Session
from ambit_replay.gateway.upstream.account import upstream_from
from ambit_replay.gateway.upstream.retry_policy import RetryPolicy
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.tapes import CallFile, TapeReader, TapeWriter

if TYPE_CHECKING:
    from aiohttp import web

    from ambit_replay.gateway.event_loop import EventLoop
    from ambit_replay.gateway.record.forwarder import Forwarder
    from ambit_replay.gateway.upstream.provider import Provider


class Gateway:
    """Records and replays the model calls of a plan's runs.

    `variables` name the upstreams and keys, and are by default the process's own. Replay needs none.

    `allowed_fields` are request fields that the operator knows to be harmless on their server.
    """

    def __init__(
        self,
        variables: Mapping[str, str] | None = None,
        *,
        prices: Prices | None = None,
        cost_limit: CostLimit | None = None,
        retry_policy: RetryPolicy | None = None,
        allowed_fields: Collection[str] = (),
    ) -> None:
        self._variables = os.environ if variables is None else variables
        self._prices = prices
        self._cost_limit = cost_limit or CostLimit(None)
        self._retry_policy = retry_policy or RetryPolicy()
        self._halts: dict[str, Halt] = {}
        self._allowed_fields = frozenset(allowed_fields)
        self._lock = threading.Lock()
        self._loop: EventLoop | None = None
        self._providers: dict[ModelApi, Provider] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def halt(self) -> Halt | None:
        """The first of `halts`, if there is any."""
        return next(iter(self.halts.values()), None)

    @property
    def halts(self) -> dict[str, Halt]:
        """Why runs have stopped early, under the words that name whose: the plan's, or one caller's."""
        of_plan = self._cost_limit.halt
        return self._halts | ({"The plan": of_plan} if of_plan else {})

    def halt_for(self, caller: str) -> Halt | None:
        """Say why no more runs of this caller should start. Those under way end at their next call."""
        return self._cost_limit.halt or self._halts.get(caller)

    @property
    def spent(self) -> float:
        return self._cost_limit.spent

    def check(self, apis: Sequence[ModelApi], budget: ModelBudget, *, witnessed: bool = False) -> None:
        """Raise `InputError` if such a run could not be recorded. It opens no connection."""
        for api in () if witnessed else apis:
            upstream_from(api, self._variables)
        if (
            apis
            and not self._prices
            and (budget.model_cost is not None or self._cost_limit.max_cost is not None)
        ):
            raise InputError(
                "A limit on cost cannot be enforced without prices.", "Give a file of prices with --prices."
            )

    def check_model(self, api: ModelApi, model: str) -> None:
        """Ask the provider, and raise `InputError` if it has no such model or refuses the key."""
        from ambit_replay.gateway.upstream.probes import check_model

        self._started().run(check_model(self._provider(api).connection, api, model))

    @contextlib.contextmanager
    def record(
        self,
        apis: Sequence[ModelApi],
        budget: ModelBudget,
        blobs: Blobs,
        stop: threading.Event,
        *,
        kills: bool = False,
        caller: str = "The caller",
        witness: Callable[[str], Forwarder] | None = None,
    ) -> Iterator[Session[Recording]]:
        """Serve one run from the operator's upstreams. `stop` is set if the gateway ends the run.

        With `kills`, setting it kills the caller, so the call that ends the run is left unanswered.
        `caller` names the candidate or judge, whose later runs a lasting fault also stops.
        `witness` is given the tape's salt, and then carries the calls in place of those upstreams.
        """
        from ambit_replay.gateway.http import Handlers
        from ambit_replay.gateway.record.forwarder import DirectForwarder
        from ambit_replay.gateway.record.recorder import Recorder, RecordingSettings

        self.check(apis, budget, witnessed=witness is not None)
        loop = self._started()
        settings = RecordingSettings(self._cost_limit, self._prices, self._allowed_fields, self._halts)
        with contextlib.closing(TapeWriter(blobs, apis)) as writer:
            forwarder = (
                witness(writer.salt)
                if witness
                else DirectForwarder({api: self._provider(api) for api in apis})
            )
            recorder = Recorder(
                settings, caller, apis, forwarder, budget, writer, stop, Handlers(kills=kills)
            )

            def finish(ending: RunEnding, ended_at: float) -> tuple[Recording, str]:
                end = loop.run(recorder.end(ending, ended_at))
                recording = Recording(
                    tape=writer.store(end), use=recorder.meter.use, interruption=end.interruption
                )
                return recording, recorder.fault.detail if recorder.fault else ""

            # A call whose client hangs up is still read to its end, or its tokens would go uncounted.
            with loop.serve_handler(recorder.handle, cancel=False) as path:
                try:
                    yield Session(path, apis, finish, clock=recorder.clock)
                finally:
                    loop.run(recorder.close())

    @contextlib.contextmanager
    def replay(
        self,
        apis: Sequence[ModelApi],
        budget: ModelBudget,
        tape: Tape,
        blobs: Blobs,
        stop: threading.Event,
        *,
        kills: bool = False,
    ) -> Iterator[Session[Playback]]:
        """Serve one run from its tape, which is checked first. `stop` and `kills` are as for `record`."""
        from ambit_replay.gateway.http import Handlers
        from ambit_replay.gateway.replay.player import Player

        reader = TapeReader(tape, blobs)
        if set(reader.start.apis) != set(apis):
            raise VerificationError("The tape was recorded for other model APIs than the candidate declares.")
        with contextlib.closing(CallFile()) as calls:
            handlers = Handlers(kills=kills)
            player = Player(reader, calls, stop, handlers)
            reader.check_budget(budget)
            loop = self._started()
            with loop.serve_handler(player.handle, cancel=True) as path:
                try:
                    yield Session(path, apis, lambda ending, _: (loop.run(player.end(tape, ending)), ""))
                finally:
                    loop.run(handlers.close())

    def serve(self, application: web.Application) -> contextlib.AbstractContextManager[Path]:
        """Serve an application on the gateway's loop. Gives the Unix socket to put in `Job.ports`."""
        return self._started().serve_application(application)

    def close(self) -> None:
        with self._lock:
            loop, self._loop = self._loop, None
            providers, self._providers = self._providers, {}
        if loop:
            for provider in providers.values():
                loop.run(provider.connection.close())
            loop.close()

    def _started(self) -> EventLoop:
        from ambit_replay.gateway.event_loop import EventLoop

        with self._lock:
            self._loop = self._loop or EventLoop()
            return self._loop

    def _provider(self, api: ModelApi) -> Provider:
        from ambit_replay.gateway.upstream.provider import Provider

        with self._lock:
            if api not in self._providers:
                self._providers[api] = Provider(upstream_from(api, self._variables), self._retry_policy)
            return self._providers[api]
