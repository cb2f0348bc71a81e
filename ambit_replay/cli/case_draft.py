"""`case from-git` and `case from-pypi`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.authoring.history.draft import DraftReport

app = typer.Typer()

Task = Annotated[Path | None, typer.Option(metavar="FILE", help="The task's text, which you write.")]
Template = Annotated[Path | None, typer.Option(metavar="FILE", help="A case.toml with settings to share.")]
Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="The case's name, if not DIR's.")]
Cutoff = Annotated[str | None, typer.Option(metavar="TIME", help="A moment between the base and the fix.")]
Tests = Annotated[
    list[str] | None, typer.Option("--test", metavar="PATH", help="Run only this file, folder or pytest id.")
]
TestFiles = Annotated[
    list[str] | None, typer.Option(metavar="PATTERN", help="Further files that belong to the tests.")
]
TestCommand = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="In place of pytest. It writes JUnit XML to /verdict.")
]
Packages = Annotated[
    list[str] | None, typer.Option("--package", metavar="SPEC", help="Add or replace a conda-forge package.")
]
Pip = Annotated[list[str] | None, typer.Option(metavar="SPEC", help="Add or replace a pip requirement.")]
NoTrial = Annotated[bool, typer.Option("--no-trial", help="Write the draft without running its tests.")]

_TESTS_SHOWN = 10


@app.command("from-pypi")
def from_pypi(
    project: Annotated[str, typer.Argument(metavar="NAME")],
    old: Annotated[str, typer.Argument(metavar="OLD")],
    new: Annotated[str, typer.Argument(metavar="NEW")],
    folder: shared.NewFolder,
    task: Task = None,
    template: Template = None,
    name: Name = None,
    cutoff: Cutoff = None,
    tests: Tests = None,
    test_files: TestFiles = None,
    test_command: TestCommand = None,
    packages: Packages = None,
    pip: Pip = None,
    no_trial: NoTrial = False,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Draft a case from two releases: OLD is the base, and NEW gives the tests and the answer."""
    from ambit_replay.api.case_draft import case_from_pypi
    from ambit_replay.authoring.history.event import DraftChoices

    choices = DraftChoices(
        task=task,
        template=template,
        name=name,
        cutoff=cutoff,
        tests=tests or (),
        test_files=test_files or (),
        test_command=test_command,
        packages=packages or (),
        pip=pip or (),
        trial=not no_trial,
    )
    with shared.command_options(sandbox=sandbox) as options:
        report = case_from_pypi(project, old, new, folder, choices=choices, options=options)
    _show(report, as_json)


@app.command("from-git")
def from_git(
    repository: Annotated[str, typer.Argument(metavar="REPO", help="A folder, a git bundle or an address.")],
    fix: Annotated[str, typer.Argument(metavar="FIX", help="A commit, or BASE..FIX.")],
    folder: shared.NewFolder,
    task: Task = None,
    template: Template = None,
    name: Name = None,
    cutoff: Cutoff = None,
    tests: Tests = None,
    test_files: TestFiles = None,
    test_command: TestCommand = None,
    packages: Packages = None,
    pip: Pip = None,
    project: Annotated[
        str, typer.Option(metavar="PATH", help="One project's folder in the repository.")
    ] = "",
    no_history: Annotated[bool, typer.Option("--no-history", help="Give the candidate no .git.")] = False,
    no_trial: NoTrial = False,
    offline: shared.Offline = False,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Draft a case from a commit: the state before it is the base, and it gives the tests and the answer."""
    from ambit_replay.api.case_draft import case_from_git
    from ambit_replay.authoring.history.event import DraftChoices

    choices = DraftChoices(
        task=task,
        template=template,
        name=name,
        cutoff=cutoff,
        tests=tests or (),
        test_files=test_files or (),
        test_command=test_command,
        packages=packages or (),
        pip=pip or (),
        trial=not no_trial,
    )
    with shared.command_options(offline=offline, sandbox=sandbox) as options:
        report = case_from_git(
            repository, fix, folder, project=project, history=not no_history, choices=choices, options=options
        )
    _show(report, as_json)


def _show(report: "DraftReport", as_json: bool) -> None:
    from ambit_replay.formats.document import iso

    if as_json:
        output.json_object(report, cutoff=iso(report.cutoff))
        return
    output.line(f"Drafted the case {report.name} in {report.folder}, with the cutoff {iso(report.cutoff)}.")
    if report.fail_to_pass is not None:
        mended, kept = report.fail_to_pass, report.pass_to_pass or ()
        output.line(f"The fix mends {output.count(len(mended), 'test')}, and {len(kept)} must go on passing:")
        for test in mended[:_TESTS_SHOWN]:
            output.line(f"  {test}")
        if len(mended) > _TESTS_SHOWN:
            output.line(f"  and {len(mended) - _TESTS_SHOWN} more")
    output.line("Once the task says what those tests ask for, check the case:")
    output.command("case", "check", report.folder)
