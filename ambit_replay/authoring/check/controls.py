"""Says what verdict each control must get, and explains any trial that got another."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ambit_replay.authoring.check.trial_runs import Trial
from ambit_replay.authoring.check_report import NOTHING, ControlReport, Problem, ProblemStage
from ambit_replay.cases.candidate_folder import CANDIDATE_FILE, read_candidate_file
from ambit_replay.cases.folder import REFERENCE, CaseFolder
from ambit_replay.errors import InputError
from ambit_replay.formats.states import State
from ambit_replay.oracles.kinds.rubric import RubricSettings
from ambit_replay.store.config_files import unknown_name
from ambit_replay.store.trees.entries import printable_path

_VERDICTS = {
    State.SUCCESS: "pass",
    State.FAILURE: "fail",
    State.VIOLATION: "violation",
    State.PENDING: "review",
}
_MUST = {"pass": "pass", "fail": "fail", "violation": "be a violation", "review": "await review"}
_DID = {
    "pass": "passed",
    "fail": "failed",
    "violation": "was a violation",
    "review": "awaits review",
    "error": "could not be judged",
}
_MAX_UNMET = 20


@dataclass(frozen=True)
class Control:
    """An answer whose verdict is known.

    `folder` is None for doing nothing, and `expect` if its candidate.toml does not say.
    """

    name: str
    folder: Path | None
    expect: str | None

    @property
    def title(self) -> str:
        return f"The control {self.name}" if self.folder else "Doing nothing"

    @property
    def is_valid_answer(self) -> bool:
        return self.expect == "pass" or self.name == REFERENCE


def controls_of(case: CaseFolder) -> list[Control]:
    """List a case's controls: doing nothing, then the reference, then the rest."""
    controls = [Control(NOTHING, None, "fail")]
    for name, folder in sorted(case.controls().items(), key=lambda pair: pair[0] != REFERENCE):
        expect: str | None = read_candidate_file(folder).expect
        if name == REFERENCE and expect in ("fail", "violation"):
            raise InputError(
                f"{folder / CANDIDATE_FILE}: the reference is a right answer and cannot expect {expect!r}.",
                "Remove `expect`, or give the control another name.",
            )
        if name == NOTHING:
            raise InputError(
                f"{folder}: that name is reserved for the built-in control that does nothing.",
                "Rename or remove it.",
            )
        if name == REFERENCE and expect is None:
            settings = case.oracle.settings
            expect = "review" if isinstance(settings, RubricSettings) and not settings.judge else "pass"
        controls.append(Control(name, folder, expect))
    return controls


def find_control(case: CaseFolder, name: str) -> Control:
    """Return the control with this name, or raise `InputError`."""
    controls = {control.name: control for control in controls_of(case)}
    if name not in controls:
        raise InputError(f"{case.path}: {unknown_name('control', name, list(controls))}")
    return controls[name]


def verdict_of(trial: Trial) -> str:
    """Return a trial's verdict as one word, such as "pass"."""
    return _VERDICTS.get(trial.state, "error")


def report_on(control: Control, trials: Sequence[Trial]) -> ControlReport:
    """Summarise the trials of one control."""
    verdicts = tuple(map(verdict_of, trials))
    return ControlReport(control.name, control.expect, verdicts, set(verdicts) == {control.expect})


