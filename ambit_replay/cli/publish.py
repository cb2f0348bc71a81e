"""The `publish` and `pull` commands: send and fetch bundles, results and replays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ambit_replay.cli import output, shared

app = typer.Typer()
Replace = Annotated[
    bool,
    typer.Option(
        "--replace", help="Overwrite the destination, even if it is not an earlier version of the same thing."
    ),
]
_MAX_LINES = 12


@app.command()
def publish(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="The folder of the bundle, result or replay to publish.")
    ],
    destination: Annotated[
        str, typer.Argument(metavar="DEST", help="Where to send it: REGISTRY/NAME[:TAG], or a folder.")
    ],
    private: Annotated[
        bool, typer.Option("--private", help="Send protected content too. DEST must not be public.")
    ] = False,
    allow_anonymous: Annotated[
        bool, typer.Option("--allow-anonymous", help="With --private: accept a registry that needs no login.")
    ] = False,
    with_outputs: Annotated[
        bool, typer.Option("--with-outputs", help="Also send candidates' answers to hidden-oracle cases.")
    ] = False,
    replace: Replace = False,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Send a bundle, a result or a replay to a registry or a folder, withholding what is protected."""
    from ambit_replay.api.publish import publish as publish_path

    with shared.command_options(trust=trust) as options:
        report = publish_path(
            path,
            destination,
            private=private,
            allow_anonymous=allow_anonymous,
            with_outputs=with_outputs,
            replace=replace,
            unknown_signer=unknown_signer,
            options=options,
        )
    if as_json:
        output.json_object(report)
        return
    replays = f" and {output.count(report.replays, 'replay')}" if report.replays else ""
    output.line(f"Published the {report.kind}{replays} to {report.destination}.", "good")
    _print_traffic(report.moved, report.moved_bytes, report.present)
    if report.pinned:
        output.line(f"This exact version is {report.pinned}.")
    _print_withheld(report.withheld)
    if report.private:
        output.line("Private parts were sent. If the public can read them, retire the cases.", "unsure")
    elif report.withheld:
        output.line("--private sends these to a private place. `reveal` makes a case public, and retires it.")


@app.command()
def pull(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="Where to fetch from: REGISTRY/NAME[:TAG], or a folder.")
    ],
    folder: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="A new folder, or an earlier copy to update."),
    ],
    replays: Annotated[
        bool, typer.Option(help="Also fetch the replays that are published with a result.")
    ] = True,
    replays_from: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="Another place to look for replays.")
    ] = None,
    allow_older: Annotated[
        bool,
        typer.Option(
            "--allow-older", help="Accept a version of a bundle that is older than one you have already seen."
        ),
    ] = False,
    replace: Replace = False,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Fetch and verify a bundle, a result or a replay from a registry or a folder."""
    from ambit_replay.api.pull import pull as pull_source

    with shared.command_options(trust=trust) as options:
        report = pull_source(
            source,
            folder,
            replays=replays,
            replays_from=replays_from or (),
            allow_older=allow_older,
            replace=replace,
            unknown_signer=unknown_signer,
            options=options,
        )
    if as_json:
        output.json_object(report)
        return
    replayed = f", with {output.count(len(report.replays), 'replay')}" if report.replays else ""
    found = "It is verified" if report.trusted else "It is intact, signer unknown"
    output.line(f"Pulled the {report.kind} into {folder}{replayed}. {found}.")
    for party in (each for each in report.signers if not each.trusted):
        output.line(f"  {party.signer} signed as {', '.join(party.roles)}.", "unsure")
    _print_traffic(report.moved, report.moved_bytes, report.present)
    _print_withheld(report.withheld)
    for skipped in report.skipped:
        output.line(f"Left out the replay {skipped.place}. {skipped.reason}", "unsure")


def _print_traffic(moved: int, size: int, present: int) -> None:
    output.line(f"Moved {output.count(moved, 'blob')} ({size:,} bytes); {present} already there.", "faint")


def _print_withheld(withheld: Sequence[str]) -> None:
    output.line("Withheld:" if withheld else "Nothing is withheld.")
    for part in withheld[:_MAX_LINES]:
        output.line(f"  - {part}")
    if len(withheld) > _MAX_LINES:
        output.line(f"  and {len(withheld) - _MAX_LINES} more; --json lists all.")
