"""Judges a result's stored runs, by its own oracles or by corrected ones: the `judge` command."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.cases.candidates import open_candidate
from ambit_replay.cases.custody.notices import require_fit_reason
from ambit_replay.cases.secrets.oracle_copies import find_oracle_copies
from ambit_replay.cases.verify import SealedCase
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import find_cases, require_cases, require_result_folder, store_bundles
from ambit_replay.errors import InputError, try_each
from ambit_replay.formats.digests import short
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import Withheld
from ambit_replay.options import Options
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.results.summary import RunReport, summarise_result
from ambit_replay.results.verify import require_closed, verify_records
from ambit_replay.runs.amendment import Edit, amend_case, find_edits, require_author
from ambit_replay.runs.candidate_job import sandbox_for
from ambit_replay.runs.model_access import open_judging_gateway, say_if_halted
from ambit_replay.runs.scheduler import ProgressCounter
from ambit_replay.runs.thread_pool import for_each
from ambit_replay.runs.verdicts import PlanJudge, close_plan
from ambit_replay.runtime import Runtime
from ambit_replay.store.files import locked_folder

_log = logging.getLogger(__name__)


def judge(
    result: PathLike, *, bundles: Paths = (), amend: str | None = None, options: Options | None = None
) -> RunReport:
    """Judge a result's stored runs, for the first time or again, and sign the updated result.

    Args:
        result: A result folder.
        bundles: Where to find the cases, if they are not in your store or have been corrected.
        amend: Why you corrected the oracles in `bundles`. Every run on those cases is then judged by them,
            and the first verdicts stay on record. Only a case's author may amend it. The reason is public.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    path, bundles = Path(result), path_list(bundles)
    require_result_folder(path)
    if amend is not None and not (bundles and amend.strip()):
        raise InputError(
            "An amendment needs a reason, and the bundle with the corrected oracle.",
            'Write it like --bundle BUNDLE --amend "The task never asked for a final newline."',
        )
    with CommandContext(options) as context, locked_folder(path):
        verifier = context.keyring.verifier()
        records = verify_records(ResultFolder(path), verifier)
        require_closed(records)
        opened = store_bundles(records, bundles, verifier, context.case_store())
        offered = [case for bundle in opened for case in bundle.cases]
        cases = find_cases(records, (), verifier, context.home)
        edits = find_edits(records, offered, cases)
        if amend is None:
            _refuse_corrections(edits, context.runtime)
        elif corrections := _corrections(edits, offered, records, context.runtime):
            _amend(corrections, amend.strip(), records, cases, context)
            cases = find_cases(records, (), verifier, context.home)
        if not cases:
            require_cases(records, cases, bundles)
        return _judge_runs(records, cases, context, only_amended=amend is not None)


def _refuse_corrections(edits: Sequence[Edit], runtime: Runtime) -> None:
    """Keep a user who names a corrected bundle from signing again with the old oracle, unawares."""
    for edit in (each for each in edits if each.obstacle):
        runtime.say(f"{edit.describe()} Only the result's own version can judge its runs, even with --amend.")
    if corrections := [edit.describe() for edit in edits if edit.obstacle is None]:
        raise InputError(
            "\n".join(corrections),
            "To judge every stored run by the new oracle, its author adds --amend REASON. To judge by the "
            "old one, which is now in your store, leave out --bundle. Nothing was signed.",
        )


def _corrections(
    edits: Sequence[Edit], offered: Sequence[SealedCase], records: Records, runtime: Runtime
) -> list[Edit]:
    """Choose the edits that can amend a result. There may be none only if the command is being repeated."""
    corrections, refused = (
        [each for each in edits if not each.obstacle],
        [each for each in edits if each.obstacle],
    )
    applied = {case.case_id for case in records.cases.values() if case.amendment}
    if not corrections and applied.isdisjoint(case.case_id for case in offered):
        raise InputError(
            "\n".join(edit.describe() for edit in refused)
            or f"The bundle has no corrected version of any case in {records.folder.path}.",
            "Change only the oracle, keep the case's name, and seal it again. Nothing was signed.",
        )
    for edit in refused:
        runtime.say(f"{edit.describe()} It is not amended.")
    return corrections


