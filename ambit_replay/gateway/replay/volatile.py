"""Finds the parts of a text that change from run to run though nothing that matters has."""

import re
from itertools import groupby, zip_longest

# Also after an escaped line break or tab, since a tool's output is often quoted inside other text.
_START = r"(?:(?<![\w.])|(?<=\\[nt]))"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_DAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_ZONE = r"(?:Z| ?UTC| ?GMT| ?[+-]\d\d:?\d\d)?"
_CLOCK = rf"\d{{1,2}}:\d\d:\d\d(?:[.,]\d{{1,9}})?(?: [AP]M)?{_ZONE}"
_DATE = (
    rf"(?:\d{{4}}[-/]\d\d[-/]\d\d|{_DAY}{_MONTH} {{1,2}}\d{{1,2}},? \d{{4}}|{_DAY}\d{{1,2}} {_MONTH} \d{{4}})"
)
_UNIT = r" ?(?:[mµun]?s|secs?|seconds?)\b"
_KINDS = {
    "system": (
        r"Linux (?:[\w.-]{1,64} )?\d+\.\d+[\w.+~-]{0,64} #\d[^\n\\]{0,160}? (?=x86_64|aarch64)",
        r"Linux-\d+\.\d+[\w.+~-]{0,64}?-(?=x86_64|aarch64)",
        r"(?<=Linux )\d+\.\d+\.\d+[\w.+~-]{0,64}",
    ),
    "listing": (
        # Above the workspace is the sandbox's own root, which each sandbox dates in its own way.
        r"d[rwxsStT-]{9}[.+]? +\d+ +\w+ +\w+ +[\d.KM]+ +\w{3} +\d+ +[\d:]+(?= \.\.(?:$|\\n))",
        r"d[rwxsStT-]{9}[.+]? +\d+ +\w+ +\w+ +\d+(?= )",
        r"total \d+(?:\.\d)?[KMG]?(?=$|\\n)",
    ),
    "time": (
        rf"{_DATE}[T _](?:{_CLOCK}|\d\d:\d\d)",
        rf"{_DAY}{_MONTH} {{1,2}}\d{{1,2}} (?:{_CLOCK}(?: \d{{4}}{_ZONE})?|\d\d:\d\d)",
        rf"(?i:today|current date)[^\n\d]{{0,24}}?{_DATE}",
        r"20\d{6}[T_-]\d{6}Z?\b",
        r"1[6-9]\d{8}(?:\d{3}|\.\d{1,9})?\b",
        _CLOCK,
    ),
    "duration": (
        r"\d{1,9}\.\d\duser [\d.]{4,12}system [\d:.]{4,14}elapsed [\d?]{1,5}%CPU \([\w+ ]{1,80}\)k",
        r"\d{1,12}inputs\+\d{1,12}outputs \([\w+]{1,40}\)pagefaults \d{1,12}swaps",
        rf"(?:\d{{1,4}}m ?)?\d{{1,9}}\.\d{{1,18}}{_UNIT}(?: \(\d+:\d\d:\d\d\))?",
        rf"(?:(?<=\bin )|(?<=took )|(?<=time: )|(?<=\())\d{{1,9}}{_UNIT}",
        r"(?i:duration|elapsed)(?:_\w{1,8})?\\?\"?[:=]? ?\d{1,9}(?:\.\d{1,18})?",
    ),
    "name": (
        r"tmp(?:[a-z0-9_]{8}|\.[A-Za-z0-9]{10})\b",
        r"(?<=/)pytest-\d+\b",
        r"(?<=/tmp/)[\w.-]{1,64}[-_](?:[a-z0-9_]{8}|[A-Za-z0-9]{6})(?![\w.-])",
    ),
    "identifier": (
        r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
        r"0x(?:0000)?[0-9a-f]{12}\b|(?<=at )0x[0-9a-f]{6,16}\b",
        r"(?<=Chunk ID: )[0-9a-f]{6}\b",
        r"(?i:pid|random seed|randomly-seed)[ :=]{1,2}\d{1,10}\b",
        r"(?<=commit )[0-9a-f]{40}\b|(?:(?<=\[main )|(?<=\[master ))[0-9a-f]{7,12}(?=\])",
    ),
}
_VOLATILE = re.compile(
    "|".join(f"(?P<{kind}>{_START}(?:{'|'.join(patterns)}))" for kind, patterns in _KINDS.items())
    # pytest centres its summary, so a longer duration shortens the rule around it.
    + r"|(?P<padding>={4,})"
)
_LISTED_FILE = re.compile(r" *[-dl][rwxsStT-]{9}[.+]? ")
_FOUND_PATH = re.compile(r"[\w.@+-]*/[\w./@+-]+(?::.*)?")

Change = tuple[str, str, str]


def volatile_changes(recorded: str, replayed: str) -> list[Change] | None:
    """Each change as its kind, old text and new text, or None if the texts differ in anything else."""
    old, new = recorded.split("\n"), replayed.split("\n")
    if len(old) != len(new):
        return None
    changes = _line_changes(old, new)
    if changes is None and (changes := _line_changes(_paths_sorted(old), _paths_sorted(new))) is not None:
        moved = next(pair for pair in zip(old, new, strict=True) if pair[0] != pair[1])
        changes.append(("order", *moved))
    return changes


def without_volatile(line: str) -> str:
    return _VOLATILE.sub(lambda found: f"\0{found.lastgroup}\0", _unpadded(line))


def _line_changes(old: list[str], new: list[str]) -> list[Change] | None:
    changes: list[Change] = []
    for before, after in zip(old, new, strict=True):
        if before == after:
            continue
        if without_volatile(before) != without_volatile(after):
            return None
        pairs = zip_longest(_VOLATILE.finditer(_unpadded(before)), _VOLATILE.finditer(_unpadded(after)))
        found = []
        for one, other in pairs:
            if one is None or other is None:
                return None
            if one[0] != other[0]:
                found.append((str(one.lastgroup), one[0], other[0]))
        if found and all(kind == "padding" for kind, _, _ in found):
            return None
        changes += found or [("listing", before, after)]
    return changes


def _unpadded(line: str) -> str:
    """`ls -l` pads its columns to the widest entry, which a folder's size may be."""
    return re.sub(" +", " ", line) if _LISTED_FILE.match(line) else line


def _paths_sorted(lines: list[str]) -> list[str]:
    """`find` and `grep -r` list files in the file system's own order. A file's own lines keep theirs."""
    ordered: list[str] = []
    for is_path, run in groupby(lines, lambda line: _FOUND_PATH.fullmatch(line) is not None):
        ordered += sorted(run, key=lambda line: line.partition(":")[0] if is_path else "")
    return ordered
