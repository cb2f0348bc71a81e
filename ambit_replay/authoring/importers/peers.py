"""What the importers of other harnesses' tasks share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import tomli_w

from ambit_replay.cases.folder import CASE_FILE, REFERENCE, CaseFile
from ambit_replay.errors import InputError
from ambit_replay.store.config_files import validate_settings
from ambit_replay.store.trees.entries import Entry, Kind, write_entries

# Where a built image keeps what its working folder held.
IMAGE_BASE = "/opt/imported/base"


@dataclass(frozen=True)
class ImportedCase:
    """A case folder that an import wrote.

    `lost` says what did not carry over.
    """

    name: str
    path: Path
    lost: tuple[str, ...]


@dataclass(frozen=True)
class SkippedTask:
    """A task that could not be imported, and the reason."""

    source: str
    reason: str


def case_name(text: str) -> str:
    """Turn a task's name into a valid case name."""
    return re.sub(r"[^\w.+@-]+", "-", text, flags=re.ASCII).strip(".+@-")[:128] or "task"


def one_word(text: str, what: str) -> str:
    """Return the text, or raise `InputError` if it is not one word."""
    if not re.fullmatch(r"[!-~]+", text):
        raise InputError(f"{text!r} is not {what}.")
    return text


def write_file(folder: Path, path: str, text: str, *, executable: bool = False) -> None:
    """Write a file inside a folder.

    Replaces a link that is in the way, and never writes through one.
    """
    content = text.encode(errors="backslashreplace")
    kind = Kind.EXECUTABLE if executable else Kind.FILE
    write_entries([Entry(path.encode(), kind, len(content), chunks=(content,))], folder)


def script(package: str, name: str) -> str:
    """One of the programs that an importer puts in a case, to run in its sandbox."""
    return (resources.files(package) / "scripts" / name).read_text("utf-8")


def write_case_file(folder: Path, table: Mapping[str, Any], origin: str, lost: Sequence[str]) -> None:
    """Write `case.toml`, with a comment on its origin and on what did not carry over."""
    filled = {key: value for key, value in table.items() if value not in ({}, [], None)}
    if (folder / "controls" / REFERENCE).is_dir():
        # Nobody has seen this case work here, so its failures may be the import's doing.
        filled["oracle"] = {**filled["oracle"], "reference_must_pass": True}
    validate_settings(filled, CaseFile, f"The case made from {origin}")
    heading = ["What did not carry over:", *(f"- {each}" for each in lost)] if lost else []
    write_file(folder, CASE_FILE, _comments(heading) + tomli_w.dumps(filled))


def write_candidate_file(folder: Path, name: str, command: Sequence[str], **more: object) -> None:
    table = {"name": name, "command": command, **{key: value for key, value in more.items() if value}}
    write_file(folder, "candidate.toml", tomli_w.dumps(table))


def quoted(text: str, limit: int = 100) -> str:
    """A stranger's command, short and on one line, for a message."""
    line = " ".join(text.replace("\\\n", " ").split())
    return f"`{line if len(line) <= limit else line[:limit] + '...'}`"


def _comments(lines: Iterable[str]) -> str:
    return "".join(f"# {''.join(c if c.isprintable() else ' ' for c in line)}\n" for line in lines)
