"""Reading a Python project's settings files as data. None of its code runs on the host."""

import ast
import configparser
import posixpath
import re
import warnings
from collections.abc import Iterator
from itertools import count
from typing import Any

from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.errors import InputError
from ambit_replay.store.config_files import parse_toml

_MAX_DEPTH = 8
# Of one argument of `setup()`, in which names can stand for each other many times over.
_MAX_VALUES = 10_000


def read_pyproject(project: Snapshot, path: str = "pyproject.toml") -> dict[str, Any]:
    try:
        return parse_toml(project.text(path), path)
    except InputError:
        return {}


def read_ini(project: Snapshot, path: str) -> dict[str, dict[str, str]]:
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
    """The table at a path of keys, or an empty one where the file has anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return {str(key): each for key, each in value.items()} if isinstance(value, dict) else {}


def lines(value: Any) -> list[str]:
    """A list of strings, or text with one on each line, without comments."""
    found = value.replace("\\\n", " ").splitlines() if isinstance(value, str) else value
    texts = [each for each in found if isinstance(each, str)] if isinstance(found, list | tuple) else []
    return [line for text in texts if (line := re.sub(r"(^|\s)#.*", "", text).strip())]


def requirement_lines(project: Snapshot, value: Any, folder: str = "") -> Iterator[str]:
    """Requirements in pip's own format, with those of the files that they include, each read once."""
    return _with_included(project, value, folder, 0, set())


def _with_included(project: Snapshot, value: Any, folder: str, depth: int, seen: set[str]) -> Iterator[str]:
    for line in lines(value):
        included = re.fullmatch(r"(?:-r|--requirement|file:)[ =]*(?:\{toxinidir\}/)?(\S+)", line)
        if not included:
            yield re.sub(r"\s--hash.*", "", line)
            continue
        path = posixpath.normpath(posixpath.join(folder, included[1]))
        if depth < _MAX_DEPTH and path not in seen:
            seen.add(path)
            yield from _with_included(project, project.text(path), posixpath.dirname(path), depth + 1, seen)


def parse_python(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.Module([], [])


def setup_arguments(project: Snapshot) -> dict[str, Any]:
    """The arguments of `setup()` in setup.py, as far as they are literals or names for literals."""
    names: dict[str, ast.expr] = {}
    keywords: list[ast.keyword] = []
    for node in ast.walk(parse_python(project.text("setup.py"))):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            names.setdefault(node.targets[0].id, node.value)
        elif isinstance(node, ast.Call) and "setup" in (
            getattr(node.func, key, "") for key in ("id", "attr")
        ):
            keywords += node.keywords
    return {keyword.arg: _literal(keyword.value, names, 0, count()) for keyword in keywords if keyword.arg}


def _literal(node: ast.expr | None, names: dict[str, ast.expr], depth: int, visits: Iterator[int]) -> Any:
    def inner(child: ast.expr | None) -> Any:
        return (
            _literal(child, names, depth + 1, visits)
            if depth < _MAX_DEPTH and next(visits) < _MAX_VALUES
            else None
        )

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return inner(names.get(name))
        case ast.List(items) | ast.Tuple(items):
            return [inner(item) for item in items]
        case ast.Dict(keys, values):
            return {str(inner(key)): inner(value) for key, value in zip(keys, values, strict=True)}
        case ast.BinOp(left, ast.Add(), right):
            sides = inner(left), inner(right)
            return [item for side in sides if isinstance(side, list) for item in side] or None
    return None
