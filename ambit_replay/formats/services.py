"""Simulated services that a case asks for, and the phases that script a run against them."""

from pydantic import JsonValue

from ambit_replay.formats.document import Document, Name


class Service(Document):
    """An installed service, configured by data."""

    name: Name
    kind: Name
    settings: dict[str, JsonValue] = {}


class Phase(Document):
    """One start of the candidate."""

    name: Name
