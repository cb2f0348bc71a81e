"""Signing a plan into a result's folder, or finding the same plan there to resume."""

import contextlib
import fnmatch
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar, get_args

from ambit_replay.cases.candidates import Candidate
from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import InputError, try_each
from ambit_replay.formats.budget import BudgetOverrides
from ambit_replay.formats.case import CaseClass
from ambit_replay.formats.digests import new_salt
from ambit_replay.formats.document import now
from ambit_replay.formats.plan import MAX_PLANNED_RUNS, EarlierPlan, Plan, PlannedCase, Slot, lineage_of
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.results.verify import verify_records
from ambit_replay.results.verify_cases import place_in_plans
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import unknown_name
from ambit_replay.store.files import locked_folder, require_vacant
from ambit_replay.trust.attestation import Attestation, sign
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.verifier import Verifier

T = TypeVar("T")
_MAX_SUGGESTED = 30


@dataclass(frozen=True)
class PlanRequest:
    """What is to be run. The fields are those of `Plan`.

    `cases` are by planned id, which is not a case's own id once its oracle has been amended.
    """

    cases: Mapping[str, SealedCase]
    candidates: Sequence[Candidate]
    repeats: int = 1
    retries: int = 1
    budget: BudgetOverrides = field(default_factory=dict)
    runners: Sequence[str] = ()
    judges: Sequence[str] = ()
    witness: str | None = None
    replays: str | None = None
    only: Sequence[Slot] | None = None
    earlier: Sequence[EarlierPlan] = ()
    # For a replay: the records of the result, from which it takes each amended case.
    recorded: Records | None = None

    def __post_init__(self) -> None:
        names = [candidate.definition.name for candidate in self.candidates]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"Two candidates are named {repeated}.", "Rename one in its candidate.toml.")
        if not names or self.repeats < 1 or not 0 <= self.retries <= 100:
            raise InputError("A plan needs a candidate, at least 1 repeat, and from 0 to 100 retries.")
        if len(self.cases) * len(names) * self.repeats > MAX_PLANNED_RUNS:
            raise InputError(f"The plan has more than {MAX_PLANNED_RUNS} runs.", "Split it.")

    def to_plan(self) -> Plan:
        return Plan(
            signed_at=now(),
            nonce=new_salt(),
            cases=tuple(map(self.planned_case, self.cases)),
            candidates=tuple(candidate.planned() for candidate in self.candidates),
            repeats=self.repeats,
            retries=self.retries,
            budget=dict(self.budget),
            runners=tuple(self.runners),
            judges=tuple(self.judges),
            witness=self.witness,
            replays=self.replays,
            only=None if self.only is None else tuple(self.only),
            earlier=tuple(self.earlier) or None,
        )

    def planned_case(self, case_id: str) -> PlannedCase:
        case = self.cases[case_id]
        first = (
            self.recorded.cases[case_id].versions()[0] if self.recorded and case.case_id != case_id else case
        )
        return PlannedCase(
            case_id=case_id,
            seal=first.seal.digest,
            index=case.index.digest if case.index else None,
            notices=tuple(notice.digest for notice in first.notices) or None,
            lineage=lineage_of(first.contents) if self.witness and first.contents else None,
        )


@contextlib.contextmanager
def claimed_folder(path: Path) -> Iterator[ResultFolder]:
    """A result's folder that only this command may write to. If nothing gets written, none is left."""
    if not ResultFolder.is_at(path):
        require_vacant(path, "a result")
    created = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    with locked_folder(path):
        try:
            yield ResultFolder(path)
        finally:
            if created and not any(path.iterdir()):
                path.rmdir()


def begin_plan(
    plan_request: PlanRequest, folder: ResultFolder, identity: Identity, verifier: Verifier
) -> Records:
    """Sign a new plan or resume the same one, and return its records. The caller holds the folder's lock."""
    wanted = plan_request.to_plan()
    if ResultFolder.is_at(folder.path):
        plan = folder.read("plan", Plan, verifier.roots)
        if difference := _difference(plan, wanted, identity):
            can_extend = difference in ("its cases", "its candidates", "its repeats") and not wanted.replays
            raise InputError(
                f"{folder.path} holds the result of another plan, which differs in {difference}.",
                f"{'Give --extend to add to it, or name' if can_extend else 'Name'} a new folder with -o. "
                "Nothing was changed.",
            )
        _file_request(plan_request, plan.predicate, folder)
        return verify_records(folder, verifier, may_be_replay=plan_request.replays is not None)
    # The plan goes first: it is what lets a folder left by a killed command be resumed.
    plan = sign(wanted, identity)
    folder.write("plan", plan)
    _file_request(plan_request, plan.predicate, folder)
    if plan_request.recorded and plan_request.recorded.amendments():
        return verify_records(folder, verifier, may_be_replay=True)
    records = Records(folder, plan, {key: record_of(case) for key, case in plan_request.cases.items()})
    place_in_plans(records)
    return records


