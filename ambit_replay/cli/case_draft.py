"""The `case from-git`, `case from-pypi` and `case mine` commands: draft cases from real fixes."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared
from ambit_replay.cli.draft_options import with_draft_options

if TYPE_CHECKING:
    from ambit_replay.authoring.history.draft import DraftReport
    from ambit_replay.authoring.history.event import DraftChoices
    from ambit_replay.authoring.mining.miner import MineReport

app = typer.Typer()

Repository = Annotated[
    str, typer.Argument(metavar="REPO", help="The git repository: a folder, a git bundle or a URL.")
]
Project = Annotated[
    str, typer.Option(metavar="PATH", help="The project's folder, if the repository holds several projects.")
]
NoHistory = Annotated[
    bool, typer.Option("--no-history", help="Leave the git history out of the candidate's workspace.")
]

_TESTS_SHOWN = 10
_SUBJECT_WIDTH, _REASON_WIDTH = 50, 160


@app.command("from-pypi")
@with_draft_options()
def from_pypi(
    project: Annotated[str, typer.Argument(metavar="NAME", help="The package's name on PyPI.")],
    old: Annotated[str, typer.Argument(metavar="OLD", help="The version that has the bug.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The version that fixes it.")],
    folder: shared.NewFolder,
    *,
    choices: "DraftChoices",
    live: shared.Live = False,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Draft a case from two releases: OLD is the base, and NEW gives the tests and the answer."""
    from ambit_replay.api.case_draft import case_from_pypi

    with shared.command_options(sandbox=sandbox, live=live) as options:
        report = case_from_pypi(project, old, new, folder, choices=choices, options=options)
    _show(report, as_json)


@app.command("from-git")
@with_draft_options()
def from_git(
    repository: Repository,
    fix: Annotated[
        str,
        typer.Argument(
            metavar="FIX", help="The commit that fixes the bug, or a range of commits as BASE..FIX."
        ),
    ],
    folder: shared.NewFolder,
    *,
    choices: "DraftChoices",
    project: Project = "",
    no_history: NoHistory = False,
    live: shared.Live = False,
    offline: shared.Offline = False,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Draft a case from a commit: the state before it is the base, and it gives the tests and the answer."""
    from ambit_replay.api.case_draft import case_from_git

    with shared.command_options(offline=offline, sandbox=sandbox, live=live) as options:
        report = case_from_git(
            repository, fix, folder, project=project, history=not no_history, choices=choices, options=options
        )
    _show(report, as_json)


@app.command()
@with_draft_options(without=("task", "name", "cutoff", "no_trial"))
def mine(
    repository: Repository,
    folder: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="DIR", help="A new folder for the cases, or one to resume in."
        ),
    ],
    revisions: Annotated[
        str,
        typer.Argument(
            metavar="[RANGE]", help="The commits to search: FIRST..LAST, or one commit and all its history."
        ),
    ] = "HEAD",
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Try only the commits from this date on, or after this commit."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop at the newest N cases, made now or earlier.")
    ] = None,
    *,
    choices: "DraftChoices",
    repeat: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many times each case's check runs each control.")
    ] = 2,
    project: Project = "",
    no_history: NoHistory = False,
    live: shared.Live = False,
    prices: shared.Prices = None,
    max_cost: shared.MaxCost = None,
    jobs: shared.Jobs = None,
    offline: shared.Offline = False,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Draft and check a case for each suitable commit. Repeat it to resume."""
    from ambit_replay.api.case_draft import case_mine
    from ambit_replay.errors import MachineError

    with shared.command_options(
        offline=offline, sandbox=sandbox, jobs=jobs, live=live, prices=prices, max_cost=max_cost
    ) as options:
        report = case_mine(
            repository,
            folder,
            revisions=revisions,
            since=since,
            limit=limit,
            repeat=repeat,
            project=project,
            history=not no_history,
            choices=choices,
            options=options,
        )
    if as_json:
        output.json_object(report)
    else:
        _show_mined(report, folder)
    if failed := sum(each.machine_failed for each in report.skipped):
        output.notice(
            f"This machine failed on {output.count(failed, 'commit')}. Repeat the command to try again."
        )
        raise typer.Exit(MachineError.exit_code)
    raise typer.Exit(0 if report.cases else 1)


def _show_mined(report: "MineReport", folder: Path) -> None:
    if report.cases:
        rows = [
            (each.commit[:8], each.name, each.fail_to_pass, each.pass_to_pass, each.subject[:_SUBJECT_WIDTH])
            for each in report.cases
        ]
        output.table(("commit", "case", "fail-to-pass", "pass-to-pass", "subject"), rows)
        output.line()
    if tried := [each for each in report.skipped if each.tried]:
        reasons = [
            (each.commit[:8], each.subject[:_SUBJECT_WIDTH], each.reason.splitlines()[0][:_REASON_WIDTH])
            for each in tried
        ]
        output.table(("skipped", "subject", "reason"), reasons)
        output.line()
    for reason, number in Counter(each.reason for each in report.skipped if not each.tried).most_common():
        output.line(f"Not tried because {reason}: {output.count(number, 'commit')}.")
    if report.not_reached:
        output.line(f"Not reached because of the limit: {output.count(report.not_reached, 'commit')}.")
    made, commits = output.count(len(report.cases), "checked case"), len(report.cases) + len(tried)
    output.line(
        f"{output.count(commits, 'commit')} tried, and {made} from them in {folder}.",
        "good" if report.cases else "bad",
    )
    if report.cases:
        output.line("Read their tasks, in input/task.md, and then seal them:")
        output.command("seal", folder, "-o", f"{folder.resolve().name}.bundle")


def _show(report: "DraftReport", as_json: bool) -> None:
    from ambit_replay.formats.document import iso

    if as_json:
        output.json_object(report, cutoff=iso(report.cutoff))
        return
    output.line(f"Drafted the case {report.name} in {report.folder}, with the cutoff {iso(report.cutoff)}.")
    if report.fail_to_pass is not None:
        fixed, kept = report.fail_to_pass, report.pass_to_pass or ()
        output.line(
            f"The fix repairs {output.count(len(fixed), 'test')}, and {len(kept)} must go on passing:"
        )
        for test in fixed[:_TESTS_SHOWN]:
            output.line(f"  {test}")
        if len(fixed) > _TESTS_SHOWN:
            output.line(f"  and {len(fixed) - _TESTS_SHOWN} more")
    output.line("Make sure that input/task.md says what the tests ask for, and check the case:")
    output.command("case", "check", report.folder)
