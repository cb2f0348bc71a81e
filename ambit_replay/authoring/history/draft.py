"""From an event to a case's folder, which stays only if the event makes a usable case."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ambit_replay.authoring.check.task_coverage import NEUTRAL_TASK
from ambit_replay.authoring.check.test_lists import test_statuses, with_test_lists
from ambit_replay.authoring.check.trial_runs import ControlRunner
from ambit_replay.authoring.history.case_file import case_settings, case_text, read_template
from ambit_replay.authoring.history.changes import (
    WITHOUT_DELETED_TESTS,
    Changes,
    TestFiles,
    part_changes,
    write_oracle,
    write_reference,
)
from ambit_replay.authoring.history.event import DraftChoices, SourceEvent
from ambit_replay.authoring.history.projects.detect import project_setup
from ambit_replay.authoring.history.projects.missing import with_missing
from ambit_replay.authoring.history.projects.setup import Setup
from ambit_replay.cases.definition import Draft, draft_case
from ambit_replay.cases.folder import CASE_FILE, REFERENCE, CaseFolder
from ambit_replay.errors import InputError
from ambit_replay.runs.model_access import open_gateway
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import read_text
from ambit_replay.store.files import atomic_folder, remove_tree, require_vacant

_LOG_LINES = 25
_MAX_TRIES = 5


@dataclass(frozen=True)
class DraftReport:
    """The lists are None if the tests were not run."""

    name: str
    folder: Path
    cutoff: datetime
    fail_to_pass: tuple[str, ...] | None
    pass_to_pass: tuple[str, ...] | None


def draft_event(event: SourceEvent, folder: Path, choices: DraftChoices, runtime: Runtime) -> DraftReport:
    require_vacant(folder, "empty")
    cutoff, template = event.cutoff(choices.cutoff), read_template(choices, folder)
    task = _task(event, choices, runtime)
    test_files = TestFiles(event, choices.test_files)
    changes = part_changes(event, test_files)
    _require_tests_and_a_fix(event, changes, test_files)
    setup = project_setup(
        event, test_files, choices.tests, cutoff, runtime, packages=choices.packages, pip=choices.pip
    )
    if changes.elsewhere:
        runtime.say(
            f"What the fix changes outside {event.project} is left out, such as {changes.elsewhere[0]}."
        )
    said = 0
    for additions_left in reversed(range(1 if "environment" in template else _MAX_TRIES)):
        for notice in () if "environment" in template else setup.notices[said:]:
            runtime.say(notice)
        said = len(setup.notices)
        settings = case_settings(event, setup, test_files.protected(), template, choices, cutoff, folder)
        if changes.deleted_tests:
            settings["oracle"]["command"] = [*WITHOUT_DELETED_TESTS, *settings["oracle"]["command"]]
        try:
            # The trial runs in the folder's real place, from which case.toml's paths start.
            with _removed_on_failure(folder):
                with atomic_folder(folder) as staged:
                    (staged / CASE_FILE).write_text(case_text(settings), "utf-8")
                    _write_input(task, setup, staged / "input")
                    write_oracle(event, changes, setup.oracle_files, staged / "oracle")
                    write_reference(event, changes, staged / "controls" / REFERENCE)
                case = CaseFolder.read(folder)
                lists = _tried(event, case, runtime).test_lists if choices.trial else None
            break
        except InputError as error:
            fuller = with_missing(setup, error.message, runtime) if additions_left else None
            if fuller is None:
                raise
            setup = fuller
    if choices.task is None:
        runtime.say(
            f"{folder / 'input' / 'task.md'} is a neutral task that no candidate could fairly be held to. "
            "Write a real one: what was known at the cutoff, and all that the tests will ask for."
        )
    if case.file.source and case.file.source.evidence_class == "commit-date":
        runtime.say(
            "The cutoff rests on commit dates, which anyone can set. "
            "Put better evidence, such as the forge's log of the push, in [source]."
        )
    mended, kept = (lists.fail_to_pass, lists.pass_to_pass) if lists else (None, None)
    return DraftReport(case.file.name, folder, case.file.cutoff, mended, kept)


def _task(event: SourceEvent, choices: DraftChoices, runtime: Runtime) -> str:
    if choices.task is None:
        return NEUTRAL_TASK.format(place=f"/workspace/{event.project}".rstrip("/"))
    task = read_text(Path(choices.task))
    if not task.strip():
        raise InputError(f"{choices.task} is empty.", "Write the task in it, or leave out --task.")
    for secret in event.secrets:
        if secret.casefold() in task.casefold():
            runtime.say(f"The task says {secret!r}, which comes from the fix. No candidate should see that.")
    return task


def _require_tests_and_a_fix(event: SourceEvent, changes: Changes, test_files: TestFiles) -> None:
    if not (changes.written or changes.deleted):
        raise event.unusable(
            "it changes nothing but tests." if changes.tests else "it changes nothing in the project.",
            "Choose a change that mends the code. BASE..FIX takes several commits as one.",
        )
    if not any(path in test_files for path in event.after.below(event.project).files):
        raise event.unusable(
            "it has no tests.",
            "Name them with --test-files. Where a source release leaves them out, use `case from-git`.",
        )


def _write_input(task: str, setup: Setup, folder: Path) -> None:
    folder.mkdir()
    (folder / "task.md").write_text(task, "utf-8")
    setup.write_input(folder)


@contextlib.contextmanager
def _removed_on_failure(folder: Path) -> Iterator[None]:
    existed = folder.is_dir()
    try:
        yield
    except BaseException:
        for path in list(folder.iterdir()) if existed else [folder]:
            remove_tree(path)
        raise


def _tried(event: SourceEvent, case: CaseFolder, runtime: Runtime) -> Draft:
    try:
        draft = draft_case(case, Blobs(runtime.home.new_folder()), runtime)
    except InputError as error:
        raise InputError(
            f"{event.title} cannot be drafted: {error.message.removeprefix(f'{case.path / CASE_FILE}: ')}",
            f"{error.remedy} --package, --pip and --template change the environment, "
            "and --no-trial writes the draft as it is.".strip(),
        ) from None
    try:
        return with_test_lists(draft, runtime)
    except InputError:
        raise _why_unusable(event, draft, runtime) from None


def _why_unusable(event: SourceEvent, draft: Draft, runtime: Runtime) -> InputError:
    with open_gateway(runtime) as gateway:
        trial = ControlRunner(draft, runtime, gateway).trial(draft.folder.controls()[REFERENCE])
    counts = Counter(test_statuses(trial).values())
    findings = trial.unsigned_verdict.findings if trial.unsigned_verdict else None
    reason = "no test fails before the fix and passes after it"
    if counts["passed"] and not counts["failed"]:
        return event.unusable(
            f"{reason}. The {counts['passed']} that pass with it pass without it too.",
            "Choose a change that comes with a test of what it mends.",
        )
    said = [
        line for log in (findings.logs if findings else ()) for line in log.text.splitlines()[-_LOG_LINES:]
    ]
    outcome = f"With the fix, {counts['passed']} pass and {counts['failed']} fail"
    if not counts:
        outcome = f"With the fix, {findings.summary if findings else 'the tests did not run'}"
    return event.unusable(
        "\n  ".join([f"{reason}. {outcome}:", *said]),
        "If the tests lack something, give --package, --pip, --test or --template. "
        "--no-trial writes the draft as it is, for `case shell`.",
    )
