"""Where a machine's files lie: in stores, each a tmpfs that has no path on the host and a hard ceiling.

The machine has one store and each job another. A store has a numbered folder for each tree in it:

    tree    the tree, as if the machine's root owned it
    added   what else counts as there from the start, such as the image's owners and modes
    base    an overlay of those two
    upper   all that was written
    merged  an overlay of all three, which is what jobs see
"""

import contextlib
import os
from pathlib import Path

from ambit_replay.sandbox.bubblewrap.launcher import kernel
from ambit_replay.sandbox.bubblewrap.launcher.paths import STAGE
from ambit_replay.sandbox.bubblewrap.launcher.stage import ROOMY
from ambit_replay.sandbox.ceilings import DiskCeiling, usage_of
from ambit_replay.sandbox.machine.supervisor import calls, ids
from ambit_replay.sandbox.overlay import write_names
from ambit_replay.store.trees.entries import TREE_MTIME, walk, write_entries

_LAYERS = ("tree", "added", "names", "upper")


def overlay_options() -> str:
    """Mount the stage, and return the options with which this kernel keeps an overlay's marks in a tmpfs."""
    kernel.mount("none", "/", kernel.RECURSIVE | calls.PRIVATE)
    kernel.mount("tmpfs", STAGE, kernel.NO_DEVICES, "mode=755")
    # With these off, the upper folder holds each changed file whole, under its own path.
    for kind, options in (("trusted", "redirect_dir=nofollow,metacopy=off"), ("user", "userxattr")):
        with contextlib.suppress(OSError):
            os.setxattr(STAGE, f"{kind}.trial", b"")
            return f"{options},index=off,xino=auto"
    raise OSError("without the host's root, a writable root needs Linux 6.6 or later")


class Store:
    """One tmpfs, and the trees that are mounted in it."""

    def __init__(self, name: str, first_id: int, overlay_options: str) -> None:
        self.folder = f"{STAGE}/{name}"
        self._first_id = first_id
        self._overlay_options = overlay_options
        os.mkdir(self.folder)
        kernel.mount("tmpfs", self.folder, kernel.NO_DEVICES, f"mode=755,{ROOMY}")

    def add_tree(self, number: int, tree: str | None, *, copied: bool, ordered: bool) -> None:
        """Make a tree's layers. It is copied if that is asked for, or if its owner cannot be translated."""
        folder = f"{self.folder}/{number}"
        for name in (*_LAYERS, "base", "work", "merged"):
            os.makedirs(f"{folder}/{name}")
            self._give_to_root(f"{folder}/{name}")
        if tree is not None and (copied or not self._show(tree, folder)):
            write_entries(walk(Path(tree)), Path(folder, "tree"))
            for entry in walk(Path(folder, "tree")):
                self._give_to_root(f"{folder}/tree/{os.fsdecode(entry.path)}")
        elif tree is not None and ordered:
            write_names(Path(tree), Path(folder, "names"))

    def mount_tree(self, number: int) -> None:
        """Mount a tree's overlays, once `added` is filled."""
        folder = f"{self.folder}/{number}"
        os.utime(f"{folder}/upper", (TREE_MTIME, TREE_MTIME))
        self._mount_overlay(folder, "base")
        self._mount_overlay(folder, "merged", f",upperdir={folder}/upper,workdir={folder}/work")

    def allow(self, disk: int) -> DiskCeiling:
        """Cap the store for a job that may write `disk` bytes more than it holds."""
        ceiling = DiskCeiling(*self.usage(), disk)
        options = f"size={ceiling.hard_bytes},nr_inodes={ceiling.hard_files}"
        kernel.mount("tmpfs", self.folder, kernel.REMOUNT | kernel.NO_DEVICES, options)
        return ceiling

    def usage(self) -> tuple[int, int]:
        return usage_of(self.folder)

    def remove(self) -> None:
        calls.unmount(self.folder)
        os.rmdir(self.folder)

    def _show(self, tree: str, folder: str) -> bool:
        """Mount a tree where it lies, if the machine's root can then be its owner."""
        status = os.stat(tree)
        if status.st_uid == status.st_gid == self._first_id:
            kernel.bind(tree, f"{folder}/tree")
            return True
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            maps = (f"{owner} {self._first_id} 1" for owner in (status.st_uid, status.st_gid))
            cleanup.callback(os.close, namespace := ids.user_namespace(ids.mapping(*maps)))
            cleanup.callback(os.close, target := os.open(f"{folder}/tree", os.O_PATH))
            calls.bind_onto(tree, target, writable=False, ids_of=namespace)
            try:
                # An overlay takes such a layer only from Linux 5.19.
                self._mount_overlay(folder, "base")
            except OSError:
                calls.unmount(f"{folder}/tree")
                raise
            calls.unmount(f"{folder}/base")
            return True
        return False

    def _mount_overlay(self, folder: str, name: str, writable: str = "") -> None:
        layers = f"lowerdir={folder}/added:{folder}/tree:{folder}/names{writable}"
        kernel.mount("overlay", f"{folder}/{name}", kernel.NO_DEVICES, f"{layers},{self._overlay_options}")

    def _give_to_root(self, path: str) -> None:
        os.lchown(path, self._first_id, self._first_id)
