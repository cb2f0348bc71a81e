"""What the oracles for gates and reports share."""

from ambit_replay.formats.oracle import CriterionResult, CriterionStatus
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.base import Assessment


def criterion(
    name: str, dimension: str, problem: str | None, unmet: CriterionStatus = "missed"
) -> CriterionResult:
    return CriterionResult(
        name=name, dimension=dimension, status=unmet if problem else "met", detail=problem or ""
    )


def missing_service(answer: Answer, **services: str) -> Assessment | None:
    """Report a service that the oracle's settings name and the case lacks.

    A misnamed service would read as one that nothing reached. The keywords are the oracle's settings.
    """
    for setting, name in services.items():
        if name not in (answer.evidence.journals or {}):
            return Assessment("crashed", f"`oracle.{setting}` is {name}, and the case has no such service")
    return None
