"""Bundles: a suite of sealed cases and its signed index, in one OCI image layout."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ambit_replay.cases.verify import CaseReader, SealedCase, pool_notices
from ambit_replay.errors import VerificationError
from ambit_replay.formats.custody import Grant, Index, IndexEntry, Notice, NoticeEntry, Seal
from ambit_replay.formats.digests import new_salt, short
from ambit_replay.formats.document import Blob, now
from ambit_replay.formats.statement import Predicate
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.oci.layout import Descriptor, read_layout, remove_unlisted_blobs, write_layout
from ambit_replay.trust.attestation import (
    MAX_ATTESTATION_BYTES,
    MEDIA_TYPE,
    Attestation,
    authenticate,
    of_type,
    sign,
)
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.roots import Roots
from ambit_replay.trust.verifier import Verifier

ARTIFACT_TYPE = "application/vnd.ambit-replay.bundle.v1"
TAG = "bundle"


@dataclass(frozen=True)
class Bundle:
    """A verified bundle: its signed index and its cases."""

    index: Attestation[Index]
    cases: tuple[SealedCase, ...]
    # On its cases, and on those that they superseded.
    notices: tuple[Attestation[Notice], ...] = ()
    # The superseded versions that `grant` has put back, so that results on them can still be rechecked.
    earlier: tuple[SealedCase, ...] = ()

    def layers(self) -> Iterator[Descriptor]:
        """Yield the blobs that the bundle's manifest lists.

        The index comes first, so that a manifest alone says which version it holds.
        """
        for signed in (self.index, *self.notices):
            yield Descriptor.of(Blob(digest=signed.digest, size=len(signed.raw)), MEDIA_TYPE)
        for case in (*self.cases, *self.earlier):
            yield from case.layers()


def open_bundle(folder: Path, verifier: Verifier) -> Bundle:
    """Verify a bundle: the layout, then the index, then each case, then that nothing else is listed."""
    blobs, layers = Blobs(folder), read_layout(folder, ARTIFACT_TYPE)
    listed = {layer.digest for layer in layers}
    statements = [
        _read_statement(blobs, layer, verifier.roots) for layer in layers if layer.media_type == MEDIA_TYPE
    ]
    if verifier.policy.revocations:
        verifier.learn_dates(statements)
    indexes = of_type(statements, Index)
    if len(indexes) != 1:
        raise VerificationError(
            f"The bundle {folder} has {len(indexes)} signed indexes, but must have exactly one."
        )
    verifier.admit(indexes[0], f"The index of the bundle {folder}", "author")

    seals = {seal.digest: seal for seal in of_type(statements, Seal)}
    grants = defaultdict(list)
    for grant in of_type(statements, Grant):
        grants[grant.predicate.case_id].append(grant)
    notices = _listed_notices(indexes[0], of_type(statements, Notice), verifier)
    reader, index = CaseReader(blobs, verifier), indexes[0].predicate

    def read(entry: IndexEntry) -> SealedCase:
        seal = seals.pop(entry.seal, None)
        if seal is None or seal.predicate.case_id != entry.case_id:
            raise VerificationError(f"The seal of the case {short(entry.case_id)} is missing from {folder}.")
        task, vault = entry.case_id in listed, seal.predicate.vault.digest in listed
        return reader.read(seal, grants[entry.case_id], task=task, vault=vault)

    cases = [read(entry) for entry in index.cases]
    earlier = [read(entry) for entry in index.superseded if entry.seal in seals]
    bundle = _assemble(indexes[0], cases, notices, earlier)
    if odd := set(map(_identity, layers)) ^ set(map(_identity, bundle.layers())):
        raise VerificationError(
            f"The manifest of {folder} disagrees with its signed index about the blob {min(odd)[0]}."
        )
    return bundle


def write_bundle(
    folder: Path,
    cases: Sequence[SealedCase],
    author: Identity,
    previous: Bundle | None,
    notices: Sequence[Attestation[Notice]] = (),
    earlier: Sequence[SealedCase] = (),
) -> Bundle:
    """Append to the index whatever is new: cases, their notices, and `notices`.

    Those of `earlier` that the index lists as superseded join any that the bundle already holds.
    """
    groups = (previous.notices if previous else (), *(case.notices for case in cases), notices)
    pooled = tuple({notice.digest: notice for group in groups for notice in group}.values())
    index = _next_index(cases, pooled, author, previous.index if previous else None)
    superseded = {entry.seal for entry in index.predicate.superseded}
    versions = (*(previous.earlier if previous else ()), *earlier)
    kept = {case.case_id: case for case in versions if case.seal.digest in superseded}
    for case in cases:
        kept.pop(case.case_id, None)
    blobs, bundle = Blobs(folder), _assemble(index, cases, pooled, list(kept.values()))
    for signed in (index, *pooled):
        blobs.put(signed.raw)
    for case in (*cases, *bundle.earlier):
        case.copy_to(blobs)
    write_layout(folder, ARTIFACT_TYPE, TAG, bundle.layers())
    remove_unlisted_blobs(folder)
    return bundle


def _next_index(
    cases: Sequence[SealedCase],
    notices: Sequence[Attestation[Notice]],
    author: Identity,
    previous: Attestation[Index] | None,
) -> Attestation[Index]:
    entries = tuple(IndexEntry(case_id=case.case_id, seal=case.seal.digest) for case in cases)
    listed = tuple(NoticeEntry(case_id=each.predicate.case_id, notice=each.digest) for each in notices)
    if previous is None:
        return sign(Index(signed_at=now(), series=new_salt(), cases=entries, notices=listed), author)
    earlier, present = previous.predicate, set(entries)
    if (earlier.cases, earlier.notices) == (entries, listed):
        return previous
    following = Index(
        signed_at=now(),
        series=earlier.series,
        history=(*earlier.history, previous.digest),
        cases=entries,
        superseded=(*earlier.superseded, *(entry for entry in earlier.cases if entry not in present)),
        notices=listed,
    )
    return sign(following, author)


def _listed_notices(
    index: Attestation[Index], found: Sequence[Attestation[Notice]], verifier: Verifier
) -> list[Attestation[Notice]]:
    by_digest, notices = {notice.digest: notice for notice in found}, []
    for entry in index.predicate.notices:
        notice, piece = by_digest.get(entry.notice), f"A notice on the case {short(entry.case_id)}"
        if notice is None or (notice.signer, notice.predicate.case_id) != (index.signer, entry.case_id):
            raise VerificationError(f"{piece} that the index lists is missing, or is not its author's.")
        verifier.admit(notice, piece, "author")
        notices.append(notice)
    return notices


def _assemble(
    index: Attestation[Index],
    cases: Sequence[SealedCase],
    notices: Sequence[Attestation[Notice]],
    earlier: Sequence[SealedCase],
) -> Bundle:
    by_case = defaultdict(list)
    for notice in notices:
        by_case[notice.predicate.case_id].append(notice)

    def placed(case: SealedCase) -> SealedCase:
        return replace(case, index=index, notices=pool_notices(case.seal, by_case[case.case_id]))

    return Bundle(index, tuple(map(placed, cases)), tuple(notices), tuple(map(placed, earlier)))


def _read_statement(blobs: Blobs, layer: Descriptor, roots: Roots) -> Attestation[Predicate]:
    piece = f"The signed statement {short(layer.digest)} of the bundle"
    raw = blobs.read(layer.digest, piece, MAX_ATTESTATION_BYTES)
    return authenticate(raw, piece, Seal, Grant, Index, Notice, roots=roots)


def _identity(layer: Descriptor) -> tuple[str, int, str]:
    return layer.digest, layer.size, layer.media_type
