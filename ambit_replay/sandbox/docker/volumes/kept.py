"""The volume in which an engine on this machine keeps a home's large trees for its later commands.

Others may use the engine, so no secret tree is kept. The volume's label names a mark in the home, and any
command removes a volume whose mark has gone, so it does not outlast the home for long.
"""

import contextlib
import os
import secrets
from pathlib import Path
from urllib.parse import unquote_to_bytes

from docker.errors import APIError

from ambit_replay.sandbox.docker.engine import ROLE_LABEL, Engine, Settings, engine_call

MARK_LABEL = "ambit-replay.kept-for"
# The least recently used go first.
MOST_KEPT = 16
_MARKS = "*.kept"


def kept_mount(engine: Engine, folder: Path, target: str) -> Settings:
    """Return the mount of the volume whose mark is in `folder`, and create both if there is none."""
    mark = min(folder.glob(_MARKS), default=folder / _MARKS.replace("*", secrets.token_hex(12)))
    mark.touch()
    name = f"ambit-replay-kept-{mark.stem}"
    labels = {ROLE_LABEL: "kept", MARK_LABEL: mark.absolute().as_uri()}
    # Podman would drop the labels of a volume that it made for a mount.
    with engine_call("create a volume"), contextlib.suppress(APIError):
        engine.api.create_volume(name, "local", labels=labels)
    options = {"NoCopy": True, "Labels": labels}
    return {"Type": "volume", "Source": name, "Target": target, "VolumeOptions": options}


def forget_kept(folder: Path) -> None:
    """Remove a home's mark, so that its volume is removed."""
    for mark in folder.glob(_MARKS):
        mark.unlink()


def remove_forgotten(engine: Engine) -> None:
    """Remove each volume whose mark has gone, unless it is in use."""
    with engine_call("list volumes"):
        volumes = engine.api.volumes(filters={"label": MARK_LABEL})["Volumes"] or []
    for volume in volumes:
        try:
            os.lstat(unquote_to_bytes(volume["Labels"][MARK_LABEL].removeprefix("file://")))
        except FileNotFoundError:
            engine.remove_volume(volume["Name"])
        except (OSError, ValueError):
            # It may be another user's.
            continue
