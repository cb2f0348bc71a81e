"""The programs that sandboxes need, from locks that ship with this package."""

from ambit_replay.environments.manager import Environments
from ambit_replay.environments.shipped_locks import FOLDER, TOOLS, shipped_lock
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.entries import Tree


class Tools:
    """A `Toolbox` of linux/amd64 programs."""

    def __init__(self, environments: Environments) -> None:
        self._environments = environments

    def bubblewrap(self) -> Tree:
        return self._provide("bubblewrap")

    def python(self) -> Tree:
        return self._provide("python")

    def digests(self) -> dict[str, str]:
        """The pinned roots, by name. Nothing is fetched."""
        return {name: shipped_lock(name).root for name in TOOLS}

    def _provide(self, name: str) -> Tree:
        return self._environments.provide(shipped_lock(name), Blobs(FOLDER))
