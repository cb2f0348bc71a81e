"""Locking environments, and turning locks into roots."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from ambit_replay.environments.build_context import CACHE_TAG
from ambit_replay.environments.request import LockRequest
from ambit_replay.environments.shipped_locks import SHELL_TOOLS_AS_OF
from ambit_replay.errors import InputError, MachineError, VerificationError
from ambit_replay.formats.digests import digest_of, from_hex, to_hex
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, now
from ambit_replay.formats.environment import NEWEST_LAYOUT, EnvironmentLock, Platform
from ambit_replay.sandbox.base import Sandbox
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import file_lock, read_piece, remove_tree, write_atomically
from ambit_replay.store.trees.entries import Tree
from ambit_replay.store.trees.shared_files import SharedFiles
from ambit_replay.store.trees.unpacked import UnpackedTrees

if TYPE_CHECKING:
    from ambit_replay.environments.builder import Builder
    from ambit_replay.environments.conda.solve import CondaSolver


class Environments:
    """The environments of one cache. Threads and commands may share it."""

    def __init__(
        self, cache: Path, *, offline: bool = False, say: Callable[[str], None] = lambda text: None
    ) -> None:
        self.cache = cache
        self.offline = offline
        self.say = say
        self.scratch = cache / "scratch"
        self.trees = UnpackedTrees(cache / "roots", SharedFiles(cache / "files"), lasting=True)
        self._built = Blobs(cache / "built")
        # Answers that may differ tomorrow are shared only for the life of this object.
        self._recent: dict[str, tuple[EnvironmentLock, Blobs]] = {}
        self._compiled: dict[str, Tree] = {}

    @functools.cached_property
    def solver(self) -> "CondaSolver":
        """The solver of conda-forge packages, which reads the channel once for the life of this object."""
        from ambit_replay.environments.conda.solve import CondaSolver

        return CondaSolver(self.cache)

    def lock(self, request: LockRequest) -> EnvironmentLock:
        """Solve or build what is asked, unless that has been done."""
        if request.platform not in get_args(Platform):
            raise InputError(
                f"There are no environments for the platform {request.platform!r}.",
                f"Use {' or '.join(get_args(Platform))}.",
            )
        question = request.digest()
        with self._using_cache():
            if lock := self._recall(question, request):
                return lock
            with self._turn(question):
                if lock := self._recall(question, request):
                    return lock
                lock = self._builder().lock(request)
                self._remember(lock, request)
                return lock

    def is_current(self, lock: EnvironmentLock, request: LockRequest) -> bool:
        """Whether a stored lock still answers the request."""
        if lock.tools is None:
            # Such a lock is older than the rule that gives git to a base with history. It keeps its case id.
            request = dataclasses.replace(request, has_history=False)
        travelling = [*lock.archives(), *([lock.workspace] if lock.workspace else [])]
        return lock.request == request.digest() and all(
            request.blobs.has(archive.blob.digest) for archive in travelling
        )

    def provide(self, lock: EnvironmentLock, blobs: Blobs) -> Tree:
        """The lock's root: from the cache, or else rebuilt and checked against its digest."""
        with self._using_cache():
            if tree := self.trees.find(lock.root):
                return tree
            with self._turn(lock.root):
                return self.trees.find(lock.root) or self._builder().rebuild(lock, blobs)

    def with_bytecode(
        self, lock: EnvironmentLock, blobs: Blobs, sandbox: Callable[[], Sandbox], *, root: Tree | None = None
    ) -> Tree:
        """`provide`'s tree plus the bytecode of its Python packages, compiled once for this cache.

        It does the same and starts sooner. Its digest is this cache's own affair: records name `lock.root`.
        A lock placed beside a case needs that case's `root` to compile in.
        """
        # All that shapes the compiler's job is in the name, or a stranger's lock could plant its own
        # bytecode in a root that it shares with someone's oracle.
        packages = [(each.name, each.version) for each in lock.packages if each.name == "python"]
        inputs = (lock.placement, sorted(lock.variables.items()), packages, root and root.digest)
        name = f"{to_hex(lock.root)}-{to_hex(digest_of(json.dumps(inputs).encode()))}"
        if name not in self._compiled:
            self._compiled[name] = self._compile(self.cache / "compiled" / name, lock, blobs, sandbox, root)
        return self._compiled[name]

    def editable(self, root: Tree) -> Tree:
        """Return a root in which Python notices that a module was edited, as a machine's must."""
        from ambit_replay.environments.rootfs.python import checked_bytecode

        def build() -> Tree:
            return self.trees.extend(root, checked_bytecode(root.folder), replacing=True)

        return self.derived(root, "checked bytecode", build)

    def derived(self, root: Tree, inputs: str, build: Callable[[], Tree]) -> Tree:
        """Return the tree that `build` makes of a root in `trees`, or made earlier from the same inputs."""
        question = digest_of(f"{root.digest} {inputs}".encode())
        note = self.cache / "compiled" / f"{to_hex(root.digest)}-{to_hex(question)}"
        with self._using_cache():
            if tree := self._noted_tree(note):
                return tree
            with self._turn(question):
                tree = self._noted_tree(note) or build()
                write_atomically(note, tree.digest.encode())
                return tree

    def once_for_parts(self, subject: str, lock: EnvironmentLock, work: Callable[[], bytes]) -> bytes:
        """Return what `work` gives, or gave for an earlier lock with the same parts.

        Neighbouring cutoffs are separate requests that mostly have one solution.
        """
        parts = lock.model_dump_json(exclude={"request", "root", "variables", "workspace"}, exclude_none=True)
        question = digest_of(f"{subject} {parts}".encode())
        path = self.cache / "solved" / f"{to_hex(question)}.{subject}"
        with self._turn(question):
            with contextlib.suppress(VerificationError):
                return _read_checked(path)
            answer = work()
            _write_checked(path, answer)
            return answer

    def free_unused(self, needed: Collection[str], stale: float) -> set[str]:
        """Remove the roots that are not needed and the downloads, if last used before `stale`.

        No other command may be using the cache. Returns the roots that were removed.
        """
        notes = list(self.cache.glob("compiled/*"))
        compiled = {
            note.read_text(errors="replace")
            for note in notes
            if from_hex(note.name.partition("-")[0]) in needed
        }
        removed = self.trees.remove_unused({*needed, *compiled}, stale)
        for path in (*self.cache.glob("downloads/*"), *self.cache.glob("repodata/*")):
            if path.lstat().st_mtime < stale:
                remove_tree(path)
        return removed

    def _compile(
        self,
        note: Path,
        lock: EnvironmentLock,
        blobs: Blobs,
        sandbox: Callable[[], Sandbox],
        root: Tree | None,
    ) -> Tree:
        with self._using_cache():
            if tree := self._noted_tree(note):
                return tree
            plain = self.provide(lock, blobs)
            with self._turn(digest_of(b"bytecode " + lock.root.encode())):
                if tree := self._noted_tree(note):
                    return tree
                from ambit_replay.environments.build.bytecode import add_bytecode

                tree = add_bytecode(self, lock, plain, sandbox, root)
                write_atomically(note, tree.digest.encode())
                return tree

    def _noted_tree(self, note: Path) -> Tree | None:
        digest = note.read_bytes().decode(errors="replace") if note.is_file() else ""
        return self.trees.find(digest) if re.fullmatch(r"sha256:[0-9a-f]{64}", digest) else None

    def _builder(self) -> "Builder":
        # All that builds is imported only when the cache falls short.
        from ambit_replay.environments.builder import Builder

        return Builder(self)

    def _solved_path(self, question: str) -> Path:
        # A root's answer includes the tools, so it is kept under their date and layout.
        return self.cache / "solved" / f"{to_hex(question)}-{SHELL_TOOLS_AS_OF:%Y%m%d}-{NEWEST_LAYOUT}.json"

    def _recall(self, question: str, request: LockRequest) -> EnvironmentLock | None:
        try:
            lock, blobs = self._recent.get(question) or (self._read_solved(question), self._built)
            _copy_parts(lock, blobs, request.blobs)
        except VerificationError:
            return None
        return lock if lock.request == question else None

    def _read_solved(self, question: str) -> EnvironmentLock:
        return EnvironmentLock.from_bytes(_read_checked(self._solved_path(question)), "A cached lock")

    def _remember(self, lock: EnvironmentLock, request: LockRequest) -> None:
        spec, cutoff = request.spec, request.solved_as_of
        if spec.brings_root or spec.prepare or (cutoff and cutoff > now()):
            self._recent[lock.request] = (lock, request.blobs)
        else:
            _copy_parts(lock, request.blobs, self._built)
            _write_checked(self._solved_path(lock.request), lock.to_bytes())

    @contextlib.contextmanager
    def _turn(self, digest: str) -> Iterator[None]:
        """Lets one thread of one command do a piece of work, while the others wait for its result."""
        folder = self.cache / "turns"
        folder.mkdir(parents=True, exist_ok=True)
        if not (self.cache / CACHE_TAG).exists():
            # The usual mark of a cache, which keeps it out of backups and of what a recipe may read.
            write_atomically(self.cache / CACHE_TAG, b"Signature: 8a477f597d28d172789f06886806bc55\n")
        with file_lock(folder / to_hex(digest)):
            yield

    @contextlib.contextmanager
    def _using_cache(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MachineError(
                f"An environment could not be made in {self.cache}: {error}.",
                "Check its free space and permissions, or set AMBIT_REPLAY_CACHE to another folder.",
            ) from None


def _write_checked(path: Path, content: bytes) -> None:
    write_atomically(path, b"%s\n%s" % (digest_of(content).encode(), content))


def _read_checked(path: Path) -> bytes:
    checksum, _, content = read_piece(path, "A cached answer", MAX_DOCUMENT_BYTES).partition(b"\n")
    if checksum != digest_of(content).encode():
        raise VerificationError(f"The cached answer {path} is damaged.")
    return content


def _copy_parts(lock: EnvironmentLock, source: Blobs, target: Blobs) -> None:
    for archive in (*lock.archives(), lock.workspace):
        if archive:
            target.copy_from(source, archive.blob, "A built part of the environment")
