"""The `replay` and `export` commands: replay a result, or write its kit."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ambit_replay
from ambit_replay.cli import output, shared
from ambit_replay.cli.signers import print_signers

if TYPE_CHECKING:
    from ambit_replay.api.replay import ReplayedRun, ReplayReport

app = typer.Typer()
_OUTCOMES = {
    "identical": "the same outputs",
    "equivalent": "other outputs, the same verdicts",
    "diverged": "a run reached its end with another verdict",
    "inconclusive": "a run could be neither confirmed nor contradicted",
}
_UNCHECKED = {
    "unfinished": "the replay did not finish. Fix the cause shown above, and replay to a new folder.",
    "no-key": "you do not hold the case key. Send the author the file from `ambit-replay key export`, "
    "ask them to run `ambit-replay grant`, and replay with their new bundle or kit.",
    "no-oracle-verdict": "the result or the replay has no verdict from an oracle to compare. "
    "`ambit-replay show` says how each run was judged.",
}
_TAPES = {
    "exact": "Every model call and download matched its tape exactly.",
    "inexact": "Model calls differed only in noise, or a download was not on its tape. `show` says how.",
    "drifted": "A tape holds text that the replay never produced. `show` on the replay prints it.",
    "live": "The model was called again, so this is a new sample. It does not check the recorded one.",
}
_MAX_ROWS = 60


@app.command()
def replay(
    result: Annotated[
        Path, typer.Argument(metavar="RESULT_OR_KIT", help="The result folder or kit to replay.")
    ],
    folder: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="A new folder for your replay and its countersignature, or one to resume.",
        ),
    ],
    bundles: shared.Bundles = None,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Replay only N runs, chosen at random.")
    ] = None,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    live: shared.Live = False,
    prices: shared.Prices = None,
    max_cost: shared.MaxCost = None,
    allowed_fields: shared.AllowFields = None,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    jobs: shared.Jobs = None,
    offline: shared.Offline = False,
    as_json: shared.Json = False,
) -> None:
    """Run a result again, compare, and countersign what you found."""
    with shared.command_options(
        trust=trust,
        sandbox=sandbox,
        jobs=jobs,
        offline=offline,
        live=live,
        prices=prices,
        max_cost=max_cost,
        allowed_fields=allowed_fields or (),
    ) as options:
        report = ambit_replay.replay(
            result,
            folder,
            bundles=bundles or (),
            sample=sample,
            unknown_signer=unknown_signer,
            options=options,
        )
    if as_json:
        output.json_object(report)
    else:
        _print_replay(report)
    if report.outcome == "diverged":
        raise typer.Exit(1)
    is_undecided = report.verdicts == "unchecked" or any(_is_in_doubt(run) for run in report.runs)
    raise typer.Exit(4 if report.machine_failed else 5 if is_undecided else 0)


@app.command()
def export(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="The result folder or kit to export.")],
    kit: Annotated[Path, typer.Option("--output", "-o", metavar="KIT", help="The file to write.")],
    thin: Annotated[
        bool,
        typer.Option("--thin", help="Make a smaller kit, without the packages that a replay can download."),
    ] = False,
    bundles: shared.Bundles = None,
    trust: shared.Trust = None,
    offline: shared.Offline = False,
    as_json: shared.Json = False,
) -> None:
    """Write one file with all that a replay needs."""
    with shared.command_options(trust=trust, offline=offline) as options:
        report = ambit_replay.export(result, kit, bundles=bundles or (), thin=thin, options=options)
    if as_json:
        output.json_object(report)
        return
    needs = "Its replay fetches the locked packages." if thin else "It replays with no network."
    if report.fetch_only and not thin:
        needs = (
            f"Its replay fetches {', '.join(report.fetch_only)}, by hash. Their licences do not allow "
            "a copy in the kit."
        )
    size = f"{report.size / 1e6:.1f} MB" if report.size >= 1e6 else f"{report.size / 1e3:.0f} kB"
    output.line(f"Wrote {kit}, {size}. {needs}")
    if report.recheckers is None:
        output.line("Anyone can recheck its verdicts, since its cases are public.")
    else:
        output.line(
            f"Who can recheck its verdicts: {', '.join(report.recheckers) or 'nobody, from this kit'}."
        )
        for missing in report.cannot_recheck:
            more = f" and {len(missing.cases) - _MAX_ROWS} more" if len(missing.cases) > _MAX_ROWS else ""
            names = ", ".join(missing.cases[:_MAX_ROWS]) + more
            reader = missing.reader or ("Anyone else" if report.recheckers else "Its readers")
            output.line(f"{reader} cannot recheck: {names}.", "unsure")
        output.line("To change that, the author grants them those cases, and you export again.")
    if report.discloses:
        cases = output.count(len(report.discloses), "protected case")
        output.line(f"Keep it private: it holds the base and input of {cases}.", "unsure")


def _is_in_doubt(run: "ReplayedRun") -> bool:
    """Say whether to explain why a run is not endorsed. A live replay never endorses a run."""
    return not run.endorsed and run.tape != "live"


def _print_unchecked(runs: "list[ReplayedRun]") -> None:
    """Name the cases whose verdicts were not rechecked, grouped by the reason."""
    output.line(f"Verdicts were left unchecked for {output.count(len(runs), 'run')}.", "unsure")
    for reason, advice in _UNCHECKED.items():
        cases = list(dict.fromkeys(run.case for run in runs if run.unchecked_because == reason))
        if cases:
            more = f" and {len(cases) - _MAX_ROWS} more" if len(cases) > _MAX_ROWS else ""
            output.line(f"  {', '.join(cases[:_MAX_ROWS])}{more}: {advice}")


def _print_replay(report: "ReplayReport") -> None:
    if not all(party.trusted for party in report.signers):
        output.line("The result is intact, signer unknown:", "unsure")
        print_signers(report.signers)
    runs = report.runs if len(report.runs) <= _MAX_ROWS else [run for run in report.runs if not run.endorsed]
    rows = [
        (run.case, run.candidate, run.recorded, run.replayed, run.outcome, "yes" if run.endorsed else "no")
        for run in runs[:_MAX_ROWS]
    ]
    if rows:
        output.table(("case", "candidate", "recorded", "replayed", "outcome", "endorsed"), rows)
    extent = (
        f"A partial replay, of {output.count(len(report.runs), 'run')}," if report.partial else "The replay"
    )
    output.line(f"{extent} is {report.outcome}: {_OUTCOMES[report.outcome]}.", output.tone_of(report.outcome))
    output.line(
        f"It endorses {report.endorsed} of {output.count(report.replayable, 'run')}.",
        "good" if report.endorses else "unsure",
    )
    doubted = [run for run in report.runs if _is_in_doubt(run) and run.difference]
    for run in doubted[:_MAX_ROWS]:
        repeat = f" (repeat {run.repeat})" if run.repeat > 1 else ""
        output.line(f"Not endorsed: {run.candidate} on {run.case}{repeat}: {run.difference}")
    if len(doubted) > _MAX_ROWS:
        output.line(f"--json lists {len(doubted) - _MAX_ROWS} more.", "faint")
    if report.first_difference and not doubted:
        output.line(f"First difference: {report.first_difference}")
    if report.verdicts == "rechecked":
        output.line("The verdicts were rechecked with the cases' own oracles.")
    else:
        _print_unchecked([run for run in report.runs if run.same_verdict is None])
    if report.tape != "none":
        output.line(_TAPES[report.tape])
    if any(run.attested_timeout for run in report.runs):
        output.line("A timeout is attested, not reproduced: its run was ended at the same model call.")
    if report.own_result:
        output.line("You have a role in this result, so your replay is not independent.", "faint")
    output.line(f"Your countersignature is in {report.replay}.")
