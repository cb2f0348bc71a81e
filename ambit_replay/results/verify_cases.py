"""Step 2 of verifying a result: its cases' seals, grants, indexes and notices."""

from collections import defaultdict

from ambit_replay.cases.verify import admit_seal, is_notice_of, pool_notices
from ambit_replay.errors import VerificationError
from ambit_replay.formats.case import CaseContents
from ambit_replay.formats.custody import Grant, Index, Notice, Seal
from ambit_replay.formats.digests import short
from ambit_replay.formats.plan import PlannedCase
from ambit_replay.formats.statement import Predicate
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.trust.attestation import Attestation, of_type
from ambit_replay.trust.verifier import Verifier


def verify_cases(records: Records, verifier: Verifier) -> None:
    """Check the statements on each planned case, and put them in `records.cases`."""
    statements = _CaseStatements(records, verifier)
    for planned in records.plan.predicate.cases:
        records.cases[planned.case_id] = statements.take(planned)
    statements.require_empty()
    if not records.cases.keys() >= {*records.withheld.evidence, *records.withheld.findings}:
        raise VerificationError(f"{records.folder.withheld_path} refers to a case that is not in the plan.")


class _CaseStatements:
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
        seal, withheld = self._seals.pop(planned.seal, None), self._records.withheld
        if seal is None or seal.predicate.case_id != planned.case_id:
            raise self._missing(f"The seal of the case {short(planned.case_id)}", planned.seal)
        summary, grants = seal.predicate, self._grants.pop(planned.case_id, [])
        admit_seal(seal, grants, self._verifier)
        if summary.exposure == "public" and planned.case_id in (*withheld.evidence, *withheld.findings):
            raise VerificationError(f"Part of the public case {summary.label} is withheld, and none may be.")
        contents, piece = None, f"The list of contents of the case {summary.label}"
        if planned.case_id not in withheld.evidence:
            contents = CaseContents.from_bytes(self._folder.blobs.read(summary.contents.digest, piece), piece)
        record = CaseRecord.of(seal, contents)
        record.grants = grants
        record.index = self._index_of(planned, summary)
        record.notices = self._notices_on(planned, seal)
        record.planned_notices = planned.notices or ()
        record.planned_at = self._records.plan.predicate.signed_at
        return record

    def require_empty(self) -> None:
        named = {planned.index for planned in self._records.plan.predicate.cases}
        if self._seals or self._grants or self._notices or self._indexes.keys() - named:
            raise VerificationError(
                f"{self._folder.path / 'cases'} refers to a case that is not in the plan."
            )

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

    def _notices_on(self, planned: PlannedCase, seal: Attestation[Seal]) -> tuple[Attestation[Notice], ...]:
        notices = self._notices.pop(planned.case_id, [])
        piece = f"A notice on the case {seal.predicate.label}"
        for notice in notices:
            if not is_notice_of(notice, seal):
                raise VerificationError(f"{piece} is signed by {notice.signer}, who is not its author.")
            self._verifier.admit(notice, piece, "author")
        for digest in sorted(set(planned.notices or ()) - {notice.digest for notice in notices}):
            raise self._missing(piece, digest)
        if len(pool_notices(seal, notices)) != len(notices):
            raise VerificationError(
                f"{piece} is filed twice, and one copy has been changed.", "Get a fresh copy."
            )
        return tuple(notices)

    def _missing(self, piece: str, digest: str) -> VerificationError:
        return VerificationError(f"{piece} is missing: {self._folder.path_in('cases', digest)}.")
