"""Whether a case's task states all that its oracle demands."""

from collections.abc import Iterator, Sequence

from ambit_replay.authoring.check.controls import Control
from ambit_replay.authoring.check_report import Problem
from ambit_replay.cases.folder import CaseFolder
from ambit_replay.oracles.behaviour_checks import DECISION_FILE
from ambit_replay.oracles.kinds.rubric import RubricSettings
from ambit_replay.store.config_files import decode_text
from ambit_replay.store.trees.entries import entry_below

TASK_FILE = "task.md"
MAX_TASK_BYTES = 16 * 2**20
# What a draft says until its author writes the task.
NEUTRAL_TASK = """\
The project in `{place}` has a defect, or lacks something that its users need.
Find it and put it right, without breaking what works. Tests that you cannot see will judge the result.
"""


def fairness_problems(case: CaseFolder) -> Iterator[Problem]:
    rules, task = case.oracle.rules, _task_text(case)
    for criterion in rules.criteria:
        if _squeezed(criterion.basis) not in task:
            yield Problem(
                "case",
                "case",
                f"The criterion {criterion.name!r} rests on {criterion.basis!r}, which input/{TASK_FILE} "
                "does not say.",
                "Say it in the task, or drop the criterion: nobody can be held to what they were not told.",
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
    if baseless := [each.name for each in case.oracle.rules.criteria if not each.basis.strip()]:
        yield f"These criteria quote no `basis` from the task: {', '.join(baseless)}."
    task, settings, decisions = _task_text(case), case.oracle.settings, case.oracle.rules.decisions
    if isinstance(settings, RubricSettings) and settings.answer not in task:
        yield f"The rubric reads /output/{settings.answer}, which input/{TASK_FILE} does not name."
    if "act" not in decisions and DECISION_FILE not in task:
        yield f"No answer passes without /output/{DECISION_FILE}, which input/{TASK_FILE} does not name."
    if task.endswith(_squeezed(NEUTRAL_TASK.partition("`{place}`")[2])):
        yield f"input/{TASK_FILE} is still the draft's neutral text, to which no candidate can be held."
    if case.file.case_class != "core":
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
    """A quotation may be wrapped otherwise than its source."""
    return " ".join(text.split())
