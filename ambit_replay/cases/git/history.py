"""Packs all that a commit reaches, by one of two rules. A lock names its rule.

The order of the objects and the choice of each delta are part of a case's id, and must never change.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ambit_replay.cases.git import objects
from ambit_replay.cases.git.pack import PackWriter, pack_object
from ambit_replay.cases.git.pack_memo import PackMemo
from ambit_replay.cases.git.repository import MAX_EXPECTED, GitRepository
from ambit_replay.errors import InputError

MAX_PACK_BYTES = 8 * 2**30
_LONGEST_CHAIN, _LONGEST_NEWEST_FIRST_CHAIN = 250, 50
_MAX_DELTA_BYTES = 16 * 2**20
_MAX_RECENT_BYTES = 128 * 2**20
# Asking git for one object at a time takes longer than all the rest. This changes no byte.
_COMMITS_AT_ONCE = 200


class _Version(NamedTuple):
    """An object, and the id of the one that it may be a delta of, if any."""

    kind: str
    object_id: str
    like: str = ""


def pack_oldest_first(
    repository: GitRepository, commit_id: str, cut: frozenset[str], pack: PackWriter, memo: Path | None
) -> None:
    """Add a commit's history to an empty pack, so that it starts with the pack of the first parent.

    `memo` is a file that keeps a pack, from which a neighbouring commit takes all that the two share.
    """
    packer = _OldestFirst(repository, cut, pack)
    with PackMemo(memo, cut) as kept:
        line = [commit_id]
        while line[-1] not in kept and (parents := packer.parents(line[-1])):
            line.append(parents[0])
        if line[-1] in kept:
            kept.restore(line.pop(), pack)
        marked = set(line)
        for added in packer.add_commits(line[::-1]):
            if added in marked:
                kept.mark(added, pack)
        kept.save(pack)


def pack_newest_first(
    repository: GitRepository, commit_id: str, cut: frozenset[str], pack: PackWriter
) -> None:
    """Add a commit's history to an empty pack, for a lock that names no rule."""
    contents = _Contents(repository)
    # The version that was packed last at each kind and path, and how many deltas it may rest on.
    latest: dict[tuple[str, bytes], tuple[str, int]] = {}
    longest = _LONGEST_NEWEST_FIRST_CHAIN
    for current, commit in repository.ancestry(commit_id, cut):
        pack.add(current, pack_object("commit", repository.read(current, "commit")))
        pending = [("tree", b"", commit.tree)]
        while pending:
            kind, path, object_id = pending.pop()
            if object_id in pack:
                continue
            content = contents.read(object_id, kind)
            like, chain = latest.get((kind, path), ("", longest))
            like = like if chain < longest and len(content) <= _MAX_DELTA_BYTES else ""
            source = contents.read(like, kind) if like else None
            pack.add(object_id, pack_object(kind, content, source), like)
            latest[kind, path] = (object_id, chain + 1 if like else 0)
            _require_within_limit(repository, pack)
            if kind == "tree":
                # All that the tree before it holds has been packed.
                items = contents.items_missing_from(source or b"", content, object_id)
                pending += [(_kind_of(item), path + b"/" + item.name, item.object_id) for item in items]


