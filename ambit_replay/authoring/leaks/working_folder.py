"""The folder in which a case's task is done, whether that is /workspace or a folder of a machine's image."""

import dataclasses
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.evidence import MachineState, Products
from ambit_replay.oracles.answer import Answer
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import pack
from ambit_replay.store.trees.entries import Entry, Kind, Tree, entry_below, path_below

WORKSPACE = "/workspace"


@dataclass(frozen=True)
class WorkingFolder:
    """Where that folder is in the sandbox, and what it holds at the start."""

    place: str
    tree: Tree

    @classmethod
    def of(cls, stated: str | None, trees: Mapping[str, Tree]) -> "WorkingFolder":
        """Find a case's, given its trees by mount point. One that is not a part of the root is /workspace."""
        place, root = posixpath.normpath(stated or WORKSPACE), trees["/"]
        path = place.strip("/").encode()
        entry = entry_below(root.folder, path) if path and place not in trees else None
        if entry is None or entry.kind is not Kind.FOLDER:
            return cls(WORKSPACE, trees[WORKSPACE])
        return cls(place, Tree(digest_of(root.digest.encode() + path), path_below(root.folder, path)))

    @property
    def in_root(self) -> bytes | None:
        """Its path from the top of the root, unless it is /workspace."""
        return None if self.place == WORKSPACE else self.place.strip("/").encode()

    def changes(self, answer: Answer) -> Iterator[Entry]:
        """Yield what an answer changed here, by paths from here."""
        if self.in_root is None:
            yield from answer.workspace_changes()
            return
        prefix = self.in_root + b"/"
        for entry in answer.machine_changes():
            if entry.path.startswith(prefix):
                yield dataclasses.replace(entry, path=entry.path.removeprefix(prefix))

    def changed(self, blank: Products, changes: Iterable[Entry], blobs: Blobs) -> Products:
        """Return the products of a run that did nothing but make these changes here."""
        if self.in_root is None:
            return blank.model_copy(update={"workspace": pack(changes, blobs)})
        names = self.in_root.split(b"/")
        entries = [Entry(b"/".join(names[: depth + 1]), Kind.FOLDER) for depth in range(len(names))]
        entries += (dataclasses.replace(each, path=b"%s/%s" % (self.in_root, each.path)) for each in changes)
        return blank.model_copy(update={"machine": MachineState(changes=pack(entries, blobs), running=())})
