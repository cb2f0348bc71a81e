"""The slow path: making a lock that the cache does not have, or a root from a lock."""

from ambit_replay.environments import packages
from ambit_replay.environments.conda_solver import as_of
from ambit_replay.environments.downloads import OFFLINE_REMEDY, Downloads
from ambit_replay.environments.layout import laid_out, top_of
from ambit_replay.environments.provider import Environments, LockRequest
from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import short
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.store.archives import tree_digest
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees import Tree


class Builder:
    def __init__(self, environments: "Environments") -> None:
        self._cache = environments.cache
        self._trees = environments.trees
        self._offline = environments.offline
        self._say = environments.say
        self._downloads = Downloads(self._cache, offline=self._offline, say=self._say)
        self._scratch = self._cache / "scratch"

    def lock(self, request: LockRequest) -> EnvironmentLock:
        if self._offline:
            raise MachineError(
                "This environment has not been solved here, and the network is turned off.", OFFLINE_REMEDY
            )
        if request.spec.pip or request.spec.brings_root or request.spec.prepare:
            raise MachineError("Only packages can be locked so far.")
        self._say(f"Solving the environment{as_of(request.solved_as_of)}")
        return self.finish(packages.solve(request, self._cache), request.blobs)

    def finish(self, lock: EnvironmentLock, blobs: Blobs) -> EnvironmentLock:
        with laid_out(lock, blobs, self._downloads, self._scratch) as draft:
            root = tree_digest(draft.entries(top_of(lock)))
            self._trees.provide(root, lambda: draft.entries(top_of(lock)))
        return lock.model_copy(update={"root": root})

    def rebuild(self, lock: EnvironmentLock, blobs: Blobs) -> Tree:
        self._say(f"Building the environment {short(lock.root)}")
        with laid_out(lock, blobs, self._downloads, self._scratch) as draft:
            found = tree_digest(draft.entries(top_of(lock)))
            if found != lock.root:
                raise MachineError(
                    f"The environment's lock names the root {lock.root}, but its parts make {found}.",
                    "Ask its author for a kit that holds the environment, or lock it again.",
                )
            return self._trees.provide(lock.root, lambda: draft.entries(top_of(lock)))
