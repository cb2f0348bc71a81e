"""Finding the installed kinds of service, and checking a case's script against them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Annotated, Any

from pydantic import Field

from ambit_replay.errors import InputError
from ambit_replay.formats.document import Document
from ambit_replay.formats.services import Cue, Phase, Service
from ambit_replay.services.base import NoArguments, SimulatedService
from ambit_replay.store.config_files import unknown_name, validate_settings

MAX_SERVICES = 16
MAX_PHASES = 256
_REMEDY = "Correct it, then run the command again."


class Stall(Document):
    """A scripted fault that delays a request."""

    seconds: Annotated[float, Field(gt=0, le=3600)] = 30


class ScriptedFailure(Document):
    """A scripted fault that answers a request with an error."""

    status: Annotated[int, Field(ge=400, le=599)] = 503


FAULTS: Mapping[str, type[Document]] = {
    "kill": NoArguments,
    "disconnect": NoArguments,
    "stall": Stall,
    "fail": ScriptedFailure,
}


@dataclass(frozen=True)
class FaultScript:
    """A case's services and phases, checked. Each cue stands beside its parsed `with`."""

    services: Mapping[str, tuple[type[SimulatedService[Any]], Document]]
    cues: Mapping[str, Sequence[tuple[Cue, Document]]]


@functools.cache
def _installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="ambit_replay.services")}


def check_services(services: Sequence[Service], phases: Sequence[Phase], origin: str) -> FaultScript:
    """Raise `InputError` unless this installation can host them."""
    _require_few_and_distinct([each.name for each in services], "services", MAX_SERVICES, origin)
    _require_few_and_distinct([each.name for each in phases], "phases", MAX_PHASES, origin)
    kinds = {service.name: _read_service(service, services, phases, origin) for service in services}
    operations = [f"{name}.{each}" for name, (kind, _) in kinds.items() for each in kind.operations]
    deeds = dict(FAULTS)
    for name, (kind, _) in kinds.items():
        deeds |= {f"{name}.{action}": model for action, model in kind.actions.items()}

    def read_cue(cue: Cue, place: str) -> tuple[Cue, Document]:
        if not operations:
            raise InputError(f"{origin}: `{place}` has no service to wait at.", "Add one under [[services]].")
        if cue.at not in operations:
            raise InputError(f"{origin}: `{place}`: {unknown_name('operation', cue.at, operations)}", _REMEDY)
        if cue.do not in deeds:
            raise InputError(f"{origin}: `{place}`: {unknown_name('action', cue.do, list(deeds))}", _REMEDY)
        return cue, validate_settings(cue.data, deeds[cue.do], origin, prefix=f"{place}.with")

    cues = {
        phase.name: [read_cue(cue, f"phases.{phase.name}.cues.{n}") for n, cue in enumerate(phase.cues)]
        for phase in phases
    }
    return FaultScript(kinds, cues)


def _read_service(
    service: Service, services: Sequence[Service], phases: Sequence[Phase], origin: str
) -> tuple[type[SimulatedService[Any]], Document]:
    if service.kind not in _installed():
        raise InputError(
            f"{origin}: {unknown_name('kind of service', service.kind, list(_installed()))}",
            "If another package provides that kind, install it.",
        )
    kind: type[SimulatedService[Any]] = _installed()[service.kind].load()
    place = f"services.{service.name}.settings"
    settings = validate_settings(service.settings, kind.settings_model, origin, prefix=place)
    try:
        kind.check(settings, services, phases)
    except ValueError as error:
        raise InputError(f"{origin}: `{place}`: {error}.", _REMEDY) from None
    return kind, settings


def _require_few_and_distinct(names: Sequence[str], noun: str, most: int, origin: str) -> None:
    if len(names) > most:
        raise InputError(f"{origin}: a case may have at most {most} {noun}.", "Split the case.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{origin}: two {noun} are named {repeated[0]}.", "Rename one of them.")
