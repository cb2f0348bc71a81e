"""A JSON Schema for every format, generated from the model that reads it."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any

from ambit_replay import formats
from ambit_replay.cases.candidate_folder import CandidateFile
from ambit_replay.cases.folder import CaseFile
from ambit_replay.errors import InputError
from ambit_replay.formats.document import Document
from ambit_replay.store.config_files import unknown_name
from ambit_replay.trust.policy import TrustFile

# Formats that are defined beside the one module that reads and writes them.
_OTHER_MODULES = ("cases.lock", "cases.store", "distribution.kit")


def format_names() -> list[str]:
    """List the formats that have a JSON Schema."""
    return sorted(_models())


def json_schema(name: str) -> dict[str, Any]:
    """Return the JSON Schema of the named format."""
    models = _models()
    if name not in models:
        raise InputError(f"There is an {unknown_name('format', name, list(models))}")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **models[name].model_json_schema()}


def _models() -> dict[str, type[Document]]:
    """Return the model of each format, by name.

    A stored document is named by its `format`, and a statement by its predicate type.
    """
    for module in (
        *(f"formats.{each.name}" for each in pkgutil.iter_modules(formats.__path__)),
        *_OTHER_MODULES,
    ):
        importlib.import_module(f"ambit_replay.{module}")
    models: dict[str, type[Document]] = {
        "case.toml": CaseFile,
        "candidate.toml": CandidateFile,
        "trust.toml": TrustFile,
    }
    for model in _descendants(Document):
        field = model.model_fields.get("format")
        name = getattr(model, "type_uri", None) or (field.default if field else None)
        if isinstance(name, str) and "ambit-replay" in name:
            models[name.removeprefix("urn:").replace(":", "/").removeprefix("ambit-replay/")] = model
    return models


def _descendants(model: type[Document]) -> Iterator[type[Document]]:
    for child in model.__subclasses__():
        yield child
        yield from _descendants(child)
