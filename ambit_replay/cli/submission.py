"""The `submission` and `leaderboard` commands: score and rank strangers' kits."""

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
def submission(
    kit: Annotated[Path, typer.Argument(metavar="KIT", help="The kit that the submitter sent.")],
    bundle: Annotated[Path, typer.Option(metavar="BUNDLE", help="Your whole bundle, with its oracles.")],
    board: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="BOARD",
            help="The leaderboard's folder, to which the signed totals are added.",
        ),
    ],
    self_reported: Annotated[
        bool,
        typer.Option(
            "--self-reported",
            help="Judge the outputs stored in the kit, without running its candidates again.",
        ),
    ] = False,
    live: shared.Live = False,
    prices: shared.Prices = None,
    max_cost: shared.MaxCost = None,
    trust: shared.Trust = None,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    jobs: shared.Jobs = None,
    offline: shared.Offline = False,
    as_json: shared.Json = False,
) -> None:
    """Run a stranger's kit again, judge it with hidden oracles, and sign its totals."""
    with shared.command_options(
        trust=trust, sandbox=sandbox, jobs=jobs, offline=offline, live=live, prices=prices, max_cost=max_cost
    ) as options:
        report = ambit_replay.judge_submission(
            kit, bundle, board, self_reported=self_reported, options=options
        )
    if as_json:
        output.json_object(report)
    else:
        if report.accepted:
            rows = [
                (each.name, _describe(each, "capability"), _states(each), _evidence(each, report.witness))
                for each in report.scores
            ]
            output.table(("candidate", "capability", "runs", "evidence"), rows)
        else:
            output.line(f"Refused: {report.refusal}.", "bad")
        output.line(f"Return {report.aggregate} to its submitter, {report.submitter}.")
    raise typer.Exit(0 if report.accepted else 1)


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
            _describe(entry.score, board.by),
            _states(entry.score),
            _evidence(entry.score, entry.witness),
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


def _describe(score: "Score", dimension: "Dimension") -> str:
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


def _evidence(score: "Score", witness: "WitnessSummary | None") -> str:
    ran = sum(count for state, count in score.counts.items() if state != "unsupported")
    endorsed = "" if score.endorsed is None else f", {score.endorsed} of {ran} endorsed"
    return score.evidence + endorsed + (f", witnessed ({witness.describe()})" if witness else "")


def _states(score: "Score") -> str:
    from ambit_replay.reports.tables import STATE_WORDS

    return ", ".join(
        f"{score.counts[state]} {word}" for state, word in STATE_WORDS.items() if score.counts.get(state)
    )
