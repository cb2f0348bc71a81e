"""Adds cases, candidates or repeats to a result, under a new plan that names the one before it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ambit_replay.cases.candidates import Candidate, open_candidate
from ambit_replay.cases.verify import SealedCase
from ambit_replay.cases.versions import is_version_of
from ambit_replay.errors import InputError, try_each
from ambit_replay.formats.budget import BudgetOverrides
from ambit_replay.formats.digests import new_salt
from ambit_replay.formats.document import now
from ambit_replay.formats.plan import Plan
from ambit_replay.formats.result import Withheld
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.results.verify import verify_records
from ambit_replay.results.verify_cases import place_in_plans
from ambit_replay.runs.plan import PlanRequest, file_planned, record_of
from ambit_replay.runs.scheduler import is_owed
from ambit_replay.trust.attestation import sign
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.verifier import Verifier

_START_AGAIN = "name a new folder with -o. Nothing was changed."


@dataclass(frozen=True)
class Asked:
    """What a `run` command names. What it leaves unset, an extension takes from the plan."""

    cases: Sequence[SealedCase]
    candidates: Sequence[Candidate]
    repeats: int | None
    retries: int | None
    budget: BudgetOverrides
    judges: Sequence[str]
    witness: str | None

    def as_new_plan(self) -> PlanRequest:
        return PlanRequest(
            cases={case.case_id: case for case in self.cases},
            candidates=self.candidates,
            repeats=1 if self.repeats is None else self.repeats,
            retries=1 if self.retries is None else self.retries,
            budget=self.budget,
            judges=self.judges,
            witness=self.witness,
        )


def open_to_extend(asked: Asked, folder: ResultFolder, identity: Identity, verifier: Verifier) -> Records:
    """Verify a result, if it is this runner's and the command keeps its rules. The caller holds its lock."""
    plan = folder.read("plan", Plan, verifier.roots)
    if plan.signer != identity.signer:
        raise InputError(
            f"Only its runner, {plan.signer}, can extend {folder.path}.",
            "Run into a new folder, and give both results to `report` or `compare`.",
        )
    if folder.read_withheld() != Withheld():
        raise InputError(f"Parts of {folder.path} are withheld.", "Extend the whole result.")
    _require_same_rules(asked, plan.predicate, folder)
    # A command that was killed just after it signed the plan has not filed these yet.
    file_planned(asked.cases, asked.candidates, plan.predicate, folder)
    return verify_records(folder, verifier)


def _require_same_rules(asked: Asked, plan: Plan, folder: ResultFolder) -> None:
    if asked.repeats is not None and asked.repeats < plan.repeats:
        raise InputError(
            f"{folder.path} has {plan.repeats} repeats, and an extension cannot drop any.",
            "Give --repeat the new total, or leave it out.",
        )
    differing = {
        "--retries": asked.retries not in (None, plan.retries),
        "--budget": asked.budget not in ({}, plan.budget),
        "--judge": set(asked.judges) not in (set(), set(plan.judges)),
        "--witness": asked.witness not in (None, plan.witness),
    }
    for flag in (flag for flag, differs in differing.items() if differs):
        raise InputError(
            f"An extension keeps the rules of its plan, and {flag} differs from the plan in {folder.path}.",
            f"Give the same {flag} as the first time, or {_START_AGAIN}",
        )
    if plan.witness and not asked.witness:
        raise InputError(
            f"The plan in {folder.path} has the witness {plan.witness}, who must see every run.",
            "Give its address with --witness.",
        )


def whole_plan(asked: Asked, records: Records, stored: Mapping[str, SealedCase]) -> PlanRequest:
    """Join a result's plan and what a command adds to it. `stored` are the plan's cases, by planned id."""
    plan = records.plan.predicate
    for case in (case for case_id, case in records.cases.items() if case_id not in stored):
        raise InputError(
            f"The case {case.name} of {records.folder.path} is not in this home's store.",
            "Name its bundle or folder too.",
        )
    whole = PlanRequest(
        cases={**stored, **{case.case_id: case for case in _new_cases(asked.cases, records)}},
        candidates=[
            *(open_candidate(planned, records.folder.blobs) for planned in plan.candidates),
            *_new_candidates(asked.candidates, records),
        ],
        repeats=asked.repeats or plan.repeats,
        retries=plan.retries,
        budget=plan.budget,
        judges=plan.judges,
        witness=plan.witness,
    )
    if (len(whole.candidates), whole.repeats) != (len(plan.candidates), plan.repeats):
        try_each(records.cases.values(), _require_not_retired_since, lambda case: case.name)
    return whole


