"""Reads a project's settings files, which may hold anything, as data."""

import configparser
import re
from typing import Any

from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.errors import InputError
from ambit_replay.store.config_files import parse_toml


def read_pyproject(project: Snapshot, path: str = "pyproject.toml") -> dict[str, Any]:
    """Read a TOML file. One that is missing or malformed is empty."""
    try:
        return parse_toml(project.text(path), path)
    except InputError:
        return {}


def read_ini(project: Snapshot, path: str) -> dict[str, dict[str, str]]:
    """Read as much of an INI file as makes sense."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, delimiters=("=",))
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(project.text(path))
    except configparser.ParsingError:
        pass  # The lines that could be read are kept.
    except configparser.Error:
        return {}
    return {name: dict(parser[name]) for name in parser.sections()}


def table(value: Any, *keys: str) -> dict[str, Any]:
    """Return the table at a path of keys, or an empty one where the file has anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return {str(key): each for key, each in value.items()} if isinstance(value, dict) else {}


def lines(value: Any) -> list[str]:
    """Return the strings in a list, or the lines of a text, without comments."""
    found = value.replace("\\\n", " ").splitlines() if isinstance(value, str) else value
    texts = [each for each in found if isinstance(each, str)] if isinstance(found, list | tuple) else []
    return [line for text in texts if (line := re.sub(r"(^|\s)#.*", "", text).strip())]
