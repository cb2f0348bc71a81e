"""Prepares and collects the folders of one job, in the volume container."""

import itertools
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ambit_replay.sandbox.base import HOME, HOST_NAME, Job, Mount
from ambit_replay.sandbox.docker.engine import Engine
from ambit_replay.sandbox.docker.helper_programs.volume_server import Collection, Measurement
from ambit_replay.sandbox.docker.settings import Binding
from ambit_replay.sandbox.docker.volumes.container import DISK, MEMORY, VolumeContainer
from ambit_replay.sandbox.processors import cpuinfo, sys_entries
from ambit_replay.store.trees.entries import Entry, Tree, file_entry

_SHARED_MEMORY = "/dev/shm"
# The engine hides a root's own copies of these, and would fill them from the host's.
_NETWORK_FILES = {
    "hosts": f"127.0.0.1\tlocalhost {HOST_NAME}\n::1\tlocalhost\n".encode(),
    "resolv.conf": b"",
}
# With `userxattr` our helper can read the overlay's marks, and every change is whole in the upper folder.
# Without `volatile`, each unmount would flush the engine's whole disk.
_OVERLAY_OPTIONS = "userxattr,index=off,volatile"
# A copy is overlaid on its own names only to order them. It is whole, so nobody reads the overlay's marks,
# and its folders can still be renamed.
_ORDERED_COPY_OPTIONS = "redirect_dir=on,index=off,volatile"


@dataclass(frozen=True)
class _Place:
    """`folder` is the stored tree itself, a copy of it, or the upper folder of an overlay on it."""

    mount: Mount
    folder: str
    stored: str | None
    overlaid: bool = False
    # The layer that fixes the order of listings.
    names: str | None = None

    @property
    def work_folder(self) -> str:
        return f"{self.folder}-work"


class JobFolders:
    """The folders that one job mounts."""

    def __init__(self, engine: Engine, volume_container: VolumeContainer, job: Job) -> None:
        self._engine = engine
        self._volume_container = volume_container
        self._job = job
        self._name = f"job-{secrets.token_hex(8)}"
        self._places: list[_Place] = []
        self._volumes: list[str] = []
        self.bindings: list[Binding] = []
        self.processors = job.processors or len(volume_container.processors)

    def prepare(
        self, suits_overlay: Callable[[Tree], bool], can_order_copies: Callable[[], bool]
    ) -> Measurement:
        """Create the job's folders, and return what the writable ones hold before it starts."""
        thrown_away = [Mount(target, writable=True) for target in ("/tmp", HOME, _SHARED_MEMORY)]
        copies: dict[str, str | None] = {}
        for mount in {mount.target: mount for mount in (*thrown_away, *self._job.mounts)}.values():
            stored = self._volume_container.store_tree(mount.tree) if mount.tree else None
            folder = f"{MEMORY if mount.target == _SHARED_MEMORY else DISK}/{self._name}/{len(self._places)}"
            if not mount.writable and not mount.changes:
                place = _Place(mount, stored or self._volume_container.store("empty", tuple), stored)
            elif mount.tree and suits_overlay(mount.tree):
                place = _Place(mount, folder, stored, overlaid=True)
                copies |= {folder: None, place.work_folder: None}
            else:
                place = _Place(mount, folder, stored)
                copies[folder] = stored
            if mount.needs_order and (place.overlaid or can_order_copies()):
                names = f"{MEMORY}/{self._name}/{len(self._places)}-names"
                self._volume_container.ask("names", tree=stored, layer=names)
                place = replace(place, names=names)
                copies[place.work_folder] = None
            self._places.append(place)
        changed = [place.folder for place in self._places if place.mount.changes]
        given: Measurement = self._volume_container.ask(
            "prepare", copies=copies, changed=changed, measured=self._writable
        )
        laid = [self._lay(place, place.mount.changes()) for place in self._places if place.mount.changes]
        self.bindings = [*map(self._bind, self._places), *self._network_files(), *self._processor_files()]
        return self.measure() if any(laid) else given

    @property
    def targets_on_disk(self) -> list[str]:
        return [each.target for each in self.bindings if each.writable and each.target != _SHARED_MEMORY]

    def measure(self, ceiling: int | None = None) -> Measurement:
        found: Measurement = self._volume_container.ask("measure", folders=self._writable, ceiling=ceiling)
        return found

    def allow_remount(self) -> None:
        """Let the job's overlays be mounted again.

        The kernel notes in the work folder that a volatile overlay was mounted, and refuses another.
        """
        self._volume_container.ask(
            "discard", folders=[f"{p.work_folder}/work" for p in self._places if p.overlaid or p.names]
        )

    def capture(self, ceiling: int) -> Collection:
        """Hand each mount its changes, cut to `ceiling` bytes in all."""
        wanted = [(place, place.mount.capture) for place in self._places if place.mount.capture]
        copies = [(p.folder, p.stored, p.overlaid) for p, _ in wanted if p.mount.writable or p.mount.changes]
        found: Collection = self._volume_container.ask(
            "collect", folders=self._writable, ceiling=ceiling, captured=copies
        )
        for place, receive in wanted:
            if place.folder in found["changed"]:
                self._volume_container.capture(place.folder, receive)
            else:
                receive(iter(()))
        return found

    def discard(self) -> None:
        for volume in self._volumes:
            self._engine.remove_volume(volume)
        if self._volume_container.alive:
            self._volume_container.ask("discard", folders=[f"{DISK}/{self._name}", f"{MEMORY}/{self._name}"])

    @property
    def _writable(self) -> list[str]:
        return [place.folder for place in self._places if place.mount.writable]

    def _lay(self, place: _Place, changes: Iterable[Entry]) -> bool:
        """Apply changes to a folder, and return whether there were any."""
        rest = iter(changes)
        if (first := next(rest, None)) is None:
            return False
        lower = place.stored if place.overlaid else None
        self._volume_container.ask("change", itertools.chain([first], rest), folder=place.folder, lower=lower)
        return True

    def _bind(self, place: _Place) -> Binding:
        path, mount = self._volume_container.engine_path, place.mount
        lower = [path(layer) for layer in (place.stored if place.overlaid else None, place.names) if layer]
        if not lower:
            return Binding(path(place.folder), mount.target, mount.writable)
        layers = f"lowerdir={':'.join(lower)},upperdir={path(place.folder)},workdir={path(place.work_folder)}"
        options = f"{layers},{_OVERLAY_OPTIONS if place.overlaid else _ORDERED_COPY_OPTIONS}"
        volume = self._engine.create_volume("overlay", {"type": "overlay", "device": "overlay", "o": options})
        self._volumes.append(volume)
        return Binding(volume, mount.target, mount.writable, is_volume=True)

    def _processor_files(self) -> list[Binding]:
        volumes, count = self._volume_container, self.processors
        sys = volumes.store(f"sys-{count}", lambda: sys_entries(count, volumes.cpuinfo))
        proc = volumes.store(
            f"proc-{count}", lambda: [file_entry(b"cpuinfo", cpuinfo(count, volumes.cpuinfo).encode())]
        )
        return [
            Binding(volumes.engine_path(sys), "/sys"),
            Binding(volumes.engine_path(f"{proc}/cpuinfo"), "/proc/cpuinfo"),
        ]

    def _network_files(self) -> list[Binding]:
        if self._job.network:
            return []
        folder = self._volume_container.store(
            "network", lambda: [file_entry(name.encode(), text) for name, text in _NETWORK_FILES.items()]
        )
        return [
            Binding(self._volume_container.engine_path(f"{folder}/{name}"), f"/etc/{name}")
            for name in _NETWORK_FILES
        ]
