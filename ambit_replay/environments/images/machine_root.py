"""What a machine case keeps of an image that a workspace case drops: owners, modes, home and settings."""

from collections.abc import Iterator, Mapping

from ambit_replay.environments.images.flatten import Imported
from ambit_replay.environments.rootfs.tree_builder import File, Link, TreeBuilder
from ambit_replay.sandbox.base import MOUNT_POINTS
from ambit_replay.sandbox.image_permissions import PERMISSIONS_FILE, Permissions, format_permissions
from ambit_replay.store.trees.entries import PLAIN_MODES, Kind

_ROOT_HOME = "/root"
_SHARED_FOLDER = Permissions(0o1777)


def keep_for_machine(builder: TreeBuilder, imported: Imported) -> dict[str, str]:
    """Add to an image what a container of it would start with, and return that container's variables."""
    for volume in imported.volumes:
        builder.make_folder(volume.encode())
    mounted = {folder[1:].encode() for folder in MOUNT_POINTS}
    permissions = {path: each for path, each in imported.permissions.items() if path not in mounted}
    permissions[b"tmp"] = _SHARED_FOLDER
    builder.make_folder(b"tmp")
    builder.write(PERMISSIONS_FILE, format_permissions(_unusual(builder, permissions)))
    return {"HOME": _home_of(builder, imported.user), **imported.variables}


def _unusual(
    builder: TreeBuilder, permissions: Mapping[bytes, Permissions]
) -> Iterator[tuple[bytes, Permissions]]:
    """Yield the owner and mode of each file and folder that a tree would give another."""
    for path, node in builder.nodes():
        if path in permissions and not isinstance(node, Link):
            kind = (
                Kind.FOLDER if isinstance(node, dict) else Kind.EXECUTABLE if node.executable else Kind.FILE
            )
            if permissions[path] != Permissions(PLAIN_MODES[kind]):
                yield path, permissions[path]


def _home_of(builder: TreeBuilder, user: str) -> str:
    """Return the home of an image's user, which is a name or a number, with or without a group."""
    accounts, wanted = builder.get(b"etc/passwd"), user.partition(":")[0] or "0"
    for line in builder.read(accounts).splitlines() if isinstance(accounts, File) else ():
        fields = line.decode(errors="replace").split(":")
        if len(fields) > 5 and wanted in (fields[0], fields[2]) and fields[5].startswith("/"):
            return fields[5]
    return _ROOT_HOME
