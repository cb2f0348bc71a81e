"""A pytest plug-in that runs only some tests, and can record the calls that they make to the project.

This file is copied into the oracle's sandbox while a case is drafted. It runs on the project's own Python,
3.6 or later, and imports nothing of ours. It has no part in any verdict.

For each recorded test it writes a list of steps. A step has `code`, a statement that repeats one call with
the values that it was given; `facts`, what came of it; and `key`, which is
the same for the same call in another run.
"""

import dis
import gc
import hashlib
import inspect
import json
import keyword
import os
import re
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_TEXT, _MAX_ITEMS, _MAX_DEPTH, _MAX_INLINE = 600, 12, 4, 90
_MAX_STEPS_OF_A_TEST, _MAX_STEPS_OF_IMPORTS = 300, 20000
# A test may reach the project through a helper, such as `assertRaises` or `contextmanager`.
_MAX_FRAMES_BETWEEN = 3
# What a test sets up or reads with these is part of what it does.
_HELPERS = ("_pytest/monkeypatch.py", "_pytest/capture.py", "_pytest/recwarn.py")
_FIXTURES = {"MonkeyPatch": "monkeypatch", "CaptureFixture": "capsys"}
_FORMS = {
    "__call__": "{0}({1})",
    "__contains__": "{1} in {0}",
    "__eq__": "{0} == {1}",
    "__getitem__": "{0}[{1}]",
    "__iter__": "iter({0})",
    "__len__": "len({0})",
    "__lt__": "{0} < {1}",
    "__ne__": "{0} != {1}",
    "__next__": "next({0})",
    "__repr__": "repr({0})",
    "__str__": "str({0})",
}
_CLASS_HOOKS = ("__init_subclass__", "__set_name__", "__prepare__", "__instancecheck__", "__class_getitem__")
_REFERENCE = re.compile("\0(\\d+)\0")


def _cut(text: str) -> str:
    text = re.sub(r" at 0x[0-9a-f]+", "", text.replace("\0", ""))
    return text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "..."


def _is_plain(value: "Any", depth: int = 0) -> bool:
    """Whether the value is data that its `repr` describes wholly."""
    if type(value) in (list, tuple, set, frozenset, dict):
        items = list(value.values() if type(value) is dict else value)[:_MAX_ITEMS]
        return depth < _MAX_DEPTH and all(_is_plain(each, depth + 1) for each in items)
    plain_modules = ("datetime", "decimal", "fractions", "uuid", "ipaddress", "collections", "pathlib")
    is_simple = type(value) in (type(None), bool, int, float, complex, str, bytes)
    return is_simple or str(type(value).__module__).partition(".")[0] in plain_modules


def _has_repr(value: "Any") -> bool:
    return any("__repr__" in vars(each) for each in type(value).__mro__[:-1])


def _public_name(thing: "Any") -> str:
    """Return the shortest dotted name under which a function or a class can be imported."""
    name, parts = thing.__name__, str(getattr(thing, "__module__", "")).split(".")
    for length in range(1, len(parts) + 1):
        module = sys.modules.get(".".join(parts[:length]))
        found = getattr(module, "__dict__", {}).get(name)
        if found is thing or (isinstance(found, types.FunctionType) and inspect.unwrap(found) is thing):
            return str(name) if parts == ["builtins"] else ".".join([*parts[:length], name])
    return str(getattr(thing, "__qualname__", name)).rpartition("<locals>.")[2]


def _raised(error: "Any") -> str:
    try:
        return _cut(f"raise {type(error).__name__}: {error}".rstrip(": "))
    except Exception:  # noqa: BLE001 - the project's own __str__ may fail
        return f"raise {type(error).__name__}"


class _Step:
    """One call or one class statement. Its texts refer to earlier steps by number, between NUL characters."""

    def __init__(self, number: int, test: str, is_nested: bool) -> None:
        self.number, self.test, self.is_nested = number, test, is_nested
        self.code: Any = None
        self.closure: dict[str, int] = {}
        self.arguments: list[tuple[str, str]] = []
        # The object or the class that the function was called on.
        self.receiver = ""
        self.receiver_type: Any = None
        self.text = ""
        self.is_class = False
        self.facts: dict[str, str] = {}
        self.noun = ""


