"""Files that people write by hand, read as editors really save them, with errors that help."""

import difflib
import json
import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tomli
import tomli_w
from pydantic import BaseModel, ValidationError

from ambit_replay.errors import InputError
from ambit_replay.formats.document import Document
from ambit_replay.store.files import write_atomically

MAX_SETTINGS_BYTES = 16 * 2**20
_MAX_PROBLEMS_SHOWN = 6
_MAX_QUOTED = 120
_CHUNK_BYTES = 2**16
_MOMENT = "2025-01-17T00:00:00Z"
# What may be wrong with a line that is not TOML, and the remedy.
_SLIPS = (
    ("[\u201c\u201d\u2018\u2019]", 'Replace its curly quotes with straight ones (").'),
    ("\xa0", "Replace its no-break space with an ordinary one."),
    (r"^```", "Remove the lines of backticks, which belong to Markdown."),
    (r'= *"[^"]*\\[^"]*" *$', "Write a path with /, or put text that has a backslash in single quotes."),
    (r"= *\d{1,4}[-/.]\d\d?[-/.]\d", f"Write a date and time as {_MOMENT}."),
)

M = TypeVar("M", bound=BaseModel)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode a text file as Python's JSON parser would: UTF-8, or the UTF-16 that PowerShell writes."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(path: Path, limit: int = MAX_SETTINGS_BYTES) -> str:
    """Read a text file of at most `limit` bytes, and give its lines Unix endings."""
    data = bytearray()
    try:
        with path.open("rb") as file:
            # Asking for the whole limit at once would reserve that much memory.
            while len(data) <= limit and (chunk := file.read(_CHUNK_BYTES)):
                data += chunk
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit} bytes.")
    try:
        text = decode_text(bytes(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} is not {error.encoding.upper()}: see line {line}.", "Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    """Parse TOML, or raise an `InputError` that quotes the bad line. `origin` names the file in it."""
    try:
        return tomli.loads(text)
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply.") from None
    except tomli.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1][:_MAX_QUOTED]
        remedy = next((advice for slip, advice in _SLIPS if re.search(slip, line)), "Correct that line.")
        raise InputError(f"{origin} is not valid TOML: {error}: {line}", remedy) from None
    except ValueError:
        # Python refuses to convert an integer of thousands of digits.
        raise InputError(f"{origin} holds a number that is too long.", "Correct it.") from None


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), str(path))


def read_settings(path: Path, model: type[M]) -> M:
    """Read a TOML file and check it against `model`."""
    return validate_settings(read_toml(path), model, str(path))


def read_lock(path: Path, model: type[M]) -> M | None:
    """Read a lock file, or return None if there is none."""
    if not path.exists():
        return None
    try:
        return read_settings(path, model)
    except InputError as error:
        raise InputError(
            error.message,
            "Restore the lock from a copy, or delete it to make a new lock, which gives a new digest.",
        ) from None


def write_lock(path: Path, heading: str, lock: Document, *, private: bool = False) -> None:
    write_atomically(path, (heading + tomli_w.dumps(lock.to_json())).encode(), private=private)


def validate_settings(
    table: Mapping[str, Any], model: type[M], origin: str, *, prefix: str = "", also_known: Iterable[str] = ()
) -> M:
    """Check a table against `model`, or raise an `InputError` that lists what is wrong.

    `prefix` is the table's own name in the file, and `also_known` its keys that another model reads.
    """
    try:
        return model.model_validate(table)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, so it is the better thing to say first.
        problems = sorted(
            error.errors(include_url=False, include_input=False),
            key=lambda problem: problem["type"] != "extra_forbidden",
        )
        lines = [
            _describe(problem, model, prefix, list(also_known)) for problem in problems[:_MAX_PROBLEMS_SHOWN]
        ]
        shown = "\n  ".join(lines)
        separator = "\n  " if len(lines) > 1 else " "
        raise InputError(f"{origin}:{separator}{shown}", "Correct it, then run the command again.") from None


def unknown_name(kind: str, name: str, known: Sequence[str]) -> str:
    """Say that a name is unknown, and suggest the nearest known one."""
    nearest = difflib.get_close_matches(name.lower().rpartition(".")[2], known, n=1, cutoff=0.6)
    advice = f"Did you mean `{nearest[0]}`?" if nearest else f"Use one of: {', '.join(sorted(known))}."
    return f"unknown {kind} `{name}`. {advice}"


def _describe(problem: Mapping[str, Any], model: type[BaseModel], prefix: str, also_known: list[str]) -> str:
    location = problem["loc"]
    place = ".".join(filter(None, [prefix, *(str(step)[:_MAX_QUOTED] for step in location)]))
    if problem["type"] == "extra_forbidden":
        return unknown_name("key", place, _keys_at(model, location[:-1]) + also_known)
    if problem["type"] == "missing":
        return f"`{place}` is missing."
    if problem["type"] == "tuple_type":
        return f'`{place}` must be a list, such as ["one", "two"].'
    cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"].startswith(("datetime_", "timezone_")):
        cause = f"this needs a date, a time and a zone; write it as {_MOMENT}"
    if problem["type"] == "string_pattern_mismatch" and r"\w" in problem["ctx"]["pattern"]:
        cause = "a name has only letters, digits and . _ + @ -, and starts with a letter or digit"
    return f"`{place}`: {cause}." if place else f"{cause}."


def _keys_at(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for position, step in enumerate(location):
        if step in fields and (inner := _model_within(fields[str(step)].annotation)):
            return _keys_at(inner, location[position + 1 :])
    return list(fields)


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if typing.get_origin(annotation) is None and isinstance(annotation, type):
        return annotation if issubclass(annotation, BaseModel) else None
    return next(filter(None, map(_model_within, typing.get_args(annotation))), None)
