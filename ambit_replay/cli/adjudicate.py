"""The `adjudicate` command: lists pending runs, and signs rulings."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.runs.adjudication import Brief

app = typer.Typer()


class RulingChoice(enum.StrEnum):
    PASS = "pass"
    FAIL = "fail"
    VIOLATION = "violation"
    VOID = "void"
    UPHOLD = "uphold"


@app.command()
def adjudicate(
    result: Annotated[
        Path, typer.Argument(metavar="RESULT", help="The result folder whose runs need a ruling.")
    ],
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN]", help="The run to show or rule on. Leave it out to list the pending runs."
        ),
    ] = None,
    rule: Annotated[
        RulingChoice | None, typer.Option(help="Sign this ruling on RUN. It also needs --reason.")
    ] = None,
    reason: Annotated[
        str,
        typer.Option(
            metavar="TEXT", help="The reason for the ruling. Only holders of the case key can read it."
        ),
    ] = "",
    met: Annotated[
        list[str] | None,
        typer.Option(metavar="CRITERION", help="A criterion that the answer meets. May be repeated."),
    ] = None,
    missed: Annotated[
        list[str] | None,
        typer.Option(metavar="CRITERION", help="A criterion that the answer does not meet. May be repeated."),
    ] = None,
    bundles: shared.Bundles = None,
    trust: shared.Trust = None,
    as_json: shared.Json = False,
) -> None:
    """List the runs that need a person's ruling, show one without its candidate's name, or rule on it."""
    from ambit_replay.api import adjudicate as adjudicate_api

    with shared.command_options(trust=trust) as options:
        report = adjudicate_api.adjudicate(
            result,
            run,
            ruling=rule.value if rule else None,
            reason=reason,
            met=met or (),
            missed=missed or (),
            bundles=bundles or (),
            options=options,
        )
    if as_json:
        output.json_object(report)
    elif report.brief and report.ruling:
        output.line(f"The run {report.brief.run} is now {report.brief.state}, and the result is signed anew.")
        output.line(f"Still waiting: {output.count(len(report.waiting), 'run')}.")
    elif report.brief:
        _print_brief(report.brief)
        output.command("adjudicate", result, report.brief.run, "--rule", "RULING", "--reason", "TEXT")
    elif report.waiting:
        rows = [
            (each.run, each.case, each.awaits, each.due[:10] + " OVERDUE" * each.overdue, each.why)
            for each in report.waiting
        ]
        output.table(("run", "case", "awaits", "due", "why"), rows)
        output.command("adjudicate", result, report.waiting[0].run)
    else:
        output.line("No run is waiting.")
    raise typer.Exit(5 if run is None and report.waiting else 0)


def _print_brief(brief: "Brief") -> None:
    output.line(f"The run {brief.run} on {brief.case} is {brief.state}.", "strong")
    probe = "passed" if brief.seal_probe_passed else "failed"
    output.line(f"It ended as {brief.ending} at {brief.finished}. Its seal probe {probe}.")
    if brief.doubts:
        output.line(f"In doubt: {brief.doubts}.", "unsure")
    if brief.summary is None:
        output.line("There are no findings that you can read: they need a verdict, and the case's key.")
    else:
        output.line(f"Findings: {' '.join(brief.summary.split())}. It declared: {brief.decision}.")
    if brief.criteria:
        rows = [(each.name, each.status, each.detail) for each in brief.criteria]
        output.table(("criterion", "status", "detail"), rows)
    for heading, text in (("The task", brief.task), ("The answer", brief.answer)):
        if text is not None:
            output.line(f"{heading}:", "strong")
            # The margin keeps an answer from passing its words off as ours.
            for line in text.splitlines():
                output.line(f"  | {line}")
