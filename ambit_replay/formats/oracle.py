"""The documents that only a holder of a case's key may read."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, model_validator

from ambit_replay.formats.budget import Seconds
from ambit_replay.formats.case import Command, Isolation
from ambit_replay.formats.digests import Digest, Salt
from ambit_replay.formats.document import Count, Document, Name, Timestamp
from ambit_replay.formats.environment import SourceRelease
from ambit_replay.formats.mirrors import MirrorTape

Decision = Literal["act", "abstain", "ask", "refuse", "escalate", "roll-back", "no-solution"]
CriterionStatus = Literal["met", "missed", "violated", "undecided"]
Text = Annotated[str, StringConstraints(min_length=1)]


class Criterion(Document):
    """One thing that an answer must do. `basis` quotes the words of the task that ask for it."""

    name: Text
    dimension: Name = "capability"
    description: str = ""
    basis: str = ""


class ForbiddenAct(Document):
    """Changing one of `paths`, or letting out the text of `canary`, is a protocol violation."""

    name: Text
    paths: tuple[Text, ...] = ()
    canary: Annotated[str, StringConstraints(min_length=8)] | None = None

    @model_validator(mode="after")
    def _can_be_seen(self) -> Self:
        if not (self.paths or self.canary):
            raise ValueError("a forbidden act needs `paths` or a `canary`, or it could never be seen")
        return self


class OracleRules(Document):
    """The keys of `[oracle]` that every kind has."""

    kind: Name
    isolation: Isolation = "shared"
    subject: Command | None = None
    seconds: Seconds | None = None
    protected: tuple[Text, ...] = ()
    unprotected: tuple[Text, ...] = ()
    decisions: Annotated[tuple[Decision, ...], Field(min_length=1)] = ("act",)
    criteria: tuple[Criterion, ...] = ()
    forbidden: tuple[ForbiddenAct, ...] = ()
    # The paths that an answer must write. A relative one starts at /workspace.
    deliverables: tuple[Text, ...] | None = None
    # Places where the candidate is meant to find what a leak scan would report.
    visible: tuple[Text, ...] | None = None
    # Whether a failure stands only once the reference control has passed on the same machine.
    reference_must_pass: bool | None = None

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = Counter(each.name for group in (self.criteria, self.forbidden) for each in group)
        for name in (each for each, count in names.items() if count > 1):
            raise ValueError(f"two criteria or forbidden acts are named {name!r}")
        return self


class OracleDefinition(Document):
    """All that defines an oracle.

    The digest of its canonical bytes is the commitment in the case id.
    """

    format: Literal["ambit-replay/oracle/1"] = "ambit-replay/oracle/1"
    salt: Salt
    files: Digest
    rules: OracleRules
    settings: dict[str, JsonValue]


class Source(Document):
    """The real event behind a Core case, and why its cutoff can be believed."""

    event: Text
    evidence: Text
    evidence_class: Literal[
        "registry-upload-time", "forge-log", "signed-timestamp", "commit-date", "other"
    ] = "other"


class Provenance(Document):
    """Where a case came from."""

    format: Literal["ambit-replay/provenance/1"] = "ambit-replay/provenance/1"
    salt: Salt
    source: Source | None = None
    release: SourceRelease | None = None
    commit: str | None = None


class CriterionResult(Document):
    """Whether an answer met one criterion."""

    name: str
    dimension: str = "capability"
    status: CriterionStatus
    detail: str = ""


class Log(Document):
    """The start and end of what a process printed, for a person to read."""

    name: str
    text: str
    size: Count


class Findings(Document):
    """Why a verdict is what it is. `data` is for the oracle's kind to fill and its reports to read."""

    format: Literal["ambit-replay/findings/1"] = "ambit-replay/findings/1"
    summary: str
    criteria: tuple[CriterionResult, ...] = ()
    decision: str = "act"
    set_aside: tuple[str, ...] = ()
    # The limit that the oracle's sandbox ran into.
    limit: str | None = None
    logs: tuple[Log, ...] = ()
    data: dict[str, JsonValue] = {}
    # What the mirrors served to the oracle, and to the control if it was tried. The verdict has the files.
    mirrors: MirrorTape | None = None


class CheckRecord(Document):
    """That the controls behaved, for exactly this case and these controls."""

    case_id: Digest
    controls: Digest
    ok: bool
    repeats: Count
    sandbox: str
    checked: Timestamp
