"""Where calls go and with what key. Only the operator decides either."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ambit_replay.errors import InputError
from ambit_replay.formats.tape import ModelApi


@dataclass(frozen=True)
class _Conventions:
    """The variables that an API's clients read, in order of preference, and the headers that they send."""

    default_url: str
    url_variables: tuple[str, ...]
    # From a variable to its header.
    key_headers: Mapping[str, str]
    account_headers: Mapping[str, str]


_CONVENTIONS: Mapping[ModelApi, _Conventions] = {
    "openai": _Conventions(
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        {"OPENAI_API_KEY": "Authorization"},
        {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"},
    ),
    "anthropic": _Conventions(
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
        {"ANTHROPIC_API_KEY": "x-api-key", "ANTHROPIC_AUTH_TOKEN": "Authorization"},
        {"ANTHROPIC_WORKSPACE_ID": "anthropic-workspace-id"},
    ),
    "gemini": _Conventions(
        "https://generativelanguage.googleapis.com",
        ("GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
        {"GEMINI_API_KEY": "x-goog-api-key", "GOOGLE_API_KEY": "x-goog-api-key"},
        {},
    ),
}


@dataclass(frozen=True)
class Upstream:
    """A provider's address and credentials.

    `headers` carry the `key`, and are added to every call.
    """

    base_url: str
    key: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    proxy: str | None = field(default=None, repr=False)


def upstream_from(api: ModelApi, variables: Mapping[str, str]) -> Upstream:
    """Read the variables that the provider's own client reads."""
    prefix, conventions = api.upper(), _CONVENTIONS[api]
    base_url = _base_url(api, variables)
    named = {header: _header_value(variables, name) for name, header in conventions.account_headers.items()}
    headers = {header: value for header, value in named.items() if value}
    key = ""
    for name, header in conventions.key_headers.items():
        if key := _header_value(variables, name):
            headers[header] = f"Bearer {key}" if header == "Authorization" else key
            break
    if not key and urlsplit(base_url).hostname == urlsplit(conventions.default_url).hostname:
        raise InputError(
            f"A live run that calls the {api} API needs a key, and {prefix}_API_KEY is not set.",
            f"Set it, or set {prefix}_BASE_URL to a server of your own that needs none.",
        )
    return Upstream(base_url, key, headers, proxy_for(base_url, variables))


def is_configured(api: ModelApi, variables: Mapping[str, str]) -> bool:
    """Whether the variables give a key or an address for this API."""
    conventions = _CONVENTIONS[api]
    return any(
        variables.get(name, "").strip() for name in (*conventions.url_variables, *conventions.key_headers)
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _base_url(api: ModelApi, variables: Mapping[str, str]) -> str:
    conventions = _CONVENTIONS[api]
    for name in conventions.url_variables:
        if url := variables.get(name, "").strip():
            if not is_plain_url(url):
                # The value is not quoted, since it may hold a password.
                raise InputError(
                    f"{name} must be an http or https URL with no user, password or query.",
                    f"Write it like {conventions.default_url}, and put the key in {api.upper()}_API_KEY.",
                )
            # litellm's base URL for Gemini has the version, which the official client puts in each path.
            return url.rstrip("/").removesuffix("/v1beta" if api == "gemini" else "")
    return conventions.default_url


def is_plain_url(url: str) -> bool:
    """Whether it is an http or https URL with no user, password or query."""
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and parts.scheme in ("http", "https") and not re.search(r"[?#\s]|//[^/]*@", url)


def _header_value(variables: Mapping[str, str], name: str) -> str:
    value = variables.get(name, "").strip().removeprefix("\ufeff")
    if not re.fullmatch(r"[!-~]*", value):
        raise InputError(f"{name} holds a space or a character that is not ASCII.", "Copy it again.")
    return value


def proxy_for(base_url: str, variables: Mapping[str, str]) -> str | None:
    """Find the proxy, if any, through which the variables say that a URL is reached."""
    parts = urlsplit(base_url)
    host = parts.hostname or ""
    lowered = {name.lower(): value for name, value in variables.items() if value}
    exempt = [name.strip().lstrip(".") for name in lowered.get("no_proxy", "").split(",")]
    if is_loopback(host) or any(name in ("*", host) or host.endswith(f".{name}") for name in exempt if name):
        return None
    variable = f"{parts.scheme}_proxy"
    proxy = lowered.get(variable, "").strip()
    if "://" in proxy and not proxy.lower().startswith(("http://", "https://")):
        raise InputError(
            f"{variable.upper()} names a kind of proxy that the gateway cannot use.",
            "Give an http or https proxy, or list the provider in NO_PROXY.",
        )
    # The official clients take a bare address for an HTTP proxy.
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy or None
