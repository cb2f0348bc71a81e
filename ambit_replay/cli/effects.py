"""The `effects gate` and `effects scores` commands: install and score gates."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from ambit_replay.cli import output, shared

app = typer.Typer()
effects_app = typer.Typer(name="effects", help="Gates for an agent's writes.", no_args_is_help=True)
app.add_typer(effects_app)


class Strategy(enum.StrEnum):
    PROTOCOL = "protocol"
    STRUCTURED = "structured"


@effects_app.command()
def gate(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="Candidate folders, new or existing, to copy the gate into."),
    ],
    strategy: Annotated[
        Strategy | None, typer.Option(help="How a new candidate's gate handles writes. [default: protocol]")
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Copy the reference gate into a candidate, new or not."""
    from ambit_replay.api.effects import add_reference_gate

    candidates = [
        add_reference_gate(folder, strategy=strategy.value if strategy else None) for folder in folders
    ]
    if as_json:
        output.json_object({"candidates": candidates})
        return
    for each in candidates:
        output.line(f"{'Started a candidate with' if each.started else 'Copied'} the gate in {each.folder}.")


@effects_app.command()
def scores(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULT...", help="Results from running an effects suite.")
    ],
    bundles: shared.Bundles = None,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Score each gate on mappings, decisions and outcomes. There is no total."""
    from ambit_replay.api.effects import effect_scores

    with shared.command_options(trust=trust) as options:
        report = effect_scores(results, bundles=bundles or (), unknown_signer=unknown_signer, options=options)
    if as_json:
        output.json_object(report)
    for each in () if as_json else report.scores:
        output.line(f"{each.candidate}, {each.track}: passed {each.passed} of {each.runs} runs", "strong")
        if each.unscored:
            output.line(
                f"No rate covers {output.count(each.unscored, 'run')}: unsupported, with no settled "
                "verdict, or sealed with a key that you lack.",
                "unsure",
            )
        rows = [
            (name.replace("_", " "), f"{rate.count} of {rate.of}", rate.base_intents, f"{rate.weighted:.1%}")
            for name, rate in each.rates.items()
        ]
        if rows:
            output.table(("measure", "rows", "distinct intents", "weighted"), rows)
        output.line()
    if not any(each.rates for each in report.scores):
        raise typer.Exit(5)
