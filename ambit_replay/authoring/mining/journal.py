"""What became of each commit, kept in the output folder so that the same command can resume."""

import contextlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Document
from ambit_replay.store.files import read_piece, require_vacant, write_atomically

FOLDER = ".mined"


class Entry(Document):
    """`reason` is empty for a commit that was kept. `settings` is a digest of how it was tried."""

    reason: str
    settings: str


class Journal:
    """One small file for each commit that was drafted. A missing or damaged one means another try."""

    def __init__(self, output: Path, settings: Mapping[str, object]) -> None:
        """`settings` are all that can decide whether a commit is skipped, but for this program's version."""
        self._folder = output / FOLDER
        text = json.dumps([version("ambit-replay"), settings], sort_keys=True, default=list)
        self._settings = digest_of(text.encode())

    def start(self) -> None:
        """Make the output folder, unless an earlier command did. It may hold nothing else."""
        if not self._folder.is_dir():
            require_vacant(self._folder.parent, "from `case mine`")
            self._folder.mkdir(parents=True, exist_ok=True)

    def reason_to_skip(self, commit: str) -> str | None:
        """Say why a commit that has no case's folder need not be tried again, if it need not."""
        with contextlib.suppress(VerificationError):
            content = read_piece(self._folder / f"{commit}.json", "An entry", MAX_DOCUMENT_BYTES)
            entry = Entry.from_bytes(content, "An entry")
            if not entry.reason:
                return "its case was made earlier, and has been removed"
            return entry.reason if entry.settings == self._settings else None
        return None

    def record(self, commit: str, reason: str = "") -> None:
        entry = Entry(reason=reason.encode(errors="backslashreplace").decode(), settings=self._settings)
        write_atomically(self._folder / f"{commit}.json", entry.to_bytes())
