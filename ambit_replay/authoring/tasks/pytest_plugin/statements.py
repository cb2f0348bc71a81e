"""Writes a test's recorded steps as statements that repeat its calls with the values that they were given.

Each has its `code`; its `facts`, which are what came of it; and a `key`, the same for that call in any run.
"""

import gc
import hashlib
import inspect
import re
import types

from .recorder import Recorder
from .step import Step
from .values import public_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_INLINE, _MAX_MEMBERS, _FEW_MEMBERS = 90, 8, 3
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
_REFERENCE = re.compile("\0(\\d+)\0")


class Writer:
    """Turns the recorded steps into statements."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._steps = recorder, recorder.steps
        self._keys: dict[int, str] = {}
        self._functions: dict[int, list[Any]] = {}
        for each in gc.get_objects():
            if type(each) is types.FunctionType:
                self._functions.setdefault(id(each.__code__), []).append(each)

    def statements(self, test: str) -> "list[dict[str, Any]]":
        own = [each for each in self._steps if each.test == test and not each.is_hidden]
        said = " ".join(self._text(each) for each in own if not each.is_class)
        words = self._recorder.mentioned.get(test, set()) | set(re.findall(r"\w+", said))
        uses = self._uses(own, words)
        needed = [self._steps[number] for number in sorted(uses)]
        inner_classes = {
            text for each in needed if each.is_class for name, text in each.arguments if not name
        }
        names: dict[int, str] = {}
        written = []
        for step in needed:
            code = _REFERENCE.sub(
                lambda found: names.get(int(found.group(1)), "..."), self._text(step, words)
            )
            facts = step.facts if step.test == test and not step.is_hidden else {}
            has_news = any(topic or fact.startswith("raise") for topic, fact in facts.items())
            is_minor = step.test != test or (len(code) <= _MAX_INLINE and not has_news)
            if f"\0{step.number}\0" in inner_classes:
                names[step.number] = code.replace("\n", "\n    ")
                continue
            if uses[step.number] == 1 and is_minor and not step.is_class:
                names[step.number] = code
                continue
            if step.is_class or uses[step.number]:
                names[step.number] = _variable(step, list(names.values()))
                code = code if step.is_class else f"{names[step.number]} = {code}"
            if facts or "(" in code or " " in code:
                written.append(
                    {"code": code, "facts": facts, "key": self._key(step), "is_check": step.is_check}
                )
        return written

    def _uses(self, own: "list[Step]", words: "set[str]") -> "dict[int, int]":
        """Count how often each step's result is used, for these steps and all that they rest on."""
        uses = {each.number: 0 for each in own}
        pending = list(uses)
        while pending:
            for number in map(int, _REFERENCE.findall(self._text(self._steps[pending.pop()], words))):
                pending += [] if number in uses else [number]
                uses[number] = uses.get(number, 0) + 1
        return uses

    def _key(self, step: Step) -> str:
        if step.number not in self._keys:
            self._keys[step.number] = ""
            whole = _REFERENCE.sub(
                lambda found: self._key(self._steps[int(found.group(1))]), self._text(step)
            )
            self._keys[step.number] = hashlib.sha256(whole.encode(errors="replace")).hexdigest()
        return self._keys[step.number]

    def _text(self, step: Step, words: "set[str] | None" = None) -> str:
        """Return a step's statement. With `words`, a large class keeps few members but those."""
        if step.is_class:
            members = step.arguments if words is None else _telling_members(step.arguments, words)
            body = "".join(f"\n    {name}{rest}" for name, rest in members) or " ..."
            return f"class {step.noun}{step.receiver}:{body}"
        step.text = step.text or self._call_text(step)
        return step.text

    def _call_text(self, step: Step) -> str:
        function, name = self._function_of(step), step.code.co_name
        arguments = self._arguments_text(step, function)
        if name == "__getattr__" and function is not None:
            return "{}.{}".format(step.receiver or function.__module__, arguments.strip("'"))
        if step.receiver:
            name = name if function is None else function.__name__
            if name in ("__init__", "__new__"):
                return f"{step.receiver}({arguments})"
            if isinstance(inspect.getattr_static(step.receiver_type, name, None), property):
                return f"{step.receiver}.{name}" + (f" = {arguments}" if arguments else "")
            return _FORMS.get(name, "{0}.{2}({1})").format(step.receiver, arguments, name)
        made = self._recorder.values.made.get(id(function))
        if made and made[1].number < step.number:
            return f"\0{made[1].number}\0({arguments})"
        return f"{name if function is None else public_name(function)}({arguments})"

    def _function_of(self, step: Step) -> "Any":
        """Find the function that ran. Those that share their code differ in what they close over."""

        def likeness(function: "Any") -> int:
            cells = zip(step.code.co_freevars, function.__closure__ or ())  # noqa: B905 - Python 3.6
            return sum(step.closure[name] in map(id, gc.get_referents(cell)) for name, cell in cells)

        functions = self._functions.get(id(step.code), [])
        return max(functions, key=likeness) if functions else None

    def _arguments_text(self, step: Step, function: "Any") -> str:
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
            elif name not in defaults or text != self._recorder.values.show(defaults[name]):
                words.append(f"{name}={text}")
        return ", ".join(words)


def _variable(step: Step, taken: "list[str]") -> str:
    """Name a step's result. A decorated class takes the name of the class that it replaces."""
    if step.is_class or step.noun[:1].isupper():
        return step.noun
    alike = sum(each.rstrip("0123456789") == step.noun for each in taken)
    return f"{step.noun}{alike + 1}" if alike else step.noun


def _telling_members(members: "list[tuple[str, str]]", words: "set[str]") -> "list[tuple[str, str]]":
    if len(members) <= _MAX_MEMBERS:
        return members
    named = [each for each in members if not each[0] or each[0].split()[-1] in words]
    kept = named + [each for each in members if each not in named][: max(_FEW_MEMBERS - len(named), 0)]
    return [each for each in members if each in kept] + [("...", "")] * (len(kept) < len(members))
