"""JSON values, read and compared exactly: `1`, `1.0` and `true` all differ, and integers keep every digit."""

import enum
import functools
import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator

from ambit_replay.formats.strict_json import load_strict_json

MAX_DEPTH = 128
_MAX_SHOWN = 300
_COMPACT = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)
_STEP = re.compile(r'\.+|(?P<name>[^.\[\]]+)|\[(?P<index>[0-9]{1,18})\]|\[(?P<quoted>"(?:[^"\\]|\\.)*")\]')


class Absent(enum.Enum):
    """What a path that does not resolve leads to. `null` is something."""

    NOTHING = enum.auto()


NOTHING = Absent.NOTHING


def load(text: str | bytes) -> Any:
    """Parse an answer as JSON. Raises `ValueError` for whatever two parsers could read differently."""
    if not text.strip():
        raise ValueError("it is empty")
    try:
        value = load_strict_json(text)
        if depth(value) <= MAX_DEPTH:
            compact(value).encode()
            return value
    except UnicodeEncodeError:
        raise ValueError("a string has an unpaired surrogate") from None
    except RecursionError:
        pass
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def depth(value: Any) -> int:
    """How many containers are nested."""
    levels, level = 0, [value]
    while containers := [each for each in level if isinstance(each, dict | list)]:
        levels += 1
        level = [
            inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)
        ]
    return levels


def compact(value: Any) -> str:
    """Write a value as JSON without spaces."""
    return _COMPACT.encode(value)


def shown(value: Any) -> str:
    """Write a value briefly, for a message."""
    if value is NOTHING:
        return "nothing"
    text = compact(value)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}... ({len(text)} characters)"


@functools.lru_cache(maxsize=4096)
def steps_of(path: str) -> tuple[str | int, ...]:
    """Split a path such as `a.b[0]["c.d"]` into its steps. The empty path is the whole value."""
    steps: list[str | int] = []
    position = 0
    while position < len(path):
        found = _STEP.match(path, position)
        if found is None:
            raise ValueError(f'{path!r} is not a path such as a.b[0] or a["b.c"]')
        if found["index"]:
            steps.append(int(found["index"]))
        elif found.lastgroup:
            steps.append(found["name"] or json.loads(found["quoted"]))
        position = found.end()
    return tuple(steps)


def _checked_path(path: str) -> str:
    steps_of(path)
    return path


ValuePath = Annotated[str, AfterValidator(_checked_path)]


def resolve(value: Any, path: str) -> Any:
    """Return what a path leads to in a value."""
    for step in steps_of(path):
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and step < len(value) else NOTHING
        else:
            value = value.get(step, NOTHING) if isinstance(value, dict) else NOTHING
    return value


def joined(parent: str, path: str) -> str:
    """Join two paths into one."""
    return f"{parent}.{path}" if parent and path and path[0] != "[" else parent + path


def differences(
    expected: Any, got: Any, path: str = "", *, subset: bool = False
) -> Iterator[tuple[str, Any, Any]]:
    """Yield each place where two values differ. With `subset`, objects may have extra fields."""
    if isinstance(expected, dict) and isinstance(got, dict):
        for name in expected if subset else {**expected, **got}:
            step = name if re.fullmatch(r"[^.\[\]]+", name) else f"[{compact(name)}]"
            pair = expected.get(name, NOTHING), got.get(name, NOTHING)
            yield from differences(*pair, joined(path, step), subset=subset)
    elif isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got):
        for index, pair in enumerate(zip(expected, got, strict=True)):
            yield from differences(*pair, f"{path}[{index}]", subset=subset)
    elif type(expected) is not type(got) or expected != got:
        yield path, expected, got


def same(expected: Any, got: Any) -> bool:
    return next(differences(expected, got), None) is None


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from strings_in(each)
