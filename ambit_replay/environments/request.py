"""A question to be answered by a lock."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import canonical_json, iso
from ambit_replay.formats.environment import EnvironmentSpec, Placement
from ambit_replay.sandbox.contract import Sandbox
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees import Tree


@dataclass(frozen=True)
class LockRequest:
    """Relative paths start at `folder`, and built parts are packed into `blobs`.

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

    @property
    def placement(self) -> Placement:
        return "beside" if self.for_candidate and not self.spec.brings_root else "root"

    @property
    def solved_as_of(self) -> datetime | None:
        return None if self.for_candidate or self.spec.brings_root else self.cutoff

    def digest(self) -> str:
        """Covers all that was asked. It is the same on any machine and in any folder."""
        question = {
            # Leaving defaults out lets a later version add a key without outdating any lock.
            "spec": self.spec.model_dump(mode="json", exclude_defaults=True),
            "platform": self.platform,
            "placement": self.placement,
            "cutoff": iso(self.solved_as_of) if self.solved_as_of else None,
            "recipe": None,
            "base": self.base().digest if self.spec.prepare and self.base else None,
        }
        return digest_of(canonical_json(question))
