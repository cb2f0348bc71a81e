"""The event between two source releases on the Python package index."""

from datetime import timedelta

from packaging.utils import canonicalize_version

from ambit_replay.authoring.history.event import SourceEvent
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.cases.base import BaseSpec
from ambit_replay.environments.pip.index import project_files
from ambit_replay.environments.pip.sdists import find_source_release, unpack_source_release
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.document import iso
from ambit_replay.formats.environment import SourceRelease
from ambit_replay.formats.oracle import Source
from ambit_replay.runtime import Runtime


def release_event(name: str, old: str, new: str, runtime: Runtime) -> SourceEvent:
    """Describe the change between two releases as an event."""
    if runtime.options.offline:
        raise MachineError(f"{name} cannot be looked up offline.", "Repeat the command without --offline.")
    before, after = find_source_release(name, old), find_source_release(name, new)
    # A wheel is often uploaded before its source, and holds the fix just as well.
    wheels = [
        file.upload_time
        for file in project_files(after.name)
        if file.upload_time
        and canonicalize_version(file.version or "") == canonicalize_version(after.version)
    ]
    began = before.uploaded.replace(microsecond=0) + timedelta(seconds=1)
    ended = min([after.uploaded, *wheels])
    if ended <= began:
        raise InputError(
            f"{name} {new}, of {iso(ended)}, did not come out after {old}, of {iso(before.uploaded)}.",
            "Name the release with the defect first, and the one that fixes it second.",
        )

    def snapshot(release: SourceRelease) -> Snapshot:
        return Snapshot.of(
            unpack_source_release(release, runtime.options.cache_folder()), runtime.home.new_folder()
        )

    return SourceEvent(
        title=f"{before.name} {before.version} to {after.version}",
        before=snapshot(before),
        after=snapshot(after),
        base=BaseSpec(pypi=f"{before.name}=={before.version}"),
        source=Source(
            event=f"The release of {after.name} {after.version}, after {before.version}.",
            evidence=f"The Python package index recorded the upload of {before.filename} at "
            f"{iso(before.uploaded)}, and the first of {after.version} at {iso(ended)}.",
            evidence_class="registry-upload-time",
        ),
        began=began,
        ended=ended,
        secrets=(after.version,),
        versions=(before.version, after.version),
    )
