"""The `report` command: summarises results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.api.report import Report

app = typer.Typer()


@app.command()
def report(
    results: Annotated[
        list[Path],
        typer.Argument(metavar="RESULT_OR_KIT...", help="The result folders or kits to report on."),
    ],
    file: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The file to write. Its ending sets the format: .html, .md, .xml, .csv, .jsonl, .json, "
            ".intoto.json or .eval.",
        ),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="The file's format: html, markdown, junit, csv, jsonl, json, in-toto or inspect.",
        ),
    ] = None,
    public: shared.Public = False,
    with_outputs: Annotated[
        bool,
        typer.Option("--with-outputs", help="With --public, keep what runs on hidden-oracle cases produced."),
    ] = False,
    candidates: Annotated[
        list[str] | None,
        typer.Option(
            "--candidate", "-c", metavar="NAME", help="Report only on this candidate. May be repeated."
        ),
    ] = None,
    k: Annotated[
        int | None,
        typer.Option(
            "--k",
            "-k",
            min=1,
            metavar="N",
            help="The k of pass@k (one of k runs passes) and pass^k (all k pass). [default: the number of "
            "repeats]",
        ),
    ] = None,
    replays: Annotated[
        list[Path] | None,
        typer.Option(
            "--replay", metavar="DIR", help="Also count this replay, which is not stored in the result."
        ),
    ] = None,
    bundles: shared.Bundles = None,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Summarise results as tables, a web page or an export."""
    from ambit_replay.api import report as report_api
    from ambit_replay.reports import tables

    with shared.command_options(trust=trust) as options:
        made = report_api.report(
            results,
            file,
            format=form,
            public=public,
            with_outputs=with_outputs,
            candidates=candidates or (),
            k=k,
            replays=replays or (),
            bundles=bundles or (),
            unknown_signer=unknown_signer,
            options=options,
        )
    if as_json:
        output.json_object(made)
        return
    if file:
        output.line(f"Wrote {file} ({made.format}).")
        if note := tables.disclosure_note(made.protected, made.withheld):
            output.line(note, "unsure" if made.protected else None)
    else:
        _print_tables(made)
    for note in (*tables.later_changes(made.results), *made.notes):
        output.line(note, "unsure")


def _print_tables(made: "Report") -> None:
    from ambit_replay.reports import tables

    for group, headline in zip(made.standings, made.headlines, strict=True):
        output.line(f"{tables.group_title(group)} ({group.cases})", "strong")
        for sentence in headline.sentences:
            output.line(sentence)
        for table in tables.group_tables(group):
            output.line()
            output.table((table.title, *table.headings[1:]), table.rows)
        output.line()
        for note in tables.group_notes(group):
            output.line(note, "faint")
        output.line()
    for heading, lines in tables.provenance(made.results):
        output.line(heading)
        for line in lines:
            output.line(f"  {' '.join(line.split())}")
