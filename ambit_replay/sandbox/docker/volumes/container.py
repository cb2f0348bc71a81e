"""The volume container: one for each sandbox, whose volumes hold every folder that a job sees.

Trees are streamed to it, and it copies, measures and compares them where they lie, with this package's own
code. So no tree touches the host's disk, only changes travel back, and a job needs no archive calls, each
of which costs the engine a good part of a container's start. Jobs mount single folders of its volumes.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ambit_replay.formats.digests import to_hex
from ambit_replay.sandbox.base import USER_ID
from ambit_replay.sandbox.docker.engine import Engine, Settings
from ambit_replay.sandbox.docker.helper import Helper, helper_settings
from ambit_replay.sandbox.docker.helper_programs.transfer import EntryReader
from ambit_replay.sandbox.docker.helper_programs.verbs import Requests
from ambit_replay.sandbox.docker.orphans import VOLUMES_ROLE
from ambit_replay.sandbox.docker.volumes.kept import MOST_KEPT, kept_mount
from ambit_replay.sandbox.loader import FILE_MODULES, HELPER_PROGRAMS
from ambit_replay.sandbox.overlay import is_large
from ambit_replay.store.trees.entries import Entry, Tree, walk

# Where it has its volumes. Older C libraries insist that /dev/shm is in memory.
DISK, MEMORY, KEPT = "/workspace", "/output", "/input"
_MODULES = (
    *FILE_MODULES,
    *("store.trees.tar", "store.trees.fingerprints"),
    *(f"{HELPER_PROGRAMS}.{name}" for name in ("kept_trees", "usage", "volume_server")),
)
_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"]
_IN_MEMORY = {"type": "tmpfs", "device": "tmpfs", "o": "nosuid,nodev"}


def is_worth_keeping(tree: Tree | None) -> bool:
    """Say whether the engine should keep its copy of a tree for later commands."""
    return tree is not None and tree.lasting and is_large(tree)


class VolumeContainer:
    """Stores and removes the folders in a sandbox's volumes.

    Folders are named by their paths in this container. Threads may share it.
    """

    def __init__(self, engine: Engine, image: str, marks: Path | None = None) -> None:
        """With `marks`, the home's folder for `kept_mount`, it also has the trees that are kept."""
        kept = [kept_mount(engine, marks, KEPT)] if marks else []
        volumes = [DISK, MEMORY, *(each["Target"] for each in kept)]
        settings = helper_settings(image, [str(USER_ID), *volumes], user="0:0")
        options = {"NoCopy": True, "Labels": engine.labels(VOLUMES_ROLE)}
        disk = {"Type": "volume", "Target": DISK, "VolumeOptions": options}
        memory: Settings = {"Type": "volume", "Target": MEMORY}
        # A volume with no name goes with its container, but Podman ignores the options of such a one.
        if engine.is_podman:
            memory["Source"] = engine.create_volume(VOLUMES_ROLE, _IN_MEMORY)
        else:
            memory["VolumeOptions"] = options | {"DriverConfig": {"Name": "local", "Options": _IN_MEMORY}}
        settings["HostConfig"] |= {"CapAdd": _CAPABILITIES, "Mounts": [disk, memory, *kept]}
        self._helper = Helper(engine, VOLUMES_ROLE, settings, _MODULES)
        self._requests = Requests(self._helper.channels, self._helper.failure)
        self.ask = self._requests.ask
        self._stored: dict[str, str] = {}
        self._storing: dict[str, threading.Lock] = {}
        try:
            # The numbers of the processors that the engine's containers may use, and their description.
            self.processors: list[int]
            self.cpuinfo: str
            self.processors, self.cpuinfo = self.ask("processors")
            mounts = engine.inspect(self._helper.container)["Mounts"]
        except BaseException:
            self.close()
            raise
        self._volumes = {mount["Destination"]: str(mount["Source"]) for mount in mounts}

    @property
    def alive(self) -> bool:
        return not self._helper.channels.ended

    @property
    def with_trees(self) -> list[str]:
        """The volumes in which `store_tree` puts trees."""
        return [volume for volume in (DISK, KEPT) if volume in self._volumes]

    def engine_path(self, folder: str) -> str:
        volume = next(each for each in (DISK, MEMORY, KEPT) if folder.startswith(each))
        return self._volumes[volume] + folder.removeprefix(volume)

    def store_tree(self, tree: Tree) -> str:
        keep = KEPT in self._volumes and is_worth_keeping(tree)
        return self.store(to_hex(tree.digest), lambda: walk(tree.folder), keep=keep)

    def store(self, name: str, entries: Callable[[], Iterable[Entry]], *, keep: bool = False) -> str:
        """The folder that holds some entries, which are sent only the first time."""
        with self._storing.setdefault(name, threading.Lock()):
            if name not in self._stored:
                kept, is_there = (
                    self.ask("find_kept", volume=KEPT, digest=name, most=MOST_KEPT) if keep else (None, False)
                )
                folder = kept or f"{DISK}/{name}"
                if not is_there:
                    self.ask("keep" if kept else "store", entries(), folder=folder)
                self._stored[name] = folder
        return self._stored[name]

    def capture(self, folder: str, receiver: Callable[[Iterator[Entry]], None]) -> None:
        with self._requests.channel("capture", folder=folder) as channel:
            receiver(iter(EntryReader(channel)))

    def close(self) -> None:
        self._helper.close()
