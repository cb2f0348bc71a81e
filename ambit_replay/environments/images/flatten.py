"""Container images, flattened into one tree."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ambit_replay.environments.rootfs.archives import ForeignArchive, HardLink, chunks_of
from ambit_replay.environments.rootfs.tree_builder import File, Link, TreeBuilder
from ambit_replay.errors import InputError
from ambit_replay.formats.digests import digest_of, from_hex, to_hex
from ambit_replay.sandbox.image_permissions import Permissions
from ambit_replay.store.trees.archives import MAX_TREE_BYTES
from ambit_replay.store.trees.entries import MAX_ENTRIES

MAX_MANIFEST_BYTES = 16 * 2**20
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MAX_INDEX_DEPTH = 4
_WHITEOUT, _OPAQUE = b".wh.", b".wh..wh..opq"

# Gives a file of an archive by its path, or a blob by its digest. Each call starts it afresh.
Reader = Callable[[str], Iterable[bytes]]


@dataclass(frozen=True)
class Imported:
    """What is known of a root that was made elsewhere, besides its files."""

    pin: str
    variables: dict[str, str]
    # Only a machine case uses the rest. `settings` has the fields of `ImageSettings`.
    settings: Mapping[str, object] = field(default_factory=dict)
    user: str = ""
    volumes: Sequence[str] = ()
    permissions: Mapping[bytes, Permissions] = field(default_factory=dict)


class ImageReader:
    """Adds one image's files to a tree. `name` is how the author knows the image."""

    def __init__(self, builder: TreeBuilder, name: str, platform: str) -> None:
        self._builder = builder
        self._name = name
        self._platform = platform

    def from_path(self, path: Path, scratch: Path) -> Imported:
        if path.is_dir():
            return self._from_files(lambda name: self._file_chunks(path / name), is_docker_save=False)
        with path.open("rb") as file:
            return self.from_tar(chunks_of(file), scratch)

    def from_tar(self, tar: Iterable[bytes], scratch: Path) -> Imported:
        """An OCI layout in a tar, or what `docker save` writes."""
        with TreeBuilder(scratch) as outer:
            archive = self._archive(outer)
            for path, node in archive.without_hard_links(archive.tar_members(tar)).items():
                outer.put(path, node)

            def read(name: str) -> Iterable[bytes]:
                node = outer.get(name.encode())
                if isinstance(node, Link):
                    # `docker save` writes a layer that occurs twice as a link to the first.
                    node = outer.get(name.encode().rpartition(b"/")[0] + b"/" + node.target)
                if not isinstance(node, File):
                    raise self._malformed(f"it has no {name}")
                return outer.chunks(node)

            return self._from_files(read, is_docker_save=outer.get(b"manifest.json") is not None)

    def from_manifest(self, top: bytes, blob: Reader, manifest: Reader) -> Imported:
        """An image whose index or manifest is `top`."""
        try:
            document = json.loads(top)
            for _ in range(_MAX_INDEX_DEPTH):
                if "manifests" in document:
                    document = self._json(self._checked(manifest, self._choose(document["manifests"])))
            config = self._json(self._checked(blob, document["config"]["digest"]))
            layers = [self._checked(blob, layer["digest"]) for layer in document["layers"]]
            return self._flatten(digest_of(top), config, layers)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise self._malformed(f"its manifest is not that of a container image ({error!r})") from None

    def _from_files(self, read: Reader, *, is_docker_save: bool) -> Imported:
        try:
            if is_docker_save:
                return self._from_docker_save(read)

            def blob(digest: str) -> Iterable[bytes]:
                return read(f"blobs/sha256/{to_hex(digest)}")

            chosen = self._choose(self._json(read("index.json"))["manifests"])
            return self.from_manifest(self._bytes(self._checked(blob, chosen)), blob, blob)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise self._malformed(f"its list of images cannot be read ({error!r})") from None

    def _from_docker_save(self, read: Reader) -> Imported:
        images = self._json(read("manifest.json"))
        if len(images) != 1:
            raise self._malformed(f"it holds {len(images)} images, and an environment is one")
        config = self._bytes(read(images[0]["Config"]))
        return self._flatten(digest_of(config), json.loads(config), list(map(read, images[0]["Layers"])))

    def _choose(self, manifests: Sequence[Any]) -> str:
        def platform_of(entry: Any) -> str:
            return (
                "{os}/{architecture}".format(**entry["platform"]) if "platform" in entry else self._platform
            )

        digests = {entry["digest"]: entry for entry in manifests if platform_of(entry) == self._platform}
        if not digests:
            raise self._other_platform(", ".join(sorted(set(map(platform_of, manifests)))) or "nothing")
        # Variants of one platform are listed plainest first. Entries with no platform are separate images.
        if len(digests) > 1 and not all("platform" in entry for entry in digests.values()):
            raise self._malformed(f"it holds {len(digests)} images, and an environment is one")
        return str(next(iter(digests)))

    def _flatten(self, pin: str, config: Any, layers: Sequence[Iterable[bytes]]) -> Imported:
        if (platform := f"{config['os']}/{config['architecture']}") != self._platform:
            raise self._other_platform(platform)
        archive = self._archive(self._builder)
        for layer in map(iter, layers):
            self._apply(archive, layer)
            # The digest is checked at the very end, which a tar reader does not reach.
            for _ in layer:
                pass
        container = config.get("config") or {}
        pairs = (line.partition("=") for line in container.get("Env") or ())
        return Imported(
            pin,
            {"PATH": DEFAULT_PATH, **{name: value for name, _, value in pairs}},
            settings={
                "working_folder": container.get("WorkingDir") or None,
                "entrypoint": container.get("Entrypoint") or None,
                "health_check": _health_check(container),
            },
            user=str(container.get("User") or ""),
            volumes=list(map(str, container.get("Volumes") or ())),
            permissions=archive.permissions,
        )

    def _apply(self, archive: ForeignArchive, layer: Iterable[bytes]) -> None:
        members = list(archive.tar_members(layer))
        # A whiteout hides what lower layers have, wherever in its own layer it comes.
        for path, _ in members:
            folder, _, name = path.rpartition(b"/")
            if name == _OPAQUE:
                self._builder.listing(folder).clear()
            elif name.startswith(_WHITEOUT):
                self._builder.remove(folder + b"/" + name.removeprefix(_WHITEOUT))
        for path, node in members:
            if b"/" + _WHITEOUT not in b"/" + path:
                if isinstance(node, HardLink):
                    node = archive.linked(path, self._builder.get(node.path))
                self._builder.put(path, node)

    def _checked(self, read: Reader, digest: str) -> Iterator[bytes]:
        if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
            raise self._malformed(f"{digest!r} is not a SHA-256 digest")
        hasher = hashlib.sha256()
        for chunk in read(digest):
            hasher.update(chunk)
            yield chunk
        if from_hex(hasher.hexdigest()) != digest:
            raise self._malformed(f"the part {digest} does not match its digest")

    def _file_chunks(self, path: Path) -> Iterator[bytes]:
        if not path.is_file():
            raise self._malformed(f"it has no {path.name}")
        with path.open("rb") as file:
            yield from chunks_of(file)

    def _json(self, chunks: Iterable[bytes]) -> Any:
        return json.loads(self._bytes(chunks))

    def _bytes(self, chunks: Iterable[bytes]) -> bytes:
        data = bytearray()
        for chunk in chunks:
            data += chunk
            if len(data) > MAX_MANIFEST_BYTES:
                raise self._malformed(f"it has a manifest of more than {MAX_MANIFEST_BYTES} bytes")
        return bytes(data)

    def _archive(self, builder: TreeBuilder) -> ForeignArchive:
        piece = f"The image {self._name}"
        return ForeignArchive(builder, piece, max_bytes=MAX_TREE_BYTES, max_entries=MAX_ENTRIES)

    def _malformed(self, cause: str) -> InputError:
        return InputError(f"The image {self._name} cannot be used: {cause}.")

    def _other_platform(self, found: str) -> InputError:
        return InputError(
            f"The image {self._name} is for {found}, not {self._platform}.",
            f"Use or build an image for {self._platform}.",
        )


def _health_check(container: Any) -> list[str] | None:
    """Return the command of an image's health check, if it has one."""
    form, *words = (container.get("Healthcheck") or {}).get("Test") or ["NONE"]
    return {"CMD": words, "CMD-SHELL": ["/bin/sh", "-c", *words]}.get(form) or None
