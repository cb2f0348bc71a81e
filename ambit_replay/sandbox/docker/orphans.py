"""Removes what jobs and killed commands left on an engine, and nothing of a command that is alive.

A volume container ends when its connection does, so a running one shows that its command is alive, on any
machine. On this machine each command also holds a lock, which shows its death without any delay.
"""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.docker.engine import OWNER_LABEL, ROLE_LABEL, Engine, Settings, engine_call

VOLUMES_ROLE = "keeper"
# How long a volume container may be between its creation and its start.
_STARTING_SECONDS = 600

# Past this, jobs clear up for themselves, so that what they left cannot pile up.
_AT_ONCE = 4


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
    if container["Labels"].get(ROLE_LABEL) != VOLUMES_ROLE:
        return False
    if container["State"] in ("running", "paused"):
        return True
    age = datetime.fromisoformat(engine.info["SystemTime"]).timestamp() - container["Created"]
    return container["State"] not in ("exited", "dead", "removing") and age < _STARTING_SECONDS


class Sweeper:
    """Removes what a finished job left, in the background, while the next job starts."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_AT_ONCE, "sweeper")
        self._room = threading.Semaphore(_AT_ONCE)

    @contextlib.contextmanager
    def leftovers(self) -> Iterator[contextlib.ExitStack]:
        """A stack that unwinds in the background, or at once if the block fails: a job may then be alive."""
        with contextlib.ExitStack() as stack:
            yield stack
            if not self._room.acquire(blocking=False):
                return
            later = stack.pop_all()
        try:
            self._pool.submit(self._sweep, later)
        except RuntimeError:
            # The sandbox has closed meanwhile.
            self._sweep(later)

    def close(self) -> None:
        self._pool.shutdown()

    def _sweep(self, stack: contextlib.ExitStack) -> None:
        try:
            # Closing the sandbox removes whatever this could not.
            with contextlib.suppress(MachineError):
                stack.close()
        finally:
            self._room.release()
