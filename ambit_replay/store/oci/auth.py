"""Requests to one registry, signed in with the user's Docker credentials."""

import http.cookiejar
import io
import json
import logging
import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self
from urllib.parse import urlsplit

import docker.auth
import docker.errors
import oras.auth
import oras.auth.utils
import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader, MaxRetryError
from urllib3.util import Retry

from ambit_replay.errors import InputError, MachineError

TIMEOUT_SECONDS = 120
MAX_TOKEN_ANSWER_BYTES = 2**20
MAX_WAIT_SECONDS = 120
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_log = logging.getLogger(__name__)


def is_loopback(host: str) -> bool:
    return bool(_LOOPBACK.fullmatch(host))


def read_at_most(response: requests.Response, limit: int) -> bytes | None:
    """Read a response's body, or return None if it is longer than `limit` bytes."""
    data = b""
    for chunk in response.iter_content(2**16):
        if len(data := data + chunk) > limit:
            return None
    return data


class _Retry(Retry):
    """Repeats a failed read, and any request that the registry turned away because it was busy."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code in (429, 503) or super().is_retry(method, status_code, has_retry_after)

    def parse_retry_after(self, retry_after: str) -> float:
        try:
            return super().parse_retry_after(retry_after)
        except (InvalidHeader, ValueError, OverflowError):
            return 0  # The usual backoff applies.

    def increment(self, method: str | None = None, url: str | None = None, *args: Any, **kwargs: Any) -> Self:
        if response := kwargs.get("response"):
            wait = self.get_retry_after(response) or 0
            if wait > MAX_WAIT_SECONDS:
                # A quota that lasts for hours is better reported than waited for.
                raise MaxRetryError(kwargs["_pool"], url)
            _log.info(
                "The registry answered %s to a %s request; Retry-After: %d s", response.status, method, wait
            )
        return super().increment(method, url, *args, **kwargs)


_RETRY = _Retry(
    total=5,
    connect=3,
    read=3,
    other=1,
    backoff_factor=0.3,
    allowed_methods=("GET", "HEAD"),
    status_forcelist=(500, 502, 504),
    raise_on_status=False,
)


class _Session(requests.Session):
    """Connections with retries, a time limit, and no way from TLS to plain HTTP."""

    def __init__(self, origin: str) -> None:
        super().__init__()
        self._origin = origin
        for scheme in ("https://", "http://"):
            self.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        # Or else requests would sign in from ~/.netrc.
        self.auth = lambda request: request
        # Harbor takes a client that returns its cookie for a browser, and refuses its uploads.
        self.cookies.set_policy(http.cookiejar.DefaultCookiePolicy(allowed_domains=[]))
        # A proxy would be shown the password, and has a loopback of its own.
        self.trust_env = not is_loopback(urlsplit(origin).netloc)

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        """Add the time limit, which oras leaves out when it asks for a token."""
        fixed = {"timeout": TIMEOUT_SECONDS, "verify": os.environ.get("SSL_CERT_FILE") or True}
        return super().request(*arguments, **{**options, **fixed})

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Refuse to leave TLS. Redirects, uploads and requests for tokens all come through here."""
        if self._origin.startswith("https:") and urlsplit(request.url or "").scheme != "https":
            raise MachineError(
                f"{self._origin} points to an address without TLS, so nothing was sent there.",
                "If it is behind a proxy, its operator must tell it that its public address is HTTPS.",
            )
        return super().send(request, **options)


