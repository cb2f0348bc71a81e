"""The Python package index as of a date. Pages are written afresh, so none holds an upstream's address."""

import html
import json
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import pypi_simple
from pypi_simple import DistributionPackage, ProjectPage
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
    path: str, cutoff: datetime, upstream: Upstream, cache: MirrorCache, allowance: Allowance
) -> Blob | None:
    """Fetch a project's page, one of its files or that file's metadata, if it was out by the cutoff."""
    _, kind, project, name = path.split("/")
    files = _files_by(cutoff, project, upstream, cache, allowance)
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


def _files_by(
    cutoff: datetime, project: str, upstream: Upstream, cache: MirrorCache, allowance: Allowance
) -> list[DistributionPackage]:
    url = f"{upstream.address}/{project}/"
    page = cache.fetch_list(upstream, url, allowance, pypi_simple.ACCEPT_JSON_PREFERRED)
    if page is None:
        return []
    try:
        text = b"".join(cache.chunks(page)) if page.size <= MAX_PAGE_BYTES else b""
        listed = ProjectPage.from_json_data(json.loads(text), urldefragauth(url))
    except (ValueError, pypi_simple.UnsupportedRepoVersionError):
        listed = None
    # With no dates it would list nothing, and the candidate would fail for the index's fault.
    if listed is None or (listed.repository_version == "1.0" and not any(map(_date, listed.packages))):
        raise MachineError(
            "The upstream of the pypi mirror gives no list of files with their upload times.",
            f"Set {MIRROR_VARIABLE} to an index that serves the JSON API of PEP 700.",
        )
    return [
        file
        for file in listed.packages
        if (date := _date(file))
        and date <= cutoff
        and is_mirror_path(f"pypi/files/{project}/{file.filename}")
    ]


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
