"""The Python package index as of a date. Pages are written afresh, so none holds an upstream's address."""

import contextlib
import functools
import html
import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pypi_simple
from pypi_simple import DistributionPackage, Link, ProjectPage, RepositoryPage
from requests.utils import urldefragauth

from ambit_replay.environments.pip.index import MIRROR_VARIABLE
from ambit_replay.errors import MachineError
from ambit_replay.formats.document import Blob, iso
from ambit_replay.gateway.mirrors.cache import Allowance, MirrorCache
from ambit_replay.gateway.mirrors.routes import is_mirror_path
from ambit_replay.gateway.mirrors.upstreams import Upstream

MAX_PAGE_BYTES = 128 * 2**20
_METADATA = ".metadata"


def fetch(
    path: str,
    cutoff: datetime,
    upstream: Upstream,
    cache: MirrorCache,
    allowance: Allowance,
    on_undated: Callable[[], None],
) -> Blob | None:
    """Fetch a project's page, one of its files or that file's metadata, if it was out by the cutoff.

    If none of the project's files has a date, all are served, unless `on_undated` raises.
    """
    _, kind, project, name = path.split("/")
    url = f"{upstream.address}/{project}/"
    page = cache.fetch_list(upstream, url, allowance, pypi_simple.ACCEPT_JSON_PREFERRED)
    files = _listed(cache.path(page), cache.location(url), project) if page else []
    if any(map(_date, files)):
        files = [file for file in files if (date := _date(file)) and date <= cutoff]
    elif files:
        on_undated()
    if kind == "simple":
        write = _json_page if name.endswith(".json") else _html_page
        return cache.keep([write(project, files).encode()]) if files else None
    for file in files:
        if file.filename == name:
            return cache.fetch_package(upstream, file.url, allowance, _sha256(file.digests))
        if file.filename + _METADATA == name and file.has_metadata:
            url = urldefragauth(file.url) + _METADATA
            return cache.fetch_package(upstream, url, allowance, _sha256(file.metadata_digests))
    return None


# A client asks for a project's page, metadata and file in turn, and a page may list thousands of files.
@functools.lru_cache(maxsize=32)
def _listed(page: Path, url: str, project: str) -> list[DistributionPackage]:
    """Read the files that a cached page lists, in JSON or in HTML."""
    text = page.read_bytes() if page.stat().st_size <= MAX_PAGE_BYTES else b""
    files = None
    with contextlib.suppress(ValueError, pypi_simple.UnsupportedRepoVersionError):
        if text.lstrip().startswith(b"{"):
            files = ProjectPage.from_json_data(json.loads(text), url).packages
        else:
            linked = (_from_link(link, project) for link in RepositoryPage.from_html(text, url).links)
            # Any other page, such as a proxy's form for a login, links to no release.
            files = [file for file in linked if file.version] or None
    if files is None:
        raise MachineError(
            "The upstream of the pypi mirror gives a page that is no list of a project's files.",
            f"Set {MIRROR_VARIABLE} to the address of a package index, which usually ends in /simple.",
        )
    return [file for file in files if is_mirror_path(f"pypi/files/{project}/{file.filename}")]


def _from_link(link: Link, project: str) -> DistributionPackage:
    file = DistributionPackage.from_link(link, project)
    if uploaded := link.get_str_attrib("data-upload-time"):
        file.upload_time = datetime.fromisoformat(uploaded)
    return file


def _date(file: DistributionPackage) -> datetime | None:
    date = file.upload_time
    return date and date.replace(tzinfo=date.tzinfo or UTC)


def _sha256(digests: dict[str, str] | None) -> str | None:
    sha256 = (digests or {}).get("sha256", "").lower()
    return sha256 if re.fullmatch("[0-9a-f]{64}", sha256) else None


def _entry(project: str, file: DistributionPackage) -> dict[str, Any]:
    sha256, date = _sha256(file.digests), _date(file)
    entry = {
        "filename": file.filename,
        "url": f"../../files/{project}/{quote(file.filename)}",
        "hashes": {"sha256": sha256} if sha256 else {},
        "requires-python": file.requires_python,
        "size": file.size,
        "upload-time": date and iso(date),
        "core-metadata": file.has_metadata or None,
        # The reason is left out: it was written later, and often names the bug or the release that fixes it.
        "yanked": file.is_yanked or None,
    }
    return {key: value for key, value in entry.items() if value is not None}


def _json_page(project: str, files: list[DistributionPackage]) -> str:
    page = {
        "meta": {"api-version": "1.1"},
        "name": project,
        "versions": list(dict.fromkeys(file.version for file in files if file.version)),
        "files": [_entry(project, file) for file in files],
    }
    return json.dumps(page, separators=(",", ":"))


def _html_page(project: str, files: list[DistributionPackage]) -> str:
    links = []
    for entry in (_entry(project, file) for file in files):
        attributes = {
            "href": entry["url"] + "".join(f"#{name}={value}" for name, value in entry["hashes"].items()),
            "data-requires-python": entry.get("requires-python"),
            "data-core-metadata": "true" if "core-metadata" in entry else None,
            "data-yanked": "" if "yanked" in entry else None,
        }
        written = (
            f'{name}="{html.escape(value)}"' for name, value in attributes.items() if value is not None
        )
        links.append(f"<a {' '.join(written)}>{html.escape(entry['filename'])}</a><br>\n")
    return f"<!DOCTYPE html>\n<html><body>\n{''.join(links)}</body></html>\n"
