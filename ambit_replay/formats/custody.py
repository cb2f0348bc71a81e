"""What a case's author signs: its seal, grants of its key, and the index of a bundle."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, StringConstraints

from ambit_replay.formats.case import CaseClass, Exposure, Isolation, Profile
from ambit_replay.formats.digests import Digest, to_hex
from ambit_replay.formats.document import Blob, Count, Document, Name, Timestamp
from ambit_replay.formats.environment import Platform
from ambit_replay.formats.statement import Predicate, predicate_type

Standing = Literal["core", "hidden-oracle", "retired", "synthetic"]
AgeRecipient = Annotated[str, StringConstraints(pattern=r"^age1[0-9a-z]{58}$")]


def alias(case_id: str) -> str:
    """What public text calls a protected case, whose name could identify its event."""
    return f"A-{to_hex(case_id)[:8]}"


class CheckSummary(Document):
    ok: bool
    repeats: Count
    checked: Timestamp


class Seal(Predicate):
    """A case's public summary. `definition` and `contents` are salted documents."""

    type_uri: ClassVar[str] = predicate_type("seal")

    # The document whose digest is the case id.
    definition: Blob
    case_class: CaseClass = Field(alias="class")
    exposure: Exposure
    cutoff: Timestamp
    platform: Platform
    oracle_kind: Name
    isolation: Isolation
    requires: tuple[Name, ...]
    profile: Profile
    contents: Blob
    # The oracle, controls and provenance, encrypted to `recipient`, the public half of the case's key.
    vault: Blob
    recipient: AgeRecipient
    check: CheckSummary | None = None
    # Absent for a protected case.
    name: Name | None = None
    # The case's key itself, for a public case only.
    key: str | None = None

    def subjects(self) -> dict[str, str]:
        return {"case": self.case_id, "vault": self.vault.digest}

    @property
    def case_id(self) -> str:
        return self.definition.digest

    @property
    def standing(self) -> Standing:
        """Which total its runs count in. A real case whose content is public is retired from Core."""
        if self.case_class != "core":
            return "synthetic"
        standings: dict[Exposure, Standing] = {"protected": "core", "hidden-oracle": "hidden-oracle"}
        return standings.get(self.exposure, "retired")

    @property
    def label(self) -> str:
        return self.name or alias(self.case_id)


class Grant(Predicate):
    """A case's key, encrypted to one person. `wrapped_key` is an age file in base64."""

    type_uri: ClassVar[str] = predicate_type("grant")

    case_id: Digest
    recipient: AgeRecipient
    to_signer: str
    to_recipient: AgeRecipient
    wrapped_key: str

    def subjects(self) -> dict[str, str]:
        return {"case": self.case_id}


class IndexEntry(Document):
    case_id: Digest
    seal: Digest


class Index(Predicate):
    """Which cases a bundle holds, so that none can be dropped from it or slipped into it."""

    type_uri: ClassVar[str] = predicate_type("index")

    sequence: Count
    previous: Digest | None = None
    cases: Annotated[tuple[IndexEntry, ...], Field(min_length=1)]

    def subjects(self) -> dict[str, str]:
        return {f"case-{number}": entry.case_id for number, entry in enumerate(self.cases, 1)}
