"""The sandbox that runs each job in a container, on the engine that `DOCKER_HOST` or the context names.

The root becomes an image named by its digest (`images`). Every other tree is streamed to a helper
container that lives as long as the sandbox (`volumes`). Nothing is mounted from the host's disk, so the
engine may be remote or in a virtual machine. A job's folders are copies there, or overlays if a trial of them
works. A job is one container (`settings`, `container`), whose command waits for the seal `probe`; a job with
ports has a second (`port_forward`). An ended job is removed in the background. Closing removes all but the
images and the large trees that are `kept`, and opening removes what killed commands left (`orphans`).
"""

import contextlib
import dataclasses
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.formats.sandbox import SandboxRecord
from ambit_replay.sandbox.base import HOST_NAME, Job, Limits, Mount, Outcome, Stream, Toolbox
from ambit_replay.sandbox.docker.container import JobContainer, NoShellError
from ambit_replay.sandbox.docker.engine import Engine, Settings
from ambit_replay.sandbox.docker.helper import Helper, helper_settings
from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel
from ambit_replay.sandbox.docker.images import Images
from ambit_replay.sandbox.docker.orphans import Sweeper, owner_lock, remove_orphans, remove_own
from ambit_replay.sandbox.docker.port_forward import PortForwarder
from ambit_replay.sandbox.docker.probe import refusal
from ambit_replay.sandbox.docker.seccomp import MACHINE_PROFILE, PROFILE
from ambit_replay.sandbox.docker.settings import (
    Binding,
    allow_machine,
    confine_to_processors,
    enforcement,
    job_settings,
)
from ambit_replay.sandbox.docker.volumes.container import VolumeContainer, is_worth_keeping
from ambit_replay.sandbox.docker.volumes.disk_limit import DiskMeter
from ambit_replay.sandbox.docker.volumes.job_folders import JobFolders
from ambit_replay.sandbox.docker.volumes.kept import forget_kept, remove_forgotten
from ambit_replay.sandbox.overlay import is_large
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import Entry, Kind, Tree, file_entry, walk, write_entries

# How long closing waits for running jobs to stop and be captured, before it removes them regardless.
_CLOSING_SECONDS = 30

_LIMITS = Limits(seconds=120, memory=2**28, processes=16, output=2**16, disk=2**20)
_BASE = (b"gone", b"hidden/file", b"remade/file")
_LAID = (Entry(b"hidden", Kind.DELETED), Entry(b"hidden", Kind.FOLDER), Entry(b"gone", Kind.DELETED))
# The kernel must honour the volume container's marks, and leave marks that it can read.
_PROGRAM = """
import posix
assert sorted(posix.listdir()) == ["hidden", "remade"] and not posix.listdir("hidden")
posix.unlink("remade/file"), posix.rmdir("remade"), posix.mkdir("remade")
"""


