"""Runs a draft's tests before and after its fix: all of them, a few files, or a few under a recorder."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources

from pydantic import TypeAdapter, ValidationError

from ambit_replay.authoring.check.trial_runs import ControlRunner
from ambit_replay.authoring.tasks import pytest_plugin
from ambit_replay.authoring.tasks.evidence import Recording
from ambit_replay.cases.definition import Draft
from ambit_replay.cases.folder import REFERENCE
from ambit_replay.errors import MachineError
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.kinds.junit import TestReport, pytest_variables
from ambit_replay.oracles.kinds.tests import TestsSettings, read_results
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import HOME
from ambit_replay.store.trees.entries import Entry, Kind, file_entry

_FOLDER, _PLUGIN, _STEPS_FILE = ".ambit-replay", "ambit_replay_draft", "steps.json"
_RECORDING = TypeAdapter(Recording)


@dataclass(frozen=True)
class TestRun:
    """One run of the tests. `trouble` says why it has no results."""

    results: Mapping[str, TestReport]
    output: str
    trouble: str | None = None
    recording: Recording = field(default_factory=Recording)

    @property
    def statuses(self) -> dict[str, str]:
        return {test: result.status for test, result in self.results.items()}

    def said(self, *statuses: str) -> str:
        """Return all that it printed, and the message of each test that has one of these statuses."""
        return "\n".join(
            [self.output, *(each.message for each in self.results.values() if each.status in statuses)]
        )


class TestRunner:
    """Runs the oracle's command in the oracle's sandbox. It judges nothing, so it needs no guards."""

    def __init__(self, draft: Draft, runtime: Runtime, gateway: Gateway) -> None:
        settings = draft.folder.oracle.settings
        assert isinstance(settings, TestsSettings)
        self._excludes = settings.excludes
        self._command, self._runner = settings.command, ControlRunner(draft, runtime, gateway)
        self.base, self.fix = (
            self._answer(self._runner.run(each).answer, draft)
            for each in (None, draft.folder.controls()[REFERENCE])
        )

    def _answer(self, answer: Answer | None, draft: Draft) -> Answer:
        if answer is None:
            raise MachineError(
                f"The sandbox failed to apply the fix of {draft.folder.file.name}.",
                "`ambit-replay doctor` says what works on this machine.",
            )
        return answer

    def run(
        self,
        answer: Answer,
        modules: Sequence[str] = (),
        recorded: Sequence[str] = (),
        test_files: Collection[str] = (),
        checks: Mapping[str, object] | None = None,
    ) -> TestRun:
        """Run the tests on `base` or on `fix`. A runner other than pytest always runs them all.

        Args:
            answer: The state of the workspace.
            modules: The only files to run, by their paths in the workspace.
            recorded: The only tests to run among those, whose calls to the project are then recorded.
            test_files: The files whose calls are the tests' own, and not the project's.
            checks: By test, the place, code and expectation of a check whose values to record.
        """
        settings = {
            "modules": [f"/workspace/{path}" for path in modules],
            "recorded": list(recorded),
            "test_files": [f"/workspace/{path}" for path in test_files],
            "checks": checks or {},
            "output": f"/verdict/{_STEPS_FILE}",
        }
        with self._runner.judge.oracle_context(self._runner.case, answer) as context:
            variables = pytest_variables(context.stage.variables)
            variables |= _plugin_variables(context.stage.variables, variables) if modules else {}
            process = context.run(
                self._command, variables=variables, runs_pytest=True, home=lambda: _plugin_files(settings)
            )
            output = "\n".join(log.text for log in process.logs)
            try:
                results = read_results(process, context)
            except ValueError as error:
                return TestRun({}, output, str(error))
        try:
            recording = _RECORDING.validate_json(process.reports.get(_STEPS_FILE, b"{}"))
        except ValidationError:
            recording = Recording()
        kept = {test: result for test, result in results.items() if not self._excludes(test)}
        return TestRun(kept, output, recording=recording)


def _plugin_variables(case: Mapping[str, str], pytest: Mapping[str, str]) -> dict[str, str]:
    return {
        "PYTEST_ADDOPTS": f"{pytest['PYTEST_ADDOPTS']} -p {_PLUGIN}.plugin",
        "PYTHONPATH": ":".join(filter(None, [case.get("PYTHONPATH"), f"{HOME}/{_FOLDER}"])),
        "PYTEST_DRAFT_SETTINGS": f"{HOME}/{_FOLDER}/settings.json",
    }


def _plugin_files(settings: Mapping[str, object]) -> Iterator[Entry]:
    yield from (Entry(path.encode(), Kind.FOLDER) for path in (_FOLDER, f"{_FOLDER}/{_PLUGIN}"))
    sources = (resources.files(pytest_plugin)).iterdir()
    for source in sorted((each for each in sources if each.is_file()), key=lambda each: each.name):
        yield file_entry(f"{_FOLDER}/{_PLUGIN}/{source.name}".encode(), source.read_bytes())
    yield file_entry(f"{_FOLDER}/settings.json".encode(), json.dumps(settings).encode())