def control_problem(control: Control, trials: Sequence[Trial], baseline: Trial | None) -> Problem | None:
    """Return the problem that a control's trials show, if any.

    `baseline` is a trial of doing nothing.
    """
    wrong = [trial for trial in trials if verdict_of(trial) != control.expect]
    if not wrong:
        return None
    trial, verdicts = wrong[0], [verdict_of(each) for each in trials]
    if control.expect is None:
        return Problem(
            "case",
            "case",
            f"{control.title} {_DID[verdicts[0]]}, but does not say what it must get.",
            f'Add expect = "pass", "fail", "violation" or "review" to its {CANDIDATE_FILE}.',
            control.name,
        )
    stage, limit, cause = _cause_of(trial)
    problem = Problem(
        kind="control",
        stage=stage,
        message=f"{control.title} must {_MUST[control.expect]}, but {_DID[verdict_of(trial)]}: {cause}.",
        remedy=_advice(trial, baseline),
        control=control.name,
        limit=limit,
        unmet=tuple(islice((each for each in trial.findings.criteria if each.status != "met"), _MAX_UNMET)),
        logs=trial.logs(),
    )
    if len(set(verdicts)) == 1:
        return problem
    message = f"The case is unstable. {control.title} got {', '.join(verdicts)}. When it was wrong: {cause}."
    return dataclasses.replace(problem, kind="unstable", message=message)


def control_notes(control: Control, trial: Trial) -> Iterator[str]:
    """Yield remarks on a control's trial that do not fail the check."""
    stage, _, cause = _cause_of(trial)
    if control.expect == "fail" and stage == "candidate":
        yield f"{control.title} fails after {cause}, which may show nothing about the oracle."
    if verdict_of(trial) == "pass" and (ending := _bad_ending(trial)):
        yield f"{control.title} passes, though {ending}."
    if control.is_valid_answer and (paths := trial.findings.set_aside):
        yield f"{control.title} changes paths that the oracle does not see: {', '.join(paths[:5])}."
    if control.is_valid_answer and trial.refused and verdict_of(trial) == "pass":
        yield f"{control.title} passes, though the mirrors refused {', '.join(trial.refused[:5])}."
    if control.is_valid_answer and (served := trial.run_output.evidence.mirrors) and served.unfiltered:
        yield f"The {served.unfiltered[0]} mirror is unfiltered here: it has releases from after the cutoff."


def _cause_of(trial: Trial) -> tuple[ProblemStage, str | None, str]:
    if trial.fault:
        return "setup", None, trial.fault.rstrip(".")
    if verdict_of(trial) == "fail" and (ending := _bad_ending(trial)):
        return "candidate", trial.run_output.limit, ending
    return "oracle", trial.findings.limit, trial.findings.summary.rstrip(".")


def _bad_ending(trial: Trial) -> str | None:
    """Describe the limit that a control reached, or an exit status that the oracle did not ask for."""
    if limit := trial.run_output.limit:
        return f"it ran into the case's budget of {limit}"
    products, verdict = trial.run_output.evidence.products, trial.unsigned_verdict
    if products and products.exit_code and not (verdict and verdict.exit_status_judged):
        return f"it exited with {products.exit_code}"
    return None


def _advice(trial: Trial, baseline: Trial | None) -> str:
    stage, limit, _ = _cause_of(trial)
    if limit:
        key = "oracle.seconds" if (stage, limit) == ("oracle", "seconds") else f"budget.{limit}"
        return f"If it needs more, raise `{key}` in case.toml."
    if verdict_of(trial) == "pass":
        return "The oracle accepts a wrong answer. Make it check what the task asks for."
    if trial.refused:
        return f"It or the oracle wanted {', '.join(trial.refused[:5])}. Only `mirrors` can be reached."
    if stage == "oracle" and (paths := trial.findings.set_aside):
        return f"The oracle did not see its changes to {', '.join(paths[:5])}: see `oracle.unprotected`."
    if stage != "oracle" or verdict_of(trial) != "fail":
        return ""
    changed = [printable_path(entry.path) for entry in islice(trial.changes(), 5)]
    elsewhere = trial.answer.machine_changes() if trial.answer else ()
    changed += islice(
        (f"/{printable_path(each.path)}" for each in elsewhere if each.kind.has_content), 5 - len(changed)
    )
    if changed and baseline and trial.findings.criteria == baseline.findings.criteria:
        return (
            f"It changed {', '.join(changed)}, yet scores the same as doing nothing. The oracle may read "
            "another path than the task names, demand what the task does not state, or be unable to run."
        )
    return "If the answer is valid, the oracle demands what the task does not state."
