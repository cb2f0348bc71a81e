"""A commit as a working tree whose `.git` holds what that commit reaches, and nothing else."""

import functools
import hashlib
import heapq
import struct
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ambit_replay.cases.git import objects
from ambit_replay.cases.git.files import checked_out, require_within_limits
from ambit_replay.cases.git.history import pack_newest_first, pack_oldest_first
from ambit_replay.cases.git.pack import PackWriter
from ambit_replay.cases.git.repository import GitRepository, bare_config
from ambit_replay.store.trees.entries import CHUNK_BYTES, Entry, Kind, file_entry, order_key

_ASSUME_UNCHANGED = 0x8000
_FOLDERS = (b"", b"/objects", b"/objects/info", b"/objects/pack", b"/refs", b"/refs/heads", b"/refs/tags")
# On a terminal git would ask for `less`, which few environments have.
_SETTINGS = """\
\tfilemode = true
\tbare = false
\tpager = cat
[user]
\tname = sandbox
\temail = sandbox@localhost
"""
_Packing = Callable[[GitRepository, str, frozenset[str], PackWriter], None]


def export_commit(
    repository: GitRepository,
    commit_id: str,
    *,
    history: bool = True,
    shallow: Collection[str] | None = None,
    scratch: Path | None = None,
    memo: Path | None = None,
    oldest_first: bool = True,
) -> Iterator[Entry]:
    """Yield a commit's working tree, which is the same from any clone and any git.

    History ends at `shallow`, by default where the clone's does. `memo` is as for `pack_oldest_first`.
    """
    require_within_limits(repository, commit_id)
    files = (checked.entry for checked in checked_out(repository, commit_id))
    if not history:
        return files
    cut = repository.shallow_commits() if shallow is None else frozenset(shallow)
    fill = functools.partial(pack_oldest_first, memo=memo) if oldest_first else pack_newest_first
    git_folder = _git_folder(repository, commit_id, cut, scratch, fill)
    return heapq.merge(files, git_folder, key=lambda entry: order_key(entry.path))


def shallow_ends(repository: GitRepository, commit_id: str, cut: frozenset[str]) -> tuple[str, ...]:
    """Those of the cuts that a commit reaches. The others may be the ids of later commits."""
    reached = repository.ancestry(commit_id, cut) if cut else ()
    return tuple(sorted(each for each, commit in reached if each in cut and commit.parents))


def _git_folder(
    repository: GitRepository, commit_id: str, cut: frozenset[str], scratch: Path | None, fill: _Packing
) -> Iterator[Entry]:
    with tempfile.TemporaryFile(dir=scratch) as file:
        pack = PackWriter(file, repository.algorithm)
        fill(repository, commit_id, cut, pack)
        name, pack_index = pack.finish()
        file.seek(0)
        contents = {
            "HEAD": b"ref: refs/heads/main\n",
            "config": (bare_config(repository.algorithm) + _SETTINGS).encode(),
            "index": _index(repository, commit_id),
            f"objects/pack/{name}.idx": pack_index,
            "refs/heads/main": f"{commit_id}\n".encode(),
            "shallow": "".join(f"{each}\n" for each in shallow_ends(repository, commit_id, cut)).encode(),
        }
        chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
        entries = [
            *(Entry(b".git" + folder, Kind.FOLDER) for folder in _FOLDERS),
            *(file_entry(f".git/{path}".encode(), content) for path, content in contents.items() if content),
            Entry(f".git/objects/pack/{name}.pack".encode(), Kind.FILE, pack.size, chunks=chunks),
        ]
        yield from sorted(entries, key=lambda entry: order_key(entry.path))


def _index(repository: GitRepository, commit_id: str) -> bytes:
    """Build git's index file for a commit.

    With no times or sizes, so that git compares contents. A file from LFS is not its pointer.
    """
    records = {}
    for checked in checked_out(repository, commit_id):
        item, path = checked.item, checked.entry.path
        if item and item.mode != objects.FOLDER:
            flags = len(path) | _ASSUME_UNCHANGED * checked.from_lfs
            record = (
                struct.pack(">24xI12x", item.mode) + bytes.fromhex(item.object_id) + flags.to_bytes(2) + path
            )
            records[path] = record + bytes(8 - len(record) % 8)
    index = struct.pack(">4sII", b"DIRC", 2, len(records)) + b"".join(
        records[path] for path in sorted(records)
    )
    return index + hashlib.new(repository.algorithm, index).digest()
