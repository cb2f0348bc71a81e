"""Pushes and pulls OCI artifacts. A replay is tagged after the result that it replays."""

import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.distribution.artifact import ARTIFACT_TYPES, Artifact, Kind
from ambit_replay.distribution.to_folder import Traffic, lay_out, require_successor
from ambit_replay.errors import InputError, MachineError, VerificationError
from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.formats.document import Blob, parse_json
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import remove_tree
from ambit_replay.store.oci.client import RegistryRepository, RequestRefusedError
from ambit_replay.store.oci.layout import (
    EMPTY_CONFIG,
    MANIFEST_TYPE,
    Descriptor,
    ImageIndex,
    Manifest,
    manifests_of,
)

MAX_REPLAYS = 1000
_TRANSFERS_AT_ONCE = 6
_FEW_LAYERS = 100
# In one OCI index, as `ImageIndex` reads it.
_MAX_MANIFESTS = 1000
_CONFIG = Blob(digest=digest_of(EMPTY_CONFIG), size=len(EMPTY_CONFIG))
_KINDS = {artifact_type: kind for kind, artifact_type in ARTIFACT_TYPES.items()}


@dataclass(frozen=True)
class Listing:
    """What a registry says that it has. `kind` is None for another program's artifact."""

    digest: str
    kind: Kind | None
    layers: tuple[Descriptor, ...] = ()

    @property
    def head(self) -> str:
        return self.layers[0].digest if self.layers else ""


def replay_tag(replay: Artifact) -> str:
    """Return the tag under which a replay is published.

    One tag each, where a shared list of referrers would lose one of two replays published at once.
    """
    return _replay_prefix(replay.of_result) + to_hex(replay.countersignature)[:16]


def replay_tags(repository: RegistryRepository, result: str) -> list[str]:
    """List the tags of a result's published replays."""
    tags = sorted({tag for tag in repository.tags() if tag.startswith(_replay_prefix(result))})
    if len(tags) > MAX_REPLAYS:
        raise VerificationError(
            f"{repository.reference} lists more than the limit of {MAX_REPLAYS} replays of one result.",
            "Pull it with --no-replays.",
        )
    return tags


def _replay_prefix(result: str) -> str:
    return f"replay-{to_hex(result)}-"


def listing_of(repository: RegistryRepository, version: str) -> Listing | None:
    """Fetch the list of files under a tag or digest, or return None if there is none."""
    top, piece = repository.manifest(version), f"The manifest of {repository.reference.at(version)}"
    if top is None:
        return None
    value = parse_json(top, piece)
    if not isinstance(value, dict) or str(value.get("artifactType")) not in _KINDS:
        return Listing(digest_of(top), None)
    if "manifests" in value:
        parts = (repository.manifest(each.digest) for each in ImageIndex.from_json(value, piece).manifests)
        manifests = [Manifest.from_bytes(part or b"", f"A part of {piece.lower()}") for part in parts]
    else:
        manifests = [Manifest.from_json(value, piece)]
    layers = tuple(layer for manifest in manifests for layer in manifest.layers)
    return Listing(digest_of(top), _KINDS[value["artifactType"]], layers)


def require_private(repository: RegistryRepository) -> None:
    """Raise `InputError` if anyone can read the repository.

    Some registries make a new repository public, so it is made first, with a blob that says nothing.
    """
    _put_config(repository)
    if repository.shows_to_anyone(_CONFIG.digest):
        raise InputError(
            f"{repository.reference} can be read without signing in, so no private part was sent.",
            "Make the repository private. If the network alone keeps it private, add --allow-anonymous.",
        )


def push(
    artifact: Artifact, repository: RegistryRepository, tag: str, traffic: Traffic, *, replace: bool = False
) -> str:
    """Upload an artifact, and tag it.

    Gives the manifest's digest. The tag moves last, so an interruption leaves it as it was.
    """
    if not replace and (there := listing_of(repository, tag)):
        held = {layer.digest for layer in there.layers}
        require_successor(artifact, repository.reference.at(tag), there.kind, there.head, held.__contains__)
    _put_config(repository)

    def send(layer: Descriptor) -> bool:
        if repository.has(layer.digest):
            return False
        repository.upload(layer.blob, artifact.inline.get(layer.digest, artifact.blobs))
        return True

    _transfer(artifact.layers, send, traffic)
    try:
        return _put_manifests(repository, tag, artifact.kind, [artifact.layers])
    except RequestRefusedError:
        # The specification sets no limit on layers, but some registries do, or take only small manifests.
        count = len(artifact.layers)
        if count <= _FEW_LAYERS:
            raise
        step = max(_FEW_LAYERS, math.ceil(count / _MAX_MANIFESTS))
        groups = [artifact.layers[start : start + step] for start in range(0, count, step)]
        return _put_manifests(repository, tag, artifact.kind, groups)


def _put_manifests(
    repository: RegistryRepository, tag: str, kind: Kind, groups: list[tuple[Descriptor, ...]]
) -> str:
    artifact_type = ARTIFACT_TYPES[kind]
    parts = [manifest.to_bytes() for group in groups for manifest in manifests_of(artifact_type, group)]
    top = parts[0]
    if len(parts) > 1:
        for part in parts:
            repository.put_manifest(digest_of(part), part)
        top = ImageIndex(
            media_type="application/vnd.oci.image.index.v1+json",
            artifact_type=artifact_type,
            manifests=tuple(
                Descriptor(media_type=MANIFEST_TYPE, digest=digest_of(part), size=len(part)) for part in parts
            ),
        ).to_bytes()
    repository.put_manifest(tag, top, is_index=len(parts) > 1)
    return digest_of(top)


def fetch(
    repository: RegistryRepository, listing: Listing, folder: Path, nearby: Sequence[Blobs], traffic: Traffic
) -> None:
    """Fill a folder with what is listed, unverified. Blobs that it or `nearby` has are not fetched."""
    assert listing.kind is not None
    blobs = Blobs(folder)
    blobs.folder.mkdir(parents=True, exist_ok=True)
    for stale in (path for path in folder.iterdir() if path.name != "blobs"):
        remove_tree(stale)
    lacking = sum(layer.size for layer in listing.layers if not blobs.has(layer.digest))
    if lacking > shutil.disk_usage(folder).free:
        raise MachineError(f"{repository.reference} lists {lacking} bytes, more than are free in {folder}.")

    def take(layer: Descriptor) -> bool:
        for source in (blobs, *nearby):
            if source.is_intact(layer.blob):
                blobs.copy_from(source, layer.blob, "A blob")
                return False
        repository.download(layer.blob, blobs)
        return True

    _transfer(listing.layers, take, traffic)
    lay_out(listing.kind, listing.layers, folder, lambda digest: blobs.read(digest, "A statement"), Traffic())


def _put_config(repository: RegistryRepository) -> None:
    if not repository.has(_CONFIG.digest):
        repository.upload(_CONFIG, EMPTY_CONFIG)


def _transfer(layers: Iterable[Descriptor], move: Callable[[Descriptor], bool], traffic: Traffic) -> None:
    unique = list({layer.digest: layer for layer in layers}.values())
    pool = ThreadPoolExecutor(_TRANSFERS_AT_ONCE)
    try:
        for layer, moved in zip(unique, pool.map(move, unique), strict=True):
            traffic.count(layer, moved)
    finally:
        pool.shutdown(cancel_futures=True)
