"""What a maintainer signs about a stranger's submission. It has no case's verdict, and may be published."""

from typing import ClassVar, Literal

from ambit_replay.formats.digests import Digest
from ambit_replay.formats.document import Count, Document, Name
from ambit_replay.formats.statement import Predicate, predicate_type
from ambit_replay.formats.states import State
from ambit_replay.formats.witness import WitnessSummary

# Who ran what was judged: the maintainer, the maintainer with the submitter's tapes, or the submitter.
EvidenceLevel = Literal["run-afresh", "replayed-from-tape", "self-reported"]
Dimension = Literal["capability", "reliability", "risk", "cost", "time"]


class Measure(Document):
    """A mean over `samples` cases or base intents. With too few of them there is no 95% interval."""

    mean: float
    samples: Count
    interval: tuple[float, float] | None = None


class Score(Document):
    """One candidate's totals in a submission.

    A dimension that is not known, as cost may not be, is absent from `measures`.
    """

    name: Name
    candidate: Digest
    evidence: EvidenceLevel
    repeats: Count
    counts: dict[State, Count]
    measures: dict[Dimension, Measure]
    # For runs replayed from a kit: how many the maintainer reproduced. The others count as pending.
    endorsed: Count | None = None
    # Those others that left their tapes. One whose verdict differs is not named, as that tells of its oracle.
    drifted: tuple[str, ...] | None = None
    # How often the submitter added runs after seeing results, which lets them stop at a lucky total.
    extensions: Count | None = None


class Aggregate(Predicate):
    """The signed totals of one submission.

    `suite` is a digest of the case ids. A refused submission has no scores, and still counts as one.
    """

    type_uri: ClassVar[str] = predicate_type("aggregate")

    suite: Digest
    submitter: str
    result: Digest
    scores: tuple[Score, ...] = ()
    refusal: str | None = None
    # Only a witness that the maintainer trusts, and that has no other role in the result.
    witness: WitnessSummary | None = None

    def subjects(self) -> dict[str, str]:
        return {"result": self.result}
