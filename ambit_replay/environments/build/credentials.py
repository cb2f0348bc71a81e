"""Passes the operator's credentials to a build, and checks that the build keeps none of them."""

import base64
import os
import re
import ssl
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from ambit_replay.errors import InputError
from ambit_replay.store.trees.entries import Entry, printable_path

LEND_VARIABLE = "AMBIT_REPLAY_LEND"
CERTIFICATES = "/input/certificates.pem"
# Passed to every build, unless they hold a password.
_SETTINGS = re.compile(
    r"(https?|all|no)_proxy|pip_(extra_)?index_url|uv_(default_index|index|index_url|extra_index_url)"
    r"|npm_config_registry|yarn_registry|goproxy|gosumdb|gonosumdb|cargo_registries_\w+_index"
    r"|ambit_replay_pypi_mirror",
    re.IGNORECASE,
)
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
)
_LOGIN = re.compile(r"://([^/\s]+)@")
_NAMED_SECRET = re.compile(
    r"""(?:token|password|passphrase|secret|_auth|"auth|key)["']?[ \t]*[=:> ][ \t]*["']?([^\s"'<]+)""",
    re.IGNORECASE,
)
# A shorter string would be found by chance in any large tree.
_MIN_SECRET = 8
_MAX_FILE_BYTES = 2**20


@dataclass
class BuildCredentials:
    """The credentials that a build is given."""

    variables: dict[str, str] = field(default_factory=dict)
    # By their paths from the home folder.
    files: dict[bytes, bytes] = field(default_factory=dict)
    certificates: bytes = b""
    withheld: list[str] = field(default_factory=list)
    # Each encoding of a credential, and the variable or file that it came from.
    secrets: dict[bytes, str] = field(default_factory=dict)

    def guard(self, source: str, secrets: Iterable[str]) -> None:
        for secret in secrets:
            plain = unquote(secret)
            encodings = {os.fsencode(text) for text in (secret, plain, quote(plain, safe=""))}
            if len(secret) >= _MIN_SECRET:
                encodings.add(base64.b64encode(os.fsencode(plain)).rstrip(b"="))
                self.secrets |= dict.fromkeys(encodings, source)

    def redact(self, text: bytes) -> bytes:
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, b"***")
        return text

    def check(self, entries: Iterable[Entry], folder: str) -> None:
        """Refuse a tree that holds a credential that was passed to the build."""
        if not self.secrets:
            return
        overlap = max(map(len, self.secrets))
        for entry in entries:
            window = b""
            for chunk in _with_names(entry):
                window = window[-overlap:] + chunk
                if source := next((name for secret, name in self.secrets.items() if secret in window), None):
                    path = printable_path(self.redact(entry.path))
                    raise InputError(
                        f"The build left a credential from {source} in {folder}/{path}, so nothing was kept.",
                        "Have the command remove that file, or give the tool its credential another way.",
                    )


def _with_names(entry: Entry) -> Iterator[bytes]:
    yield entry.path + b"\0" + entry.target + b"\0"
    yield from entry.chunks


def operators_credentials() -> BuildCredentials:
    """Collect the proxies, settings and secrets that a build may use."""
    credentials = BuildCredentials()
    asked = [name.strip() for name in os.environ.get(LEND_VARIABLE, "").split(",") if name.strip()]
    for name, value in os.environ.items():
        if name not in asked and _SETTINGS.fullmatch(name):
            if "@" in value:
                credentials.withheld.append(name)
            else:
                credentials.variables[name] = value
    for name in asked:
        if name.startswith("~/"):
            _lend_file(credentials, name)
        else:
            _lend_variable(credentials, name)
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile
    if bundle and os.path.isfile(bundle):
        # Only the certificates: such a file sometimes holds a client's key as well.
        blocks = re.findall(rb"-+BEGIN CERTIFICATE-+[^-]+-+END CERTIFICATE-+", Path(bundle).read_bytes())
        credentials.certificates = b"".join(block + b"\n" for block in blocks)
        credentials.variables |= dict.fromkeys(_CERTIFICATE_VARIABLES, CERTIFICATES)
    return credentials


def _lend_variable(credentials: BuildCredentials, name: str) -> None:
    if name not in os.environ:
        raise InputError(
            f"{LEND_VARIABLE} names {name}, which is not set.", "Set it, or take it off the list."
        )
    value = credentials.variables[name] = os.environ[name]
    credentials.guard(name, logins_in(value) if _SETTINGS.fullmatch(name) else [value, *logins_in(value)])


def _lend_file(credentials: BuildCredentials, name: str) -> None:
    relative = Path(name.removeprefix("~/"))
    path = Path.home() / relative
    if (
        ".." in relative.parts
        or relative.is_absolute()
        or not path.is_file()
        or path.stat().st_size > _MAX_FILE_BYTES
    ):
        raise InputError(
            f"{LEND_VARIABLE} names {name}, which is not a file of at most 1 MiB in your home folder."
        )
    content = credentials.files[os.fsencode(relative)] = path.read_bytes()
    text = content.decode("utf-8-sig", errors="replace")
    secrets = [*_NAMED_SECRET.findall(text), *logins_in(text)]
    # A file that is one word is a token. One with no credential in it is only settings.
    credentials.guard(
        name, [text.strip()] if not secrets and re.fullmatch(r"\s*[^\s:]+\s*", text) else secrets
    )


def logins_in(text: str) -> Iterator[str]:
    """Yield each form in which the login of an address in some text would give it away."""
    for login in _LOGIN.findall(text):
        user, _, password = login.partition(":")
        yield from (login, f"//{login}@", password or user)
