"""Checks against the base state the taped lines of a listing that the replay saw another part of.

`find` and `grep -r` go through files in the file system's own order, so `find | head` shows other files on
another machine. The gateway cannot tell those lines from a hint, but the case's files can.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from ambit_replay.formats.tape import Playback
from ambit_replay.gateway.replay.request import read_request, request_of
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.tapes import read_calls
from ambit_replay.store.trees.entries import Entry

_LISTS_FILES = re.compile(r"\b(?:find|rg) |\bgrep(?: [^|\n]*)? -\w*[rR]|\bls -\w*[Uf]")
_SHOWS_A_PART = re.compile(r"\| *(?:head|tail)\b|\d+ \w+ (?:elided|truncated|omitted)")
# A path, and after it perhaps a line's number and that line of the file.
_LISTED = re.compile(r"(?:/workspace/|\./)?([^\s:]+?)/?(?::(?:\d+:)?(.*))?")
_MAX_SEARCHED_BYTES = 16 * 2**20


def explain_listings(playback: Playback, base: Iterable[Entry], blobs: Blobs) -> Playback:
    """Relabel as noise each unexplained line of a partial listing that is true of the base state."""
    report = playback.report
    places = _partial_listings(playback, blobs)
    doubted = [d for d in report.differences if d.kind == "unexplained" and (d.call, d.place) in places]
    true = _true_of(base, {each.recorded for each in doubted}) if doubted else set()
    explained = {each for each in doubted if each.recorded in true}
    relabelled = (
        each.model_copy(update={"kind": "listing"}) if each in explained else each
        for each in report.differences
    )
    left = report.unexplained_lines - len(explained)
    changes = {
        "differences": tuple(sorted(relabelled, key=lambda each: each.kind != "unexplained")),
        "unexplained_lines": left,
        "match": "inexact" if report.match == "drifted" and not left else report.match,
    }
    return playback.model_copy(update={"report": report.model_copy(update=changes)})


def _partial_listings(playback: Playback, blobs: Blobs) -> set[tuple[int, str]]:
    """The tool results that show only a part of a listing, and in which the replay printed other lines."""
    differing = {(each.call, each.place) for each in playback.report.differences if each.kind == "extra"}
    numbers, found = {number for number, _ in differing}, set()
    for call in (each for each in read_calls(playback.tape, blobs) if each.number in numbers):
        for part in read_request(request_of(call)).parts.values():
            if _LISTS_FILES.search(part.command) and _SHOWS_A_PART.search(f"{part.command}\n{part.text}"):
                found.add((call.number, part.place))
    return found & differing


def _true_of(base: Iterable[Entry], lines: set[str]) -> set[str]:
    """The lines that name a path in the base, from any folder, and quote nothing but a line of that file."""
    by_name = defaultdict(list)
    for line in lines:
        if listed := _LISTED.fullmatch(line):
            by_name[listed[1].rpartition("/")[2]].append(listed)
    true = set()
    for entry in base:
        path = f"/{entry.path.decode(errors='replace')}"
        about = [each for each in by_name.get(path.rpartition("/")[2], ()) if path.endswith(f"/{each[1]}")]
        is_quoted = any(each[2] is not None for each in about) and entry.size <= _MAX_SEARCHED_BYTES
        text = b"".join(entry.chunks).decode(errors="replace").splitlines() if is_quoted else []
        true |= {each[0] for each in about if each[2] is None or each[2] in text}
    return true
