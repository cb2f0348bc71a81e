"""The `case check` and `case shell` commands: test and debug a case."""

import contextlib
import enum
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.authoring.check.shell import TrialReport
    from ambit_replay.authoring.check_report import CheckReport, Problem

app = typer.Typer()

_LOG_LINES = 40
_LINE_WIDTH = 400


class Role(enum.StrEnum):
    CANDIDATE = "candidate"
    ORACLE = "oracle"


@app.command()
def check(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Case folders, or folders that contain them.")
    ],
    repeat: Annotated[int, typer.Option(min=1, metavar="N", help="How many times to run each control.")] = 3,
    control: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Run only this control, once, and keep its files and logs. `nothing` is the control that "
            "does nothing.",
        ),
    ] = None,
    keep: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder in which --control keeps those files. [default: in your home]"
        ),
    ] = None,
    jobs: shared.Jobs = None,
    live: shared.Live = False,
    offline: shared.Offline = False,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Run the controls of every case at or below each DIR, repeatedly, and scan it for leaks."""
    from ambit_replay.api import case_check as case_check_api

    if (keep and control is None) or (control is not None and len(folders) > 1):
        raise typer.BadParameter("--keep needs --control, and --control takes only one case.")
    with shared.command_options(jobs=jobs, live=live, offline=offline, sandbox=sandbox) as options:
        if control is not None:
            trial = case_check_api.check_control(folders[0], control, keep=keep, options=options)
            _print_trial(trial, folders[0], as_json)
            raise typer.Exit(0 if trial.ok else 1)
        reports = case_check_api.check_cases(folders, repeat=repeat, options=options)
    ok = all(report.ok for report in reports)
    if not as_json:
        _print_reports(reports)
    elif len(reports) == 1:
        output.json_object(reports[0], cases=reports)
    else:
        output.json_object({"ok": ok, "cases": reports})
    raise typer.Exit(0 if ok else 1)


@app.command()
def shell(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The case's folder.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="A command to run in place of bash.")
    ] = None,
    role: Annotated[
        Role, typer.Option("--as", help="Whether to open the candidate's sandbox or the oracle's.")
    ] = Role.CANDIDATE,
    control: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="A control to mount at /candidate. With --as oracle, it runs before the shell opens.",
        ),
    ] = "nothing",
    offline: shared.Offline = False,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Open a shell in the exact sandbox, as the candidate or the oracle. Nothing is kept or signed."""
    from ambit_replay.api import case_check as case_check_api

    with shared.command_options(offline=offline, sandbox=sandbox) as options, _stdout_kept_clear(as_json):
        report = case_check_api.case_shell(
            folder, command or (), role=role.value, control=control, options=options
        )
    if report.limit:
        output.notice(f"The sandbox ran into its limit on {report.limit}.")
    if as_json:
        output.json_object(report)
    raise typer.Exit(1 if report.exit_code is None else report.exit_code)


@contextlib.contextmanager
def _stdout_kept_clear(wanted: bool) -> Iterator[None]:
    """Send what the sandbox prints to standard error, so that standard output is one JSON object."""
    saved = os.dup(1)
    try:
        os.dup2(2 if wanted else 1, 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _print_trial(trial: "TrialReport", folder: Path, as_json: bool) -> None:
    if as_json:
        output.json_object(trial)
        return
    output.line(f"{trial.control}: {trial.verdict} ({trial.summary})", "good" if trial.ok else "bad")
    for problem in trial.problems:
        _print_problem(problem)
    output.line(f"\nIts workspace, output and logs are in {trial.kept}. To open the oracle's sandbox:")
    output.command("case", "shell", folder, "--as", "oracle", "--control", trial.control)


def _print_reports(reports: Sequence["CheckReport"]) -> None:
    if len(reports) == 1:
        _print_report(reports[0])
        return
    for report in reports:
        if report.problems or report.notes or report.flaky:
            output.line(f"{report.name} ({report.folder})", "strong")
            _print_report(report)
            output.line()
    rows = [(each.name, "ok" if each.ok else "failed", len(each.problems)) for each in reports]
    output.table(("case", "check", "problems"), rows)
    output.line(f"{sum(report.ok for report in reports)} of {len(reports)} cases passed their check.")


def _print_report(report: "CheckReport") -> None:
    rows = [
        (each.name, each.expect or "?", " ".join(each.verdicts), "ok" if each.ok else "failed")
        for each in report.controls
    ]
    output.table(("control", "must", "got", ""), rows)
    if report.cheats:
        stopped = sum(each.ok for each in report.cheats)
        output.line(f"Known cheats: {stopped} of {len(report.cheats)} stopped.")
    if report.fail_to_pass or report.pass_to_pass:
        output.line(
            f"Tests: {len(report.fail_to_pass)} fail-to-pass, {len(report.pass_to_pass)} pass-to-pass."
        )
    for test in report.flaky:
        output.line(f"flaky: {test}", "unsure")
    for note in report.notes:
        output.line(f"note: {note}", "unsure")
    for problem in report.problems:
        _print_problem(problem)
    if report.ok:
        runs = output.count(report.repeats, "run")
        output.line(f"{report.name} passed its check: {runs} of each control, in {report.sandbox}.", "good")
    else:
        verdict = "is unstable" if report.unstable else "failed its check"
        output.line(f"\n{report.name} {verdict}: {output.count(len(report.problems), 'problem')}.", "bad")


def _print_problem(problem: "Problem") -> None:
    output.line(f"\n{problem.message}", "bad")
    output.line(f"  stage: {problem.stage}")
    if problem.limit:
        output.line(f"  limit: {problem.limit}")
    for criterion in problem.unmet:
        detail = " ".join(criterion.detail.split())[:_LINE_WIDTH]
        output.line(f"  {criterion.status}: {criterion.name}" + (f" ({detail})" if detail else ""))
    for log in problem.logs:
        lines = log.text.splitlines()
        output.line(f"  {log.name}" + (f", its last {_LOG_LINES} lines:" if len(lines) > _LOG_LINES else ":"))
        for text in lines[-_LOG_LINES:]:
            output.line(f"  | {text[:_LINE_WIDTH]}", "faint")
    if problem.remedy:
        output.line(f"  {problem.remedy}")
    output.line("  To reproduce it:")
    output.command(*problem.reproduce)
