"""Checks and debugs case folders: the `case check` and `case shell` commands."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.authoring.check.check import check_draft, require_repeats
from ambit_replay.authoring.check.shell import TrialReport, candidate_shell, oracle_shell, try_control
from ambit_replay.authoring.check_report import NOTHING, CheckReport
from ambit_replay.cases.definition import Draft, draft_case
from ambit_replay.cases.folder import CaseFolder, find_case_folders
from ambit_replay.cases.lock import LOCK_FILE
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError, try_each
from ambit_replay.options import Options
from ambit_replay.runs.thread_pool import for_each
from ambit_replay.store.blobs import Blobs

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShellReport:
    """How a shell in a case's sandbox ended.

    `exit_code` is None if the sandbox ran into `limit`.
    """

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
    with CommandContext(options) as context:
        folders = find_case_folders(path_list(cases))
        unbuilt = _build_images(folders, context)

        def check_one(folder: CaseFolder) -> CheckReport:
            name = folder.file.name
            if name in unbuilt:
                raise unbuilt[name]
            if len(folders) > 1:
                context.say(f"Checking {name} ({folders.index(folder) + 1} of {len(folders)}).")
            with context.home.temporary_folder() as blobs:
                _log.info("Locking and packing the case %s", name)
                draft = draft_case(folder, Blobs(blobs), context.runtime)
                _log.info("Running each control of %s %d times, and scanning for leaks", name, repeat)
                report = check_draft(draft, context.runtime, repeat)[1]
            if len(folders) > 1 and not report.ok:
                # If another case raises an error, no report is returned.
                context.say(f"{name} did not pass.")
            return report

        return tuple(try_each(folders, check_one, lambda each: each.file.name))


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


def _build_images(folders: Sequence[CaseFolder], context: CommandContext) -> dict[str, InputError]:
    """Lock the new cases that bring an image, several at once, and return the errors by case name.

    That is most of a first check's time. The checks themselves take turns, since they may time a control.
    """
    errors = {}

    def lock(folder: CaseFolder) -> None:
        with context.home.temporary_folder() as blobs:
            try:
                draft_case(folder, Blobs(blobs), context.runtime)
            except InputError as error:
                errors[folder.file.name] = error

    new = [
        each for each in folders if each.file.environment.brings_root and not (each.path / LOCK_FILE).exists()
    ]
    if len(new) > 1:
        for_each(new, lock, context.runtime)
    return errors


def _only_draft(path: PathLike, context: CommandContext) -> Draft:
    folders = find_case_folders([Path(path)])
    if len(folders) > 1:
        raise InputError(f"{path} holds {len(folders)} cases.", f"Name one, such as {folders[0].path}.")
    return draft_case(folders[0], Blobs(context.home.new_folder()), context.runtime)
