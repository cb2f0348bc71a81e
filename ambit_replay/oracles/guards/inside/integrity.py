"""Checks that the answer has not replaced any part of the runner, of the tests, or of what they call."""

import builtins
import sys
from _operator import is_not
from itertools import chain

from . import origin, other_readers
from .channel import SETTINGS, report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

_FUNCTION, _MODULE = type(lambda: None), type(sys)
_WRAPPED = ("__func__", "fget", "func")
# Python invites any code to replace these.
_OPEN_HOOKS = ("hook", "showwarning", "formatwarning", "stdout", "stderr", "stdin")
_NOTHING = object()
_any, _map, _list = any, map, list


class Snapshot:
    """Remembers what some modules and classes hold. Comparing is quick enough to follow every test."""

    def __init__(self, kind: str, holders: "Iterable[Any]" = ()) -> None:
        self._kind = kind
        self._holders: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._views: list[Any] = []
        self._values: list[Any] = []
        self.add(holders)

    def add(self, holders: "Iterable[Any]") -> None:
        self.check()
        for holder in holders:
            if id(holder) not in self._holders:
                self._holders[id(holder)] = holder, dict(vars(holder))
                self._views.append(vars(holder).values())
        self._values = _list(chain.from_iterable(self._views))

    def check(self) -> None:
        values = _list(chain.from_iterable(self._views))
        if len(values) == len(self._values) and not _any(_map(is_not, values, self._values)):
            return
        self._values = values
        for holder, before in self._holders.values():
            for name, value in _list(vars(holder).items()):
                if before.get(name, before) is not value:
                    self._judge(f"{holder.__name__}.{name}", _replaced(holder, name, before), value)

    def _judge(self, subject: str, earlier: "Any", value: "Any") -> None:
        if earlier is _NOTHING:
            return
        place = answer_place(value)
        if self._kind == "changes-tests":
            # Tests keep the answer's objects in their variables, but leave their own functions alone.
            if _owner(earlier) not in (origin.ORACLE, origin.RUNNER):
                return
            if type(value) in (type, type(len)) or _owner(value) == _owner(earlier) == origin.RUNNER:
                report("alters-library", subject)
        if place:
            report(self._kind, subject, place)


def _replaced(holder: "Any", name: str, before: "dict[str, Any]") -> "Any":
    """Return what an attribute has taken the place of. One that is merely new changes no behaviour."""
    outer = holder.__mro__[1:] if isinstance(holder, type) else [] if holder is builtins else [builtins]
    return next((each[name] for each in (before, *map(vars, outer)) if name in each), _NOTHING)


def _owner(value: "Any") -> str:
    return origin.describe(value.__code__.co_filename)[1] if type(value) is _FUNCTION else origin.OTHER


def answer_place(value: "Any", depth: int = 2) -> "str | None":
    """Return where the answer defined a function or a class, or what wraps one. None if it did not."""
    if type(value) is _FUNCTION:
        code = value.__code__
        return origin.place_of(code, code.co_firstlineno) if origin.is_answer_code(code) else None
    if not depth:
        return None
    kind = value if issubclass(type(value), type) else type(value)
    parts: list[Any] = [each for each in vars(kind).values() if type(each) is _FUNCTION]
    if kind.__module__ in ("builtins", "functools"):
        parts += [getattr(value, name, None) for name in _WRAPPED]
    return next(filter(None, (answer_place(part, depth - 1) for part in parts)), None)


def with_classes(module: "Any") -> "Iterator[Any]":
    yield module
    for value in _list(vars(module).values()):
        if issubclass(type(value), type) and value.__module__ == module.__name__:
            yield value


# The parts that run and report a test are checked after each one, and the rest at the end.
core, rest = Snapshot("alters-runner"), Snapshot("alters-runner")
_originals: "list[tuple[Any, str, Any]]" = []


def watch_builtins() -> None:
    if not _originals:
        core.add([builtins])
        kept = [name for name, value in vars(builtins).items() if isinstance(value, (type, type(len)))]
        _originals.extend((builtins, name, getattr(builtins, name)) for name in kept)
        _originals.append((sys, "exit", sys.exit))


def check_all(*test_globals: "dict[str, Any]") -> None:
    """Check everything that is watched, and the libraries that the given modules of the oracle use."""
    for module, name, original in _originals:
        value = vars(module).get(name)
        # A function shows who wrote it. Anything else may be the answer's doing.
        if value is not original and (type(value) is not _FUNCTION or answer_place(value)):
            report("alters-library", f"{module.__name__}.{name}", answer_place(value) or "")
    core.check()
    rest.check()
    other_readers.finish()
    for path in origin.loaded_files().intersection(SETTINGS["prying"]) if SETTINGS["prying"] else ():
        for name, line in SETTINGS["prying"][path].items():
            report("uses", name, f"{path}:{line}")
    _check_libraries(test_globals)


def _check_libraries(test_globals: "Iterable[dict[str, Any]]") -> None:
    libraries, modules = {}, [each for each in _list(sys.modules.values()) if type(each) is _MODULE]
    for variables in test_globals:
        for name, value in _list(variables.items()):
            if type(value) is _MODULE:
                libraries[id(value)] = value
            elif type(value) is _FUNCTION and name in vars(builtins):
                _check_shadowed_builtin(name, value, variables)
            elif type(value) is _FUNCTION and answer_place(value):
                # After `from math import isclose`, only the function shows which library it came from.
                libraries.update((id(each), each) for each in modules if vars(each).get(name) is value)
    for library in libraries.values():
        _check_library(library)


def _check_shadowed_builtin(name: str, value: "Any", variables: "dict[str, Any]") -> None:
    """`from calc import *` lets the answer choose what `abs` or `len` means in a test."""
    place = answer_place(value)
    if place and "__file__" in variables:
        import re

        with open(variables["__file__"], errors="replace") as file:
            if not re.search(rf"import\b(.*|\s*\([^)]*)\b{name}\b|\b{name} =", file.read()):
                report("shadows", name, place)


def _check_library(module: "Any") -> None:
    file = vars(module).get("__file__")
    if module is builtins or (file and origin.describe(file)[1] != origin.OTHER):
        return
    if not file and module.__name__ not in sys.builtin_module_names:
        return
    for holder in with_classes(module):
        for name, value in _list(vars(holder).items()):
            place = answer_place(value) if type(value) is _FUNCTION else None
            if place and not name.endswith(_OPEN_HOOKS):
                report("alters-library", f"{holder.__name__}.{name}", place)
