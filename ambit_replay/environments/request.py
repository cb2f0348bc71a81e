"""A request for an environment's lock, and what the code that answers it may ask of the cache."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ambit_replay.environments import build_context
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import canonical_json, iso
from ambit_replay.formats.environment import EnvironmentLock, EnvironmentSpec, Placement
from ambit_replay.sandbox.base import Sandbox
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.entries import Tree
from ambit_replay.store.trees.unpacked import UnpackedTrees

if TYPE_CHECKING:
    from ambit_replay.environments.conda.solve import CondaSolver

WORKSPACE_LEFT_OUT = "The image's /workspace is left out: the case's base goes there."


@dataclass(frozen=True)
class LockRequest:
    """An environment to lock.

    Relative paths start at `folder`, and built parts are packed into `blobs`.

    `sandbox` is called only if something has to be built, and `base` only for `prepare`.
    """

    spec: EnvironmentSpec
    platform: str
    cutoff: datetime | None
    for_candidate: bool
    folder: Path
    blobs: Blobs
    sandbox: Callable[[], Sandbox]
    base: Callable[[], Tree] | None = None
    # Whether the base is a git repository.
    has_history: bool = False
    # Whether the case's scope is the machine, for which more of an image is kept.
    is_machine: bool = False
    # Whether the case's runs may install from the Python index.
    has_pypi_mirror: bool = False

    @property
    def placement(self) -> Placement:
        return "beside" if self.for_candidate and not self.spec.brings_root else "root"

    @property
    def needs_git(self) -> bool:
        return self.has_history and not self.spec.brings_root

    @property
    def needs_pip(self) -> bool:
        return self.has_pypi_mirror and not (self.spec.brings_root or self.for_candidate)

    @property
    def solved_as_of(self) -> datetime | None:
        """The cutoff, where it bears on the answer."""
        is_timeless = self.for_candidate or (self.spec.brings_root and not self.spec.prepare)
        return None if is_timeless else self.cutoff

    @property
    def packages_solved_as_of(self) -> datetime | None:
        """The date for `packages`, which is never after the cutoff."""
        return min(filter(None, (self.solved_as_of, self.spec.packages_as_of)), default=None)

    def digest(self) -> str:
        """Return a digest of all that was asked. It is the same on any machine and in any folder."""
        question = {
            # Leaving defaults out lets a later version add a key without outdating any lock.
            "spec": self.spec.model_dump(mode="json", exclude_defaults=True),
            "platform": self.platform,
            "placement": self.placement,
            "cutoff": iso(self.solved_as_of) if self.solved_as_of else None,
            "recipe": self._recipe_digest(),
            "base": self.base().digest if self.spec.prepare and self.base else None,
        }
        later = {
            "git": self.needs_git,
            "pip": self.needs_pip,
            "machine": self.is_machine and self.spec.brings_root,
        }
        return digest_of(canonical_json({**question, **{key: True for key in later if later[key]}}))

    def _recipe_digest(self) -> str | None:
        if self.spec.containerfile:
            return self.context(self.spec.containerfile).digest()
        if self.spec.nix and (flake := build_context.local_flake(self.spec.nix, self.folder)):
            return self.context(flake / "flake.nix").digest()
        if self.spec.image and (archive := build_context.image_archive(self.spec.image, self.folder)):
            return build_context.archive_digest(archive)
        return None

    def context(self, recipe: str | Path) -> build_context.BuildContext:
        return build_context.BuildContext(self.folder / recipe, self.folder, self.blobs.root)


class EnvironmentCache(Protocol):
    """Gives a build the other environments that it runs in. `Environments` is the one implementation."""

    cache: Path
    scratch: Path
    trees: UnpackedTrees
    offline: bool
    say: Callable[[str], None]

    @property
    def solver(self) -> "CondaSolver":
        """The solver of conda-forge packages."""

    def lock(self, request: LockRequest) -> EnvironmentLock:
        """Solve or build what is asked, unless that has been done."""

    def provide(self, lock: EnvironmentLock, blobs: Blobs) -> Tree:
        """Return the lock's root."""

    def once_for_parts(self, subject: str, lock: EnvironmentLock, work: Callable[[], bytes]) -> bytes:
        """Return what `work` gives, or gave for an earlier lock with the same parts."""
