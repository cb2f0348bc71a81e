"""Patches, applied to a commit of the user's clone to give whole files. The clone is only read."""

import dataclasses
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.authoring.importers.peers import write_file
from ambit_replay.cases.git.files import MAX_POINTER_BYTES, lfs_digest, lfs_object
from ambit_replay.cases.git.repository import GitRepository
from ambit_replay.errors import InputError, MachineError
from ambit_replay.store.trees.entries import entry_below, write_entries

# From exact to lenient. Models miscount lines and misremember context.
_LOOSELY = ("--recount", "--ignore-whitespace")
_WAYS_TO_APPLY = ((), ("--recount",), (*_LOOSELY, "-C1"), (*_LOOSELY, "-C0"))
# Without --binary, `git diff` writes only that a binary file differs.
_BINARY_STUB = re.compile(
    r"(?m)^diff --git (.*)\n(?:(?:index|old|new|deleted|(?:dis)?similarity|rename|copy) .*\n)*"
    r"Binary files .* differ\r?\n"
)
_EXACT_BYTES = "* -text -ident -filter -working-tree-encoding\n"
_SECONDS = 600


@dataclass(frozen=True)
class Clones:
    """Finds the user's clone of each project.

    `named` gives a clone by its `owner/name`. Any other is looked for in `folder`.
    """

    folder: Path | None
    named: Mapping[str, Path]

    def find(self, repo: str) -> Path:
        if repo in self.named:
            return self.named[repo].resolve()
        names = (repo, repo.replace("/", "__"), repo.rpartition("/")[2])
        for path in (self.folder / (name + end) for name in names for end in ("", ".git") if self.folder):
            if (path / ".git").exists() or (path / "objects").is_dir():
                return path.resolve()
        raise InputError(
            f"There is no clone of {repo}" + (f" in {self.folder}." if self.folder else "."),
            f"Clone it, and give --repos with the folder that holds it, or --clone {repo}=PATH.",
        )


@dataclass(frozen=True)
class PatchedFile:
    """The files that one patch changes.

    `paths` are all that a patch touches, and `written` those of them that exist after it. `stubs` are the
    binary files that it names without their content, which are left as they were.
    """

    paths: Sequence[bytes]
    written: Sequence[bytes]
    is_exact: bool
    stubs: Sequence[str]


class Patcher:
    """Applies patches to one commit.

    Works in a repository of its own that borrows the clone's objects, and none of its settings.
    """

    def __init__(self, clone: Path, commit: str, scratch: Path) -> None:
        self._scratch = scratch
        with GitRepository(clone) as repository:
            resolved = repository.resolve(commit)
            if resolved is None:
                raise InputError(f"{clone} has no commit {commit}.", "Fetch its whole history.")
            self.commit = resolved
            self.committed = repository.commit(resolved).committed
        self._git("init", "--quiet", "--template=", f"--object-format={repository.algorithm}")
        write_file(scratch, ".git/info/attributes", _EXACT_BYTES)
        self._git_folder = repository.common_folder
        objects = os.fsencode(self._git_folder / "objects")
        (scratch / ".git/objects/info/alternates").write_bytes(objects + b"\n")

    def apply(self, patch: str, what: str) -> PatchedFile:
        """Apply a patch to the commit, in place of any earlier one."""
        self._git("read-tree", self.commit)
        patch += "" if patch.endswith("\n") else "\n"
        stubs = [re.split(r' "?b/', names)[-1].strip('"\r') for names in _BINARY_STUB.findall(patch)]
        data = _BINARY_STUB.sub("", patch).encode(errors="backslashreplace")
        if not data.strip():
            return PatchedFile((), (), is_exact=not stubs, stubs=stubs)
        complaints = []
        for flags in _WAYS_TO_APPLY:
            try:
                self._git("apply", "--cached", "--whitespace=nowarn", *flags, given=data)
            except InputError as error:
                complaints.append(error.message)
                continue
            listing = ("diff-index", "--cached", "--name-only", "--no-renames", "-z", self.commit)
            paths, written = (
                self._git(*listing, *only).split(b"\0")[:-1] for only in ((), ["--diff-filter=d"])
            )
            return PatchedFile(paths, written, is_exact=not (flags or stubs), stubs=stubs)
        raise InputError(f"{what} does not apply: {complaints[0]}")

    def write(self, folder: Path, paths: Sequence[bytes]) -> list[bytes]:
        """Write some files as the last patch left them. Return those whose LFS object the clone lacks."""
        self._check_out(folder, "-z", "--stdin", given=b"".join(path + b"\0" for path in paths))
        lacking = []
        for path in paths:
            entry = entry_below(folder, path)
            if not (entry and entry.kind.has_content and entry.size < MAX_POINTER_BYTES):
                continue
            if not ((digest := lfs_digest(b"".join(entry.chunks))) and self._uses_lfs(path)):
                continue
            if stored := lfs_object(self._git_folder, digest):
                write_entries([dataclasses.replace(entry, size=stored.size, chunks=stored.chunks)], folder)
            else:
                lacking.append(path)
        return lacking

    def write_all(self, folder: Path) -> None:
        """Write the whole tree as the last patch left it. A file in LFS stays a pointer."""
        self._check_out(folder, "--all")

    def _check_out(self, folder: Path, *which: str, given: bytes = b"") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._git("checkout-index", f"--prefix={folder.absolute()}/", *which, given=given)

    def _uses_lfs(self, path: bytes) -> bool:
        """Whether any .gitattributes above a path turns LFS on, which is the rule for a base's files too."""
        folders = [path[:end] for end in range(len(path)) if end == 0 or path[end - 1 : end] == b"/"]
        wanted = b"".join(b":0:%b.gitattributes\n" % folder for folder in folders)
        return b"filter=lfs" in self._git("cat-file", "--batch", given=wanted)

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        variables = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self._scratch,
                env=variables,
                input=given,
                capture_output=True,
                timeout=_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise MachineError(f"git could not be run: {error}", "Install git 2.32 or later.") from None
        if done.returncode:
            raise InputError(" ".join(done.stderr.decode(errors="replace").split())[:300].rstrip(".") + ".")
        return done.stdout
