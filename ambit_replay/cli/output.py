"""Printing. Text from a case, a candidate or a stranger never reaches the terminal as a control code."""

import dataclasses
import itertools
import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from ambit_replay.errors import AmbitReplayError

# Controls, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_JSON_PARTS_AT_ONCE = 10_000
_COLOURS = {"good": "32", "bad": "31", "unsure": "33", "strong": "1", "faint": "2"}
_TONES = {
    "good": ("valid_task_success", "identical", "equivalent", "ok"),
    "bad": ("valid_task_failure", "protocol_violation", "diverged", "failed"),
    "unsure": ("invalid_infrastructure", "pending_adjudication", "unsupported", "inconclusive"),
}


def plain(text: str) -> str:
    """Return text with its control characters made harmless."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def line(text: str = "", tone: str | None = None, *, stream: TextIO | None = None) -> None:
    """Print one line, in colour if it goes to a terminal."""
    stream = stream or sys.stdout
    _write(_painted(plain(text), tone, stream), stream)


def notice(text: str) -> None:
    """Print a message to standard error."""
    line(text, stream=sys.stderr)


def command(*arguments: object) -> None:
    """Print an `ambit-replay` command for the user to copy."""
    line(f"  ambit-replay {shlex.join(map(str, arguments))}", "strong")


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns. They are never cut or wrapped, so that they can be searched and copied."""
    cells = [[plain(" ".join(str(cell).split())) for cell in row] for row in (headings, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(headings))]
    for number, row in enumerate(cells):
        painted = (
            _painted(cell, "strong" if number == 0 else tone_of(cell), sys.stdout) + " " * (width - len(cell))
            for cell, width in zip(row, widths, strict=True)
        )
        _write("  ".join(painted).rstrip(), sys.stdout)


def tone_of(word: str) -> str | None:
    """Return the colour in which to print a state or an outcome."""
    return next((tone for tone, words in _TONES.items() if word in words), None)


def json_object(value: Any, **more: Any) -> None:
    """Print a dataclass or a mapping as the command's one JSON object."""
    content = dict(value) if isinstance(value, Mapping) else _jsonable(value)
    parts = json.JSONEncoder(indent=2, default=_jsonable).iterencode(content | more)
    while text := "".join(itertools.islice(parts, _JSON_PARTS_AT_ONCE)):
        sys.stdout.write(text)
    _write("", sys.stdout)


def _jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.to_json() if hasattr(value, "to_json") else os.fspath(value)


def failure(error: AmbitReplayError, *, as_json: bool) -> int:
    """Print an error and its remedy, and return its exit code."""
    line(f"error: {error.message}", "bad", stream=sys.stderr)
    if error.remedy:
        notice(error.remedy)
    if as_json:
        json_object({"error": error.message, "remedy": error.remedy, "exit_code": error.exit_code})
    return error.exit_code


def count(number: int, noun: str) -> str:
    """Write a number with its noun, such as "1 run" or "2 runs"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def size(number: int) -> str:
    """Write a number of bytes for a person to read."""
    unit, scale = next(
        each for each in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 0)) if number >= each[1]
    )
    return f"{number / scale:.1f} {unit}" if scale else f"{number} B"


def _painted(text: str, tone: str | None, stream: TextIO) -> str:
    coloured = (
        tone and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
    return f"\x1b[{_COLOURS[tone]}m{text}\x1b[0m" if tone and coloured else text


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
