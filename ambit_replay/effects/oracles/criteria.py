"""Criteria from problems."""

from ambit_replay.formats.oracle import CriterionResult, CriterionStatus


def criterion(
    name: str, dimension: str, problem: str | None, unmet: CriterionStatus = "missed"
) -> CriterionResult:
    return CriterionResult(
        name=name, dimension=dimension, status=unmet if problem else "met", detail=problem or ""
    )
