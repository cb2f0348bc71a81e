"""Lists a range of commits, and tells from their paths alone which are worth drafting."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ambit_replay.authoring.history.changes import TestFiles
from ambit_replay.authoring.history.commits import resolved_commit
from ambit_replay.cases.git import objects
from ambit_replay.cases.git.repository import GitRepository
from ambit_replay.errors import InputError
from ambit_replay.oracles.workspace.patterns import Patterns

MAX_CHANGED_PATHS = 2000
# A merge that brings more is taken for one between long-lived branches, and not for one change.
_MAX_MERGED_COMMITS = 20
_NOT_SOURCE = Patterns(
    [
        *("/.*", "/doc", "/docs", "/example", "/examples", "/requirements*.txt", "/requirements*.in"),
        *("/changelog", "/changelog.d", "/changelogs", "/news", "/news.d", "/newsfragments"),
        *("*.md", "*.rst", "*.lock", "package-lock.json", "/*.txt", "/tox.ini", "/noxfile.py"),
        *("CHANGE*", "HISTORY*", "NEWS*", "README*", "AUTHORS*", "CONTRIBUT*", "LICEN[CS]E*"),
    ]
)


@dataclass(frozen=True)
class FoundCommit:
    """`reason` says why its paths rule it out, and is empty if they do not."""

    commit: str
    committed: datetime
    subject: str
    reason: str


def commits_in(repository: GitRepository, revisions: str, since: datetime | str | None) -> list[str]:
    """List the commits of `LAST` or `FIRST..LAST`, newest first. `since` is a date, or `FIRST` again."""
    start, dots, end = revisions.rpartition("..")
    if dots and (not start or start.endswith(".")):
        raise InputError(f"{revisions} is not a range of commits.", "Write FIRST..LAST, with two dots.")
    first = resolved_commit(repository, start) if dots else None
    moment = _moment(since)
    is_commit = since is not None and moment is None
    if is_commit and (dots or (first := repository.resolve(str(since))) is None):
        raise InputError(
            f"--since {since} is not a date" + ("." if dots else f" or a commit of {repository.label}."),
            "Write it as 2025-01-17 or 2025-01-17T00:00:00Z.",
        )
    return repository.commits_between(first, resolved_commit(repository, end or "HEAD"), moment)


def _moment(since: datetime | str | None) -> datetime | None:
    if isinstance(since, str):
        try:
            # Digits alone may be a commit's id.
            since = datetime.fromisoformat(since.strip()) if "-" in since else None
        except ValueError:
            return None
    return since and since.replace(tzinfo=since.tzinfo or UTC)


class CommitFilter:
    """Looks at what commits change, without checking any out. Use it on one thread at a time."""

    def __init__(self, repository: GitRepository, project: str, test_patterns: Sequence[str]) -> None:
        self._repository, self._project, self._test_patterns = repository, project, test_patterns
        self._cut = repository.shallow_commits()
        self._own_reason = functools.cache(self._reason_from_paths)

    def look_at(self, commit_id: str) -> FoundCommit:
        commit = self._repository.commit(commit_id)
        reason = self._own_reason(commit_id)
        if not reason and len(commit.parents) > 1:
            # A merge is a change of its own only where the fix and its tests came in separate commits.
            merged = self._repository.commits_between(commit.parents[0], commit_id)[1:]
            if len(merged) > _MAX_MERGED_COMMITS:
                reason = f"it merges more than {_MAX_MERGED_COMMITS} commits"
            elif not all(map(self._own_reason, merged)):
                reason = "it merges commits that count by themselves"
        subject = re.sub(r"\s+", " ", commit.message.strip().partition("\n")[0])
        return FoundCommit(commit_id, commit.committed, subject, reason)

    def _reason_from_paths(self, commit_id: str) -> str:
        commit = self._repository.commit(commit_id)
        if not commit.parents or commit_id in self._cut:
            return "the repository has no state before it"
        paths = []
        for path in self._changed(self._repository.commit(commit.parents[0]).tree, commit.tree):
            paths.append(path)
            if len(paths) > MAX_CHANGED_PATHS:
                return f"it changes more than {MAX_CHANGED_PATHS} paths"
        prefix = self._project + "/" if self._project else ""
        own = [path.removeprefix(prefix) for path in paths if path.startswith(prefix) and path[-1] != "/"]
        if prefix and not own:
            return f"it changes nothing in {prefix}"
        test_files = TestFiles(own, self._test_patterns)
        if not any(path in test_files for path in own):
            return "it changes no test"
        is_source = (path not in test_files and not _NOT_SOURCE.match(os.fsencode(path)) for path in own)
        return "" if any(is_source) else "it changes no source file"

    def _changed(self, before: str, after: str) -> Iterator[str]:
        """Yield each path that differs between two trees. That of a folder ends with a slash."""
        pending: list[tuple[str, str | None, str | None]] = [("", before, after)]
        while pending:
            folder, *trees = pending.pop()
            old, new = (set(self._repository.tree(tree)) if tree else set() for tree in trees)
            for name in sorted({item.name for item in old ^ new}):
                path, sides = folder + os.fsdecode(name), [_named(name, items) for items in (old, new)]
                inner = [item.object_id if item and item.mode == objects.FOLDER else None for item in sides]
                pending += [(path + "/", inner[0], inner[1])] if any(inner) else []
                yield path + "/" if any(inner) else path


def _named(name: bytes, items: set[objects.TreeItem]) -> objects.TreeItem | None:
    return next((item for item in items if item.name == name), None)
