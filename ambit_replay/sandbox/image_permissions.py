"""The owners and modes of an image's files, which a tree does not keep and a machine case needs.

They are listed in a file of the root, so the root's digest covers them.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ambit_replay.errors import InputError
from ambit_replay.store.trees.entries import Kind, Tree, entry_below, order_key

PERMISSIONS_FILE = b"etc/ambit-replay/permissions"
MAX_PERMISSIONS_BYTES = 256 * 2**20
_RECORD = re.compile(rb"([0-7]{1,4}) (\d{1,10}) (\d{1,10}) ([^\0]+)")


class Permissions(NamedTuple):
    """The mode and the owner of a file or a folder."""

    mode: int
    uid: int = 0
    gid: int = 0


def format_permissions(listed: Iterable[tuple[bytes, Permissions]]) -> bytes:
    """Return the content of `PERMISSIONS_FILE` for some paths."""
    return b"".join(b"%o %d %d %s\0" % (*permissions, path) for path, permissions in listed)


def read_permissions(root: Tree) -> list[tuple[bytes, Permissions]]:
    """List the files and folders of a root that have an owner or a mode of their own, parents first.

    The root may be a stranger's, so a path is left out unless it is inside it and reached through no link.
    """
    file = entry_below(root.folder, PERMISSIONS_FILE)
    if file is None or not file.kind.has_content:
        return []
    if file.size > MAX_PERMISSIONS_BYTES:
        raise InputError(
            f"The image's list of owners and modes is larger than {MAX_PERMISSIONS_BYTES} bytes.",
            "Use an image in which fewer files belong to other users.",
        )
    listed = {}
    for record in filter(None, map(_RECORD.fullmatch, b"".join(file.chunks).split(b"\0"))):
        path = record[4]
        is_plain = {b"", b".", b".."}.isdisjoint(path.split(b"/"))
        if is_plain and (entry := entry_below(root.folder, path)) and entry.kind is not Kind.LINK:
            listed[path] = Permissions(int(record[1], 8), int(record[2]), int(record[3]))
    return sorted(listed.items(), key=lambda pair: order_key(pair[0]))