class RegistrySession:
    """Sends requests to a registry, and signs in when it asks. Threads may share it.

    Credentials go only to `origin`, and to the token service that it names.
    """

    def __init__(self, origin: str, registry: str, scope: str, *, anonymous: bool = False) -> None:
        self.origin = origin
        self._registry = registry
        self._scope = scope
        self._session, self._token_session = _Session(origin), _Session(origin)
        self._token_session.hooks["response"].append(self._check_token_answer)
        self._login: Mapping[str, str] | None = {} if anonymous else None
        self._authorization: dict[str, str] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._session.close()
        self._token_session.close()

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: Callable[[], Any] = lambda: None,
    ) -> requests.Response:
        """Send a request, and again after signing in. `body` is called each time. Close the response."""

        def attempt(authorization: Mapping[str, str]) -> requests.Response:
            sent = {**(headers or {}), **(authorization if self._is_own(url) else {})}
            return self._session.request(method, url, headers=sent, data=body(), stream=True)

        response = attempt(self._authorization)
        # After a redirect, the challenge may be another host's.
        if response.status_code != 401 or not (self._is_own(url) and self._is_own(response.url)):
            return response
        if authorization := self._sign_in(response):
            response.close()
            self._authorization = authorization
            response = attempt(authorization)
        return response

    def _is_own(self, url: str) -> bool:
        return _endpoint(url) == _endpoint(self.origin)

    def _sign_in(self, refusal: requests.Response) -> dict[str, str]:
        header, login = refusal.headers.get("Www-Authenticate", ""), self._credentials()
        user, password = login.get("username"), login.get("password") or ""
        if header.lower().startswith("basic"):
            return (
                {"Authorization": f"Basic {oras.auth.utils.get_basic_auth(user, password)}"} if user else {}
            )
        challenge = oras.auth.utils.parse_auth_header(header)
        if not (challenge.realm or "").startswith(("https://", "http://")):
            return {}
        # A challenge names only what one request needs, and Quay makes a repository only when asked to push.
        challenge.scope = list(dict.fromkeys([self._scope, *(challenge.scope or "").split()]))
        if login.get("identitytoken"):
            token = self._exchange(login["identitytoken"], challenge)
        else:
            backend = oras.auth.get_auth_backend("token", self._token_session)
            if user:
                backend.set_basic_auth(user, password)
            token = backend.request_token(challenge)
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _exchange(self, identity_token: str, challenge: Any) -> str | None:
        """Exchange an identity token, such as Azure's logins leave, for an access token. oras cannot."""
        form = {
            "grant_type": "refresh_token",
            "refresh_token": identity_token,
            "client_id": "ambit-replay",
            "service": challenge.service,
            "scope": " ".join(challenge.scope),
        }
        answer = self._token_session.post(challenge.realm, form, allow_redirects=False)
        return _token_in(answer.content) if answer.status_code == 200 else None

    def _check_token_answer(self, answer: requests.Response, **_options: Any) -> requests.Response:
        """Raise if the token service is broken: as a refusal, that would make a repository look private."""
        with answer:
            data = read_at_most(answer, MAX_TOKEN_ANSWER_BYTES)
        status = answer.status_code
        if data is None or status == 429 or status >= 500 or (status == 200 and not _token_in(data)):
            raise MachineError(
                f"The token service of {self._registry} answered {status}, with no token.",
                "Repeat the command later.",
            )
        checked = requests.Response()
        checked.status_code, checked.headers, checked.raw = status, answer.headers, io.BytesIO(data)
        checked.url, checked.request = answer.url, answer.request
        return checked

    def _credentials(self) -> Mapping[str, str]:
        with self._lock:
            if self._login is None:
                try:
                    login = docker.auth.load_config().resolve_authconfig(self._registry) or {}
                except (docker.errors.DockerException, ValueError, OSError, AttributeError) as error:
                    raise InputError(
                        f"Your Docker credentials for {self._registry} cannot be read: {error}.",
                        f"Fix Docker's config.json, or run `docker login {self._registry}`.",
                    ) from None
                self._login = {key.lower(): value for key, value in login.items()}
            return self._login


def _endpoint(url: str) -> tuple[str, str]:
    """The scheme and host of a URL, in lower case and without a default port."""
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")


def _token_in(data: bytes) -> str | None:
    try:
        answer = json.loads(data)
        token = answer.get("token") or answer.get("access_token")
    except (ValueError, AttributeError, RecursionError):
        return None
    return token if isinstance(token, str) and token.isascii() and token.isprintable() else None