class _Contents:
    """Reads objects, and keeps the recent ones, since each is likely to be the source of a delta soon."""

    def __init__(self, repository: GitRepository) -> None:
        self._repository = repository
        self._recent: dict[str, tuple[str, bytes]] = {}
        self._recent_bytes = 0

    def read(self, object_id: str, kind: str) -> bytes:
        if (found := self._recent.get(object_id)) and found[0] == kind:
            return found[1]
        content = self._repository.read(object_id, kind)
        if self._recent_bytes > _MAX_RECENT_BYTES:
            self._recent, self._recent_bytes = {}, 0
        self._recent[object_id] = (kind, content)
        self._recent_bytes += len(content)
        return content

    def reading_ahead(self, versions: Sequence[_Version]) -> Iterator[_Version]:
        """Yield each version, having asked git early for it and then for the one that it is like."""
        for start in range(0, len(versions), MAX_EXPECTED // 2):
            some = versions[start : start + MAX_EXPECTED // 2]
            ids = dict.fromkeys(each for version in some for each in version[1:])
            self._repository.expect([each for each in ids if each and each not in self._recent])
            yield from some

    def items_missing_from(self, other: bytes, content: bytes, tree_id: str) -> list[objects.TreeItem]:
        """List the files and folders of a tree that another tree does not have."""
        size = len(tree_id) // 2
        try:
            items = objects.parse_tree(objects.items_missing_from(other, content, size), size)
        except ValueError:
            raise self._repository.damaged(tree_id) from None
        return [item for item in items if item.mode != objects.SUBMODULE]


class _OldestFirst:
    """Packs each commit after its parents. A file or folder is a delta of the one in the first parent."""

    def __init__(self, repository: GitRepository, cut: frozenset[str], pack: PackWriter) -> None:
        self._repository, self._cut, self._pack = repository, cut, pack
        self._contents = _Contents(repository)
        self._commits: dict[str, tuple[str, tuple[str, ...]]] = {}

    def parents(self, commit_id: str) -> tuple[str, ...]:
        return self._tree_and_parents(commit_id)[1]

    def add_commits(self, last: Sequence[str]) -> Iterator[str]:
        """Add some commits and all that they reach. Yield each commit's id once the pack ends with it."""
        commits, pack = self._parents_first(last), self._pack
        for start in range(0, len(commits), _COMMITS_AT_ONCE):
            versions = self._new_versions(commits[start : start + _COMMITS_AT_ONCE])
            for kind, object_id, like in self._contents.reading_ahead(versions):
                content = self._contents.read(object_id, kind)
                is_delta = like and pack.depth_of(like) < _LONGEST_CHAIN
                is_delta = is_delta and len(content) <= _MAX_DELTA_BYTES
                source = self._contents.read(like, kind) if is_delta else None
                pack.add(object_id, pack_object(kind, content, source), like)
                _require_within_limit(self._repository, pack)
                if kind == "commit":
                    yield object_id

    def _tree_and_parents(self, commit_id: str) -> tuple[str, tuple[str, ...]]:
        if commit_id not in self._commits:
            commit = self._repository.commit(commit_id)
            self._commits[commit_id] = (commit.tree, () if commit_id in self._cut else commit.parents)
        return self._commits[commit_id]

    def _parents_first(self, last: Sequence[str]) -> list[str]:
        """List the commits that the pack lacks, each after all that its first parent reaches, and so on."""
        listed: dict[str, None] = {}
        pending = list(reversed(last))
        while pending:
            parents = self.parents(pending[-1])
            if lacking := [each for each in parents if each not in listed and each not in self._pack]:
                pending += reversed(lacking)
            else:
                listed[pending.pop()] = None
        return list(listed)

    def _new_versions(self, commits: Sequence[str]) -> list[_Version]:
        """List the objects that some commits add to the pack, in order. A commit follows its files."""
        tops = {}
        for commit_id in commits:
            tree, parents = self._tree_and_parents(commit_id)
            tops[commit_id] = _Version("tree", tree, self._tree_and_parents(parents[0])[0] if parents else "")
        changed = self._changed_below(list(tops.values()))
        new: dict[str, _Version] = {}
        for commit_id, top in tops.items():
            pending = [_Version("commit", commit_id), top]
            while pending:
                version = pending.pop()
                if version.object_id not in new and version.object_id not in self._pack:
                    new[version.object_id] = version
                    pending += changed.get(version, ())
        return list(new.values())

    def _changed_below(self, level: Sequence[_Version]) -> dict[_Version, list[_Version]]:
        """Compare each new tree with the one that it is like, and so on down, a whole level at a time."""
        changed: dict[_Version, list[_Version]] = {}
        while trees := [
            each
            for each in dict.fromkeys(level)
            if each.kind == "tree" and each not in changed and each.object_id not in self._pack
        ]:
            changed |= {tree: self._changed_in(tree) for tree in self._contents.reading_ahead(trees)}
            level = [version for tree in trees for version in changed[tree]]
        return changed

    def _changed_in(self, tree: _Version) -> list[_Version]:
        contents = self._contents
        content = contents.read(tree.object_id, "tree")
        before = contents.read(tree.like, "tree") if tree.like else b""
        new = contents.items_missing_from(before, content, tree.object_id)
        gone = contents.items_missing_from(content, before, tree.like) if tree.like else ()
        earlier = {(_kind_of(item), item.name): item.object_id for item in gone}
        places = ((_kind_of(item), item) for item in new)
        return [_Version(kind, item.object_id, earlier.get((kind, item.name), "")) for kind, item in places]


def _kind_of(item: objects.TreeItem) -> str:
    return "tree" if item.mode == objects.FOLDER else "blob"


def _require_within_limit(repository: GitRepository, pack: PackWriter) -> None:
    if pack.size > MAX_PACK_BYTES:
        raise InputError(
            f"The history of {repository.label} is past the limit of {MAX_PACK_BYTES} bytes.",
            "Use a shallow clone, or leave the history out.",
        )
