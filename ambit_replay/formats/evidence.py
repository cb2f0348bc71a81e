"""All that a run produced. It can leak a case, so only its salted digest is signed."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from ambit_replay.formats.digests import Digest, Salt
from ambit_replay.formats.document import Archive, Blob, Count, Document
from ambit_replay.formats.mirrors import MirrorTape
from ambit_replay.formats.sandbox import SealProbe
from ambit_replay.formats.services import PhaseRecord, ServiceName
from ambit_replay.formats.tape import Playback, Recording, Tape

# The most that Linux supports.
MAX_PROCESSORS = 8192
MAX_RUNNING = 1000
MAX_COMMAND_LENGTH = 500
TREE_NAMES = {"/workspace": "workspace", "/output": "output folder", "": "changes to the machine"}


class Captured(Document):
    """What was kept of a stream, and the true size of all that was written to it."""

    kept: Blob
    size: Count
    truncated: bool


class MachineState(Document):
    """What the candidate of a machine case left outside /workspace and /output."""

    # By their paths from the top of the root.
    changes: Archive
    # The command line of each process that was still running, the case's own among them.
    running: Annotated[
        tuple[Annotated[str, StringConstraints(max_length=MAX_COMMAND_LENGTH)], ...],
        Field(max_length=MAX_RUNNING),
    ]


class Products(Document):
    """What a candidate left: its files, its output and its exit status."""

    exit_code: int | None = None
    stdout: Captured
    stderr: Captured
    # The changes made to the base, and the files left in /output.
    workspace: Archive
    output: Archive
    # True if it left more files or longer paths than can be kept, so that the archives are empty.
    files_lost: bool | None = None
    machine: MachineState | None = None

    def trees(self) -> dict[str, Archive]:
        """Each archive of changes, by the folder where its paths start. That of the root is empty."""
        trees = {"/workspace": self.workspace, "/output": self.output}
        return trees | {"": self.machine.changes} if self.machine else trees


class Evidence(Document):
    """All that one attempt produced.

    `products` is absent after an infrastructure failure, which `fault` then describes.
    """

    format: Literal["ambit-replay/evidence/1"] = "ambit-replay/evidence/1"
    salt: Salt
    case_environment: Digest
    candidate_environment: Digest | None = None
    probe: SealProbe | None = None
    # How many processors the candidate was told that it had. A replay tells it the same.
    processors: Annotated[int, Field(ge=1, le=MAX_PROCESSORS)] | None = None
    products: Products | None = None
    fault: str | None = None
    # The model calls: made live, or served from another run's tape.
    recording: Recording | None = None
    playback: Playback | None = None
    # For a case with services or phases: how each phase ended, and what each service saw.
    phases: tuple[PhaseRecord, ...] | None = None
    journals: dict[ServiceName, Blob] | None = None
    # For a case with mirrors: what they served.
    mirrors: MirrorTape | None = None

    @property
    def tape(self) -> Tape | None:
        calls = self.recording or self.playback
        return calls.tape if calls else None

    def blobs(self, *, with_downloads: bool = True) -> dict[str, Blob]:
        """The stored bytes that this names, by what a person would call them."""
        blobs = {"tape": self.tape.blob} if self.tape else {}
        blobs |= {f"journal of {name}": blob for name, blob in (self.journals or {}).items()}
        if self.mirrors and with_downloads:
            blobs |= {f"download {path}": blob for path, blob in self.mirrors.files.items()}
        if self.products:
            blobs |= {
                "standard output": self.products.stdout.kept,
                "standard error": self.products.stderr.kept,
            }
        return blobs

    def archives(self) -> dict[str, Archive]:
        if self.products is None:
            return {}
        return {TREE_NAMES[folder]: archive for folder, archive in self.products.trees().items()}
