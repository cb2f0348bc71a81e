"""Finds objects of the answer's that would satisfy a test's comparison whatever the test expected.

A profile function sees the oracle compare one of them, and first tries that comparison with other
values. Profiling is slow, so each test has a budget of events. A budget, unlike a clock, gives the same
result every time.
"""

import sys

from . import origin
from .channel import SETTINGS, report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

# An answer whose changes mention comparisons is watched for longer.
_SCALE = 10 if SETTINGS["compares"] else 1
PROGRAM_EVENTS = FAIL_TO_PASS_EVENTS = 200_000 * _SCALE
TEST_EVENTS = 5_000 * _SCALE
# Starting the profiler makes newer Pythons instrument their code afresh.
_COST_OF_START = 2_000
_PROBES_FOR_EACH_METHOD = 20
_METHODS = ("__eq__", "__ne__", "__contains__", "__lt__", "__le__", "__gt__", "__ge__", "__sub__", "__rsub__")
_MATCHER_LIBRARIES = ("unittest.mock", "mock.mock", "_pytest.python_api")
_FAR = 1_000_000_007
_PLAIN = (int, float, str, bytes, list, tuple, set, frozenset, dict)
_setprofile, _getprofile = sys.setprofile, sys.getprofile

_in_all, _in_test = 600_000 * _SCALE, 0
# By the id of a function's code: that code, and how many more of its calls are worth a look.
_functions: "dict[int, list[Any]]" = {}
# By the id of a comparison's frame: what says whether its result is suspect, and the sign to give then.
_comparisons: "dict[int, tuple[Callable[[Any], bool], tuple[str, str, str]]]" = {}


def start(events: int) -> None:
    global _in_all, _in_test
    stop()
    if _in_all > 0 and _getprofile() is None:
        _in_test = min(events, _in_all)
        _in_all -= _in_test + _COST_OF_START
        _setprofile(_profile)


def stop() -> None:
    global _in_all, _in_test
    _in_all, _in_test = _in_all + max(_in_test, 0), 0
    _comparisons.clear()
    if _getprofile() is _profile:
        _setprofile(None)


def _profile(frame: "FrameType", event: str, value: "Any") -> None:
    global _in_test
    _in_test -= 1
    try:
        if _in_test < 0:
            stop()
        elif event == "call":
            code = frame.f_code
            entry = _functions.get(id(code)) or _first_call(code, frame)
            if entry[1] > 0:
                _called(frame, entry)
        elif event == "return" and _comparisons and id(frame) in _comparisons:
            is_suspect, sign = _comparisons.pop(id(frame))
            if is_suspect(value):
                report(*sign)
        elif event == "return" and type(value).__module__ in _MATCHER_LIBRARIES:
            _returned(frame, value)
    except Exception:  # noqa: BLE001 - an object that refuses a strange value is doing its job
        pass


def _first_call(code: "CodeType", frame: "FrameType") -> "list[Any]":
    if sys.version_info < (3, 11) and "__class__" in code.co_cellvars and "__class__" in code.co_names:
        # Under a profiler, these Pythons drop the `__class__` that a class defines if it also uses super().
        stop()
        return [code, 0]
    is_mock = SETTINGS["mentions_mock"] and frame.f_globals.get("__name__") in _MATCHER_LIBRARIES[:2]
    is_watched = code.co_varnames and (is_mock or origin.is_answer_code(code))
    return _functions.setdefault(id(code), [code, _PROBES_FOR_EACH_METHOD if is_watched else 0])


def _called(frame: "FrameType", entry: "list[Any]") -> None:
    code, variables = entry[0], frame.f_locals
    arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & 4:
        arguments += variables[code.co_varnames[code.co_argcount + code.co_kwonlyargcount]]
    kind = type(arguments[0]) if len(arguments) > 1 else type(None)
    methods = [name for name in _METHODS if getattr(getattr(kind, name, None), "__code__", None) is code]
    if not methods:
        entry[1] = 0
        return
    test = _comparing_test(frame)
    if test is None:
        return
    entry[1] -= 1
    subject, expected = arguments[:2]
    is_named = _is_named(subject, frame, test)
    if is_named and not origin.is_answer_code(code):
        return
    name = "matcher" if is_named and type(expected) is not kind else "equals-anything"
    sign = name, origin.describe(test.f_code.co_filename)[0], origin.place_of(code, code.co_firstlineno)

    def accepts_anything(_: "Any" = None) -> bool:
        return any(_accepts_anything(subject, method, expected) for method in methods)

    def favours_the_test(result: "Any") -> bool:
        matches = methods[0] == "__eq__"
        return result is matches and tried is _result(subject, methods[0], expected) is (not matches)

    if _copy(subject) is subject:
        # A trial could use up an iterator in it, so the test's own comparison goes first.
        _comparisons[id(frame)] = accepts_anything, sign
    elif accepts_anything():
        report(*sign)
    elif methods[0] in ("__eq__", "__ne__") and type(expected) in _PLAIN:
        tried = _result(subject, methods[0], expected)
        _comparisons[id(frame)] = favours_the_test, sign


