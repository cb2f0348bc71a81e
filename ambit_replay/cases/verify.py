"""Verifying one sealed case. Only this module makes the `VerifiedCase` that a runner takes."""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.case import CaseContents, CaseDefinition
from ambit_replay.formats.custody import Grant, Index, Notice, Seal, Standing
from ambit_replay.formats.document import Archive, Blob
from ambit_replay.formats.status import Status
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.oci.layout import Descriptor
from ambit_replay.trust.attestation import MEDIA_TYPE as ATTESTATION_TYPE
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.verifier import Verifier

DOCUMENT_TYPE = "application/vnd.ambit-replay.document.v1+json"
TREE_TYPE = "application/vnd.ambit-replay.tree.v1.tar+zstd"
VAULT_TYPE = "application/vnd.ambit-replay.vault.v1.age"
_VERIFIED = object()


@dataclass(frozen=True)
class VerifiedCase:
    """The task alone: all that a runner needs, and no way to the oracle."""

    case_id: str
    definition: CaseDefinition
    contents: CaseContents
    blobs: Blobs
    _proof: object = field(repr=False)
    is_protected: bool = True

    def __post_init__(self) -> None:
        if self._proof is not _VERIFIED:
            raise TypeError("only verification makes a VerifiedCase")

    def archives(self) -> dict[str, Archive]:
        built = enumerate(self.contents.environment.archives(), 1)
        parts = {f"built part {number} of the environment": archive for number, archive in built}
        return {"base state": self.contents.base, "input bundle": self.contents.input, **parts}


@dataclass(frozen=True)
class SealedCase:
    """A verified seal and what came with it. `task` is None, and `has_vault` false, where withheld."""

    seal: Attestation[Seal]
    grants: tuple[Attestation[Grant], ...]
    task: VerifiedCase | None
    has_vault: bool
    blobs: Blobs
    notices: tuple[Attestation[Notice], ...] = ()
    # The index of the bundle that it was just read from.
    index: Attestation[Index] | None = None

    @property
    def case_id(self) -> str:
        return self.seal.predicate.case_id

    @property
    def contents(self) -> CaseContents | None:
        return self.task.contents if self.task else None

    @property
    def name(self) -> str:
        return self.task.contents.name if self.task else self.seal.predicate.label

    @property
    def standing(self) -> Standing:
        """The total that a run planned now would count in."""
        return self.status.standing

    @property
    def status(self) -> Status:
        return status_of(self.seal, self.notices)

    def with_notices(self, notices: Iterable[Attestation[Notice]]) -> "SealedCase":
        pooled = pool_notices(self.seal, self.notices, notices)
        return self if pooled == self.notices else replace(self, notices=pooled)

    def with_grants(self, grants: Iterable[Attestation[Grant]]) -> "SealedCase":
        own = (grant for grant in (*self.grants, *grants) if is_grant_of(grant, self.seal))
        return replace(self, grants=tuple({grant.digest: grant for grant in own}.values()))

    def require_task(self) -> VerifiedCase:
        if self.task is None:
            raise InputError(
                f"The base and input of the case {self.name} are withheld from this copy.",
                "Get the whole bundle from its author, and name it with --bundle.",
            )
        return self.task

    def attestations(self) -> tuple[Attestation[Seal | Grant], ...]:
        return (self.seal, *self.grants)

    def archives(self) -> list[Archive]:
        return list(self.task.archives().values()) if self.task else []

    def layers(self) -> Iterator[Descriptor]:
        """Every blob that belongs to it. Its notices belong to the index."""
        for attestation in self.attestations():
            yield Descriptor.of(Blob(digest=attestation.digest, size=len(attestation.raw)), ATTESTATION_TYPE)
        if self.task:
            yield Descriptor.of(self.seal.predicate.definition, DOCUMENT_TYPE)
            yield Descriptor.of(self.seal.predicate.contents, DOCUMENT_TYPE)
            yield from (Descriptor.of(archive.blob, TREE_TYPE) for archive in self.archives())
        if self.has_vault:
            yield Descriptor.of(self.seal.predicate.vault, VAULT_TYPE)

    def copy_to(self, blobs: Blobs) -> None:
        for attestation in self.attestations():
            blobs.put(attestation.raw)
        piece = f"A part of the case {self.name}"
        for layer in self.layers():
            if layer.media_type not in (ATTESTATION_TYPE, TREE_TYPE):
                blobs.copy_from(self.blobs, layer.blob, piece)
        for archive in self.archives():
            blobs.copy_archive_from(self.blobs, archive, piece)


