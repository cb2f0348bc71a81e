"""Checking a case: its controls, repeatedly and in the real sandbox, its task's text, and its leaks."""

import dataclasses
from collections.abc import Iterator, Sequence

from ambit_replay.authoring.check.controls import (
    Control,
    control_notes,
    control_problem,
    controls_of,
    report_on,
)
from ambit_replay.authoring.check.history_task import HistoryTask
from ambit_replay.authoring.check.known_cheats import try_known_cheats
from ambit_replay.authoring.check.task_coverage import fairness_notes, fairness_problems, unstated_needs
from ambit_replay.authoring.check.test_lists import TestHistory
from ambit_replay.authoring.check.trial_runs import ControlRunner, Trial
from ambit_replay.authoring.check_report import NOTHING, CheckReport, Problem
from ambit_replay.authoring.leaks.scan import scan_for_leaks
from ambit_replay.authoring.leaks.working_folder import WorkingFolder
from ambit_replay.cases.base import base_date
from ambit_replay.cases.definition import Draft
from ambit_replay.cases.folder import REFERENCE
from ambit_replay.errors import InputError
from ambit_replay.formats.document import iso, now
from ambit_replay.formats.oracle import CheckRecord
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.kinds.tests import TestsSettings
from ambit_replay.runs.candidate_job import sandbox_for
from ambit_replay.runs.mirror_access import require_cutoff_holds
from ambit_replay.runs.model_access import open_gateway
from ambit_replay.runs.thread_pool import map_each
from ambit_replay.runtime import Runtime
from ambit_replay.store.trees.entries import Tree

MAX_REPEATS = 1000
# Each round after the first follows the loss of a flaky test from the lists.
_MAX_ROUNDS = 3

Trials = dict[str, list[Trial]]


def check_draft(draft: Draft, runtime: Runtime, repeats: int = 3) -> tuple[Draft, CheckReport]:
    """Check a case, and write the outcome and any test lists to its lock. Gives the draft under that lock."""
    require_repeats(repeats)
    case, history, earlier_id = draft.folder, TestHistory(), draft.case_id if draft.test_lists else None
    controls, sandbox = controls_of(case), sandbox_for(draft.definition, runtime).name
    # A machine that cannot have the environment says nothing about the case, so it gets no record.
    root = runtime.environments.provide(draft.contents.environment, draft.blobs)
    require_cutoff_holds(draft, runtime)
    with open_gateway(runtime) as gateway:
        draft, trials = _try_controls(draft, controls, repeats, history, runtime, gateway)
        answers = {each.name: trials[each.name][0].answer for each in controls if each.is_valid_answer}
        trees = {
            "/workspace": runtime.trees.provide_archive(draft.base, draft.blobs, "The case's files"),
            "/input": runtime.trees.provide_archive(draft.input, draft.blobs, "The case's files"),
            "/": root,
        }
        base = WorkingFolder.of(draft.definition.environment.working_folder, trees)
        cheats, cheat_problems = try_known_cheats(draft, base, trials, runtime, gateway)
        history_task = HistoryTask(draft, trees, answers.get(REFERENCE), runtime, gateway)
        leaks, leak_notes = scan_for_leaks(draft, trees, answers, history_task.recovered, runtime)
    unstated = list(_unstated_needs(draft, trees["/workspace"], trials))
    # Lists in case.toml are their author's or a benchmark's own choice.
    must_state = case.file.case_class == "core" and draft.derives_test_lists
    problems = [
        *_list_problems(draft, history, trials),
        *filter(None, (control_problem(each, trials[each.name], trials[NOTHING][0]) for each in controls)),
        *cheat_problems,
        *fairness_problems(case),
        *(unstated if must_state else ()),
        *_date_problems(draft, runtime),
        *leaks,
    ]
    notes = [note for each in controls for note in control_notes(each, trials[each.name][0])]
    notes += [*fairness_notes(case, controls), *leak_notes]
    notes += [] if must_state else [each.message for each in unstated]
    if earlier_id not in (None, draft.case_id):
        notes.append("Flaky tests left the lists, so the case has a new id. If you sealed it, seal it again.")
    draft = _recorded(draft, not problems, repeats, sandbox)
    lists = _test_lists(draft)
    return draft, CheckReport(
        name=case.file.name,
        folder=case.path,
        case_id=draft.case_id,
        ok=not problems,
        unstable=any(problem.kind == "unstable" for problem in problems),
        repeats=repeats,
        sandbox=sandbox,
        controls=tuple(report_on(each, trials[each.name]) for each in controls),
        fail_to_pass=lists.fail_to_pass or (),
        pass_to_pass=lists.pass_to_pass or (),
        flaky=tuple(sorted(history.flaky.union(draft.test_lists.flaky if draft.test_lists else ()))),
        cheats=tuple(cheats),
        problems=tuple(with_reproduction(each, draft, runtime, repeats) for each in problems),
        notes=tuple(notes),
    )


def require_repeats(repeats: int) -> None:
    """Raise `InputError` if the number of repeats is out of range."""
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"The number of repeats must be from 1 to {MAX_REPEATS}.")


