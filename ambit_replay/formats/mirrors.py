"""What the package mirrors served to one run, or to the oracle for one verdict."""

import re
from typing import Annotated

from pydantic import Field, StringConstraints

from ambit_replay.formats.case import Mirror
from ambit_replay.formats.document import Blob, Document

MAX_PATHS = 20_000
_MAX_JOINED_PATHS = 2 * MAX_PATHS
MAX_NOTES = 100
MAX_PATH_LENGTH = 400
_PACKAGE = re.compile(r"pypi/files/.*|debian/[^/]+/pool/.*|conda-forge/.*\.(conda|tar\.bz2)")

# A path starts with its mirror's name, and is the same whichever upstream served it.
MirrorPath = Annotated[str, StringConstraints(pattern=r"^[!-~]+$", max_length=MAX_PATH_LENGTH)]
_Note = Annotated[str, StringConstraints(pattern=r"^[ -~]+$", max_length=MAX_PATH_LENGTH)]


def is_package(path: str) -> bool:
    """Say whether a path names a package, which can be fetched again, and not a list, which changes."""
    return bool(_PACKAGE.fullmatch(path))


class MirrorTape(Document):
    """The answer to each request that a job made of the mirrors. The order of the requests is not kept."""

    files: Annotated[dict[MirrorPath, Blob], Field(max_length=_MAX_JOINED_PATHS)] = {}
    not_found: Annotated[tuple[MirrorPath, ...], Field(max_length=_MAX_JOINED_PATHS)] = ()
    # The first addresses that the job asked for and that no declared mirror serves.
    refused: Annotated[tuple[_Note, ...], Field(max_length=MAX_NOTES)] = ()
    # The mirrors that served it with no regard to the cutoff.
    unfiltered: tuple[Mirror, ...] = ()
    # Whether the job was stopped for asking for more than its budget.
    over_budget: bool = False
    # Whether an earlier tape answered in place of the upstreams, and the first paths that it lacked.
    replayed: bool = False
    untaped: Annotated[tuple[MirrorPath, ...], Field(max_length=MAX_NOTES)] = ()

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.files.values())

    def answers(self) -> dict[str, Blob | None]:
        """Map each path to its file, or to None if there was none."""
        return {**dict.fromkeys(self.not_found), **self.files}

    def packages(self) -> set[Blob]:
        """The files that a thin kit leaves out."""
        return set(self.files.values()) - self.lists()

    def lists(self) -> set[Blob]:
        """The files that list packages, which no upstream could give again."""
        return {blob for path, blob in self.files.items() if not is_package(path)}

    def joined(self, other: "MirrorTape | None") -> "MirrorTape":
        """Return this tape with the answers of another to the paths that it lacks, as far as they fit."""
        if other is None:
            return self
        answers = self.answers()
        lacking = [each for each in other.answers().items() if each[0] not in answers]
        # A copy is not validated, and a tape over the limit could be written but never read.
        answers.update(lacking[: max(_MAX_JOINED_PATHS - len(answers), 0)])
        return self.model_copy(
            update={
                "files": {path: blob for path, blob in answers.items() if blob},
                "not_found": tuple(sorted(path for path, blob in answers.items() if not blob)),
                "unfiltered": tuple(sorted({*self.unfiltered, *other.unfiltered})),
            }
        )


class OracleDownloads(Document):
    """The files of an oracle's tape, encrypted to the case's key. The findings say which they are."""

    lists: Blob
    packages: Blob
