"""What the runner and the supervisor say about a job."""

from typing import Literal, TypedDict

# The name of the store that a machine's jobs share.
MACHINE_STORE = "machine"
CANNOT_RUN, NOT_FOUND = 126, 127


class Place(TypedDict):
    """A tree of a store, and where a job sees it."""

    store: str
    number: int
    target: str
    writable: bool


class Request(TypedDict):
    """A job. Its first place is its root."""

    places: list[Place]
    # Folders of the root that are mounted on themselves, and whether they are writable. A process can rename
    # or remove a folder that is a mount point only for another job, which would take that job's mount away.
    pinned: dict[str, bool]
    command: list[str]
    variables: dict[str, str]
    working_folder: str
    terminal: bool
    ports: list[int]
    leave_running: bool
    memory: int
    processes: int
    disk: int
    processors: int | None


class Ready(TypedDict):
    """Text from the `/proc` of a job whose command is held back."""

    interfaces: str
    routes: str
    ipv6_routes: str
    mounts: str
    processors: int
    # How many bytes the changes in each store may take.
    room: dict[str, int]
    # Why the job cannot start, through no fault of the machine. There is no text then.
    refusal: str | None


class Ended(TypedDict):
    """How a command ended."""

    exit_code: int
    limit: Literal["memory", "processes", "disk"] | None
