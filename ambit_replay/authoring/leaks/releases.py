"""Which project a base is, and which release of it a file of package metadata describes."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ambit_replay.errors import InputError
from ambit_replay.formats.environment import SourceRelease
from ambit_replay.store.config_files import decode_text, parse_toml
from ambit_replay.store.trees.entries import entry_below

# Those that an installed or packed copy has come first: they always state a version.
METADATA_FILES = (
    "PKG-INFO",
    "METADATA",
    "package.json",
    "Cargo.toml",
    "pyproject.toml",
    "setup.cfg",
    "setup.py",
)
MAX_METADATA_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Release:
    """A project's name and version, as package metadata gives them.

    `version` is None where it is worked out at build time, or is only a placeholder.
    """

    language: str
    name: str
    version: Version | None


def projects_in(base: Path, pinned: SourceRelease | None) -> dict[tuple[str, str], Version | None]:
    """The version of each project at the top of a base, by its language and name."""
    releases = [_release("python", pinned.name, pinned.version)] if pinned else []
    for name in METADATA_FILES:
        entry = entry_below(base, name.encode())
        if entry and entry.size <= MAX_METADATA_BYTES:
            releases.append(release_in(name, b"".join(entry.chunks)))
    projects: dict[tuple[str, str], Version | None] = {}
    for release in filter(None, releases):
        key = (release.language, release.name)
        projects[key] = projects.get(key) or release.version
    return projects


def release_in(file_name: str, content: bytes) -> Release | None:
    """Return the release that a metadata file describes, if it is such a file."""
    text = decode_text(content, errors="replace")
    if file_name in ("PKG-INFO", "METADATA"):
        return _release("python", _first(r"^Name: *(\S+)", text), _first(r"^Version: *(\S+)", text))
    if file_name == "setup.cfg":
        return _release("python", _first(r"^name *= *(\S+)", text), _first(r"^version *= *(\S+)", text))
    if file_name == "setup.py":
        call = text.rpartition("setup(")[2]
        name, version = (_first(rf"""\b{key} *= *["']([^"']+)["']""", call) for key in ("name", "version"))
        return _release("python", name, version)
    try:
        document: Any = json.loads(text) if file_name == "package.json" else parse_toml(text, file_name)
        if file_name == "pyproject.toml":
            language, table = "python", document.get("project") or document["tool"]["poetry"]
        else:
            language, table = (
                ("rust", document["package"]) if file_name == "Cargo.toml" else ("node", document)
            )
        return _release(language, table["name"], table.get("version"))
    except (InputError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _release(language: str, name: object, version: object) -> Release | None:
    if not isinstance(name, str):
        return None
    try:
        parsed = Version(str(version))
    except InvalidVersion:
        return Release(language, canonicalize_name(name), None)
    return Release(language, canonicalize_name(name), parsed if any(parsed.release) else None)


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else None
