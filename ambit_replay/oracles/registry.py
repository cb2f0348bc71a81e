"""Finding the installed kind of oracle that a case names."""

import functools
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from ambit_replay.errors import InputError
from ambit_replay.formats.oracle import OracleRules
from ambit_replay.oracles.base import Oracle
from ambit_replay.store.config_files import unknown_name, validate_settings


@functools.cache
def _installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="ambit_replay.oracles")}


@functools.cache
def _load(kind: str) -> type[Oracle[Any]]:
    loaded: type[Oracle[Any]] = _installed()[kind].load()
    return loaded


def make_oracle(rules: OracleRules, settings: Mapping[str, Any], origin: str) -> Oracle[Any]:
    """Create the oracle of the kind that a case names."""
    if rules.kind not in _installed():
        raise InputError(
            f"{origin}: {unknown_name('kind of oracle', rules.kind, list(_installed()))}",
            "If another package provides that kind, install it.",
        )
    kind = _load(rules.kind)
    shared_keys = OracleRules.model_fields
    return kind(
        rules,
        validate_settings(settings, kind.settings_model, origin, prefix="oracle", also_known=shared_keys),
    )
