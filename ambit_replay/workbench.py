"""What one command works with: its home, key, environments and sandbox, each opened on first use."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ambit_replay.environments.manager import Environments
from ambit_replay.environments.sandbox_tools import Tools
from ambit_replay.errors import InputError, MachineError
from ambit_replay.options import Options
from ambit_replay.sandbox.base import Sandbox
from ambit_replay.sandbox.select import open_sandbox
from ambit_replay.store.files import SharedFolder, remove_tree
from ambit_replay.store.scratch import scratch_folder
from ambit_replay.store.trees.unpacked import UnpackedTrees
from ambit_replay.trust.identity import Identity, create_identity, find_identity
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.roots import pinning
from ambit_replay.trust.sigstore.keyless import KeylessIdentity, own_accounts
from ambit_replay.trust.verifier import Verifier

if TYPE_CHECKING:
    from ambit_replay.trust.sigstore.client import SigstoreClient

DEFAULT_PLATFORM = "linux/amd64"


class JobInterrupted(BaseException):
    """Unwinds a worker thread once the command has been interrupted."""


class Workbench:
    """Threads may share it. Leaving it ends every sandbox and removes every temporary file."""

    def __init__(self, options: Options | None = None) -> None:
        self.options = options = options or Options()
        if options.jobs is not None and options.jobs < 1:
            raise InputError("The number of jobs must be at least 1.")
        self.home = options.home_folder()
        self.jobs = options.jobs or _processors()
        self.environments = Environments(options.cache_folder(), offline=options.offline, say=self.say)
        self.tools = Tools(self.environments)
        # Bases and inputs can be secret, so they are unpacked in the home and not in the cache.
        self.trees = UnpackedTrees(self.home / "store" / "trees")
        # Set once the command is interrupted.
        self.stop = threading.Event()
        self._lock = threading.RLock()
        self._resources = contextlib.ExitStack()
        self._keys: Identity | None = None
        self._keyless: Identity | None = None
        if options.signs_keylessly():
            self._keyless = KeylessIdentity(self.keys, self.home, self._connect_to_sigstore)
        self._sandboxes: dict[str, Sandbox] = {}
        self._scratch: Path | None = None
        self._temporaries = 0
        self._in_use: list[SharedFolder] = []
        self._job_stops: set[threading.Event] = set()

    def __enter__(self) -> Self:
        self._resources.enter_context(pinning(functools.cache(lambda: self._policy().roots)))
        for folder in (self.home / "store", self.environments.cache):
            if folder.is_dir():
                self._in_use.append(self._resources.enter_context(SharedFolder(folder)))
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.interrupt()
        self._resources.close()
        if isinstance(error, OSError):
            raise MachineError.from_os_error(error) from error

    def say(self, notice: str) -> None:
        if self.options.on_notice:
            self.options.on_notice(notice)

    def exclude_others(self) -> None:
        """Have the home's store and the cache alone, so that things can be removed from them."""
        for folder in self._in_use:
            folder.take_alone()

    def interrupt(self) -> None:
        """End every job, and start no more."""
        self.stop.set()
        for stop in list(self._job_stops):
            stop.set()

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[threading.Event]:
        """A stop for one job. An interrupted job shows nothing of its candidate, so it has no outcome."""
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

    def existing_keys(self) -> Identity | None:
        """The keys in the home or in `AMBIT_REPLAY_KEY`, whether or not they are what signs."""
        with self._lock:
            self._keys = self._keys or find_identity(self.home, self.options.passphrase)
            return self._keys

    def keys(self) -> Identity:
        with self._lock:
            self._keys = self.existing_keys() or create_identity(self.private_home(), self.say)
            return self._keys

    def existing_identity(self) -> Identity | None:
        """It asks for a passphrase or a login only once it must."""
        return self._keyless or self.existing_keys()

    def identity(self) -> Identity:
        """Who signs, ready to do so. Keys are made now if there are none."""
        identity, url = self._keyless or self.keys(), self.options.timestamp_url()
        if url:
            self._require_network("a timestamp")
            identity.timestamp_url = url
        identity.unlock()
        return identity

    def verifier(self, *, unknown_signer: bool = False) -> Verifier:
        return Verifier(self._policy(), unknown_signer=unknown_signer)

    def _policy(self) -> TrustPolicy:
        keys, config = self.existing_keys(), self.options.sigstore_config_file()
        files = [*map(Path, self.options.trust), *([config] if config else ())]
        return TrustPolicy.load(self.home, keys.signer if keys else None, files, own_accounts(self.home))

    def _connect_to_sigstore(self) -> "SigstoreClient":
        self._require_network("keyless signing")
        from ambit_replay.trust.sigstore.client import SigstoreClient

        return SigstoreClient(self.options.sigstore_config_file(), self.say)

    def _require_network(self, purpose: str) -> None:
        if self.options.offline:
            raise InputError(f"--offline forbids the network that {purpose} needs.", "Leave one of them out.")

    def sandbox(self, platform: str = DEFAULT_PLATFORM) -> Sandbox:
        with self._lock:
            if platform not in self._sandboxes:
                scratch = self.private_home() / "sandboxes"
                scratch.mkdir(mode=0o700, exist_ok=True)
                self._scratch_folder()
                sandbox = open_sandbox(self.options.sandbox, self.tools, scratch, platform)
                self._resources.callback(sandbox.close)
                self._sandboxes[platform] = sandbox
            return self._sandboxes[platform]

    def private_home(self) -> Path:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The user may have made the home, with looser modes.
        (self.home / "store").mkdir(mode=0o700, exist_ok=True)
        return self.home

    def new_folder(self) -> Path:
        """An empty private folder that lasts until the command ends."""
        with self._lock:
            self._temporaries += 1
            folder = self._scratch_folder() / str(self._temporaries)
        folder.mkdir()
        return folder

    @contextlib.contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        folder = self.new_folder()
        try:
            yield folder
        finally:
            remove_tree(folder)

    def _scratch_folder(self) -> Path:
        if self._scratch is None:
            self._scratch = self._resources.enter_context(scratch_folder(self.private_home() / "scratch"))
        return self._scratch


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
