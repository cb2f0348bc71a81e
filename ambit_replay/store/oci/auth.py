"""Requests to one registry, signed in with the user's Docker credentials."""

import http.cookiejar
import io
import json
import os
import re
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
MAX_TOKEN_ANSWER_BYTES = 2**20
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def is_loopback(host: str) -> bool:
    return bool(_LOOPBACK.fullmatch(host))


def read_at_most(response: requests.Response, limit: int) -> bytes | None:
    """None if the answer is longer."""
    data = b""
    for chunk in response.iter_content(2**16):
        if len(data := data + chunk) > limit:
            return None
    return data


class _Session(requests.Session):
    def __init__(self, origin: str) -> None:
        super().__init__()
        self._origin = origin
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
        # Or else requests would sign in from ~/.netrc.
        self.auth = lambda request: request
        # Harbor takes a client that returns its cookie for a browser, and refuses its uploads.
        self.cookies.set_policy(http.cookiejar.DefaultCookiePolicy(allowed_domains=[]))
        # A proxy would be shown the password, and has a loopback of its own.
        self.trust_env = not is_loopback(urlsplit(origin).netloc)

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        """oras asks for tokens with no time limit."""
        fixed = {"timeout": TIMEOUT_SECONDS, "verify": os.environ.get("SSL_CERT_FILE") or True}
        return super().request(*arguments, **{**options, **fixed})

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Redirects, uploads and requests for tokens all come through here."""
        if self._origin.startswith("https:") and urlsplit(request.url or "").scheme != "https":
            raise MachineError(
                f"{self._origin} points to an address without TLS, so nothing was sent there.",
                "If it is behind a proxy, its operator must tell it that its public address is HTTPS.",
            )
        return super().send(request, **options)


class RegistrySession:
    """Threads may share it. Credentials go only to `origin`, and to the token service that it names."""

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
        """The caller closes the response. `body` is called for each try."""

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
        """OAuth's refresh grant, which oras lacks. Azure's logins leave such a token."""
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
        """A service that is broken has refused nobody, and must not make a repository look private."""
        with answer:
            data = read_at_most(answer, MAX_TOKEN_ANSWER_BYTES)
        status = answer.status_code
        if data is None or status == 429 or status >= 500 or (status == 200 and not _token_in(data)):
            raise MachineError(
                f"The token service of {self._registry} answered {status}, with no token.",
                "Repeat the command later: what has been moved is kept.",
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
                        f"Mend Docker's config.json, or run `docker login {self._registry}`.",
                    ) from None
                self._login = {key.lower(): value for key, value in login.items()}
            return self._login


def _endpoint(url: str) -> tuple[str, str]:
    """A registry may spell its own address with the default port, or in another case."""
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")


def _token_in(data: bytes) -> str | None:
    try:
        answer = json.loads(data)
        token = answer.get("token") or answer.get("access_token")
    except (ValueError, AttributeError, RecursionError):
        return None
    return token if isinstance(token, str) and token.isascii() and token.isprintable() else None
