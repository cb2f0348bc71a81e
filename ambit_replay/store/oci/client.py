"""One repository of an OCI registry. Nothing that it answers is believed without its digest.

oras spells the addresses and signs in. Its own transfers are not used: they hold a blob in memory, respell a
manifest, and have no time limit.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from typing import Self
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
_CARRY_ON = "Check the address and the network, then repeat the command: what has been moved is kept."


class RequestRefusedError(MachineError):
    """The registry knows the user, and will not take what was sent."""


class RegistryRepository:
    """Threads may share it."""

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
        with self._connection(), self._session.send("HEAD", self._blob_url(digest)) as response:
            if response.status_code != 404:
                self._whole(response)
            return response.status_code != 404

    def shows_to_anyone(self, digest: str) -> bool:
        """Whether a stranger is let in as far as the user is, to a blob that was just sent."""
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
                location = urljoin(response.url, response.headers.get("Location", ""))

            def body() -> object:
                if isinstance(source, bytes) or not blob.size:
                    return source if blob.size else b""
                return files.enter_context(open_piece(source.path(blob.digest), "A blob to publish"))

            # The location may be signed, so its query is not respelled.
            url = f"{location}{'&' if '?' in location else '?'}digest={blob.digest}"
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
        if 400 <= status < 500 and status not in (408, 429):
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


def _reason_in(response: requests.Response) -> str:
    """The registry's own words, where its answer has the form that the specification gives errors."""
    try:
        first = json.loads(read_at_most(response, 2**16) or b"")["errors"][0]
        words = f"{first['code']} ({first.get('message', '')})"
    except (ValueError, LookupError, TypeError, RecursionError):
        words = response.reason or ""
    return "".join(filter(str.isprintable, words))[:300]
