"""The folders of one job, in the keeper's volumes."""

import secrets

from ambit_replay.sandbox.contract import HOME, HOST_NAME, Job, Mount
from ambit_replay.sandbox.docker.keeper import DISK, MEMORY, Keeper
from ambit_replay.sandbox.docker.settings import Binding
from ambit_replay.store.trees import file_entry

_SHARED_MEMORY = "/dev/shm"
# The engine hides a root's own copies of these, and would fill them from the host's.
_NETWORK_FILES = {
    "hosts": f"127.0.0.1\tlocalhost {HOST_NAME}\n::1\tlocalhost\n".encode(),
    "resolv.conf": b"",
}


class JobFolders:
    def __init__(self, keeper: Keeper, job: Job) -> None:
        self._keeper = keeper
        self._job = job
        self._name = f"job-{secrets.token_hex(8)}"
        self._folders: dict[str, str] = {}
        self._sources: dict[str, str | None] = {}
        self.writable: list[str] = []
        self.bindings: list[Binding] = []

    def prepare(self) -> None:
        thrown_away = [Mount(target, writable=True) for target in ("/tmp", HOME, _SHARED_MEMORY)]
        mounts = {mount.target: mount for mount in (*thrown_away, *self._job.mounts)}.values()
        copies = {}
        for number, mount in enumerate(mounts):
            source = self._keeper.store_tree(mount.tree) if mount.tree else None
            if mount.writable or mount.changes:
                folder = f"{MEMORY if mount.target == _SHARED_MEMORY else DISK}/{self._name}/{number}"
                copies[folder] = source
            else:
                folder = source or self._keeper.store("empty", tuple)
            if mount.writable:
                self.writable.append(folder)
            self._folders[mount.target], self._sources[mount.target] = folder, source
            self.bindings.append(Binding(self._keeper.engine_path(folder), mount.target, mount.writable))
        self._keeper.ask("prepare", copies=copies)
        for mount in mounts:
            if mount.changes:
                self._keeper.ask("change", mount.changes(), folder=self._folders[mount.target])
        if not self._job.network:
            self._add_network_files()

    def fit_in_trees(self) -> bool:
        """An entry cannot be taken back once it is captured, so this is asked first."""
        captured = [self._folders[mount.target] for mount in self._job.mounts if mount.capture]
        return not captured or bool(self._keeper.ask("fit", folders=captured))

    def capture(self, *, over_limit: bool) -> None:
        for mount in self._job.mounts:
            if mount.capture and over_limit:
                mount.capture(iter(()))
            elif mount.capture:
                self._keeper.capture(self._folders[mount.target], self._sources[mount.target], mount.capture)

    def discard(self) -> None:
        if self._keeper.alive:
            self._keeper.ask("discard", folders=[f"{DISK}/{self._name}", f"{MEMORY}/{self._name}"])

    def _add_network_files(self) -> None:
        folder = self._keeper.store(
            "network", lambda: [file_entry(name.encode(), text) for name, text in _NETWORK_FILES.items()]
        )
        for name in _NETWORK_FILES:
            self.bindings.append(Binding(self._keeper.engine_path(f"{folder}/{name}"), f"/etc/{name}"))
