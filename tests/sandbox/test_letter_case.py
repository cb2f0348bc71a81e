"""Trees on a disk that ignores letter case. Mounting one needs root, so `os` is made to act as one."""

import os
import tempfile

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import Mount
from ambit_replay.sandbox.bubblewrap.exact_copies import ExactCopies
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import alias_of, entry_below, path_below, walk
from ambit_replay.store.trees.shared_files import SharedFiles
from ambit_replay.store.trees.unpacked import UnpackedTrees
from tests.support.jobs import Captured, bash, described, make_job, make_tree

FILES = {
    b"Makefile": b"upper",
    b"makefile": b"lower",
    b"terminfo/E/Eterm": b"1",
    b"terminfo/e/Eterm": b"2",
    b"terminfo/e/eterm": b"2",
    "caf\u00e9".encode(): b"composed",
    "cafe\u0301".encode(): b"decomposed",
    b"latin\xe9": b"not UTF-8",
    alias_of(b"makefile"): b"only looks like an alias",
}


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A folder below which a name stands for any existing one that differs only in case."""
    top, listdir = os.fsencode(tmp_path / "disk"), os.listdir
    os.mkdir(top)

    def existing(path):
        if isinstance(path, int) or not os.fsencode(path).startswith(top + b"/"):
            return path
        parent, name = os.path.split(os.fsencode(path))
        parent = existing(parent)
        alike = (each for each in listdir(parent) if each.lower() == name.lower())
        found = os.path.join(parent, next(alike, name))
        return found if isinstance(path, bytes) else os.fsdecode(found)

    for name in ("open", "mkdir", "lstat", "stat", "listdir", "unlink", "utime", "chmod"):
        call = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda path, *rest, call=call, **more: call(existing(path), *rest, **more)
        )
    return tmp_path / "disk"


def cache(disk):
    return UnpackedTrees(disk / "roots", SharedFiles(disk / "files"))


@pytest.fixture
def source(tmp_path):
    return make_tree(tmp_path / "source", FILES)


@pytest.fixture
def tree(disk, source):
    return cache(disk).provide(source.digest, lambda: walk(source.folder))


def test_every_name_is_kept_and_found_again(disk, source, tree):
    assert described(walk(tree.folder)) == described(walk(source.folder))
    for path, content in FILES.items():
        assert b"".join(entry_below(tree.folder, path).chunks) == content
        assert path_below(tree.folder, path).read_bytes() == content
    assert entry_below(tree.folder, b"MAKEFILE") is None
    assert all(name.isascii() or name.startswith("cafe") for name in os.listdir(tree.folder))
    tree.folder.with_suffix(".stamp").unlink()
    assert tree_digest(walk(cache(disk).find(source.digest).folder)) == source.digest


def test_damage_to_a_file_with_an_alias_is_noticed(disk, tree):
    path_below(tree.folder, b"makefile").write_bytes(b"other")
    assert cache(disk).find(tree.digest) is None


def test_a_job_sees_the_real_names(sandbox, tools, tree):
    changes = Captured()
    mounts = [Mount("/input", tree), Mount("/workspace", tree, writable=True, capture=changes)]
    script = "cat /input/{M,m}akefile terminfo/{E,e}/Eterm; [ ! -e MAKEFILE ] && rm makefile"
    assert sandbox.run(make_job(tools, bash(script), mounts=mounts)).stdout.kept == b"upperlower12"
    assert changes.entries == [(b"makefile", ("deleted", b""))]


def test_bubblewrap_names_the_disk_if_it_has_no_other(disk, tools, tree, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    copies = ExactCopies()
    with pytest.raises(MachineError, match="ignores letter case"):
        copies.in_place_of_aliased(make_job(tools, ["true"], mounts=[Mount("/input", tree)]))
    copies.close()