def _new_cases(cases: Sequence[SealedCase], records: Records) -> list[SealedCase]:
    known, by_name = set(), defaultdict(list)
    for version in records.case_versions():
        known.add(version.case_id)
        by_name[version.name].append(version)

    def require_new(case: SealedCase) -> SealedCase:
        if any(is_version_of(case, version) for version in by_name[case.name]):
            raise InputError(
                f"{records.folder.path} already has another version of the case {case.name}.",
                "If only its oracle changed, first run `ambit-replay judge RESULT --bundle BUNDLE --amend "
                f"REASON`. Otherwise choose the other cases with --case, or {_START_AGAIN}",
            )
        return case

    return try_each(
        (case for case in cases if case.case_id not in known), require_new, lambda case: case.name
    )


def _new_candidates(candidates: Sequence[Candidate], records: Records) -> list[Candidate]:
    planned = {each.name: each.digest for each in records.plan.predicate.candidates}
    for definition in (each.definition for each in candidates):
        if planned.get(definition.name) not in (None, definition.content_digest()):
            raise InputError(
                f"The candidate {definition.name} has changed since it was run in {records.folder.path}.",
                "To add this version too, give it another name in its candidate.toml. To go on with the "
                "stored version, leave out its --candidate.",
            )
    return [each for each in candidates if each.definition.name not in planned]


def _require_not_retired_since(case: CaseRecord) -> None:
    if case.standing != "retired" and any(version.status.retired_at for version in case.versions()):
        raise InputError(
            f"The case {case.name} has been retired, so new runs on it cannot count with the earlier ones.",
            f"Add only cases to this result, or {_START_AGAIN}",
        )


def added_runs(whole: PlanRequest, records: Records) -> int:
    """Count the runs that a plan has beyond a result's."""
    return len(whole.cases) * len(whole.candidates) * whole.repeats - records.plan.predicate.size()


def finished_candidates(whole: PlanRequest, records: Records) -> set[str]:
    """Return the digests of the result's candidates that have nothing left to run."""
    plan = records.plan.predicate
    if (len(whole.cases), whole.repeats) != (len(plan.cases), plan.repeats):
        return set()
    owing = {slot.candidate for slot, supported in records.slots() if supported and is_owed(slot, records)}
    return {each.digest for each in plan.candidates} - owing


def extend_plan(whole: PlanRequest, records: Records, identity: Identity) -> None:
    """Sign the whole plan as an extension of the result's, and bring `records` up to date."""
    folder, earlier = records.folder, records.plan.predicate
    cases = {case_id: case for case_id, case in whole.cases.items() if case_id not in records.cases}
    candidates = whole.candidates[len(earlier.candidates) :]
    tried = {each.plan: each for each in (*(earlier.earlier or ()), *whole.earlier)}
    changes = {
        "signed_at": now(),
        "nonce": new_salt(),
        "cases": (*earlier.cases, *map(whole.planned_case, cases)),
        "candidates": (*earlier.candidates, *(candidate.planned() for candidate in candidates)),
        "repeats": whole.repeats,
        "runners": tuple(dict.fromkeys((*earlier.runners, *whole.runners))),
        "earlier": tuple(tried.values()) or None,
        "extends": records.plan.digest,
    }
    plan = sign(earlier.model_copy(update=changes), identity)
    folder.add("extended", records.plan)
    folder.write("plan", plan)
    file_planned(cases.values(), candidates, plan.predicate, folder)
    records.extended.append(records.plan)
    records.plan = plan
    records.cases.update({case_id: record_of(case) for case_id, case in cases.items()})
    place_in_plans(records)
