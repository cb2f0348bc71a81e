"""Drafts a case from a real fix: the `case from-pypi` and `case from-git` commands."""

import contextlib
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.authoring.check.check import require_repeats
from ambit_replay.authoring.history.case_file import read_template
from ambit_replay.authoring.history.commits import commit_event
from ambit_replay.authoring.history.draft import DraftReport, draft_event
from ambit_replay.authoring.history.event import DraftChoices
from ambit_replay.authoring.history.releases import release_event
from ambit_replay.authoring.mining.miner import MineReport, MineRequest, mine
from ambit_replay.authoring.tasks.model import require_task_model
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError
from ambit_replay.gateway.server import Gateway
from ambit_replay.options import Options
from ambit_replay.runs.model_access import open_gateway
from ambit_replay.runtime import Runtime
from ambit_replay.store.files import require_vacant


def case_from_pypi(
    name: str,
    old: str,
    new: str,
    output: PathLike,
    *,
    choices: DraftChoices | None = None,
    options: Options | None = None,
) -> DraftReport:
    """Draft a case from two source releases of a Python package.

    Args:
        name: The package's name.
        old: The version that becomes the base.
        new: The version that supplies the tests and the reference answer.
        output: A new or empty folder to write to.
        choices: Settings for the draft, such as its task and test command.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    require_vacant(Path(output), "empty")
    choices = choices or DraftChoices()
    with _drafting(choices, options) as (runtime, gateway):
        return draft_event(release_event(name, old, new, runtime), Path(output), choices, runtime, gateway)[1]


def case_from_git(
    repository: PathLike,
    fix: str,
    output: PathLike,
    *,
    project: str = "",
    history: bool = True,
    choices: DraftChoices | None = None,
    options: Options | None = None,
) -> DraftReport:
    """Draft a case from a fix in a git repository.

    Args:
        repository: A clone, a git bundle or an address.
        fix: The commit, or a range `BASE..FIX`.
        output: A new or empty folder to write to.
        project: The project's folder within a larger repository.
        history: Whether the candidate gets the base commit's history.
        choices: Settings for the draft, such as its task and test command.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    require_vacant(Path(output), "empty")
    choices = choices or DraftChoices()
    with _drafting(choices, options) as (runtime, gateway):
        event = commit_event(
            os.fspath(repository), fix, Path(output), runtime, project=project, history=history
        )
        return draft_event(event, Path(output), choices, runtime, gateway)[1]


def case_mine(
    repository: PathLike,
    output: PathLike,
    *,
    revisions: str = "HEAD",
    since: datetime | str | None = None,
    limit: int | None = None,
    repeat: int = 2,
    project: str = "",
    history: bool = True,
    choices: DraftChoices | None = None,
    options: Options | None = None,
) -> MineReport:
    """Draft and check a case for each commit that changes source and tests, newest first.

    Args:
        repository: A clone, a git bundle or an address.
        output: A new or empty folder, or one that an earlier call wrote to, which is then resumed.
        revisions: A commit, with all that it descends from, or a range `FIRST..LAST`.
        since: A date or a commit. Older commits are left out.
        limit: How many cases are enough. Those of an earlier call count.
        repeat: How many times each check runs each control, after the runs that drafting made.
        project: The project's folder within a larger repository.
        history: Whether the candidate gets the base commit's history.
        choices: Settings that all the drafts share, such as the task model and a template.
        options: Shared settings, such as the home, the sandbox and how many commits to try at once.
    """
    choices = choices or DraftChoices()
    require_repeats(repeat)
    if limit is not None and limit < 1:
        raise InputError("The limit must be at least 1.")
    if choices.task or choices.name or choices.cutoff or not choices.trial:
        raise InputError(
            "Mined cases cannot share a task, a name or a cutoff, and are always tried.",
            "Leave those choices out, or draft one commit with `case_from_git`.",
        )
    # A bad template is the caller's mistake, and no reason to skip a commit.
    read_template(choices, Path(output))
    request = MineRequest(
        os.fspath(repository), revisions, Path(output), since, limit, repeat, project, history, choices
    )
    with _drafting(choices, options) as (runtime, gateway):
        return mine(request, runtime, gateway)


@contextlib.contextmanager
def _drafting(choices: DraftChoices, options: Options | None) -> Iterator[tuple[Runtime, Gateway]]:
    """Open what a draft needs, and make sure that its task model will answer."""
    if choices.task_model is not None and (choices.task or not choices.trial):
        raise InputError(
            "--task-model writes the task from how the tests fail.", "Leave out --task and --no-trial."
        )
    with CommandContext(options) as context, open_gateway(context.runtime) as gateway:
        if choices.task_model is not None:
            require_task_model(choices.task_model, context.runtime, gateway)
        yield context.runtime, gateway
