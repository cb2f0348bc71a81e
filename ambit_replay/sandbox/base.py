"""What every sandbox promises.

A job gets no network but its own loopback, a read-only root, no capabilities, a named user who is not
root, a fixed host name, time zone, locale and umask, and nothing of the host. `/tmp`, `$HOME` and
`/dev/shm` are writable, empty unless mounted, and thrown away.
Every process is dead before anything is captured.

A job in a `Machine` is root on a writable root, and may leave processes running. It is sealed all the same.
"""

import socket
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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
# In a machine, these replace their namesakes in `FIXED_VARIABLES`.
ROOT_VARIABLES: Mapping[str, str] = {"HOME": "/root", "LOGNAME": "root", "USER": "root"}
# Every machine has these folders. To a job that mounts nothing there, each is read-only.
MACHINE_MOUNT_POINTS = (
    "/.oracle",
    "/.oracle-home",
    "/candidate",
    "/input",
    "/oracle",
    "/output",
    "/verdict",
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
    # Only in a machine: what the command leaves running stays, and the machine's changes are captured.
    leave_running: bool = False
    # Only in a machine: the job shares nothing with it but loopback, and gets a fresh copy of `root`.
    own_root: bool = False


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
    # The command line of each process that a job with `leave_running` left. The job chose this text.
    left_running: tuple[str, ...] = ()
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


@dataclass(frozen=True)
class MachineSpec:
    """What a machine starts as. Changes to it, and to its mounts, keep their owners and all mode bits."""

    root: Tree
    # Every job sees these as they are at the moment, unless it has its own mount at the same target.
    mounts: Sequence[Mount] = ()
    # Laid over the root before any job starts.
    changes: Callable[[], Iterable[Entry]] | None = None
    # Called with all that differs from `root` when a job with `leave_running` ends, as is the `capture`
    # of each of `mounts`. What that job left running is paused meanwhile.
    capture: Callable[[Iterator[Entry]], None] | None = None
    # More top-level folders at which jobs will mount. Other jobs can write in them, but cannot move them.
    mount_points: Collection[str] = ()
    # Every port that a job will have in `Job.ports`. They are held from the start, so no job can take one.
    ports: Collection[int] = ()
    # Small files that count as part of `root`, such as settings, and so are never captured as changes.
    additions: Sequence[Entry] = ()


class Machine(Protocol):
    """A writable root and a loopback network, which jobs share in turn. Closing it kills all and drops all.

    Each job is root, with the capabilities that a Docker container has, less raw sockets and devices. It has
    its own processes, `/dev`, mounts, ports and limits, which no other job can reach. `/tmp` and the home
    are part of the root. `Job.root` counts only with `own_root`, and `Job.network` is refused.
    """

    @property
    def record(self) -> SandboxRecord: ...

    def run(self, job: Job) -> Outcome:
        """Probe the seal, then run the job's command to its end, as `Sandbox.run` does.

        With `leave_running`, the job's other processes stay, under its limits on memory and processes, and
        its ports close. At a stop or the limit on seconds, the command is killed and its descendants are hung
        up on, so daemons and what `nohup` started stay. The limit on processes, output or disk kills all.

        The ports of a job with `leave_running` serve the whole machine, and any other job's only itself.
        Only a mount at a top-level folder is safe from being moved by what other jobs left.
        """
        ...

    def close(self) -> None: ...


class MachineSandbox(Protocol):
    """A back end that opens machines. Threads may share it. Closing it closes them all."""

    @property
    def record(self) -> SandboxRecord: ...

    def open(self, spec: MachineSpec) -> Machine:
        """Start a machine with nothing running. Close it, for example with `contextlib.closing`."""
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
