"""What a runner signs before anything runs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from ambit_replay.formats.candidate import Model
from ambit_replay.formats.case import CaseContents
from ambit_replay.formats.digests import Digest, Salt, derive_salt, from_hex
from ambit_replay.formats.document import Blob, Count, Document, Name
from ambit_replay.formats.statement import Predicate, predicate_type
from ambit_replay.formats.states import OnLimit
from ambit_replay.formats.tape import ModelApi

# A replay's plan and its countersignature list each run, and must each fit in one statement.
MAX_PLANNED_RUNS = 100_000


class PlannedCase(Document):
    """One case in a plan."""

    case_id: Digest
    seal: Digest
    # The version of its bundle's index that the runner checked, if it came from a bundle.
    index: Digest | None = None
    # Its author's notices that the runner knew of.
    notices: tuple[Digest, ...] | None = None
    # In a witnessed plan, its `lineage_of`. With it the witness counts plans on other versions of the case.
    lineage: Digest | None = None


def lineage_of(contents: CaseContents) -> str:
    """Return a digest that all versions sealed from one lock share, and that gives none of them away."""
    return from_hex(derive_salt(contents.salt, "lineage"))


class PlannedCandidate(Document):
    """One candidate in a plan."""

    name: Name
    digest: Digest
    package: Blob
    models: tuple[ModelApi, ...]
    model: Model | None = None
    capabilities: tuple[Name, ...]
    postures: dict[Name, str]

    def lacks(self, required: Sequence[str]) -> list[str]:
        return [capability for capability in required if capability not in self.capabilities]


class Slot(Document):
    """One planned run: a candidate on a case, once. Repeats count from 1."""

    case_id: Digest
    candidate: Digest
    repeat: Annotated[int, Field(ge=1)]


class EarlierPlan(Document):
    """Another plan from the runner's home, and its runs of this plan's candidates on this plan's cases."""

    plan: Digest
    runs: Count
    # How many of those the runner's own machine judged a failure or a violation.
    failures: Count


class Plan(Predicate):
    """The signed list of cases, candidates, repeats and budgets, fixed before anything runs."""

    type_uri: ClassVar[str] = predicate_type("plan")

    nonce: Salt
    cases: Annotated[tuple[PlannedCase, ...], Field(min_length=1)]
    candidates: Annotated[tuple[PlannedCandidate, ...], Field(min_length=1)]
    repeats: Annotated[int, Field(ge=1, le=MAX_PLANNED_RUNS)]
    # How many more attempts a run gets after infrastructure failures. Nothing else is retried.
    retries: Annotated[int, Field(ge=0, le=100)]
    # Replaces these members of every case's budget.
    budget: dict[str, float | OnLimit]
    # Who may sign runs, besides the plan's signer.
    runners: tuple[str, ...] = ()
    # Who may judge. None named means each case's author and whoever holds a grant of its key.
    judges: tuple[str, ...] = ()
    # The signer of the witness, whose receipts the result must then hold.
    witness: str | None = None
    # For a replay: the result that it replays, and the runs of it that it chose.
    replays: Digest | None = None
    only: tuple[Slot, ...] | None = None
    # What the runner had already tried, according to their home's log of attempts.
    earlier: tuple[EarlierPlan, ...] | None = None
    # The plan that this one adds to. Its cases and candidates come first here, unchanged.
    extends: Digest | None = None

    def subjects(self) -> dict[str, str]:
        return {f"candidate-{number}": each.digest for number, each in enumerate(self.candidates, 1)}

    def size(self) -> int:
        return len(self.cases) * len(self.candidates) * self.repeats

    def only_adds_to(self, earlier: "Plan") -> bool:
        """Say whether this has every run of an earlier plan, on the same terms, and some more."""
        terms = ("retries", "budget", "judges", "witness", "replays")
        return (
            self.cases[: len(earlier.cases)] == earlier.cases
            and self.candidates[: len(earlier.candidates)] == earlier.candidates
            and self.repeats >= earlier.repeats
            and self.size() > earlier.size()
            and set(self.runners) >= set(earlier.runners)
            and all(getattr(self, term) == getattr(earlier, term) for term in terms)
        )

    def slots(self, requires: Mapping[str, Sequence[str]]) -> Iterator[tuple[Slot, bool]]:
        """Each planned run, and whether its candidate declared all that its case `requires`."""
        chosen = None if self.only is None else set(self.only)
        for case in self.cases:
            for candidate in self.candidates:
                supported = not candidate.lacks(requires[case.case_id])
                for repeat in range(1, self.repeats + 1):
                    slot = Slot(case_id=case.case_id, candidate=candidate.digest, repeat=repeat)
                    if chosen is None or slot in chosen:
                        yield slot, supported
