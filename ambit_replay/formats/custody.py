"""What a case's author signs: its seal, grants of its key, notices, amendments, and the index of a bundle."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from ambit_replay.formats.case import CaseClass, Exposure, Isolation, Profile
from ambit_replay.formats.digests import Digest, Salt, to_hex
from ambit_replay.formats.document import Blob, Count, Document, Name, Timestamp
from ambit_replay.formats.environment import Platform
from ambit_replay.formats.statement import Predicate, predicate_type
from ambit_replay.formats.states import OnLimit

Standing = Literal["core", "hidden-oracle", "retired", "synthetic"]
AgeRecipient = Annotated[str, StringConstraints(pattern=r"^age1[0-9a-z]{58}$")]


def alias(case_id: str) -> str:
    """What public text calls a protected case, whose name could identify its event."""
    return f"A-{to_hex(case_id)[:8]}"


class CheckSummary(Document):
    """The outcome of `case check`, as a seal records it."""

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
    # As in its budget. It is repeated here so that states can be checked where the case is withheld.
    on_limit: OnLimit | None = None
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
        by_exposure: dict[Exposure, Standing] = {"protected": "core", "hidden-oracle": "hidden-oracle"}
        return by_exposure.get(self.exposure, "retired")

    def changes_from(self, earlier: "Seal") -> list[str]:
        """Name the public fields that differ from an earlier version's, and that no amendment may change."""
        fixed = {"case_class", "exposure", "cutoff", "platform", "requires", "profile", "on_limit"}
        ours, theirs = (each.model_dump(include=fixed) for each in (self, earlier))
        return [field for field in ours if ours[field] != theirs[field]]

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


class Notice(Predicate):
    """A change in a case's status. It is public, `reason` included. Only a hold can be undone."""

    type_uri: ClassVar[str] = predicate_type("notice")

    case_id: Digest
    action: Literal["retire", "reveal", "hold", "release"]
    reason: Annotated[str, StringConstraints(max_length=2000)] = ""
    # For a retirement that a leak caused: from when its content may have been public.
    leaked_at: Timestamp | None = None
    # For a reveal: the case's key, and its public half.
    key: str | None = None
    recipient: AgeRecipient | None = None
    # For a release: the holds that it ends.
    releases: tuple[Digest, ...] = ()

    @model_validator(mode="after")
    def _members_suit_the_action(self) -> Self:
        if (
            not (self.action == "reveal") == bool(self.key) == bool(self.recipient)
            or (self.action == "release") != bool(self.releases)
            or (self.leaked_at and self.action != "retire")
        ):
            raise ValueError(f"its fields are not those of a notice to {self.action}")
        return self

    def subjects(self) -> dict[str, str]:
        return {"case": self.case_id}

    @property
    def retires(self) -> bool:
        return self.action in ("retire", "reveal")

    @property
    def public_since(self) -> datetime | None:
        return self.signed_at if self.action == "reveal" else self.leaked_at


class Amendment(Predicate):
    """Corrects the oracle of one case in one result, after the runs. It is public, `reason` included."""

    type_uri: ClassVar[str] = predicate_type("amendment")

    plan: Digest
    # The case as the plan names it.
    case_id: Digest
    # The seal of its corrected version. It is among the result's blobs, so one write makes an amendment.
    seal: Blob
    reason: Annotated[str, StringConstraints(min_length=1, max_length=2000)]
    # The amendment before this one, if the case has been corrected before.
    supersedes: Digest | None = None

    def subjects(self) -> dict[str, str]:
        return {"case": self.case_id, "plan": self.plan}


class IndexEntry(Document):
    """One case in a bundle's index."""

    case_id: Digest
    seal: Digest


class NoticeEntry(Document):
    """One notice in a bundle's index."""

    case_id: Digest
    notice: Digest


class Index(Predicate):
    """Which cases a bundle holds, and all that it ever held or said of them. It only grows."""

    type_uri: ClassVar[str] = predicate_type("index")

    # Random, and the same in every version of one bundle's index.
    series: Salt
    # Each earlier version, the first first.
    history: tuple[Digest, ...] = ()
    cases: Annotated[tuple[IndexEntry, ...], Field(min_length=1)]
    superseded: tuple[IndexEntry, ...] = ()
    notices: tuple[NoticeEntry, ...] = ()

    @property
    def sequence(self) -> int:
        return len(self.history) + 1

    def keeps_all_of(self, earlier: "Index") -> bool:
        entries, notices = {*self.cases, *self.superseded}, set(self.notices)
        return entries.issuperset((*earlier.cases, *earlier.superseded)) and notices >= set(earlier.notices)

    def subjects(self) -> dict[str, str]:
        return {f"case-{number}": entry.case_id for number, entry in enumerate(self.cases, 1)}
