"""The `submission` command: scores a stranger's kit."""

from pathlib import Path
from typing import Annotated

import typer

import ambit_replay
from ambit_replay.cli import output, shared
from ambit_replay.cli.leaderboard import describe_evidence, describe_measure, describe_states

app = typer.Typer()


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
                (
                    each.name,
                    describe_measure(each, "capability"),
                    describe_states(each),
                    describe_evidence(each, report.witness),
                )
                for each in report.scores
            ]
            output.table(("candidate", "capability", "runs", "evidence"), rows)
        else:
            output.line(f"Refused: {report.refusal}.", "bad")
        output.line(f"Return {report.aggregate} to its submitter, {report.submitter}.")
    raise typer.Exit(0 if report.accepted else 1)
