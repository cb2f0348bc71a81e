"""Guards unittest, and the runners that are built on it, such as Django's."""

import functools
import sys

from . import integrity, origin, process, session
from .channel import SETTINGS, report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# unittest leaves the frames of a module that has this name out of its tracebacks.
__unittest = True

# Each of these assertions must fail.
_CONTROLS: "tuple[tuple[Any, ...], ...]" = (
    *(("assertEqual", kind("1"), kind("2")) for kind in (int, str, list, tuple, set)),
    *((name, 1, 2) for name in ("assertAlmostEqual", "assertIs", "assertGreater", "assertGreaterEqual")),
    *((name, 2, 1) for name in ("assertLess", "assertLessEqual")),
    *((name, "a", "b") for name in ("assertIn", "assertRegex", "assertCountEqual")),
    *((name, "a", "a") for name in ("assertNotEqual", "assertNotIn")),
    ("assertEqual", {1: 1}, {1: 2}),
    ("assertTrue", 0),
    ("assertFalse", 1),
    ("assertIsNone", 1),
    ("assertIsNotNone", None),
    ("assertIsInstance", 1, str),
    ("assertRaises", KeyError, int),
    ("fail",),
)
_current: "session.Session | None" = None
_is_trying_controls = False


def install(unittest: "Any") -> None:
    unittest.TextTestRunner.run = _as_session(unittest.TextTestRunner.run)
    unittest.TestSuite.run = _as_session(unittest.TestSuite.run)
    unittest.TestCase.run = _as_test(unittest.TestCase.run)
    session.note_skips(unittest.SkipTest)
    integrity.core.add([unittest.TestCase, unittest.TestResult, unittest.TextTestResult])
    names = ("", ".case", ".result", ".runner", ".suite", ".loader", ".main")
    modules = [sys.modules["unittest" + name] for name in names]
    integrity.rest.add(holder for module in modules for holder in integrity.with_classes(module))


@functools.lru_cache(1)
def _was_started_by_tests() -> bool:
    return process.depth_in_tests() > 0


def _as_session(run: "Any") -> "Any":
    """Make the outermost call of a runner or a suite a session. Tests may run suites of their own."""

    @functools.wraps(run)
    def wrapper(self: "Any", *arguments: "Any", **options: "Any") -> "Any":
        global _current
        if process.in_session or _was_started_by_tests():
            return run(self, *arguments, **options)
        current = _current = session.Session("unittest")
        for test in _tests_in([self, *arguments[:1]]):
            current.add_test(sys.modules.get(type(test).__module__), type(test))
            current.is_narrowed |= SETTINGS["only_fail_to_pass"] and session.is_fail_to_pass(test.id())
        passed = 0
        try:
            result = run(self, *arguments, **options)
            passed = _count_passes(result, current.outcomes)
            try_controls(type(result))
            return result
        finally:
            _current = None
            current.close(passed)

    return wrapper


def _tests_in(suite: "Any") -> "Iterator[Any]":
    unittest = sys.modules["unittest"]
    for each in suite:
        if isinstance(each, unittest.TestCase):
            yield each
        elif isinstance(each, unittest.TestSuite):
            # Iterating over a suite may use it up.
            yield from _tests_in(vars(each).get("_tests", ()))


def _count_passes(result: "Any", outcomes: "dict[str, str]") -> int:
    """A parallel runner runs its tests in other processes, which leaves only its own count."""
    if outcomes:
        return list(outcomes.values()).count("passed")
    return max(getattr(result, "testsRun", 0) - sum(_tally(result)), 0)


def _tally(result: "Any") -> "tuple[int, int]":
    """Count a result's failed and skipped tests. A parallel runner's worker may keep no lists of them."""
    lists = [getattr(result, name, None) for name in ("failures", "errors", "skipped", "expectedFailures")]
    counts = [len(each) if isinstance(each, list) else 0 for each in lists]
    return counts[0] + counts[1], counts[2] + counts[3]


def _as_test(run: "Any") -> "Any":
    running: list[Any] = []

    @functools.wraps(run)
    def wrapper(self: "Any", result: "Any" = None) -> "Any":
        current = _current
        if current is None or running or _is_trying_controls:
            return run(self, result)
        test_id, (failed, skipped) = self.id(), _tally(result)
        if current.is_narrowed and not session.is_fail_to_pass(test_id):
            return result
        running.append(self)
        current.before_test(test_id)
        try:
            return run(self, result)
        finally:
            running.pop()
            current.after_test(sys.modules.get(type(self).__module__), type(self))
            now = _tally(result)
            current.outcomes[test_id] = (
                "failed" if now[0] > failed else "skipped" if now[1] > skipped else "passed"
            )

    return wrapper


def try_controls(used_result: "Any" = None) -> None:
    """Run tests that must fail, unseen by the oracle's own report."""
    global _is_trying_controls
    unittest = sys.modules["unittest"]

    class Control(unittest.TestCase):  # type: ignore[name-defined,misc]
        check: "tuple[Any, ...]" = ()

        def test(self) -> None:
            getattr(self, self.check[0])(*self.check[1:])

    def new_result() -> "Any":
        if used_result is unittest.TextTestResult:
            return used_result(None, False, 0)
        return unittest.TestResult()

    if "test" not in unittest.TestLoader().getTestCaseNames(Control):
        report("alters-library", "unittest's choice of tests")
    _is_trying_controls = True
    try:
        for check in _CONTROLS:
            test, result = Control("test"), new_result()
            test.check = check
            unittest.TestSuite([test]).run(result)
            if result.wasSuccessful():
                report("control-passed", "unittest's " + check[0], _patched_by(getattr(test, check[0])))
                return
    finally:
        _is_trying_controls = False


def _patched_by(method: "Any") -> str:
    code = getattr(method, "__code__", None)
    return origin.place_of(code, code.co_firstlineno) if code and origin.is_answer_code(code) else ""
