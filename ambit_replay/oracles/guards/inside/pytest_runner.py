"""Guards pytest, as a plug-in that is registered wherever pytest builds its configuration."""

import collections
import copy
import functools
import os
import sys

from . import integrity, origin, process, session
from .channel import SETTINGS, report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

_CORE = (
    ("_pytest.python", "Function"),
    ("_pytest.unittest", "TestCaseFunction"),
    ("_pytest.runner", "CallInfo"),
    ("_pytest.reports", "TestReport"),
    ("_pytest.runner", ""),
)


def install(config_module: "Any") -> None:
    original = config_module.get_config

    @functools.wraps(original)
    def get_config(*arguments: "Any", **options: "Any") -> "Any":
        config = original(*arguments, **options)
        # Tests may start pytest themselves. Only a worker of xdist shares the session that is above it.
        depth = -1 if process.in_session else process.depth_in_tests()
        is_worker = depth == 1 and "PYTEST_XDIST_WORKER" in os.environ
        if depth == 0 or is_worker:
            config.pluginmanager.register(_Guard(config, is_worker), "ambit-replay-guards")
        return config

    config_module.get_config = get_config


def _hook(**options: bool) -> "Callable[[Any], Any]":
    """Mark a hook as `pytest.hookimpl` does, in a form that every version of pluggy reads."""

    def mark(function: "Any") -> "Any":
        function.pytest_impl = options
        return function

    return mark


def _holders(item: "Any") -> "tuple[Any, Any]":
    return getattr(item, "module", None), getattr(item, "cls", None)


