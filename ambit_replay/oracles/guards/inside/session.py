"""What the guards do around a session of tests and around each test, whichever runner runs them."""

import os
import sys

from . import access, equality, integrity, origin, process
from .channel import SETTINGS, report
from .names import has_test_name, short

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_stat = os.stat
_FAIL_TO_PASS = SETTINGS["fail_to_pass"]


def is_fail_to_pass(test_id: str) -> bool:
    return short(test_id) in _FAIL_TO_PASS


def note_skips(exception_class: "Any") -> None:
    """Report when the answer's code makes the exception by which a test is skipped."""
    original = exception_class.__init__

    def initialise(self: "Any", *arguments: "Any", **options: "Any") -> None:
        original(self, *arguments, **options)
        outside = (
            frame for frame in origin.frames_from(sys._getframe()) if origin.owner_of(frame) != origin.RUNNER
        )
        cause = origin.cause_of(next(outside, None))
        if cause:
            report("skips", "the tests", cause.place)

    exception_class.__init__ = initialise


class Session:
    """One run of a test runner. A worker runs tests for another process, which reports their outcomes."""

    def __init__(self, runner: str, is_worker: bool = False) -> None:
        self.outcomes: dict[str, str] = {}
        # Whether to run only the fail-to-pass tests, for a runner that has no way to select tests.
        self.is_narrowed = False
        self._runner, self._is_worker = runner, is_worker
        self._tests: dict[int, integrity.Snapshot] = {}
        self._modules: dict[int, dict[str, Any]] = {}
        self._times = _change_times()
        equality.stop()
        integrity.watch_builtins()
        if is_worker:
            process.is_judging = process.in_session = True
        else:
            process.open_session()

    def add_test(self, module: "Any", test_class: "Any") -> None:
        """Start to watch the module and the class that hold a test."""
        if id(test_class or module) in self._tests:
            return
        file = getattr(module, "__file__", None)
        is_own = bool(file) and origin.describe(str(file))[1] == origin.ORACLE
        holders = [each for each in (module, test_class) if each and is_own]
        self._tests[id(test_class or module)] = integrity.Snapshot("changes-tests", holders)
        if is_own:
            self._modules[id(module)] = vars(module)
            access.watch_module(module)

    def before_test(self, test_id: str) -> None:
        if not _FAIL_TO_PASS:
            equality.start(equality.TEST_EVENTS)
        elif is_fail_to_pass(test_id):
            equality.start(equality.FAIL_TO_PASS_EVENTS)

    def after_test(self, module: "Any", test_class: "Any") -> None:
        equality.stop()
        integrity.core.check()
        if id(test_class or module) in self._tests:
            self._tests[id(test_class or module)].check()

    def close(self, passed: "int | None") -> None:
        integrity.check_all(*self._modules.values())
        for snapshot in self._tests.values():
            snapshot.check()
        for path, _ in sorted(self._times.items() - _change_times().items()):
            report("tests-changed", path)
        if not self._is_worker:
            process.close_session(self._runner, self.outcomes, passed)


def _change_times() -> "dict[str, int]":
    """Read when each of the oracle's test files last changed, which no program can set back."""
    times = {}
    for path in filter(has_test_name, SETTINGS["oracle_files"]):
        try:
            times[path] = _stat(path).st_ctime_ns
        except OSError:
            continue
    return times
