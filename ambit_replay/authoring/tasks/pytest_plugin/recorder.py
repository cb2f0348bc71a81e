"""Records each call that a test makes to the project, with its arguments and what came of it."""

import builtins
import inspect
import keyword
import re
import sys
import types
import warnings

from .step import Step
from .value_writer import ValueWriter
from .values import MAX_ITEMS, arguments_of, attributes_of, cut, follow, has_repr, is_plain, parts_of, raised

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_STEPS_OF_A_TEST, _MAX_STEPS_OF_IMPORTS = 300, 20000
# A test may reach the project through a helper, such as `assertRaises` or `contextmanager`.
_MAX_FRAMES_BETWEEN = 3
# What a test sets up or reads with these is part of what it does.
_HELPERS = ("_pytest/monkeypatch.py", "_pytest/capture.py")
_PATCHES = ("patch", "_patch_object")
# Calls through these are shown as if the test had made them itself.
_RUNNER = re.compile(
    r"/(_pytest|pluggy|hypothesis|ambit_replay_draft)/|/(case|contextlib|typing|warnings|abc)\.py$|^<"
)
_MAX_ARGUMENT = 80
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE
_CLASS_HOOKS = ("__init_subclass__", "__set_name__", "__prepare__", "__instancecheck__", "__class_getitem__")


