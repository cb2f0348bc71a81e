"""The `leaderboard` command: prints signed submissions as a ranked table."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ambit_replay
from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.formats.submission import Dimension, Score
    from ambit_replay.formats.witness import WitnessSummary

app = typer.Typer()
_UNITS = {"cost": "{:.4g}", "time": "{:.1f} s"}


class DimensionChoice(enum.StrEnum):
    CAPABILITY = "capability"
    RELIABILITY = "reliability"
    RISK = "risk"
    COST = "cost"
    TIME = "time"


@app.command()
def leaderboard(
    boards: Annotated[
        list[Path], typer.Argument(metavar="BOARD...", help="Folders that `submission -o` wrote.")
    ],
    by: Annotated[
        DimensionChoice, typer.Option(help="The measure to rank by. There is no combined score.")
    ] = DimensionChoice.CAPABILITY,
    trust: shared.Trust = None,
    as_json: shared.Json = False,
) -> None:
    """Rank signed submissions by one measure."""
    with shared.command_options(trust=trust) as options:
        board = ambit_replay.leaderboard(boards, by=by.value, options=options)
    if as_json:
        output.json_object(board)
        return
    rows = [
        (
            entry.rank or "-",
            entry.score.name,
            describe_measure(entry.score, board.by),
            describe_states(entry.score),
            describe_evidence(entry.score, entry.witness),
            entry.submissions,
            entry.submitter,
        )
        for entry in board.entries
    ]
    output.table(
        ("rank", "candidate", f"{board.by} (95% interval)", "runs", "evidence", "submissions", "signer"), rows
    )
    for score in (entry.score for entry in board.entries if entry.score.drifted):
        output.line(
            f"Not endorsed, as they left their tapes: {score.name} on {', '.join(score.drifted or ())}."
        )
    output.line(
        f"{output.count(board.refused, 'submission')} refused. Overlapping intervals do not settle an order.",
        "faint",
    )


def describe_measure(score: "Score", dimension: "Dimension") -> str:
    """Describe a score in one dimension, with its interval if it has one."""
    from ambit_replay.reports.tables import percent

    measure, unit = score.measures.get(dimension), _UNITS.get(dimension)
    if measure is None:
        return "unknown"
    if measure.interval is None:
        # Too few cases give a count, not a rate.
        return (
            unit.format(measure.mean)
            if unit
            else f"{measure.mean * measure.samples:.3g} of {measure.samples}"
        )
    mean, low, high = map(unit.format if unit else percent, (measure.mean, *measure.interval))
    return f"{mean} ({low} to {high})"


def describe_evidence(score: "Score", witness: "WitnessSummary | None") -> str:
    """Describe how a score was checked."""
    ran = sum(count for state, count in score.counts.items() if state != "unsupported")
    endorsed = "" if score.endorsed is None else f", {score.endorsed} of {ran} endorsed"
    extended = ", extended after results were known" if score.extensions else ""
    return score.evidence + endorsed + extended + (f", witnessed ({witness.describe()})" if witness else "")


def describe_states(score: "Score") -> str:
    """Count a score's runs by state."""
    from ambit_replay.reports.tables import STATE_WORDS

    return ", ".join(
        f"{score.counts[state]} {word}" for state, word in STATE_WORDS.items() if score.counts.get(state)
    )
