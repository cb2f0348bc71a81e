"""An image's entry point and health check, as processes of a machine case."""

from collections.abc import Iterator

from ambit_replay.formats.case import Process
from ambit_replay.formats.environment import EnvironmentLock

HEALTH_SECONDS = 300
_STARTED = "/dev/shm/.entrypoint-ran"
_IDLE = ("sh", "-c", f": > {_STARTED}; exec sleep infinity")
# Most entry points end by running their arguments. One that never does has five seconds to itself.
_WAIT = f"n=0; until [ -e {_STARTED} ] || [ $n = 50 ]; do sleep 0.1; n=$((n + 1)); done; rm -f {_STARTED}"


def image_processes(lock: EnvironmentLock) -> Iterator[Process]:
    """Yield the processes that start the lock's image as a container engine would."""
    settings = lock.image_settings
    if settings and settings.entrypoint:
        yield Process(
            name="image-entrypoint", command=(*settings.entrypoint, *_IDLE), ready=("sh", "-c", _WAIT)
        )
    if settings and settings.health_check:
        yield Process(
            name="image-health-check",
            command=("sh", "-c", ":"),
            ready=settings.health_check,
            seconds=HEALTH_SECONDS,
        )
