"""Where calls go and with what key. Only the operator decides either."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ambit_replay.errors import InputError
from ambit_replay.formats.tape import ModelApi

_DEFAULT_URLS: Mapping[ModelApi, str] = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
_ACCOUNT_HEADERS: Mapping[ModelApi, Mapping[str, str]] = {
    "openai": {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"},
    "anthropic": {"ANTHROPIC_WORKSPACE_ID": "anthropic-workspace-id"},
    "gemini": {},
}


@dataclass(frozen=True)
class Upstream:
    """`headers` carry the `key`, and are added to every call."""

    base_url: str
    key: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    proxy: str | None = field(default=None, repr=False)


def upstream_from(api: ModelApi, variables: Mapping[str, str]) -> Upstream:
    """Read the variables that the provider's own client reads."""
    prefix = api.upper()
    base_url = _base_url(api, variables)
    key = _header_value(variables, f"{prefix}_API_KEY")
    named = {header: _header_value(variables, name) for name, header in _ACCOUNT_HEADERS[api].items()}
    headers = {header: value for header, value in named.items() if value}
    if api == "anthropic" and key:
        headers["x-api-key"] = key
    elif api == "anthropic":
        key = _header_value(variables, "ANTHROPIC_AUTH_TOKEN")
    if key and "x-api-key" not in headers:
        headers["Authorization"] = f"Bearer {key}"
    if not key and urlsplit(base_url).hostname == urlsplit(_DEFAULT_URLS[api]).hostname:
        raise InputError(
            f"A live run that calls the {api} API needs a key, and {prefix}_API_KEY is not set.",
            f"Set it, or set {prefix}_BASE_URL to a server of your own that needs none.",
        )
    return Upstream(base_url, key, headers, _proxy(base_url, variables))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _base_url(api: ModelApi, variables: Mapping[str, str]) -> str:
    for name in (f"{api.upper()}_BASE_URL", f"{api.upper()}_API_BASE"):
        if url := variables.get(name, "").strip():
            if not _is_plain_url(url):
                # The value is not quoted, since it may hold a password.
                raise InputError(
                    f"{name} must be an http or https URL with no user, password or query.",
                    f"Write it like {_DEFAULT_URLS[api]}, and put the key in {api.upper()}_API_KEY.",
                )
            return url.rstrip("/")
    return _DEFAULT_URLS[api]


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and parts.scheme in ("http", "https") and not re.search(r"[?#\s]|//[^/]*@", url)


def _header_value(variables: Mapping[str, str], name: str) -> str:
    value = variables.get(name, "").strip().removeprefix("\ufeff")
    if not re.fullmatch(r"[!-~]*", value):
        raise InputError(f"{name} holds a space or a character that is not ASCII.", "Copy it afresh.")
    return value


def _proxy(base_url: str, variables: Mapping[str, str]) -> str | None:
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
