"""Files fetched once and kept by hash. Where a file came from is never trusted, and never recorded."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ambit_replay.errors import MachineError
from ambit_replay.store.files import atomic_file
from ambit_replay.store.trees.entries import CHUNK_BYTES

if TYPE_CHECKING:
    import requests

MAX_DOWNLOAD_BYTES = 8 * 2**30
TIMEOUT_SECONDS = 120
NETWORK_REMEDY = "Check the network, and any proxy or mirror that you have set, then try again."
OFFLINE_REMEDY = "Run this once without --offline, or use a kit that holds the environment."
_PARALLEL_DOWNLOADS = 8


@dataclass(frozen=True)
class Download:
    """One file to download.

    `address` is called only if the file has to be fetched. It may use the connections of the download.
    """

    filename: str
    sha256: str
    address: Callable[["requests.Session"], str]
    max_bytes: int = MAX_DOWNLOAD_BYTES


def new_session() -> "requests.Session":
    import requests
    from requests.adapters import HTTPAdapter
    from urllib3.util import Retry

    session = requests.Session()
    retry = Retry(3, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False)
    for scheme in ("https://", "http://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    # The solvers read this variable, and one setting should serve every download.
    session.verify = os.environ.get("SSL_CERT_FILE") or True
    return session


def failure_of(error: Exception) -> str:
    """Why a request failed, without the address, which may hold a password."""
    response = getattr(error, "response", None)
    if response is not None:
        return f"the server answered {response.status_code} {response.reason}"
    return f"the connection failed ({type(error).__name__})"


class Downloads:
    """Downloads files into the cache, and checks their hashes."""

    def __init__(
        self, cache: Path, *, offline: bool = False, say: Callable[[str], None] = lambda text: None
    ) -> None:
        self._folder = cache / "downloads"
        self._offline = offline
        self._say = say

    def path(self, sha256: str) -> Path:
        return self._folder / sha256

    def fetch(self, files: Sequence[Download]) -> None:
        """See that each file is at `path(file.sha256)` and intact."""
        missing = [file for file in files if not self._is_intact(file)]
        if not missing:
            return
        what = missing[0].filename + (f" and {len(missing) - 1} more" if len(missing) > 1 else "")
        if self._offline:
            raise MachineError(f"The cache lacks {what}, and downloads are turned off.", OFFLINE_REMEDY)
        self._say(f"Downloading {what}")
        with new_session() as session:
            pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
            try:
                list(pool.map(lambda file: self._download(file, session), missing))
            finally:
                pool.shutdown(cancel_futures=True)

    def _is_intact(self, file: Download) -> bool:
        try:
            with self.path(file.sha256).open("rb") as stored:
                return hashlib.file_digest(stored, "sha256").hexdigest() == file.sha256
        except OSError:
            return False

    def _download(self, file: Download, session: "requests.Session") -> None:
        import requests

        try:
            with (
                session.get(file.address(session), stream=True, timeout=TIMEOUT_SECONDS) as response,
                atomic_file(self.path(file.sha256)) as stored,
            ):
                response.raise_for_status()
                stored.writelines(_checked(response.iter_content(CHUNK_BYTES), file))
        except requests.RequestException as error:
            raise MachineError(
                f"{file.filename} could not be downloaded: {failure_of(error)}.", NETWORK_REMEDY
            ) from None


def _checked(chunks: Iterator[bytes], file: Download) -> Iterator[bytes]:
    hasher, size = hashlib.sha256(), 0
    for chunk in chunks:
        size += len(chunk)
        if size > file.max_bytes:
            raise MachineError(f"The download of {file.filename} is larger than {file.max_bytes} bytes.")
        hasher.update(chunk)
        yield chunk
    if hasher.hexdigest() != file.sha256:
        raise MachineError(
            f"The download of {file.filename} has the SHA-256 {hasher.hexdigest()}, not {file.sha256}.",
            "The server, or something on the way, changed it. Try another mirror, or use a kit.",
        )
