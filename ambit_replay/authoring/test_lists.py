"""Which tests decide a case: those that the reference answer mends, and those that it must not break."""

from collections.abc import Mapping
from typing import cast

from ambit_replay.authoring.rehearsal import Rehearsal, Trial
from ambit_replay.cases.draft import Draft
from ambit_replay.cases.folder import REFERENCE
from ambit_replay.cases.lock import TestLists
from ambit_replay.errors import InputError, MachineError
from ambit_replay.runs.models import open_gateway
from ambit_replay.runs.workers import map_each
from ambit_replay.workbench import Workbench


def with_test_lists(draft: Draft, bench: Workbench) -> Draft:
    """The draft with its lists derived and locked, if it needs them and has a reference control."""
    folder, reference = draft.folder, draft.folder.controls().get(REFERENCE)
    if not draft.derives_test_lists or draft.test_lists or reference is None:
        return draft
    bench.say(f"Running the tests of {folder.file.name} before and after its reference answer.")
    with open_gateway(bench) as gateway:
        before, after = map_each([None, reference], Rehearsal(draft, bench, gateway).trial, bench)
    if after.facts.evidence.fault:
        raise MachineError(f"The case {folder.file.name} cannot be run: {after.facts.evidence.fault}")
    failing, passing = test_statuses(before), test_statuses(after)
    mended = sorted(
        test for test, status in passing.items() if status == "passed" and failing.get(test) != "passed"
    )
    if not mended:
        summary = after.opinion.findings.summary if after.opinion else ""
        raise InputError(
            f"No test of {folder.path} fails before its reference answer and passes after it ({summary}).",
            f"`ambit-replay case check {folder.path}` shows what the tests did.",
        )
    kept = sorted(test for test, status in passing.items() if status == failing.get(test) == "passed")
    lists = TestLists(inputs=draft.test_list_inputs, fail_to_pass=tuple(mended), pass_to_pass=tuple(kept))
    draft = draft.with_lock(tests=lists)
    draft.lock.write(folder.path)
    return draft


def test_statuses(trial: Trial) -> Mapping[str, str]:
    return cast("Mapping[str, str]", trial.opinion.findings.data.get("tests", {})) if trial.opinion else {}
