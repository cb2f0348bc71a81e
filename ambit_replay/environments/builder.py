"""The slow path: making a lock that the cache does not have, or a root from a lock."""

import logging

from ambit_replay.environments.assembly.additions import replaces_nothing, take_additions
from ambit_replay.environments.assembly.root import laid_out, top_of
from ambit_replay.environments.build import conda_lock
from ambit_replay.environments.build.prepare import prepare
from ambit_replay.environments.conda.solve import as_of
from ambit_replay.environments.downloads import OFFLINE_REMEDY, Downloads
from ambit_replay.environments.images.import_root import import_root
from ambit_replay.environments.request import EnvironmentCache, LockRequest
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import short
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import Tree

# `gzip` and `cp` may refuse a file that has other links, so only a machine's installed software is shared.
_SHARED_IN_A_MACHINE = (b"usr/bin", b"usr/include", b"usr/lib", b"usr/local/lib", b"usr/share", b"opt/oracle")
_log = logging.getLogger(__name__)


class Builder:
    """Solves locks and builds roots that the cache does not have."""

    def __init__(self, environments: EnvironmentCache) -> None:
        self._environments = environments
        self._downloads = Downloads(environments.cache, offline=environments.offline, say=environments.say)

    def lock(self, request: LockRequest) -> EnvironmentLock:
        """Solve or build a lock. Its root is unpacked too, unless another lock had the same parts."""
        _log.info("Locking an environment for %s, since the cache has no lock for it", request.platform)
        if request.spec.prepare:
            self._require_network("to run its prepare command")
            lock = prepare(request, self._environments)
        elif request.spec.brings_root:
            lock = self._imported(request)
        else:
            lock = self._solved(request)
        return self._with_root(lock, request.blobs)

    def _with_root(self, lock: EnvironmentLock, blobs: Blobs) -> EnvironmentLock:
        root = self._environments.once_for_parts(
            "root", lock, lambda: self._unpack(lock, blobs, None).digest.encode()
        )
        return lock.model_copy(update={"root": root.decode()})

    def rebuild(self, lock: EnvironmentLock, blobs: Blobs) -> Tree:
        self._environments.say(f"Building the environment {short(lock.root)}")
        return self._unpack(lock, blobs, lock.root)

    def _solved(self, request: LockRequest) -> EnvironmentLock:
        if request.needs_pip or not request.spec.is_empty:
            self._require_network("to be solved")
            self._environments.say(f"Solving the environment{as_of(request.solved_as_of)}")
        lock = conda_lock.solve(request, self._environments)
        if not request.spec.uses_pip:
            return lock
        from ambit_replay.environments.build.pip_lock import add_pip

        return add_pip(lock, request, self._environments)

    def _imported(self, request: LockRequest) -> EnvironmentLock:
        lock, lacks_shell = import_root(request, self._environments)
        if not lacks_shell:
            return lock
        plain = self._environments.lock(conda_lock.plain_request(request))
        variables = {**lock.variables, "PATH": f"{lock.variables['PATH']}:{plain.variables['PATH']}"}
        return lock.model_copy(update={"layout": plain.layout, "tools": plain.tools, "variables": variables})

    def _require_network(self, purpose: str) -> None:
        if self._environments.offline:
            raise MachineError(
                f"This environment needs the network {purpose}, and that is turned off.", OFFLINE_REMEDY
            )

    def _unpack(self, lock: EnvironmentLock, blobs: Blobs, expected: str | None) -> Tree:
        if (tree := self._extended(lock, blobs)) and expected in (None, tree.digest):
            return tree
        _log.info(
            "Assembling a root from %d downloads and %d built parts",
            len(lock.downloads()),
            len(lock.archives()),
        )
        with laid_out(lock, blobs, self._downloads, self._environments.scratch) as builder:
            found = tree_digest(builder.entries(top_of(lock)))
            if expected not in (None, found):
                raise MachineError(
                    f"The environment's lock names the root {expected}, but its parts make {found}.",
                    "Ask its author for a kit that holds the environment, or lock it again.",
                )
            _log.info("Unpacking the root %s into the cache", short(found))
            shared = _SHARED_IN_A_MACHINE if lock.image_settings else (b"",)
            return self._environments.trees.provide(found, lambda: builder.entries(top_of(lock)), shared)

    def _extended(self, lock: EnvironmentLock, blobs: Blobs) -> Tree | None:
        """Make a root from that of a smaller lock, if it only adds files to that one."""
        with TreeBuilder(self._environments.scratch) as added:
            if not (smaller := take_additions(lock, added, blobs, self._downloads)):
                return None
            root = self._environments.provide(self._with_root(smaller, blobs), blobs)
            if not replaces_nothing(added, root):
                return None
            return self._environments.trees.extend(root, added.entries())
