"""Turns a request from the sandbox into a path of a mirror. No other part of a request goes upstream."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from ambit_replay.formats.mirrors import MAX_PATH_LENGTH
from ambit_replay.gateway.mirrors.apt_sources import AptSystem

PYPI_JSON = "application/vnd.pypi.simple.v1+json"
_PROJECT = r"[A-Za-z0-9](?:[\w.-]{0,98}[A-Za-z0-9])?"
_NAME = r"\w[\w.+~!=-]{0,200}"
_WORD = r"[a-z][a-z0-9-]{0,40}"
_SUBDIR = r"(?:noarch|linux-[a-z0-9]{2,10})"
_APT_LIST = (
    rf"dists/{_WORD}(?:/{_WORD}){{0,4}}/(?:by-hash/(?:SHA256|SHA512|SHA1|MD5Sum)/[0-9a-f]{{32,128}}"
    r"|(?:InRelease|Release|Packages|Sources|Contents|Translation|Components|Commands|icons)[\w.@-]{0,40})"
)
_APT_PACKAGE = rf"pool(?:/{_NAME}){{1,5}}\.(?:[ud]?deb|dsc|asc|diff\.gz|tar\.\w{{2,4}})"
_PATH = re.compile(
    rf"pypi/simple/{_PROJECT}/index\.(?:json|html)|pypi/files/{_PROJECT}/{_NAME}"
    rf"|conda-forge/{_SUBDIR}/(?:repodata\.json(?:\.zst)?|{_NAME}\.(?:conda|tar\.bz2))"
    rf"|debian/(?:debian|debian-security|ubuntu)/(?:{_APT_LIST}|{_APT_PACKAGE})",
    re.ASCII,
)
_PAGE = re.compile(rf"/pypi/simple/({_PROJECT})/?", re.ASCII)
_IN_ARCHIVE = re.compile(r"(.*?)/+((?:dists|pool)/.*)")
# Forms of a channel's list that clients try first, and do without.
_OPTIONAL = re.compile(
    rf"conda-forge/(?:notices\.json|channeldata\.json|terms\.json|tos\.json|{_SUBDIR}/\w*repodata[\w.]*)"
)


@dataclass(frozen=True)
class Route:
    """What a request asks for: a mirror's `path`, or else the `refused` address, or else nothing at all."""

    path: str | None = None
    refused: str | None = None


def is_mirror_path(path: str) -> bool:
    return len(path) <= MAX_PATH_LENGTH and bool(_PATH.fullmatch(path))


def route(url: str, accept: str, mirrors: Collection[str], system: AptSystem) -> Route:
    """Find what a GET or HEAD of a whole address asks for."""
    try:
        address = urlsplit(url)
    except ValueError:
        return Route(refused=noted(url))
    wanted = unquote(address.path)
    if page := _PAGE.fullmatch(wanted):
        form = "json" if PYPI_JSON in accept else "html"
        path = f"pypi/simple/{canonicalize_name(page[1])}/index.{form}"
    elif wanted.startswith(("/pypi/files/", "/conda/conda-forge/")):
        path = wanted.removeprefix("/conda")[1:]
    elif (found := _IN_ARCHIVE.fullmatch(wanted)) and system.is_archive(address.hostname or "", found[1]):
        path = f"debian/{system.archive_of(found[2])}/{found[2]}"
    else:
        path = ""
    if address.query or path.partition("/")[0] not in mirrors:
        return Route(refused=noted(url))
    if is_mirror_path(path):
        return Route(path)
    return Route() if _OPTIONAL.fullmatch(path) else Route(refused=noted(url))


def noted(url: str) -> str:
    """Write an address for the record: short, in plain characters, and with no login or query."""
    bare = re.sub(r"^(\w+://)[^/]*@", r"\1", re.split(r"[?#]", url)[0])
    return quote(bare, safe="/:[]%+~=!,@", errors="replace")[:200] or "/"


def content_type(path: str) -> str:
    if path.startswith("pypi/simple/"):
        return PYPI_JSON if path.endswith(".json") else "text/html; charset=utf-8"
    return "application/json" if path.endswith("/repodata.json") else "application/octet-stream"
