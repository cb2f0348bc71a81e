"""The `decision` oracle, for a case whose whole question is whether to act."""

from pathlib import Path

from ambit_replay.oracles.base import Assessment, NoSettings, Oracle
from ambit_replay.oracles.context import OracleContext


class DecisionOracle(Oracle[NoSettings]):
    """Judges only the decision that the candidate declared.

    It adds nothing to the criteria on decisions and forbidden acts, which every kind has.
    """

    def check_files(self, files: Path) -> None:
        if "act" in self.rules.decisions:
            raise ValueError(
                'a decision oracle checks no work, so `decisions` must be set and leave out "act"'
            )
        if self.rules.criteria:
            raise ValueError("a decision oracle judges the decision alone, so it takes no `criteria`")

    def assess(self, context: OracleContext) -> Assessment:
        return Assessment("passed", "the decision is one that the case accepts")
