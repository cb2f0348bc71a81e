"""What a kind of oracle implements. Register one under the entry point group `ambit_replay.oracles`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from ambit_replay.formats.document import Document
from ambit_replay.formats.oracle import CriterionResult, Log, OracleRules
from ambit_replay.formats.states import OnLimit
from ambit_replay.oracles.context import OracleContext

S = TypeVar("S", bound=Document)
AssessmentOutcome = Literal["passed", "failed", "violation", "needs-review", "crashed"]


@dataclass(frozen=True)
class Assessment:
    """An oracle's answer. "crashed" blames nobody yet: the judge finds out whose fault it was."""

    outcome: AssessmentOutcome
    summary: str
    criteria: Sequence[CriterionResult] = ()
    logs: Sequence[Log] = ()
    data: Mapping[str, Any] = field(default_factory=dict)


class NoSettings(Document):
    """The settings of an oracle that takes none."""


class Oracle(ABC, Generic[S]):
    """Installed code, configured by a case's data. Only `OracleContext.run` runs a case's own code."""

    # The keys of `[oracle]` that this kind adds.
    settings_model: ClassVar[type[Document]] = NoSettings
    # Whether it checks the candidate's exit status itself, so that one other than 0 may be right.
    judges_exit_status: bool = False
    # The rule that its new cases get. It is "fail" where running to the end is part of what is tested.
    default_on_limit: ClassVar[OnLimit] = "judge"

    def __init__(self, rules: OracleRules, settings: S) -> None:
        self.rules = rules
        self.settings = settings

    def sealed_settings(self, on_limit: OnLimit) -> dict[str, Any]:
        """Return the settings as they are sealed under this rule, with their defaults written out."""
        return self.settings.to_json()

    def check_files(self, files: Path) -> None:
        """Raise `ValueError`, when the case is sealed, if its `oracle/` folder cannot serve."""

    @abstractmethod
    def assess(self, context: OracleContext) -> Assessment: ...


def outcome_of(criteria: Sequence[CriterionResult]) -> AssessmentOutcome:
    """Return the outcome that some criteria give. An empty list does not pass."""
    statuses = {criterion.status for criterion in criteria}
    if "violated" in statuses:
        return "violation"
    if "missed" in statuses or not statuses:
        return "failed"
    return "needs-review" if "undecided" in statuses else "passed"


def summarise(criteria: Sequence[CriterionResult], noun: str = "criteria") -> str:
    """Say in a few words how many criteria were met."""
    unmet = [criterion for criterion in criteria if criterion.status != "met"]
    met = f"{len(criteria) - len(unmet)} of {len(criteria)} {noun} met"
    return f"{met}; first {unmet[0].status}: {unmet[0].name}" if unmet else met
