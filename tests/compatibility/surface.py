"""The public API and command line, as data that a later release can be held against."""

import dataclasses
import enum
import inspect
import typing

import typer.main

import ambit_replay
from ambit_replay.cli.main import build_app


def public_surface():
    return {
        "api": {name: described(getattr(ambit_replay, name)) for name in ambit_replay.__all__},
        "returned": {kind.__name__: members_of(kind) for kind in returned_classes()},
        "commands": dict(commands_below("ambit-replay", typer.main.get_command(build_app()))),
    }


def described(thing):
    if isinstance(thing, enum.EnumMeta):
        return {"members": [f"{each.name}={each.value}" for each in thing]}
    parameters = inspect.signature(thing).parameters.values()
    return {
        "positional": [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY],
        "named": sorted(each.name for each in parameters if each.kind is each.KEYWORD_ONLY),
        "required": [each.name for each in parameters if each.default is each.empty],
    } | ({"called_by_us": True} if inspect.isabstract(thing) else {})


def returned_classes():
    """The dataclasses that the verbs return, and those within them. `--json` prints the same members."""
    verbs = (getattr(ambit_replay, name) for name in ambit_replay.__all__)
    pending = [typing.get_type_hints(verb)["return"] for verb in verbs if inspect.isfunction(verb)]
    found = set()
    while pending:
        hint = pending.pop()
        pending += typing.get_args(hint)
        if isinstance(hint, type) and dataclasses.is_dataclass(hint) and hint not in found:
            found.add(hint)
            pending += typing.get_type_hints(hint).values()
    assert len({kind.__name__ for kind in found}) == len(found), "two returned classes have one name"
    return sorted(found, key=lambda kind: kind.__name__)


def members_of(kind):
    return {"members": [field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")]}


def commands_below(name, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    yield (
        name,
        {
            "positional": [f"argument {number}" for number, _ in enumerate(arguments, 1)],
            "named": sorted(flag for each in options for flag in (*each.opts, *each.secondary_opts)),
            "required": [
                *(f"argument {number}" for number, each in enumerate(arguments, 1) if each.required),
                *(each.opts[0] for each in options if each.required),
            ],
        },
    )
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands_below(f"{name} {word}", inner)


def breaks(released, present):
    """Each way in which a program written against `released` could fail. Additions are none."""
    for section, things in released.items():
        for name, old in things.items():
            new = present[section].get(name)
            if new is None:
                yield f"{name} is gone"
                continue
            positional = old.get("positional", [])
            # We make a plug-in's instances, by position, so only the number of its arguments matters.
            if new.get("called_by_us") and len(new["positional"]) == len(positional):
                continue
            if new.get("positional", [])[: len(positional)] != positional:
                yield f"{name} has moved its arguments"
            for key in ("named", "members"):
                for word in set(old.get(key, ())) - {*new.get(key, ()), *new.get("positional", ())}:
                    yield f"{name} has lost {word}"
            for word in set(new.get("required", ())) - set(old.get("required", ())):
                yield f"{name} now requires {word}"
