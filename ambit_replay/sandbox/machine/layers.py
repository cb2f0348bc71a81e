"""What a machine's root has from the start, beyond the files of its tree."""

import dataclasses
from collections.abc import Iterable, Iterator

from ambit_replay.errors import InputError
from ambit_replay.sandbox.base import MACHINE_MOUNT_POINTS, MOUNT_POINTS, MachineSpec, Mount
from ambit_replay.sandbox.image_permissions import read_permissions
from ambit_replay.store.trees.entries import (
    MACHINE_IDS,
    NANOSECONDS,
    TREE_MTIME,
    Attributes,
    Entry,
    Kind,
    entry_below,
    printable_path,
)

_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")
# Each is made if the root has nothing there, as one that was made of packages does not.
_USUAL_FOLDERS = {b"root": 0o700, b"run": 0o755}


def pinned_folders(spec: MachineSpec) -> dict[str, bool]:
    """Return the top-level folders that no job can move, and whether each is writable."""
    for target in spec.mount_points:
        if not _is_top_level(target) or target in _KERNEL_FOLDERS:
            raise InputError(
                f"A machine cannot keep {target} for mounts: only a top-level folder can be kept."
            )
    shared = [mount.target for mount in spec.mounts if _is_top_level(mount.target)]
    writable = dict.fromkeys(("/workspace", *shared, *spec.mount_points), True)
    return writable | dict.fromkeys(MACHINE_MOUNT_POINTS, False)


def check_targets(mounts: Iterable[Mount], pinned: Iterable[str]) -> None:
    """Raise `InputError` unless each mount has a mount point of its own."""
    free = {*pinned, *(point for point in MOUNT_POINTS if not _is_top_level(point))}
    for mount in mounts:
        if mount.target not in free:
            raise InputError(
                f"A job cannot mount {mount.target}: it is not a mount point, or is named twice."
            )
        free.remove(mount.target)


def added_entries(spec: MachineSpec) -> Iterator[Entry]:
    """The mount points, each entry that has an owner or a mode of its own, and the spec's additions."""
    points = {point[1:].encode() for point in (*pinned_folders(spec), *_KERNEL_FOLDERS)}
    missing = {path: mode for path, mode in _USUAL_FOLDERS.items() if not entry_below(spec.root.folder, path)}
    for path, mode in (dict.fromkeys(sorted(points), 0o755) | missing | {b"tmp": 0o1777}).items():
        yield Entry(path, Kind.FOLDER, attributes=_attributes(mode))
    for path, (mode, user, group) in read_permissions(spec.root):
        if max(user, group) >= MACHINE_IDS:
            raise InputError(
                f"The image's /{printable_path(path)} belongs to {user}:{group}, "
                f"and a machine has only the ids below {MACHINE_IDS}.",
                "Give it another owner with chown, in the image's last step.",
            )
        if (entry := entry_below(spec.root.folder, path)) and (
            entry.kind is Kind.FOLDER or path not in points
        ):
            yield dataclasses.replace(entry, attributes=_attributes(mode, user, group))
    for entry in spec.additions:
        yield dataclasses.replace(entry, attributes=_attributes(entry.mode, *entry.owner))


def keeping_mount_points(changes: Iterable[Entry], pinned: Iterable[str]) -> Iterator[Entry]:
    """Leave out what no job could have done, and a stranger's stored changes might: replace a mount point."""
    points = {point[1:].encode() for point in (*pinned, *_KERNEL_FOLDERS)}
    return (entry for entry in changes if entry.kind is Kind.FOLDER or entry.path not in points)


def _attributes(mode: int, user: int = 0, group: int = 0) -> Attributes:
    return Attributes(mode, TREE_MTIME * NANOSECONDS, user=user, group=group)


def _is_top_level(target: str) -> bool:
    return target.rfind("/") == 0 and target[1:] not in ("", ".", "..")