class _Recorder:
    """Watches calls from the tests' files into the project's."""

    def __init__(self, test_files: "list[str]") -> None:
        self.steps: list[_Step] = []
        self.test = ""
        self._test_files = frozenset(test_files)
        self._room = _MAX_STEPS_OF_IMPORTS
        # Objects are kept alive, so that no other takes their ids.
        self.made: dict[int, tuple[Any, _Step]] = {}
        self._classes: dict[str, _Step] = {}
        self._open: list[_Step] = []
        self._generators: dict[Any, Any] = {}

    def start(self, test: str) -> None:
        self.test, self._open = test, []
        self._room = _MAX_STEPS_OF_A_TEST if test else _MAX_STEPS_OF_IMPORTS
        sys.settrace(self._on_call)

    def _on_call(self, frame: "Any", _event: str, _argument: "Any") -> "Any":
        code = frame.f_code
        if self._room <= 0 or code.co_name == "<module>":
            return None
        if code.co_filename in self._test_files:
            is_class_body = not code.co_flags & inspect.CO_OPTIMIZED
            return self._watch_class(frame) if is_class_body else self._note_callback(frame)
        if frame in self._generators:
            return self._generators[frame]
        caller = self._test_frame_above(frame) if self._is_project(code.co_filename) else None
        return self._watch_call(frame, caller) if caller else None

    def _is_project(self, path: str) -> bool:
        is_generated = path.startswith("<") and not path.startswith("<frozen")
        return path.startswith("/workspace/") or is_generated or path.endswith(_HELPERS)

    def _test_frame_above(self, frame: "Any") -> "Any":
        for _ in range(_MAX_FRAMES_BETWEEN):
            frame = frame.f_back
            path = frame.f_code.co_filename if frame else ""
            if path in self._test_files:
                return frame
            if not frame or self._is_project(path) or "_pytest/assertion" in path:
                break
        return None

    def _new_step(self) -> _Step:
        self._room -= 1
        self.steps.append(_Step(len(self.steps), self.test, bool(self._open)))
        return self.steps[-1]

    def _note_callback(self, frame: "Any") -> None:
        code = frame.f_code
        if self._open and not code.co_name.startswith("<") and not self._open[0].is_class:
            given = [
                f"{name.lstrip('=')}={self.show(each, linked=False)}" for name, each in _arguments(frame)
            ]
            given = [each for each in given if not each.startswith(("self=", "cls="))]
            self._open[0].facts.setdefault(f"call {code.co_name}", _cut(f"with ({', '.join(given)})"))

    def _watch_class(self, frame: "Any") -> "Any":
        marker = _Step(-1, self.test, is_nested=True)
        marker.is_class = True
        self._open.append(marker)

        def on_event(frame: "Any", event: str, _argument: "Any") -> "Any":
            if event == "return":
                self._open = [each for each in self._open if each is not marker]
                step = self._new_step()
                step.is_class, step.noun = True, frame.f_code.co_name
                step.is_nested = bool(self._open) and self._open[-1].is_class
                step.arguments = self._class_body(frame.f_locals)
                self._classes[str(frame.f_locals.get("__qualname__"))] = step
            return on_event

        frame.f_trace_lines = False
        return on_event

    def _class_body(self, names: "Any") -> "list[tuple[str, str]]":
        hints = names.get("__annotations__", {})
        body = [(name, ": " + self.show(hint)) for name, hint in hints.items() if name not in names]
        for name, value in list(names.items()):
            if isinstance(value, types.FunctionType) and id(value) not in self.made:
                parameters = ", ".join(value.__code__.co_varnames[: value.__code__.co_argcount])
                body += [] if name.startswith("__annotate") else [(f"def {name}", f"({parameters}): ...")]
            elif isinstance(value, type) and value.__qualname__ == f"{names.get('__qualname__')}.{name}":
                body.append(("", self.show(value)))
            elif not name.startswith("__") or name == "__slots__":
                hint = ": " + self.show(hints[name]) if name in hints else ""
                body.append((name, f"{hint} = {self.show(value)}"))
        return body

    def _watch_call(self, frame: "Any", caller: "Any") -> "Any":
        code, given = frame.f_code, _arguments(frame)
        first = given[0][1] if given and given[0][0] in ("self", "cls", "mcs", "mcls", "metacls") else None
        is_metaclass = isinstance(first, type) and (issubclass(first, type) or code.co_name == "__init__")
        if is_metaclass or code.co_name in _CLASS_HOOKS or code.co_name.startswith("<"):
            return None
        step = self._new_step()
        step.code, step.closure = code, {name: id(frame.f_locals.get(name)) for name in code.co_freevars}
        if first is not None:
            step.receiver_type = first if isinstance(first, type) else type(first)
            step.receiver = self.show(step.receiver_type if code.co_name == "__init__" else first)
        step.arguments = [(name, self.show(value)) for name, value in given[first is not None :]]
        errors: list[Any] = []
        yielded: list[str] = []

        def on_event(frame: "Any", event: str, result: "Any") -> "Any":
            if event == "exception":
                errors.append(result[1])
            elif event == "return":
                self._open = [each for each in self._open if each is not step]
                last = dis.opname[frame.f_code.co_code[frame.f_lasti]]
                if errors and result is None and not last.startswith(("RETURN", "YIELD", "RESUME")):
                    step.facts[""] = _raised(errors[-1])
                elif not code.co_flags & inspect.CO_GENERATOR:
                    self._returned(step, first if code.co_name == "__init__" else result, first, caller)
                elif not last.startswith("RETURN") and len(yielded) < _MAX_ITEMS:
                    yielded.append(self.show(result, linked=False))
                    step.facts[""] = _cut("yield " + ", ".join(yielded))
            return on_event

        if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE):
            self._generators[frame] = on_event
        self._open.append(step)
        frame.f_trace_lines = False
        return on_event

    def _returned(self, step: _Step, result: "Any", receiver: "Any", caller: "Any") -> None:
        is_constructor = step.code.co_name == "__init__"
        is_data = _is_plain(result) or isinstance(result, (list, tuple, set, dict, str))
        has_repr = _has_repr(result) and not callable(result)
        if not is_constructor and (is_data or has_repr):
            step.facts[""] = "return " + self.show(result, linked=False)
        if is_constructor or not (_is_plain(result) or self._is_importable(result)):
            is_named = isinstance(result, (type, types.FunctionType))
            step.noun = result.__name__ if is_named else _snake_case(type(result).__name__)
            if id(result) not in self.made or result is not receiver:
                self.made[id(result)] = (result, step)
        # Only the attributes that the test goes on to read are of interest.
        subject = receiver if result is None else result
        for name, value in list(_attributes(subject).items()):
            if name in caller.f_code.co_names and (_is_plain(value) or isinstance(value, BaseException)):
                step.facts[f"leave .{name}"] = "as " + self.show(value, linked=False)

    def _is_importable(self, value: "Any") -> bool:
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
        if type(value) in (list, tuple, set, dict) and value and depth < _MAX_DEPTH:
            if type(value) is dict:
                items = [f"{inner(key)}: {inner(each)}" for key, each in list(value.items())[:_MAX_ITEMS]]
            else:
                items = [inner(each) for each in list(value)[:_MAX_ITEMS]]
            items = (sorted(items) if type(value) is set else items) + ["..."] * (len(value) > _MAX_ITEMS)
            forms = {"list": "[{}]", "tuple": "({})" if len(items) > 1 else "({},)"}
            return forms.get(type(value).__name__, "{{{}}}").format(", ".join(items))
        if type(value).__name__ in _FIXTURES:
            return _FIXTURES[type(value).__name__]
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, (type, types.FunctionType)):
            return self._shown_definition(value, linked)
        if _has_repr(value):
            return _cut(repr(value))
        known = [(name, each) for name, each in _attributes(value).items() if not name.startswith("_")]
        state = [
            f"{name}={inner(each)}" for name, each in known[:_MAX_ITEMS] if not depth and _is_plain(each)
        ]
        return f"<{inner(type(value))} object{' with ' * bool(state)}{', '.join(state)}>"

    def _shown_definition(self, value: "Any", linked: bool) -> str:
        if not self._is_tests(value):
            return _public_name(value)
        if not isinstance(value, type):
            names = value.__code__.co_varnames[: value.__code__.co_argcount]
            return f"<function {value.__name__.strip('<>')}({', '.join(names)})>"
        step = self._classes.get(value.__qualname__)
        if not (linked and step):
            return str(value.__name__)
        if not step.text:
            step.text = "class"
            bases = [self.show(each) for each in value.__bases__ if each is not object]
            step.receiver = f"({', '.join(bases)})" if bases else ""
        return f"\0{step.number}\0"


