"""The packages that mirrors served: a thin kit leaves them out, and its replay fetches them by hash."""

from ambit_replay.cases.verify import VerifiedCase
from ambit_replay.formats.document import Blob
from ambit_replay.formats.mirrors import MirrorTape
from ambit_replay.results.records import Records
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs


def served_packages(records: Records) -> set[Blob]:
    """List the blobs of a result that hold only packages from the mirrors."""
    packages: set[Blob] = set()
    # A candidate may print a package, which is then its output too.
    others: set[Blob] = set()
    for run in (run for attempts in records.attempts.values() for run in attempts):
        if (evidence := records.evidence(run)) and evidence.mirrors:
            packages |= evidence.mirrors.packages()
            others |= evidence.mirrors.lists()
        if evidence:
            others.update(evidence.blobs(with_downloads=False).values())
    verdicts = (verdict.predicate for chain in records.verdicts.values() for verdict in chain)
    packages.update(each.downloads.packages for each in verdicts if each.downloads)
    others.update(
        each.predicate.downloads.lists
        for chain in records.verdicts.values()
        for each in chain
        if each.predicate.downloads
    )
    return packages - others


def restore_packages(tape: MirrorTape, case: VerifiedCase, blobs: Blobs, runtime: Runtime) -> None:
    """Fetch those of a tape's files that `blobs` lacks. Raises `MachineError` if one cannot be had."""
    missing = {path: blob for path, blob in tape.files.items() if not blobs.has(blob.digest)}
    if not missing:
        return
    from ambit_replay.gateway.mirrors.apt_sources import AptSystem

    runtime.say(f"Fetching {len(missing)} packages that the thin kit leaves out.")
    image = AptSystem.of_root(runtime.environments.provide(case.contents.environment, case.blobs).folder)
    for path, blob in missing.items():
        runtime.indexes().restore(path, blob, case.definition.cutoff, image, blobs)
