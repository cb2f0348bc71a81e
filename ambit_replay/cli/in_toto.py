"""The `in-toto` command: writes a result's in-toto layout and links."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ambit_replay.cli import output, shared

app = typer.Typer()


@app.command("in-toto")
def export_in_toto(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="The result to describe.")],
    folder: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="DIR", help="The folder in which to write the layout and links."
        ),
    ],
    trust: shared.Trust = None,
    as_json: shared.Json = False,
) -> None:
    """Write a result's in-toto layout and links, for stock in-toto-verify."""
    from ambit_replay.api import in_toto as in_toto_api

    with shared.command_options(trust=trust) as options:
        report = in_toto_api.export_in_toto(result, folder, options=options)
    if as_json:
        output.json_object(report)
        return
    rows = [
        (each.step, "you, vouching" if each.vouched else "its signer", each.signer) for each in report.steps
    ]
    output.table(("step", "link signed by", "signer"), rows)
    if any(each.vouched for each in report.steps):
        output.line(
            "A signer who runs this command on the same folder puts their own link in place of yours."
        )
    output.line("To check the chain:")
    check = ("--layout", report.layout, "--verification-keys", report.owner_key, "--link-dir", report.links)
    output.line(f"  in-toto-verify {shlex.join(map(str, check))}", "strong")
