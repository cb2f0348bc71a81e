"""Roots as images. They hold nothing secret, so they stay on the engine for later commands."""

import contextlib
from pathlib import Path

from docker.errors import APIError, NotFound
from filelock import FileLock

from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import to_hex
from ambit_replay.sandbox.docker.engine import ROLE_LABEL, Engine, engine_call
from ambit_replay.store.trees.entries import Tree, walk
from ambit_replay.store.trees.tar import tar_chunks

REPOSITORY = "ambit-replay-root"
_SETTINGS_THAT_ACT = ("Cmd", "Entrypoint", "Env", "Healthcheck", "Volumes")


class Images:
    """Imports root file systems into the engine as images."""

    def __init__(self, engine: Engine, locks: Path) -> None:
        self._engine = engine
        self._locks = locks
        self._ids: dict[str, str] = {}

    def provide(self, root: Tree, platform: str | None = None) -> str:
        """The id of an image that is exactly `root`. Containers are made from the id, which cannot move."""
        if root.digest not in self._ids:
            with FileLock(self._locks / f"{to_hex(root.digest)}.image"), engine_call("import an image"):
                self._ids[root.digest] = self._find(root) or self._import(root, platform)
        return self._ids[root.digest]

    def remove(self, root_digest: str) -> None:
        """Remove a root's image, if no container uses it.

        The engine refuses to remove an image that a container uses, and that is no failure.
        """
        with engine_call("remove an image"), contextlib.suppress(APIError):
            self._engine.api.remove_image(f"{REPOSITORY}:{to_hex(root_digest)}")

    def _find(self, root: Tree) -> str | None:
        """Find the image of a root, if the engine has it.

        An image's one layer is named by the digest of its tar, as the tree is. So a tag is only a hint.
        """
        with contextlib.suppress(NotFound):
            image = self._engine.api.inspect_image(f"{REPOSITORY}:{to_hex(root.digest)}")
            is_plain = not any(map((image.get("Config") or {}).get, _SETTINGS_THAT_ACT))
            if is_plain and image["RootFS"].get("Layers") == [root.digest]:
                return str(image["Id"])
        return None

    def _import(self, root: Tree, platform: str | None) -> str:
        api = self._engine.api
        # The SDK's own method cannot name a platform.
        response = api.post(
            f"{api.base_url}/v{api.api_version}/images/create",
            params={
                "fromSrc": "-",
                "repo": f"{REPOSITORY}:{to_hex(root.digest)}",
                "changes": f"LABEL {ROLE_LABEL}=root",
                "platform": platform,
            },
            data=tar_chunks(walk(root.folder)),
            headers={"Content-Type": "application/x-tar"},
            timeout=None,
        )
        image = self._find(root)
        if image is None:
            raise MachineError(
                f"The Docker engine did not import the root {root.digest}: {response.text.strip()[-500:]}",
                "See that it has free disk space (`docker system df`), and try again.",
            )
        return image
