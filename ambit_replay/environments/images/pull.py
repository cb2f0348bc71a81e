"""Pulling an image from a registry, with the user's Docker credentials and no engine."""

import re
from collections.abc import Iterator

import docker.auth
import docker.errors
import oras.auth
import oras.defaults
import requests
from docker.utils import parse_repository_tag

from ambit_replay.environments.downloads import NETWORK_REMEDY, TIMEOUT_SECONDS, failure_of, new_session
from ambit_replay.environments.images.flatten import ImageReader, Imported, read_manifest
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.digests import digest_of
from ambit_replay.store.trees.entries import CHUNK_BYTES

_REFERENCE = re.compile(
    r"((\[::1\]|[\w.-]+)(:\d+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*"
    r"(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?",
    re.ASCII,
)
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


def pull(reference: str, reader: ImageReader) -> Imported:
    if not _REFERENCE.fullmatch(reference):
        raise InputError(
            f"{reference!r} is not the name of an image.",
            "Write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], or a path that starts with ./ for an archive.",
        )
    named, _, digest = reference.partition("@")
    name, tag = parse_repository_tag(named)
    with new_session() as session:
        repository = _Repository(session, reference, name)
        top = read_manifest(repository.manifest(digest or tag or "latest"), reference)
        if digest and digest_of(top) != digest:
            raise MachineError(f"The registry was asked for {digest}, and answered with {digest_of(top)}.")
        return reader.from_manifest(top, repository.blob, repository.manifest)


class _Repository:
    def __init__(self, session: requests.Session, reference: str, name: str) -> None:
        self._session = session
        self._reference = reference
        self._registry, path = docker.auth.resolve_repository_name(name)
        host = self._registry
        if host == docker.auth.INDEX_NAME:
            host = oras.defaults.registry.default_v2_registry["host"]
            path = path if "/" in path else f"library/{path}"
        self._is_plain = bool(_LOOPBACK.fullmatch(host))
        self._address = f"{'http' if self._is_plain else 'https'}://{host}/v2/{path}"
        self._headers = {"Accept": ", ".join(oras.defaults.default_manifest_accepted_media_types)}

    def manifest(self, version: str) -> Iterator[bytes]:
        return self._get(f"manifests/{version}")

    def blob(self, digest: str) -> Iterator[bytes]:
        return self._get(f"blobs/{digest}")

    def _get(self, path: str) -> Iterator[bytes]:
        try:
            response = self._request(path)
            if response.status_code == 401 and self._authenticate(response):
                response.close()
                response = self._request(path)
            with response:
                if response.status_code in (401, 403, 404):
                    raise InputError(
                        f"The registry does not have the image {self._reference}, or will not show it "
                        f"to you: it answered {response.status_code} {response.reason}.",
                        f"Check the name, and run `docker login {self._registry}` if it is private. "
                        f'For an image in your own engine, write "docker-daemon:{self._reference}".',
                    )
                response.raise_for_status()
                yield from response.iter_content(CHUNK_BYTES)
        except requests.RequestException as error:
            raise MachineError(
                f"The image {self._reference} could not be pulled: {failure_of(error)}.", NETWORK_REMEDY
            ) from None

    def _request(self, path: str) -> requests.Response:
        address = f"{self._address}/{path}"
        return self._session.get(address, headers=self._headers, stream=True, timeout=TIMEOUT_SECONDS)

    def _authenticate(self, refusal: requests.Response) -> bool:
        try:
            login = docker.auth.load_config().resolve_authconfig(self._registry) or {}
        except docker.errors.DockerException as error:
            raise MachineError(f"Your Docker credentials cannot be read: {error}.") from None
        login = {key.lower(): value for key, value in login.items()}
        is_basic = refusal.headers.get("Www-Authenticate", "").lower().startswith("basic")
        backend = oras.auth.get_auth_backend(
            "basic" if is_basic else "token", self._session, self._is_plain, self._session.verify
        )
        if login.get("username"):
            backend.set_basic_auth(login["username"], login.get("password") or "")
        elif is_basic:
            return False
        self._headers, changed = backend.authenticate_request(refusal, self._headers)
        return bool(changed)
