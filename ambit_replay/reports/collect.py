"""Builds a report's data from verified results. Nothing but signed records goes into it."""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ambit_replay.errors import InputError
from ambit_replay.formats.budget import describe_budget
from ambit_replay.formats.candidate import CandidateDefinition
from ambit_replay.formats.digests import short
from ambit_replay.formats.plan import PlannedCandidate, Slot
from ambit_replay.formats.states import OnLimit, is_infrastructure_failure
from ambit_replay.reports.bases import BaseExcerpts
from ambit_replay.reports.model import (
    Arm,
    ReplayNote,
    ReportData,
    ReportedCase,
    ReportedRun,
    SignedResult,
)
from ambit_replay.reports.public_view import (
    OpenResult,
    closed_cases,
    for_the_public,
    latest_copies,
    older_versions,
)
from ambit_replay.reports.statistics import outcome_of
from ambit_replay.reports.transcript.run import RunDetail, detail_run
from ambit_replay.results.records import Records
from ambit_replay.results.summary import (
    count_unfiltered,
    describe_later_changes,
    describe_unfiltered,
    listed,
    summarise_result,
)
from ambit_replay.results.verify_replays import not_endorsed
from ambit_replay.results.verify_witness import require_one_log
from ambit_replay.store.trees.archives import EMPTY_TREE, archive_entries

LONGEST_TEXT = 20_000
_ArmKey = tuple[str, tuple[tuple[str, float | OnLimit], ...]]


def gather(
    given: Sequence[OpenResult], *, public: bool = False, outputs: bool = False, k: int | None = None
) -> ReportData:
    """Build a report's data from some verified results.

    With `public`, only figures come from the whole records. All text comes from the public's view.
    """
    require_one_log([each.records for each in given])
    results, closed = latest_copies(given), closed_cases(given)
    older = older_versions(results)
    views = [for_the_public(each, closed, outputs=outputs) for each in results] if public else results
    arms, cases = _arms([each.records for each in results]), _cases([each.records for each in views], older)
    runs: list[ReportedRun] = []
    numbers: Counter[tuple[str, str]] = Counter()
    clusters, shared_isolation = _clusters([each.records for each in results]), False
    for result, view in zip(results, views, strict=True):
        records, summary = view.records, summarise_result(view.records, view.keys)
        bases = BaseExcerpts(records, view.cases)
        shared_isolation |= summary.shared_isolation
        for (slot, _), said in zip(records.slots(), summary.runs, strict=True):
            if (case_id := records.cases[slot.case_id].case_id) in older:
                continue
            arm, case = arms[_arm_key(records, slot)], cases[case_id, said.standing]
            numbers[arm.label, case.label] += 1
            last, outcome = records.last_run(slot), outcome_of(result.records, slot)
            runs.append(
                ReportedRun(
                    case=case,
                    arm=arm,
                    number=numbers[arm.label, case.label],
                    outcome=replace(
                        outcome,
                        cluster=clusters[case_id],
                        set_aside=len(said.set_aside) or outcome.set_aside,
                    ),
                    result=view.verified.result.digest,
                    reason=said.reason,
                    digest=last.digest if last else None,
                    signed_at=last.predicate.signed_at.isoformat() if last else None,
                    detail=functools.partial(_detail, view, slot, bases),
                )
            )
    with_runs, secret = {run.arm.label for run in runs}, len({key for key, _ in cases} & closed.keys())
    left_out = tuple(
        dict.fromkeys(
            case.name for each in views for case in each.records.cases.values() if case.case_id in older
        )
    )
    return ReportData(
        results=tuple(map(_signed_result, views)),
        arms=tuple(arm for arm in arms.values() if arm.label in with_runs),
        cases=tuple(sorted(cases.values(), key=lambda case: case.label)),
        runs=tuple(runs),
        k=k,
        protected=0 if public else secret,
        withheld=secret if public else 0,
        notes=(
            *_version_notes(left_out, [arm.label for arm in arms.values() if arm.label not in with_runs]),
            *_witness_notes(views),
            *_notes(len(given) - len(results), results, list(arms.values()), shared_isolation),
        ),
        older_versions=left_out,
    )


def _detail(view: OpenResult, slot: Slot, bases: BaseExcerpts) -> RunDetail:
    case, key = view.cases.get(slot.case_id), view.keys.get(slot.case_id)
    return detail_run(view.records, slot, case, key, None, LONGEST_TEXT, *bases.of(slot.case_id))


