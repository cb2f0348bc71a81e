"""Opens the package mirrors for a job whose case declares them. Any other case loads none of their code."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from ambit_replay.formats.budget import Budget
from ambit_replay.formats.case import CaseDefinition
from ambit_replay.formats.mirrors import MirrorTape
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import Job
from ambit_replay.sandbox.settings_files import SettingsFiles
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.entries import Tree


@dataclass
class MirrorSource:
    """Where the downloads of some jobs come from, and where they are kept. Threads may share it.

    `tape`, whose files are in `blobs`, answers first. With `air_gapped`, nothing else does. Each job's own
    tape is added to both `tape` and `served`, so that a later job gets the same answers.
    """

    blobs: Blobs
    tape: MirrorTape | None = None
    air_gapped: bool = False
    served: MirrorTape | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def learn(self, tape: MirrorTape | None) -> None:
        """Answer from another tape too, whose files are in `blobs`."""
        with self._lock:
            self.tape = self.tape.joined(tape) if self.tape else tape

    def add(self, served: MirrorTape) -> None:
        self.learn(served)
        with self._lock:
            self.served = served.joined(self.served)


class Mirrors(Protocol):
    """One job's connection to the mirrors."""

    def adapt(self, job: Job) -> Job:
        """Give a job the ports, the variables and the clock, and outside a machine the settings files."""
        ...

    def finish(self) -> MirrorTape | None:
        """Stop serving, and return the tape. Raises `MachineError` if an upstream failed."""
        ...


class _NoMirrors:
    def adapt(self, job: Job) -> Job:
        return job

    def finish(self) -> None:
        return None


@contextlib.contextmanager
def open_mirrors(
    case: CaseDefinition,
    budget: Budget,
    root: Tree,
    source: MirrorSource,
    runtime: Runtime,
    stop: threading.Event,
) -> Iterator[Mirrors]:
    """Serve a case's mirrors to jobs that run in `root`. `stop` is set on an outage, or over the budget."""
    if not case.mirrors:
        yield _NoMirrors()
        return
    from ambit_replay.gateway.mirrors.session import MirrorRequest, open_session

    request = MirrorRequest(case, budget, root, source.blobs, source.tape, source.air_gapped, source.add)
    with open_session(runtime.indexes(), request, stop) as session:
        yield session


def machine_settings(case: CaseDefinition, root: Tree) -> tuple[SettingsFiles, tuple[int, ...]]:
    """Return the files to lay over a machine's root for a case's mirrors, and the ports to hold for them."""
    if not case.mirrors:
        return SettingsFiles({}, root), ()
    from ambit_replay.gateway.mirrors.apt_sources import AptSystem
    from ambit_replay.gateway.mirrors.clients import ports_of, root_settings

    return root_settings(case.mirrors, root), ports_of(case.mirrors, AptSystem.of_root(root.folder))
