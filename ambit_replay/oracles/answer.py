"""What a candidate left behind, as an oracle may read it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from ambit_replay.formats.evidence import TREE_NAMES, Evidence, Products
from ambit_replay.sandbox.base import Machine
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.entries import Entry, Kind


@dataclass(frozen=True)
class Answer:
    """The files and output that a candidate left.

    All of it is the candidate's to forge, but for what the gateway recorded and `postures`.
    """

    evidence: Evidence
    products: Products
    blobs: Blobs
    # Declared in the signed plan, before the run.
    postures: Mapping[str, str] = field(default_factory=dict)
    # For a machine case: each call gives its machine, as no oracle has touched it. None if no run made it.
    open_machine: "Callable[[CaseSetup], AbstractContextManager[LeftMachine]] | None" = None

    def stdout(self) -> bytes | None:
        """Return its standard output, or None if the budget cut it: no verdict may rest on a part."""
        stream = self.products.stdout
        if stream.truncated:
            return None
        return self.blobs.read(stream.kept.digest, "The run's standard output", stream.kept.size)

    def workspace_changes(self) -> Iterator[Entry]:
        return archive_entries(self.products.workspace, self.blobs, "The run's workspace")

    def touched_files(self) -> Iterator[Entry]:
        """The new times of the base's files that are otherwise as they were."""
        entries = archive_entries(self.products.workspace, self.blobs, "The run's workspace", touched=True)
        return (entry for entry in entries if entry.kind is Kind.TOUCHED)

    def output_entries(self) -> Iterator[Entry]:
        return archive_entries(self.products.output, self.blobs, "The run's output folder")

    def machine_changes(self, *, touched: bool = False) -> Iterator[Entry]:
        """Its changes outside /workspace and /output, by their paths from the top. Only a machine has any."""
        if machine := self.products.machine:
            yield from archive_entries(machine.changes, self.blobs, "The run's machine", touched=touched)

    def changes(self) -> Iterator[tuple[str, Entry]]:
        """All that it changed, each with the folder where its path starts: /workspace, /output, or none."""
        for folder, archive in self.products.trees().items():
            for entry in archive_entries(archive, self.blobs, f"The run's {TREE_NAMES[folder]}"):
                yield folder, entry

    @property
    def left_running(self) -> tuple[str, ...]:
        """The command lines of the processes that were running in its machine when it ended."""
        return self.products.machine.running if self.products.machine else ()

    def output_file(self, name: str, limit: int) -> bytes | None:
        """A regular file in /output, or None. Raises `ValueError` if it is longer than `limit`."""
        content = None
        for entry in self.output_entries():
            if entry.path == name.encode() and entry.kind.has_content:
                if entry.size > limit:
                    raise ValueError(f"/output/{name} is larger than the limit of {limit} bytes")
                content = b"".join(entry.chunks)
        return content


@dataclass(frozen=True)
class LeftMachine:
    """A machine as a candidate left it. If a replay made it, `answer` is the replay's."""

    machine: Machine
    answer: Answer
    # How that replay differs from the recorded run, if it does in what may decide a verdict.
    drift: str | None = None
