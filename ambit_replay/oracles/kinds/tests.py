"""The `tests` oracle: a test suite, judged test by test from its JUnit report and never from its log."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

from ambit_replay.formats.case import Command
from ambit_replay.formats.document import Document
from ambit_replay.formats.oracle import CriterionResult
from ambit_replay.oracles.base import Assessment, Oracle, outcome_of, summarise
from ambit_replay.oracles.context import OracleContext, OracleProcess
from ambit_replay.oracles.guards.guarded_run import GuardedCommand
from ambit_replay.oracles.kinds.junit import TestReport, pytest_variables, read_junit
from ambit_replay.oracles.workspace.protect import OVERLAY_FOLDER
from ambit_replay.store.trees.entries import entry_below


class TestsSettings(Document):
    """The command, and the tests that decide. With neither list, every reported test must pass.

    `excluded_tests` never decide. An id with no parameters stands for the test with any of them.
    """

    command: Command = ("python", "-m", "pytest")
    fail_to_pass: tuple[str, ...] | None = None
    pass_to_pass: tuple[str, ...] | None = None
    excluded_tests: tuple[str, ...] | None = None

    def excludes(self, test_id: str) -> bool:
        return not {test_id, test_id.partition("[")[0]}.isdisjoint(self.excluded_tests or ())

    @property
    def has_lists(self) -> bool:
        return self.fail_to_pass is not None or self.pass_to_pass is not None


class TestsOracle(Oracle[TestsSettings]):
    """Runs a test suite under the guards. `data["tests"]` in its findings has each test's status."""

    settings_model = TestsSettings

    def check_files(self, files: Path) -> None:
        if self.rules.criteria:
            raise ValueError("the criteria of a tests oracle are its tests, so it takes no `criteria`")
        listed = (*(self.settings.fail_to_pass or ()), *(self.settings.pass_to_pass or ()))
        for test_id in filter(self.settings.excludes, listed):
            raise ValueError(f"{test_id} is in `excluded_tests`, and also in a list of tests that decide")

    def assess(self, context: OracleContext) -> Assessment:
        return GuardedCommand(
            self.settings.command,
            lambda execution: self._read(execution, context),
            variables=pytest_variables(context.stage.variables),
            has_report=True,
            fail_to_pass=self.settings.fail_to_pass or (),
        ).assess(context)

    def _read(self, execution: OracleProcess, context: OracleContext) -> Assessment:
        """Return what the test command's report claims."""
        logs = execution.logs
        try:
            reported = read_results(execution, context)
        except ValueError as error:
            return Assessment("crashed", str(error), logs=logs)
        results = {test_id: each for test_id, each in reported.items() if not self.settings.excludes(test_id)}
        criteria = list(self._criteria(results, context.only_fail_to_pass))
        if execution.outcome.exit_code and not any(each.status == "failed" for each in reported.values()):
            # The run was cut short, or something other than the runner wrote the report.
            detail = f"it exited with {execution.outcome.exit_code}, though it reported no failure"
            criteria.append(
                CriterionResult(name="the test command ends well", status="missed", detail=detail)
            )
        data = {"tests": {test_id: result.status for test_id, result in results.items()}}
        return Assessment(outcome_of(criteria), summarise(criteria, "tests"), criteria, logs, data)

    def _criteria(self, results: Mapping[str, TestReport], is_narrowed: bool) -> Iterator[CriterionResult]:
        settings = self.settings
        lists = {"capability": settings.fail_to_pass or (), "regression": settings.pass_to_pass or ()}
        if is_narrowed and settings.fail_to_pass:
            del lists["regression"]
        for dimension, test_ids in lists.items() if settings.has_lists else [("capability", sorted(results))]:
            for test_id in test_ids:
                result = results.get(test_id)
                if result and result.status == "passed":
                    yield CriterionResult(name=test_id, dimension=dimension, status="met")
                else:
                    detail = f"{result.status}: {result.message}" if result else "not reported"
                    yield CriterionResult(name=test_id, dimension=dimension, status="missed", detail=detail)


def read_results(execution: OracleProcess, context: OracleContext) -> dict[str, TestReport]:
    """Return each test's result by its id, or raise `ValueError` with the reason why there are none."""
    reports = [content for name, content in execution.reports.items() if name.endswith(".xml")]
    if execution.trouble or not reports:
        silent = f"the tests exited with {execution.outcome.exit_code} and left no XML report in /verdict"
        raise ValueError(execution.trouble or silent)

    @functools.cache
    def is_file(path: str) -> bool:
        laid_over = entry_below(context.files.folder, f"{OVERLAY_FOLDER}/{path}".encode())
        return bool(laid_over or entry_below(context.stage.base.folder, path.encode()))

    try:
        results = read_junit(reports, is_file)
    except ValueError as error:
        raise ValueError(f"the tests' report cannot be used: {error}") from None
    if not results:
        raise ValueError("the tests' report has no test in it")
    return results
