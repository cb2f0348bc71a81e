"""Where a recorder sends the calls that it has admitted."""

from collections.abc import Mapping
from typing import Protocol

from ambit_replay.formats.tape import ModelApi
from ambit_replay.gateway.record.call import LiveCall
from ambit_replay.gateway.upstream.provider import Provider, UpstreamRequest


class Forwarder(Protocol):
    """Carries one run's calls, to the operator's providers or through a witness."""

    async def forward(self, call: LiveCall, request: UpstreamRequest) -> None:
        """Make the call, and leave its outcome in `call.upstream`. Raises `FaultError` to end the run."""

    async def finish(self) -> None:
        """Hear that the candidate has ended. Raises `FaultError` if its tape cannot stand."""

    async def close(self) -> None: ...


class DirectForwarder:
    """Calls the operator's own providers, which outlive the run."""

    def __init__(self, providers: Mapping[ModelApi, Provider]) -> None:
        self._providers = providers

    async def forward(self, call: LiveCall, request: UpstreamRequest) -> None:
        await call.upstream.forward(self._providers[request.route.api], request, call.writer)

    async def finish(self) -> None:
        pass

    async def close(self) -> None:
        pass
