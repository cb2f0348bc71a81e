"""What a git repository in a case holds beyond its checked-out files, whether or not a ref leads to it."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.store.trees.entries import entry_below

_SECONDS = 900
_MAX_REFS_BYTES = 256 * 2**20


@dataclass(frozen=True)
class RepositoryContents:
    """What a search of a git repository found.

    `past` has those of `found` that HEAD's history had by the cutoff. `later` has commits beyond it.
    """

    found: frozenset[str]
    past: frozenset[str]
    later: tuple[str, ...]


def holdings_of(
    repository: Path, wanted: Collection[str], cutoff: datetime, scratch: Path
) -> RepositoryContents:
    """Which of the wanted objects a `.git` folder has. Raises `ValueError` if git cannot read it."""
    git, head = _Git(repository, scratch), _head(repository)
    listing = git(
        "cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname) %(objecttype)"
    )
    kinds = {name: kind for name, _, kind in (line.partition(" ") for line in listing)}
    found = frozenset(name for name in wanted if name in kinds)
    start = [head] if head and head in kinds else []
    moment = int(cutoff.timestamp())
    past = frozenset[str]()
    if found and start:
        reach = ["--objects", "--no-object-names", "--missing=allow-any", f"--min-age={moment}"]
        past = found.intersection(git("rev-list", *reach, *start))
    ancestors = set(git("rev-list", *start)) if start else set()
    strays = [name for name, kind in kinds.items() if kind == "commit" and name not in ancestors]
    described = (
        git("rev-list", "--no-walk", "--timestamp", "--parents", "--stdin", lines=strays) if strays else []
    )
    # A date can be forged, so whatever builds on HEAD is later too.
    later = [
        name for date, name, *parents in map(str.split, described) if int(date) > moment or head in parents
    ]
    return RepositoryContents(found, past, tuple(sorted(later)))


def pack_without(repository: Path, unwanted: Collection[str], scratch: Path) -> list[Path]:
    """Pack all of a `.git` folder's objects but some, and return the files of that pack."""
    git = _Git(repository, scratch)
    names = git("cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
    return git.pack([name for name in names if name not in unwanted])


class _Git:
    """An empty repository that borrows the objects, since the case's own settings could run programs."""

    def __init__(self, repository: Path, scratch: Path) -> None:
        program = shutil.which("git")
        if program is None:
            raise MachineError("The case holds a git repository, and only git can search it.", "Install git.")
        self._program, self._scratch = program, scratch
        self._variables = {
            "GIT_DIR": str(scratch),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        is_sha256 = re.search(r"(?i)objectformat\s*=\s*sha256", _text(repository, "config"))
        self("init", "--bare", "--quiet", "--template=", *(["--object-format=sha256"] if is_sha256 else []))
        if shallow := _text(repository, "shallow"):
            (scratch / "shallow").write_text(shallow)
        self._variables["GIT_OBJECT_DIRECTORY"] = str(repository / "objects")

    def pack(self, names: Collection[str]) -> list[Path]:
        """Write a pack of some objects, and return its files."""
        # git writes temporary files among its own objects, so the case's become a second, read-only store.
        borrowed = self._variables.pop("GIT_OBJECT_DIRECTORY")
        (self._scratch / "objects/info/alternates").write_bytes(os.fsencode(os.path.abspath(borrowed)))
        self("pack-objects", "--quiet", "--window=0", str(self._scratch / "objects/pack/pack"), lines=names)
        return sorted(self._scratch.glob("objects/pack/pack-*"))

    def __call__(self, *arguments: str, lines: Collection[str] = ()) -> list[str]:
        try:
            done = subprocess.run(
                [self._program, *arguments],
                input="".join(f"{line}\n" for line in lines).encode(),
                env=self._variables,
                capture_output=True,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ValueError(f"git took more than {_SECONDS} seconds") from None
        if done.returncode:
            raise ValueError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        return done.stdout.decode(errors="replace").splitlines()


def _head(repository: Path) -> str | None:
    head = _text(repository, "HEAD").strip()
    if head.startswith("ref: refs/") and ".." not in head:
        ref = head.removeprefix("ref: ")
        packed = re.search(rf"^(\w+) {re.escape(ref)}$", _text(repository, "packed-refs"), re.MULTILINE)
        head = _text(repository, ref).strip() or (packed[1] if packed else "")
    return head if re.fullmatch(r"[0-9a-f]{40,64}", head) else None


def _text(repository: Path, name: str) -> str:
    entry = entry_below(repository, os.fsencode(name))
    return os.fsdecode(b"".join(entry.chunks)) if entry and entry.size <= _MAX_REFS_BYTES else ""
