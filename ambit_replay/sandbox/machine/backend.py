"""What both back ends do to open machines."""

import abc
import contextlib
import tempfile
import weakref
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.formats.sandbox import Limit, SandboxRecord
from ambit_replay.sandbox.base import Job, Limits, Machine, MachineSpec
from ambit_replay.sandbox.ceilings import DISK_ENFORCEMENT, LOOK_SECONDS
from ambit_replay.sandbox.loader import FILE_MODULES
from ambit_replay.sandbox.machine.client import Answer, Connection, SupervisedMachine
from ambit_replay.store.trees.archives import EMPTY_TREE
from ambit_replay.store.trees.entries import Tree

_LAUNCHER, _SUPERVISOR = "sandbox.bubblewrap.launcher", "sandbox.machine.supervisor"
_OF_LAUNCHER = "kernel paths messages seccomp inherited processes memory supervisor stage"
_OF_SUPERVISOR = "messages calls children ids storage files init renames network streams job main"
# The supervisor's modules, each after those that it imports.
MODULES = (
    *(*FILE_MODULES, "sandbox.ceilings", "sandbox.processors"),
    *(_LAUNCHER, *(f"{_LAUNCHER}.{name}" for name in _OF_LAUNCHER.split())),
    *(_SUPERVISOR, *(f"{_SUPERVISOR}.{name}" for name in _OF_SUPERVISOR.split())),
)
_ENFORCEMENT: dict[Limit, str] = {
    "seconds": "at the deadline the command is killed, and its descendants are hung up on",
    "memory": "not capped: sampled; the largest process is killed when all are over",
    "processes": (
        f"capped by RLIMIT_NPROC; threads included, sampled every {LOOK_SECONDS * 1000:.0f} ms to 1 s, "
        "and killed when over"
    ),
    "output": "counted as it is read; cut when over, or killed under on_limit = fail",
    "disk": f"a tmpfs takes every write, {DISK_ENFORCEMENT}",
}
_TRIAL_LIMITS = Limits(seconds=60, memory=2**30, processes=8, output=4096, disk=2**20)


class Machines(abc.ABC):
    """A `MachineSandbox`, but for how a supervisor is started and finds trees."""

    def __init__(self, record: SandboxRecord) -> None:
        self.record = record.model_copy(update={"enforcement": _ENFORCEMENT})
        self._machines: weakref.WeakSet[Machine] = weakref.WeakSet()

    @abc.abstractmethod
    def connect(self, answer: Answer) -> Connection:
        """Start a supervisor. `answer` takes the channels that it opens."""

    @abc.abstractmethod
    def locate(self, tree: Tree) -> str:
        """Return the path at which a supervisor finds a tree."""

    def open(self, spec: MachineSpec) -> Machine:
        machine = SupervisedMachine(spec, self.record, self.connect, self.locate)
        self._machines.add(machine)
        return machine

    def close(self) -> None:
        for machine in list(self._machines):
            machine.close()

    def try_one(self, remedy: str) -> None:
        """Take every step of a real job, up to finding that an empty root has no such command."""
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            root = Tree(EMPTY_TREE, Path(folder))
            try:
                with contextlib.closing(self.open(MachineSpec(root))) as machine:
                    machine.run(Job(root, ["/absent"], _TRIAL_LIMITS))
            except MachineError as error:
                raise MachineError(error.message, remedy) from None
            on_failure.pop_all()
