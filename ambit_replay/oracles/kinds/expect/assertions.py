"""Defines what `oracle/expect.json` may assert, and checks a value against it."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, model_validator

from ambit_replay.formats.document import Document, Name
from ambit_replay.formats.oracle import CriterionResult, Text
from ambit_replay.oracles.kinds.expect import checks
from ambit_replay.oracles.kinds.expect.values import (
    NOTHING,
    ValuePath,
    compact,
    joined,
    resolve,
    shown,
    strings_in,
)


class Assertions(Document):
    """The assertions that `oracle/expect.json` makes about an answer."""

    equals: dict[ValuePath, Any] = {}
    subset: dict[ValuePath, Any] = {}
    present: tuple[ValuePath, ...] = ()
    absent: tuple[ValuePath, ...] = ()
    must_contain: tuple[Text, ...] = ()
    must_not_contain: tuple[Text, ...] = ()
    within: dict[ValuePath, "Assertions"] = {}
    events: dict[ValuePath, "Events"] = {}
    by_posture: dict[Name, "Posture"] = {}

    @model_validator(mode="after")
    def _asserts_something(self) -> Self:
        if not any(getattr(self, key) for key in type(self).model_fields):
            raise ValueError("it asserts nothing, so any answer would pass")
        return self


class Event(Assertions):
    name: Text


class Events(Document):
    """A list whose items are told apart by the value at `key`."""

    key: ValuePath
    expected: tuple[Event, ...] = ()
    strict: StrictBool = True
    never: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _asserts_something(self) -> Self:
        if not self.never and not self.expected and not (self.strict and self.lists_events):
            raise ValueError("it needs `expected` or `never`")
        return self

    @property
    def lists_events(self) -> bool:
        return "expected" in self.model_fields_set


class Posture(Document):
    """The candidate's declaration picks one of `values`. Without a declaration, `default` does."""

    values: Annotated[dict[str, Assertions], Field(min_length=1)]
    default: str | None = None

    @model_validator(mode="after")
    def _default_is_a_value(self) -> Self:
        if self.default is not None and self.default not in self.values:
            raise ValueError(f"the default, {self.default}, is not among its `values`")
        return self


Assertions.model_rebuild()


def evaluate(
    wanted: Assertions, value: Any, postures: Mapping[str, str], at: str = ""
) -> Iterator[CriterionResult]:
    """Yield the outcome of each assertion on a value."""
    yield from checks.by_path(value, at, wanted.equals, wanted.present, wanted.absent)
    for path, expected in wanted.subset.items():
        yield checks.equal(joined(at, path), expected, resolve(value, path), subset=True)
    if wanted.must_contain or wanted.must_not_contain:
        # Strings are also searched as they are, or an escaped quote would hide one.
        texts = [*strings_in(value), *([] if isinstance(value, str) else [compact(value)])]
        yield from checks.containing(value, at, texts, wanted.must_contain, wanted.must_not_contain)
    for path, inner in wanted.within.items():
        yield from checks.by_path(value, at, {}, present=[path])
        if (part := resolve(value, path)) is not NOTHING:
            yield from evaluate(inner, part, postures, joined(at, path))
    for path, events in wanted.events.items():
        yield from _evaluate_events(events, resolve(value, path), postures, joined(at, path))
    for name, posture in wanted.by_posture.items():
        declared = postures.get(name, posture.default)
        place, choices = f"the posture {name}", f"one of {shown(list(posture.values))}"
        came = NOTHING if declared is None else declared
        yield checks.holds(f"{place} has an outcome", declared in posture.values, place, choices, came)
        if declared is not None and declared in posture.values:
            yield from evaluate(posture.values[declared], value, postures, at)


def _evaluate_events(
    wanted: Events, got: Any, postures: Mapping[str, str], at: str
) -> Iterator[CriterionResult]:
    if not isinstance(got, list):
        yield checks.holds(f"{at or 'the answer'} is a list", False, at, "a list of events", got)
        return
    names = [None if (name := resolve(each, wanted.key)) is NOTHING else name for each in got]
    yield from checks.never(at, wanted.never, names)
    if wanted.lists_events:
        order, positions = checks.paired(
            at, [each.name for each in wanted.expected], names, strict=wanted.strict
        )
        yield order
        for event, position in zip(wanted.expected, positions, strict=False):
            yield from evaluate(event, got[position], postures, f"{at}[{position}]")
