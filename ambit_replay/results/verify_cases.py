"""Step 2 of verifying a result: its cases' seals, grants, indexes, notices and amendments."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ambit_replay.cases.verify import admit_seal, is_notice_of, pool_notices
from ambit_replay.errors import VerificationError
from ambit_replay.formats.case import CaseContents, CaseDefinition
from ambit_replay.formats.custody import Amendment, Grant, Index, Notice, Seal
from ambit_replay.formats.digests import short
from ambit_replay.formats.plan import Plan, PlannedCase, lineage_of
from ambit_replay.formats.statement import Predicate
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES, Attestation, authenticate, of_type
from ambit_replay.trust.verifier import Verifier


def verify_cases(records: Records, verifier: Verifier) -> None:
    """Check the statements on each planned case, and put them in `records.cases`."""
    statements = _CaseStatements(records, verifier)
    for planned in records.plan.predicate.cases:
        records.cases[planned.case_id] = statements.take(planned)
    place_in_plans(records)
    _verify_amendments(records, statements, verifier)
    statements.require_empty()
    if not records.cases.keys() >= {*records.withheld.evidence, *records.withheld.findings}:
        raise VerificationError(f"{records.folder.withheld_path} refers to a case that is not in the plan.")


def place_in_plans(records: Records) -> None:
    """Note in each case's record which plan added it, and when runs on it were last planned."""
    cases = list(records.cases.values())
    for number, (plan, known, adds_to_all) in enumerate(
        _additions([each.predicate for each in records.plans])
    ):
        for case in cases[known : len(plan.cases)]:
            case.added_by = number
        for case in cases[0 if adds_to_all else known : len(plan.cases)]:
            case.planned_at = plan.signed_at


def _additions(plans: Sequence[Plan]) -> Iterator[tuple[Plan, int, bool]]:
    """Give each plan, how many of its cases were planned before, and whether it adds runs on those too."""
    yield plans[0], 0, False
    for earlier, plan in pairwise(plans):
        yield (
            plan,
            len(earlier.cases),
            (plan.candidates, plan.repeats) != (earlier.candidates, earlier.repeats),
        )


def _verify_amendments(records: Records, statements: "_CaseStatements", verifier: Verifier) -> None:
    """Apply each case's amendments in order, so that `records.cases` has its newest version."""
    successors: dict[tuple[str, str | None], tuple[str, Attestation[Amendment]]] = {}
    for piece, amendment in records.folder.read_all(
        "amendments", "amendment", Amendment, roots=verifier.roots
    ):
        verifier.admit(amendment, piece, "author")
        said = amendment.predicate
        # A replay holds the amendments of the result that it replays, and step 10 compares the two.
        is_ours = records.plan.predicate.replays or any(said.plan == plan.digest for plan in records.plans)
        if not is_ours or said.case_id not in records.cases:
            raise VerificationError(f"{piece} is about another result.")
        if successors.setdefault((said.case_id, said.supersedes), (piece, amendment))[1] is not amendment:
            raise VerificationError(f"{piece} and another amendment both correct one version of a case.")
    known = set(records.cases)
    for case_id, case in records.cases.items():
        while following := successors.pop((case_id, case.amendment_digest), None):
            piece, amendment = following
            corrected = statements.take_corrected(amendment.predicate)
            if corrected.case_id in known:
                raise VerificationError(f"{piece} gives a version of a case that the result already has.")
            if not amendment.signer == corrected.seal.signer == case.seal.signer:
                raise VerificationError(f"{piece} is not by the author of the case {case.name}.")
            if changes := _changes(case, corrected, records):
                raise VerificationError(f"{piece} changes more than the oracle: {', '.join(changes)}.")
            known.add(corrected.case_id)
            case = records.cases[case_id] = case.amended(amendment, corrected)
    for _, superseded in successors:
        path = records.folder.path_in("amendments", superseded or "")
        raise VerificationError(f"An amendment supersedes one that is missing: {path}.")


def _changes(case: CaseRecord, corrected: CaseRecord, records: Records) -> list[str]:
    """Name what differs besides the oracle. Where the definitions are withheld, only the seals can tell."""
    changes = corrected.seal.predicate.changes_from(case.seal.predicate)
    if changes or case.contents is None:
        return changes
    piece = f"The definition of the amended case {case.name}"
    before, after = (
        CaseDefinition.from_bytes(records.folder.blobs.read(each.case_id, piece), piece)
        for each in (case, corrected)
    )
    return after.changes_from(before)


