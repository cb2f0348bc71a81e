"""The event between two commits of a repository."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from ambit_replay.authoring.history.event import SourceEvent
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.cases.base import BaseSpec
from ambit_replay.cases.git.export import export_commit
from ambit_replay.cases.git.locations import is_address, open_repository, without_credentials
from ambit_replay.cases.git.repository import GitRepository
from ambit_replay.errors import InputError
from ambit_replay.formats.document import iso
from ambit_replay.formats.oracle import Source
from ambit_replay.runtime import Runtime
from ambit_replay.store.trees.entries import Kind

_SHORT_ID = 7
# A shorter subject, such as "Fix", could be in any task.
_TELLING_SUBJECT = 12


def commit_event(
    location: str, fix: str, case_folder: Path, runtime: Runtime, *, project: str = "", history: bool = True
) -> SourceEvent:
    """Describe a fix in a git repository as an event.

    `fix` is one commit, whose base is its first parent, or `BASE..FIX`.
    """
    with repository_at(location, runtime, fix.split("..")) as repository:
        base_id, fix_id = _ends(repository, fix, runtime)
        base, later = repository.commit(base_id), repository.commit(fix_id)
        described = repository.describe(base_id)
        before, after = (
            Snapshot.of(export_commit(repository, each, history=False), runtime.home.new_folder())
            for each in (base_id, fix_id)
        )
    project = project_path(project)
    if project and not (before.kind(project) is after.kind(project) is Kind.FOLDER and project.isprintable()):
        raise InputError(
            f"{location} has no folder {project} both before the fix and after it.",
            "Give --project as a path from the top of the repository.",
        )
    if is_address(location):
        known_as = git = location
    else:
        known_as = Path(location).resolve().name.encode(errors="replace").decode()
        git = _path_from(case_folder, Path(location))
    subject = later.message.strip().partition("\n")[0]
    return SourceEvent(
        title=f"{fix} in {location}",
        before=before,
        after=after,
        base=BaseSpec(git=git, commit=base_id, history=history),
        source=Source(
            event=f"The change from {base_id} to {fix_id} in {known_as}.",
            evidence=f"By their committer dates, the base is of {iso(base.committed)} "
            f"and the fix of {iso(later.committed)}.",
            evidence_class="commit-date",
        ),
        began=base.committed,
        ended=later.committed,
        project=project,
        described=described,
        secrets=(fix_id[:_SHORT_ID], *([subject] if len(subject) >= _TELLING_SUBJECT else [])),
    )


def repository_at(location: str, runtime: Runtime, wanted: Sequence[str] = ()) -> GitRepository:
    """Open the repository that the user named. `wanted` is as for `open_repository`."""
    try:
        without_credentials(location)
    except ValueError as error:
        raise InputError(f"The repository cannot be used: {error}.") from None
    return open_repository(location, Path(), runtime, wanted)


def project_path(project: str) -> str:
    """Return a project's folder in its normal form, which is empty for the top of the repository."""
    return "" if (inside := posixpath.normpath(project)) == "." else inside


def _path_from(case_folder: Path, repository: Path) -> str:
    path = os.path.relpath(repository.resolve(), case_folder.resolve())
    if not path.isprintable():
        raise InputError(
            f"The path {path!r} cannot be written in case.toml.", "Rename the repository's folder."
        )
    return path


def _ends(repository: GitRepository, fix: str, runtime: Runtime) -> tuple[str, str]:
    first, dots, last = fix.rpartition("..")
    if dots and (not first or not last or first.endswith(".")):
        raise InputError(f"{fix} is not a range of commits.", "Write BASE..FIX, with two dots and both ends.")
    fix_id, cut = resolved_commit(repository, last), repository.shallow_commits()
    if dots:
        base_id = resolved_commit(repository, first)
        if base_id == fix_id or all(each != base_id for each, _ in repository.ancestry(fix_id, cut)):
            raise InputError(
                f"{last} does not descend from {first} in {repository.label}.",
                "BASE comes first. For a fix on a branch, take what `git merge-base` gives as BASE.",
            )
        return base_id, fix_id
    parents = repository.commit(fix_id).parents
    if not parents:
        raise InputError(
            f"{fix} is a root commit of {repository.label}, so there is no state before it.",
            "Choose a later commit.",
        )
    if repository.find(parents[0]) is None:
        raise InputError(
            f"{repository.label} is a shallow clone that ends at {fix}, so it lacks the state before it.",
            "Run `git fetch --deepen=1` in it, or `git fetch --unshallow` for all its history.",
        )
    if len(parents) > 1:
        runtime.say(f"{fix} is a merge, so the base is its first parent. BASE..FIX chooses another.")
    return parents[0], fix_id


def resolved_commit(repository: GitRepository, revision: str) -> str:
    """Return the id of the commit that a revision names, or raise `InputError`."""
    if commit := repository.resolve(revision):
        return commit
    raise InputError(
        f"{repository.label} has no commit {revision}.",
        "It is a shallow clone: run `git fetch --unshallow` in it."
        if repository.shallow_commits()
        else "Check the name, or fetch the commit.",
    )
