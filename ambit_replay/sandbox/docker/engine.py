"""The connection to an engine, and containers made and removed through it."""

import contextlib
import os
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any

import docker
import requests
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, NotFound
from docker.utils import version_lt

from ambit_replay.errors import MachineError

OWNER_LABEL = "ambit-replay.owner"
ROLE_LABEL = "ambit-replay.role"
ENGINE_ERRORS = (DockerException, requests.RequestException)
_CALL_SECONDS = 120
_CONFLICT = 409
# Counting a container's processes needs the first. A version after the second may change what a field means.
_OLDEST_API, _NEWEST_API = "1.41", "1.52"

Settings = dict[str, Any]


class Engine:
    """The engine that `DOCKER_HOST` or the current Docker context names. Threads may share it."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.api, self.version = connect()
        with engine_call("describe itself"):
            self.info: Settings = self.api.info()
        if self.info.get("OSType") != "linux":
            raise MachineError(
                "The Docker engine does not run Linux containers.", "Switch it to Linux containers."
            )

    @property
    def is_podman(self) -> bool:
        return any("Podman" in part["Name"] for part in self.version.get("Components") or ())

    @property
    def is_local(self) -> bool:
        """Whether it is reached by a Unix socket, and not over a network."""
        return bool(self.api.base_url == "http+docker://localhost")

    def labels(self, role: str) -> dict[str, str]:
        return {OWNER_LABEL: self.owner, ROLE_LABEL: role}

    def create(self, role: str, settings: Settings) -> str:
        settings = for_podman(settings) if self.is_podman else settings
        with engine_call("create a container"):
            return str(self.api.create_container_from_config(settings | {"Labels": self.labels(role)})["Id"])

    def inspect(self, container: str) -> Settings:
        with engine_call("describe a container"):
            return dict(self.api.inspect_container(container))

    def kill(self, container: str) -> None:
        # Engines differ in how they refuse a container that has just ended. The caller waits for its end.
        with engine_call("kill a container"), contextlib.suppress(APIError):
            self.api.kill(container)

    def remove(self, container: str) -> None:
        """Remove a container and wait until it is gone, even if something else was already removing it."""
        with engine_call("remove a container"), contextlib.suppress(NotFound):
            _insist(lambda: self.api.remove_container(container, v=True, force=True), _CALL_SECONDS)

    def create_volume(self, role: str, options: dict[str, str]) -> str:
        name = f"ambit-replay-{role}-{secrets.token_hex(8)}"
        with engine_call("create a volume"):
            self.api.create_volume(name, "local", options, self.labels(role))
        return name

    def remove_volume(self, name: str) -> None:
        # The engine refuses one that is in use, which it still is just after its container has gone.
        with engine_call("remove a volume"), contextlib.suppress(APIError):
            _insist(lambda: self.api.remove_volume(name), seconds=2)


def connect(timeout: int = _CALL_SECONDS) -> tuple[Any, Settings]:
    """Connect to the user's engine. Returns the SDK's low-level client, and the engine's version details."""
    try:
        with _client(MINIMUM_DOCKER_API_VERSION, _CALL_SECONDS) as unversioned:
            version: Settings = unversioned.version(api_version=False)
        return _client(_agreed_version(version), timeout), version
    except (*ENGINE_ERRORS, OSError, ImportError, KeyError, ValueError) as error:
        raise _unreachable(error) from None


def _agreed_version(version: Settings) -> str:
    """Choose the newest API version that both we and the engine know."""
    newest: str = version["ApiVersion"]
    if version_lt(newest, _OLDEST_API):
        raise MachineError(
            f"The Docker engine is too old: its API is version {newest}, and {_OLDEST_API} is needed.",
            "Use Docker 20.10 or Podman 4.3, or a later one.",
        )
    wanted = newest if version_lt(newest, _NEWEST_API) else _NEWEST_API
    oldest: str = version.get("MinAPIVersion") or wanted
    return oldest if version_lt(wanted, oldest) else wanted


def _client(api_version: str, timeout: int) -> Any:
    api = docker.from_env(version=api_version, timeout=timeout).api
    # Or a proxy or REQUESTS_CA_BUNDLE, meant for the web, would displace the engine's address or certificate.
    api.trust_env = False
    return api


def _insist(call: Callable[[], object], seconds: float) -> None:
    """Repeat a call for as long as the engine says that it conflicts with other work."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            call()
            return
        except APIError as error:
            if error.status_code != _CONFLICT or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


@contextlib.contextmanager
def engine_call(purpose: str) -> Iterator[None]:
    """Turn an error from the engine into a `MachineError` that names `purpose`."""
    try:
        yield
    except ENGINE_ERRORS as error:
        cause = error.explanation if isinstance(error, APIError) else error
        raise MachineError(
            f"The Docker engine failed to {purpose}: {cause}",
            "See that it is running and has free disk space (`docker info`, `docker system df`).",
        ) from None


def _unreachable(error: Exception) -> MachineError:
    address = os.environ.get("DOCKER_HOST")
    engine = f"The Docker engine at {address}" if address else "The Docker engine"
    text = str(error)
    if "PermissionError" in text:
        return MachineError(
            f"{engine} is forbidden to this user.",
            "Join the `docker` group and log in again, or point DOCKER_HOST at a rootless Docker or Podman.",
        )
    if "FileNotFoundError" in text:
        return MachineError(
            f"{engine} is not installed or not running: its socket does not exist.",
            "Install or start Docker, or point DOCKER_HOST at an engine's socket, such as Podman's.",
        )
    if "Connection refused" in text:
        return MachineError(
            f"{engine} is not running: nothing answers there.",
            "Start it (`systemctl start docker`, or Docker Desktop), or point DOCKER_HOST at another.",
        )
    return MachineError(
        f"{engine} cannot be reached: {text}",
        "See that `docker info` works, and check DOCKER_HOST and the current Docker context.",
    )


def for_podman(settings: dict[str, Any]) -> dict[str, Any]:
    """Adapt a container's settings where Podman reads them differently from Docker."""
    host = settings["HostConfig"]
    # Podman gives a read-only root a tmpfs at each of these, unless something else is mounted there. A job
    # could write to them unmetered, and a root's link from /var/tmp would carry that one over /tmp.
    var_tmp = [each | {"Target": "/var/tmp"} for each in host.get("Mounts", ()) if each["Target"] == "/tmp"]
    run = {"/run": "mode=755,notmpcopyup"}
    return settings | {
        # It would add `container`, `TERM` and the variables of its own configuration.
        "UnsetEnvAll": True,
        "Env": [*(["TERM=xterm"] if settings.get("Tty") else []), *settings.get("Env", ())],
        "HostConfig": host
        | {
            "Mounts": [*host.get("Mounts", ()), *var_tmp],
            "Tmpfs": host.get("Tmpfs", {}) | run,
            # It ignores `MaskedPaths`.
            "SecurityOpt": [*host["SecurityOpt"], "mask=" + ":".join(host["MaskedPaths"])],
        },
    }
