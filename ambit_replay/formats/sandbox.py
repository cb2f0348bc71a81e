"""What a run's record says about the sandbox that it ran in. Nothing here may name a host path."""

from typing import Literal

from ambit_replay.formats.document import Document

Limit = Literal["seconds", "memory", "processes", "output", "disk"]


class SandboxRecord(Document):
    """The sandbox that a run used.

    `enforcement` says in a few words how each limit is held, or begins with "not enforced".
    """

    name: Literal["bubblewrap", "docker"]
    version: str
    emulated: bool
    enforcement: dict[Limit, str]


class SealProbe(Document):
    """What was seen of a sandbox just before its command started. A failed probe starts no command."""

    interfaces: tuple[str, ...]
    routes: tuple[str, ...]
    mounts: tuple[str, ...]
    method: str
