"""Writes case folders from Harbor tasks and SWE-bench rows: the `import` commands."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time
from pathlib import Path
from typing import TypeVar, get_args

from ambit_replay.api.arguments import PathLike
from ambit_replay.authoring.importers.harbor import case as harbor
from ambit_replay.authoring.importers.harbor.fixtures import allow_committed_secrets
from ambit_replay.authoring.importers.harbor.task import HarborTask, find_tasks
from ambit_replay.authoring.importers.peers import ImportedCase, SkippedTask, case_name, one_word
from ambit_replay.authoring.importers.swebench import case as swebench
from ambit_replay.authoring.importers.swebench.answers import PredictionsReport, write_predictions
from ambit_replay.authoring.importers.swebench.clones import Clones, Patcher
from ambit_replay.authoring.importers.swebench.rows import Instance, Prediction, Row, read_rows
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError, try_each
from ambit_replay.formats.case import Exposure
from ambit_replay.options import Options
from ambit_replay.runs.thread_pool import map_each
from ambit_replay.runtime import Runtime
from ambit_replay.store.config_files import validate_settings
from ambit_replay.store.files import atomic_folder, remove_tree, require_vacant

T = TypeVar("T")


@dataclass(frozen=True)
class ImportReport:
    """The cases that an import wrote, and the tasks that it skipped."""

    cases: tuple[ImportedCase, ...]
    skipped: tuple[SkippedTask, ...]


def import_harbor(
    source: PathLike,
    output: PathLike,
    *,
    image: str | None = None,
    replace_images: Mapping[str, str] | None = None,
    cutoff: datetime | None = None,
    pass_at: float = 1,
    exposure: str = "protected",
    options: Options | None = None,
) -> ImportReport:
    """Write a case folder for each Harbor task. None of a task's code is run.

    Args:
        source: A task's folder, or a folder of tasks.
        output: A new or empty folder to write to.
        image: An image to use in place of each task's whole environment.
        replace_images: A replacement for each named image that the tasks build on.
        cutoff: The cases' cutoff. By default, today at 00:00 UTC.
        pass_at: The lowest reward that passes.
        exposure: The cases' exposure: "public", "hidden-oracle" or "protected".
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    if not (math.isfinite(pass_at) and pass_at > 0):
        raise InputError("The reward that passes must be a number above 0.")
    cutoff = cutoff or datetime.combine(datetime.now(UTC), time(), UTC)
    if cutoff.tzinfo is None:
        raise InputError("The cutoff has no time zone.", "Write it as 2025-01-17T00:00:00Z.")
    choices = harbor.HarborChoices(
        cutoff=cutoff,
        exposure=_exposure(exposure),
        image=image and one_word(image, "an image"),
        replacements={old: one_word(new, "an image") for old, new in (replace_images or {}).items()},
        pass_at=pass_at,
    )
    with CommandContext(options) as context:
        tasks: dict[str, Path] = {}

        def write(task: Path, name: str, target: Path) -> tuple[str, ...]:
            tasks[name] = task
            return harbor.HarborCaseWriter(HarborTask.read(task), choices, target).write(name)

        found = find_tasks(Path(source))
        if any(Path(output).resolve().is_relative_to(task.resolve()) for task in found):
            raise InputError(f"{output} is inside a task that is being imported.", "Name another folder.")
        report = _write_cases([(str(task), task.resolve().name, task) for task in found], Path(output), write)
        allow_committed_secrets({case.path: tasks[case.name] for case in report.cases}, context.runtime)
        return report


