"""A conformance claim, and the tags by which a case says which suite it belongs to."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

from ambit_replay.formats.digests import Digest
from ambit_replay.formats.document import Count, Document, Name
from ambit_replay.formats.statement import Predicate, predicate_type

CaseOutcome = Literal["passed", "failed", "unsupported", "undecided"]
Testing = Literal["self-tested", "independently replayed"]
_SUITE_TAGS = {
    "name": "suite",
    "version": "suite-version",
    "digest": "suite-digest",
    "size": "suite-size",
    "specification": "specification",
}


def tag_values(tags: Iterable[str], key: str) -> list[str]:
    """The values of the tags written `KEY:VALUE`."""
    return [tag.removeprefix(f"{key}:") for tag in tags if tag.startswith(f"{key}:")]


def part_of(tags: Iterable[str]) -> str:
    """Return the part of its suite that a case's tags name."""
    return next(iter(tag_values(tags, "part")), "unspecified")


class Suite(Document):
    """A conformance suite, as its author describes it.

    `digest` is of the files imported, and `size` is how many cases they hold.
    """

    name: str = "unnamed"
    version: str | None = None
    digest: str | None = None
    size: Count | None = None
    specification: str | None = None

    def tags(self) -> list[str]:
        return [f"{_SUITE_TAGS[member]}:{value}" for member, value in self.to_json().items()]

    @classmethod
    def from_tags(cls, tags: Sequence[str]) -> "Suite":
        found = {
            member: values[0] for member, key in _SUITE_TAGS.items() if (values := tag_values(tags, key))
        }
        size = found.get("size", "")
        is_count = size.isascii() and size.isdigit() and len(size) < 10
        return cls.model_validate({**found, "size": int(size) if is_count else None})


class Score(Document):
    """How many of a suite's cases a candidate passed.

    A case has passed only if every repeat of it has. `total` is the denominator of the rest.
    """

    total: Count
    passed: Count
    failed: Count
    unsupported: Count
    undecided: Count

    @classmethod
    def of(cls, outcomes: Sequence[CaseOutcome]) -> "Score":
        count = outcomes.count
        return cls(
            total=len(outcomes),
            passed=count("passed"),
            failed=count("failed"),
            unsupported=count("unsupported"),
            undecided=count("undecided"),
        )

    def describe(self) -> str:
        undecided = f", {self.undecided} undecided" if self.undecided else ""
        decided = f"{self.passed} passed, {self.failed} failed, {self.unsupported} unsupported"
        return f"{decided}{undecided} of {self.total}"


class ClaimedCase(Document):
    """One case in a claim.

    `lacks` lists the capabilities that it needs and the candidate does not declare.
    """

    name: str
    case_id: Digest
    part: str
    outcome: CaseOutcome
    lacks: tuple[Name, ...] = ()


class Agreement(Document):
    """Of `total` cases, those where two candidates gave the same well-formed answer. It may be wrong."""

    candidates: tuple[Name, Name]
    total: Count
    agreed: Count
    agreed_without_match: Count


class FieldUse(Document):
    """In how many of `total` cases a field had an expected value that no candidate supplied."""

    name: str
    expected: Count
    total: Count


class Implementation(Document):
    """The candidate that a claim is about.

    `about` is the candidate's own word. All of this was fixed by the signed plan, before any run.
    """

    name: Name
    digest: Digest
    capabilities: tuple[Name, ...]
    postures: dict[Name, str]
    about: dict[Name, str]


class ClaimedReplay(Document):
    """A replay that a claim cites.

    `independent` is the claimant's view, which a checker holds against their own trust.
    """

    countersignature: Digest
    signer: str
    outcome: str
    verdicts: str
    replayed: Count
    replayable: Count
    endorses: bool
    independent: bool
    # Absent where the countersignature is of version 1, which does not go run by run.
    endorsed: Count | None = None
    not_endorsed: tuple[str, ...] | None = None


class ClaimBody(Document):
    """The content of a claim.

    All of it follows from the result and its replays, so a checker works it out again.
    """

    result: Digest
    implementation: Implementation
    suite: Suite
    # Of the sorted case ids, one a line. Importing the same public suite gives the same ids anywhere.
    cases_digest: Digest
    profiles: tuple[str, ...]
    optional_profiles: tuple[str, ...]
    runner: str
    authors: tuple[str, ...]
    repeats: Count
    testing: Testing
    replays: tuple[ClaimedReplay, ...]
    limited: bool
    limitations: tuple[str, ...]
    disclosures: tuple[str, ...]
    score: Score
    parts: dict[str, Score]
    fields: tuple[FieldUse, ...]
    agreements: tuple[Agreement, ...]
    cases: tuple[ClaimedCase, ...]


class Claim(Predicate):
    """A signed conformance claim."""

    type_uri: ClassVar[str] = predicate_type("claim")

    body: ClaimBody

    def subjects(self) -> dict[str, str]:
        return {"result": self.body.result, "candidate": self.body.implementation.digest}
