"""The client for OCI registries, used for bundles, results and container images alike.

oras builds the addresses and signs in. Its own transfers are not used: they hold a blob in memory, rewrite a
manifest, and have no time limit.
"""

import contextlib
import hashlib
import io
import json
from collections.abc import Iterator
from typing import BinaryIO, Self
from urllib.parse import urljoin

import docker.auth
import oras.container
import oras.defaults
import requests

from ambit_replay.errors import InputError, MachineError, VerificationError
from ambit_replay.formats.digests import digest_of, from_hex
from ambit_replay.formats.document import Blob, parse_json
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import open_piece
from ambit_replay.store.oci.auth import RegistrySession, is_loopback, read_at_most
from ambit_replay.store.oci.layout import INDEX_TYPE, MANIFEST_TYPE, MAX_MANIFEST_BYTES
from ambit_replay.store.oci.reference import Reference
from ambit_replay.store.trees.entries import CHUNK_BYTES

MAX_TAG_PAGES = 1000
UPLOAD_CHUNK_BYTES = 16 * 2**20
_MAX_UPLOAD_CHUNK_BYTES = 128 * 2**20
_BLOB_TYPE = {"Content-Type": "application/octet-stream"}
_CARRY_ON = "Check the address and the network, then repeat the command."


class RequestRefusedError(MachineError):
    """The registry knows the user, and will not take what was sent."""


