"""What every sandbox promises.

A job gets no network but its own loopback, a read-only root, no capabilities, a named user who is not
root, a fixed host name, time zone, locale and umask, and nothing of the host. `/tmp`, `$HOME` and
`/dev/shm` are writable, empty unless mounted, and thrown away.
Every process is dead before anything is captured.
"""

import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from ambit_replay.formats.sandbox import Limit, SandboxRecord, SealProbe
from ambit_replay.store.trees.entries import Entry, Tree

USER_NAME = "sandbox"
USER_ID = 1000
HOST_NAME = "sandbox"
HOME = "/home/sandbox"
FIXED_VARIABLES: Mapping[str, str] = {
    "HOME": HOME,
    "HOSTNAME": HOST_NAME,
    "LANG": "C.UTF-8",
    "LOGNAME": USER_NAME,
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "TZ": "UTC",
    "USER": USER_NAME,
}
# Every root has these as empty folders, since a read-only root cannot be given them later.
MOUNT_POINTS = (
    "/candidate",
    "/dev",
    HOME,
    "/input",
    "/opt/candidate",
    "/opt/prepared",
    "/oracle",
    "/output",
    "/proc",
    "/sys",
    "/tmp",
    "/verdict",
    "/workspace",
)


@dataclass(frozen=True)
class Limits:
    """The limits on one job.

    Sizes are in bytes. `disk` bounds all that is written, and `output` what is kept of each stream.
    """

    seconds: float
    memory: int
    processes: int
    output: int
    disk: int
    # Whether output past the limit ends the job. Otherwise the middle of the stream is cut.
    stop_on_output: bool = False


@dataclass(frozen=True)
class Mount:
    """A tree (None is an empty one) shown at one of `MOUNT_POINTS`. The tree itself is never changed."""

    target: str
    tree: Tree | None = None
    writable: bool = False
    # Laid over the tree before the job starts, as `restore_changes` would.
    changes: Callable[[], Iterable[Entry]] | None = None
    # Called once, when every process is dead, with the changes that `collect_changes` found.
    capture: Callable[[Iterator[Entry]], None] | None = None
    # A sandbox may keep its copy of a tree for other jobs until it is closed. This forbids longer.
    secret: bool = True
    # List the tree's names in the same order on every sandbox and disk, at a cost that follows its size.
    # It applies only to a writable tree with no `changes`.
    ordered: bool = False

    @property
    def needs_order(self) -> bool:
        return self.ordered and self.writable and self.tree is not None and self.changes is None


@dataclass(frozen=True)
class Job:
    """One command. It is looked up on the `PATH` in `variables`, which add to `FIXED_VARIABLES`."""

    root: Tree
    command: Sequence[str]
    limits: Limits
    mounts: Sequence[Mount] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    working_folder: str = "/workspace"
    # Standard input is this file's bytes and then its end. With neither this nor a channel, it is empty.
    stdin: Path | None = None
    # Standard input and output are this socket, as they happen. Its end is the end of input.
    channel: socket.socket | None = None
    # Standard input, output and error are the user's own.
    interactive: bool = False
    # A connection to 127.0.0.1:PORT inside is joined to the Unix socket that listens outside.
    ports: Mapping[int, Path] = field(default_factory=dict)
    # Setting this kills the job at once.
    stop: threading.Event | None = None
    # How many processors the job is told that it has. None is as many as the sandbox has.
    processors: int | None = None
    # `Limits.seconds` and `Outcome.milliseconds` are counted on this clock, which the caller may stop.
    clock: Callable[[], float] = time.monotonic
    # Only for building an environment: the job can reach what the host can, and there is no probe.
    network: bool = False


@dataclass(frozen=True)
class Stream:
    """At most `Limits.output` bytes of a stream, and the true size of all that was written to it."""

    kept: bytes = b""
    size: int = 0

    @property
    def truncated(self) -> bool:
        return self.size > len(self.kept)


@dataclass(frozen=True)
class Outcome:
    """How a job ended, from what the sandbox saw and never from what the job printed."""

    ending: Literal["exited", "limit", "stopped"]
    # 128 + N for death by signal N, 126 or 127 for a command that cannot be run, None unless "exited".
    exit_code: int | None
    limit: Limit | None
    milliseconds: int
    stdout: Stream
    stderr: Stream
    probe: SealProbe | None
    # Whether the job left more files, or longer paths, than can be captured. Nothing was captured then.
    files_lost: bool = False
    processors: int | None = None
    # By `time.monotonic`, and before the job's files were captured, which can take long.
    ended_at: float = field(default_factory=time.monotonic, compare=False)


class Sandbox(Protocol):
    """A back end. Threads may share it. Closing it ends and removes all that it started."""

    @property
    def record(self) -> SandboxRecord: ...

    def run(self, job: Job) -> Outcome:
        """Probe the seal, then run the job to its end.

        Raises `MachineError` if the sandbox itself fails, and before the command starts if the probe
        does. Nothing that the job does can cause that error.
        """
        ...

    def close(self) -> None: ...


class Toolbox(Protocol):
    """Programs that a back end may need, each pinned by this package and fetched on first use."""

    def bubblewrap(self) -> Tree:
        """A root that has `opt/env/bin/bwrap`, which also runs from there on the host."""
        ...

    def python(self) -> Tree:
        """A root that has `python` and `bash` in `/opt/env/bin`."""
        ...
