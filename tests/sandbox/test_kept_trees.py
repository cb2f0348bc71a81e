"""An engine on this machine keeps a large tree for later commands, and never shows one that has changed."""

import contextlib
import dataclasses
import os
import shutil
from pathlib import Path

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import Job, Limits, Mount
from ambit_replay.sandbox.docker.backend import DockerSandbox
from ambit_replay.sandbox.docker.engine import Engine
from ambit_replay.sandbox.docker.helper_programs import kept_trees
from ambit_replay.sandbox.docker.volumes import container
from ambit_replay.sandbox.docker.volumes.kept import MARK_LABEL, forget_kept, remove_forgotten
from ambit_replay.sandbox.overlay import COPIED_ENTRIES
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import file_entry, write_entries
from ambit_replay.store.trees.unpacked import UnpackedTrees
from tests.support.cases import GREETS, write_candidate, write_case, write_files
from tests.support.edits import edit_unseen

LIMITS = Limits(seconds=60, memory=2**28, processes=32, output=2**10, disk=2**20)
FILES = [*(file_entry(b"%04d" % number, b"") for number in range(COPIED_ENTRIES)), file_entry(b"a", b"right")]


@pytest.fixture
def engine():
    try:
        engine = Engine("tests")
    except MachineError as error:
        pytest.skip(f"Docker does not work here: {error.message}")
    if not engine.is_local:
        pytest.skip("The Docker engine is not on this machine.")
    return engine


@pytest.fixture
def home(engine, tmp_path):
    yield tmp_path / "home"
    shutil.rmtree(tmp_path / "home", ignore_errors=True)
    remove_forgotten(engine)


@pytest.fixture
def tree(tmp_path):
    return UnpackedTrees(tmp_path / "trees", lasting=True).provide(tree_digest(FILES), lambda: FILES)


def command(tools, home, tree):
    """Print a file of the tree and then change it, in a sandbox of its own."""
    script = ["/opt/env/bin/bash", "-c", "echo -n $(<a); echo changed > a"]
    with contextlib.closing(DockerSandbox(tools, home)) as sandbox:
        job = Job(tools.python(), script, LIMITS, [Mount("/workspace", tree, writable=True)])
        return sandbox.run(job).stdout.kept


def volumes(engine, home):
    found = engine.api.volumes(filters={"label": MARK_LABEL})["Volumes"] or []
    return [each for each in found if each["Labels"][MARK_LABEL].startswith(home.as_uri())]


def test_a_tree_is_sent_once_and_goes_with_a_cleaning(engine, tools, home, tree, monkeypatch):
    assert command(tools, home, tree) == b"right"
    walked, walk = [], container.walk
    monkeypatch.setattr(container, "walk", lambda folder: walked.append(folder) or walk(folder))
    assert command(tools, home, tree) == b"right"
    assert tree.folder not in walked
    assert len(volumes(engine, home)) == 1
    with contextlib.closing(DockerSandbox(tools, home)) as sandbox:
        sandbox.remove_kept_trees()
    assert not volumes(engine, home)


def test_a_tree_that_changed_while_it_was_sent_is_refused_and_a_volume_goes_with_its_home(
    engine, tools, home, tree, tmp_path
):
    (tree.folder / "a").write_bytes(b"wrong")
    with pytest.raises(MachineError, match="changed while it was sent"):
        command(tools, home, tree)
    shutil.rmtree(home)
    assert volumes(engine, home)
    DockerSandbox(tools, tmp_path / "another").close()
    assert not volumes(engine, home)


@pytest.mark.parametrize("cause", ["a secret tree", "a remote engine"])
def test_nothing_is_kept_of(cause, engine, tools, home, tree, monkeypatch):
    monkeypatch.setattr(Engine, "is_local", cause != "a remote engine")
    assert command(tools, home, dataclasses.replace(tree, lasting=cause != "a secret tree")) == b"right"
    assert not volumes(engine, home)


@pytest.mark.parametrize(("exposure", "is_kept"), [("protected", False), ("public", True)])
def test_a_run_leaves_neither_a_protected_task_nor_a_candidate(exposure, is_kept, engine, author, tmp_path):
    large = {f"{number}": "" for number in range(COPIED_ENTRIES + 1)}
    files = {f"{part}/{name}": "" for part in ("base", "input") for name in large}
    case = write_case(tmp_path / "case", top=f'exposure = "{exposure}"', environment="", files=files)
    candidate = write_candidate(tmp_path / "good", GREETS)
    write_files(candidate, large)
    try:
        author("run", case, "-c", candidate, "--sandbox", "docker", "-o", tmp_path / "result")
        assert bool(volumes(engine, author.home)) == is_kept
    finally:
        forget_kept(author.home / "sandboxes")
        remove_forgotten(engine)


@pytest.fixture
def end_command(monkeypatch):
    """Releases the locks that the volume container's program holds until it ends."""
    held, lock = [], kept_trees._lock

    def remembering(copy, kind):
        descriptor = lock(copy, kind)
        held.append(copy)
        return descriptor

    def end():
        for link in list(Path("/proc/self/fd").iterdir()):
            if link.resolve() in held:
                os.close(int(link.name))

    monkeypatch.setattr(kept_trees, "_lock", remembering)
    yield end
    end()


def kept(volume, content, most=2):
    """Return the digest and the folder of a new copy, if there is room for it."""
    files = [file_entry(b"a", content)]
    digest = tree_digest(files).removeprefix("sha256:")
    if folder := kept_trees.make_room(volume, digest, most):
        write_entries(files, folder)
        kept_trees.stamp_copy(folder)
    return digest, folder


def test_a_copy_that_is_edited_with_its_size_and_times_kept_is_not_used(tmp_path, end_command):
    digest, folder = kept(tmp_path, b"right")
    end_command()
    assert kept_trees.find_copy(tmp_path, digest) == folder
    end_command()
    edit_unseen(folder / "a")
    assert kept_trees.find_copy(tmp_path, digest) is None
    kept(tmp_path, b"another")
    assert not folder.exists()


def test_the_least_recently_used_copy_makes_room_unless_it_is_in_use(tmp_path, end_command):
    copies = [kept(tmp_path, content) for content in (b"first", b"second")]
    assert kept(tmp_path, b"third")[1] is None
    end_command()
    for _, folder in copies:
        os.utime(folder.with_name("stamp"), (1, 1))
    assert kept_trees.find_copy(tmp_path, copies[0][0])
    end_command()
    assert kept(tmp_path, b"third")[1]
    assert [folder.exists() for _, folder in copies] == [True, False]
