"""Parts a lock into a smaller one and the files that it adds to that one's root.

The commits of a project mostly differ in their wheels, or in what `prepare` made. Their Python and their
compilers take far longer to assemble, so that is done once.
"""

import re

from ambit_replay.environments.assembly.root import install_wheels
from ambit_replay.environments.downloads import Downloads
from ambit_replay.environments.pip.index import wanted_file
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.entries import Kind, Tree, entry_below

# No later step of `laid_out` depends on a file in these places, unless it has a file of the same name.
_OF_WHEELS = re.compile(
    rb"opt/env/(lib/python[^/]+/site-packages|bin|include|share/(?!zoneinfo/)[^/]+)/.+", re.DOTALL
)


def take_additions(
    lock: EnvironmentLock, added: TreeBuilder, blobs: Blobs, downloads: Downloads
) -> EnvironmentLock | None:
    """Put a lock's last part into `added`, and return the lock without it. Return None if it has no such."""
    if lock.origin or not lock.tools or lock.placement != "root":
        return None
    if len(lock.built) == 1:
        for entry in archive_entries(lock.built[0], blobs, "A built part of the environment"):
            if not entry.path.startswith(b"opt/prepared/"):
                return None
            added.lay([entry])
        return lock.model_copy(update={"built": ()})
    if lock.built or not lock.wheels:
        return None
    downloads.fetch([wanted_file(wheel) for wheel in lock.wheels])
    install_wheels(added, lock, downloads)
    files = (path for path, node in added.nodes() if not isinstance(node, dict))
    return lock.model_copy(update={"wheels": ()}) if all(map(_OF_WHEELS.fullmatch, files)) else None


def replaces_nothing(added: TreeBuilder, root: Tree) -> bool:
    """Whether the only paths that some additions share with a root are folders in both."""
    found = ((node, entry_below(root.folder, path)) for path, node in added.nodes())
    return all(not entry or (isinstance(node, dict) and entry.kind is Kind.FOLDER) for node, entry in found)
