"""The options that the commands which draft cases share."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ambit_replay.authoring.history.event import DraftChoices

_Command = Callable[..., None]

Task = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A file with the task's text, which the candidate will read."),
]
TaskModel = Annotated[
    str | None, typer.Option(metavar="API/NAME", help="Have this model write the task. It needs --live.")
]
Template = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A case.toml whose settings the new case starts from.")
]
Name = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="The case's name. [default: the name of DIR]")
]
Cutoff = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="The moment that the case recreates. It must be between the base and the fix."
    ),
]
Tests = Annotated[
    list[str] | None, typer.Option("--test", metavar="PATH", help="Run only this file, folder or pytest id.")
]
TestFiles = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATTERN",
        help="A pattern for more files that belong to the tests, and so are hidden from the candidate.",
    ),
]
TestCommand = Annotated[
    str | None,
    typer.Option(
        metavar="COMMAND", help="A command to run in place of pytest. It must write JUnit XML to /verdict."
    ),
]
Packages = Annotated[
    list[str] | None, typer.Option("--package", metavar="SPEC", help="Add or replace a conda-forge package.")
]
Pip = Annotated[list[str] | None, typer.Option(metavar="SPEC", help="Add or replace a pip requirement.")]
NoTrial = Annotated[bool, typer.Option("--no-trial", help="Write the draft without running its tests.")]


def with_draft_options(*, without: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Give a command these options in place of its parameter `choices`, which then gets their values."""
    options = {
        name: each for name, each in inspect.signature(_choices).parameters.items() if name not in without
    }

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            choices = _choices(**{name: given.pop(name) for name in options})
            command(choices=choices, **given)

        parameters: list[inspect.Parameter] = []
        for name, each in inspect.signature(command).parameters.items():
            parameters += options.values() if name == "choices" else [each]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _choices(
    *,
    task: Task = None,
    task_model: TaskModel = None,
    template: Template = None,
    name: Name = None,
    cutoff: Cutoff = None,
    tests: Tests = None,
    test_files: TestFiles = None,
    test_command: TestCommand = None,
    packages: Packages = None,
    pip: Pip = None,
    no_trial: NoTrial = False,
) -> "DraftChoices":
    from ambit_replay.authoring.history.event import DraftChoices

    return DraftChoices(
        task=task,
        task_model=task_model,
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
