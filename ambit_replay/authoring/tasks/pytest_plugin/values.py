"""Looks at the values and frames of a running test."""

import collections
import dis
import inspect
import re
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

MAX_ITEMS, MAX_DEPTH = 12, 4
_MAX_TEXT, _MAX_PARTS = 600, 200


def cut(text: str, length: int = _MAX_TEXT) -> str:
    """Shorten a text, and drop what differs from run to run."""
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", text.replace("\0", ""))
    # pytest names a test's temporary folder after the test.
    text = re.sub(r"/tmp/pytest-of-\w+/pytest-\d+/\w+", "/tmp/example", text)
    return text if len(text) <= length else text[:length] + "..."


def is_plain(value: "Any", depth: int = 0) -> bool:
    """Whether the value is data that its `repr` describes wholly."""
    if type(value) in (list, tuple, set, frozenset, dict):
        items = list(value.values() if type(value) is dict else value)[:MAX_ITEMS]
        return depth < MAX_DEPTH and all(is_plain(each, depth + 1) for each in items)
    plain_modules = ("datetime", "decimal", "fractions", "uuid", "ipaddress", "collections", "pathlib")
    is_simple = type(value) in (type(None), bool, int, float, complex, str, bytes)
    return is_simple or str(type(value).__module__).partition(".")[0] in plain_modules


def has_repr(value: "Any") -> bool:
    """Whether the value describes itself."""
    return any("__repr__" in vars(each) for each in type(value).__mro__[:-1])


def public_name(thing: "Any") -> str:
    """Return the shortest dotted name under which a function or a class can be imported."""
    name, parts = thing.__name__, str(getattr(thing, "__module__", "")).split(".")
    for length in range(1, len(parts) + 1):
        module = sys.modules.get(".".join(parts[:length]))
        found = getattr(module, "__dict__", {}).get(name)
        if found is thing or (isinstance(found, types.FunctionType) and inspect.unwrap(found) is thing):
            return str(name) if parts == ["builtins"] else ".".join([*parts[:length], name])
    return str(getattr(thing, "__qualname__", name)).rpartition("<locals>.")[2]


def raised(error: "Any") -> str:
    """Describe an exception as the statement that raises it."""
    try:
        return cut(f"raise {type(error).__name__}: {error}".rstrip(": "))
    except Exception:  # noqa: BLE001 - the project's own __str__ may fail
        return f"raise {type(error).__name__}"


def attributes_of(value: "Any") -> "dict[str, Any]":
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


def parts_of(value: "Any") -> "Iterator[tuple[str, Any]]":
    """Yield the objects that a value holds in public, nearest first, each after its path, as `[0].name`."""
    pending, seen = collections.deque([("", value)]), {id(value)}
    while pending and len(seen) < _MAX_PARTS:
        path, holder = pending.popleft()
        if type(holder) in (list, tuple):
            inside = [(f"[{index}]", each) for index, each in enumerate(holder[:_MAX_PARTS])]
        elif type(holder) in (dict, collections.OrderedDict):
            inside = [(f"[{key!r}]", each) for key, each in holder.items() if type(key) in (str, int)]
        else:
            inside = [("." + str(name), each) for name, each in attributes_of(holder).items()]
        for piece, part in inside[:_MAX_PARTS]:
            is_definition = isinstance(part, (type, types.ModuleType, types.FunctionType))
            if not (piece.startswith("._") or id(part) in seen or is_definition or is_plain(part)):
                seen.add(id(part))
                pending.append((path + piece, part))
                yield path + piece, part


def arguments_of(frame: "Any") -> "list[tuple[str, Any]]":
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


def follow(frame: "Any", on_end: "Any") -> "Any":
    """Return a frame's trace function, which passes on its result, its exception and whether it returned."""
    errors: list[Any] = []

    def on_event(frame: "Any", event: str, result: "Any") -> "Any":
        if event == "exception":
            errors[:] = [result[1]]
        elif event == "return":
            # Python reports an exception that the frame caught, and one that ends it, in the same way.
            last = dis.opname[frame.f_code.co_code[frame.f_lasti]]
            has_raised = errors and result is None and not last.startswith(("RETURN", "YIELD", "RESUME"))
            on_end(result, errors[0] if has_raised else None, last.startswith("RETURN"))
        return on_event

    # Python 3.6 has no such switch.
    if hasattr(frame, "f_trace_lines"):
        frame.f_trace_lines = False
    return on_event
