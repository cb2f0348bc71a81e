"""Fetches files from the upstreams into the download cache, where each is kept under its SHA-256."""

import contextlib
import hashlib
import ipaddress
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import requests
from requests.utils import get_auth_from_url, urldefragauth

from ambit_replay.environments.downloads import (
    MAX_DOWNLOAD_BYTES,
    NETWORK_REMEDY,
    TIMEOUT_SECONDS,
    Downloads,
    failure_of,
    new_session,
)
from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import from_hex, to_hex
from ambit_replay.formats.document import Blob
from ambit_replay.gateway.mirrors.upstreams import Upstream
from ambit_replay.store.files import create_file, partial_path, write_atomically
from ambit_replay.store.trees.entries import CHUNK_BYTES, read_chunks

MAX_LIST_BYTES = 2**30
# For this long, the runs of one command get the same copy of a list of packages.
_FRESH_SECONDS = 3600
_MAX_REDIRECTS = 5
_ANY = "*/*"
_PARALLEL_DOWNLOADS = 10


class TooLargeError(Exception):
    """A file is larger than what is left of the budget."""


class AbandonedError(Exception):
    """The job that asked for a file has ended."""


@dataclass(frozen=True)
class Allowance:
    """How large a package may be, and the event that says that nobody waits for it any more."""

    size: int = MAX_DOWNLOAD_BYTES
    abandoned: threading.Event = field(default_factory=threading.Event)