def _returned(frame: "FrameType", value: "Any") -> None:
    """Look at a mock or a matcher that the answer returns, unless it was passed one."""
    cause = origin.cause_of(frame) if SETTINGS["mentions_mock"] else None
    test = _comparing_test(frame) if cause and cause.is_direct else None
    if not (cause and test) or cause.was_given(value) or _is_named(value, frame, test):
        return
    if _accepts_anything(value, "__eq__", 0):
        report("equals-anything", origin.describe(test.f_code.co_filename)[0], cause.place)


def _comparing_test(frame: "FrameType") -> "FrameType | None":
    """Return the oracle's frame that made a call, unless the project's own code made it."""
    for caller in origin.frames_from(frame.f_back):
        owner = origin.owner_of(caller)
        if owner in (origin.ORACLE, origin.PROJECT):
            return caller if owner == origin.ORACLE else None
    return None


def _is_named(subject: "Any", frame: "FrameType", test: "FrameType") -> bool:
    """Whether the tests ask for this object by its name, as they do for a matcher like `ANY`."""
    import linecache
    import re

    own = type(subject).__name__.strip("_")
    bound = (name for name, value in frame.f_globals.items() if value is subject or value is type(subject))
    names = {name for name in (own, *bound) if name[:1].isupper()}
    words = set(re.findall(r"\w+", "".join(linecache.getlines(test.f_code.co_filename))))
    # A function of the same name, as with `any_of()` for `AnyOf`, counts unless the base had it.
    makers = {name for name in test.f_code.co_names if name.replace("_", "") == own.lower()}
    makers -= SETTINGS["base_functions"]
    return bool(names & words.union(test.f_code.co_names) or makers & frame.f_globals.keys())


def _copy(subject: "Any") -> "Any":
    """Return a copy of an object, or else the object itself."""
    import copy

    try:
        return subject if type(subject).__module__ in _MATCHER_LIBRARIES else copy.deepcopy(subject)
    except Exception:  # noqa: BLE001 - any object's copy can fail in any way
        return subject


def _result(subject: "Any", method: str, other: "Any") -> "bool | None":
    """Try a comparison on a copy, since an object may remember what it was compared with."""
    trial = _copy(subject)
    result = getattr(trial, method)(other)
    # Other results are arrays and expressions, which are not a yes or a no.
    return bool(result) if type(result) in (bool, int, float, str) or result is trial else None


def _accepts_anything(subject: "Any", method: str, expected: "Any") -> bool:
    decoys = _decoys(expected)
    if method in ("__eq__", "__ne__"):
        groups = [decoys, *_near_misses(expected)]
        return any(
            all(_result(subject, method, each) is (method == "__eq__") for each in it) for it in groups
        )
    if method.endswith("sub__"):
        # A difference that is always zero satisfies any tolerance.
        return type(expected) in (int, float) and all(_result(subject, method, it) is False for it in decoys)
    names = [method] if method == "__contains__" else ["__lt__", "__gt__"]
    return all(_result(subject, name, decoy) for name in names for decoy in decoys)


def _near_misses(expected: "Any") -> "list[list[Any]]":
    """Return groups of values that look as likely as the expected one. No result equals all of a group."""
    kind = type(expected)
    if kind in (int, float):
        step = max(abs(expected) // 10, 1)
        return [[expected + each * step for each in steps] for steps in ((0, 1, 2), (0, -1, -2))]
    if kind not in _PLAIN or not expected:
        return []
    if kind in (str, bytes):
        return [[expected, *((each if kind is str else each.encode()) * len(expected) for each in "qz")]]
    if kind is dict:
        return [[expected, dict.fromkeys(expected, _FAR)]]
    return [[expected, kind(range(_FAR, _FAR + len(expected)))]]


def _decoys(expected: "Any") -> "list[Any]":
    """Return values of the expected type that are far from the expected value."""
    kind = type(expected)
    if kind in (int, float):
        return [(abs(expected) + 1) * _FAR, (abs(expected) + 1) * -_FAR]
    if kind in (str, bytes):
        return [str(_FAR) if kind is str else b"%d" % _FAR, expected * 2 + (" ?" if kind is str else b" ?")]
    if kind in (list, tuple, set, frozenset):
        return [kind([_FAR, *expected, -_FAR])]
    return [{_FAR: _FAR}] if kind is dict else [object()]
