"""The `run` and `judge` commands: run candidates and judge their answers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ambit_replay
from ambit_replay.cli import output, shared
from ambit_replay.errors import InputError

if TYPE_CHECKING:
    from ambit_replay.results.summary import RunReport, RunSummary

app = typer.Typer()
AllowFailures = Annotated[
    bool,
    typer.Option(
        "--allow-failures",
        help="Exit with 0 even if candidates fail, unless a run breaks the rules or has no valid verdict.",
    ),
]
_MAX_ROWS = 60
_PLAN, _CHOOSING = "The signed plan", "Choosing cases"


@app.command()
def run(
    cases: Annotated[
        list[Path], typer.Argument(metavar="BUNDLE_OR_CASE_FOLDER...", help="The cases to run.")
    ],
    result: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="RESULT", help="A new folder for the result, or one to resume."
        ),
    ],
    candidates: Annotated[
        list[Path] | None,
        typer.Option("--candidate", "-c", metavar="DIR", help="A candidate's folder. May be repeated."),
    ] = None,
    extend: Annotated[
        bool,
        typer.Option(
            "--extend",
            help="Add these cases, candidates or repeats to RESULT, and run only what is new. All that it "
            "has stays, so it needs no --candidate for those.",
            rich_help_panel=_PLAN,
        ),
    ] = False,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            metavar="API/NAME",
            help="The model that the candidates call. May be repeated.",
            rich_help_panel=_PLAN,
        ),
    ] = None,
    repeat: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="How many times to run each candidate on each case. [default: 1]",
            rich_help_panel=_PLAN,
        ),
    ] = None,
    retries: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=100,
            metavar="N",
            help="How many times to retry a run after an infrastructure failure. [default: 1]",
            rich_help_panel=_PLAN,
        ),
    ] = None,
    budget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Replace one of the cases' own limits, such as seconds=120.",
            rich_help_panel=_PLAN,
        ),
    ] = None,
    judges: Annotated[
        list[Path] | None,
        typer.Option(
            "--judge",
            metavar="FILE",
            help="A judge's exported key. If any are named, only they may judge.",
            rich_help_panel=_PLAN,
        ),
    ] = None,
    witness: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Register every attempt with this witness, and call models through it.",
            rich_help_panel=_PLAN,
        ),
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option(
            "--case",
            metavar="NAME",
            help="Run only the cases with this name. It may have wildcards.",
            rich_help_panel=_CHOOSING,
        ),
    ] = None,
    tags: Annotated[
        list[str] | None,
        typer.Option(
            "--tag", metavar="TAG", help="Run only the cases with this tag.", rich_help_panel=_CHOOSING
        ),
    ] = None,
    case_class: Annotated[
        str | None,
        typer.Option(
            "--class",
            metavar="CLASS",
            help="Run only core cases, or only synthetic_supplement ones.",
            rich_help_panel=_CHOOSING,
        ),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Run on the Ray cluster at this address. `auto` finds one that is running.",
            rich_help_panel=shared.RUNNING,
        ),
    ] = None,
    allow_failures: AllowFailures = False,
    live: shared.Live = False,
    prices: shared.Prices = None,
    max_cost: shared.MaxCost = None,
    allowed_fields: shared.AllowFields = None,
    trust: shared.Trust = None,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    jobs: shared.Jobs = None,
    offline: shared.Offline = False,
    as_json: shared.Json = False,
) -> None:
    """Run candidates on cases, judge them, and sign the result. Repeating the command resumes it."""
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
        report = ambit_replay.run(
            cases,
            candidates or (),
            result,
            models=models or (),
            repeat=repeat,
            retries=retries,
            budget=dict(map(_key_and_value, budget or ())),
            judges=judges or (),
            names=names or (),
            tags=tags or (),
            case_class=case_class,
            ray=ray,
            witness=witness,
            extend=extend,
            options=options,
        )
    finish_with(report, allow_failures=allow_failures, as_json=as_json)


@app.command()
def judge(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="The result folder whose runs to judge.")],
    bundles: shared.Bundles = None,
    amend: Annotated[
        str | None,
        typer.Option(
            metavar="REASON",
            help="As the author, judge every run by the corrected oracles in --bundle. The first verdicts "
            "stay on record, and the reason is public.",
        ),
    ] = None,
    allow_failures: AllowFailures = False,
    live: shared.Live = False,
    prices: shared.Prices = None,
    max_cost: shared.MaxCost = None,
    trust: shared.Trust = None,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    jobs: shared.Jobs = None,
    offline: shared.Offline = False,
    as_json: shared.Json = False,
) -> None:
    """Judge a result's stored runs, on another machine, again, or by a corrected oracle."""
    with shared.command_options(
        trust=trust, sandbox=sandbox, jobs=jobs, offline=offline, live=live, prices=prices, max_cost=max_cost
    ) as options:
        report = ambit_replay.judge(result, bundles=bundles or (), amend=amend, options=options)
    finish_with(report, allow_failures=allow_failures, as_json=as_json)


def finish_with(report: "RunReport", *, allow_failures: bool, as_json: bool) -> None:
    """Print the outcome of `run` or `judge`, and exit with the matching code."""
    if as_json:
        output.json_object(report)
    else:
        _print_report(report)
    raise typer.Exit(_exit_code(report, allow_failures))


def _key_and_value(pair: str) -> tuple[str, str]:
    key, separator, value = pair.partition("=")
    if not separator:
        raise InputError(f"--budget {pair} is not KEY=VALUE.", "Write it like --budget seconds=120.")
    return key.strip(), value.strip()


def _exit_code(report: "RunReport", allow_failures: bool) -> int:
    state, counts = ambit_replay.State, report.counts
    if counts[state.INFRASTRUCTURE]:
        return 4
    nothing_ran = counts[state.UNSUPPORTED] == len(report.runs)
    if counts[state.VIOLATION] or ((counts[state.FAILURE] or nothing_ran) and not allow_failures):
        return 1
    return 5 if counts[state.PENDING] else 0


def _why(run: "RunSummary") -> str:
    was = f"its first verdict was {run.first_state}" if run.first_state not in (None, run.state) else ""
    return "; ".join(filter(None, (was, run.reason)))


def _print_report(report: "RunReport") -> None:
    runs = list(report.runs)
    if len(runs) > _MAX_ROWS:
        runs = [each for each in runs if each.state is not ambit_replay.State.SUCCESS][:_MAX_ROWS]
    repeats = any(each.repeat > 1 for each in report.runs)
    rows = [
        (
            each.case,
            f"{each.candidate} #{each.repeat}" if repeats else each.candidate,
            each.state,
            _why(each),
        )
        for each in runs
    ]
    if rows:
        output.table(("case", "candidate", "state", "why"), rows)
    if len(runs) < len(report.runs):
        output.line(f"{len(report.runs) - len(runs)} runs are not listed; --json lists all.", "faint")
    for standing, counts in report.counts_by_standing.items():
        totals = ", ".join(f"{number} {state}" for state, number in counts.items() if number)
        output.line(f"{standing.capitalize()} cases, {output.count(sum(counts.values()), 'run')}: {totals}.")
    for change in report.later_changes:
        output.line(change, "unsure")
    if report.unfiltered:
        from ambit_replay.results.summary import describe_unfiltered

        output.line(describe_unfiltered(report.unfiltered), "unsure")
    if report.shared_isolation:
        output.line("Isolation is shared: code under test may have run in the oracle's sandbox.", "faint")
    output.line(f"The signed result is in {report.result}.")
