"""`case from-pypi` and `case from-git`."""

import os
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.authoring.history.commits import commit_event
from ambit_replay.authoring.history.draft import DraftReport, draft_event
from ambit_replay.authoring.history.event import DraftChoices
from ambit_replay.authoring.history.releases import release_event
from ambit_replay.context import CommandContext
from ambit_replay.options import Options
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
    with CommandContext(options) as context:
        event = release_event(name, old, new, context.runtime)
        return draft_event(event, Path(output), choices or DraftChoices(), context.runtime)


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
    with CommandContext(options) as context:
        event = commit_event(
            os.fspath(repository), fix, Path(output), context.runtime, project=project, history=history
        )
        return draft_event(event, Path(output), choices or DraftChoices(), context.runtime)