class Recorder:
    """Watches calls from the tests' files into the project's."""

    def __init__(self, test_files: "list[str]") -> None:
        self.steps: list[Step] = []
        self.test = ""
        self._test_files = frozenset(test_files)
        self._room = _MAX_STEPS_OF_IMPORTS
        self.values = ValueWriter(self._test_files)
        # The names that each test's own code has.
        self.mentioned: dict[str, set[str]] = {}
        self._open: list[Step] = []
        self._generators: dict[Any, Any] = {}
        # The trace function for a test's own frames.
        self.on_test_event: Any = None

    def start(self, test: str) -> None:
        self.test, self._open = test, []
        self._room = _MAX_STEPS_OF_A_TEST if test else _MAX_STEPS_OF_IMPORTS
        sys.settrace(self._on_call)
        sys.setprofile(self._on_compiled_call if test else None)

    def stop(self) -> None:
        sys.settrace(None)
        sys.setprofile(None)

    def _on_compiled_call(self, frame: "Any", event: str, function: "Any") -> None:
        """Note a test's call of the project's extension module. Python does not show its arguments."""
        if event == "c_call" and self._room > 0 and frame.f_code.co_filename in self._test_files:
            module = getattr(function, "__self__", None)
            if isinstance(module, types.ModuleType) and self._is_project(vars(module).get("__file__") or ""):
                self.new_step().text = f"{module.__name__}.{function.__name__}(...)"

    def watch_warnings(self) -> None:
        """Note each warning as a fact of the call that gave it. No trace function sees `warnings.warn`."""
        original = warnings.warn

        def warn(
            message: "Any", category: "Any" = None, stacklevel: int = 1, *more: "Any", **options: "Any"
        ) -> None:
            if self._open and not self._open[0].is_class:
                kind = type(message) if isinstance(message, Warning) else category or UserWarning
                self._open[0].facts.setdefault("warn", cut(f"with {kind.__name__}: {message}"))
            original(message, category, max(stacklevel, 1) + 1, *more, **options)

        warnings.warn = warn

    def _on_call(self, frame: "Any", _event: str, _argument: "Any") -> "Any":
        code = frame.f_code
        if self._room <= 0 or code.co_name == "<module>":
            return None
        if frame in self._generators:
            return self._generators[frame]
        path, above = code.co_filename, frame.f_back
        is_called_by_test = above is not None and above.f_code.co_filename in self._test_files
        if path in self._test_files:
            if not code.co_flags & inspect.CO_OPTIMIZED:
                return self._watch_class(frame)
            if not (code.co_name == "__init__" and is_called_by_test and not self._open):
                return self._watch_callback(frame) if self._open or not self.test else self.on_test_event
            return self._watch_call(frame, above, is_hidden=True)
        if self._is_project(path) or (code.co_name in _PATCHES and path.endswith("/mock.py")):
            if self._open and not self._open[0].is_class:
                # A library that reaches the project, as `copy.deepcopy` does, is part of the example.
                self._open[0].is_hidden = False
            caller = self._test_frame_above(frame)
            return self._watch_call(frame, caller) if caller else None
        if is_called_by_test and not self._open and not _RUNNER.search(path):
            return self._watch_call(frame, above, is_hidden=True)
        return None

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

    def new_step(self) -> Step:
        self._room -= 1
        self.steps.append(Step(len(self.steps), self.test, bool(self._open)))
        return self.steps[-1]

    def _watch_callback(self, frame: "Any") -> "Any":
        """Note the first call that the project makes to each function of the test's."""
        name = frame.f_code.co_name.strip("<>")
        if not self._open or self._open[0].is_class or name.endswith(("comp", "genexpr")):
            return None
        facts, topic = self._open[0].facts, f"call {name}"
        if topic in facts:
            return None
        given = [(key.lstrip("="), each) for key, each in arguments_of(frame) if key not in ("self", "cls")]
        shown = (f"{key}={cut(self.values.show(each, linked=False), _MAX_ARGUMENT)}" for key, each in given)
        said = [cut("with ({})".format(", ".join(shown)))]

        def on_end(result: "Any", error: "Any", is_final: bool) -> None:
            if error is not None:
                said.append("which does " + raised(error))
            elif not is_final:
                said.append("which yields " + self.values.show(result, linked=False))
            elif result is not None and is_plain(result):
                said.append("which gives " + self.values.show(result, linked=False))
            # Python calls special methods all the time, and probes for attributes that are not there.
            if not name.startswith("__") or not isinstance(
                error, (AttributeError, StopIteration, type(None))
            ):
                facts[topic] = ", ".join(said[:MAX_ITEMS])

        if not name.startswith("__"):
            facts[topic] = said[0]
        return None if frame.f_code.co_flags & inspect.CO_COROUTINE else follow(frame, on_end)

    def _watch_class(self, frame: "Any") -> "Any":
        marker = Step(-1, self.test, is_hidden=True)
        marker.is_class = True
        self._open.append(marker)

        def on_end(_result: "Any", _error: "Any", _is_final: bool) -> None:
            self._open = [each for each in self._open if each is not marker]
            step = self.new_step()
            step.is_class, step.noun = True, frame.f_code.co_name
            step.is_hidden = bool(self._open) and self._open[-1].is_class
            step.arguments = self._class_body(frame.f_locals)
            self.values.classes[str(frame.f_locals.get("__qualname__"))] = step

        return follow(frame, on_end)

    def _class_body(self, names: "Any") -> "list[tuple[str, str]]":
        hints = names.get("__annotations__", {})
        body = [(name, ": " + self.values.show(hint)) for name, hint in hints.items() if name not in names]
        for name, value in list(names.items()):
            if isinstance(value, types.FunctionType) and id(value) not in self.values.made:
                parameters = ", ".join(value.__code__.co_varnames[: value.__code__.co_argcount])
                is_own = name.startswith("__annotate") or (name.startswith("_") and "__" in name[1:-2])
                body += [] if is_own else [(f"def {name}", f"({parameters}): ...")]
            elif isinstance(value, type) and value.__qualname__ == f"{names.get('__qualname__')}.{name}":
                body.append(("", self.values.show(value)))
            elif not name.startswith("__") or name == "__slots__":
                hint = ": " + self.values.show(hints[name]) if name in hints else ""
                body.append((name, f"{hint} = {self.values.show(value)}"))
        return body

    def _watch_call(self, frame: "Any", caller: "Any", *, is_hidden: bool = False) -> "Any":
        code, given = frame.f_code, arguments_of(frame)
        first = given[0][1] if given and given[0][0] in ("self", "cls", "mcs", "mcls", "metacls") else None
        first = first if inspect.getattr_static(first, code.co_name, None) is not None else None
        is_metaclass = isinstance(first, type) and (issubclass(first, type) or code.co_name == "__init__")
        if is_metaclass or code.co_name in _CLASS_HOOKS or code.co_name.startswith("<"):
            return None
        self.mentioned.setdefault(self.test, set()).update(caller.f_code.co_names)
        step = self.new_step()
        step.is_hidden = step.is_hidden or is_hidden
        step.code, step.closure = code, {name: id(frame.f_locals.get(name)) for name in code.co_freevars}
        if first is not None:
            step.receiver_type = first if isinstance(first, type) else type(first)
            step.receiver = self.values.show(step.receiver_type if code.co_name == "__init__" else first)
        step.arguments = [(name, self.values.show(value)) for name, value in given[first is not None :]]
        if code.co_name == "__get__" and len(given) > 1:
            step.text = self._attribute_read(first, [value for _, value in given[1:]])
        yielded: list[str] = []

        def on_yield(result: "Any", error: "Any", is_final: bool) -> None:
            self._open = [each for each in self._open if each is not step]
            # A check that fails inside a `with` block is thrown into the block's generator.
            if error is not None and not (yielded and isinstance(error, AssertionError)):
                step.facts[""] = raised(error)
                self._note_attributes(step, error, "the exception's ", caller)
            elif error is None and not is_final and len(yielded) < MAX_ITEMS:
                yielded.append(self.values.show(result, linked=False))
                step.facts[""] = cut("yield " + ", ".join(yielded))

        def on_end(result: "Any", error: "Any", is_final: bool) -> None:
            if error is not None or code.co_flags & inspect.CO_GENERATOR:
                return on_yield(result, error, is_final)
            self._open = [each for each in self._open if each is not step]
            if isinstance(result, types.GeneratorType) and result.gi_frame:
                self._generators[result.gi_frame] = follow(result.gi_frame, on_yield)
                return None
            return self._returned(step, first if code.co_name == "__init__" else result, first, caller)

        follower = follow(frame, on_end)
        if code.co_flags & _RESUMABLE:
            self._generators[frame] = follower
        self._open.append(step)
        return follower

    def _attribute_read(self, descriptor: "Any", arguments: "list[Any]") -> str:
        """Write a call of a descriptor's `__get__` as the test did."""
        subject = arguments[-1] if arguments[0] is None else arguments[0]
        holders = (subject if isinstance(subject, type) else type(subject)).__mro__
        names = [name for each in holders for name, value in vars(each).items() if value is descriptor]
        return f"{self.values.show(subject)}.{names[0]}" if names else ""

    def _returned(self, step: Step, result: "Any", receiver: "Any", caller: "Any") -> None:
        is_constructor = step.code.co_name == "__init__"
        is_data = is_plain(result) or isinstance(result, (list, tuple, set, dict, str))
        is_described = has_repr(result) and not callable(result)
        if not is_constructor and (is_data or is_described or self.values.is_importable(result)):
            step.facts[""] = "return " + self.values.show(result, linked=False)
        if is_constructor or not (is_plain(result) or self.values.is_importable(result)):
            is_named = isinstance(result, (type, types.FunctionType))
            step.noun = result.__name__ if is_named else _snake_case(type(result).__name__)
            if id(result) not in self.values.made or result is not receiver:
                self.values.made[id(result)] = (result, step)
            for path, part in parts_of(result) if self.test and not (is_constructor or is_named) else ():
                if type(part) not in (list, tuple, dict):
                    self.values.parts.setdefault(id(part), (part, f"\0{step.number}\0{path}"))
        self._note_attributes(step, receiver if result is None else result, ".", caller)

    def _note_attributes(self, step: Step, subject: "Any", prefix: str, caller: "Any") -> None:
        """Note those of an object's attributes that the test goes on to read."""
        for name, value in list(attributes_of(subject).items()):
            if name in caller.f_code.co_names and (is_plain(value) or isinstance(value, BaseException)):
                step.facts[f"leave {prefix}{name}"] = "as " + self.values.show(value, linked=False)


def _snake_case(name: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name.strip("_")).lower()
    return "result" if hasattr(builtins, name) else name + "_" * keyword.iskeyword(name)
