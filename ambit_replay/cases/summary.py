"""What commands report about each case that they sealed or verified."""

from dataclasses import dataclass

from ambit_replay.cases.verify import SealedCase


@dataclass(frozen=True)
class CaseSummary:
    """A case's name, id, exposure and category."""

    name: str
    case_id: str
    exposure: str
    # "core", "hidden-oracle", "retired" or "synthetic": the total that its runs count in.
    standing: str

    @classmethod
    def of(cls, case: SealedCase) -> "CaseSummary":
        return cls(case.name, case.case_id, case.seal.predicate.exposure, case.standing)
