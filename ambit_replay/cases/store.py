"""The cases that a home has used, or that a kit carries, by case id."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ambit_replay.cases.bundle import Bundle
from ambit_replay.cases.custody.known_state import KnownState, file_name_of
from ambit_replay.cases.verify import CaseReader, SealedCase, is_grant_of
from ambit_replay.errors import VerificationError
from ambit_replay.formats.case import CaseContents
from ambit_replay.formats.custody import Grant, Seal, alias
from ambit_replay.formats.digests import Digest, from_hex, to_hex
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Document
from ambit_replay.store.blobs import RepackedBlobs
from ambit_replay.store.files import read_piece, remove_tree, write_atomically
from ambit_replay.store.home import Home
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES, Attestation, P, authenticate
from ambit_replay.trust.roots import Roots
from ambit_replay.trust.verifier import Verifier


class StoredCase(Document):
    """The store's record of one sealed case."""

    format: Literal["ambit-replay/stored-case/1"] = "ambit-replay/stored-case/1"
    seal: Digest
    grants: tuple[Digest, ...]
    has_vault: bool


class CaseStore:
    """The folder of sealed cases that a home has used.

    Being here confers no trust: a case is verified afresh whenever it is taken out.

    One case id can have been sealed under several keys, so each is filed under its key too.
    """

    def __init__(self, folder: Path, roots: Roots) -> None:
        self.folder = folder
        self._roots = roots
        self.blobs = RepackedBlobs(folder)
        self.known_state = KnownState(folder / "custody", roots)

    @classmethod
    def of(cls, home: Home, roots: Roots) -> "CaseStore":
        return cls(home.create() / "store", roots)

    @classmethod
    def to_read(cls, home: Home, roots: Roots) -> "CaseStore":
        """Open the store without creating a home."""
        return cls(home.path / "store", roots)

    def follow(self, bundle: Bundle, place: object) -> None:
        """Take in what a bundle says of its cases, and refuse it if it is a rollback or a fork."""
        self.known_state.remember_notices(bundle.notices)
        self.known_state.remember_index(bundle.index, place)
        for case in bundle.cases:
            self.known_state.remember_leaks(case)

    def up_to_date(self, case: SealedCase) -> SealedCase:
        """The case with every notice on it that is known here."""
        return case.with_notices(self.known_state.notices_on(case.seal))

    def add(self, case: SealedCase) -> None:
        self.known_state.remember_notices(case.notices)
        if case.task is None:
            return
        summary = case.seal.predicate
        name = f"{summary.recipient}-{file_name_of(case.seal.signer)}.json"
        path = self.folder / "cases" / to_hex(case.case_id) / name
        try:
            earlier = self._record(path) if path.exists() else None
            kept = [self._statement(digest, Grant) for digest in earlier.grants] if earlier else []
        except VerificationError:
            earlier, kept = None, []
        case.copy_to(self.blobs)
        grants = [grant.digest for grant in (*kept, *case.grants) if is_grant_of(grant, case.seal)]
        record = StoredCase(
            seal=case.seal.digest,
            grants=tuple(dict.fromkeys(grants)),
            has_vault=case.has_vault or self.blobs.has(summary.vault.digest),
        )
        if record != earlier:
            write_atomically(path, record.to_bytes())

    def find(self, case_id: str, reader: CaseReader, author: str) -> list[SealedCase]:
        """That author's seals of a case id."""
        folder = self.folder / "cases" / to_hex(case_id)
        return [
            self._read(path, reader) for path in sorted(folder.glob(f"age1*-{file_name_of(author)}.json"))
        ]

    def every_case(self, reader: CaseReader) -> Iterator[SealedCase]:
        for path in sorted(self.folder.glob("cases/*/age1*.json")):
            try:
                yield self._read(path, reader)
            except VerificationError as error:
                raise VerificationError(
                    f"A stored case is damaged. {error.message}",
                    f"Use its bundle again, or run `store clean --forget {from_hex(path.parent.name)}`.",
                ) from None

    def forget(self, case_id: str) -> None:
        """Remove a case from the store.

        Its blobs are left to be freed. What is known of its custody stays.
        """
        remove_tree(self.folder / "cases" / to_hex(case_id))

    def names(self) -> dict[str, str]:
        """The name of each stored case id, or its alias if it is damaged. Nothing else is verified."""
        names = {}
        for path in sorted(self.folder.glob("cases/*/age1*.json")):
            case_id, piece = from_hex(path.parent.name), "A stored case's list of contents"
            try:
                contents = self._statement(self._record(path).seal, Seal).predicate.contents
                names[case_id] = CaseContents.from_bytes(self.blobs.read(contents.digest, piece), piece).name
            except VerificationError:
                names[case_id] = alias(case_id)
        return names

    def _read(self, path: Path, reader: CaseReader) -> SealedCase:
        record = self._record(path)
        seal = self._statement(record.seal, Seal)
        filed_as = (path.parent.name, path.stem.partition("-")[2])
        if (to_hex(seal.predicate.case_id), file_name_of(seal.signer)) != filed_as:
            raise VerificationError(f"{path} leads to another case than the one that it is filed under.")
        grants = [self._statement(digest, Grant) for digest in record.grants]
        return self.up_to_date(reader.read(seal, grants, task=True, vault=record.has_vault))

    def reader(self, verifier: Verifier) -> CaseReader:
        return CaseReader(self.blobs, verifier)

    def _record(self, path: Path) -> StoredCase:
        return StoredCase.from_bytes(
            read_piece(path, "A stored case's record", MAX_DOCUMENT_BYTES), str(path)
        )

    def _statement(self, digest: str, expected: type[P]) -> Attestation[P]:
        piece = f"A stored case's {expected.__name__.lower()}"
        return authenticate(
            self.blobs.read(digest, piece, MAX_ATTESTATION_BYTES), piece, expected, roots=self._roots
        )
