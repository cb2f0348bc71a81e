"""Removing what killed commands left on an engine, and nothing of a command that is alive.

A keeper ends when its connection does, so a running keeper shows that its command is alive, on whatever
machine. On this machine each command also holds a lock, which tells of its death without any delay.
"""

import contextlib
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.docker.engine import OWNER_LABEL, ROLE_LABEL, Engine, Settings, engine_call

KEEPER_ROLE = "keeper"
# How long a keeper may be between its creation and its start.
_STARTING_SECONDS = 600


def owner_lock(locks: Path, owner: str) -> FileLock:
    """Return the lock that a command holds for as long as it is alive."""
    return FileLock(locks / f"{owner}.owner", thread_local=False)


def remove_orphans(engine: Engine, locks: Path) -> None:
    """Remove the containers and volumes of commands that were killed."""
    volumes, containers = _labelled(engine, OWNER_LABEL)
    alive = {_owner(container) for container in containers if _is_live_volume_container(engine, container)}
    for path in locks.glob("*.owner"):
        try:
            with owner_lock(locks, path.stem).acquire(blocking=False):
                alive.discard(path.stem)
                path.unlink(missing_ok=True)
        except Timeout:
            alive.add(path.stem)
    for container in containers:
        if _owner(container) not in alive:
            # What cannot be removed must not stop every later command.
            with contextlib.suppress(MachineError):
                engine.remove(container["Id"])
    for volume in volumes:
        if _owner(volume) not in alive:
            engine.remove_volume(volume["Name"])


def remove_own(engine: Engine) -> None:
    """Remove this command's containers and volumes."""
    volumes, containers = _labelled(engine, f"{OWNER_LABEL}={engine.owner}")
    for container in containers:
        engine.remove(container["Id"])
    for volume in volumes:
        engine.remove_volume(volume["Name"])


def _labelled(engine: Engine, label: str) -> tuple[list[Settings], list[Settings]]:
    """List the containers and volumes with a label.

    Volumes are listed first, so that none is seen without the container that was made with it.
    """
    with engine_call("list containers and volumes"):
        volumes = engine.api.volumes(filters={"label": label})["Volumes"] or []
        return volumes, engine.api.containers(all=True, filters={"label": label})


def _owner(thing: Settings) -> str:
    return str(thing["Labels"][OWNER_LABEL])


def _is_live_volume_container(engine: Engine, container: Settings) -> bool:
    if container["Labels"].get(ROLE_LABEL) != KEEPER_ROLE:
        return False
    if container["State"] in ("running", "paused"):
        return True
    age = datetime.fromisoformat(engine.info["SystemTime"]).timestamp() - container["Created"]
    return container["State"] not in ("exited", "dead", "removing") and age < _STARTING_SECONDS
