"""conda-forge as of a date. Its lists run to hundreds of megabytes, so they are filtered as a stream."""

import io
import json
import mmap
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import IO, Any
from urllib.parse import quote

import zstandard

from ambit_replay.errors import MachineError
from ambit_replay.formats.document import Blob, iso
from ambit_replay.gateway.mirrors.cache import Allowance, MirrorCache, lacks_list
from ambit_replay.gateway.mirrors.upstreams import Upstream
from ambit_replay.store.trees.archives import compress, decompress

MAX_REPODATA_CHARACTERS = 2**32
MAX_VALUE_CHARACTERS = 64 * 2**20
_READ_CHARACTERS = 2**20
_SECTIONS = ("packages", "packages.conda")
# conda reads a larger timestamp as milliseconds, and a smaller one as seconds.
_LAST_SECOND = 253_402_300_799
_SPACE = re.compile(r"\s*")


def fetch(
    path: str, cutoff: datetime, upstream: Upstream, cache: MirrorCache, allowance: Allowance
) -> Blob | None:
    """Fetch a platform's list of packages, or one package, if it was out by the cutoff."""
    _, subdir, name = path.split("/")
    url = f"{upstream.address}/{subdir}/"
    packed = cache.fetch_list(upstream, url + "repodata.json.zst", allowance)
    whole = packed or cache.fetch_list(upstream, url + "repodata.json", allowance)
    if whole is None and subdir == "noarch":
        raise lacks_list(upstream, subdir)
    if whole is None:
        return None

    def filtered() -> Iterator[bytes]:
        with cache.path(whole).open("rb") as file:
            reader = (
                zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True) if packed else file
            )
            try:
                yield from _in_chunks(filter_repodata(io.TextIOWrapper(reader, "utf-8"), subdir, cutoff))
            except (ValueError, RecursionError, zstandard.ZstdError):
                raise MachineError(
                    f"The upstream of the conda-forge mirror gives a list for {subdir} that cannot be read."
                ) from None

    key = f"repodata 1 {subdir} {whole.digest} {iso(cutoff)}"
    listing = cache.derive(f"{key} zst", lambda: compress(filtered()))
    if name == "repodata.json.zst":
        return listing

    def plain() -> Iterator[bytes]:
        return decompress(cache.chunks(listing), "The list of conda packages", 4 * MAX_REPODATA_CHARACTERS)

    if name == "repodata.json":
        return cache.derive(f"{key} json", plain)
    hashes = cache.derive(f"{key} hashes", lambda: _in_chunks(_hash_lines(plain())))
    with cache.path(hashes).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as lines:
        if (start := lines.find(f"\n{name} ".encode())) < 0:
            return None
        lines.seek(start + len(name) + 2)
        sha256 = lines.readline().strip().decode()
    return cache.fetch_package(upstream, url + quote(name), allowance, sha256 or None)


def filter_repodata(text: IO[str], subdir: str, cutoff: datetime) -> Iterator[str]:
    """Write a `repodata.json` with only the packages that were out by the cutoff, one to a line.

    Every other field is left out, since `removed` names later files and `info` may hold an address.
    """
    reader, latest = _JsonStream(text), cutoff.timestamp()
    yield f'{{"info":{{"subdir":"{subdir}"}},"repodata_version":1'
    for section in reader.fields():
        if section not in _SECTIONS:
            reader.skip()
            continue
        yield f',"{section}":{{'
        separator = ""
        for name in reader.fields():
            record = reader.value()
            if isinstance(record, dict) and _is_out_by(record, latest):
                for field in ("url", "urls", "channel"):
                    record.pop(field, None)
                yield f"{separator}\n{json.dumps(name)}:{json.dumps(record, separators=(',', ':'))}"
                separator = ","
        yield "\n}"
    yield "}\n"


def _is_out_by(record: dict[str, Any], latest: float) -> bool:
    """Go by the time at which the channel took the package in, if it says, and else by that of the build."""
    stamp = record.get("indexed_timestamp") or record.get("timestamp")
    if not stamp or not isinstance(stamp, int | float):
        return False
    return bool((stamp / 1000 if stamp > _LAST_SECOND else stamp) <= latest)


def _hash_lines(repodata: Iterator[bytes]) -> Iterator[str]:
    """List each package of a filtered list with its hash."""
    rest = b""
    yield "\n"
    for chunk in chain(repodata, [b"\n"]):
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if name := re.match(rb'"([^"\s\\]+)":', line):
                sha256 = re.search(rb'"sha256":"([0-9a-f]{64})"', line)
                yield f"{name[1].decode()} {sha256[1].decode() if sha256 else ''}\n"


def _in_chunks(pieces: Iterator[str]) -> Iterator[bytes]:
    while batch := [piece for _, piece in zip(range(1000), pieces, strict=False)]:
        yield "".join(batch).encode()


class _JsonStream:
    """Walks the objects of a JSON text, holding one value in memory at a time. Raises `ValueError`."""

    def __init__(self, text: IO[str]) -> None:
        self._text, self._buffer, self._at, self._read = text, "", 0, 0
        self._decode = json.JSONDecoder().raw_decode

    def fields(self) -> Iterator[str]:
        """Yield each key of the object that comes next. The caller reads its value before going on."""
        self._take("{")
        more = self._peek() != "}" or not self._take("}")
        while more:
            key = self.value()
            self._take(":")
            yield str(key)
            more = self._take(",}") == ","

    def skip(self) -> None:
        """Pass over the next value. An object may be as large as the list itself."""
        if self._peek() != "{":
            self.value()
            return
        for _ in self.fields():
            self.skip()

    def value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
            except json.JSONDecodeError:
                end = len(self._buffer)
            # A number at the buffer's end may go on in the next piece.
            if end < len(self._buffer):
                self._at = end
                return value
            self._fill()

    def _take(self, expected: str) -> str:
        if (found := self._peek()) not in expected:
            raise ValueError(f"expected one of {expected}")
        self._at += 1
        return found

    def _peek(self) -> str:
        while (space := _SPACE.match(self._buffer, self._at)) and space.end() == len(self._buffer):
            self._at = space.end()
            self._fill()
        self._at = space.end() if space else self._at
        return self._buffer[self._at]

    def _fill(self) -> None:
        more = self._text.read(_READ_CHARACTERS)
        self._buffer, self._at, self._read = self._buffer[self._at :] + more, 0, self._read + len(more)
        if not more or len(self._buffer) > MAX_VALUE_CHARACTERS or self._read > MAX_REPODATA_CHARACTERS:
            raise ValueError("the text ends early, or is too long")
