"""The `doctor` and `schema` commands: test this machine, and print formats' schemas."""

from typing import Annotated

import typer

from ambit_replay.cli import output, shared

app = typer.Typer()


@app.command()
def doctor(offline: shared.Offline = False, as_json: shared.Json = False) -> None:
    """Say what works on this machine, and how to fix the rest."""
    from ambit_replay.api import doctor as doctor_api

    with shared.command_options(offline=offline) as options:
        diagnosis = doctor_api.doctor(options=options)
    if as_json:
        output.json_object(diagnosis)
    else:
        for finding in diagnosis.findings:
            mark, tone = ("ok ", None) if finding.works else ("no ", "unsure")
            output.line(f"{mark} {finding.subject:<13} {finding.detail}", tone)
            if finding.remedy:
                output.line(f"{'':<18}{finding.remedy}")
        verdict = "This machine can run cases." if diagnosis.ok else "This machine cannot run cases yet."
        output.line(verdict, "good" if diagnosis.ok else "bad")
    raise typer.Exit(0 if diagnosis.ok else 4)


@app.command()
def schema(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[FORMAT]", help="The format whose schema to print. Leave it out to list the formats."
        ),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Print a format's JSON Schema, or list the formats."""
    from ambit_replay.api.schema import format_names, json_schema

    if name or as_json:
        output.json_object(json_schema(name) if name else {"formats": format_names()})
    else:
        output.line("\n".join(format_names()))
