"""A project's files at one moment, unpacked so that they can be compared and read."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ambit_replay.store.trees.entries import Entry, Kind, entry_at, order_key, walk, write_entries

MAX_TEXT_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Snapshot:
    """`files` gives each path, folders included, its kind and a digest of its content or target."""

    folder: Path
    files: dict[str, tuple[Kind, bytes]]

    @classmethod
    def of(cls, entries: Iterable[Entry], folder: Path) -> Self:
        write_entries(entries, folder)
        return cls(folder, {os.fsdecode(entry.path): (entry.kind, _digest(entry)) for entry in walk(folder)})

    def below(self, path: str) -> "Snapshot":
        if not path:
            return self
        prefix = path + "/"
        inside = {name[len(prefix) :]: each for name, each in self.files.items() if name.startswith(prefix)}
        return Snapshot(self.folder / path, inside)

    def kind(self, path: str) -> Kind | None:
        return self.files[path][0] if path in self.files else None

    def text(self, path: str) -> str:
        """Return the text of a file. A huge file, or a link that could lead anywhere, gives nothing."""
        kind = self.kind(path)
        if not kind or not kind.has_content or (self.folder / path).stat().st_size > MAX_TEXT_BYTES:
            return ""
        return (self.folder / path).read_text("utf-8-sig", errors="replace")

    def entries(self, paths: Iterable[str]) -> Iterator[Entry]:
        root = os.fsencode(self.folder) + b"/"
        for path in sorted(map(os.fsencode, paths), key=order_key):
            if entry := entry_at(root, path):
                yield entry


def _digest(entry: Entry) -> bytes:
    digest = hashlib.sha256(entry.target)
    for chunk in entry.chunks:
        digest.update(chunk)
    return digest.digest()