def _amend(
    corrections: Sequence[Edit],
    reason: str,
    records: Records,
    cases: Mapping[str, SealedCase],
    context: CommandContext,
) -> None:
    author, store = context.keyring.identity(), context.case_store()
    if records.withheld != Withheld():
        raise InputError(f"Parts of {records.folder.path} are withheld.", "Amend the whole result.")
    try_each(corrections, lambda edit: require_author(edit, author), lambda edit: edit.case.name)
    require_fit_reason(reason, list(cases.values()))
    # A machine that cannot judge must fail before the first verdicts stop counting.
    for edit in corrections:
        sandbox_for(edit.case.require_task().definition, context.runtime)
    for edit in corrections:
        replaced = cases[edit.planned_id]
        store.add(edit.case)
        amend_case(edit, replaced, reason, records, author)
        if grants := records.cases[edit.planned_id].grants:
            store.add(edit.case.with_grants(grants))
            context.say(f"Whoever has a grant of {replaced.name} now has one of its corrected version too.")
        if replaced.status.holds:
            context.say(
                f"The old version of {replaced.name} is on hold, which keeps its runs pending. To end "
                f"that, run `ambit-replay hold BUNDLE --release --case {short(replaced.case_id)}`."
            )


def _judge_runs(
    records: Records, cases: Mapping[str, SealedCase], context: CommandContext, *, only_amended: bool
) -> RunReport:
    identity, runtime = context.keyring.identity(), context.runtime
    with open_judging_gateway(records, cases, context.keyring, runtime) as gateway:
        plan_judge = PlanJudge(records, cases, identity, runtime, gateway)
        # An author whom the plan does not name as a judge still amends, and leaves the runs to its judges.
        if not (plan_judge.keys or only_amended):
            raise InputError(
                f"You cannot judge any run in {records.folder.path}: you hold the key of no case, or its "
                "plan names other judges.",
                "Send the author the file from `ambit-replay key export`, have them run "
                "`ambit-replay grant BUNDLE --to FILE`, and name that bundle with --bundle.",
            )
        for task in filter(None, (cases[case_id].task for case_id in plan_judge.keys)):
            sandbox_for(task.definition, runtime)
        slots = _judgeable_slots(records, cases, plan_judge, runtime)
        if only_amended:
            slots = [
                each
                for each in slots
                if records.cases[each.case_id].amendment and plan_judge.owes_verdict(each)
            ]
        _log.info("Judging %d runs, with the keys of %d cases", len(slots), len(plan_judge.keys))
        progress = ProgressCounter(records, len(slots), runtime)

        def judge_one(slot: Slot) -> None:
            _log.info("Judging %s", records.describe(slot))
            plan_judge.judge(slot)
            progress.count(slot)

        for_each(slots, judge_one, runtime)
        say_if_halted(gateway, records, runtime)
    close_plan(records, identity)
    return summarise_result(records, plan_judge.keys)


def _judgeable_slots(
    records: Records, cases: Mapping[str, SealedCase], plan_judge: PlanJudge, runtime: Runtime
) -> list[Slot]:
    """List the runs to judge. A runner without the key could not tell that a candidate held the oracle."""
    planned = () if records.withheld.candidates else records.plan.predicate.candidates
    candidates = (open_candidate(each, records.folder.blobs) for each in planned)
    keys = {cases[case_id].case_id: key for case_id, key in plan_judge.keys.items()}
    copies = find_oracle_copies(candidates, cases.values(), keys)
    for description in copies.values():
        runtime.say(f"{description} Those runs are not judged. Do not publish this result.")
    return [
        slot
        for slot, _ in records.slots()
        if plan_judge.can_judge(slot) and (slot.candidate, cases[slot.case_id].case_id) not in copies
    ]
