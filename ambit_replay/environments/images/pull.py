"""Pulls a container image from a registry, with the user's Docker credentials and no engine."""

import re

import docker.auth
from docker.utils import parse_repository_tag

from ambit_replay.environments.images.flatten import ImageReader, Imported
from ambit_replay.errors import InputError, MachineError
from ambit_replay.store.oci.client import RegistryRepository
from ambit_replay.store.oci.reference import Reference

_IMAGE_NAME = re.compile(
    r"((\[::1\]|[A-Za-z0-9]([\w.-]*\w)?)(:\d+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*"
    r"(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?",
    re.ASCII,
)


def pull(image: str, reader: ImageReader) -> Imported:
    """Download the image that `docker pull` would, and pass its layers to `reader`."""
    reference = _parse_image_name(image)
    local_hint = f'For an image in your own Docker engine, write "docker-daemon:{image}".'

    def manifest(version: str) -> list[bytes]:
        try:
            found = repository.manifest(version)
        except InputError as refusal:
            raise InputError(refusal.message, f"{refusal.remedy} {local_hint}") from None
        if found is None:
            raise InputError(
                f"The registry has no image {reference.at(version)}.", f"Check the name. {local_hint}"
            )
        return [found]

    try:
        with RegistryRepository(reference) as repository:
            [top] = manifest(reference.version)
            return reader.from_manifest(top, repository.blob_chunks, manifest)
    except MachineError as error:
        raise MachineError(f"The image {image} could not be pulled. {error.message}", error.remedy) from None


def _parse_image_name(image: str) -> Reference:
    """Read a name as Docker does: with no registry in it, it is on Docker Hub."""
    if not _IMAGE_NAME.fullmatch(image):
        raise InputError(
            f"{image!r} is not the name of an image.",
            "Write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], or a path that starts with ./ for an archive.",
        )
    tagged, _, digest = image.partition("@")
    repository, tag = parse_repository_tag(tagged)
    registry, name = docker.auth.resolve_repository_name(repository)
    if registry == docker.auth.INDEX_NAME and "/" not in name:
        name = f"library/{name}"
    return Reference(registry, name, tag, digest or None)
