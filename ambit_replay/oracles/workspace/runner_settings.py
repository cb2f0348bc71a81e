"""Restores the test runner's sections in a settings file, and keeps the rest of the answer's version."""

import re
from collections.abc import Sequence
from typing import Any

from ambit_replay.errors import InputError
from ambit_replay.store.config_files import parse_toml

# Whatever any parser may take for the start of a runner's section counts as one. Only a line that every
# parser takes for a heading ends it.
_HEADING = re.compile(r"\[[^#;]+\]\s*([#;].*)?")


def restore_sections(name: bytes, original: bytes, changed: bytes, tools: Sequence[str]) -> bytes | None:
    """Return `changed` with the sections that `original` has for these tools.

    Args:
        name: The file's name, which says whether it is TOML or INI.
        original: The file in the base. It is empty if there is none.
        changed: The file in the answer. It comes back as it is if its sections are the original's.
        tools: The starts of the sections' names, such as "pytest".

    Returns:
        None if the sections cannot be told apart from the rest of the file.
    """
    start = re.compile(rf"[^\w\[#;]*\[\W*(tool\W+)?({'|'.join(tools)})")
    (_, wanted), (rest, found) = _split(original, start), _split(changed, start)
    ending = b"\n" if rest and wanted and not rest.endswith(b"\n") else b""
    restored = rest + ending + wanted
    if not name.endswith(b".toml"):
        return changed if _settings_lines(found) == _settings_lines(wanted) else restored
    # TOML can set a key without a heading, so only a parser can say what the runner will read.
    expected = _tables(original, tools)
    same = (each for each in (changed, restored) if expected is not None and _tables(each, tools) == expected)
    return next(same, None)


def _split(content: bytes, start: re.Pattern[str]) -> tuple[bytes, bytes]:
    """Return the lines outside the runner's sections, and those inside."""
    parts: tuple[list[str], list[str]] = ([], [])
    inside = False
    for line in content.decode(errors="surrogateescape").splitlines(keepends=True):
        inside = bool(start.match(line)) or (inside and not _HEADING.fullmatch(line.rstrip()))
        parts[inside].append(line)
    outside, own = ("".join(lines).encode(errors="surrogateescape") for lines in parts)
    return outside, own


def _settings_lines(sections: bytes) -> list[str]:
    lines = sections.decode(errors="surrogateescape").splitlines()
    return [line.rstrip() for line in lines if line.strip() and not line.startswith(("#", ";"))]


def _tables(content: bytes, tools: Sequence[str]) -> dict[str, Any] | None:
    try:
        tables = parse_toml(content.decode("utf-8-sig"), "A settings file").get("tool", {})
    except (UnicodeDecodeError, InputError):
        return None
    if not isinstance(tables, dict):
        return None
    return {name: table for name, table in tables.items() if name.startswith(tuple(tools))}
