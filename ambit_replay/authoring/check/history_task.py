"""Tells a task about git history from one whose history gives its answer away.

In the first, the task's text speaks of history, and the reference cannot write its answer once that is
taken out of the repository. If the reference still can, then the history is a shortcut.
"""

import dataclasses
import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain

from ambit_replay.authoring.check.trial_runs import ControlRunner
from ambit_replay.authoring.leaks.repositories import pack_without
from ambit_replay.authoring.leaks.scan import task_text
from ambit_replay.authoring.leaks.spoilers import MAX_SPOILER_BYTES, blob_id
from ambit_replay.authoring.leaks.working_folder import WorkingFolder
from ambit_replay.cases.definition import Draft
from ambit_replay.cases.folder import REFERENCE
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.answer import Answer
from ambit_replay.runtime import Runtime
from ambit_replay.store.trees.archives import pack, tree_digest
from ambit_replay.store.trees.entries import Tree, path_below, walk

# "git" and "commit" alone are left out: many tasks end by asking for a commit.
_HISTORY_WORDS = re.compile(
    rb"\b(?:histor|reflog|stash|branch|merg|rebas|cherry.pick|revert|undo|roll(?:ed)? ?back"
    rb"|check(?:ed)? ?out|bisect|recover|restor|retriev|dangling|(?:lost|tags?|commits|committed)\b"
    rb"|(?:last|latest|earlier|previous|old|older|first|which) (?:commit|version|revision))",
    re.IGNORECASE,
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HistoryTask:
    """A case, its trees by mount point, and its reference's answer."""

    draft: Draft
    trees: Mapping[str, Tree]
    reference: Answer | None
    runtime: Runtime
    gateway: Gateway

    def recovered(self, held: Mapping[str, Collection[str]]) -> set[str]:
        """Of some objects, given by the place of their repository, return those that the task recovers."""
        if self.reference is None or not _HISTORY_WORDS.search(task_text(self.trees["/input"])):
            return set()
        base = WorkingFolder.of(self.draft.definition.environment.working_folder, self.trees)
        written = _written_by(self.reference, base).intersection(chain(*held.values()))
        if not written:
            return set()
        _log.info("Running the reference without the %d git objects that hold its answer", len(written))
        try:
            draft = self._without(written, [place for place in held if written.intersection(held[place])])
        except ValueError:
            return set()
        control = draft.folder.controls()[REFERENCE]
        answer = ControlRunner(draft, self.runtime, self.gateway).run(control).answer
        return written - _written_by(answer, base) if answer else set()

    def _without(self, objects: Collection[str], repositories: Collection[str]) -> Draft:
        """Return the case with some objects taken out of its repositories. Its folder is not changed."""
        draft = self.draft
        for mount, tree in self.trees.items():
            paths = [
                each.removeprefix(mount).lstrip("/") for each in repositories if _mount_of(each) == mount
            ]
            if not paths:
                continue
            with self.runtime.home.temporary_folder() as scratch, TreeBuilder(scratch) as builder:
                builder.lay(walk(tree.folder))
                for path in paths:
                    self._repack(builder, tree, path.encode(), objects)
                draft = self._with_tree(draft, mount, builder)
        return draft

    def _repack(self, builder: TreeBuilder, tree: Tree, repository: bytes, unwanted: Collection[str]) -> None:
        builder.remove(repository + b"/objects")
        with self.runtime.home.temporary_folder() as scratch:
            for file in pack_without(path_below(tree.folder, repository), unwanted, scratch):
                builder.write(b"%s/objects/pack/%s" % (repository, file.name.encode()), file.read_bytes())

    def _with_tree(self, draft: Draft, mount: str, builder: TreeBuilder) -> Draft:
        if mount == "/workspace":
            return dataclasses.replace(draft, base=pack(builder.entries(), draft.blobs))
        if mount == "/input":
            return dataclasses.replace(draft, input=pack(builder.entries(), draft.blobs))
        root = self.runtime.environments.trees.provide(tree_digest(builder.entries()), builder.entries)
        return draft.with_lock(environment=draft.lock.environment.model_copy(update={"root": root.digest}))


def _mount_of(place: str) -> str:
    return next((mount for mount in ("/workspace", "/input") if f"{place}/".startswith(f"{mount}/")), "/")


def _written_by(answer: Answer, base: WorkingFolder) -> set[str]:
    """Return the ids that git would give the files of an answer."""
    names = set()
    for entry in chain(base.changes(answer), answer.output_entries()):
        if entry.kind.has_content and entry.size <= MAX_SPOILER_BYTES:
            content = b"".join(entry.chunks)
            names |= {blob_id(content, algorithm) for algorithm in ("sha1", "sha256")}
    return names