def _attributes(value: "Any") -> "dict[str, Any]":
    """Return an object's own attributes, without running any of its code."""
    try:
        own = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        own = {}
    for holder in type(value).__mro__:
        for name, slot in list(vars(holder).items()):
            if isinstance(slot, types.MemberDescriptorType) and not name.startswith("__"):
                try:
                    own[name] = slot.__get__(value)
                except AttributeError:
                    continue
    return own


def _arguments(frame: "Any") -> "list[tuple[str, Any]]":
    """List a call's arguments by name. The name is "*" for each further positional one."""
    code, values = frame.f_code, frame.f_locals
    names = list(code.co_varnames)
    count, rest = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    given = [(name, values.get(name)) for name in names[:count]]
    keywords = [("=" + name, values.get(name)) for name in names[count:rest]]
    if code.co_flags & inspect.CO_VARARGS:
        given += [("*", each) for each in values.get(names[rest], ())]
        rest += 1
    if code.co_flags & inspect.CO_VARKEYWORDS:
        keywords += [("=" + name, each) for name, each in values.get(names[rest], {}).items()]
    return given + keywords


def _snake_case(name: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name.strip("_")).lower()
    return name + "_" * keyword.iskeyword(name)


class _Writer:
    """Turns the recorded steps into statements."""

    def __init__(self, recorder: _Recorder) -> None:
        self._recorder, self._steps = recorder, recorder.steps
        self._keys: dict[int, str] = {}
        self._functions: dict[int, list[Any]] = {}
        for each in gc.get_objects():
            if type(each) is types.FunctionType:
                self._functions.setdefault(id(each.__code__), []).append(each)

    def statements(self, test: str) -> "list[dict[str, Any]]":
        own = [each.number for each in self._steps if each.test == test and not each.is_nested]
        uses: dict[int, int] = dict.fromkeys(own, 0)
        pending = list(own)
        while pending:
            for number in map(int, _REFERENCE.findall(self._text(self._steps[pending.pop()]))):
                pending += [] if number in uses else [number]
                uses[number] = uses.get(number, 0) + 1
        names: dict[int, str] = {}
        written = []
        for step in (self._steps[number] for number in sorted(uses)):
            code = _REFERENCE.sub(lambda found: names.get(int(found.group(1)), "..."), self._text(step))
            has_news = any(fact.startswith(("leave", "call")) for fact in step.facts) and step.test == test
            is_short = len(code) <= _MAX_INLINE and not has_news and not step.facts.get("")
            if step.is_class and step.is_nested:
                names[step.number] = code.replace("\n", "\n    ")
            elif uses[step.number] == 1 and not step.is_class and (is_short or step.is_nested):
                names[step.number] = code
            else:
                if step.is_class or uses[step.number]:
                    taken = list(names.values())
                    is_redefined = step.is_class or step.noun[:1].isupper()
                    number = (
                        0 if is_redefined else sum(each.rstrip("0123456789") == step.noun for each in taken)
                    )
                    names[step.number] = step.noun + (str(number + 1) if number else "")
                    code = code if step.is_class else f"{names[step.number]} = {code}"
                facts = step.facts if step.test == test else {}
                written.append({"code": code, "facts": facts, "key": self._key(step)})
        return written

    def _key(self, step: _Step) -> str:
        if step.number not in self._keys:
            self._keys[step.number] = ""
            whole = _REFERENCE.sub(
                lambda found: self._key(self._steps[int(found.group(1))]), self._text(step)
            )
            self._keys[step.number] = hashlib.sha256(whole.encode(errors="replace")).hexdigest()
        return self._keys[step.number]

    def _text(self, step: _Step) -> str:
        if step.is_class:
            body = "".join(f"\n    {name}{rest}" for name, rest in step.arguments) or " ..."
            return f"class {step.noun}{step.receiver}:{body}"
        step.text = step.text or self._call_text(step)
        return step.text

    def _call_text(self, step: _Step) -> str:
        function, name = self._function_of(step), step.code.co_name
        arguments = self._arguments_text(step, function)
        if step.receiver:
            name = name if function is None else function.__name__
            if name in ("__init__", "__new__"):
                return f"{step.receiver}({arguments})"
            if isinstance(inspect.getattr_static(step.receiver_type, name, None), property):
                return f"{step.receiver}.{name}" + (f" = {arguments}" if arguments else "")
            return _FORMS.get(name, "{0}.{2}({1})").format(step.receiver, arguments, name)
        made = self._recorder.made.get(id(function))
        if made and made[1].number < step.number:
            return f"\0{made[1].number}\0({arguments})"
        return f"{name if function is None else _public_name(function)}({arguments})"

    def _function_of(self, step: _Step) -> "Any":
        """Find the function that ran. Those that share their code differ in what they close over."""

        def likeness(function: "Any") -> int:
            cells = zip(step.code.co_freevars, function.__closure__ or ())  # noqa: B905 - Python 3.6
            return sum(step.closure[name] in map(id, gc.get_referents(cell)) for name, cell in cells)

        functions = self._functions.get(id(step.code), [])
        return max(functions, key=likeness) if functions else None

    def _arguments_text(self, step: _Step, function: "Any") -> str:
        """Leave out each argument that has its default value, and name the others that have a default."""
        positional = step.code.co_varnames[: step.code.co_argcount]
        values = getattr(function, "__defaults__", None) or ()
        defaults = dict(zip(positional[len(positional) - len(values) :], values))  # noqa: B905
        defaults.update(getattr(function, "__kwdefaults__", None) or {})
        has_more = any(name == "*" for name, _ in step.arguments)
        words = []
        for marked, text in step.arguments:
            name, is_keyword = marked.lstrip("="), marked.startswith("=")
            if not is_keyword and (has_more or name not in defaults):
                words.append(text)
            elif name not in defaults or text != self._recorder.show(defaults[name]):
                words.append(f"{name}={text}")
        return ", ".join(words)


