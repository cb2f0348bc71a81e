"""Finds the Python code that runs with a test: its fixtures, its helpers, its set-up and its imports."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_TEST_FILE = re.compile(r"(^|/)test_[^/]*$|_test\.py$")
# What pytest and unittest apply to each test of a file or folder, by its name alone.
_AUTOMATIC = re.compile(r"(?i)(setup|teardown)(_?module|_function)?|pytestmark|pytest_\w+")

Piece = ast.stmt | ast.expr
Pieces = dict[Piece, str]
"""Pieces of code, each with the path of its file."""


class PythonTestFile:
    """One file of tests. `modules` has it, and the files of the tests that the fix changes, by path.

    Attributes:
        on_import: The code that runs when it is imported, and on whose failure none of its tests can run.
    """

    def __init__(self, path: str, modules: Mapping[str, ast.Module]) -> None:
        self._path, self._module = path, modules[path]
        loaded = [path, *(each for each in modules if _applies_to(each, path))]
        self._automatic: Pieces = {
            node: place for place in loaded for node in modules[place].body if _is_automatic(node)
        }
        self.on_import: list[ast.AST] = []
        for place in loaded:
            nodes = list(_on_import(modules[place]))
            imported = {part for node in nodes for part in _imported(node)}
            loaded += [each for each in modules if each not in loaded and _module_name(each) in imported]
            self.on_import += nodes
        # Changed files that hold no test are taken for helpers, whoever imports them.
        helpers = [each for each in modules if not _TEST_FILE.search(each)]
        # The nearest come last, so that their names hide the others'.
        places = dict.fromkeys([*(each for each in helpers if each not in loaded), *reversed(loaded)])
        self._named = {
            name: (node, place) for place in places for node in modules[place].body for name in defined(node)
        }
        self._classes = {
            node: place
            for place in places
            for node in ast.walk(modules[place])
            if isinstance(node, ast.ClassDef)
        }

    def code_of(self, inner: list[str]) -> tuple[Pieces, Pieces]:
        """Return a test's own function, and all that runs with it. `inner` is its id after the path."""
        *holders, name = inner
        classes = self._with_bases(holders)
        own = self._function(name, classes)
        found = own | self._automatic
        for each in classes:
            members = (node for node in each.body if not _is_function(node, r"test.*"))
            found |= dict.fromkeys([*each.decorator_list, *members], self._classes[each])
        pending = list(found)
        while pending:
            for mentioned in sorted(_mentioned(pending.pop()) & self._named.keys()):
                node, place = self._named[mentioned]
                if node not in found:
                    found[node] = place
                    pending.append(node)
        return own, found

    def _with_bases(self, names: list[str]) -> list[ast.ClassDef]:
        found = [each for each, place in self._classes.items() if place == self._path and each.name in names]
        for each in found:
            bases = set(map(last_name, each.bases))
            found += [other for other in self._classes if other.name in bases and other not in found]
        return found

    def _function(self, name: str, classes: list[ast.ClassDef]) -> Pieces:
        """Find a test in its file or its classes, or else in any class, since a base may be computed."""
        bodies = [(each.body, self._classes[each]) for each in (*classes, *reversed(self._classes))]
        for body, place in bodies if classes else [(self._module.body, self._path), *bodies]:
            if functions := [each for each in body if _is_function(each, re.escape(name))]:
                return dict.fromkeys(functions, place)
        return {}


def defined(node: ast.stmt) -> list[str]:
    """Return the names that a statement defines."""
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    return [each.id for each in targets if isinstance(each, ast.Name)]


def last_name(node: ast.AST) -> str:
    """Return the last part of a dotted name, or nothing for any other expression."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _is_function(node: ast.stmt, pattern: str) -> bool:
    return isinstance(node, _FUNCTIONS) and re.fullmatch(pattern, node.name) is not None


def _is_automatic(node: ast.stmt) -> bool:
    decorators = node.decorator_list if isinstance(node, _FUNCTIONS) else ()
    is_autouse = any("autouse=True" in ast.unparse(each) for each in decorators)
    return is_autouse or any(map(_AUTOMATIC.fullmatch, defined(node)))


def _mentioned(node: ast.AST) -> set[str]:
    """Return the names that some code reads, and those by which it may ask for fixtures."""
    names = set()
    for each in ast.walk(node):
        match each:
            case ast.Name(id=name) | ast.arg(arg=name):
                names.add(name)
            case ast.Call(func=ast.Attribute(attr="usefixtures" | "getfixturevalue"), args=arguments):
                names.update(str(one.value) for one in arguments if isinstance(one, ast.Constant))
    return names


def _applies_to(helper: str, test_file: str) -> bool:
    path = PurePosixPath(helper)
    return path.name in ("conftest.py", "__init__.py") and path.parent in PurePosixPath(test_file).parents


def _module_name(file: str) -> str:
    path = PurePosixPath(file)
    return path.parent.name if path.stem == "__init__" else path.stem


def _imported(node: ast.AST) -> list[str]:
    """Return each part of the names in an import statement."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    return ".".join([getattr(node, "module", None) or "", *(each.name for each in node.names)]).split(".")


def _on_import(module: ast.Module) -> Iterator[ast.AST]:
    pending: list[ast.AST] = list(module.body)
    while pending:
        node = pending.pop()
        if isinstance(node, _FUNCTIONS):
            pending += node.decorator_list
        elif not isinstance(node, ast.Try | ast.Lambda | ast.Constant):
            pending += ast.iter_child_nodes(node)
            if not isinstance(node, ast.ClassDef):
                yield node
