"""Settings files that are laid over a job's root or home, and are no part of what the job changed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from ambit_replay.store.trees.entries import (
    PLAIN_MODES,
    Entry,
    Kind,
    Tree,
    entry_below,
    file_entry,
    order_key,
)


@dataclass(frozen=True)
class SettingsFiles:
    """Files by their paths in `tree`, which need not have their folders."""

    files: Mapping[bytes, bytes]
    tree: Tree | None

    def entries(self) -> Iterator[Entry]:
        """Yield the changes that add the files. Lay them before any others."""
        for path in sorted({*self._new_folders(), *self.files}, key=order_key):
            yield file_entry(path, self.files[path]) if path in self.files else Entry(path, Kind.FOLDER)

    def removed_from(self, changes: Iterable[Entry]) -> Iterator[Entry]:
        """Yield captured changes without the files that are as they were laid, and their folders."""
        folders, held = self._folders(), list[Entry]()
        for entry in changes:
            held = [each for each in held if entry.path.startswith(each.path + b"/")]
            if entry.kind is Kind.FOLDER and entry.path in folders and _is_plain(entry):
                held.append(entry)
                continue
            if (
                entry.kind is Kind.FILE
                and entry.path in self.files
                and entry.size == len(self.files[entry.path])
            ):
                entry = replace(entry, chunks=(content := b"".join(entry.chunks),))
                if content == self.files[entry.path]:
                    continue
            yield from held
            yield entry
            held = []

    def _folders(self) -> set[bytes]:
        return {path[:end] for path in self.files for end, byte in enumerate(path) if byte == ord("/")}

    def _new_folders(self) -> set[bytes]:
        return {each for each in self._folders() if not (self.tree and entry_below(self.tree.folder, each))}


def _is_plain(folder: Entry) -> bool:
    return (folder.mode, folder.owner) == (PLAIN_MODES[Kind.FOLDER], (0, 0))
