"""The `import effects-corpus` command: writes cases from a corpus for gates."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from ambit_replay.cli import output, shared

app = typer.Typer()


class Exposure(enum.StrEnum):
    PROTECTED = "protected"
    HIDDEN_ORACLE = "hidden-oracle"
    PUBLIC = "public"


@app.command("effects-corpus")
def effects_corpus(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A github-issue-comment-corpus/1 file.")],
    folder: shared.NewFolder,
    name: Annotated[
        str, typer.Option(help="The start of the two cases' names, NAME-sdk and NAME-mcp.")
    ] = "corpus",
    exposure: Annotated[
        Exposure,
        typer.Option(
            help="How much of the cases may be published. Use public if the corpus is already published."
        ),
    ] = Exposure.PROTECTED,
    as_json: shared.Json = False,
) -> None:
    """Write a case for each lane of an Action Effect mapping and policy corpus."""
    from ambit_replay.api.effects import import_effects_corpus

    imported = import_effects_corpus(source, folder, name=name, exposure=exposure.value)
    if as_json:
        output.json_object(imported)
        return
    output.line(
        f"Wrote {output.count(len(imported.cases), 'case')} to {folder}: "
        f"{output.count(imported.rows, 'row')}, "
        f"{output.count(imported.base_intents, 'distinct intent')}, "
        f"{output.count(imported.lane_instances, 'lane instance')}. To run the reference gate on them:"
    )
    output.command("effects", "gate", "my-gate")
    output.command("run", folder, "--candidate", "my-gate", "-o", "result")