def _file_request(plan_request: PlanRequest, plan: Plan, folder: ResultFolder) -> None:
    file_planned(plan_request.cases.values(), plan_request.candidates, plan, folder)
    if recorded := plan_request.recorded:
        for case in (each for each in recorded.cases.values() if each.amendment):
            for version in case.versions():
                file_version(version, recorded.folder.blobs, folder)


def file_planned(
    cases: Iterable[SealedCase], candidates: Iterable[Candidate], plan: Plan, folder: ResultFolder
) -> None:
    """Put in a result's folder what its plan names of these cases and candidates."""
    digests, entries = {each.digest for each in plan.candidates}, {each.case_id: each for each in plan.cases}
    for candidate in (each for each in candidates if each.definition.content_digest() in digests):
        candidate.copy_to(folder.blobs)
    indexes = {}
    for case in (each for each in cases if each.case_id in entries):
        planned = entries[case.case_id]
        if planned.seal == case.seal.digest:
            for signed in (
                case.seal,
                *(each for each in case.notices if each.digest in (planned.notices or ())),
            ):
                folder.add("cases", signed)
            folder.blobs.copy_from(case.blobs, case.seal.predicate.contents, f"The case {case.name}")
        if case.index and planned.index == case.index.digest:
            indexes[planned.index] = case.index
    for index in indexes.values():
        folder.add("cases", index)


def file_version(version: CaseRecord, source: Blobs, folder: ResultFolder) -> None:
    """Put one version of an amended case in a result's folder, with the definition that verifiers compare."""
    for blob in (version.seal.predicate.definition, version.seal.predicate.contents):
        folder.blobs.copy_from(source, blob, f"The case {version.name}")
    if version.amendment:
        folder.blobs.put(version.seal.raw)
        folder.add("amendments", version.amendment)
    else:
        folder.add("cases", version.seal)
    for notice in version.notices:
        folder.add("cases", notice)


def record_of(case: SealedCase) -> CaseRecord:
    """Make the record of a case that has just been planned."""
    record = CaseRecord.of(case.seal, case.require_task().contents)
    record.index, record.notices = case.index, case.notices
    record.planned_notices = tuple(notice.digest for notice in case.notices)
    return record


def _difference(stored: Attestation[Plan], wanted: Plan, identity: Identity) -> str | None:
    if stored.signer != identity.signer:
        return "who signed it"
    aspects: dict[str, Callable[[Plan], object]] = {
        "its cases": lambda plan: {case.case_id for case in plan.cases},
        "its candidates": lambda plan: {candidate.digest for candidate in plan.candidates},
        "its repeats": lambda plan: plan.repeats,
        "its retries": lambda plan: plan.retries,
        "its budget": lambda plan: plan.budget,
        "its judges": lambda plan: plan.judges,
        "its witness": lambda plan: plan.witness,
        "what it replays": lambda plan: (plan.replays, plan.only),
    }
    return next(
        (name for name, aspect in aspects.items() if aspect(stored.predicate) != aspect(wanted)), None
    )


class Labels(NamedTuple):
    """What a case can be selected by: its name, tags and class."""

    name: str
    tags: Sequence[str]
    case_class: str


@dataclass(frozen=True)
class Selection:
    """The filters that choose a plan's cases.

    A case must match one of each kind that is given. Names and tags may have shell wildcards.
    """

    names: Sequence[str] = ()
    tags: Sequence[str] = ()
    case_class: str | None = None

    def check(self, available: Sequence[Labels]) -> None:
        """Raise `InputError` if a pattern matches nothing, since a typo would silently shrink the plan."""
        if self.case_class not in (None, *get_args(CaseClass)):
            raise InputError(
                f"There is an {unknown_name('class', str(self.case_class), get_args(CaseClass))}"
            )
        _require_matches("case", self.names, {each.name for each in available})
        _require_matches("tag", self.tags, {tag for each in available for tag in each.tags})
        if not any(map(self.includes, available)):
            raise InputError("No case matches all of the filters.", "Loosen --case, --tag or --class.")

    def includes(self, labels: Labels) -> bool:
        return (
            (not self.names or _any_match(self.names, [labels.name]))
            and (not self.tags or _any_match(self.tags, labels.tags))
            and self.case_class in (None, labels.case_class)
        )

    def among(self, cases: Iterable[T], labels_of: Callable[[T], Labels]) -> list[T]:
        return [case for case in cases if self.includes(labels_of(case))]


def _any_match(patterns: Iterable[str], words: Iterable[str]) -> bool:
    return any(
        word == pattern or fnmatch.fnmatchcase(word, pattern) for word in words for pattern in patterns
    )


def _require_matches(kind: str, patterns: Sequence[str], known: set[str]) -> None:
    def require(pattern: str) -> None:
        if _any_match([pattern], known):
            return
        if not known:
            raise InputError(f"No case has any {kind}, so none has `{pattern}`.")
        problem = unknown_name(kind, pattern, sorted(known))
        brief = len(known) <= _MAX_SUGGESTED or "Did you mean" in problem
        raise InputError(f"There is an {problem}" if brief else f"No {kind} matches `{pattern}`.")

    try_each(patterns, require)