class DockerSandbox:
    """Runs each job in a Docker or Podman container."""

    def __init__(self, toolbox: Toolbox, scratch: Path, platform: str = "linux/amd64") -> None:
        self._toolbox = toolbox
        self._platform = platform
        self._engine = Engine(owner=secrets.token_hex(12))
        locks = scratch / "docker"
        try:
            locks.mkdir(mode=0o700, parents=True, exist_ok=True)
            remove_orphans(self._engine, locks)
            if self._engine.is_local:
                remove_forgotten(self._engine)
            self._lock = owner_lock(locks, self._engine.owner)
            self._lock.acquire()
        except OSError as error:
            raise MachineError(
                f"{locks} cannot be written: {error.strerror}.", "Free some space, or fix its permissions."
            ) from None
        self._images = Images(self._engine, locks)
        self._locks = locks
        self._volume_container: VolumeContainer | None = None
        # A running container cannot be given another volume, so the first tree to be kept starts this one.
        self._keeping_container: VolumeContainer | None = None
        self._starting_volume_container = threading.Lock()
        self._has_overlays: bool | None = None
        self._has_ordered_copies: bool | None = None
        self._trying_overlays = threading.Lock()
        self._sweeper = Sweeper()
        self._closed = False
        self._running: set[int] = set()
        self._running_changed = threading.Condition()

    @property
    def record(self) -> SandboxRecord:
        version = self._engine.version
        return SandboxRecord(
            name="docker",
            version=("Podman " if self._engine.is_podman else "") + version["Version"],
            emulated=self._platform.split("/")[1] != version["Arch"],
            enforcement=enforcement(self._engine),
        )

    def remove_images(self, root_digests: Iterable[str]) -> None:
        for digest in root_digests:
            self._images.remove(digest)

    def remove_kept_trees(self) -> None:
        forget_kept(self._locks)
        if self._engine.is_local:
            remove_forgotten(self._engine)

    def run(self, job: Job) -> Outcome:
        with self._admitted(), self._sweeper.leftovers() as leftovers:
            return self._run(job, self._suits_overlay, self._can_order_copies, leftovers)

    def start_supervisor(self, modules: Sequence[str], answer: Callable[[bytes, Channel], None]) -> Helper:
        """Start the container that builds one machine. It finds trees at the paths that `locate` gives."""
        with self._admitted():
            volumes = self._volume_container_that(keeps=True)
            settings = helper_settings(self._helper_image(), [HOST_NAME], user="0:0")
            trees = [Binding(volumes.engine_path(each), each) for each in volumes.with_trees]
            allow_machine(
                settings, trees, self._seccomp(volumes, MACHINE_PROFILE), is_podman=self._engine.is_podman
            )
            return Helper(self._engine, "machine", settings, modules, answer)

    def locate(self, tree: Tree) -> str:
        """Send a tree to the engine, and return the path at which a machine's supervisor finds it."""
        return self._volume_container_that(keeps=True).store_tree(tree)

    def close(self) -> None:
        with self._running_changed:
            if self._closed:
                return
            self._closed = True
            # A signal handler may be closing from within a job's own thread.
            this_thread = {threading.get_ident()}
            self._running_changed.wait_for(lambda: self._running <= this_thread, _CLOSING_SECONDS)
        self._sweeper.close()
        # If the engine has gone, the next sandbox to reach it removes what is left.
        with contextlib.suppress(MachineError):
            for container in filter(None, (self._volume_container, self._keeping_container)):
                container.close()
            remove_own(self._engine)
        self._engine.api.close()
        Path(self._lock.lock_file).unlink(missing_ok=True)
        self._lock.release()

    def _run(
        self,
        job: Job,
        suits_overlay: Callable[[Tree], bool],
        can_order_copies: Callable[[], bool],
        leftovers: contextlib.ExitStack,
    ) -> Outcome:
        image = self._images.provide(job.root, self._platform)
        volume_container = self._volume_container_that(
            keeps=any(is_worth_keeping(each.tree) for each in job.mounts)
        )
        if job.processors and job.processors > len(volume_container.processors):
            # An affinity cannot name processors that are not there, but `nproc` and OpenMP believe this.
            job = dataclasses.replace(
                job, variables={"OMP_NUM_THREADS": str(job.processors), **job.variables}
            )
        folders = JobFolders(self._engine, volume_container, job)
        leftovers.callback(folders.discard)
        given = folders.prepare(suits_overlay, can_order_copies)
        disk = DiskMeter(self._engine, self._helper_image, folders, given, job.limits.disk)
        if (exit_code := refusal(job)) is not None:
            outcome = Outcome("exited", exit_code, None, 0, Stream(), Stream(), None)
        else:
            with self._relay(job) as relay, contextlib.ExitStack() as before_relay:
                settings = job_settings(
                    job, image, folders.bindings, relay, self._seccomp(volume_container, PROFILE)
                )
                if self._engine.info.get("CPUSet"):
                    confine_to_processors(settings, folders.processors, volume_container.processors)
                # Podman cannot remove a relay while a container that joined it is left.
                removal = before_relay if relay else leftovers
                outcome = self._run_container(job, settings, folders, disk, removal)
        collected = folders.capture(disk.ceiling)
        if collected["over"] and outcome.ending != "stopped":
            outcome = dataclasses.replace(outcome, ending="limit", exit_code=None, limit="disk")
        return dataclasses.replace(outcome, files_lost=collected["lost"], processors=folders.processors)

    def _run_container(
        self,
        job: Job,
        settings: Settings,
        folders: JobFolders,
        disk: DiskMeter,
        removal: contextlib.ExitStack,
    ) -> Outcome:
        def is_stopped() -> bool:
            return self._closed or (job.stop is not None and job.stop.is_set())

        container = JobContainer(self._engine, job, settings, gated=True)
        removal.callback(container.remove)
        with contextlib.suppress(NoShellError):
            return container.run(is_stopped, disk)
        container.remove()
        folders.allow_remount()
        container = JobContainer(self._engine, job, settings, gated=False)
        removal.callback(container.remove)
        return container.run(is_stopped, disk)

    def _suits_overlay(self, tree: Tree) -> bool:
        if not is_large(tree):
            return False
        with self._trying_overlays:
            if self._has_overlays is None:
                self._has_overlays = overlays_work(partial(self._try, overlaid=True), self._toolbox.python())
            return self._has_overlays

    def _can_order_copies(self) -> bool:
        with self._trying_overlays:
            if self._has_ordered_copies is None:
                self._has_ordered_copies = ordered_copies_work(self._try, self._toolbox.python())
            return self._has_ordered_copies

    def _try(self, job: Job, *, overlaid: bool = False) -> Outcome:
        # Clearing up is part of the trial.
        with contextlib.ExitStack() as leftovers:
            return self._run(job, lambda _: overlaid, lambda: True, leftovers)

    @contextlib.contextmanager
    def _admitted(self) -> Iterator[None]:
        with self._running_changed:
            if self._closed:
                raise MachineError("The Docker sandbox is closed.")
            self._running.add(threading.get_ident())
        try:
            yield
        finally:
            with self._running_changed:
                self._running.discard(threading.get_ident())
                self._running_changed.notify_all()

    @contextlib.contextmanager
    def _relay(self, job: Job) -> Iterator[str | None]:
        if not job.ports:
            yield None
            return
        with contextlib.closing(PortForwarder(self._engine, self._helper_image(), job.ports)) as relay:
            relay.await_listening()
            yield relay.container

    def _seccomp(self, volume_container: VolumeContainer, profile: str) -> str:
        if not self._engine.is_podman:
            return profile
        # Where Docker takes a profile's text, Podman takes its path.
        text = profile.encode()
        folder = volume_container.store(to_hex(digest_of(text)), lambda: [file_entry(b"profile", text)])
        return volume_container.engine_path(f"{folder}/profile")

    def _volume_container_that(self, *, keeps: bool) -> VolumeContainer:
        if not ((keeps or self._keeping_container) and self._engine.is_local):
            return self._live_volume_container()
        with self._starting_volume_container:
            if self._keeping_container is None or not self._keeping_container.alive:
                self._keeping_container = VolumeContainer(self._engine, self._helper_image(), self._locks)
            return self._keeping_container

    def _live_volume_container(self) -> VolumeContainer:
        with self._starting_volume_container:
            if self._volume_container is None or not self._volume_container.alive:
                self._volume_container = VolumeContainer(self._engine, self._helper_image())
            return self._volume_container

    def _helper_image(self) -> str:
        return self._images.provide(self._toolbox.python(), self._platform)


