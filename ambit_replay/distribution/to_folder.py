"""Writes an artifact to a folder, which is then an ordinary bundle or result."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from ambit_replay.cases.bundle import TAG
from ambit_replay.distribution.artifact import ARTIFACT_TYPES, WITHHELD_FILE, Artifact, Kind
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.digests import digest_of, from_hex, short
from ambit_replay.results.folder import ResultFolder, Subfolder
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import (
    PARTIAL_PREFIX,
    locked_folder,
    read_piece,
    remove_tree,
    require_vacant,
    write_atomically,
)
from ambit_replay.store.oci.layout import (
    Descriptor,
    is_layout,
    read_layout,
    remove_unlisted_blobs,
    write_layout,
)
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES

# In a folder that is being filled, so that the same command can take it up again.
_UNFINISHED = f"{PARTIAL_PREFIX}delivery"
_TITLE = re.compile(
    rf"(plan|result|countersignature|({'|'.join(get_args(Subfolder))})/[0-9a-f]{{64}})\.sigstore\.json"
    r"|withheld\.json"
)


@dataclass
class Traffic:
    """The blobs that had to be moved, and those that were there already."""

    moved: int = 0
    moved_bytes: int = 0
    present: int = 0

    def count(self, layer: Descriptor, moved: bool) -> None:
        self.moved += moved
        self.moved_bytes += moved * layer.size
        self.present += not moved


def require_successor(
    artifact: Artifact, place: object, kind: Kind | None, head: str, holds: Callable[[str], bool]
) -> None:
    """Refuse to put an artifact in the place of anything but an earlier version of itself."""
    remedy = "Name another place, or add --replace. Nothing was changed."
    if kind != artifact.kind:
        raise InputError(f"{place} already holds something that is not a {artifact.kind}.", remedy)
    if head != artifact.head and head not in artifact.earlier:
        raise InputError(f"{place} already holds another {kind}, or a later version of this one.", remedy)
    if any(map(holds, artifact.left_out)):
        raise InputError(f"{place} holds private parts of this {kind}, which this copy withholds.", remedy)


def kind_in(folder: Path) -> Kind | None:
    """Say whether a folder holds a bundle, a result or a replay."""
    if is_layout(folder):
        return "bundle"
    if not ResultFolder.is_at(folder):
        return None
    return "replay" if ResultFolder(folder).path_of("countersignature").exists() else "result"


def head_in(folder: Path) -> str:
    """The digest of the index or result in a folder, unverified. Empty if it has none."""
    if is_layout(folder):
        return next((layer.digest for layer in read_layout(folder, ARTIFACT_TYPES["bundle"])), "")
    path = ResultFolder(folder).path_of("result")
    return digest_of(read_piece(path, "The result", MAX_ATTESTATION_BYTES)) if path.exists() else ""


def replay_path(result: Path, replay: Artifact) -> Path:
    """Return the folder in which a result keeps this replay."""
    return ResultFolder(result).replays_path / short(replay.countersignature)


def deliver(artifact: Artifact, folder: Path, traffic: Traffic, *, replace: bool = False) -> None:
    """Write an artifact to a folder.

    The head is written last, so an interruption leaves the earlier version, or none.
    """
    blobs = Blobs(folder)
    with _claimed(artifact, folder, replace) as before:
        for layer in {layer.digest: layer for layer in artifact.layers if not layer.title}.values():
            missing = not blobs.is_intact(layer.blob)
            if missing:
                blobs.copy_from(artifact.blobs, layer.blob, f"A part of the {artifact.kind}")
            traffic.count(layer, missing)
        if artifact.kind != "bundle" and before and before != artifact.head:
            ResultFolder(folder).set_replays_aside(before)
        lay_out(artifact.kind, artifact.layers, folder, artifact.inline.__getitem__, traffic)
        if artifact.kind == "bundle":
            remove_unlisted_blobs(folder)
        else:
            _tidy_result(artifact, folder, thorough=replace or not before)


def lay_out(
    kind: Kind, layers: Sequence[Descriptor], folder: Path, read: Callable[[str], bytes], traffic: Traffic
) -> None:
    """Make a folder that has the blobs into a bundle or a result."""
    if kind == "bundle":
        write_layout(folder, ARTIFACT_TYPES[kind], TAG, layers)
        return
    for layer in (each for each in reversed(layers) if each.title is not None):
        if not _TITLE.fullmatch(layer.title or ""):
            raise VerificationError(f"The {kind} lists a file that no {kind} has: {layer.title!r}.")
        path, data = folder / str(layer.title), read(layer.digest)
        missing = not (path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data)
        if missing:
            write_atomically(path, data)
        traffic.count(layer, missing)


@contextlib.contextmanager
def _claimed(artifact: Artifact, folder: Path, replace: bool) -> Iterator[str]:
    """Lock the destination, and give the digest of the index or result that is there now."""
    marker = folder / _UNFINISHED
    if kind_in(folder) is None and not marker.exists():
        require_vacant(folder, f"a {artifact.kind}")
    folder.mkdir(parents=True, exist_ok=True)
    with locked_folder(folder):
        kind = kind_in(folder)
        before = head_in(folder) if kind else ""
        if kind and (kind == "bundle") != (artifact.kind == "bundle"):
            raise InputError(f"{folder} already holds a {kind}.", "Name a new folder. Nothing was changed.")
        if kind and not replace and (before or not marker.exists()):
            require_successor(artifact, folder, kind, before, Blobs(folder).has)
        marker.touch()
        yield before
        marker.unlink()


def _tidy_result(artifact: Artifact, folder: Path, *, thorough: bool) -> None:
    """Remove the files that the new version of a result no longer has.

    `thorough` removes the pieces of whatever was there before. Other files are the user's.
    """
    titles, digests = {layer.title for layer in artifact.layers}, {layer.digest for layer in artifact.layers}
    if WITHHELD_FILE not in titles:
        (folder / WITHHELD_FILE).unlink(missing_ok=True)
    if not thorough:
        return
    for path in (*folder.glob("*.json"), *folder.glob("*/*.json")):
        title = path.relative_to(folder).as_posix()
        if _TITLE.fullmatch(title) and title not in titles:
            path.unlink()
    blobs = Blobs(folder).folder
    for name in os.listdir(blobs) if blobs.is_dir() else ():
        if from_hex(name) not in digests:
            (blobs / name).unlink()
    if artifact.left_out:
        # Replays that were there may hold what this copy withholds. Those that belong are delivered next.
        remove_tree(ResultFolder(folder).replays_path)
