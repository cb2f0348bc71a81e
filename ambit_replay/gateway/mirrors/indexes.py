"""The package indexes of one command: the operator's upstreams, behind the download cache."""

import os
from datetime import datetime
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.formats.case import CaseDefinition, Mirror
from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.document import Blob
from ambit_replay.gateway.mirrors import conda, debian
from ambit_replay.gateway.mirrors.apt_sources import AptSystem
from ambit_replay.gateway.mirrors.cache import Allowance, MirrorCache, TooLargeError
from ambit_replay.gateway.mirrors.routes import is_mirror_path
from ambit_replay.gateway.mirrors.upstreams import Upstreams, snapshot_variable
from ambit_replay.store.blobs import Blobs


class Indexes:
    """Fetches the files of every mirror. Threads may share it."""

    def __init__(self, cache: Path, *, offline: bool) -> None:
        self.upstreams = Upstreams()
        self._cache = MirrorCache(cache, offline=offline)

    def close(self) -> None:
        self._cache.close()

    def fetch(self, path: str, cutoff: datetime, image: AptSystem, allowance: Allowance) -> Blob | None:
        """Bring a mirror's file into the cache. Returns None if there was none at the cutoff.

        Raises:
            MachineError: The upstream or this machine failed.
            TooLargeError: The file is larger than `allowance`.
            AbandonedError: `allowance` was abandoned first.
        """
        mirror, archive, _ = path.split("/", 2)
        try:
            if mirror == "debian":
                upstream = self.upstreams.apt(archive, image, cutoff)
                return debian.fetch(path, cutoff, upstream, self._cache, allowance, image)
            if mirror == "conda-forge":
                return conda.fetch(path, cutoff, self.upstreams.conda, self._cache, allowance)
            # Its parser is slow to import.
            from ambit_replay.gateway.mirrors import pypi

            return pypi.fetch(path, cutoff, self.upstreams.pypi, self._cache, allowance)
        except ValueError:
            raise MachineError(
                f"The upstream of the {mirror} mirror gave an address that cannot be read."
            ) from None

    def copy(self, blob: Blob, blobs: Blobs) -> None:
        """Copy a file from the cache."""
        if not blobs.is_intact(blob) and blobs.put_chunks(self._cache.chunks(blob)) != blob:
            raise MachineError("A file in the download cache changed while it was read.", "Try again.")

    def restore(self, path: str, blob: Blob, cutoff: datetime, image: AptSystem, blobs: Blobs) -> None:
        """Fetch by its hash a package that a thin kit left out."""
        found = self._cache.find(to_hex(blob.digest))
        try:
            if found is None and is_mirror_path(path):
                found = self.fetch(path, cutoff, image, Allowance(blob.size))
        except TooLargeError:
            found = None
        if found != blob:
            raise MachineError(
                f"The thin kit leaves out {path}, and this machine's upstream no longer has that very file.",
                "Ask for a full kit, or name a snapshot or another mirror that has it.",
            )
        self.copy(blob, blobs)


def unfiltered_mirrors(case: CaseDefinition, image: AptSystem) -> tuple[Mirror, ...]:
    """Name the case's mirrors that this machine cannot hold to the cutoff.

    Raises:
        MachineError: There is one, and the case is a Core case.
    """
    variable = snapshot_variable(image.distribution)
    if "debian" not in (case.mirrors or ()) or os.environ.get(variable):
        return ()
    if case.case_class == "core":
        raise MachineError(
            "A Core case cannot use the debian mirror unfiltered: it has releases from after the cutoff.",
            f"Set {variable} to the address of a snapshot of the archive, with {{time}} for the cutoff.",
        )
    return ("debian",)
