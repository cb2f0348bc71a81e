"""The packages that mirrors served: a thin kit leaves them out, and its replay fetches them by hash."""

from typing import TYPE_CHECKING

from ambit_replay.cases.verify import VerifiedCase
from ambit_replay.formats.document import Blob
from ambit_replay.formats.mirrors import MirrorTape
from ambit_replay.results.records import Records
from ambit_replay.store.blobs import Blobs

if TYPE_CHECKING:
    from ambit_replay.runtime import Runtime


def served_packages(records: Records) -> set[Blob]:
    """List the blobs of a result that hold only packages from the mirrors."""
    packages: set[Blob] = set()
    # A candidate may print a package, which is then its output too.
    others: set[Blob] = set()
    for run in records.all_attempts():
        if (evidence := records.evidence(run)) and evidence.mirrors:
            packages |= evidence.mirrors.packages()
            others.update(evidence.mirrors.lists(), evidence.blobs(with_downloads=False).values())
        for verdict in records.verdicts.get(run.digest, ()):
            if stored := verdict.predicate.downloads:
                packages.add(stored.packages)
                others.add(stored.lists)
    return packages - others


def lacks_packages(records: Records) -> bool:
    """Say whether a result came in a thin kit that left out any packages."""
    folder = records.folder
    return folder.is_thin and not all(folder.blobs.has(blob.digest) for blob in served_packages(records))


def restore_packages(tape: MirrorTape, case: VerifiedCase, blobs: Blobs, runtime: "Runtime") -> None:
    """Fetch those of a tape's files that `blobs` lacks. Raises `MachineError` if one cannot be had."""
    missing = {path: blob for path, blob in tape.files.items() if not blobs.has(blob.digest)}
    if not missing:
        return
    from ambit_replay.gateway.mirrors.apt_sources import AptSystem

    runtime.say(f"Fetching {len(missing)} packages that the thin kit leaves out.")
    image = AptSystem.of_root(runtime.environments.provide(case.contents.environment, case.blobs).folder)
    for path, blob in missing.items():
        runtime.indexes().restore(path, blob, case.definition.cutoff, image, blobs)
