"""The `claim` command: writes or checks a conformance claim."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared
from ambit_replay.cli.signers import print_signers, print_witness
from ambit_replay.errors import InputError

if TYPE_CHECKING:
    from ambit_replay.api.claim import ClaimReport
    from ambit_replay.api.claim_check import ClaimCheck

app = typer.Typer()


@app.command()
def claim(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="RESULT|CLAIM",
            help="The result to make a claim from or, with --check, the claim's folder.",
        ),
    ],
    folder: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder for the claim."),
    ] = None,
    candidate: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The candidate to make the claim for, if the result has several."),
    ] = None,
    suite: shared.SuiteName = None,
    replays: Annotated[
        list[Path] | None,
        typer.Option(
            "--replay",
            metavar="DIR",
            help="Someone's replay of the result, to count as evidence. May be repeated.",
        ),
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
    from ambit_replay.api import claim as claim_api
    from ambit_replay.api import claim_check as claim_check_api

    writing = (folder, candidate, suite, bundles, air_gapped)
    if any(writing) if check else not folder or any((kit, cases, unknown_signer)):
        raise InputError(
            "`claim` either writes a claim or checks one.",
            "Write one with `claim RESULT -o DIR [--candidate --suite --bundle --air-gapped]`. "
            "Check one with `claim DIR --check [--kit --cases --unknown-signer]`.",
        )
    with shared.command_options(trust=trust) as options:
        if folder:
            written = claim_api.claim(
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
            checked = claim_check_api.check_claim(
                path,
                kit=kit,
                replays=replays or (),
                cases=cases,
                unknown_signer=unknown_signer,
                options=options,
            )
            show_check(checked, as_json=as_json)


def show_check(found: "ClaimCheck", *, as_json: bool) -> None:
    """Print the outcome of checking a claim."""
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
    if found.witness:
        print_witness(found.witness)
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
