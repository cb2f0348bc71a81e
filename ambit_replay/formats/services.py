"""Simulated services that a case asks for, the phases that script a run, and what both leave as evidence."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, StringConstraints

from ambit_replay.formats.document import Count, Document, Name

# It becomes the start of a variable's name, and is joined to an operation or an action by a dot.
ServiceName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$", max_length=40)]
_Argument = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=100_000)]


class Service(Document):
    """An installed service, configured by data."""

    name: ServiceName
    kind: Name
    settings: dict[str, JsonValue] = {}


class Cue(Document):
    """When a request for the operation `at` arrives, or has taken effect, `do` a fault or an action.

    It fires on the `nth` such request of its phase, counting only those `during` a label if it names one.
    """

    at: Name
    when: Literal["before", "after"] = "before"
    during: Name | None = None
    nth: Annotated[int, Field(ge=1, le=2**31)] | Literal["every"] = 1
    do: Name
    data: dict[str, JsonValue] = Field({}, alias="with")


class Phase(Document):
    """One start of the candidate. Its `copies` share one sandbox. It finds what earlier phases wrote."""

    name: Name
    arguments: tuple[_Argument, ...] = ()
    copies: Annotated[int, Field(ge=1, le=16)] = 1
    cues: tuple[Cue, ...] = ()


class PhaseRecord(Document):
    """How a phase ended. "killed" is by the case's own cue."""

    name: Name
    ending: Literal["exited", "killed", "limit", "stopped"]
    exit_code: int | None = None


class JournalEntry(Document):
    """One line of a service's journal. `sequence` orders the entries of all the services of a run.

    `fault` is what a cue did to the request, so that its answer was never given.
    """

    sequence: Count
    service: ServiceName
    phase: Name
    during: Name | None = None
    event: Name
    fault: Name | None = None
    data: dict[str, JsonValue] = {}