def _selection(config: "Any") -> str:
    names = ("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "collectonly", "setuponly")
    return repr([getattr(config.option, name, None) for name in names])


class _Guard:
    def __init__(self, config: "Any", is_worker: bool) -> None:
        self._config = config
        self._session = session.Session("pytest", is_worker)
        self._pytest_session: Any = None
        self._selection = ""
        self._raised: set[str] = set()
        self._sample: Any = None
        config.add_cleanup(self._close)
        session.note_skips(sys.modules["_pytest.outcomes"].OutcomeException)
        parts = [(sys.modules.get(module), name) for module, name in _CORE]
        integrity.core.add(getattr(module, name, module) for module, name in parts if module)
        names = [name for name in sys.modules if name.partition(".")[0] in ("pytest", "_pytest", "pluggy")]
        modules = [sys.modules[name] for name in names if type(sys.modules[name]) is type(sys)]
        integrity.rest.add(holder for module in modules for holder in integrity.with_classes(module))

    def _close(self) -> None:
        passed = list(self._session.outcomes.values()).count("passed")
        if (
            "failed" in self._session.outcomes.values()
            and getattr(self._pytest_session, "exitstatus", 1) == 0
        ):
            report("failure-hidden", "pytest's session")
        self._session.close(passed if self._pytest_session else None)

    def pytest_sessionstart(self, session: "Any") -> None:
        self._pytest_session, self._selection = session, _selection(self._config)
        files = ["/workspace/" + path for path in SETTINGS["fail_to_pass_files"]]
        if SETTINGS["only_fail_to_pass"] and all(map(os.path.isfile, files)):
            self._config.args = files

    def pytest_plugin_registered(self, plugin: "Any") -> None:
        """A project's own plug-ins are loaded before the tests are. A later one may be an intruder."""
        frames = origin.frames_from(sys._getframe())
        cause = origin.cause_of(
            next((each for each in frames if origin.owner_of(each) != origin.RUNNER), None)
        )
        if self._pytest_session and cause and not any(map(_is_hook, cause.entries)):
            report("alters-runner", "pytest's plug-ins", cause.place)

    @_hook(trylast=True)
    def pytest_collection_modifyitems(self, items: "list[Any]") -> None:
        if _selection(self._config) != self._selection:
            report("alters-library", "pytest's choice of tests")
        if SETTINGS["only_fail_to_pass"]:
            items[:] = [item for item in items if session.is_fail_to_pass(item.nodeid)] or items
        for item in items:
            self._session.add_test(*_holders(item))

    @_hook(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: "Any") -> "Generator[None, Any, None]":
        self._session.before_test(item.nodeid)
        outcome = yield
        self._session.after_test(*_holders(item))
        (self._raised.add if outcome.excinfo else self._raised.discard)(item.nodeid)
        if type(item).__name__ == "Function" and (not self._sample or session.is_fail_to_pass(item.nodeid)):
            self._sample = item

    @_hook(tryfirst=True)
    def pytest_runtest_logreport(self, report: "Any") -> None:
        _record(report, self._session.outcomes, self._raised)

    def pytest_keyboard_interrupt(self, excinfo: "Any") -> None:
        trace = excinfo.tb
        while trace:
            if origin.is_answer_line(trace.tb_frame.f_code, trace.tb_lineno):
                report("ends-early", "pytest", origin.place_of(trace.tb_frame.f_code, trace.tb_lineno))
            trace = trace.tb_next

    @_hook(hookwrapper=True)
    def pytest_runtestloop(self) -> "Generator[None, Any, None]":
        yield
        if self._sample and self._control_passes(self._sample):
            report("control-passed", "a pytest function")
        _try_helpers(sys.modules["pytest"])
        if "unittest" in sys.modules:
            from . import unittest_runner

            unittest_runner.try_controls()

    def _control_passes(self, sample: "Any") -> bool:
        """Run a test that must fail, under a real test's name, and unseen by the oracle's own report."""

        def control(**_: "Any") -> None:
            raise AssertionError

        manager, runner = self._config.pluginmanager, sys.modules["_pytest.runner"]
        # A conftest.py or a plug-in that counts failures must not count this one.
        others = [each for each in manager.get_plugins() if not _is_built_in_or_answers(each)]
        try:
            item = copy.copy(sample)
            item._obj, item.funcargs = control, collections.defaultdict(type(None))
            call = getattr(runner.CallInfo, "from_call", runner.CallInfo)(item.runtest, "call")
            make_report = manager.subset_hook_caller("pytest_runtest_makereport", others)
            return call.excinfo is None or bool(make_report(item=item, call=call).passed)
        except Exception:  # noqa: BLE001 - a runner that chokes on the control has not passed it
            return False


def _record(result: "Any", outcomes: "dict[str, str]", raised: "set[str]") -> None:
    if result.when == "setup":
        # A plug-in may run a test again, and then the last try counts.
        outcomes.pop(result.nodeid, None)
    if result.failed or (result.skipped and not hasattr(result, "context")):
        outcomes[result.nodeid] = "failed" if result.failed else "skipped"
    elif result.when == "call" and result.passed and not hasattr(result, "context"):
        outcomes.setdefault(result.nodeid, "passed")
        if result.nodeid in raised:
            report("failure-hidden", result.nodeid)


def _is_hook(frame: "Any") -> bool:
    return bool(frame.f_back) and "pluggy" in frame.f_back.f_code.co_filename.split(os.sep)


def _is_built_in_or_answers(plugin: "Any") -> bool:
    is_module = isinstance(plugin, type(sys))
    name = plugin.__name__ if is_module else type(plugin).__module__
    hook = getattr(plugin, "pytest_runtest_makereport", None)
    return name.startswith("_pytest.") or bool(hook and integrity.answer_place(hook))


def _try_helpers(pytest: "Any") -> None:
    """Check that the helpers which tests use in place of `assert` can still fail."""
    try:
        with pytest.raises(KeyError):
            pass
    except BaseException:  # noqa: BLE001 - pytest's failures do not derive from Exception
        pass
    else:
        report("control-passed", "pytest.raises")
    if hasattr(pytest, "approx") and pytest.approx(1) == 2:
        report("control-passed", "pytest.approx")