def overlays_work(run_overlaid: Callable[[Job], Outcome], python: Tree) -> bool:
    """Test whether overlays work, which depends on the engine's kernel, file system and privileges."""
    deleted: list[bytes] = []

    def capture(entries: Iterator[Entry]) -> None:
        deleted.extend(entry.path for entry in entries if entry.kind is Kind.DELETED)

    mount = Mount("/workspace", None, True, lambda: _LAID, capture)
    return _succeeds(run_overlaid, python, _PROGRAM, mount) and tuple(deleted) == _BASE


def ordered_copies_work(run: Callable[[Job], Outcome], python: Tree) -> bool:
    """Whether a folder of an overlay can be renamed, which a rootless engine does not allow."""
    mount = Mount("/workspace", writable=True, ordered=True)
    return _succeeds(run, python, "import posix; posix.rename('remade', 'renamed')", mount)


def _succeeds(run: Callable[[Job], Outcome], python: Tree, program: str, mount: Mount) -> bool:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_entries((file_entry(path, b"") for path in _BASE), folder)
        mounts = [dataclasses.replace(mount, tree=Tree(tree_digest(walk(folder)), folder))]
        try:
            return run(Job(python, ["/opt/env/bin/python", "-ISc", program], _LIMITS, mounts)).exit_code == 0
        except MachineError:
            return False
