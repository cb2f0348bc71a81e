"""OCI image layouts. The manifests are unsigned packaging: they say only which blobs belong."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import Digest, digest_of, from_hex
from ambit_replay.formats.document import Blob, Count, Document
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import read_piece, require_no_links, write_atomically

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
EMPTY_TYPE = "application/vnd.oci.empty.v1+json"
EMPTY_CONFIG = b"{}"
TAG_ANNOTATION = "org.opencontainers.image.ref.name"
TITLE_ANNOTATION = "org.opencontainers.image.title"
# Registries need accept no more than this, so a long list of blobs is split over several manifests.
MAX_MANIFEST_BYTES = 4 * 2**20
LAYERS_PER_MANIFEST = 10_000


class Descriptor(Document):
    """A blob as a manifest lists it."""

    media_type: str = Field(alias="mediaType")
    digest: Digest
    size: Count
    artifact_type: str | None = Field(default=None, alias="artifactType")
    annotations: dict[str, str] | None = None

    @classmethod
    def of(cls, blob: Blob, media_type: str) -> "Descriptor":
        return cls(media_type=media_type, digest=blob.digest, size=blob.size)

    @property
    def blob(self) -> Blob:
        return Blob(digest=self.digest, size=self.size)

    @property
    def title(self) -> str | None:
        """The path of a layer that is a file of its own, and not a blob."""
        return (self.annotations or {}).get(TITLE_ANNOTATION)


class Manifest(Document):
    schema_version: Literal[2] = Field(default=2, alias="schemaVersion")
    media_type: Literal["application/vnd.oci.image.manifest.v1+json"] = Field(alias="mediaType")
    artifact_type: str = Field(alias="artifactType")
    config: Descriptor
    layers: tuple[Descriptor, ...]


class ImageIndex(Document):
    schema_version: Literal[2] = Field(default=2, alias="schemaVersion")
    media_type: Literal["application/vnd.oci.image.index.v1+json"] | None = Field(None, alias="mediaType")
    artifact_type: str | None = Field(default=None, alias="artifactType")
    manifests: Annotated[tuple[Descriptor, ...], Field(min_length=1, max_length=1000)]
    annotations: dict[str, str] | None = None


class _Marker(Document):
    version: Literal["1.0.0"] = Field(alias="imageLayoutVersion")


def is_layout(folder: Path) -> bool:
    """Say whether a folder is an OCI image layout."""
    return (folder / "oci-layout").exists() or (
        (folder / "index.json").exists() and (folder / "blobs").exists()
    )


def manifests_of(artifact_type: str, layers: Iterable[Descriptor]) -> list[Manifest]:
    """Build the manifests that list some layers.

    The same layers always give the same bytes, so a copy keeps its digest wherever it goes.
    """
    config = Descriptor.of(Blob(digest=digest_of(EMPTY_CONFIG), size=len(EMPTY_CONFIG)), EMPTY_TYPE)
    unique = tuple({(layer.digest, layer.title): layer for layer in layers}.values())
    return [
        Manifest(
            media_type="application/vnd.oci.image.manifest.v1+json",
            artifact_type=artifact_type,
            config=config,
            layers=unique[start : start + LAYERS_PER_MANIFEST],
        )
        for start in range(0, len(unique), LAYERS_PER_MANIFEST)
    ]


def write_layout(folder: Path, artifact_type: str, tag: str, layers: Iterable[Descriptor]) -> None:
    """List blobs that are already in `folder`. Replacing index.json is the one step that commits."""
    blobs = Blobs(folder)
    blobs.put(EMPTY_CONFIG)
    manifests = []
    for number, manifest in enumerate(manifests_of(artifact_type, layers), 1):
        annotations = {TAG_ANNOTATION: tag if number == 1 else f"{tag}-{number}"}
        descriptor = Descriptor.of(blobs.put(manifest.to_bytes()), MANIFEST_TYPE)
        manifests.append(descriptor.model_copy(update={"annotations": annotations}))
    write_atomically(folder / "oci-layout", _Marker(version="1.0.0").to_bytes())
    index = ImageIndex(media_type="application/vnd.oci.image.index.v1+json", manifests=tuple(manifests))
    write_atomically(folder / "index.json", index.to_bytes())


def read_layout(folder: Path, artifact_type: str) -> list[Descriptor]:
    """The layers that a layout lists. Their own bytes are for the caller to check."""
    require_no_links(folder, "*", "blobs/*")
    _Marker.from_bytes(read_piece(folder / "oci-layout", "The layout marker", 1024), f"{folder}/oci-layout")
    blobs = Blobs(folder)
    layers: list[Descriptor] = []
    for descriptor in _read_index(folder).manifests:
        manifest = _read_manifest(blobs, descriptor)
        if manifest.artifact_type != artifact_type:
            raise VerificationError(f"{folder} holds {manifest.artifact_type}, not {artifact_type}.")
        blobs.check(manifest.config.blob, "The manifest's configuration")
        layers += manifest.layers
    return layers


def remove_unlisted_blobs(folder: Path) -> None:
    blobs = Blobs(folder)
    listed = set()
    for descriptor in _read_index(folder).manifests:
        manifest = _read_manifest(blobs, descriptor)
        listed |= {descriptor.digest, manifest.config.digest, *(layer.digest for layer in manifest.layers)}
    for path in blobs.folder.iterdir():
        if from_hex(path.name) not in listed:
            path.unlink()


def _read_index(folder: Path) -> ImageIndex:
    path = folder / "index.json"
    return ImageIndex.from_bytes(read_piece(path, "The layout's index", MAX_MANIFEST_BYTES), str(path))


def _read_manifest(blobs: Blobs, descriptor: Descriptor) -> Manifest:
    data = blobs.read(descriptor.digest, "The manifest", MAX_MANIFEST_BYTES)
    if (descriptor.media_type, descriptor.size) != (MANIFEST_TYPE, len(data)):
        raise VerificationError(f"{blobs.root}/index.json has been changed: it misdescribes its manifest.")
    return Manifest.from_bytes(data, f"The manifest {blobs.path(descriptor.digest)}")
