"""Finds the code of a hidden test, and the names and strings that it uses."""

import ast
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ambit_replay.authoring.fairness.examples import changed_examples
from ambit_replay.authoring.fairness.sources import (
    Sources,
    parse_python,
    quoted_in,
    strings_in,
    without_comments,
)

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)*")


@dataclass
class Usage:
    """What one test uses, by itself and through its fixtures and helpers.

    Attributes:
        code: The test and those helpers, as they are written.
        is_changed: Whether the base lacks any of that code.
        is_new: Whether the base lacks the test's own function as it is written.
        names: The attributes that it reads, sets or overrides, and the names that it imports.
        imports: Each name that it takes from a module, after the last part of that module's name.
        keywords: Each keyword argument, after the name of what is called.
        replaced: The names for which it puts a stand-in.
        strings: Its string constants.
        examples: In other languages than Python, the calls and literals of each changed paragraph, in order.
    """

    code: str = ""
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
        self._usage = functools.cache(self._read)

    def usage(self, test_id: str) -> Usage:
        return self._usage(function_of(test_id))

    def _text(self, path: str) -> str:
        return self._sources.tests.get(path) or self._before(path)

    def _read(self, test_id: str) -> Usage:
        path, *inner = test_id.split("::")
        module = self._parsed(path) if path.endswith(".py") and inner else None
        return self._read_python(path, module, inner) if module else self._read_lines(test_id)

    def _read_python(self, path: str, module: ast.Module, inner: list[str]) -> Usage:
        # Changed files that hold no test are taken for helpers, whoever imports them.
        helpers = [
            each for each in self._sources.tests if not re.search(r"(^|/)test_[^/]*$|_test\.py$", each)
        ]
        modules = {
            each: tree for each in (*helpers, path) if each.endswith(".py") and (tree := self._parsed(each))
        }
        named = {
            name: (place, node)
            for place, tree in modules.items()
            for node in tree.body
            for name in _defined(node)
        }
        found, usage = dict.fromkeys(_test_nodes(module, inner), path), Usage()
        pending: list[ast.AST] = list(found)
        while pending:
            for name in _mentioned(pending.pop()) & named.keys():
                if (node := named[name][1]) not in found:
                    found[node] = named[name][0]
                    pending.append(node)
        pieces = [(place, _source_of(node, self._text(place))) for node, place in found.items()]
        usage.code = "\n\n".join(text for _, text in pieces)
        usage.is_changed = any(text not in self._before(place) for place, text in pieces)
        usage.is_new = any(text not in self._before(place) for place, text in pieces[:1])
        usage.strings = strings_in(found)
        on_import = [
            each for place in modules if _is_imported(place, path) for each in _on_import(modules[place])
        ]
        for each in (*on_import, *(inside for node in found for inside in ast.walk(node))):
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
        return Usage(
            code="\n".join(block or added),
            is_changed=block != earlier,
            names=set(re.findall(r"\w+", re.sub(r'"(\\.|[^"\\])*"', "", code))),
            strings=quoted_in(own if block else added),
            examples=list(changed_examples(earlier[1:], block[1:])),
        )


def _test_nodes(module: ast.Module, inner: list[str]) -> Iterator[ast.stmt]:
    """Yield a test's function and all of its class that is not another test. It may be inherited."""
    *holders, name = inner
    classes = [each for each in ast.walk(module) if isinstance(each, ast.ClassDef)]
    own = [node for each in classes if each.name in holders for node in each.body]
    for body in (own if holders else module.body, [node for each in classes for node in each.body]):
        if functions := [each for each in body if isinstance(each, _FUNCTIONS) and each.name == name]:
            yield from functions
            break
    yield from (each for each in own if not (isinstance(each, _FUNCTIONS) and each.name.startswith("test")))


def _source_of(node: ast.stmt, text: str) -> str:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return "\n".join(text.split("\n")[first - 1 : node.end_lineno])


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    return [each.id for each in targets if isinstance(each, ast.Name)]


def _mentioned(node: ast.AST) -> set[str]:
    """Return the names that some code reads, and its parameters, which may be fixtures."""
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return names | {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}


def _is_imported(helper: str, test_file: str) -> bool:
    folder, _, name = helper.rpartition("/")
    return helper == test_file or (name in ("conftest.py", "__init__.py") and test_file.startswith(folder))


def _on_import(module: ast.Module) -> Iterator[ast.AST]:
    """Yield the code that runs when a file is imported, and on whose failure none of its tests can run."""
    pending: list[ast.AST] = list(module.body)
    while pending:
        node = pending.pop()
        if isinstance(node, _FUNCTIONS):
            pending += node.decorator_list
        elif not isinstance(node, ast.Try | ast.Lambda | ast.Constant):
            pending += ast.iter_child_nodes(node)
            if not isinstance(node, ast.ClassDef):
                yield node


def _note(node: ast.AST, usage: Usage) -> None:
    match node:
        case ast.Attribute(value=value, attr=name):
            _note_path([_last_name(value), name], usage)
        case ast.ImportFrom(module=module, names=aliases):
            for alias in aliases:
                _note_path([*(module or "").split("."), alias.name], usage)
        case ast.Import(names=aliases):
            for alias in aliases:
                _note_path(["", *alias.name.split(".")], usage)
        case ast.Constant(value=str(text)) if _DOTTED.fullmatch(text):
            _note_path(["", *text.split(".")], usage)
        case ast.ClassDef(body=body):
            usage.names.update(name for each in body for name in _defined(each))
        case ast.Call(func=called, args=arguments, keywords=keywords):
            usage.keywords.update((_last_name(called), each.arg) for each in keywords if each.arg)
            # As in `monkeypatch.setattr(module, "name", value)`.
            takes_a_name = re.fullmatch(r"(get|set|del)attr|object", _last_name(called))
            if takes_a_name and len(arguments) > 1 and isinstance(arguments[1], ast.Constant):
                usage.imports.add((_last_name(arguments[0]), str(arguments[1].value)))
            if _last_name(called) in ("setattr", "patch", "object"):
                targets = (each.value for each in arguments[:2] if isinstance(each, ast.Constant))
                usage.replaced.update(str(each).rpartition(".")[2] for each in itertools.islice(targets, 1))


def _note_path(parts: list[str], usage: Usage) -> None:
    usage.names.update(parts[1:])
    usage.imports.update(itertools.pairwise(parts))


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _block_naming(name: str, text: str) -> list[str]:
    """Return the lines from the first that has a name to the next that is indented no further."""
    lines, pattern = text.splitlines(), re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    start = next((number for number, line in enumerate(lines) if pattern.search(line)), None)
    if start is None or not name:
        return []
    depth = len(lines[start]) - len(lines[start].lstrip())
    inside = itertools.takewhile(lambda line: not line[: depth + 1].strip(), lines[start + 1 :])
    return [lines[start], *inside]