def find_arms(report_data: ReportData, wanted: str) -> list[Arm]:
    """Find the candidates that match a label, a name or the start of a digest."""
    start = f"sha256:{wanted.removeprefix('sha256:')}"
    found = [arm for arm in report_data.arms if wanted in (arm.label, arm.name)] or [
        arm for arm in report_data.arms if len(wanted) >= 6 and arm.digest.startswith(start)
    ]
    if not found:
        choices = "; ".join(arm.label for arm in report_data.arms)
        raise InputError(f"No candidate is called {wanted}.", f"Choose from: {choices}.")
    return found


def narrowed(report_data: ReportData, arms: Sequence[Arm]) -> ReportData:
    """Return a report's data for only some of its candidates."""
    labels = {arm.label for arm in arms}
    runs = tuple(run for run in report_data.runs if run.arm.label in labels)
    cases, results = {run.case.label for run in runs}, {run.result for run in runs}
    left_out = len(report_data.arms) - len(labels)
    return replace(
        report_data,
        results=tuple(result for result in report_data.results if result.digest in results),
        arms=tuple(arm for arm in report_data.arms if arm.label in labels),
        cases=tuple(case for case in report_data.cases if case.label in cases),
        runs=runs,
        notes=(*report_data.notes, f"Candidates left out on request: {left_out}.")
        if left_out
        else report_data.notes,
    )


def _arm_key(records: Records, slot: Slot) -> _ArmKey:
    return slot.candidate, tuple(sorted(records.plan.predicate.budget.items()))


def _arms(results: Sequence[Records]) -> dict[_ArmKey, Arm]:
    slots: dict[_ArmKey, list[tuple[Records, Slot]]] = defaultdict(list)
    for records in results:
        for slot, _ in records.slots():
            slots[_arm_key(records, slot)].append((records, slot))
    planned = {each.digest: each for records in results for each in records.plan.predicate.candidates}
    names = {digest: each.name for digest, each in planned.items()}
    uses, budgets, arms = Counter(names.values()), {budget for _, budget in slots}, {}
    for (digest, budget), own in slots.items():
        marks = [short(digest)] if uses[names[digest]] > 1 else []
        marks += [describe_budget(dict(budget))] if budget and len(budgets) > 1 else []
        ran = [(records, slot, run.predicate) for records, slot in own if (run := records.last_run(slot))]
        idle = (
            _did_nothing(records, slot)
            for records, slot, run in ran
            if not is_infrastructure_failure(run.ending)
        )
        models = {name for *_, run in ran if run.model_use for name in run.model_use.answering_models}
        arms[digest, budget] = Arm(
            label=names[digest] + (f" ({', '.join(marks)})" if marks else ""),
            name=names[digest],
            digest=digest,
            budget=dict(budget),
            did_nothing=_is_the_true_command(planned[digest]) or (next(idle, False) and all(idle)),
            models=tuple(sorted(models)),
        )
    return arms


def _is_the_true_command(planned: PlannedCandidate) -> bool:
    """Say whether a candidate is the do-nothing baseline.

    Known by its digest alone, so also where it never ran, or its files and outputs are withheld.
    """
    bare = CandidateDefinition(
        name=planned.name,
        command=("true",),
        files=EMPTY_TREE,
        capabilities=planned.capabilities,
        postures=planned.postures,
    )
    return bare.content_digest() == planned.digest


def _did_nothing(records: Records, slot: Slot) -> bool:
    run = records.attempts[slot][-1]
    use = run.predicate.model_use
    if run.predicate.ending != "completed" or (use and (use.calls or use.refused)):
        return False
    evidence = records.evidence(run)
    if evidence is None or evidence.products is None:
        return False
    products = evidence.products
    if (
        products.stdout.size
        or products.stderr.size
        or any(each.size for each in (evidence.journals or {}).values())
    ):
        return False
    trees = (
        archive_entries(each, records.folder.blobs, "A run's files") for each in evidence.archives().values()
    )
    return all(next(tree, None) is None for tree in trees)


