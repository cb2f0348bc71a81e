"""One repository of an OCI registry. Nothing that it answers is believed without its digest.

oras spells the addresses and signs in. Its own transfers are not used: they hold a blob in memory, respell a
manifest, and have no time limit.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self
from urllib.parse import urljoin

import docker.auth
import oras.container
import oras.defaults
import oras.utils
import requests

from ambit_replay.errors import InputError, MachineError, VerificationError
from ambit_replay.formats.digests import digest_of, from_hex
from ambit_replay.formats.document import Blob, parse_json
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import open_piece
from ambit_replay.store.layout import INDEX_TYPE, MANIFEST_TYPE, MAX_MANIFEST_BYTES
from ambit_replay.store.registry_session import RegistrySession
from ambit_replay.store.trees import CHUNK_BYTES

MAX_TAG_PAGES = 1000
_SCHEME = re.compile(r"(oci|docker|oras)://")
_HOST = r"(?P<registry>(\[::1\]|[A-Za-z0-9][\w.-]*)(:\d{1,5})?)"
_PART = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"{_HOST}/(?P<name>{_PART}(/{_PART})*)(:(?P<tag>\w[\w.-]{{0,127}}))?(@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


@dataclass(frozen=True)
class Reference:
    registry: str
    name: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, place: str | os.PathLike[str]) -> "Reference | None":
        """None for a folder. A registry is always named: nothing goes to a default one."""
        if not isinstance(place, str):
            return None
        text = _SCHEME.sub("", place, 1) if _SCHEME.match(place) else place
        first, slash, _ = text.partition("/")
        is_host = first == "localhost" or ("." in first.strip(".") and first[0] != ".") or ":" in first
        if text == place and not (slash and is_host and not os.path.isdir(first)):
            return None
        found = _REFERENCE.fullmatch(text)
        if found is None:
            # It is not shown, since it may hold a password.
            raise InputError(
                "That is not the name of a repository in a registry.",
                "Write REGISTRY/NAME[:TAG] in lower case, or a folder as ./NAME.",
            )
        return cls(found["registry"], found["name"], found["tag"], found["digest"])

    @property
    def version(self) -> str:
        return self.digest or self.tag or "latest"

    def at(self, version: str) -> str:
        return f"{self.registry}/{self.name}{'@' if ':' in version else ':'}{version}"

    def __str__(self) -> str:
        return self.at(self.version)


class Repository:
    """Threads may share it."""

    def __init__(self, reference: Reference, *, anonymous: bool = False) -> None:
        self.reference = reference
        host, registry = reference.registry, docker.auth.resolve_index_name(reference.registry)
        if registry == docker.auth.INDEX_NAME:
            host = oras.defaults.registry.default_v2_registry["host"]
        self._scheme = "http" if _LOOPBACK.fullmatch(host) else "https"
        self._addresses = oras.container.Container("repository", registry=host)
        self._addresses.repository = reference.name
        self._session = RegistrySession(f"{self._scheme}://{host}", registry, anonymous=anonymous)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._session.close()

    def manifest(self, version: str) -> bytes | None:
        accept = {"Accept": ", ".join(oras.defaults.default_manifest_accepted_media_types)}
        with self._connection(), self._session.send("GET", self._manifest_url(version), accept) as response:
            if response.status_code == 404:
                return None
            data = self._whole(response)
        if ":" in version and digest_of(data) != version:
            raise VerificationError(f"{self.reference.at(version)} does not match its digest.")
        return data

    def put_manifest(self, version: str, data: bytes, *, is_index: bool = False) -> None:
        headers, url = (
            {"Content-Type": INDEX_TYPE if is_index else MANIFEST_TYPE},
            self._manifest_url(version),
        )
        with self._connection(), self._session.send("PUT", url, headers, lambda: data) as response:
            self._whole(response)

    def has(self, digest: str) -> bool:
        return self._status_of(digest, strict=True) == 200

    def shows_to_anyone(self, digest: str) -> bool:
        """Whether a blob that is there can be read without credentials."""
        with Repository(self.reference, anonymous=True) as stranger:
            return stranger._status_of(digest, strict=False) == 200

    def download(self, blob: Blob, blobs: Blobs) -> None:
        with self._connection(), self._session.send("GET", self._blob_url(blob.digest)) as response:
            if response.status_code == 404:
                raise VerificationError(
                    f"The blob {blob.digest} is missing from {self.reference}.", "Have it published again."
                )
            self._require_success(response)
            blobs.put_chunks(self._checked(response, blob))

    def upload(self, blob: Blob, source: Blobs | bytes) -> None:
        """The registry checks the bytes against the digest, and keeps nothing of a broken upload."""
        start = f"{self._scheme}://{self._addresses.upload_blob_url()}"
        with self._connection(), contextlib.ExitStack() as files:
            with self._session.send("POST", start) as response:
                self._whole(response)
                location = urljoin(start, response.headers.get("Location", ""))

            def body() -> object:
                if isinstance(source, bytes) or not blob.size:
                    return source if blob.size else b""
                return files.enter_context(open_piece(source.path(blob.digest), "A blob to publish"))

            url = oras.utils.append_url_params(location, {"digest": blob.digest})
            with self._session.send("PUT", url, {"Content-Type": "application/octet-stream"}, body) as done:
                self._whole(done)

    def tags(self) -> Iterator[str]:
        url = f"{self._scheme}://{self._addresses.tags_url()}"
        for _ in range(MAX_TAG_PAGES):
            with self._connection(), self._session.send("GET", url) as response:
                if response.status_code == 404:
                    return
                page = parse_json(self._whole(response), f"The list of tags of {self.reference}")
            tags = page.get("tags") if isinstance(page, dict) else None
            yield from (tag for tag in tags if isinstance(tag, str)) if isinstance(tags, list) else ()
            if "next" not in response.links:
                return
            url = urljoin(url, response.links["next"]["url"])
        raise MachineError(f"{self.reference} lists more than the limit of {MAX_TAG_PAGES} pages of tags.")

    def _status_of(self, digest: str, *, strict: bool) -> int:
        with self._connection(), self._session.send("HEAD", self._blob_url(digest)) as response:
            if response.status_code not in ((404,) if strict else (401, 403, 404)):
                self._whole(response)
            return response.status_code

    def _manifest_url(self, version: str) -> str:
        return f"{self._scheme}://{self._addresses.manifest_url(version)}"

    def _blob_url(self, digest: str) -> str:
        return f"{self._scheme}://{self._addresses.get_blob_url(digest)}"

    def _checked(self, response: requests.Response, blob: Blob) -> Iterator[bytes]:
        hasher, size = hashlib.sha256(), 0
        for chunk in response.iter_content(CHUNK_BYTES):
            size += len(chunk)
            if size > blob.size:
                break
            hasher.update(chunk)
            yield chunk
        if (from_hex(hasher.hexdigest()), size) != (blob.digest, blob.size):
            raise VerificationError(
                f"The blob {blob.digest} in {self.reference} has been changed: it does not match its digest.",
                "Have it published again, to another repository.",
            )

    def _whole(self, response: requests.Response) -> bytes:
        self._require_success(response)
        data = b""
        for chunk in response.iter_content(CHUNK_BYTES):
            data += chunk
            if len(data) > MAX_MANIFEST_BYTES:
                raise VerificationError(
                    f"An answer from {self.reference} is larger than the limit of {MAX_MANIFEST_BYTES} bytes."
                )
        return data

    def _require_success(self, response: requests.Response) -> None:
        answer = f"it answered {response.status_code} {response.reason}"
        if response.status_code in (401, 403):
            raise InputError(
                f"The registry refused you {self.reference}: {answer}.",
                f"Check the name, and run `docker login {self.reference.registry}`.",
            )
        if not 200 <= response.status_code < 300:
            raise MachineError(f"The registry failed on {self.reference}: {answer}.", _CARRY_ON)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[None]:
        try:
            yield
        except requests.RequestException as error:
            cause = type(error).__name__
            raise MachineError(
                f"The connection to {self.reference.registry} failed ({cause}).", _CARRY_ON
            ) from None


_CARRY_ON = "Check the address and the network, then repeat the command: what has been moved is kept."
