"""Reading a repository's objects. Its settings, hooks, grafts and replacements have no effect."""

import contextlib
import fcntl
import hashlib
import os
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Self

from ambit_replay.cases.git.objects import Commit, TreeItem, parse_commit, parse_tree
from ambit_replay.errors import InputError, MachineError

MAX_OBJECT_BYTES = 2**30
# So many ids fit in the smallest pipe. With more, git and this could each wait for the other to read.
MAX_EXPECTED = 60
# Asking for a missing object or for the index is all that could make git start a program to name a commit.
_NAMING = ("-c", "core.fsmonitor=false", "-c", "safe.directory=*")
_ALONE = {
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_GRAFT_FILE": os.devnull,
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}


class CloneError(InputError):
    """A clone lacks an object, or has a damaged one. That says nothing about the commit that needs it."""


def run_git(arguments: Sequence[str | Path], variables: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    """Run git and capture its output."""
    try:
        return subprocess.run(
            ["git", *arguments], env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise MachineError(
            "git is not installed, and a base from a repository needs it.", "Install git."
        ) from None


def _variables(**more: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _ALONE | more


def bare_config(algorithm: str) -> str:
    """Return the config file of a bare repository that uses this hash algorithm."""
    if algorithm == "sha1":
        return "[core]\n\trepositoryformatversion = 0\n"
    return f"[extensions]\n\tobjectformat = {algorithm}\n[core]\n\trepositoryformatversion = 1\n"


class GitRepository:
    """The top of a working tree, or a bare repository. Use it in a `with` block, on one thread."""

    def __init__(self, path: Path, label: str | None = None) -> None:
        self.path, self.label = path.resolve(), label or str(path)
        # Where its submodules' repositories are, and where its objects are: in a linked worktree, apart.
        self.git_folder = self.path / self._ask("--git-dir")
        self.common_folder = self.path / self._ask("--git-common-dir")
        self.algorithm = "sha256" if self._ask("--show-object-format") == "sha256" else "sha1"
        self._resources = contextlib.ExitStack()
        self._expected: deque[str] = deque()

    def __enter__(self) -> Self:
        # An empty repository that borrows the objects, and so has none of the original's settings.
        empty = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
        (empty / "refs").mkdir()
        (empty / "HEAD").write_text("ref: refs/heads/main\n")
        (empty / "config").write_text(bare_config(self.algorithm))
        objects = str(self.common_folder / "objects")
        self._empty, self._borrowing = empty, _variables(GIT_DIR=str(empty), GIT_OBJECT_DIRECTORY=objects)
        reader = subprocess.Popen(
            ["git", "-c", "core.deltaBaseCacheLimit=256m", "cat-file", "--batch"],
            cwd=empty,
            env=self._borrowing,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._resources.enter_context(reader)
        assert reader.stdin
        assert reader.stdout
        self._questions, self._answers = reader.stdin, reader.stdout
        # On a busy machine, each full pipe costs a wait for the processor. Only Linux can widen one.
        with contextlib.suppress(AttributeError, OSError):
            fcntl.fcntl(reader.stdout, fcntl.F_SETPIPE_SZ, 2**20)
        return self

    def __exit__(self, *_error: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._resources.close()

    def resolve(self, revision: str) -> str | None:
        """The id of the commit that a branch, tag, id or expression such as `HEAD~2` names."""
        if not revision.isprintable() or revision.startswith(("-", "^")):
            return None
        named = self._name("rev-parse", "--verify", "--quiet", revision).stdout.decode().strip()
        found = self.find(named) if re.fullmatch(r"[0-9a-f]+", named) else None
        while found and found[0] == "tag":
            named = found[1].split()[1].decode()
            found = self.find(named)
        return named if found and found[0] == "commit" else None

    def describe(self, commit_id: str) -> str:
        """Return TAG-DISTANCE-gID for the nearest tag with a version in it, or nothing if there is none."""
        done = self._name(
            "describe", "--tags", "--long", "--match=*[0-9].[0-9]*", "--match=v[0-9]*", commit_id
        )
        return done.stdout.decode(errors="replace").strip()

    def shallow_commits(self) -> frozenset[str]:
        """Where a shallow clone's history is cut off."""
        path = self.common_folder / "shallow"
        if not path.is_file():
            return frozenset()
        with path.open(errors="replace") as file:
            return frozenset(file.read(MAX_OBJECT_BYTES).split())

    def expect(self, object_ids: Sequence[str]) -> None:
        """Have git start on some objects that are about to be read in this order. It only saves time."""
        while self._expected:
            self._answer()
        self._expected += object_ids[:MAX_EXPECTED]
        with contextlib.suppress(BrokenPipeError):
            self._questions.write("".join(f"{each}\n" for each in self._expected).encode())
            self._questions.flush()

    def find(self, object_id: str) -> tuple[str, bytes] | None:
        """An object's kind and content, checked against its id."""
        if object_id not in self._expected:
            self.expect([object_id])
        while self._expected[0] != object_id:
            self._answer()
        return self._answer()

    def _answer(self) -> tuple[str, bytes] | None:
        object_id = self._expected.popleft()
        heading = self._answers.readline().split()
        if len(heading) == 2:
            return None
        kind, size = (heading[1], int(heading[2])) if heading else (b"", 0)
        if size > MAX_OBJECT_BYTES:
            raise InputError(
                f"{self.label} has an object, {object_id}, past the limit of {MAX_OBJECT_BYTES} bytes."
            )
        content = self._answers.read(size)
        self._answers.read(1)
        digest = hashlib.new(self.algorithm, b"%b %d\0" % (kind, size))
        digest.update(content)
        if digest.hexdigest() != object_id:
            raise self.damaged(object_id)
        return kind.decode(), content

    def read(self, object_id: str, kind: str) -> bytes:
        found = self.find(object_id)
        if found is None:
            raise CloneError(
                f"{self.label} lacks the {kind} {object_id}.",
                "Fetch it: a partial clone needs `git fetch --refetch --no-filter`, "
                "and a shallow one `git fetch --unshallow`.",
            )
        if found[0] != kind:
            raise self.damaged(object_id)
        return found[1]

    def commit(self, commit_id: str) -> Commit:
        try:
            return parse_commit(self.read(commit_id, "commit"))
        except ValueError:
            raise self.damaged(commit_id) from None

    def tree(self, tree_id: str) -> list[TreeItem]:
        try:
            return parse_tree(self.read(tree_id, "tree"), len(tree_id) // 2)
        except ValueError:
            raise self.damaged(tree_id) from None

    def ancestry(self, commit_id: str, shallow: frozenset[str]) -> Iterator[tuple[str, Commit]]:
        """Yield a commit and all that it descends from, first parents first, whatever their dates."""
        pending, seen = [commit_id], {commit_id}
        while pending:
            commit = self.commit(current := pending.pop())
            yield current, commit
            for parent in () if current in shallow else reversed(commit.parents):
                if parent not in seen:
                    seen.add(parent)
                    pending.append(parent)

    def commits_between(self, first: str | None, last: str, since: datetime | None = None) -> list[str]:
        """List the commits that `last` reaches and `first` does not, newest first. Both are whole ids."""
        if cut := self.shallow_commits():
            (self._empty / "shallow").write_text("".join(f"{each}\n" for each in cut))
        oldest = [f"--max-age={max(int(since.timestamp()), 0)}"] if since else []
        ends = [last, f"^{first}"] if first else [last]
        done = run_git(["-C", self._empty, "rev-list", "--date-order", *oldest, *ends], self._borrowing)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"The history of {self.label} cannot be read ({cause}).", "Clone it again.")
        return done.stdout.decode().split()

    def damaged(self, object_id: str) -> CloneError:
        """Make the error for an object that is not what its id says."""
        return CloneError(
            f"The object {object_id} in {self.label} is damaged.", "Clone the repository again."
        )

    def _name(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        variables = _variables(GIT_CEILING_DIRECTORIES=str(self.path.parent))
        if (self.path / "HEAD").is_file() and (self.path / "objects").is_dir():
            # A submodule's own repository names a working tree, which may be gone.
            variables |= {} if (self.path / ".git").exists() else {"GIT_DIR": ".", "GIT_WORK_TREE": "."}
        return run_git(["-C", self.path, *_NAMING, *arguments], variables)

    def _ask(self, option: str) -> str:
        done = self._name("rev-parse", option)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
            raise InputError(
                f"{self.label} is not the top of a git repository ({cause}).",
                "Name the repository's own folder. For one project inside it, add --project.",
            )
        return os.fsdecode(done.stdout.removesuffix(b"\n"))
