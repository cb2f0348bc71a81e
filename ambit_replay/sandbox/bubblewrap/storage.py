"""What a job writes. It all lies in one tmpfs, the store, which is watched and has a hard ceiling."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from ambit_replay.errors import InputError
from ambit_replay.sandbox.base import HOME, MOUNT_POINTS, Job, Mount
from ambit_replay.sandbox.bubblewrap.launcher.messages import Place, Request, folder_name, names_layer
from ambit_replay.sandbox.bubblewrap.launcher.paths import CPUINFO, SYS
from ambit_replay.sandbox.capture import Collected, Written, collect_changes
from ambit_replay.sandbox.ceilings import DiskCeiling, usage_of
from ambit_replay.sandbox.overlay import apply_to_overlay, is_large, write_names
from ambit_replay.sandbox.processors import cpuinfo, sys_entries
from ambit_replay.store.trees.changes import restore_changes
from ambit_replay.store.trees.entries import Tree, walk, write_entries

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


@functools.cache
def _host_cpuinfo() -> str:
    return Path("/proc/cpuinfo").read_text()


class JobStorage:
    """A job's store, reached by descriptor: it has no path on the host, and is freed when that closes."""

    def __init__(self, job: Job, request: Request, store: int, overlays: Iterable[int]) -> None:
        """Fills the job's mounts. What that takes is not counted against the job."""
        self._store = store
        self._mounts = list(zip(job.mounts, request["places"], strict=False))
        self._describe_processors(request["processors"])
        merged = iter(overlays)
        for index, (mount, place) in enumerate(self._mounts):
            if place["kind"] == "view":
                continue
            folder = self._folder(index)
            write_entries(walk(mount.tree.folder) if mount.tree and place["kind"] == "folder" else (), folder)
            if place["kind"] == "overlay":
                overlay = Path(f"/proc/self/fd/{next(merged)}")
                if mount.tree and mount.needs_order:
                    write_names(mount.tree.folder, folder.with_name(names_layer(index)))
                elif mount.changes is not None:
                    apply_to_overlay(mount.changes(), overlay)
            elif mount.changes is not None:
                restore_changes(mount.changes(), folder)
        self.ceiling = DiskCeiling(*usage_of(store), job.limits.disk)

    def is_over_limit(self) -> bool:
        return self.ceiling.is_passed(*usage_of(self._store))

    def capture(self) -> Collected:
        """Hand each mount its changes."""
        folders, receivers = [], []
        for index, (mount, place) in enumerate(self._mounts):
            if mount.capture and place["kind"] == "view":
                mount.capture(iter(()))
            elif mount.capture:
                base = mount.tree.folder if mount.tree else None
                folders.append(Written(self._folder(index), base, place["kind"] == "overlay"))
                receivers.append(mount.capture)
        collected = collect_changes(folders, self.ceiling.most_bytes)
        for receive, changes in zip(receivers, collected.changes, strict=True):
            receive(iter(changes))
        return collected

    def _describe_processors(self, count: int) -> None:
        store = Path(f"/proc/self/fd/{self._store}")
        write_entries(sys_entries(count, _host_cpuinfo()), store / os.path.basename(SYS))
        # It is mounted already, so it is written in place.
        (store / os.path.basename(CPUINFO)).write_text(cpuinfo(count, _host_cpuinfo()))

    def _folder(self, index: int) -> Path:
        return Path(f"/proc/self/fd/{self._store}/{folder_name(index)}")
