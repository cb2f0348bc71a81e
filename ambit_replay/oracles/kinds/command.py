"""The `command` oracle: a program of the case's own. Exit 0 passes, 1 fails, and all else is a crash."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

from ambit_replay.formats.case import Command
from ambit_replay.formats.document import Document
from ambit_replay.formats.oracle import Criterion, CriterionResult, CriterionStatus
from ambit_replay.oracles.base import Assessment, Oracle, outcome_of, summarise
from ambit_replay.oracles.context import OracleContext, OracleProcess
from ambit_replay.oracles.guards.guarded_run import GuardedCommand
from ambit_replay.oracles.guards.inside.names import has_test_name
from ambit_replay.oracles.kinds.junit import pytest_variables, read_junit
from ambit_replay.store.trees.entries import walk

CRITERIA_FILE = "criteria.json"
_MAX_DETAIL = 4000
_RUNNER = re.compile(rb"py\.?test|unittest")


class CommandSettings(Document):
    command: Command


class CommandOracle(Oracle[CommandSettings]):
    """Runs the case's own program under the guards, so that exit 0 counts only if the program chose it."""

    settings_model = CommandSettings

    def assess(self, context: OracleContext) -> Assessment:
        command = self.settings.command
        return GuardedCommand(
            command,
            self._read,
            variables=pytest_variables(context.stage.variables) if _is_pytest(command) else {},
            runs_tests=_may_run_tests(command, context.files.folder),
        ).assess(context)

    def _read(self, execution: OracleProcess) -> Assessment:
        """Return what the command's exit status and its criteria claim."""
        exit_code, logs = execution.outcome.exit_code, execution.logs
        if exit_code not in (0, 1):
            return Assessment(
                "crashed", execution.trouble or f"the oracle exited with {exit_code}", logs=logs
            )
        try:
            criteria = _read_criteria(execution.reports.get(CRITERIA_FILE, b"{}"), self.rules.criteria)
        except (ValueError, RecursionError) as error:
            return Assessment("crashed", f"/verdict/{CRITERIA_FILE} cannot be used: {error}", logs=logs)
        if not criteria or (exit_code and outcome_of(criteria) in ("passed", "needs-review")):
            status: CriterionStatus = "missed" if exit_code else "met"
            criteria.append(CriterionResult(name="the oracle's command passes", status=status))
        if _is_pytest(self.settings.command) and not exit_code and not _ran_to_its_end(execution.reports):
            detail = "pytest exited with 0, but was cut short or passed no test"
            criteria.append(
                CriterionResult(name="the tests run to their end", status="missed", detail=detail)
            )
        return Assessment(outcome_of(criteria), summarise(criteria), criteria, logs)


def _is_pytest(command: Sequence[str]) -> bool:
    """Whether the command is pytest itself, and leaves it to us where the report goes."""
    is_runner = command[0].rpartition("/")[2] == "pytest" or ("-m", "pytest") in pairwise(command[:4])
    return is_runner and not any("junit" in word for word in command)


def _may_run_tests(command: Sequence[str], files: Path) -> bool:
    """Whether the command or any file of the oracle's names a test runner, or the oracle brings tests."""
    if _RUNNER.search(" ".join(command).encode()):
        return True
    return any(
        has_test_name(os.fsdecode(entry.path)) or _RUNNER.search(next(iter(entry.chunks), b""))
        for entry in walk(files)
    )


def _ran_to_its_end(reports: Mapping[str, bytes]) -> bool:
    try:
        results = read_junit([reports.get("junit.xml", b"")], lambda _: False)
    except ValueError:
        return False
    statuses = {result.status for result in results.values()}
    return "passed" in statuses and "failed" not in statuses


def _read_criteria(report: bytes, declared: Sequence[Criterion]) -> list[CriterionResult]:
    """Read the criteria that the oracle's command reported.

    Where a case declares its criteria, the report must answer exactly those.
    """
    reported = json.loads(report)
    if not isinstance(reported, dict):
        raise ValueError("it is not an object")
    dimensions = {criterion.name: criterion.dimension for criterion in declared}
    if declared and (unmatched := sorted(reported.keys() ^ dimensions.keys())):
        raise ValueError(f"{unmatched[0]!r} is not both declared in the case and reported")
    return [_criterion(name, dimensions.get(name, "capability"), value) for name, value in reported.items()]


def _criterion(name: str, dimension: str, value: Any) -> CriterionResult:
    status, detail = (
        (value.get("status"), value.get("detail", "")) if isinstance(value, dict) else (value, "")
    )
    if isinstance(status, bool):
        status = "met" if status else "missed"
    if status not in get_args(CriterionStatus):
        raise ValueError(f"{name!r} is not true, false or one of {', '.join(get_args(CriterionStatus))}")
    return CriterionResult(
        name=name.encode(errors="backslashreplace").decode(),
        dimension=dimension,
        status=status,
        detail=str(detail)[:_MAX_DETAIL].encode(errors="backslashreplace").decode(),
    )