def _cases(results: Sequence[Records], older: Collection[str]) -> dict[tuple[str, str], ReportedCase]:
    found: dict[tuple[str, str], ReportedCase] = {}
    for case in (case for records in results for case in records.cases.values() if case.case_id not in older):
        reported = ReportedCase(case.name, case.case_id, case.standing, case.tags)
        found.setdefault((case.case_id, case.standing), reported)
    uses = Counter(case.label for case in found.values())
    return {
        key: replace(case, label=f"{case.label} ({short(case.case_id)}, {case.standing})")
        if uses[case.label] > 1
        else case
        for key, case in found.items()
    }


def _clusters(results: Sequence[Records]) -> dict[str, str]:
    """Each case's cluster, named by one of its cases, since a tag may be protected."""
    intents: dict[str, str] = {}
    for records in results:
        for slot, _ in records.slots():
            case_id = records.cases[slot.case_id].case_id
            if slot.repeat == 1 and intents.get(case_id, case_id) == case_id:
                intents[case_id] = outcome_of(records, slot).cluster
    first: dict[str, str] = {}
    return {case_id: first.setdefault(intent, case_id) for case_id, intent in sorted(intents.items())}


def _signed_result(view: OpenResult) -> SignedResult:
    result, replays = view.verified.result, []
    for replay in view.verified.replays:
        said = replay.countersignature.predicate
        found = (said.outcome, said.verdicts, said.tape, said.replayed, said.replayable, said.endorses)
        endorsements = said.endorsed, not_endorsed(said, view.records)
        replays.append(ReplayNote(replay.countersignature.signer, *found, replay.independent, *endorsements))
    signed_at = result.predicate.signed_at.isoformat()
    plan, changes = view.records.plan.digest, describe_later_changes(view.records)
    return SignedResult(result.digest, plan, signed_at, view.signers, tuple(replays), changes)


def _version_notes(cases: Sequence[str], candidates: Sequence[str]) -> Iterator[str]:
    if cases:
        without = f" That leaves no run of {listed(candidates)}." if candidates else ""
        yield (
            f"A case counts once, so runs on superseded versions of these are left out: {listed(cases)}."
            f"{without} If only an oracle changed, `judge --amend` brings those runs up to date."
        )


def _witness_notes(results: Sequence[OpenResult]) -> Iterator[str]:
    if any(each.verified.witness for each in results):
        for verified in (each.verified for each in results):
            which = f"Result {short(verified.result.digest)}: " if len(results) > 1 else ""
            yield which + (verified.witness.describe() if verified.witness else "It has no witness.")


def _notes(copies: int, results: Sequence[OpenResult], arms: Sequence[Arm], shared: bool) -> tuple[str, ...]:
    notes = []
    if not all(party.trusted for each in results for party in each.signers):
        notes.append("Intact, signer unknown: not every signer was trusted when this report was made.")
    if copies:
        notes.append(f"Results that repeat another's runs, and are not counted again: {copies}.")
    if len({describe_budget(arm.budget) for arm in arms}) > 1:
        notes.append(
            "Budgets differ between candidates. A label gives any budget that is not the cases' own."
        )
    notes += _baseline_notes([each.records for each in results], arms)
    if unfiltered := sum(count_unfiltered(each.records) for each in results):
        notes.append(describe_unfiltered(unfiltered))
    if shared:
        notes.append("Some oracles share a sandbox with the code under test, which could forge their report.")
    return tuple(notes)


def _baseline_notes(results: Sequence[Records], arms: Sequence[Arm]) -> Iterator[str]:
    baselines = {arm.digest for arm in arms if arm.did_nothing}
    if not baselines:
        hidden = any(records.withheld.evidence for records in results)
        yield (
            "The do-nothing baseline "
            + ("cannot be recognised, as outputs are withheld from this copy" if hidden else "was not run")
            + '. To add it, run a candidate whose command is ["true"], such as '
            "examples/candidates/do-nothing, on the same cases, and name that result too."
        )
        return
    required: dict[str, Sequence[str]] = {}
    covered = set()
    for records in results:
        for planned in (each for each in records.plan.predicate.candidates if each.digest in baselines):
            for case_id, case in records.cases.items():
                required[case_id] = case.seal.predicate.requires
                if not planned.lacks(required[case_id]):
                    covered.add(case_id)
    if lacking := {name for case_id in required.keys() - covered for name in required[case_id]}:
        yield (
            "The do-nothing baseline is unsupported on some cases. To run it there, give it "
            f"capabilities = {json.dumps(sorted(lacking))}."
        )
