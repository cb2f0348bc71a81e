"""Writes the values of a running test as code."""

import os
import re
import sys
import types

from .step import Step
from .values import MAX_DEPTH, MAX_ITEMS, attributes_of, cut, has_repr, is_plain, public_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FIXTURES = {"MonkeyPatch": "monkeypatch", "CaptureFixture": "capsys"}
_PLAIN_REPRS: "list[Any]" = [each.__repr__ for each in (int, float, str, bytes, list, tuple, dict)]


class ValueWriter:
    """Writes values as code. The recorder tells it which objects and classes earlier steps made."""

    def __init__(self, test_files: "frozenset[str]") -> None:
        self._test_files = test_files
        self._variables = dict(os.environ)
        # Each step's result, and the objects within it, by id. They are kept alive, so no other takes an id.
        self.made: dict[int, tuple[Any, Step]] = {}
        self.parts: dict[int, tuple[Any, str]] = {}
        # The tests' own classes, by qualified name.
        self.classes: dict[str, Step] = {}

    def is_importable(self, value: "Any") -> bool:
        """Whether the value is a function or a class that code outside the tests can name."""
        is_definition = isinstance(value, (type, types.FunctionType))
        return is_definition and not self._is_tests(value) and "<locals>" not in value.__qualname__

    def _is_tests(self, value: "Any") -> bool:
        module = sys.modules.get(getattr(value, "__module__", ""))
        return getattr(module, "__file__", None) in self._test_files

    def show(self, value: "Any", *, linked: bool = True, depth: int = 0) -> str:
        """Write a value as code. With `linked`, an object that a step made is a reference to that step."""
        try:
            return self._shown(value, linked, depth)
        except Exception:  # noqa: BLE001 - the project's own __repr__ may fail
            return f"<{type(value).__name__}>"

    def _shown(self, value: "Any", linked: bool, depth: int) -> str:
        def inner(each: "Any") -> str:
            return self.show(each, linked=linked, depth=depth + 1)

        if linked and id(value) in self.made:
            return f"\0{self.made[id(value)][1].number}\0"
        if value is os.environ:
            return "os.environ"
        if type(value) is dict and "PYTEST_CURRENT_TEST" in value:
            usual = {**self._variables, "PYTEST_CURRENT_TEST": value["PYTEST_CURRENT_TEST"]}
            changed = {key: each for key, each in value.items() if usual.get(key) != each}
            return f"dict(os.environ, **{inner(changed)})"
        # A constant, such as a member of an enumeration, is clearer by its own name.
        if linked and id(value) in self.parts and not re.fullmatch(r"[\w.]+|<\w+\.\w+: .*>", repr(value)):
            return self.parts[id(value)][1]
        if type(value) in (list, tuple, set, dict) and value and depth < MAX_DEPTH:
            if type(value) is dict:
                items = [f"{inner(key)}: {inner(each)}" for key, each in list(value.items())[:MAX_ITEMS]]
            else:
                items = [inner(each) for each in list(value)[:MAX_ITEMS]]
            items = (sorted(items) if type(value) is set else items) + ["..."] * (len(value) > MAX_ITEMS)
            forms = {"list": "[{}]", "tuple": "({})" if len(items) > 1 else "({},)"}
            return forms.get(type(value).__name__, "{{{}}}").format(", ".join(items))
        return self._shown_object(value, linked, depth)

    def _shown_object(self, value: "Any", linked: bool, depth: int) -> str:
        def inner(each: "Any") -> str:
            return self.show(each, linked=linked, depth=depth + 1)

        if type(value).__name__ in _FIXTURES:
            return _FIXTURES[type(value).__name__]
        if isinstance(value, (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)):
            return self._shown_definition(value, linked)
        if type(value) in (classmethod, staticmethod):
            return f"{type(value).__name__}({inner(value.__func__)})"
        # A test's own subclass of int, say, would pass for a plain number.
        if self._is_tests(type(value)) and type(value).__repr__ in _PLAIN_REPRS:
            return f"{inner(type(value))}({cut(repr(value))})"
        if has_repr(value):
            return cut(repr(value))
        known = [(name, each) for name, each in attributes_of(value).items() if not name.startswith("_")]
        state = [f"{name}={inner(each)}" for name, each in known[:MAX_ITEMS] if not depth and is_plain(each)]
        return f"<{inner(type(value))} object{' with ' * bool(state)}{', '.join(state)}>"

    def _shown_definition(self, value: "Any", linked: bool) -> str:
        if isinstance(value, types.ModuleType):
            return value.__name__
        if not self._is_tests(value):
            return public_name(value)
        if not isinstance(value, type):
            names = value.__code__.co_varnames[: value.__code__.co_argcount]
            return f"<function {value.__name__.strip('<>')}({', '.join(names)})>"
        step = self.classes.get(value.__qualname__)
        if not (linked and step):
            return str(value.__name__)
        if not step.text:
            step.text = "class"
            bases = [self.show(each) for each in value.__bases__ if each is not object]
            step.receiver = f"({', '.join(bases)})" if bases else ""
        return f"\0{step.number}\0"
