"""The simulated services that are installed."""

from collections.abc import Sequence

from ambit_replay.errors import InputError
from ambit_replay.formats.services import Phase, Service


def check_services(services: Sequence[Service], phases: Sequence[Phase], origin: str) -> None:
    """Raise `InputError` unless this installation can host them."""
    if services or phases:
        raise InputError(f"{origin}: no simulated service is installed.")
