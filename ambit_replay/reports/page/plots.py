"""Where the marks of the cost plot go, in percent of its width."""

from collections.abc import Callable
from dataclasses import dataclass

from ambit_replay.reports.model import ArmSummary, Standings
from ambit_replay.reports.statistics import Cost

_MEASURES: dict[str, Callable[[Cost], float | None]] = {
    "Mean cost": lambda cost: cost.per_run,
    "Mean tokens": lambda cost: cost.tokens_per_run,
    "Median seconds": lambda cost: cost.median_seconds,
}


@dataclass(frozen=True)
class CostPlot:
    measure: str
    marks: tuple[tuple[ArmSummary, float | None, float], ...]


def cost_plot(group: Standings) -> CostPlot:
    """Plot each candidate's cost by the first measure that any spent: money, tokens or time."""
    spent = {name: [read(each.summary.cost) for each in group.candidates] for name, read in _MEASURES.items()}
    measure = next((name for name, values in spent.items() if any(values)), "Median seconds")
    most = max(filter(None, spent[measure]), default=1.0)
    pairs = zip(group.candidates, spent[measure], strict=True)
    return CostPlot(
        measure, tuple((each, value, round(100 * (value or 0) / most, 2)) for each, value in pairs)
    )
