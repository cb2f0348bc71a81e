"""Requests to one registry, signed in with the user's Docker credentials."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import docker.auth
import docker.errors
import oras.auth
import oras.auth.utils
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from ambit_replay.errors import InputError, MachineError

TIMEOUT_SECONDS = 120


class _Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        # A streamed body cannot be sent twice, so only reads are repeated.
        retry = Retry(
            3,
            backoff_factor=0.3,
            allowed_methods=("GET", "HEAD"),
            status_forcelist=(429, 500, 502, 503, 504),
            respect_retry_after_header=False,
            raise_on_status=False,
        )
        for scheme in ("https://", "http://"):
            self.mount(scheme, HTTPAdapter(max_retries=retry))
        self.verify = os.environ.get("SSL_CERT_FILE") or True
        # Or else requests would sign in from ~/.netrc.
        self.auth = lambda request: request

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        """oras asks for tokens with no time limit."""
        return super().request(*arguments, **{"timeout": TIMEOUT_SECONDS, **options})


class RegistrySession:
    """Threads may share it. Credentials go only to `origin`, and to the token service that it names."""

    def __init__(self, origin: str, registry: str, *, anonymous: bool = False) -> None:
        self.origin = origin
        self._registry = registry
        self._session = _Session()
        self._login: Mapping[str, str] | None = {} if anonymous else None
        self._authorization: dict[str, str] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._session.close()

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: Callable[[], Any] = lambda: None,
    ) -> requests.Response:
        """The caller closes the response. `body` is called for each try."""
        own = url.startswith(f"{self.origin}/")
        if not own and urlsplit(url).scheme != "https" and self.origin.startswith("https:"):
            raise MachineError(f"{self._registry} asked for an upload over a connection without TLS.")

        def attempt() -> requests.Response:
            sent = {**(headers or {}), **(self._authorization if own else {})}
            return self._session.request(method, url, headers=sent, data=body(), stream=True)

        response = attempt()
        if own and response.status_code == 401 and self._sign_in(response):
            response.close()
            response = attempt()
        return response

    def _sign_in(self, refusal: requests.Response) -> bool:
        challenge, plain = refusal.headers.get("Www-Authenticate", ""), self.origin.startswith("http:")
        is_basic = challenge.lower().startswith("basic")
        realm = oras.auth.utils.parse_auth_header(challenge).realm
        if not is_basic and not (realm and (plain or realm.startswith("https://"))):
            return False
        with self._lock:
            login = self._credentials()
            backend = oras.auth.get_auth_backend(
                "basic" if is_basic else "token", self._session, plain, self._session.verify
            )
            if login.get("username"):
                backend.set_basic_auth(login["username"], login.get("password") or "")
            elif is_basic:
                return False
            authorization, changed = backend.authenticate_request(refusal, {})
            if changed:
                self._authorization = authorization
            return bool(changed)

    def _credentials(self) -> Mapping[str, str]:
        if self._login is None:
            try:
                login = docker.auth.load_config().resolve_authconfig(self._registry) or {}
            except (docker.errors.DockerException, ValueError, OSError) as error:
                raise InputError(
                    f"Your Docker credentials for {self._registry} cannot be read: {error}.",
                    f"Mend Docker's config.json, or run `docker login {self._registry}`.",
                ) from None
            self._login = {key.lower(): value for key, value in login.items()}
        return self._login
