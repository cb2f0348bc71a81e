"""What a home remembers of each author: the newest index of each bundle, and every notice."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import VerificationError
from ambit_replay.formats.custody import Index, Notice, Seal
from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.store.files import file_lock, read_piece, write_atomically
from ambit_replay.store.trees.archives import EMPTY_TREE
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES, Attestation, P, authenticate
from ambit_replay.trust.roots import Roots


class RollbackError(VerificationError):
    """A bundle is sound, but older than one that this home has seen."""


def file_name_of(text: str) -> str:
    """Return a safe file name for any text.

    A signer may be an address or a URL, which no file can be named after.
    """
    return to_hex(digest_of(text.encode()))


class KnownState:
    """The newest index of each bundle, and every notice, that this home has seen.

    Filed by signer, so that nobody's statement can bear on another's case. Reading it writes nothing.
    """

    def __init__(self, folder: Path, roots: Roots) -> None:
        self.folder = folder
        self._roots = roots

    def check_index(self, index: Attestation[Index], place: object) -> bool:
        """Refuse a rollback or a fork. Gives whether this version is new here."""
        path = self._index_path(index)
        if not path.exists():
            return True
        if read_piece(path, "A remembered index", MAX_ATTESTATION_BYTES) == index.raw:
            return False
        known = self._read(path, Index)
        offered, seen = index.predicate, known.predicate
        # A courier can strip a timestamp, and that must not pass for a fork.
        if offered == seen:
            return False
        if index.digest in seen.history:
            raise RollbackError(
                f"{place} has been rolled back: its index is version {offered.sequence}, and this home has "
                f"seen version {seen.sequence}.",
                "Use the newest copy of the bundle. An older one may hide a retirement or a correction.",
            )
        if offered.history[: seen.sequence] != (*seen.history, known.digest):
            raise VerificationError(
                f"The index of {place} has forked: its version {offered.sequence} and the version "
                f"{seen.sequence} that this home has seen are not of one history.",
                f"Show its author {path}. If they signed both, ask for a bundle sealed to a new folder. If "
                "that file is their version with its timestamp changed on the way, remove it.",
            )
        if not offered.keeps_all_of(seen):
            raise VerificationError(
                f"The index of {place} drops an entry that its version {seen.sequence} had.",
                f"An index may only grow. Show its author {path}.",
            )
        return True

    def remember_index(self, index: Attestation[Index], place: object) -> None:
        if not self.check_index(index, place):
            return
        path = self._index_path(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(path.with_suffix(".lock")):
            if self.check_index(index, place):
                write_atomically(path, index.raw)

    def remember_notices(self, notices: Iterable[Attestation[Notice]]) -> None:
        for notice in notices:
            path = self._notices_path(notice.signer, notice.predicate.case_id) / to_hex(notice.digest)
            if not path.exists():
                write_atomically(path, notice.raw)

    def notices_on(self, seal: Attestation[Seal]) -> list[Attestation[Notice]]:
        return self._read_all(self._notices_path(seal.signer, seal.predicate.case_id))

    def remember_leaks(self, case: SealedCase) -> None:
        """File a leak under what outlasts an edit of the case, which gives it another id."""
        for notice in (each for each in case.notices if each.predicate.public_since):
            for folder in self._leak_paths(case):
                if not (folder / to_hex(notice.digest)).exists():
                    write_atomically(folder / to_hex(notice.digest), notice.raw)

    def leaks_of_kin(self, case: SealedCase) -> list[Attestation[Notice]]:
        """The leaks of cases that were sealed from the same lock, or have the same base and input."""
        return [notice for folder in self._leak_paths(case) for notice in self._read_all(folder)]

    def _leak_paths(self, case: SealedCase) -> Iterator[Path]:
        if case.task is None:
            return
        folder, defined = self.folder / file_name_of(case.seal.signer) / "leaks", case.task.definition
        yield folder / file_name_of(case.task.contents.salt)
        if (defined.base, defined.input) != (EMPTY_TREE, EMPTY_TREE):
            yield folder / file_name_of(defined.base + defined.input)

    def _index_path(self, index: Attestation[Index]) -> Path:
        return self.folder / file_name_of(index.signer) / "indexes" / f"{index.predicate.series}.json"

    def _notices_path(self, signer: str, case_id: str) -> Path:
        return self.folder.joinpath(file_name_of(signer), "notices", to_hex(case_id))

    def _read_all(self, folder: Path) -> list[Attestation[Notice]]:
        names = sorted(os.listdir(folder)) if folder.is_dir() else ()
        return [self._read(folder / name, Notice) for name in names if not name.startswith(".")]

    def _read(self, path: Path, expected: type[P]) -> Attestation[P]:
        piece = f"The remembered {expected.__name__.lower()} {path}"
        return authenticate(
            read_piece(path, piece, MAX_ATTESTATION_BYTES), piece, expected, roots=self._roots
        )
