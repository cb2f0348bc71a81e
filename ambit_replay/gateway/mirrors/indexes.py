"""The package indexes of one command: the operator's upstreams, behind the download cache."""

import os
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from ambit_replay.environments.build.credentials import BuildCredentials, logins_in
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.case import CaseDefinition, Mirror
from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.document import Blob
from ambit_replay.formats.mirrors import is_package
from ambit_replay.gateway.mirrors import conda, debian
from ambit_replay.gateway.mirrors.apt_sources import AptSystem
from ambit_replay.gateway.mirrors.cache import Allowance, MirrorCache, TooLargeError
from ambit_replay.gateway.mirrors.routes import is_mirror_path
from ambit_replay.gateway.mirrors.upstreams import SNAPSHOT_VARIABLES, Upstream, Upstreams
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.entries import Entry, Kind


class Indexes:
    """Fetches the files of every mirror. Threads may share it."""

    def __init__(self, cache: Path, *, offline: bool) -> None:
        self.upstreams = Upstreams()
        self._cache = MirrorCache(cache, offline=offline)

    def close(self) -> None:
        self._cache.close()

    def fetch(
        self,
        path: str,
        cutoff: datetime,
        image: AptSystem,
        allowance: Allowance,
        on_undated: Callable[[], None] = lambda: None,
    ) -> Blob | None:
        """Bring a mirror's file into the cache. Returns None if there was none at the cutoff.

        `on_undated` is called first if the upstream turns out to have no dates for it.

        Raises:
            MachineError: The upstream or this machine failed.
            TooLargeError: The file is larger than `allowance`.
            AbandonedError: `allowance` was abandoned first.
        """
        mirror, archive, _ = path.split("/", 2)
        try:
            if mirror == "debian":
                upstream = self.upstreams.apt(archive, image, cutoff)
                blob = debian.fetch(path, cutoff, upstream, self._cache, allowance, image)
            elif mirror == "conda-forge":
                upstream = self.upstreams.conda
                blob = conda.fetch(path, cutoff, upstream, self._cache, allowance)
            else:
                # Its parser is slow to import.
                from ambit_replay.gateway.mirrors import pypi

                upstream = self.upstreams.pypi
                blob = pypi.fetch(path, cutoff, upstream, self._cache, allowance, on_undated)
        except ValueError:
            raise MachineError(
                f"The upstream of the {mirror} mirror gave an address that cannot be read."
            ) from None
        if blob and not is_package(path):
            self._refuse_login(blob, upstream)
        return blob

    def _refuse_login(self, blob: Blob, upstream: Upstream) -> None:
        """Refuse a list that holds the operator's login, as a server that echoes requests would give."""
        login = BuildCredentials()
        login.guard("the upstream", logins_in(f"{upstream.address} {upstream.proxy}"))
        try:
            login.check([Entry(b"", Kind.FILE, blob.size, chunks=self._cache.chunks(blob))], "")
        except InputError:
            raise MachineError(
                f"The upstream of the {upstream.mirror} mirror gave a file that holds this machine's login.",
                "Check that its address is that of a package index.",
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
    variable = SNAPSHOT_VARIABLES[image.distribution]
    if "debian" not in (case.mirrors or ()) or os.environ.get(variable):
        return ()
    remedy = f"Set {variable} to the address of a snapshot of the archive, with {{time}} for the cutoff."
    refuse_if_core(case, "debian", remedy)
    return ("debian",)


def refuse_if_core(case: CaseDefinition, mirror: Mirror, remedy: str) -> None:
    """Raise `MachineError` if a Core case would use a mirror that has no dates."""
    if case.case_class == "core":
        raise MachineError(
            f"A Core case cannot use the {mirror} mirror unfiltered: it has releases from after the cutoff.",
            remedy,
        )
