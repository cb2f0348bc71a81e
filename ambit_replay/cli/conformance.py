"""The `conformance` command: scores a result on a conformance suite."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.api.conformance import ConformanceReport
    from ambit_replay.formats.claim import Score

app = typer.Typer()
_MAX_FAILURES = 20


@app.command()
def conformance(
    result: Annotated[
        Path, typer.Argument(metavar="RESULT", help="A result or kit from running a conformance suite.")
    ],
    suite: shared.SuiteName = None,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Score a result as a conformance suite: matches by part, and agreement between candidates."""
    from ambit_replay.api import conformance as conformance_api

    with shared.command_options(trust=trust) as options:
        report = conformance_api.conformance(
            result, suite=suite, unknown_signer=unknown_signer, options=options
        )
    if as_json:
        output.json_object(report)
    else:
        _show_scores(report)
    scores = [each.score for each in report.candidates]
    if any(score.failed for score in scores):
        raise typer.Exit(1)
    raise typer.Exit(5 if any(score.undecided for score in scores) else 0)


def _passes(score: "Score") -> str:
    unsupported = f" ({score.unsupported} unsupported)" if score.unsupported else ""
    return f"{score.passed} of {score.total}{unsupported}"


def _show_scores(report: "ConformanceReport") -> None:
    scores = report.candidates
    output.table(
        ("passed in part", *(each.candidate for each in scores)),
        [(part, *(_passes(each.parts[part]) for each in scores)) for part in scores[0].parts],
    )
    if report.suite.size not in (None, scores[0].score.total):
        output.line(
            f"The result has {scores[0].score.total} of the suite's {report.suite.size} cases.", "unsure"
        )
    for each in scores:
        output.line(f"{each.candidate}: {each.score.describe()}.", "bad" if each.failures else "strong")
        for name, cases in Counter(name for case in each.cases for name in case.lacks).most_common():
            output.line(f"  it does not declare {name}, needed by {cases} of {each.score.total} cases")
        for failure in each.failures[:_MAX_FAILURES]:
            output.line(f"  {failure.case}: {' '.join(failure.reason.split())}")
        if len(each.failures) > _MAX_FAILURES:
            output.line(f"  and {len(each.failures) - _MAX_FAILURES} more, which --json lists")
    for pair in report.agreements:
        wrong = (
            f", and on {pair.agreed_without_match} of those both are wrong"
            if pair.agreed_without_match
            else ""
        )
        output.line(f"{' and '.join(pair.candidates)} agree on {pair.agreed} of {pair.total}{wrong}.")
    if report.fields:
        rows = [(field.name, f"{field.expected} of {field.total}") for field in report.fields]
        output.table(("field", "cases with an independent expected value"), rows)
