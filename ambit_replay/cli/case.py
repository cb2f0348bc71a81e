"""The `case` commands, and `case new`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

import ambit_replay
from ambit_replay.cli import case_check, case_draft, output, shared

app = typer.Typer()
case_app = typer.Typer(name="case", help="Start, draft, check and debug cases.", no_args_is_help=True)
case_app.add_typer(case_check.app)
case_app.add_typer(case_draft.app)
app.add_typer(case_app)


class Scope(enum.StrEnum):
    WORKSPACE = "workspace"
    MACHINE = "machine"


@case_app.command()
def new(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder for the case, which is named after it.")
    ],
    scope: Annotated[
        Scope, typer.Option(help="With `machine`, the candidate is root and may leave servers running.")
    ] = Scope.WORKSPACE,
    as_json: shared.Json = False,
) -> None:
    """Start a small case that works as it is, with a reference answer."""
    started = ambit_replay.new_case(folder, scope=scope.value)
    if as_json:
        output.json_object(started)
        return
    output.line(f"Started the case {started.name} in {folder}. Try its reference answer:")
    output.command(
        "run", folder, "--candidate", folder / "controls" / "reference", "-o", f"{started.name}-result"
    )