class MirrorCache:
    """The download cache, as the mirrors use it. Threads may share it.

    A `.ref` file, named by the hash of a key, says which file was last fetched or made for that key. It
    is empty if the upstream had none.
    """

    def __init__(self, cache: Path, *, offline: bool) -> None:
        self._downloads = Downloads(cache)
        self._offline = offline
        self._web = new_session()
        self._turns = threading.Semaphore(_PARALLEL_DOWNLOADS)
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._fresh: dict[str, tuple[float, Blob | None]] = {}
        self._locations: dict[str, str] = {}
        # For each upstream, an address that it has answered, and what was accepted then.
        self._answered: dict[Upstream, tuple[str, str]] = {}

    def close(self) -> None:
        self._web.close()

    def path(self, blob: Blob) -> Path:
        return self._downloads.path(to_hex(blob.digest))

    def chunks(self, blob: Blob) -> Iterator[bytes]:
        return read_chunks(os.fsencode(self.path(blob)), blob.size)

    def location(self, url: str) -> str:
        """Return the address that a fetched file came from in the end, where its relative links start."""
        return self._locations.get(url) or urldefragauth(url)

    def find(self, sha256: str) -> Blob | None:
        """Return the file with this hash, if it is here and intact."""
        path = self._downloads.path(sha256)
        with contextlib.suppress(OSError), path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
                return Blob(digest=from_hex(sha256), size=file.tell())
        return None

    def fetch_list(
        self, upstream: Upstream, url: str, allowance: Allowance, accept: str = _ANY
    ) -> Blob | None:
        """Fetch a file that changes with time. Returns None if the upstream has none."""
        key = urldefragauth(url)
        with self._locks[key]:
            fetched, blob = self._fresh.get(key, (None, None))
            is_fresh = fetched is not None and time.monotonic() - fetched < _FRESH_SECONDS
            if is_fresh and (blob is None or self.path(blob).exists()):
                return blob
            if self._offline and self._was_absent(key):
                return None
            if not (self._offline and (blob := self._recall(key))):
                try:
                    blob = self._download(
                        upstream, url, Allowance(MAX_LIST_BYTES, allowance.abandoned), accept
                    )
                except TooLargeError:
                    raise _fault(upstream, f"a list of packages is over {MAX_LIST_BYTES} bytes") from None
                self._remember(key, blob)
            self._fresh[key] = time.monotonic(), blob
            return blob

    def fetch_package(
        self, upstream: Upstream, url: str, allowance: Allowance, sha256: str | None = None
    ) -> Blob | None:
        """Fetch a file that never changes. With `sha256`, the upstream has listed it, and must have it."""
        key = urldefragauth(url)
        with self._locks[key]:
            if blob := self.find(sha256) if sha256 else self._recall(key):
                return blob
            blob = self._download(upstream, url, allowance)
            if not sha256:
                self._remember(key, blob)
            elif blob is None or blob.digest != from_hex(sha256):
                raise _fault(upstream, "it lists a file that it lacks, or that has another hash")
            return blob

    def derive(self, key: str, make: Callable[[], Iterable[bytes]]) -> Blob:
        """Return the file that `make` writes, which runs only if nothing is kept for the key."""
        with self._locks[key]:
            if not (blob := self._recall(key)):
                self._remember(key, blob := self.keep(make()))
            return blob

    def keep(self, chunks: Iterable[bytes]) -> Blob:
        partial, hasher, size = partial_path(self._downloads.path("")), hashlib.sha256(), 0
        try:
            with create_file(partial) as file:
                for chunk in chunks:
                    hasher.update(chunk)
                    size += file.write(chunk)
            partial.replace(self._downloads.path(hasher.hexdigest()))
        finally:
            partial.unlink(missing_ok=True)
        return Blob(digest=from_hex(hasher.hexdigest()), size=size)

    def _reference(self, key: str) -> Path:
        return self._downloads.path(f"{hashlib.sha256(key.encode()).hexdigest()}.ref")

    def _recall(self, key: str) -> Blob | None:
        try:
            return self.find(self._reference(key).read_bytes()[:32].hex())
        except OSError:
            return None

    def _remember(self, key: str, blob: Blob | None) -> None:
        write_atomically(self._reference(key), bytes.fromhex(to_hex(blob.digest)) if blob else b"")

    def _was_absent(self, key: str) -> bool:
        return self._reference(key).exists() and not self._reference(key).stat().st_size

    def _download(
        self, upstream: Upstream, url: str, allowance: Allowance, accept: str = _ANY
    ) -> Blob | None:
        if self._offline:
            raise MachineError(
                f"The cache lacks a file of the {upstream.mirror} mirror, and downloads are turned off.",
                "Run this once without --offline.",
            )
        try:
            with self._turns, self._open(upstream, url, accept, allowance) as response:
                # Some servers say 403 of a file that they lack. One that refuses our login says it of all.
                if response.status_code in (404, 410) or (
                    response.status_code in (400, 403, 451) and self._still_answers(upstream, allowance)
                ):
                    return None
                if response.status_code != 200:
                    raise _fault(upstream, f"the server answered {response.status_code}")
                if accept == _ANY and response.headers.get("Content-Type", "").startswith("text/html"):
                    raise _fault(upstream, "it answered with a web page, as a proxy that wants a login does")
                self._answered.setdefault(upstream, (url, accept))
                self._locations[url] = response.url
                return self.keep(_within(allowance, response.iter_content(CHUNK_BYTES // 16)))
        except requests.RequestException as error:
            raise _fault(upstream, failure_of(error)) from None

    def _still_answers(self, upstream: Upstream, allowance: Allowance) -> bool:
        if upstream not in self._answered:
            return False
        with self._open(upstream, *self._answered[upstream], allowance) as response:
            return response.status_code == 200

    def _open(self, upstream: Upstream, url: str, accept: str, allowance: Allowance) -> requests.Response:
        """Send a GET, and follow its redirects. The operator's login goes only to the upstream itself."""
        login = get_auth_from_url(upstream.address)
        for _ in range(_MAX_REDIRECTS + 1):
            if allowance.abandoned.is_set():
                raise AbandonedError
            is_own = _origin(url) == _origin(upstream.address)
            if not (is_own or _is_named_https(url)):
                raise _fault(upstream, "it points to another server, and not by https and a host's name")
            response = self._web.get(
                urldefragauth(url),
                headers={"Accept": accept},
                auth=login if is_own and any(login) else None,
                proxies={"all": upstream.proxy} if upstream.proxy else None,
                stream=True,
                allow_redirects=False,
                timeout=TIMEOUT_SECONDS,
            )
            if not response.is_redirect:
                return response
            response.close()
            url = urljoin(url, response.headers["Location"])
        raise _fault(upstream, "it redirects too often")


def _within(allowance: Allowance, chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if allowance.abandoned.is_set():
            raise AbandonedError
        if size > allowance.size:
            raise TooLargeError
        yield chunk


def _origin(url: str) -> tuple[str, str | None, int]:
    address = urlsplit(url)
    return address.scheme, address.hostname, address.port or (443 if address.scheme == "https" else 80)


def _is_named_https(url: str) -> bool:
    """Whether the server must prove its name with a certificate, as one on a private address cannot."""
    scheme, host, _ = _origin(url)
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host or "")
        return False
    return scheme == "https" and "." in (host or "") and not (host or "").endswith(".localhost")


def lacks_list(upstream: Upstream, what: str) -> MachineError:
    """Describe an upstream without a list that any such index has. No job can be blamed for that."""
    return MachineError(
        f"The upstream of the {upstream.mirror} mirror has no list of packages for {what}.",
        "Check the address that this machine's settings give it.",
    )


def _fault(upstream: Upstream, cause: str) -> MachineError:
    """Describe an upstream's failure. It goes in the record, so it holds no address and no server's text."""
    return MachineError(f"The upstream of the {upstream.mirror} mirror failed: {cause}.", NETWORK_REMEDY)
