"""From an event to a case's folder, which stays only if the event makes a usable case."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ambit_replay.authoring.check.task_coverage import PLACEHOLDER_TASK, TASK_FILE
from ambit_replay.authoring.fairness.sources import Sources
from ambit_replay.authoring.fairness.usage import function_of
from ambit_replay.authoring.history.case_file import case_settings, case_text, note_task, read_template
from ambit_replay.authoring.history.changes import (
    WITHOUT_DELETED_TESTS,
    Changes,
    TestFiles,
    part_changes,
    write_oracle,
    write_reference,
)
from ambit_replay.authoring.history.event import DraftChoices, SourceEvent, TaskOrigin, UnusableEventError
from ambit_replay.authoring.history.projects.detect import project_setup
from ambit_replay.authoring.history.projects.missing import with_missing
from ambit_replay.authoring.history.projects.setup import Setup
from ambit_replay.authoring.history.task import completed_task, fair_tests, gather_evidence, written_task
from ambit_replay.authoring.history.test_runs import TestRunner
from ambit_replay.authoring.history.trial import TrialOutcome, compare, confirm, nothing_fixed, test_modules
from ambit_replay.authoring.tasks.model import TaskWriter
from ambit_replay.cases.definition import Draft, draft_case
from ambit_replay.cases.folder import CASE_FILE, REFERENCE, CaseFolder
from ambit_replay.cases.git.repository import CloneError
from ambit_replay.cases.lock import TestLists
from ambit_replay.errors import InputError
from ambit_replay.gateway.server import Gateway
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import read_text
from ambit_replay.store.files import atomic_folder, remove_tree, require_vacant, write_atomically

# How often the environment may gain what the tests lacked.
_MAX_ADDITIONS = 4


@dataclass(frozen=True)
class DraftReport:
    """What drafting a case wrote and found.

    The lists are None if the tests were not run. `task` says where the task came from.
    """

    name: str
    folder: Path
    cutoff: datetime
    fail_to_pass: tuple[str, ...] | None
    pass_to_pass: tuple[str, ...] | None
    task: TaskOrigin


def draft_event(
    event: SourceEvent,
    folder: Path,
    choices: DraftChoices,
    runtime: Runtime,
    gateway: Gateway,
    *,
    own_tests_only: bool = False,
) -> tuple[Draft | None, DraftReport]:
    """Write a case's folder, try it, and make it fair. The draft is None if `choices` want no trial.

    With `own_tests_only`, an event that fixes none of the tests that it changes is refused at once.

    Raises:
        UnusableEventError: The event makes no case. The folder is then left as it was.
    """
    require_vacant(folder, "empty")
    drafter = _Drafter(event, folder, choices, runtime, gateway)
    # The trial runs in the folder's real place, from which case.toml's paths start.
    with _removed_on_failure(folder):
        draft = drafter.tried(own_tests_only) if choices.trial else None
        if draft is None:
            drafter.write_untried()
        file = draft.folder.file if draft else CaseFolder.read(folder).file
    for secret in event.secrets:
        if secret.casefold() in drafter.task.casefold():
            runtime.say(f"The task says {secret!r}, which comes from the fix. No candidate should see that.")
    if drafter.origin == "placeholder":
        runtime.say(
            f"{folder / 'input' / TASK_FILE} is a placeholder, and a core case cannot be sealed with it. "
            "Write a real one: what was known at the cutoff, and all that the tests will ask for."
        )
    if file.source and file.source.evidence_class == "commit-date":
        runtime.say(
            "The cutoff rests on commit dates, which anyone can set. "
            "Put better evidence, such as the forge's log of the push, in [source]."
        )
    lists = draft.test_lists if draft else None
    fixed, kept = (lists.fail_to_pass, lists.pass_to_pass) if lists else (None, None)
    return draft, DraftReport(file.name, folder, file.cutoff, fixed, kept, drafter.origin)


class _SomethingMissingError(Exception):
    """Ends a trial that should be repeated with a fuller setup."""

    def __init__(self, fuller: Setup) -> None:
        self.fuller = fuller


class _Drafter:
    def __init__(
        self, event: SourceEvent, folder: Path, choices: DraftChoices, runtime: Runtime, gateway: Gateway
    ) -> None:
        self._event, self._folder, self._choices = event, folder, choices
        self._runtime, self._gateway = runtime, gateway
        self._cutoff, self._template = event.cutoff(choices.cutoff), read_template(choices, folder)
        self.task = _given_task(choices) or PLACEHOLDER_TASK.format(place=event.place)
        self.origin: TaskOrigin = "placeholder" if choices.task is None else "author"
        self._test_files = TestFiles.of(event, choices.test_files)
        self._changes = part_changes(event, self._test_files)
        _require_tests_and_a_fix(event, self._changes, self._test_files)
        if elsewhere := self._changes.elsewhere:
            runtime.say(f"What the fix changes outside {event.project} is left out, such as {elsewhere[0]}.")
        self._setup = project_setup(
            event,
            self._test_files,
            choices.tests,
            self._cutoff,
            runtime,
            packages=choices.packages,
            pip=choices.pip,
        )
        self._additions_left = 0 if "environment" in self._template else _MAX_ADDITIONS
        self._blobs = Blobs(runtime.home.new_folder())

    def write_untried(self) -> None:
        self._write()
        self._say_notices()

    def tried(self, own_tests_only: bool) -> Draft:
        """Try the draft, again for as long as its tests lack something that can be added."""
        workable: Setup | None = None
        while True:
            self._write()
            try:
                try:
                    draft = self._locked()
                except UnusableEventError:
                    if workable is None:
                        raise
                    # What was added cannot be had, but the tests that do not need it may be enough.
                    self._setup, self._additions_left, workable = workable, 0, None
                    continue
                workable = self._setup
                if not draft.derives_test_lists:
                    return draft
                runner = TestRunner(draft, self._runtime, self._gateway)
                outcome = self._trial(runner, own_tests_only)
            except _SomethingMissingError as missing:
                self._setup, self._additions_left = missing.fuller, self._additions_left - 1
                continue
            self._say_notices()
            return self._made_fair(draft, runner, outcome)

    def _write(self) -> None:
        """Write the whole folder again."""
        event, changes, setup = self._event, self._changes, self._setup
        text = self._case_text()
        _empty(self._folder)
        with atomic_folder(self._folder) as staged:
            (staged / CASE_FILE).write_text(text, "utf-8")
            write_atomically(staged / "input" / TASK_FILE, self.task.encode())
            setup.write_input(staged / "input")
            write_oracle(event, changes, setup.oracle_files, staged / "oracle")
            write_reference(event, changes, staged / "controls" / REFERENCE)

    def _case_text(self, excluded: Sequence[str] = ()) -> str:
        protected, choices = self._test_files.protected(), self._choices
        settings = case_settings(
            self._event, self._setup, protected, self._template, choices, self._cutoff, self._folder
        )
        oracle = settings["oracle"]
        if self._changes.deleted_tests:
            oracle["command"] = [*WITHOUT_DELETED_TESTS, *oracle["command"]]
        if excluded:
            oracle["excluded_tests"] = [*oracle.get("excluded_tests", ()), *excluded]
        note_task(settings, self.origin, choices.task_model)
        return case_text(settings)

    def _say_notices(self) -> None:
        for notice in () if "environment" in self._template else self._setup.notices:
            self._runtime.say(notice)

    def _locked(self) -> Draft:
        case = CaseFolder.read(self._folder)
        try:
            return draft_case(case, self._blobs, self._runtime)
        except CloneError:
            raise
        except InputError as error:
            self._add_missing(error.message)
            raise self._event.unusable(
                f"it cannot be drafted: {error.message.removeprefix(f'{case.path / CASE_FILE}: ')}",
                f"{error.remedy} --package, --pip and --template change the environment, "
                "and --no-trial writes the draft as it is.".strip(),
            ) from None

    def _add_missing(self, output: str) -> None:
        if self._additions_left and (fuller := with_missing(self._setup, output, self._runtime)):
            raise _SomethingMissingError(fuller)

    def _trial(self, runner: TestRunner, own_tests_only: bool) -> TrialOutcome:
        event, runtime, changed = self._event, self._runtime, self._changes.tests
        runtime.say(f"Running the tests before and after {event.title}.")
        own = None
        # Tests that the author chose are few already, and need not be among the changed ones.
        if not self._choices.tests and (modules := test_modules(changed)):
            own = compare(runner, runtime, modules)
            self._add_missing(own.after.said("failed") if own.fixed else own.after.said("failed", "skipped"))
            # New data or helpers may show a fault through tests that have not changed.
            is_all_of_them = len(modules) == len(changed) and not own.after.trouble
            if own_tests_only and is_all_of_them and not own.fixed:
                raise nothing_fixed(event, own, None)
        whole = compare(runner, runtime)
        self._add_missing(whole.after.said("failed"))
        if not whole.fixed:
            raise nothing_fixed(event, None if own and own.fixed else own, whole)
        outcome = confirm(whole, own, runner, runtime)
        if not outcome.fixed:
            raise event.unusable(
                "the tests that it seems to fix change their ids or outcomes from run to run, "
                f"such as {min(whole.fixed)}.",
                "Choose a change with a steady test of what it fixes.",
            )
        return outcome

    def _made_fair(self, draft: Draft, runner: TestRunner, outcome: TrialOutcome) -> Draft:
        """Write the final task and the tests that do not decide, and lock the lists of those that do."""
        event, runtime, model = self._event, self._runtime, self._choices.task_model
        base = runtime.trees.provide_archive(draft.base, draft.blobs, "The case's files").folder
        sources = Sources.read(base, runner.fix.workspace_changes(), self._folder / "oracle")
        fair = fair_tests(event, outcome, sources, self.task if self.origin == "author" else "", runtime)
        if self.origin == "author":
            self.task = completed_task(self.task, fair, runtime)
        else:
            test_files = self._test_files.among(event.after.files)
            evidence = gather_evidence(event, fair, outcome.whole.before, test_files, runner)
            writer = TaskWriter(model, sources, event.secrets, runtime, self._gateway) if model else None
            self.task, self.origin, fair = written_task(fair, evidence, writer, runtime)
        excluded = sorted({*fair.unfair, *outcome.unstable})
        write_atomically(self._folder / "input" / TASK_FILE, self.task.encode(errors="backslashreplace"))
        write_atomically(self._folder / CASE_FILE, self._case_text(excluded).encode())
        draft = draft_case(CaseFolder.read(self._folder), self._blobs, runtime)
        kept = (test for test in outcome.kept if function_of(test) not in fair.unfair)
        lists = TestLists(
            inputs=draft.test_list_inputs,
            fail_to_pass=tuple(sorted(fair.tests)),
            pass_to_pass=tuple(sorted(kept)),
        )
        draft = draft.with_lock(tests=lists)
        draft.lock.write(self._folder)
        return draft


def _given_task(choices: DraftChoices) -> str | None:
    if choices.task is None:
        return None
    task = read_text(Path(choices.task))
    if not task.strip():
        raise InputError(f"{choices.task} is empty.", "Write the task in it, or leave out --task.")
    return task


def _require_tests_and_a_fix(event: SourceEvent, changes: Changes, test_files: TestFiles) -> None:
    if not (changes.written or changes.deleted):
        raise event.unusable(
            "it changes nothing but tests." if changes.tests else "it changes nothing in the project.",
            "Choose a change that fixes the code. BASE..FIX takes several commits as one.",
        )
    if not test_files.among(event.after.files):
        raise event.unusable(
            "it has no tests.",
            "Name them with --test-files. Where a source release leaves them out, use `case from-git`.",
        )


@contextlib.contextmanager
def _removed_on_failure(folder: Path) -> Iterator[None]:
    existed = folder.is_dir()
    try:
        yield
    except BaseException:
        (_empty if existed else remove_tree)(folder)
        raise


def _empty(folder: Path) -> None:
    for path in list(folder.iterdir()) if folder.is_dir() else ():
        remove_tree(path)