class _Plugin:
    def __init__(self, settings: "dict[str, Any]") -> None:
        self._settings = settings
        self._recorder = _Recorder(settings["test_files"])

    def pytest_sessionstart(self, session: "Any") -> None:
        session.config.args = self._settings["modules"]
        if self._settings["recorded"]:
            self._recorder.start("")

    def pytest_collection_modifyitems(self, items: "list[Any]") -> None:
        if self._settings["recorded"]:
            sys.settrace(None)
            items[:] = [item for item in items if self._listed_id(item.nodeid)]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._settings["recorded"]:
            self._recorder.start(self._listed_id(nodeid))

    def pytest_runtest_logreport(self, report: "Any") -> None:
        if self._settings["recorded"] and (report.when != "setup" or not report.passed):
            sys.settrace(None)

    def pytest_sessionfinish(self) -> None:
        if self._settings["recorded"]:
            sys.settrace(None)
            writer = _Writer(self._recorder)
            with open(self._settings["output"], "w") as file:
                json.dump({test: writer.statements(test) for test in self._settings["recorded"]}, file)

    def _listed_id(self, node_id: str) -> str:
        """pytest's ids start at its root folder, and the listed ones at the workspace."""
        ending = "/" + node_id.replace("::()", "")
        return next((each for each in self._settings["recorded"] if ("/" + each).endswith(ending)), "")


def pytest_configure(config: "Any") -> None:
    # A test may start pytest itself, and that session must be left alone.
    path = os.environ.pop("PYTEST_DRAFT_SETTINGS", None)
    if path:
        with open(path) as file:
            config.pluginmanager.register(_Plugin(json.load(file)))
