"""Checks that a case's task states all that its oracle demands."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ambit_replay.authoring.check.controls import Control
from ambit_replay.authoring.check.trial_runs import Trial
from ambit_replay.authoring.check_report import Problem
from ambit_replay.authoring.fairness.needs import Need, NeedFinder
from ambit_replay.authoring.fairness.sources import Sources
from ambit_replay.cases.folder import CaseFolder
from ambit_replay.errors import InputError
from ambit_replay.oracles.behaviour_checks import DECISION_FILE
from ambit_replay.oracles.kinds.rubric import RubricSettings
from ambit_replay.store.config_files import decode_text
from ambit_replay.store.trees.entries import entry_below

TASK_FILE = "task.md"
MAX_TASK_BYTES = 16 * 2**20
_MAX_NEEDS = 20
# What a draft says if its tests were not run and its author gave no task.
PLACEHOLDER_TASK = """\
The project in `{place}` has a defect, or lacks something that its users need.
Find it and put it right, without breaking what works. Tests that you cannot see will judge the result.
"""


def require_real_task(case: CaseFolder) -> None:
    """Raise `InputError` for a Core case whose task is still the placeholder."""
    for problem in _placeholder_problems(case):
        raise InputError(
            f"The core case {case.file.name} cannot be sealed. {problem.message}", problem.remedy
        )


def _placeholder_problems(case: CaseFolder) -> Iterator[Problem]:
    if case.file.case_class == "core" and _is_placeholder(_task_text(case)):
        yield Problem(
            "case",
            "case",
            f"input/{TASK_FILE} is still a placeholder, to which no candidate can be held.",
            "Write the task in its place, or draft the case again without --no-trial.",
        )


def _is_placeholder(task: str) -> bool:
    return _squeezed(PLACEHOLDER_TASK.partition("`{place}`")[2]) in task


def unstated_needs(
    case: CaseFolder, base: Path, tests: Sequence[str], nothing: Trial, reference: Trial
) -> Iterator[Problem]:
    """Yield a problem for each name or text that the fail-to-pass tests need and that only the fix has."""
    if not tests:
        return
    sources, task = Sources.read(base, reference.changes(), case.path / "oracle"), _task_text(case)
    said = [
        *(log.text for log in nothing.findings.logs),
        *(each.detail for each in nothing.findings.criteria),
    ]
    first_test: dict[Need, str] = {}
    for test, needs in NeedFinder(sources, "\n".join(said)).needs_of(tests).items():
        for need in (each for each in needs if not each.is_given_by(task)):
            first_test.setdefault(need, test)
    for need, test in list(first_test.items())[:_MAX_NEEDS]:
        exclude = "add the test to `oracle.excluded_tests`."
        yield Problem(
            "case",
            "case",
            f"{test} needs {need.title}, which only the reference has and input/{TASK_FILE} does not give.",
            f"It is private, so {exclude}" if need.is_private else f"Give it in the task, or {exclude}",
        )


def fairness_problems(case: CaseFolder) -> Iterator[Problem]:
    """Yield a problem for each demand of the oracle that the task does not state."""
    yield from _placeholder_problems(case)
    rules, task = case.oracle.rules, _task_text(case)
    for criterion in rules.criteria:
        if _squeezed(criterion.basis) not in task:
            yield Problem(
                "case",
                "case",
                f"The criterion {criterion.name!r} rests on {criterion.basis!r}, which input/{TASK_FILE} "
                "does not say.",
                "Say it in the task, or drop the criterion: a candidate cannot meet a requirement that it "
                "was not told.",
            )
    for path in rules.deliverables or ():
        if path.removeprefix("/workspace/") not in task:
            yield Problem(
                "case",
                "case",
                f"The oracle wants the answer in {path}, which input/{TASK_FILE} does not name.",
                "Name it in the task.",
            )


def fairness_notes(case: CaseFolder, controls: Sequence[Control]) -> Iterator[str]:
    """Yield remarks on the task that do not fail the check."""
    if baseless := [each.name for each in case.oracle.rules.criteria if not each.basis.strip()]:
        yield f"These criteria quote no `basis` from the task: {', '.join(baseless)}."
    task, settings, decisions = _task_text(case), case.oracle.settings, case.oracle.rules.decisions
    if isinstance(settings, RubricSettings) and settings.answer not in task:
        yield f"The rubric reads /output/{settings.answer}, which input/{TASK_FILE} does not name."
    if "act" not in decisions and DECISION_FILE not in task:
        yield f"No answer passes without /output/{DECISION_FILE}, which input/{TASK_FILE} does not name."
    if case.file.case_class != "core":
        if _is_placeholder(task):
            yield f"input/{TASK_FILE} is still a placeholder, to which no candidate can be held."
        return
    if not task:
        yield f"input/{TASK_FILE} is missing or empty, so a candidate is not told what to do."
    if sum(control.is_valid_answer for control in controls) == 1:
        yield (
            'Only the reference is known to pass. Another control with expect = "pass" would show that the '
            "oracle accepts more than what happened."
        )


def _task_text(case: CaseFolder) -> str:
    entry = entry_below(case.path / "input", TASK_FILE.encode())
    content = b"".join(entry.chunks) if entry and entry.size <= MAX_TASK_BYTES else b""
    return _squeezed(decode_text(content, errors="replace"))


def _squeezed(text: str) -> str:
    """Normalise white space, since a quotation may be wrapped differently from its source."""
    return " ".join(text.split())
