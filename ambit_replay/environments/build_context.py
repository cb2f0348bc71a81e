"""The author's own files that an environment is built from."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.errors import InputError
from ambit_replay.formats.digests import from_hex
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import Entry, walk

CACHE_TAG = "CACHEDIR.TAG"
# A recipe that copies its whole folder must not carry these into a root that candidates can read.
_KEPT_FROM_BUILDS = (
    "candidate.lock",
    "candidate.toml",
    "case.lock",
    "case.toml",
    "controls",
    "input",
    "oracle",
)
_PARTS_OF_A_HOME = ("keys/identity.key", "store")
_ARCHIVE_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.zst", ".tar.xz", ".tar.bz2")


@dataclass(frozen=True)
class BuildContext:
    """What a build may read: the folder of `recipe`, less caches and what is private to `owner`."""

    recipe: Path
    owner: Path
    store: Path

    def digest(self) -> str:
        return tree_digest(self.entries())

    def entries(self) -> Iterator[Entry]:
        if not self.recipe.is_file():
            raise InputError(
                f"The environment is built from {self.recipe}, which is not a file.",
                f"Paths in [environment] start at {self.owner}.",
            )
        folder = self.recipe.parent.resolve()
        private = [self.store.resolve(), *(self.owner.resolve() / name for name in _KEPT_FROM_BUILDS)]
        if home := os.environ.get("AMBIT_REPLAY_HOME"):
            private.append(Path(home).resolve())
        hidden = {os.fsencode(path.relative_to(folder)) for path in private if path.is_relative_to(folder)}
        is_ignored = self._ignored(folder)

        def skip(path: bytes) -> bool:
            # A context above the case may hold other cases too.
            parent, _, name = os.fsdecode(path).rpartition("/")
            of_a_case = name in _KEPT_FROM_BUILDS and (folder / parent / "case.toml").exists()
            is_cache = os.path.exists(folder / parent / name / CACHE_TAG)
            is_home = all(os.path.exists(folder / parent / name / part) for part in _PARTS_OF_A_HOME)
            return path in hidden or of_a_case or is_cache or is_home or name == ".git" or is_ignored(path)

        return walk(folder, skip=skip)

    def _ignored(self, folder: Path) -> Callable[[bytes], bool]:
        file = folder / ".dockerignore"
        if self.recipe.name == "flake.nix" or not file.is_file():
            return lambda path: False
        from docker.utils.build import exclude_paths

        lines = [line.strip() for line in file.read_text("utf-8-sig", errors="replace").splitlines()]
        patterns = [line for line in lines if line and not line.startswith("#")]
        kept = [Path(path) for path in exclude_paths(str(folder), patterns, self.recipe.name)]
        reached = {os.fsencode(part) for path in kept for part in (path, *path.parents)}
        return lambda path: path not in reached


def local_flake(reference: str, folder: Path) -> Path | None:
    """The folder of a flake that is named by a path."""
    flake = reference.partition("#")[0].removeprefix("path:")
    is_path = flake.startswith((".", "/")) or (":" not in flake and (folder / flake / "flake.nix").exists())
    return folder / flake if is_path else None


def image_archive(reference: str, folder: Path) -> Path | None:
    """The file or OCI layout that `image` names, unless it names an image in a registry or the engine."""
    if not (reference.startswith((".", "/")) or reference.endswith(_ARCHIVE_ENDINGS)):
        return None
    path = folder / reference
    if not (path.is_file() or (path / "index.json").is_file()):
        raise InputError(
            f"The image {path} is neither a file nor an OCI layout.",
            f"Paths in [environment] start at {folder}. `docker save -o FILE IMAGE` writes an archive.",
        )
    return path


def archive_digest(path: Path) -> str:
    # A layout's index names all the rest by digest.
    file = path / "index.json" if path.is_dir() else path
    status = file.stat()
    return _file_digest(file, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(64)
def _file_digest(file: Path, _version: object) -> str:
    with file.open("rb") as stream:
        return from_hex(hashlib.file_digest(stream, "sha256").hexdigest())