def with_reproduction(problem: Problem, draft: Draft, runtime: Runtime, repeats: int) -> Problem:
    """Add to a problem the command that reproduces it."""
    path = str(draft.folder.path)
    command = ["case", "check", f"./{path}" if path.startswith("-") else path]
    if problem.kind == "unstable":
        command += ["--repeat", str(min(max(2 * repeats, 10), MAX_REPEATS))]
    else:
        command += ["--control", problem.control] if problem.control else ["--repeat", "1"]
    if runtime.options.sandbox != "auto":
        command += ["--sandbox", runtime.options.sandbox]
    return dataclasses.replace(problem, reproduce=(*command, *["--live"] * runtime.options.live))


def _try_controls(
    draft: Draft,
    controls: Sequence[Control],
    repeats: int,
    history: TestHistory,
    runtime: Runtime,
    gateway: Gateway,
) -> tuple[Draft, Trials]:
    """Run and judge every control repeatedly.

    The trials that count are judged by the very lists that the case ends up with.
    """

    def one_round(chosen: Sequence[Control], times: int) -> Trials:
        control_runner, folders = ControlRunner(draft, runtime, gateway), [each.folder for each in chosen]
        done = map_each(folders * times, control_runner.trial, runtime)
        trials = {control.name: done[number :: len(chosen)] for number, control in enumerate(chosen)}
        history.add(trials[NOTHING], trials.get(REFERENCE, ()))
        return trials

    derives = draft.derives_test_lists and any(each.name == REFERENCE for each in controls)
    if derives and not draft.test_lists:
        one_round(controls[:2], 1)
        draft = draft.with_lock(tests=history.lists_for(draft))
    for rounds_left in reversed(range(_MAX_ROUNDS)):
        trials, judged = one_round(controls, repeats), draft
        lists = history.lists_for(draft) if derives else None
        if lists is None or not rounds_left:
            break
        draft = draft.with_lock(tests=lists)
        if draft.case_id == judged.case_id or history.flaky_fail_to_pass:
            break
    return draft, trials


def _list_problems(draft: Draft, history: TestHistory, trials: Trials) -> Iterator[Problem]:
    if REFERENCE not in trials:
        yield Problem(
            "case",
            "case",
            "The case has no reference control, so nothing shows that it can be passed.",
            f"Put a right answer, as a candidate, in {draft.folder.path / 'controls' / REFERENCE}.",
        )
        return
    lists = _test_lists(draft)
    unstable = history.flaky.intersection([*(lists.fail_to_pass or ()), *(lists.pass_to_pass or ())])
    if draft.derives_test_lists:
        unstable |= history.flaky_fail_to_pass if draft.test_lists else history.flaky
    if unstable:
        yield Problem(
            "unstable",
            "oracle",
            f"The case is unstable. These tests pass only sometimes: {', '.join(sorted(unstable))}.",
            "Fix them, or name them in `oracle.excluded_tests` and in no other list of case.toml.",
        )
    elif draft.derives_test_lists and not draft.test_lists:
        yield Problem(
            "case",
            "oracle",
            "No test fails before the reference answer and passes after it.",
            "The oracle needs a test that shows the fault, and that can run in the case's environment.",
            REFERENCE,
            logs=trials[REFERENCE][0].logs() if trials[REFERENCE][0].state == "valid_task_success" else (),
        )
    if already_passing := history.always_passed_before.intersection(lists.fail_to_pass or ()):
        message = (
            "These fail-to-pass tests pass before the reference answer: "
            f"{', '.join(sorted(already_passing))}."
        )
        yield Problem("case", "oracle", message, "They belong in `oracle.pass_to_pass`.", NOTHING)


def _unstated_needs(draft: Draft, base: Tree, trials: Trials) -> Iterator[Problem]:
    if REFERENCE in trials:
        tests = _test_lists(draft).fail_to_pass or ()
        yield from unstated_needs(draft.folder, base.folder, tests, trials[NOTHING][0], trials[REFERENCE][0])


def _date_problems(draft: Draft, runtime: Runtime) -> Iterator[Problem]:
    file, pin = draft.folder.file, draft.lock.base
    made = base_date(pin, draft.folder.path, runtime) if pin and file.case_class == "core" else None
    if made and made.replace(microsecond=0) > file.cutoff:
        message = f"The base dates from {iso(made)}, which is after the cutoff, {iso(file.cutoff)}."
        yield Problem("leak", "leak scan", message, "Name an earlier base in [base], or correct `cutoff`.")


def _test_lists(draft: Draft) -> TestsSettings:
    is_tests = isinstance(draft.folder.oracle.settings, TestsSettings)
    settings = draft.oracle.settings if is_tests else {}
    return TestsSettings.model_validate({key: settings.get(key) for key in ("fail_to_pass", "pass_to_pass")})


def _recorded(draft: Draft, ok: bool, repeats: int, sandbox: str) -> Draft:
    record = CheckRecord(
        case_id=draft.case_id, controls=draft.controls, ok=ok, repeats=repeats, sandbox=sandbox, checked=now()
    )
    draft = draft.with_lock(check=record)
    draft.lock.write(draft.folder.path)
    return draft
