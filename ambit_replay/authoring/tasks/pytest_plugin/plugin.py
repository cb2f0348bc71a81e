"""The hooks, which follow a file of settings."""

import json
import os

from .checks import CheckWatcher
from .recorder import Recorder
from .statements import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Plugin:
    def __init__(self, settings: "dict[str, Any]") -> None:
        self._settings = settings
        self._recorder = Recorder(settings["test_files"])
        self._watcher = CheckWatcher(self._recorder, settings["checks"])
        self._recorder.on_test_event = self._watcher.on_event

    def pytest_sessionstart(self, session: "Any") -> None:
        session.config.args = self._settings["modules"]
        if self._settings["recorded"]:
            self._recorder.watch_warnings()
            self._recorder.start("")

    def pytest_collection_modifyitems(self, items: "list[Any]") -> None:
        if self._settings["recorded"]:
            self._recorder.stop()
            items[:] = [item for item in items if self._listed_id(item.nodeid)]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._settings["recorded"]:
            self._recorder.start(self._listed_id(nodeid))

    def pytest_runtest_logreport(self, report: "Any") -> None:
        if self._settings["recorded"] and (report.when != "setup" or not report.passed):
            self._recorder.stop()

    def pytest_sessionfinish(self) -> None:
        if self._settings["recorded"]:
            self._recorder.stop()
            writer = Writer(self._recorder)
            steps = {test: writer.statements(test) for test in self._settings["recorded"]}
            with open(self._settings["output"], "w") as file:
                json.dump({"steps": steps, "failures": self._watcher.failures}, file)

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
