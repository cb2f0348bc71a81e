"""The names, parameters and strings that a fix adds to a project."""

import ast
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ambit_replay.authoring.fairness.sources import (
    Sources,
    parse_python,
    quoted_in,
    strings_in,
    without_comments,
)

_DECLARATION = re.compile(
    r"\b(?:fn|func|function|def|class|struct|enum|trait|type|const|static|interface|mod)\s+(?:\(.*?\)\s*)?(\w+)"
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Definition:
    """One name in one file.

    Attributes:
        holder: The class that has it or, for a parameter, its function. It is empty at the top of a file.
        declaration: Its signature, or else its name, with nothing of its body.
    """

    name: str
    kind: Literal["module", "definition", "value", "import", "parameter"]
    path: str
    holder: str = ""
    declaration: str = field(default="", compare=False)

    @property
    def module(self) -> str:
        """The last part of the name of the module, or the package, from which it is imported."""
        folder, file = posixpath.split(self.path)
        stem = file.partition(".")[0]
        return posixpath.basename(folder) if stem == "__init__" or self.kind == "module" else stem

    @property
    def is_private(self) -> bool:
        """Whether it is no part of the project's interface. What a module imports for its own use is not."""
        names = (self.name, *self.holder.split("."), *([] if self.holder else [self.module]))
        return self.kind == "import" or any(re.fullmatch(r"_(?!_\w+__$)\w+", each) for each in names)


@dataclass
class Additions:
    """The names and strings that only the fix has, and the functions whose interface it changes."""

    definitions: list[Definition] = field(default_factory=list)
    reshaped: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)


def additions_of(sources: Sources) -> Additions:
    """Compare each file of the fix with the base's."""
    added = Additions()
    for path, text in sorted(sources.fix.items()):
        earlier = sources.before(path)
        before, after = map(parse_python, (earlier, text)) if path.endswith(".py") else (None, None)
        if before and after:
            known = {(each.holder, each.name) for each in _Definitions(path).of(before)}
            new = [each for each in _Definitions(path).of(after) if (each.holder, each.name) not in known]
            whole = {f"{each.holder}.{each.name}".lstrip(".") for each in new}
            # A new function's signature already has its parameters.
            added.definitions += [
                each for each in new if each.kind != "parameter" or each.holder not in whole
            ]
            added.strings |= strings_in([after]) - strings_in([before])
            old, now = _interfaces(before), _interfaces(after)
            added.reshaped |= {name for name in old.keys() & now.keys() if old[name] != now[name]}
            if not earlier:
                added.definitions.append(_module(path))
        elif not path.endswith(".pyi"):
            lines = without_comments(sources.added_lines(path))
            added.definitions += _declared_in(lines, path)
            added.strings |= quoted_in(lines)
    return added


def _interfaces(module: ast.Module) -> dict[str, tuple[object, ...]]:
    """Return what a stand-in for each function must match: its parameters, and the type of its result."""
    return {
        each.name: (
            [parameter.arg for parameter in ast.walk(each.args) if isinstance(parameter, ast.arg)],
            each.returns and ast.unparse(each.returns),
        )
        for each in ast.walk(module)
        if isinstance(each, _FUNCTIONS)
    }


def _module(path: str) -> Definition:
    place = path.removesuffix(".py").removesuffix("/__init__")
    return Definition(posixpath.basename(place), "module", place, declaration=posixpath.basename(place))


def _declared_in(lines: list[str], path: str) -> Iterator[Definition]:
    for line in lines:
        if found := _DECLARATION.search(line):
            declaration = re.split(r"\{|\s=\s|;", line)[0].strip()
            yield Definition(found[1], "definition", path, declaration=declaration)
        # A field, a variant or a method that is declared with no keyword.
        elif found := re.match(r"\s*(?:pub\s+|(?:this|exports|module\.exports)\.)?(\w+)\s*[:,({=]", line):
            yield Definition(found[1], "value", path, declaration=found[1])


class _Definitions:
    """Lists all that a Python file defines, but for the local names of its functions."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._exported: set[str] = set()

    def of(self, module: ast.Module) -> list[Definition]:
        listings = [each for each in module.body if "__all__" in _assigned(each)]
        self._exported = strings_in(listings)
        # Of a function's overloads, the last is the one that runs.
        return list({each: each for each in self._in(module, "")}.values())

    def _in(self, node: ast.AST, holder: str) -> Iterator[Definition]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, _FUNCTIONS):
                yield from self._function(child, holder)
            elif isinstance(child, ast.ClassDef):
                name, bases = f"{holder}.{child.name}".lstrip("."), ", ".join(map(ast.unparse, child.bases))
                declaration = f"class {name}({bases})" if bases else f"class {name}"
                yield Definition(child.name, "definition", self._path, holder, declaration)
                yield from self._in(child, name)
            elif isinstance(child, ast.Import | ast.ImportFrom):
                yield from self._imports(child)
            elif names := _assigned(child):
                yield from (self._value(name, holder) for name in names)
            elif isinstance(child, ast.stmt | ast.ExceptHandler):
                yield from self._in(child, holder)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, holder: str) -> Iterator[Definition]:
        name, arguments = f"{holder}.{node.name}".lstrip("."), node.args
        returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
        marks = [each for each in map(ast.unparse, node.decorator_list) if re.search("property|method", each)]
        keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
        words = [*(f"@{each}" for each in marks), keyword, f"{name}({ast.unparse(arguments)}){returns}"]
        yield Definition(node.name, "definition", self._path, holder, " ".join(words))
        for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
            yield Definition(each.arg, "parameter", self._path, name, " ".join(words))
        for inner in ast.walk(node) if holder else ():
            is_set = isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store)
            if is_set and isinstance(inner, ast.Attribute) and isinstance(inner.value, ast.Name):
                yield self._value(inner.attr, holder)

    def _imports(self, node: ast.Import | ast.ImportFrom) -> Iterator[Definition]:
        for alias in node.names:
            name = (alias.asname or alias.name).partition(".")[0]
            in_package = self._path.endswith("__init__.py") and isinstance(node, ast.ImportFrom)
            is_offered = in_package or name in self._exported
            yield Definition(name, "value" if is_offered else "import", self._path, declaration=name)

    def _value(self, name: str, holder: str) -> Definition:
        return Definition(name, "value", self._path, holder, f"{holder}.{name}".lstrip("."))


def _assigned(node: ast.AST) -> list[str]:
    """Return the plain names to which a statement assigns."""
    if not isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    names = (each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]
