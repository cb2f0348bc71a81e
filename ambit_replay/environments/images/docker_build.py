"""Images that the Docker engine holds, or builds from a Containerfile."""

import contextlib
import secrets
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker.errors

from ambit_replay.environments.build_context import BuildContext
from ambit_replay.environments.images.flatten import ImageReader, Imported
from ambit_replay.errors import InputError, MachineError
from ambit_replay.sandbox.docker.engine import connect, engine_call
from ambit_replay.store.trees.tar import tar_chunks

_LOG_LINES = 30
_TIMEOUT_SECONDS = 3600


def export_image(name: str, reader: ImageReader, scratch: Path) -> Imported:
    """Read an image that the engine already holds."""
    with _engine() as engine:
        try:
            identity = engine.inspect_image(name)["Id"]
        except docker.errors.NotFound:
            raise InputError(
                f"The Docker engine has no image {name}.", "`docker images` lists them."
            ) from None
        return reader.from_tar(engine.get_image(identity), scratch)


def build_image(context: BuildContext, platform: str, reader: ImageReader, scratch: Path) -> Imported:
    """Build a Containerfile, read the image, and remove it from the engine."""
    # Removing by a tag of our own cannot take away an image that the user has tagged too.
    tag = f"ambit-replay-build:{secrets.token_hex(8)}"
    with _engine() as engine, tempfile.TemporaryFile(dir=scratch) as tar:
        tar.writelines(tar_chunks(context.entries()))
        tar.seek(0)
        try:
            _build(engine, context.recipe, fileobj=tar, tag=tag, platform=platform)
            return reader.from_tar(engine.get_image(tag), scratch)
        finally:
            with contextlib.suppress(docker.errors.APIError):
                engine.remove_image(tag)


def _build(engine: Any, recipe: Path, **options: object) -> None:
    log: deque[str] = deque(maxlen=_LOG_LINES)
    failure = None
    try:
        for event in engine.build(
            dockerfile=recipe.name,
            custom_context=True,
            forcerm=True,
            decode=True,
            timeout=_TIMEOUT_SECONDS,
            **options,
        ):
            log.extend(filter(None, event.get("stream", "").splitlines()))
            if "errorDetail" in event:
                failure = (event["errorDetail"] or {}).get("message") or "the engine gave no reason"
    except docker.errors.APIError as error:
        if not error.is_client_error():
            raise
        failure = error.explanation
    if failure:
        raise InputError(
            "\n".join([f"{recipe} could not be built: {failure}", *log]),
            "The engine's classic builder is used. For what needs BuildKit, build it yourself and "
            'write image = "docker-daemon:NAME".',
        )


@contextlib.contextmanager
def _engine() -> Iterator[Any]:
    try:
        api, _ = connect(_TIMEOUT_SECONDS)
    except MachineError as error:
        raise MachineError(
            f"Locking this environment needs the Docker engine. {error.message}",
            f"{error.remedy} Once the case is sealed, it runs without Docker.",
        ) from None
    with api, engine_call("build or export an image"):
        yield api
