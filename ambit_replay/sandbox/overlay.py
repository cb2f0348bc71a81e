"""Changes into and out of an overlay, at a cost that follows the change and not the base.

Docker's volume container and a machine's supervisor run this too, with only the modules imported here.
"""

import errno
import functools
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from ambit_replay.store.trees.changes import change_of, restore_changes
from ambit_replay.store.trees.entries import (
    MAX_PATH_BYTES,
    Attributes,
    Entry,
    Kind,
    Tree,
    TreeError,
    entry_at,
    entry_below,
    walk,
)

# A tree within both is copied, since an overlay cannot rename a folder of its base.
COPIED_ENTRIES = 2000
COPIED_BYTES = 32 * 2**20
# Marks a folder that hides the base's of the same name, on an overlay mounted with `userxattr`.
_OPAQUE = "user.overlay.opaque"


@functools.lru_cache(maxsize=1024)
def is_large(tree: Tree) -> bool:
    """Say whether a tree is large enough to be worth an overlay in place of a copy."""
    size = 0
    for count, entry in enumerate(walk(tree.folder), 1):
        size += entry.size
        if count > COPIED_ENTRIES or size > COPIED_BYTES:
            return True
    return False


def write_names(tree: Path, layer: Path) -> None:
    """Give a folder in a tmpfs all of a tree's names, and none of its content.

    An overlay lists a folder in the order of its lowest layer. A tmpfs lists by order of creation, where a
    disk lists by a hash with its own seed. So as the lowest layer, this fixes the order.
    """
    layer.mkdir(parents=True, exist_ok=True)
    root = os.fsencode(layer) + b"/"
    for entry in walk(tree):
        (os.mkdir if entry.kind is Kind.FOLDER else os.mknod)(root + entry.path, 0o755)


def apply_to_overlay(changes: Iterable[Entry], merged: Path) -> None:
    """`restore_changes`, but first empty any folder that goes: an overlay refuses to rename its parts."""

    def after_clearing(entry: Entry) -> Entry:
        path = Path(os.fsdecode(entry.path))
        if entry.kind not in (Kind.FOLDER, Kind.TOUCHED) and _is_real_folder(merged, path):
            for inner in reversed(list(walk(merged / path))):
                (os.rmdir if inner.kind is Kind.FOLDER else os.unlink)(
                    merged / path / os.fsdecode(inner.path)
                )
        return entry

    restore_changes(map(after_clearing, changes), merged)


def _is_real_folder(root: Path, path: Path) -> bool:
    steps = (path, *path.parents[:-1])
    return os.path.isdir(root / path) and not any(os.path.islink(root / step) for step in steps)


def apply_to_upper(changes: Iterable[Entry], base: Path, upper: Path) -> None:
    """Fill an empty `upper`, so that its overlay on `base` will show what `restore_changes` would leave."""
    root = os.fsencode(upper) + b"/"
    # Nothing of the base shows below these, even if a later change makes one a folder again.
    replaced: set[bytes] = set()

    def marking() -> Iterator[Entry]:
        for entry in changes:
            if entry.kind is Kind.TOUCHED:
                yield from _copied_up(entry, base)
                continue
            # It has been written by the time that the next one is asked for.
            yield entry
            names = entry.path.split(b"/")
            folders = len(names) if entry.kind is Kind.FOLDER else len(names) - 1
            remade = replaced.intersection(b"/".join(names[: depth + 1]) for depth in range(folders))
            for folder in remade:
                os.setxattr(root + folder, _OPAQUE, b"y")
            if entry.kind is not Kind.FOLDER and not remade and entry_below(base, entry.path):
                replaced.add(entry.path)
                # Where it hid nothing, this mark would itself be listed.
                if entry.kind is Kind.DELETED:
                    os.mknod(root + entry.path, stat.S_IFCHR, os.makedev(0, 0))

    restore_changes(marking(), upper)


def _copied_up(touched: Entry, base: Path) -> Iterator[Entry]:
    """The base's file with its new time, since an overlay keeps no time apart from a file."""
    original = entry_below(base, touched.path)
    if original and original.kind.has_content and touched.attributes:
        original.attributes = Attributes(original.mode, touched.attributes.mtime_ns)
        yield original


def changes_in_upper(base: Path, upper: Path, merged: Path | None = None) -> Iterator[Entry]:
    """What `changes_between` would give for `base` and the overlay of `upper` on it.

    A machine's root gives `merged`, the overlay itself. Owners then count too, and no mode is altered.
    """
    old_root, new_root = os.fsencode(base) + b"/", os.fsencode(upper) + b"/"
    as_root = merged is not None

    def children(prefix: bytes, *, in_base: bool, replaced: bool) -> list[tuple[bytes, bool, bool]]:
        """The paths in a folder that may differ. Where it replaced the base's, that is all of both."""
        names = set(os.listdir(new_root + prefix))
        if in_base and merged:
            # A machine's root cannot read the overlay's marks, but it can see what they hide.
            names |= set(os.listdir(old_root + prefix)) - set(os.listdir(os.fsencode(merged) + b"/" + prefix))
        elif replaced := in_base and (replaced or (bool(prefix) and _is_opaque(new_root + prefix))):
            names.update(os.listdir(old_root + prefix))
        return [(prefix + name, in_base, replaced) for name in sorted(names, reverse=True)]

    if not as_root:
        os.chmod(new_root, 0o700)
    pending = children(b"", in_base=True, replaced=False)
    while pending:
        path, in_base, replaced = pending.pop()
        if len(path) > MAX_PATH_BYTES:
            raise TreeError(f"A path is past the limit of {MAX_PATH_BYTES} bytes.")
        old = _find(old_root, path, left_by_sandbox=as_root, as_root=as_root) if in_base else None
        # An overlay marks a deletion with a device, which is no entry.
        new = _find(new_root, path, left_by_sandbox=True, as_root=as_root)
        if new is None:
            if old is not None:
                yield Entry(path, Kind.DELETED)
            continue
        if change := (new if old is None else change_of(old, new, new_root)):
            yield change
        if new.kind is Kind.FOLDER:
            pending += children(
                path + b"/", in_base=old is not None and old.kind is Kind.FOLDER, replaced=replaced
            )


def _find(root: bytes, path: bytes, *, left_by_sandbox: bool, as_root: bool) -> Entry | None:
    try:
        return entry_at(root, path, left_by_sandbox=left_by_sandbox, as_root=as_root)
    except FileNotFoundError:
        return None


def _is_opaque(folder: bytes) -> bool:
    try:
        return os.getxattr(folder, _OPAQUE) == b"y"
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        return False
