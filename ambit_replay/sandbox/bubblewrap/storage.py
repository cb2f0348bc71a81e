"""What a job writes. It all lies in one tmpfs, the store, which is watched and has a hard ceiling."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ambit_replay.errors import InputError
from ambit_replay.sandbox.base import HOME, MOUNT_POINTS, Job, Mount
from ambit_replay.sandbox.bubblewrap.launcher.messages import Place, folder_name
from ambit_replay.sandbox.overlay import apply_to_overlay, changes_in_upper, is_large
from ambit_replay.store.trees.changes import apply_changes, changes_between
from ambit_replay.store.trees.entries import MAX_ENTRIES, Entry, Tree, TreeError, walk, write_entries

# Empty files take no pages, so their number has a bound of its own.
_BYTES_PER_FILE = 4096
_SPARE_FILES = 1024
# The ceiling lies further past the limit than a job can write between two looks. So a job is caught
# over the limit before it is refused room, and cannot just fail, tidy up and seem to have kept within it.
HEADROOM_BYTES = 128 * 2**20
_HEADROOM_FILES = 2**15
_REMEMBERED_CHANGES = 4096
_TEMPORARY_FOLDERS = ("/tmp", HOME, "/dev/shm")


def plan_places(job: Job, *, writable_overlays: bool) -> list[Place]:
    """How to mount each of the job's mounts, in their order, and then its temporary folders."""
    targets = [mount.target for mount in job.mounts]
    for target in targets:
        if target not in MOUNT_POINTS or targets.count(target) > 1:
            raise InputError(f"A job cannot mount {target}: it is not a mount point, or is named twice.")
    temporary = [Mount(target, writable=True) for target in _TEMPORARY_FOLDERS if target not in targets]
    return [_place(mount, writable_overlays) for mount in (*job.mounts, *temporary)]


def _place(mount: Mount, writable_overlays: bool) -> Place:
    place = Place(target=mount.target, kind="folder", tree="", writable=mount.writable)
    if mount.tree is not None:
        place["tree"] = os.path.abspath(mount.tree.folder)
        if not mount.writable and mount.changes is None:
            place["kind"] = "view"
        elif writable_overlays and _suits_overlay(mount.tree):
            place["kind"] = "overlay"
    return place


def _suits_overlay(tree: Tree) -> bool:
    status = tree.folder.stat()
    # Through an overlay, a job could not change the files of a cache that another user filled.
    return (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid()) and is_large(tree)


class JobStorage:
    """A job's store, reached by descriptor: it has no path on the host, and is freed when that closes."""

    def __init__(self, job: Job, places: Sequence[Place], store: int, overlays: Iterable[int]) -> None:
        """Fills the job's mounts. What that takes is not counted against the job."""
        self._store = store
        self._mounts = list(zip(job.mounts, places, strict=False))
        merged = iter(overlays)
        for index, (mount, place) in enumerate(self._mounts):
            if place["kind"] == "view":
                continue
            folder = self._folder(index)
            write_entries(walk(mount.tree.folder) if mount.tree and place["kind"] == "folder" else (), folder)
            if place["kind"] == "overlay":
                overlay = Path(f"/proc/self/fd/{next(merged)}")
                if mount.changes is not None:
                    apply_to_overlay(mount.changes(), overlay)
            elif mount.changes is not None:
                apply_changes(mount.changes(), folder)
        given_bytes, given_files = self._usage()
        self._most_bytes = given_bytes + job.limits.disk
        self._most_files = given_files + job.limits.disk // _BYTES_PER_FILE + _SPARE_FILES
        self.ceiling_bytes = self._most_bytes + HEADROOM_BYTES
        self.ceiling_files = self._most_files + _HEADROOM_FILES

    def is_over_limit(self) -> bool:
        used_bytes, used_files = self._usage()
        return used_bytes > self._most_bytes or used_files > self._most_files

    def capture(self, *, over_limit: bool) -> bool:
        """Hand over each mount's changes, or none if they are too much. Returns whether they were."""
        wanted = {index: mount.capture for index, (mount, _) in enumerate(self._mounts) if mount.capture}
        found = None if over_limit or self.is_over_limit() else self._measured_changes(wanted)
        for index, capture in wanted.items():
            capture(iter(() if found is None else found[index]))
        return found is None

    def _measured_changes(self, indexes: Iterable[int]) -> dict[int, Iterable[Entry]] | None:
        """Sparse files and hard links take little room, so their full sizes are added up first."""
        room = self._most_bytes
        found: dict[int, Iterable[Entry]] = {}
        for index in indexes:
            remembered: list[Entry] = []
            count = 0
            try:
                for count, entry in enumerate(self._changes(index), 1):
                    room -= entry.size
                    if room < 0 or count > MAX_ENTRIES:
                        return None
                    if count <= _REMEMBERED_CHANGES:
                        remembered.append(entry)
            except TreeError:
                return None
            found[index] = remembered if count == len(remembered) else self._changes(index)
        return found

    def _changes(self, index: int) -> Iterator[Entry]:
        mount, place = self._mounts[index]
        if place["kind"] == "view":
            return iter(())
        if mount.tree is not None and place["kind"] == "overlay":
            return changes_in_upper(mount.tree.folder, self._folder(index))
        return changes_between(mount.tree.folder if mount.tree else None, self._folder(index))

    def _usage(self) -> tuple[int, int]:
        usage = os.fstatvfs(self._store)
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize, usage.f_files - usage.f_ffree

    def _folder(self, index: int) -> Path:
        return Path(f"/proc/self/fd/{self._store}/{folder_name(index)}")
