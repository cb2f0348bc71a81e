"""Patches, applied to a commit of the user's clone to give whole files. The clone is only read."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.authoring.importers.peers import write_file
from ambit_replay.cases.git.repository import GitRepository
from ambit_replay.errors import InputError, MachineError

# From exact to lenient. Models miscount lines and misremember context.
_WAYS_TO_APPLY = ((), ("--recount",), ("--recount", "--ignore-whitespace", "-C1"))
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

    `paths` are all that a patch touches, and `written` those of them that exist after it.
    """

    paths: Sequence[bytes]
    written: Sequence[bytes]
    is_exact: bool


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
        objects = os.fsencode(repository.common_folder / "objects")
        (scratch / ".git/objects/info/alternates").write_bytes(objects + b"\n")

    def apply(self, patch: str, what: str) -> PatchedFile:
        """Apply a patch to the commit, in place of any earlier one."""
        self._git("read-tree", self.commit)
        if not patch.strip():
            return PatchedFile((), (), is_exact=True)
        data = patch.encode(errors="backslashreplace") + (b"" if patch.endswith("\n") else b"\n")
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
            return PatchedFile(paths, written, is_exact=not flags)
        raise InputError(f"{what} does not apply: {complaints[0]}")

    def write(self, folder: Path, paths: Sequence[bytes] | None = None) -> None:
        """The files as the last patch left them: those at `paths`, or all."""
        folder.mkdir(parents=True, exist_ok=True)
        which = ["--all"] if paths is None else ["-z", "--stdin"]
        given = b"".join(path + b"\0" for path in paths or ())
        self._git("checkout-index", f"--prefix={folder.absolute()}/", *which, given=given)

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