class RegistryRepository:
    """One repository of a registry. Threads may share it."""

    def __init__(self, reference: Reference, *, pushing: bool = False, anonymous: bool = False) -> None:
        self.reference = reference
        host, registry = reference.registry, docker.auth.resolve_index_name(reference.registry)
        if registry == docker.auth.INDEX_NAME:
            host = oras.defaults.registry.default_v2_registry["host"]
        self._scheme = reference.scheme or ("http" if is_loopback(host) else "https")
        self._addresses = oras.container.Container("repository", registry=host)
        self._addresses.repository = reference.name
        scope = f"repository:{reference.name}:{'pull,push' if pushing else 'pull'}"
        self._session = RegistrySession(f"{self._scheme}://{host}", registry, scope, anonymous=anonymous)
        self._accepts_chunks = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._session.close()

    def manifest(self, version: str) -> bytes | None:
        """Fetch the manifest with this tag or digest, or return None if there is none."""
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
        with self._connection(), self._session.send("HEAD", self._blob_url(digest)) as response:
            if response.status_code != 404:
                self._whole(response)
            return response.status_code != 404

    def shows_to_anyone(self, digest: str) -> bool:
        """Whether a blob that was just sent can be read without signing in."""
        with (
            RegistryRepository(self.reference, anonymous=True) as stranger,
            self._connection(),
            stranger._session.send("GET", self._blob_url(digest)) as response,
        ):
            # To be sent on to the storage is to be let in, whatever that answers.
            if response.history or response.ok:
                return True
            if response.status_code not in (401, 403, 404):
                self._require_success(response)
        # A registry may show a blob to nobody until a manifest names it.
        return response.status_code == 404 and not self.has(digest)

    def blob_chunks(self, digest: str) -> Iterator[bytes]:
        """Stream a blob. The caller must check it against its digest."""
        with self._connection(), self._session.send("GET", self._blob_url(digest)) as response:
            if response.status_code == 404:
                raise VerificationError(
                    f"The blob {digest} is missing from {self.reference}.", "Have it published again."
                )
            self._require_success(response)
            yield from response.iter_content(CHUNK_BYTES)

    def download(self, blob: Blob, blobs: Blobs) -> None:
        """Store a blob in `blobs`, if it matches its digest and size."""
        blobs.put_chunks(self._checked(blob))

    def upload(self, blob: Blob, source: Blobs | bytes) -> None:
        """Send a blob. The registry checks it against its digest, and keeps nothing of a broken upload."""
        with self._connection(), _open_blob(blob, source) as file:
            location, chunk_size = self._start_upload()
            if blob.size > chunk_size and self._accepts_chunks:
                try:
                    location = self._send_chunks(location, file, chunk_size)
                except RequestRefusedError:
                    # Some hosted registries take a blob only in one piece.
                    self._accepts_chunks = False
                    location, _ = self._start_upload()
                    file.seek(0)
            self._finish_upload(location, blob, file)

    def _start_upload(self) -> tuple[str, int]:
        """Open an upload, and return its address and the size of chunk to use."""
        with self._session.send("POST", f"{self._scheme}://{self._addresses.upload_blob_url()}") as response:
            self._whole(response)
        least = response.headers.get("OCI-Chunk-Min-Length", "")
        chunk_size = max(UPLOAD_CHUNK_BYTES, int(least) if least.isdecimal() else 0)
        return _next_location(response), min(chunk_size, _MAX_UPLOAD_CHUNK_BYTES)

    def _send_chunks(self, location: str, file: BinaryIO, chunk_size: int) -> str:
        """Send the file in pieces, since proxies limit a request's size. Returns the next address."""
        while chunk := file.read(chunk_size):
            headers = {**_BLOB_TYPE, "Content-Range": f"{file.tell() - len(chunk)}-{file.tell() - 1}"}
            with self._session.send("PATCH", location, headers, lambda: chunk) as response:
                self._whole(response)
            location = _next_location(response)
        return location

    def _finish_upload(self, location: str, blob: Blob, file: BinaryIO) -> None:
        """Send what is left of the file, with the digest of the whole."""
        start = file.tell()

        def rest() -> BinaryIO | bytes:
            file.seek(start)
            # requests would send an empty file with no Content-Length.
            return file if start < blob.size else b""

        # The location may be signed, so its query is kept exactly as it is.
        url = f"{location}{'&' if '?' in location else '?'}digest={blob.digest}"
        with self._session.send("PUT", url, _BLOB_TYPE, rest) as response:
            self._whole(response)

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

    def _manifest_url(self, version: str) -> str:
        return f"{self._scheme}://{self._addresses.manifest_url(version)}"

    def _blob_url(self, digest: str) -> str:
        return f"{self._scheme}://{self._addresses.get_blob_url(digest)}"

    def _checked(self, blob: Blob) -> Iterator[bytes]:
        hasher, size = hashlib.sha256(), 0
        for chunk in self.blob_chunks(blob.digest):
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
        data = read_at_most(response, MAX_MANIFEST_BYTES)
        if data is None:
            raise VerificationError(
                f"An answer from {self.reference} is larger than the limit of {MAX_MANIFEST_BYTES} bytes."
            )
        return data

    def _require_success(self, response: requests.Response) -> None:
        status = response.status_code
        if 200 <= status < 300:
            return
        answer = f"it answered {status} {_reason_in(response)}"
        if status in (401, 403):
            raise InputError(
                f"The registry refused you {self.reference}: {answer}.",
                f"Check the name, and run `docker login {self.reference.registry}`.",
            )
        if status == 429:
            raise MachineError(
                f"The registry is limiting your requests for {self.reference}: {answer}.",
                f"Repeat the command later. `docker login {self.reference.registry}` may raise your limit.",
            )
        if (400 <= status < 500 and status != 408) or status == 501:
            raise RequestRefusedError(
                f"The registry would not take a request for {self.reference}: {answer}.",
                "Check that the repository exists, takes OCI artifacts and lets its tags move. "
                "For TLS on loopback, put https:// before its name.",
            )
        raise MachineError(f"The registry failed on {self.reference}: {answer}.", _CARRY_ON)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[None]:
        try:
            yield
        except requests.exceptions.SSLError:
            raise MachineError(
                f"There is no trusted TLS connection to {self.reference.registry}.",
                "Name its authority's certificate in SSL_CERT_FILE. If it has no TLS, and you trust the "
                "network with your password, put http:// before its name.",
            ) from None
        # A malformed address in an answer is a ValueError.
        except (requests.RequestException, ValueError) as error:
            cause = type(error).__name__
            raise MachineError(
                f"The connection to {self.reference.registry} failed ({cause}).", _CARRY_ON
            ) from None


def _open_blob(blob: Blob, source: Blobs | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return open_piece(source.path(blob.digest), "A blob to publish")


def _next_location(response: requests.Response) -> str:
    return urljoin(response.url, response.headers.get("Location", ""))


def _reason_in(response: requests.Response) -> str:
    """The registry's own words, where its answer has the form that the specification gives errors."""
    try:
        first = json.loads(read_at_most(response, 2**16) or b"")["errors"][0]
        words = f"{first['code']} ({first.get('message', '')})"
    except (ValueError, LookupError, TypeError, RecursionError):
        words = response.reason or ""
    return "".join(filter(str.isprintable, words))[:300]