class _CaseStatements:
    """The statements in a result's `cases` folder. Each must be taken by some case."""

    def __init__(self, records: Records, verifier: Verifier) -> None:
        self._records = records
        self._folder = folder = records.folder
        self._verifier = verifier
        found: list[Attestation[Predicate]]
        found = [
            each
            for _, each in folder.read_all(
                "cases", "seal or grant", Seal, Grant, Index, Notice, roots=verifier.roots
            )
        ]
        self._seals = {seal.digest: seal for seal in of_type(found, Seal)}
        self._indexes = {index.digest: index for index in of_type(found, Index)}
        self._grants: dict[str, list[Attestation[Grant]]] = defaultdict(list)
        for grant in of_type(found, Grant):
            self._grants[grant.predicate.case_id].append(grant)
        self._notices: dict[str, list[Attestation[Notice]]] = defaultdict(list)
        for notice in of_type(found, Notice):
            self._notices[notice.predicate.case_id].append(notice)
        self._listed_seals: set[tuple[str, str]] = set()
        self._listed_notices: dict[tuple[str, str], set[str]] = defaultdict(set)
        for digest, index in self._indexes.items():
            verifier.admit(index, f"The index {folder.path_in('cases', digest)}", "author")
            self._listed_seals.update((digest, entry.seal) for entry in index.predicate.cases)
            for entry in index.predicate.notices:
                self._listed_notices[digest, entry.case_id].add(entry.notice)

    def take(self, planned: PlannedCase) -> CaseRecord:
        seal = self._seals.pop(planned.seal, None)
        if seal is None or seal.predicate.case_id != planned.case_id:
            raise self._missing(f"The seal of the case {short(planned.case_id)}", planned.seal)
        record = self._record_of(seal, planned.case_id)
        if record.contents and planned.lineage not in (None, lineage_of(record.contents)):
            raise VerificationError(f"The plan gave its witness a false lineage for the case {record.name}.")
        record.index = self._index_of(planned, seal.predicate)
        record.planned_notices = planned.notices or ()
        record.notices = self._notices_on(seal, record.planned_notices)
        return record

    def take_corrected(self, amendment: Amendment) -> CaseRecord:
        piece = f"The corrected seal of the case {short(amendment.case_id)}"
        raw = self._folder.blobs.read(amendment.seal.digest, piece, MAX_ATTESTATION_BYTES)
        seal = authenticate(raw, piece, Seal, roots=self._verifier.roots)
        record = self._record_of(seal, amendment.case_id)
        record.notices = self._notices_on(seal, ())
        return record

    def require_empty(self) -> None:
        named = {planned.index for planned in self._records.plan.predicate.cases}
        if self._seals or self._grants or self._notices or self._indexes.keys() - named:
            raise VerificationError(
                f"{self._folder.path / 'cases'} refers to a case that is not in the plan."
            )

    def _record_of(self, seal: Attestation[Seal], planned_id: str) -> CaseRecord:
        summary, withheld = seal.predicate, self._records.withheld
        grants = self._grants.pop(summary.case_id, [])
        admit_seal(seal, grants, self._verifier)
        if summary.exposure == "public" and planned_id in (*withheld.evidence, *withheld.findings):
            raise VerificationError(f"Part of the public case {summary.label} is withheld, and none may be.")
        contents, piece = None, f"The list of contents of the case {summary.label}"
        if planned_id not in withheld.evidence:
            contents = CaseContents.from_bytes(self._folder.blobs.read(summary.contents.digest, piece), piece)
        record = CaseRecord.of(seal, contents)
        record.grants = grants
        return record

    def _index_of(self, planned: PlannedCase, summary: Seal) -> Attestation[Index] | None:
        if planned.index is None:
            return None
        if planned.index not in self._indexes:
            raise self._missing(f"The index that lists the case {summary.label}", planned.index)
        if (planned.index, planned.seal) not in self._listed_seals:
            raise VerificationError(f"The index that the plan names does not list the case {summary.label}.")
        if not self._listed_notices[planned.index, planned.case_id].issubset(planned.notices or ()):
            raise VerificationError(
                f"The plan leaves out a notice on the case {summary.label} that its index lists."
            )
        return self._indexes[planned.index]

    def _notices_on(self, seal: Attestation[Seal], planned: Sequence[str]) -> tuple[Attestation[Notice], ...]:
        notices = self._notices.pop(seal.predicate.case_id, [])
        piece = f"A notice on the case {seal.predicate.label}"
        for notice in notices:
            if not is_notice_of(notice, seal):
                raise VerificationError(f"{piece} is signed by {notice.signer}, who is not its author.")
            self._verifier.admit(notice, piece, "author")
        for digest in sorted(set(planned) - {notice.digest for notice in notices}):
            raise self._missing(piece, digest)
        if len(pool_notices(seal, notices)) != len(notices):
            raise VerificationError(
                f"{piece} is filed twice, and one copy has been changed.", "Get a fresh copy."
            )
        return tuple(notices)

    def _missing(self, piece: str, digest: str) -> VerificationError:
        return VerificationError(f"{piece} is missing: {self._folder.path_in('cases', digest)}.")