def import_swebench(
    source: PathLike,
    output: PathLike,
    *,
    repos: PathLike | None = None,
    clones: Mapping[str, PathLike] | None = None,
    instances: Sequence[str] = (),
    image: str | None = None,
    packages: Sequence[str] = (),
    pip: Sequence[str] = (),
    test_command: str | None = None,
    trial: bool = True,
    exposure: str = "protected",
    options: Options | None = None,
) -> ImportReport:
    """Write a case folder for each SWE-bench row.

    Args:
        source: A `.json`, `.jsonl` or `.parquet` file of rows.
        output: A new or empty folder to write to.
        repos: A folder that holds a clone of each project.
        clones: The paths of individual clones, by `owner/name`.
        instances: The ids of the rows to use. By default, all.
        image: An image to use in place of the row's. It may contain `{instance_id}`.
        packages: conda-forge packages to add. No image is used then.
        pip: pip requirements to add. No image is used then.
        test_command: A shell command that runs the tests and writes JUnit XML to `/verdict`.
        trial: Whether to run the tests of each row that has no image, and add what they lack.
        exposure: The cases' exposure: "public", "hidden-oracle" or "protected".
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    if image and (packages or pip):
        raise InputError(
            "An environment comes from an image or from packages, not from both.",
            "Leave out --image, or leave out --package and --pip.",
        )
    choices = swebench.SwebenchChoices(_exposure(exposure), image, packages, pip, test_command, trial)
    known = _clones(repos, clones)
    with CommandContext(options) as context:

        def write(row: Row, name: str, target: Path) -> tuple[str, ...]:
            instance = validate_settings(row, Instance, name)
            with context.home.temporary_folder() as scratch:
                return swebench.SwebenchCaseWriter(
                    instance, choices, known.find(instance.repo), scratch, target, context.runtime
                ).write(name)

        rows = _rows_by_id(Path(source), instances)
        tasks = [(place, name, row) for name, (place, row) in rows.items()]
        return _write_cases(tasks, Path(output), write, context.runtime)


def import_predictions(
    source: PathLike,
    predictions: PathLike,
    output: PathLike,
    *,
    repos: PathLike | None = None,
    clones: Mapping[str, PathLike] | None = None,
    instances: Sequence[str] = (),
    options: Options | None = None,
) -> PredictionsReport:
    """Write a candidate that answers each SWE-bench case with its saved patch.

    Args:
        source: The file of SWE-bench rows that the cases were imported from.
        predictions: The file of predictions, in SWE-bench's format.
        output: A new or empty folder to write to.
        repos: A folder that holds a clone of each project.
        clones: The paths of individual clones, by `owner/name`.
        instances: The ids of the rows to use. By default, all.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    known, target = _clones(repos, clones), Path(output)
    wanted = [
        validate_settings(row, Instance, at) for at, row in _rows_by_id(Path(source), instances).values()
    ]
    given = {
        key: validate_settings(row, Prediction, at)
        for key, (at, row) in _rows_by_id(Path(predictions)).items()
    }
    if not any(instance.instance_id in given for instance in wanted):
        raise InputError(f"{predictions} has no prediction for any chosen instance of {source}.")
    require_vacant(target, "empty")
    with CommandContext(options) as context, atomic_folder(target) as partial:

        def open_patcher(instance: Instance) -> Patcher:
            return Patcher(known.find(instance.repo), instance.base_commit, context.home.new_folder())

        return write_predictions(wanted, given, open_patcher, partial, target)


def _clones(repos: PathLike | None, clones: Mapping[str, PathLike] | None) -> Clones:
    named = {name: Path(path).expanduser() for name, path in (clones or {}).items()}
    return Clones(None if repos is None else Path(repos), named)


def _rows_by_id(path: Path, chosen: Sequence[str] = ()) -> dict[str, tuple[str, Row]]:
    rows: dict[str, tuple[str, Row]] = {}
    for place, row in read_rows(path):
        if not isinstance(identity := row.get("instance_id"), str | int):
            raise InputError(f"{place} has no `instance_id`.", "Name a file of SWE-bench's rows.")
        if rows.setdefault(str(identity), (place, row))[1] != row:
            raise InputError(f"{place} is a second, different row for {identity}.", "Keep one of them.")

    def require_row(identity: str) -> None:
        if identity not in rows:
            nearest = "".join(
                f" Did you mean {each}?" for each in difflib.get_close_matches(identity, rows, 1)
            )
            raise InputError(f"{path} has no instance {identity}.{nearest}")

    try_each(chosen, require_row)
    return {identity: rows[identity] for identity in chosen} or rows


def _exposure(name: str) -> str:
    if name not in get_args(Exposure):
        raise InputError(f"{name!r} is not an exposure.", f"Use one of: {', '.join(get_args(Exposure))}.")
    return name


def _write_cases(
    tasks: Iterable[tuple[str, str, T]],
    folder: Path,
    write: Callable[[T, str, Path], tuple[str, ...]],
    threads_of: Runtime | None = None,
) -> ImportReport:
    """Write a case folder for each task, several at once if there is a runtime to do it on.

    Each task comes with its origin and its name. One that cannot be a case does not stop the others.
    """
    require_vacant(folder, "empty")
    named: dict[str, tuple[str, str, T]] = {}
    for origin, wanted, task in tasks:
        name, number = case_name(wanted), 1
        while name.lower() in named:
            number += 1
            name = f"{case_name(wanted)[:120]}-{number}"
        named[name.lower()] = (origin, name, task)
    with atomic_folder(folder) as partial:

        def write_one(each: tuple[str, str, T]) -> ImportedCase | SkippedTask:
            origin, name, task = each
            try:
                return ImportedCase(name, folder / name, write(task, name, partial / name))
            except InputError as error:
                remove_tree(partial / name)
                return SkippedTask(origin, f"{error.message} {error.remedy}".strip())

        wanted_tasks = named.values()
        done = (
            map_each(wanted_tasks, write_one, threads_of) if threads_of else [*map(write_one, wanted_tasks)]
        )
        cases = tuple(each for each in done if isinstance(each, ImportedCase))
        skipped = tuple(each for each in done if isinstance(each, SkippedTask))
        if not cases:
            reasons = [f"  {each.source}: {each.reason}" for each in skipped]
            raise InputError("\n".join(["Nothing could be imported.", *reasons]))
    return ImportReport(cases, skipped)
