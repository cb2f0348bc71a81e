"""The `import harbor` and `import swebench` commands: write cases from benchmarks."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.api.import_tasks import ImportReport
    from ambit_replay.authoring.importers.swebench.answers import PredictionsReport

app = typer.Typer()

Source = Annotated[
    Path, typer.Argument(metavar="SOURCE", help="The folder of Harbor tasks, or the file of SWE-bench rows.")
]
Exposure = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="How much of each case may be published: protected, hidden-oracle or public."
    ),
]
_NAMES_SHOWN = 3


@app.command()
def harbor(
    source: Source,
    folder: shared.NewFolder,
    image: Annotated[
        str | None, typer.Option(metavar="REF", help="An image to use in place of each task's environment.")
    ] = None,
    replace_image: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Replace one image that the tasks build on.")
    ] = None,
    cutoff: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%dT%H:%M:%S%z"],
            metavar="TIME",
            help="The cases' cutoff. Packages are chosen as they were at this moment. [default: today at "
            "00:00 UTC]",
        ),
    ] = None,
    pass_at: Annotated[
        float, typer.Option(metavar="REWARD", help="The lowest reward that counts as a pass.")
    ] = 1,
    exposure: Exposure = "protected",
    offline: shared.Offline = False,
    as_json: shared.Json = False,
) -> None:
    """Write a case folder for each Harbor task at or below SOURCE."""
    from ambit_replay.api.import_tasks import import_harbor

    with shared.command_options(offline=offline) as options:
        report = import_harbor(
            source,
            folder,
            image=image,
            replace_images=_pairs(replace_image, "--replace-image", "OLD=NEW"),
            cutoff=cutoff,
            pass_at=pass_at,
            exposure=exposure,
            options=options,
        )
    _show(report, folder, as_json=as_json)


@app.command()
def swebench(
    source: Source,
    folder: shared.NewFolder,
    repos: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder that holds a git clone of each project.")
    ] = None,
    clone: Annotated[
        list[str] | None,
        typer.Option(metavar="OWNER/NAME=PATH", help="The path of one project's clone. May be repeated."),
    ] = None,
    instance: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Import only the row with this instance id. May be repeated."),
    ] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A file of saved patches. Write a candidate that applies them, and write no cases.",
        ),
    ] = None,
    image: Annotated[
        str | None, typer.Option(metavar="REF", help="The image to run in. It may hold {instance_id}.")
    ] = None,
    package: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A conda-forge package to add. No image is used.")
    ] = None,
    pip: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A pip requirement to add. No image is used.")
    ] = None,
    test_command: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="A shell command that writes JUnit XML to /verdict.")
    ] = None,
    no_trial: Annotated[
        bool, typer.Option("--no-trial", help="Write the cases without running their tests.")
    ] = False,
    exposure: Exposure = "protected",
    jobs: shared.Jobs = None,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Write a case folder for each SWE-bench row in SOURCE, a .json, .jsonl or .parquet file."""
    from ambit_replay.api.import_tasks import import_predictions, import_swebench

    clones, chosen = _pairs(clone, "--clone", "OWNER/NAME=PATH"), instance or ()
    with shared.command_options(jobs=jobs, sandbox=sandbox) as options:
        if predictions:
            if image or package or pip or test_command:
                raise typer.BadParameter(
                    "it takes no environment or test command", param_hint="--predictions"
                )
            candidate = import_predictions(
                source, predictions, folder, repos=repos, clones=clones, instances=chosen, options=options
            )
            _show_predictions(candidate, as_json=as_json)
            return
        report = import_swebench(
            source,
            folder,
            repos=repos,
            clones=clones,
            instances=chosen,
            image=image,
            packages=package or (),
            pip=pip or (),
            test_command=test_command,
            trial=not no_trial,
            exposure=exposure,
            options=options,
        )
    _show(report, folder, as_json=as_json)


def _show_predictions(report: "PredictionsReport", *, as_json: bool) -> None:
    if as_json:
        output.json_object(report)
        return
    for identity, reason in report.rejected.items():
        output.line(f"{identity}: {reason}", "bad")
    counts = {
        "apply": report.applied,
        "of those, only loosely": report.inexact,
        "do not apply, and will fail": report.rejected,
        "are empty, and will fail": report.empty,
        "are missing, and will fail": report.missing,
        "are for other instances, and are left out": report.unknown,
    }
    output.table(("predictions that", "number"), [(what, len(ids)) for what, ids in counts.items() if ids])
    output.line(f"Wrote the candidate {report.name} to {report.path}. To judge it:")
    output.command("run", "CASES", "--candidate", report.path, "-o", "RESULT")


def _pairs(words: list[str] | None, option: str, form: str) -> dict[str, str]:
    parts = [word.partition("=") for word in words or ()]
    if not all(old and new for old, _, new in parts):
        raise typer.BadParameter(f"write it as {form}", param_hint=option)
    return {old: new for old, _, new in parts}


def _show(report: "ImportReport", folder: Path, *, as_json: bool) -> None:
    if as_json:
        output.json_object(report)
        raise typer.Exit(int(bool(report.skipped)))
    names_by_loss: dict[str, list[str]] = {}
    for case in report.cases:
        for loss in case.lost:
            names_by_loss.setdefault(loss, []).append(case.name)
    if names_by_loss:
        output.line("What did not carry over (each case.toml lists its own):", "strong")
    for loss, names in names_by_loss.items():
        which = ", ".join(names) if len(names) <= _NAMES_SHOWN else output.count(len(names), "case")
        output.line(f"  {which}: {loss}")
    for task in report.skipped:
        output.line(f"Skipped {task.source}: {task.reason}", "bad")
    output.line(f"Wrote {output.count(len(report.cases), 'case')} to {folder}. To see which are sound:")
    output.command("case", "check", folder)
    raise typer.Exit(int(bool(report.skipped)))
