"""Opens the package mirrors for a job whose case declares them. Any other case loads none of their code."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.budget import Budget
from ambit_replay.formats.case import CaseContents, CaseDefinition
from ambit_replay.formats.mirrors import MirrorTape
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.entries import Tree


class _Case(Protocol):
    """A sealed case or a draft."""

    @property
    def definition(self) -> CaseDefinition: ...

    @property
    def contents(self) -> CaseContents: ...

    @property
    def blobs(self) -> Blobs: ...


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


@dataclass(frozen=True)
class Mirrors:
    """One job's connection to the mirrors: it must run on `stage`.

    `finish` stops serving and returns the tape. It raises `MachineError` if an upstream failed.
    """

    stage: CaseSetup
    finish: Callable[[], MirrorTape | None] = lambda: None


@contextlib.contextmanager
def open_mirrors(
    case: CaseDefinition,
    stage: CaseSetup,
    budget: Budget,
    source: MirrorSource | None,
    runtime: Runtime,
    stop: threading.Event,
    root: Tree | None = None,
) -> Iterator[Mirrors]:
    """Serve a case's mirrors to jobs that run in `root`, which is by default the case's.

    `stop` is set on an outage, and when the budget is spent. With no `source`, nothing is kept for long.
    """
    if not case.mirrors:
        yield Mirrors(stage)
        return
    from ambit_replay.gateway.mirrors.session import MirrorRequest, open_session

    source = source or MirrorSource(runtime.served_files())
    request = MirrorRequest(
        case, budget, root or stage.root, source.blobs, source.tape, source.air_gapped, source.add
    )
    with open_session(runtime.indexes(), request, stop) as session:
        yield Mirrors(replace(stage, adapt=session.adapt), session.finish)


def with_mirror_settings(stage: CaseSetup, case: CaseDefinition) -> CaseSetup:
    """Give the machines of a case with mirrors their settings files and their ports."""
    if not (case.mirrors and stage.is_machine):
        return stage
    from ambit_replay.gateway.mirrors.apt_sources import AptSystem
    from ambit_replay.gateway.mirrors.clients import ports_of, root_settings

    ports = ports_of(case.mirrors, AptSystem.of_root(stage.root.folder))
    return replace(stage, additions=[*stage.additions, *root_settings(case.mirrors)], ports=ports)


def require_cutoff_holds(case: _Case, runtime: Runtime) -> None:
    """Raise `InputError` if a Core case has a mirror that this machine cannot hold to its cutoff."""
    if case.definition.mirrors and case.definition.case_class == "core":
        from ambit_replay.gateway.mirrors.apt_sources import AptSystem
        from ambit_replay.gateway.mirrors.indexes import unfiltered_mirrors

        root = runtime.environments.provide(case.contents.environment, case.blobs)
        try:
            unfiltered_mirrors(case.definition, AptSystem.of_root(root.folder))
        except MachineError as error:
            raise InputError(f"{case.contents.name}: {error.message}", error.remedy) from None
