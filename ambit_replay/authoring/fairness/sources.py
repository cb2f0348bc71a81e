"""The text of a case's code before and after its fix, read as data and never run."""

import ast
import functools
import os
import posixpath
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.oracles.workspace.protect import OVERLAY_FOLDER
from ambit_replay.store.trees.entries import Entry, entry_below, walk

MAX_SOURCE_BYTES = 2**20
MAX_BASE_BYTES = 256 * 2**20
_CODE_SUFFIX = re.compile(r"\.(py[ix]?|[ch](pp)?|cc|rs|go|[mc]?[jt]sx?|rb|java|kt|cs|php|sh)")
_NOT_THE_PROJECTS = (b".git", b"node_modules", b"target")


@dataclass(frozen=True)
class Sources:
    """A case's base, and the code that its fix and its hidden tests lay over it, by path."""

    base: Path
    fix: dict[str, str]
    tests: dict[str, str]

    @classmethod
    def read(cls, base: Path, fix: Iterable[Entry], oracle: Path) -> "Sources":
        """Read the changes that the reference answer makes, and the tests in a case's `oracle/` folder."""
        overlay = oracle / OVERLAY_FOLDER
        tests = _texts(walk(overlay)) if overlay.is_dir() else {}
        return cls(base, {path: text for path, text in _texts(fix).items() if path not in tests}, tests)

    def before(self, path: str) -> str:
        """Return a file of the base, or nothing if it has no such code."""
        entry = entry_below(self.base, os.fsencode(path))
        return next(iter(_texts([entry] if entry else []).values()), "")

    def added_lines(self, path: str) -> list[str]:
        """Return the lines of a changed file that its version in the base lacks."""
        old = {line.strip() for line in self.before(path).splitlines()}
        text = self.fix.get(path) or self.tests.get(path, "")
        return [line for line in text.splitlines() if line.strip() and line.strip() not in old]

    def base_has(self, words: Iterable[str]) -> bool:
        """Whether any code of the base has these words in a row."""
        return has_words(self._base_text, words)

    @functools.cached_property
    def _base_text(self) -> str:
        texts: list[str] = []
        room = MAX_BASE_BYTES
        for entry in walk(self.base, skip=lambda path: path.rpartition(b"/")[2] in _NOT_THE_PROJECTS):
            texts += _texts([entry]).values()
            if (room := room - min(entry.size, MAX_SOURCE_BYTES)) < 0:
                break
        return "\n".join(texts)


def has_words(text: str, words: Iterable[str]) -> bool:
    """Whether a text has these whole words in a row, whatever separates them."""
    first, *rest = map(re.escape, words)
    # Starting with a literal lets the search skip ahead.
    pattern = rf"{first}(?<!\w{first})" + "".join(rf"(?:\\[a-z]|\W)+{word}" for word in rest) + r"(?!\w)"
    return re.search(pattern, text) is not None


def words_of(text: str) -> list[str]:
    """Split a message, a format string or a regular expression into its words."""
    return re.findall(r"\w+", re.sub(r"\\[A-Za-z]|%[-\d.]*[a-z]|\{[\w!:.]*\}", " ", text))


def parse_python(text: str) -> ast.Module | None:
    """Parse Python code, or return None if this version of Python cannot."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def strings_in(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the string constants in some Python code, without its docstrings."""
    every = [each for node in nodes for each in ast.walk(node)]
    docstrings = {each.value for each in every if isinstance(each, ast.Expr)}
    constants = (each for each in every if isinstance(each, ast.Constant) and each not in docstrings)
    values = (each.value for each in constants if isinstance(each.value, str | bytes))
    return {each.decode(errors="replace") if isinstance(each, bytes) else each for each in values}


def quoted_in(lines: Iterable[str]) -> set[str]:
    """Return the quoted strings in lines of any language."""
    pattern = r""""((?:\\.|[^"\\])*)"|(?<![\w&<])'((?:\\.|[^'\\])*)'(?!\w)"""
    return {"".join(found) for line in without_comments(lines) for found in re.findall(pattern, line)}


def without_comments(lines: Iterable[str]) -> list[str]:
    """Drop the lines that are comments in the usual languages."""
    return [line for line in lines if not re.match(r"\s*(//|/\*|\*\s|# )", line)]


def _texts(entries: Iterable[Entry]) -> dict[str, str]:
    return {
        os.fsdecode(entry.path): b"".join(entry.chunks).decode("utf-8-sig", errors="replace")
        for entry in entries
        if entry.kind.has_content and entry.size <= MAX_SOURCE_BYTES
        if _CODE_SUFFIX.fullmatch(posixpath.splitext(os.fsdecode(entry.path))[1])
    }
