"""What running a job takes: environments, sandboxes, temporary folders and a way to stop."""

import contextlib
import copy
import dataclasses
import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ambit_replay.environments.manager import Environments
from ambit_replay.environments.sandbox_tools import Tools
from ambit_replay.options import Options
from ambit_replay.sandbox.base import MachineSandbox, Sandbox, Toolbox
from ambit_replay.sandbox.select import SandboxKind, open_machine_sandbox, open_sandbox
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.home import Home
from ambit_replay.store.trees.unpacked import UnpackedTrees

if TYPE_CHECKING:
    from ambit_replay.gateway.mirrors.indexes import Indexes

DEFAULT_PLATFORM = "linux/amd64"
_log = logging.getLogger(__name__)
_Backend = TypeVar("_Backend", Sandbox, MachineSandbox)


class JobInterrupted(BaseException):
    """Unwinds a worker thread once the command has been interrupted."""


class Runtime:
    """One command's environments and sandboxes, each opened on first use. Threads may share it.

    It holds no private key and no passphrase, so code that is given only a runtime cannot open an oracle.
    """

    def __init__(self, options: Options, home: Home) -> None:
        self.options = dataclasses.replace(options, passphrase=None)
        self.home = home
        self.jobs = options.jobs or _processors()
        self.environments = Environments(options.cache_folder(), offline=options.offline, say=self.say)
        self.tools = Tools(self.environments)
        # Bases and inputs can be secret, so they are unpacked in the home and not in the cache.
        self.trees = UnpackedTrees(home.path / "store" / "trees")
        # Set once the command is interrupted.
        self.stop = threading.Event()
        self._lock = threading.Lock()
        self._resources = contextlib.ExitStack()
        self._sandboxes: dict[str, Sandbox] = {}
        self._machine_sandboxes: dict[str, MachineSandbox] = {}
        self._indexes: Indexes | None = None
        self._served_files: Blobs | None = None
        self._job_stops: set[threading.Event] = set()
        self._parts: set[Runtime] = set()

    def say(self, notice: str) -> None:
        """Tell the user something while the command runs."""
        self.options.say(notice)

    def sandbox(self, platform: str = DEFAULT_PLATFORM) -> Sandbox:
        """Return the sandbox for a platform."""
        return self._opened(self._sandboxes, open_sandbox, platform)

    def machine_sandbox(self, platform: str = DEFAULT_PLATFORM) -> MachineSandbox:
        """Return the sandbox that opens machines for a platform. Under `auto` it may be another back end."""
        return self._opened(self._machine_sandboxes, open_machine_sandbox, platform)

    def _opened(
        self,
        opened: dict[str, _Backend],
        open_one: Callable[[SandboxKind, Toolbox, Path, str], _Backend],
        platform: str,
    ) -> _Backend:
        with self._lock:
            if platform not in opened:
                scratch = self.home.create() / "sandboxes"
                scratch.mkdir(mode=0o700, exist_ok=True)
                sandbox = open_one(self.options.sandbox, self.tools, scratch, platform)
                self._resources.callback(sandbox.close)
                _log.info("Using the %s sandbox for %s", sandbox.record.name, platform)
                opened[platform] = sandbox
            return opened[platform]

    def indexes(self) -> "Indexes":
        """Return the package indexes behind the mirrors."""
        from ambit_replay.gateway.mirrors.indexes import Indexes

        with self._lock:
            if self._indexes is None:
                self._indexes = Indexes(self.environments.cache, offline=self.options.offline)
                self._resources.callback(self._indexes.close)
            return self._indexes

    def served_files(self) -> Blobs:
        """Return the private, temporary store for what the mirrors serve to oracles and shells."""
        with self._lock:
            self._served_files = self._served_files or Blobs(self.home.new_folder())
            return self._served_files

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[threading.Event]:
        """Give one job an event that stops it.

        Raises `JobInterrupted` if the command is interrupted, since that says nothing about the candidate.
        """
        stop = threading.Event()
        self._job_stops.add(stop)
        try:
            if self.stop.is_set():
                raise JobInterrupted
            yield stop
        finally:
            self._job_stops.discard(stop)
            if self.stop.is_set():
                raise JobInterrupted

    @contextlib.contextmanager
    def part(self) -> Iterator["Runtime"]:
        """Give a runtime for one of several pieces of work, which may fail without ending the others.

        It runs one job at a time, logs its notices, and loses its temporary folders and its unpacked
        trees at the end of the block.
        """
        part = copy.copy(self)
        part.options = dataclasses.replace(self.options, on_notice=lambda notice: _log.info("%s", notice))
        part.home, part.jobs, part.stop = Home(self.home.path), 1, threading.Event()
        part._job_stops, part._parts, part._served_files = set(), set(), None
        self._parts.add(part)
        try:
            if self.stop.is_set():
                raise JobInterrupted
            part.trees = UnpackedTrees(part.home.new_folder())
            yield part
        finally:
            self._parts.discard(part)
            part.home.close()

    def interrupt(self) -> None:
        """End every job, and start no more."""
        self.stop.set()
        for stop in list(self._job_stops):
            stop.set()
        for part in list(self._parts):
            part.interrupt()

    def close(self) -> None:
        """End every job and every sandbox."""
        self.interrupt()
        self._resources.close()


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
