"""The `retire`, `reveal`, `hold` and `custody` commands: change and show cases' status."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ambit_replay.cli import output, shared
from ambit_replay.errors import InputError

if TYPE_CHECKING:
    from ambit_replay.api.custody import CustodyReport

app = typer.Typer()
Bundle = Annotated[Path, typer.Argument(metavar="BUNDLE", help="The bundle's folder.")]
Cases = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="NAME", help="A case's name, alias or id. May be repeated."),
]
AllCases = Annotated[bool, typer.Option("--all", help="Apply this to every case in the bundle.")]
Reason = Annotated[
    str,
    typer.Option(
        metavar="TEXT", help="The reason to record. It is public, so do not mention a protected case's event."
    ),
]
_SPREAD = "Publish the bundle again: others learn of this only from it."


@app.command()
def retire(
    bundle: Bundle,
    cases: Cases = None,
    all_cases: AllCases = False,
    leaked: Annotated[
        str | None,
        typer.Option(
            metavar="DATE|unknown", help="The date from which the case's content may have been public."
        ),
    ] = None,
    reason: Reason = "",
    as_json: shared.Json = False,
) -> None:
    """Take cases out of Core results permanently. Runs from before a leak still count."""
    from ambit_replay.api import notices

    since = None if leaked is None else _leak_date(leaked)
    with shared.command_options() as options:
        report = notices.retire(
            bundle, cases=cases or (), all_cases=all_cases, leaked=since, reason=reason, options=options
        )
    _print(report, as_json, _SPREAD)


@app.command()
def reveal(
    bundle: Bundle,
    cases: Cases = None,
    all_cases: AllCases = False,
    reason: Reason = "",
    as_json: shared.Json = False,
) -> None:
    """Make cases' keys public, so that anyone can recheck them. This retires them permanently."""
    from ambit_replay.api import notices

    with shared.command_options() as options:
        report = notices.reveal(
            bundle, cases=cases or (), all_cases=all_cases, reason=reason, options=options
        )
    _print(report, as_json, f"The keys are in the bundle, and `publish` now sends all of these. {_SPREAD}")


@app.command()
def hold(
    bundle: Bundle,
    cases: Cases = None,
    all_cases: AllCases = False,
    release: Annotated[
        bool, typer.Option("--release", help="End the hold, so that the runs count again.")
    ] = False,
    reason: Reason = "",
    as_json: shared.Json = False,
) -> None:
    """Count every run of some cases as pending, while a leak or a flaw is looked into."""
    from ambit_replay.api import notices

    with shared.command_options() as options:
        report = notices.hold(
            bundle, cases=cases or (), all_cases=all_cases, release=release, reason=reason, options=options
        )
    _print(report, as_json, _SPREAD)


@app.command()
def custody(
    bundle: Bundle,
    cases: Cases = None,
    amber: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write AMBER's manifests and redacted summaries here.")
    ] = None,
    spec: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --amber: your copy of AMBER's Core specification."),
    ] = None,
    protocol: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --amber: your copy of AMBER's distribution protocol."),
    ] = None,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Show each case's status, and check that the bundle is not an old or conflicting version."""
    from ambit_replay.api import custody as custody_api

    with shared.command_options(trust=trust) as options:
        report = custody_api.custody(
            bundle,
            cases=cases or (),
            amber=amber,
            spec=spec,
            protocol=protocol,
            unknown_signer=unknown_signer,
            options=options,
        )
    _print(report, as_json, f"Only {amber / 'public'} may be published." if amber else "")


def _leak_date(text: str) -> datetime | Literal["unknown"]:
    if text == "unknown":
        return "unknown"
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"--leaked {text} is not a date.",
            "Write it like 2026-03-01 or 2026-03-01T12:00:00Z, or `unknown`.",
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _print(report: "CustodyReport", as_json: bool, advice: str) -> None:
    if as_json:
        output.json_object(report)
        return
    rows = [
        (
            case.name,
            case.standing + ", on hold" * case.held,
            "revealed" if case.key and case.exposure != "public" else case.exposure,
            case.retired_at or "",
            case.leaked_at or "",
            "; ".join(case.reasons),
        )
        for case in report.cases
    ]
    output.table(("case", "counts as", "exposure", "retired", "public since", "why"), rows)
    output.line(f"The index of {report.bundle} is at version {report.version}. {advice}".strip())
