"""Finds the code of a hidden test, and the names and strings that it uses."""

import ast
import functools
import itertools
import re
from dataclasses import dataclass, field

from ambit_replay.authoring.fairness.examples import changed_examples
from ambit_replay.authoring.fairness.python_file import Piece, PythonTestFile, defined, last_name
from ambit_replay.authoring.fairness.sources import (
    Sources,
    parse_python,
    quoted_in,
    strings_in,
    without_comments,
)

_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)*")


@dataclass
class Usage:
    """What one test uses, by itself and through its fixtures and helpers.

    Attributes:
        code: The test and those helpers, as they are written.
        own_code: The test's own function alone.
        is_changed: Whether the base lacks any of `code`.
        is_new: Whether the base lacks `own_code`.
        names: The attributes that it reads, sets or overrides, and the names that it imports.
        imports: Each name that it takes from a module, after the last part of that module's name.
        keywords: Each keyword argument, after the name of what is called.
        replaced: The names for which it puts a stand-in.
        strings: Its string constants.
        examples: In other languages than Python, the calls and literals of each changed paragraph, in order.
    """

    code: str = ""
    own_code: str = ""
    is_changed: bool = False
    is_new: bool = False
    names: set[str] = field(default_factory=set)
    imports: set[tuple[str, str]] = field(default_factory=set)
    keywords: set[tuple[str, str]] = field(default_factory=set)
    replaced: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    examples: list[list[str]] = field(default_factory=list)


def function_of(test_id: str) -> str:
    """Return a test's id without its parameters."""
    return test_id.partition("[")[0]


class TestCode:
    """Reads the tests of one case."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._before = functools.cache(sources.before)
        self._parsed = functools.cache(lambda path: parse_python(self._text(path)))
        self._python_file = functools.cache(self._read_python_file)
        self._usage = functools.cache(self._read)

    def usage(self, test_id: str) -> Usage:
        return self._usage(function_of(test_id))

    def _text(self, path: str) -> str:
        return self._sources.tests.get(path) or self._before(path)

    def _read(self, test_id: str) -> Usage:
        path, *inner = test_id.split("::")
        is_python = inner and path.endswith(".py") and self._parsed(path)
        return self._read_python(self._python_file(path), inner) if is_python else self._read_lines(test_id)

    def _read_python_file(self, path: str) -> PythonTestFile:
        paths = (each for each in (*self._sources.tests, path) if each.endswith(".py"))
        return PythonTestFile(path, {each: tree for each in paths if (tree := self._parsed(each))})

    def _read_python(self, file: PythonTestFile, inner: list[str]) -> Usage:
        own, found = file.code_of(inner)
        texts = {node: _source_of(node, self._text(place)) for node, place in found.items()}
        changed = {node for node, place in found.items() if texts[node] not in self._before(place)}
        usage = Usage(
            code="\n\n".join(texts.values()),
            own_code="\n\n".join(texts[node] for node in own),
            is_changed=bool(changed),
            is_new=not changed.isdisjoint(own),
            strings=strings_in(found),
        )
        for each in (*file.on_import, *(inside for node in found for inside in ast.walk(node))):
            _note(each, usage)
        return usage

    def _read_lines(self, test_id: str) -> Usage:
        """Work out what a test uses from its text, for languages other than Python.

        In another language a test is found by its name, and is taken to use all that its file gained.
        """
        name = re.split(r"::|\.(?=\w+$)", test_id)[-1].strip()
        added = [line for path in self._sources.tests for line in self._sources.added_lines(path)]
        # An id may start with its file, and several files may have a test of one name.
        paths = sorted(self._sources.tests, key=lambda path: not test_id.startswith(path))
        blocks = ((path, _block_naming(name, self._sources.tests[path])) for path in paths)
        path, block = next((each for each in blocks if each[1]), ("", []))
        earlier = _block_naming(name, self._before(path)) if path else []
        own = [line for line in block if line in added]
        code = "\n".join(without_comments(added))
        is_new = block != earlier
        return Usage(
            code="\n".join(block or added),
            own_code="\n".join(block),
            is_changed=is_new,
            is_new=is_new,
            names=set(re.findall(r"\w+", re.sub(r'"(\\.|[^"\\])*"', "", code))),
            strings=quoted_in(own if block else added),
            examples=list(changed_examples(earlier[1:], block[1:])),
        )


def _source_of(node: Piece, text: str) -> str:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return "\n".join(text.split("\n")[first - 1 : node.end_lineno])


def _note(node: ast.AST, usage: Usage) -> None:
    match node:
        case ast.Attribute(value=value, attr=name):
            _note_path([last_name(value), name], usage)
        case ast.ImportFrom(module=module, names=aliases):
            for alias in aliases:
                _note_path([*(module or "").split("."), alias.name], usage)
        case ast.Import(names=aliases):
            for alias in aliases:
                _note_path(["", *alias.name.split(".")], usage)
        case ast.Constant(value=str(text)) if _DOTTED.fullmatch(text):
            _note_path(["", *text.split(".")], usage)
        case ast.ClassDef(body=body):
            usage.names.update(name for each in body for name in defined(each))
        case ast.Call(func=called, args=arguments, keywords=keywords):
            function = last_name(called)
            usage.keywords.update((function, each.arg) for each in keywords if each.arg)
            # As in `monkeypatch.setattr(module, "name", value)`.
            takes_a_name = re.fullmatch(r"(get|set|del)attr|object", function)
            if takes_a_name and len(arguments) > 1 and isinstance(arguments[1], ast.Constant):
                usage.imports.add((last_name(arguments[0]), str(arguments[1].value)))
            if function in ("setattr", "patch", "object"):
                targets = (each.value for each in arguments[:2] if isinstance(each, ast.Constant))
                usage.replaced.update(str(each).rpartition(".")[2] for each in itertools.islice(targets, 1))


def _note_path(parts: list[str], usage: Usage) -> None:
    usage.names.update(parts[1:])
    usage.imports.update(itertools.pairwise(parts))


def _block_naming(name: str, text: str) -> list[str]:
    """Return the lines from the first that has a name to the next that is indented no further."""
    lines, pattern = text.splitlines(), re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    start = next((number for number, line in enumerate(lines) if pattern.search(line)), None)
    if start is None or not name:
        return []
    depth = len(lines[start]) - len(lines[start].lstrip())
    inside = itertools.takewhile(lambda line: not line[: depth + 1].strip(), lines[start + 1 :])
    return [lines[start], *inside]
