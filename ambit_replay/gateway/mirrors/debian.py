"""Debian's and Ubuntu's archives. They are signed and have no dates, so only a snapshot holds the cutoff."""

import contextlib
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from urllib.parse import quote

from ambit_replay.errors import MachineError
from ambit_replay.formats.document import Blob
from ambit_replay.gateway.mirrors.apt_sources import AptSystem
from ambit_replay.gateway.mirrors.cache import Allowance, MirrorCache, lacks_list
from ambit_replay.gateway.mirrors.upstreams import SNAPSHOT_VARIABLES, Upstream

_RELEASE = re.compile(r"dists/[^/]+(/updates)?/(In)?Release")


def fetch(
    path: str,
    cutoff: datetime,
    upstream: Upstream,
    cache: MirrorCache,
    allowance: Allowance,
    image: AptSystem,
) -> Blob | None:
    """Fetch a file of an archive, unchanged."""
    _, archive, inside = path.split("/", 2)

    def checked_list(inside: str) -> Blob | None:
        blob = cache.fetch_list(upstream, f"{upstream.address}/{quote(inside)}", allowance)
        if blob and upstream.is_snapshot and _RELEASE.fullmatch(inside):
            _require_out_by(cutoff, next(cache.chunks(blob), b""), image)
        return blob

    def has_suite(suite: str) -> bool:
        return any(checked_list(f"dists/{suite}/{name}") for name in ("InRelease", "Release"))

    if inside == f"dists/{image.codename}/Release" and not has_suite(image.codename):
        raise lacks_list(upstream, "the image's release")
    # A job need not ask for a Release file, and only that shows whether the snapshot is old enough.
    if upstream.is_snapshot and not _RELEASE.fullmatch(inside):
        for source in image.sources:
            if image.archive_of(f"dists/{source.suite}") == archive:
                has_suite(source.suite)
    if inside.startswith("pool/") or "/by-hash/" in inside:
        return cache.fetch_package(upstream, f"{upstream.address}/{quote(inside)}", allowance)
    return checked_list(inside)


def _require_out_by(cutoff: datetime, release: bytes, image: AptSystem) -> None:
    with contextlib.suppress(ValueError):
        if found := re.search(rb"^Date: (.+)", release, re.MULTILINE):
            date = parsedate_to_datetime(found[1].decode())
            if date.replace(tzinfo=date.tzinfo or UTC) <= cutoff:
                return
    raise MachineError(
        f"The snapshot that {SNAPSHOT_VARIABLES[image.distribution]} names is later than the case's cutoff.",
        "Name an earlier one, or put {time} in its address, which stands for the cutoff.",
    )
