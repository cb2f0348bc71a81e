"""The `seal` and `grant` commands: seal cases and share their keys."""

from pathlib import Path
from typing import Annotated

import typer

import ambit_replay
from ambit_replay.cli import output, shared

app = typer.Typer()


@app.command()
def seal(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Case folders, or folders that contain them.")
    ],
    bundle: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="BUNDLE",
            help="A new folder for the bundle, or a bundle of yours to add the cases to.",
        ),
    ],
    offline: shared.Offline = False,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Encrypt the oracle of every case at or below each DIR, and sign the cases into a bundle."""
    with shared.command_options(offline=offline, sandbox=sandbox) as options:
        report = ambit_replay.seal(folders, bundle, options=options)
    if as_json:
        output.json_object(report)
        return
    output.table(
        ("case", "exposure", "case id"), [(case.name, case.exposure, case.case_id) for case in report.cases]
    )
    kept = f", which also holds {output.count(len(report.kept), 'other case')}" if report.kept else ""
    output.line(f"Sealed {output.count(len(report.cases), 'case')} into {bundle}{kept}.")


@app.command()
def grant(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A bundle that you sealed.")],
    to: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="The other person's public keys, as their `key export` wrote them."
        ),
    ],
    cases: Annotated[
        list[str] | None,
        typer.Option(
            "--case", metavar="NAME", help="Grant only this case. May be repeated. [default: every case]"
        ),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Let someone open your cases' oracles, to judge runs or recheck verdicts."""
    with shared.command_options() as options:
        report = ambit_replay.grant(bundle, to, cases=cases or (), options=options)
    if as_json:
        output.json_object(report)
        return
    output.line(
        f"Granted {output.count(len(report.cases), 'case')} to {report.to}. This cannot be taken back."
    )
    if earlier := report.earlier_versions:
        names = ", ".join(dict.fromkeys(case.name for case in earlier))
        output.line(
            f"It also covers {output.count(len(earlier), 'earlier version')} of {names}, for older results."
        )
    output.line(f"The grant is in {bundle}: send them that bundle, or a kit exported from now on.")
