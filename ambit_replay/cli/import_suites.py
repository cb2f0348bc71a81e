"""The `import action-effect` and `import agent-hooks` commands: write conformance cases."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.api.conformance import SuiteImport

app = typer.Typer()

Source = Annotated[
    Path, typer.Argument(metavar="SOURCE", help="The suite's case file, or its folder of test vectors.")
]
Exposure = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="How much of each case may be published: public, hidden-oracle or protected."
    ),
]
Specification = Annotated[
    str | None, typer.Option(metavar="REVISION", help="The revision that the cases test, for claims to name.")
]


@app.command("action-effect")
def action_effect(
    source: Source,
    folder: shared.NewFolder,
    basis: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The basis file for rows that have none. [default: synthetic-basis.json beside SOURCE]",
        ),
    ] = None,
    specification: Specification = None,
    exposure: Exposure = "public",
    offline: shared.Offline = False,
    as_json: shared.Json = False,
) -> None:
    """Write a case folder for each row of an Action Effect cases.json."""
    from ambit_replay.api.conformance import import_action_effect

    with shared.command_options(offline=offline) as options:
        report = import_action_effect(
            source, folder, basis=basis, specification=specification, exposure=exposure, options=options
        )
    _show(report, as_json=as_json)


@app.command("agent-hooks")
def agent_hooks(
    source: Source,
    folder: shared.NewFolder,
    specification: Specification = None,
    exposure: Exposure = "public",
    offline: shared.Offline = False,
    as_json: shared.Json = False,
) -> None:
    """Write a case folder for each vector of the agent-hooks conformance test kit."""
    from ambit_replay.api.conformance import import_agent_hooks

    with shared.command_options(offline=offline) as options:
        report = import_agent_hooks(
            source, folder, specification=specification, exposure=exposure, options=options
        )
    _show(report, as_json=as_json)


def _show(report: "SuiteImport", *, as_json: bool) -> None:
    if as_json:
        output.json_object(report)
        return
    suite = report.suite
    output.line(f"Wrote {output.count(len(report.cases), 'case')} of {suite.name} to {report.folder}.")
    output.line(f"The suite's digest is {suite.digest}.")
    if suite.specification is None:
        output.line("This revision is not one that is known here. Name it with --specification, for claims.")
    output.line("Seal them:")
    output.command("seal", report.folder, "-o", "BUNDLE")
