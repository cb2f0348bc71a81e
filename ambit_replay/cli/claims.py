"""`conformance` and `claim`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.api.claims import ClaimCheck, ClaimReport
    from ambit_replay.api.conformance import ConformanceReport
    from ambit_replay.formats.claim import Score

app = typer.Typer()

SuiteName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which suite, if the result has several.")
]
_MAX_FAILURES = 20


@app.command()
def conformance(
    result: Annotated[Path, typer.Argument(metavar="RESULT")],
    suite: SuiteName = None,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Score a result as a conformance suite: matches by part, and agreement between candidates."""
    from ambit_replay.api import conformance as api

    with shared.command_options(trust=trust) as options:
        report = api.conformance(result, suite=suite, unknown_signer=unknown_signer, options=options)
    if as_json:
        output.json_object(report)
    else:
        _show_scores(report)
    scores = [each.score for each in report.candidates]
    if any(score.failed for score in scores):
        raise typer.Exit(1)
    raise typer.Exit(5 if any(score.undecided for score in scores) else 0)


@app.command()
def claim(
    path: Annotated[Path, typer.Argument(metavar="RESULT|CLAIM")],
    folder: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder for the claim."),
    ] = None,
    candidate: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which, if the result has several.")
    ] = None,
    suite: SuiteName = None,
    replays: Annotated[
        list[Path] | None, typer.Option("--replay", metavar="DIR", help="Someone's replay of the result.")
    ] = None,
    bundles: shared.Bundles = None,
    air_gapped: Annotated[
        bool, typer.Option("--air-gapped", help="Put the environments in the kit too.")
    ] = False,
    check: Annotated[bool, typer.Option("--check", help="Check a claim against its evidence.")] = False,
    kit: Annotated[
        Path | None,
        typer.Option("--kit", metavar="KIT", help="With --check: the evidence, if it is elsewhere."),
    ] = None,
    cases: Annotated[
        Path | None,
        typer.Option(metavar="BUNDLE", help="With --check: your own import of the suite, sealed."),
    ] = None,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Write a signed conformance claim from a result, or check one."""
    from ambit_replay.api import claims as api
    from ambit_replay.errors import InputError

    writing = (folder, candidate, suite, bundles, air_gapped)
    if any(writing) if check else not folder or any((kit, cases, unknown_signer)):
        raise InputError(
            "`claim` either writes a claim or checks one.",
            "Write one with `claim RESULT -o DIR [--candidate --suite --bundle --air-gapped]`. "
            "Check one with `claim DIR --check [--kit --cases --unknown-signer]`.",
        )
    with shared.command_options(trust=trust) as options:
        if folder:
            written = api.claim(
                path,
                folder,
                candidate=candidate,
                suite=suite,
                replays=replays or (),
                bundles=bundles or (),
                air_gapped=air_gapped,
                options=options,
            )
            _show_claim(written, as_json=as_json)
        else:
            checked = api.check_claim(
                path,
                kit=kit,
                replays=replays or (),
                cases=cases,
                unknown_signer=unknown_signer,
                options=options,
            )
            show_check(checked, as_json=as_json)


def show_check(found: "ClaimCheck", *, as_json: bool) -> None:
    from ambit_replay.cli.verifying import print_signers

    answer, body = "verified" if found.trusted else "intact, signer unknown", found.claim
    if as_json:
        output.json_object(found, kind="claim", answer=answer)
        return
    output.line(
        f"The claim {found.folder} is {answer}: all that it says follows from its evidence.",
        "good" if found.trusted else "unsure",
    )
    print_signers(found.signers)
    output.line(f"{body.implementation.name} on {body.suite.name}: {found.headline}.", "strong")
    for sentence in (*body.limitations, *body.disclosures):
        output.line(f"  - {sentence}")
    if found.testing != body.testing:
        output.line(
            f"It calls itself {body.testing}. By the replayers whom you trust, it is {found.testing}."
        )
    output.line("The verdicts are their signer's word. Only a replay of the kit shows that they hold.")
    if not found.cases_compared:
        output.line(
            "To test that its cases are the suite's, use `claim --check --cases` with your own import."
        )


def _show_claim(report: "ClaimReport", *, as_json: bool) -> None:
    if as_json:
        output.json_object(report)
        return
    body = report.claim
    output.line(f"{body.implementation.name} on {body.suite.name}: {report.headline}.", "strong")
    for sentence in body.limitations:
        output.line(f"  - {sentence}")
    if report.kit is None:
        output.line(f"Wrote {report.folder} without a kit, which would give away cases that are not public.")
        output.line("Whoever is to check it needs one from `ambit-replay export`.")
        return
    output.line(f"Wrote {report.folder}. Anyone who has that folder can check it, and run it again:")
    output.command("claim", report.folder, "--check", "--unknown-signer")
    output.command("replay", report.kit, "-o", "DIR", "--unknown-signer")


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
