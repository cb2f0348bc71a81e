"""`case check` and `case shell`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.authoring.check.check import check_draft, require_repeats
from ambit_replay.authoring.check.shell import TrialReport, candidate_shell, oracle_shell, try_control
from ambit_replay.authoring.check_report import NOTHING, CheckReport
from ambit_replay.cases.definition import Draft, draft_case
from ambit_replay.cases.folder import find_case_folders
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError
from ambit_replay.options import Options
from ambit_replay.store.blobs import Blobs


@dataclass(frozen=True)
class ShellReport:
    """`exit_code` is None if the sandbox ran into `limit`."""

    exit_code: int | None
    limit: str | None


def check_case(folder: PathLike, *, repeat: int = 3, options: Options | None = None) -> CheckReport:
    """Run a case's controls, scan it for leaks, and record the outcome in its lock.

    Args:
        folder: The case's folder.
        repeat: How many times to run each control.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    require_repeats(repeat)
    with CommandContext(options) as context:
        return check_draft(_only_draft(folder, context), context.runtime, repeat)[1]


def check_cases(cases: Paths, *, repeat: int = 3, options: Options | None = None) -> tuple[CheckReport, ...]:
    """Check every case at or below each path."""
    require_repeats(repeat)
    reports = []
    with CommandContext(options) as context:
        folders = find_case_folders(path_list(cases))
        for number, folder in enumerate(folders, 1):
            if len(folders) > 1:
                context.say(f"Checking {folder.file.name} ({number} of {len(folders)}).")
            with context.home.temporary_folder() as blobs:
                reports.append(
                    check_draft(draft_case(folder, Blobs(blobs), context.runtime), context.runtime, repeat)[1]
                )
    return tuple(reports)


def check_control(
    folder: PathLike, control: str, *, keep: PathLike | None = None, options: Options | None = None
) -> TrialReport:
    """Try one control, or "nothing", once. What it left goes to `keep`, or else to a folder in the home."""
    with CommandContext(options) as context:
        return try_control(
            _only_draft(folder, context), control, Path(keep) if keep else None, context.runtime
        )


def case_shell(
    folder: PathLike,
    command: Sequence[str] = (),
    *,
    role: Literal["candidate", "oracle"] = "candidate",
    control: str = NOTHING,
    options: Options | None = None,
) -> ShellReport:
    """Run bash, or a command, on this process's standard streams in a case's sandbox."""
    shell = oracle_shell if role == "oracle" else candidate_shell
    with CommandContext(options) as context:
        outcome = shell(_only_draft(folder, context), control, command, context.runtime)
    return ShellReport(outcome.exit_code, outcome.limit)


def _only_draft(path: PathLike, context: CommandContext) -> Draft:
    folders = find_case_folders([Path(path)])
    if len(folders) > 1:
        raise InputError(f"{path} holds {len(folders)} cases.", f"Name one, such as {folders[0].path}.")
    return draft_case(folders[0], Blobs(context.home.new_folder()), context.runtime)
