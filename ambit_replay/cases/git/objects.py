"""What git's commits and trees say. Each parser raises `ValueError` for a malformed object."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

FOLDER, LINK, SUBMODULE, FILE, EXECUTABLE = 0o40000, 0o120000, 0o160000, 0o100644, 0o100755
_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_HEADING = re.compile(rb"tree (%b)\n((?:parent %b\n)*)" % (_ID, _ID))
_ITEMS = {size: re.compile(rb"([0-7]{1,7}) ([^\0]+)\0(.{%d})" % size, re.S) for size in (20, 32)}
_WHOLE_ITEMS = {size: re.compile(rb"[0-7]{1,7} [^\0]+\0.{%d}" % size, re.S) for size in (20, 32)}


@dataclass(frozen=True)
class Commit:
    tree: str
    parents: tuple[str, ...]
    committed: datetime
    message: str


class TreeItem(NamedTuple):
    mode: int
    name: bytes
    object_id: str


def parse_commit(content: bytes) -> Commit:
    headers, _, message = content.partition(b"\n\n")
    heading = _HEADING.match(content)
    if heading is None:
        raise ValueError("a commit starts with its tree")
    # Old histories have commits with no usable date, which git accepts.
    seconds = re.search(rb"^committer .*> +(\d{1,11}) ", headers, re.M)
    return Commit(
        tree=heading[1].decode(),
        parents=tuple(heading[2].decode().split()[1::2]),
        committed=datetime.fromtimestamp(int(seconds[1]) if seconds else 0, UTC),
        message=message.decode(errors="replace"),
    )


def parse_tree(content: bytes, id_size: int) -> list[TreeItem]:
    items, position = [], 0
    while position < len(content):
        found = _ITEMS[id_size].match(content, position)
        if found is None:
            raise ValueError("a tree holds only items")
        items.append(TreeItem(_usual_mode(int(found[1], 8)), found[2], found[3].hex()))
        position = found.end()
    return items


def items_missing_from(other: bytes, content: bytes, id_size: int) -> bytes:
    """Return a tree's content without the items that another tree has too."""
    items, others = _WHOLE_ITEMS[id_size].findall(content), set(_WHOLE_ITEMS[id_size].findall(other))
    if sum(map(len, items)) != len(content):
        raise ValueError("a tree holds only items")
    return b"".join([item for item in items if item not in others])


def _usual_mode(mode: int) -> int:
    kind = mode & 0o170000
    return kind if kind in (FOLDER, LINK, SUBMODULE) else EXECUTABLE if mode & 0o100 else FILE