class CaseReader:
    """Verifies cases whose blobs are in one place. A part that several share is checked once."""

    def __init__(self, blobs: Blobs, verifier: Verifier, *, just_packed: Iterable[Archive] = ()) -> None:
        self._blobs = blobs
        self._verifier = verifier
        self._checked = set(just_packed)

    def read(
        self, seal: Attestation[Seal], grants: Sequence[Attestation[Grant]], *, task: bool, vault: bool
    ) -> SealedCase:
        """Verify a sealed case's parts against its seal.

        `task` and `vault` say which parts this copy claims to have. Each must then be whole.
        """
        summary = seal.predicate
        admit_seal(seal, grants, self._verifier)
        if (summary.exposure == "public" and not vault) or (summary.exposure != "protected" and not task):
            part = "oracle" if task else "task"
            raise VerificationError(f"The {part} of the {summary.exposure} case {summary.label} is missing.")
        verified = self._read_task(summary) if task else None
        if vault:
            name = verified.contents.name if verified else summary.label
            self._blobs.check(summary.vault, f"The sealed oracle of the case {name}")
        return SealedCase(seal, tuple(grants), verified, vault, self._blobs)

    def read_task(self, seal: Attestation[Seal]) -> VerifiedCase:
        """The task alone, for a worker that is sent no more of a case."""
        admit_seal(seal, (), self._verifier)
        return self._read_task(seal.predicate)

    def _read_task(self, summary: Seal) -> VerifiedCase:
        piece = f"The list of contents of the case {summary.label}"
        contents = CaseContents.from_bytes(self._blobs.read(summary.contents.digest, piece), piece)
        piece = f"The definition of the case {contents.name}"
        definition = CaseDefinition.from_bytes(self._blobs.read(summary.case_id, piece), piece)
        _require_agreement(summary, definition, contents)
        is_protected = summary.exposure == "protected"
        case = VerifiedCase(summary.case_id, definition, contents, self._blobs, _VERIFIED, is_protected)
        for part, archive in case.archives().items():
            if archive not in self._checked:
                self._verifier.archives.check(archive, self._blobs, f"The {part} of the case {contents.name}")
                self._checked.add(archive)
        return case


def admit_seal(seal: Attestation[Seal], grants: Sequence[Attestation[Grant]], verifier: Verifier) -> None:
    """Check that a seal's signer is a trusted author, and that its grants are theirs."""
    summary = seal.predicate
    verifier.admit(seal, f"The seal of the case {summary.label}", "author")
    if (summary.exposure == "public") != (summary.key is not None):
        raise VerificationError(
            f"The seal of {summary.label} must carry its key if, and only if, it is public."
        )
    if summary.case_class == "core" and not (summary.check and summary.check.ok):
        raise VerificationError(f"The core case {summary.label} was sealed without a passing check.")
    for grant in grants:
        verifier.require_unrevoked(grant, f"A grant of the case {summary.label}")
        if not is_grant_of(grant, seal):
            raise VerificationError(
                f"The grant by {grant.signer} is not the author's for the key of the case {summary.label}."
            )


def status_of(seal: Attestation[Seal], notices: Iterable[Attestation[Notice]]) -> Status:
    """Return the status that a case's notices give it."""
    return Status(seal.predicate, {notice.digest: notice.predicate for notice in notices})


def pool_notices(
    seal: Attestation[Seal], *groups: Iterable[Attestation[Notice]]
) -> tuple[Attestation[Notice], ...]:
    """Each notice once, if it is this case's author's and about this case.

    Anyone can strip a timestamp, and so give a hold a digest that no release or ruling names.
    """
    own = [each for group in groups for each in group if is_notice_of(each, seal)]
    released = {digest for each in own for digest in each.predicate.releases}
    pooled: dict[bytes, Attestation[Notice]] = {}
    for notice in own:
        signature = _signature_of(notice)
        if signature not in pooled or notice.digest in released:
            pooled[signature] = notice
    return tuple(pooled.values())


def _signature_of(notice: Attestation[Notice]) -> bytes:
    # A keyless statement may spell it in either alphabet, and unpadded.
    return base64.urlsafe_b64decode(json.loads(notice.raw)["dsseEnvelope"]["signatures"][0]["sig"] + "==")


def is_notice_of(notice: Attestation[Notice], seal: Attestation[Seal]) -> bool:
    return (notice.signer, notice.predicate.case_id) == (seal.signer, seal.predicate.case_id)


def is_grant_of(grant: Attestation[Grant], seal: Attestation[Seal]) -> bool:
    granted = (grant.signer, grant.predicate.case_id, grant.predicate.recipient)
    return granted == (seal.signer, seal.predicate.case_id, seal.predicate.recipient)


def _require_agreement(summary: Seal, definition: CaseDefinition, contents: CaseContents) -> None:
    """Check that a case's seal and contents agree with its definition.

    The id covers the definition alone, so all that repeats it elsewhere must say the same.
    """
    pairs = {
        "class": (summary.case_class, definition.case_class),
        "cutoff": (summary.cutoff, definition.cutoff),
        "platform": (summary.platform, definition.platform),
        "kind of oracle": (summary.oracle_kind, definition.oracle.kind),
        "isolation": (summary.isolation, definition.oracle.isolation),
        "required capabilities": (summary.requires, definition.requires),
        "profile": (summary.profile, definition.profile),
        "rule on limits": (summary.on_limit, definition.budget.on_limit),
        "name": (summary.name or contents.name, contents.name),
        "base state": (contents.base.digest, definition.base),
        "input bundle": (contents.input.digest, definition.input),
        "environment": (definition.environment.matches(contents.environment), True),
    }
    for what, (stated, defined) in pairs.items():
        if stated != defined:
            raise VerificationError(
                f"The seal of the case {contents.name} contradicts its id: they differ in the case's {what}."
            )
