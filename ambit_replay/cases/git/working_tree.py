"""What git says of the files in a folder: which it ignores, and which are committed as they stand."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ambit_replay.cases.git.repository import run_git
from ambit_replay.errors import MachineError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_MAX_IGNORE_FILE_CHARACTERS = 2**20


class _Rules(NamedTuple):
    """The patterns of one ignore file, and the folder that they start from."""

    folder: Path
    patterns: "GitIgnoreSpec"


def repository_of(folder: Path) -> Path | None:
    """Return the top of the nearest working tree that holds `folder`."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


class WorkingTree:
    """Answers for the paths below one folder. A `.gitignore` counts even outside a repository."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._rules_in = functools.cache(self._read_rules)
        self._tracked_in = functools.cache(_tracked_paths)
        self._committed_in = functools.cache(_committed_blobs)

    def is_ignored(self, relative: str) -> bool:
        """Say whether git would ignore a path. It never ignores one that it tracks."""
        path = self.folder / relative
        if not _matches(self._rules_in(path.parent), path):
            return False
        top = repository_of(path.parent)
        return top is None or path not in self._tracked_in(top)

    def committed_in(self, relative: str) -> Path | None:
        """Return the repository whose checked-out commit holds this very file, if there is one."""
        path = self.folder / relative
        top = repository_of(path.parent)
        blob_id = self._committed_in(top).get(path) if top else None
        return top if blob_id and blob_id == _blob_id(path, len(blob_id)) else None

    def _read_rules(self, folder: Path) -> tuple[_Rules, ...]:
        top = repository_of(folder)
        outer: tuple[_Rules, ...] = ()
        if top == folder:
            outer = tuple(rules for file in _exclude_files(top) for rules in _read_ignore_file(file, top))
        elif top or folder != self.folder:
            outer = self._rules_in(folder.parent)
        # A repository that ignores the whole folder says nothing about the files in it.
        if self.folder.is_relative_to(folder) and top != folder and _matches(outer, folder):
            outer = ()
        own = folder / ".gitignore"
        return outer if own.is_symlink() else (*outer, *_read_ignore_file(own, folder))


def _matches(rules: tuple[_Rules, ...], path: Path) -> bool:
    suffix = "/" if rules and path.is_dir() and not path.is_symlink() else ""
    for folder, patterns in reversed(rules):
        ignored = patterns.check_file(f"{path.relative_to(folder)}{suffix}").include
        if ignored is not None:
            return ignored
    return False


def _read_ignore_file(file: Path, folder: Path) -> Iterator[_Rules]:
    if not file.is_file():
        return
    from pathspec import GitIgnoreSpec

    patterns = GitIgnoreSpec.from_lines(())
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        lines = stream.read(_MAX_IGNORE_FILE_CHARACTERS).split("\n")
    for line in lines:
        # git passes over a pattern that it cannot read.
        with contextlib.suppress(ValueError):
            patterns += GitIgnoreSpec.from_lines([line])
    yield _Rules(folder, patterns)


def _exclude_files(top: Path) -> list[Path]:
    """List the user's own ignore file and the repository's, the weaker first."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    personal = _ask(top, "config", "--path", "core.excludesFile").strip()
    local = _ask(top, "rev-parse", "--git-path", "info/exclude").strip()
    return [top / (personal or default), top / (local or ".git/info/exclude")]


def _tracked_paths(top: Path) -> set[Path]:
    files = {top / name for name in _ask(top, "ls-files", "-z").split("\0") if name}
    folders = {file.parent for file in files}
    return files.union(folders, *(folder.parents for folder in folders))


def _committed_blobs(top: Path) -> dict[Path, str]:
    items = (line.partition("\t") for line in _ask(top, "ls-tree", "-r", "-z", "HEAD").split("\0") if line)
    return {top / name: heading.split()[2] for heading, _, name in items}


def _blob_id(path: Path, length: int) -> str:
    hasher = hashlib.new("sha1" if length == 40 else "sha256", b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hasher).hexdigest()


def _ask(top: Path, *arguments: str) -> str:
    """Run a git command that starts no program of the repository's. A failure gives no text."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
    settings = ("-c", "core.fsmonitor=false", "-c", "safe.directory=*")
    try:
        return os.fsdecode(run_git(["-C", top, *settings, *arguments], variables).stdout)
    except MachineError:
        return ""
