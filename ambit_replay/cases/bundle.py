"""Bundles: a suite of sealed cases and its signed index, in one OCI image layout."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.cases.sealed import CaseReader, SealedCase
from ambit_replay.errors import VerificationError
from ambit_replay.formats.custody import Grant, Index, IndexEntry, Seal
from ambit_replay.formats.digests import short
from ambit_replay.formats.document import Blob, now
from ambit_replay.formats.statement import Predicate
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.layout import Descriptor, read_layout, remove_unlisted_blobs, write_layout
from ambit_replay.trust.attestation import (
    MAX_ATTESTATION_BYTES,
    MEDIA_TYPE,
    Attestation,
    authenticate,
    of_type,
    sign,
)
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.verifier import Verifier

ARTIFACT_TYPE = "application/vnd.ambit-replay.bundle.v1"
TAG = "bundle"


@dataclass(frozen=True)
class Bundle:
    index: Attestation[Index]
    cases: tuple[SealedCase, ...]

    def layers(self) -> Iterator[Descriptor]:
        yield Descriptor.of(Blob(digest=self.index.digest, size=len(self.index.raw)), MEDIA_TYPE)
        for case in self.cases:
            yield from case.layers()


def open_bundle(folder: Path, verifier: Verifier) -> Bundle:
    """Verify a bundle: the layout, then the index, then each case, then that nothing else is listed."""
    blobs, layers = Blobs(folder), read_layout(folder, ARTIFACT_TYPE)
    listed = {layer.digest for layer in layers}
    statements = [_read_statement(blobs, layer) for layer in layers if layer.media_type == MEDIA_TYPE]
    indexes = of_type(statements, Index)
    if len(indexes) != 1:
        raise VerificationError(f"The bundle {folder} has {len(indexes)} signed indexes, where one belongs.")
    verifier.admit(indexes[0], f"The index of the bundle {folder}", "author")

    seals = {seal.digest: seal for seal in of_type(statements, Seal)}
    grants = defaultdict(list)
    for grant in of_type(statements, Grant):
        grants[grant.predicate.case_id].append(grant)
    reader, cases = CaseReader(blobs, verifier), []
    for entry in indexes[0].predicate.cases:
        seal = seals.pop(entry.seal, None)
        if seal is None or seal.predicate.case_id != entry.case_id:
            raise VerificationError(f"The seal of the case {short(entry.case_id)} is missing from {folder}.")
        task, vault = entry.case_id in listed, seal.predicate.vault.digest in listed
        cases.append(reader.read(seal, grants[entry.case_id], task=task, vault=vault))

    bundle = Bundle(indexes[0], tuple(cases))
    if odd := set(map(_identity, layers)) ^ set(map(_identity, bundle.layers())):
        raise VerificationError(
            f"The manifest of {folder} disagrees with its signed index about the blob {min(odd)[0]}."
        )
    return bundle


def write_bundle(
    folder: Path, cases: Sequence[SealedCase], author: Identity, previous: Bundle | None
) -> Bundle:
    entries = tuple(IndexEntry(case_id=case.case_id, seal=case.seal.digest) for case in cases)
    if previous and previous.index.predicate.cases == entries:
        index = previous.index
    else:
        sequence = previous.index.predicate.sequence + 1 if previous else 1
        earlier = previous.index.digest if previous else None
        index = sign(Index(signed_at=now(), sequence=sequence, previous=earlier, cases=entries), author)
    blobs, bundle = Blobs(folder), Bundle(index, tuple(cases))
    blobs.put(index.raw)
    for case in cases:
        case.copy_to(blobs)
    write_layout(folder, ARTIFACT_TYPE, TAG, bundle.layers())
    remove_unlisted_blobs(folder)
    return bundle


def _read_statement(blobs: Blobs, layer: Descriptor) -> Attestation[Predicate]:
    piece = f"The signed statement {short(layer.digest)} of the bundle"
    return authenticate(blobs.read(layer.digest, piece, MAX_ATTESTATION_BYTES), piece, Seal, Grant, Index)


def _identity(layer: Descriptor) -> tuple[str, int, str]:
    return layer.digest, layer.size, layer.media_type
