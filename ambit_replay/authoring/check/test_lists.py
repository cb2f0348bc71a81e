"""Derives the tests that decide a case: those that the reference fixes, and those it must not break."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from ambit_replay.authoring.check.trial_runs import ControlRunner, Trial
from ambit_replay.authoring.fairness.usage import function_of
from ambit_replay.cases.definition import Draft
from ambit_replay.cases.folder import REFERENCE
from ambit_replay.cases.lock import TestLists
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.document import now
from ambit_replay.runs.model_access import open_gateway
from ambit_replay.runs.thread_pool import map_each
from ambit_replay.runtime import Runtime

_DATE_FORMATS = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y")


@dataclass
class TestHistory:
    """The tests that passed in each trial so far, before the reference answer and after it."""

    before: list[frozenset[str]] = field(default_factory=list)
    after: list[frozenset[str]] = field(default_factory=list)
    # Reported, and not as passed. A test that is merely absent at times may only have a random name.
    missed_after: set[str] = field(default_factory=set)
    missed_before: set[str] = field(default_factory=set)

    def add(self, before: Sequence[Trial], after: Sequence[Trial]) -> None:
        self.add_statuses(
            [test_statuses(trial) for trial in before if not trial.fault],
            [test_statuses(trial) for trial in after if not trial.fault],
        )

    def add_statuses(
        self, before: Sequence[Mapping[str, object]], after: Sequence[Mapping[str, object]]
    ) -> None:
        for trials, passes, missed in (
            (before, self.before, self.missed_before),
            (after, self.after, self.missed_after),
        ):
            for statuses in trials:
                passes.append(frozenset(test for test, status in statuses.items() if status == "passed"))
                missed.update(statuses.keys() - passes[-1])

    @property
    def fixed(self) -> frozenset[str]:
        """The tests that never pass before the answer and always pass after it, under an id that lasts."""
        passed_before = _ever(self.before)
        reported = passed_before | self.missed_before
        # If one of a function's ids is gone, a new one may be the same test with the time in its id.
        renamed = set(map(function_of, reported - _ever(self.after) - self.missed_after))
        fixed = _always(self.after) - passed_before
        return _undated(
            frozenset(each for each in fixed if each in reported or function_of(each) not in renamed)
        )

    @property
    def kept(self) -> frozenset[str]:
        """The tests that always pass, under an id that lasts."""
        return _undated(_always(self.after) & self.always_passed_before)

    @property
    def flaky(self) -> frozenset[str]:
        return (_ever(self.before) - _always(self.before)) | (_ever(self.after) - _always(self.after))

    @property
    def flaky_fail_to_pass(self) -> frozenset[str]:
        return (_ever(self.after) & self.missed_after) - _ever(self.before)

    @property
    def always_passed_before(self) -> frozenset[str]:
        return _always(self.before)

    def lists_for(self, draft: Draft) -> TestLists | None:
        """Derive the test lists from the trials, or return None if no test is fixed.

        Locked lists only lose their flaky tests, so that the case id does not change needlessly.
        """
        if locked := draft.test_lists:
            fixed, kept = frozenset(locked.fail_to_pass), frozenset(locked.pass_to_pass)
        else:
            fixed, kept = self.fixed, self.kept
        flaky = (self.flaky & (fixed | kept)).union(locked.flaky if locked else ())
        if not (self.before and fixed - flaky):
            return None
        return TestLists(
            inputs=draft.test_list_inputs,
            fail_to_pass=tuple(sorted(fixed - flaky)),
            pass_to_pass=tuple(sorted(kept - flaky)),
            flaky=tuple(sorted(flaky)),
        )


def with_test_lists(draft: Draft, runtime: Runtime) -> Draft:
    """The draft with its lists derived and locked, if it needs them and has a reference control."""
    folder, reference = draft.folder, draft.folder.controls().get(REFERENCE)
    if not draft.derives_test_lists or draft.test_lists or reference is None:
        return draft
    runtime.say(f"Running the tests of {folder.file.name} before and after its reference answer.")
    history = TestHistory()
    with open_gateway(runtime) as gateway:
        runner = ControlRunner(draft, runtime, gateway)
        before, after = map_each([None, reference], runner.trial, runtime)
        if fault := after.fault or before.fault:
            raise MachineError(f"The case {folder.file.name} cannot be run: {fault}")
        history.add([before], [after])
        # An id with a digit in it may hold the time or a random value. One that is new may hold anything.
        fixed = history.fixed
        if fixed - history.missed_before or any(re.search(r"\d", test) for test in fixed | history.kept):
            history.add([], [runner.trial(reference)])
    if (lists := history.lists_for(draft)) is None:
        raise InputError(
            f"No test of {folder.path} fails before its reference answer and passes after it "
            f"({after.findings.summary}).",
            f"`ambit-replay case check {folder.path}` shows what the tests did.",
        )
    draft = draft.with_lock(tests=lists)
    draft.lock.write(folder.path)
    return draft


def test_statuses(trial: Trial) -> Mapping[str, object]:
    """Return the status of each test in a trial."""
    statuses = trial.findings.data.get("tests")
    return statuses if isinstance(statuses, dict) else {}


def _undated(tests: frozenset[str]) -> frozenset[str]:
    """Leave out the ids that hold today's date. No repeat today would show that they change."""
    days = [now() + timedelta(days=offset) for offset in (-1, 0, 1)]
    dates = [day.strftime(form) for day in days for form in _DATE_FORMATS]
    return frozenset(test for test in tests if not any(date in test for date in dates))


def _ever(trials: list[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*trials)


def _always(trials: list[frozenset[str]]) -> frozenset[str]:
    return _ever(trials).intersection(*trials)
