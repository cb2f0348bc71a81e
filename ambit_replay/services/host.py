"""Serves a case's simulated services to one phase of a run."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from ambit_replay.formats.services import Phase
from ambit_replay.gateway.server import Gateway
from ambit_replay.services.base import NoAnswerError, ScriptedFailureError, SimulatedService
from ambit_replay.services.run_state import RunState

FIRST_PORT = 14200
MAX_REQUEST_BYTES = 2**20
# On every answer, so that a client can tell a simulation from a tunnel to the real thing.
SIMULATED_HEADER = "X-Simulated-Service"


@dataclass(frozen=True)
class Hosted:
    """The ports and variables that a phase's `Job` needs to reach the services."""

    ports: Mapping[int, Path]
    variables: Mapping[str, str]


@contextlib.contextmanager
def host_phase(
    run_state: RunState, phase: Phase, gateway: Gateway, stop: threading.Event
) -> Iterator[Hosted]:
    """Serve the services for the length of one phase.

    Each phase gets sockets of its own, so that no request of a dead phase can arrive in the next.
    """
    run_state.begin(phase, stop)
    ports = {}
    variables: dict[str, str] = {}
    with contextlib.ExitStack() as stack:
        for port, (name, service) in enumerate(run_state.services.items(), FIRST_PORT):
            ports[port] = stack.enter_context(gateway.serve(application_of(service)))
            own = service.variables(f"http://127.0.0.1:{port}")
            variables |= {f"{name.upper()}_{key}": value for key, value in own.items()}
        yield Hosted(ports, variables)


def application_of(service: SimulatedService[Any]) -> web.Application:
    async def mark(_request: web.Request, response: web.StreamResponse) -> None:
        response.headers[SIMULATED_HEADER] = service.name

    async def end(_application: web.Application) -> None:
        service.run_state.end()

    application = web.Application(middlewares=[_faults], client_max_size=MAX_REQUEST_BYTES)
    application.add_routes(service.routes())
    application.on_response_prepare.append(mark)
    application.on_shutdown.append(end)
    return application


@web.middleware
async def _faults(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except ScriptedFailureError as failure:
        response = web.json_response({"message": "Server Error"}, status=failure.status)
    except NoAnswerError:
        if request.transport:
            request.transport.abort()
        return web.Response()
    # The host's clock is no part of a simulation.
    response.headers.setdefault("Date", "Thu, 01 Jan 1970 00:00:00 GMT")
    return response
