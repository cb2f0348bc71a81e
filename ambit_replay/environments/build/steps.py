"""Running a step of a build in the sandbox, with the network."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ambit_replay.environments.build.credentials import CERTIFICATES, LEND_VARIABLE, operators_credentials
from ambit_replay.environments.request import LockRequest
from ambit_replay.errors import InputError
from ambit_replay.formats.document import Archive, iso
from ambit_replay.sandbox.base import HOME, Job, Limits, Mount, Outcome
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import partial_path, remove_tree
from ambit_replay.store.trees.archives import archive_entries, pack, tree_digest
from ambit_replay.store.trees.changes import normalised
from ambit_replay.store.trees.entries import Entry, Tree, file_entry, order_key, walk, write_entries

BUILD_LIMITS = Limits(seconds=3600, memory=8 * 2**30, processes=2048, output=16 * 2**20, disk=16 * 2**30)
# A Python's own settings name the compiler that built it. An older Python may have an older C++ library.
GCC_VARIABLES = {"CC": "gcc", "CXX": "g++", "LDSHARED": "gcc -shared", "LDFLAGS": "-static-libstdc++"}
_LOG_LINES = 30


class BuildSandbox:
    """Where a build's steps run. What they make stays here until it is known to hold no credential."""

    def __init__(self, request: LockRequest, folder: Path) -> None:
        self.credentials = operators_credentials()
        self._request = request
        self._folder = folder
        self._made = Blobs(folder)
        self._captured: dict[str, Archive] = {}

    def writable(self, target: str, tree: Tree | None = None) -> Mount:
        """A mount whose changes can be had from `changes` after the step."""

        def capture(entries: Iterator[Entry]) -> None:
            self._captured[target] = pack(normalised(entries), self._made)

        return Mount(target, tree, writable=True, capture=capture)

    def changes(self, target: str) -> Iterator[Entry]:
        return archive_entries(self._captured[target], self._made, f"What the build left in {target}")

    def keep(self, entries: Callable[[], Iterator[Entry]], folder: str = "") -> Archive:
        self.credentials.check(entries(), folder)
        return pack(entries(), self._request.blobs)

    def run(
        self,
        step: str,
        command: Sequence[str],
        root: Tree,
        variables: Mapping[str, str],
        mounts: Sequence[Mount],
        inputs: Sequence[Entry] = (),
    ) -> bytes:
        """Run a command that must succeed, and give its output. `inputs` are in /input."""
        certificates = file_entry(Path(CERTIFICATES).name.encode(), self.credentials.certificates)
        passed = [
            file_entry(path, self.credentials.files[path])
            for path in sorted(self.credentials.files, key=order_key)
        ]
        home = [Mount(HOME, self._tree(passed), writable=True)] if passed else []
        job = Job(
            root,
            command,
            BUILD_LIMITS,
            mounts=[Mount("/input", self._tree([certificates, *inputs])), *home, *mounts],
            variables={**variables, **self._as_of_cutoff(), **self.credentials.variables},
            network=True,
        )
        outcome = self._request.sandbox().run(job)
        if outcome.exit_code != 0:
            raise self._failure(step, outcome)
        return outcome.stdout.kept

    def _as_of_cutoff(self) -> dict[str, str]:
        cutoff = self._request.solved_as_of
        names = ("AMBIT_REPLAY_CUTOFF", "UV_EXCLUDE_NEWER", "npm_config_before")
        return dict.fromkeys(names, iso(cutoff)) if cutoff else {}

    def _tree(self, entries: Sequence[Entry]) -> Tree:
        folder = partial_path(self._folder)
        write_entries(entries, folder)
        return Tree(tree_digest(walk(folder)), folder)

    def _failure(self, step: str, outcome: Outcome) -> InputError:
        ending = f"reached the {outcome.limit} limit" if outcome.limit else f"exited with {outcome.exit_code}"
        log = [
            line
            for stream in (outcome.stdout, outcome.stderr)
            for line in self.credentials.redact(stream.kept)
            .decode(errors="replace")
            .splitlines()[-_LOG_LINES:]
        ]
        remedy = "The root is read-only there, and the tools that a build needs go in [environment]."
        if withheld := ",".join(self.credentials.withheld):
            remedy += (
                f" Settings with a password were held back; {LEND_VARIABLE}={withheld} passes them "
                "to the build."
            )
        return InputError("\n".join([f"{step} {ending}.", *log]), remedy)


@contextlib.contextmanager
def open_build_sandbox(request: LockRequest) -> Iterator[BuildSandbox]:
    # Not in the cache, which may be shared: credential files pass through here.
    folder = Path(tempfile.mkdtemp(prefix="ambit-replay-build-"))
    try:
        yield BuildSandbox(request, folder)
    finally:
        remove_tree(folder)
