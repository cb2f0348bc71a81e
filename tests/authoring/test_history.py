"""A base taken from a repository: no future in it, and the same bytes from every clone."""

import hashlib
import os
import random
import shutil

import pytest

from ambit_replay.cases.git.repository import GitRepository
from ambit_replay.errors import InputError
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import walk
from tests.authoring.repositories import (
    LATER,
    all_bytes,
    commit,
    export,
    git,
    new_repository,
    packed_base,
    reachable_objects,
    stored_objects,
)
from tests.support.cases import GREETING_ORACLE, write_case, write_files

MARKER = "words-from-the-future"


@pytest.fixture
def project(tmp_path):
    folder = new_repository(tmp_path / "project", {"a.txt": "one\n", "deep/b.txt": "two\n"})
    commit(folder, {"a.txt": "one\nmore\n"})
    return folder


def case_on(folder, location, revision):
    write_case(folder, tables=f'[base]\ngit = "{location}"\ncommit = "{revision}"\n{GREETING_ORACLE}')
    shutil.rmtree(folder / "base")
    return folder


@pytest.mark.parametrize(
    "kept_by",
    ["branch", "tag", "remote", "stash", "reflog", "packed", "ORIG_HEAD", "notes", "replace", "nothing"],
)
def test_a_later_commit_is_not_in_the_base_whatever_keeps_it(author, project, tmp_path, kept_by):
    base = git(project, "rev-parse", "HEAD")
    if kept_by == "stash":
        write_files(project, {"a.txt": MARKER})
        git(project, "stash", date=LATER)
        future = git(project, "rev-parse", "stash")
    else:
        future = commit(project, {"a.txt": MARKER}, MARKER, LATER)
        git(project, "reset", "--hard", base)
    if kept_by != "reflog":
        shutil.rmtree(project / ".git" / "logs")
    (project / ".git" / "ORIG_HEAD").unlink()
    names = {"branch": "refs/heads/next", "packed": "refs/heads/next", "tag": "refs/tags/v2"}
    names |= {
        "remote": "refs/remotes/origin/next",
        "replace": f"refs/replace/{base}",
        "ORIG_HEAD": "ORIG_HEAD",
    }
    if kept_by in names:
        git(project, "update-ref", names[kept_by], future)
    if kept_by == "packed":
        git(project, "gc", "--quiet")
    if kept_by == "notes":
        git(project, "notes", "add", "--message", f"{MARKER} {future}", base)
    assert MARKER.encode() in all_bytes(project)

    packed = packed_base(author, case_on(tmp_path / "case", "../project", base), tmp_path / "packed")

    everything = all_bytes(packed)
    assert b"one\nmore\n" in everything
    for secret in (MARKER.encode(), future.encode(), bytes.fromhex(future)):
        assert secret not in everything


@pytest.mark.parametrize("way", ["folder", "address", "bundle", "worktree"])
def test_the_objects_are_exactly_those_that_the_base_reaches(author, project, tmp_path, way):
    git(project, "switch", "--create", "side", "HEAD~1")
    commit(project, {"side.txt": "dated after the base, and yet its ancestor"}, date="2030-01-01T00:00:00Z")
    git(project, "switch", "trunk")
    git(project, "merge", "--no-edit", "side")
    base = git(project, "rev-parse", "HEAD")
    commit(project, {"a.txt": MARKER}, date="2020-01-01T00:00:00+13:00")
    git(project, "tag", "--annotate", "--message=early", "v0", date="2020-01-01T00:00:00-11:00")
    git(project, "bundle", "create", tmp_path / "project.bundle", "--all")
    git(project, "worktree", "add", "--detach", tmp_path / "linked")
    places = {
        "folder": project,
        "address": project.as_uri(),
        "bundle": "../project.bundle",
        "worktree": "../linked",
    }

    packed = packed_base(author, case_on(tmp_path / "case", places[way], base), tmp_path / "packed")

    assert stored_objects(packed) == reachable_objects(project, base) < stored_objects(project)
    assert git(packed, "for-each-ref", "--format=%(objectname) %(refname)") == f"{base} refs/heads/main"


@pytest.mark.parametrize(
    ("oldest_first", "digest"),
    [
        (False, "sha256:d9b9f03a6a586b972e8ab3c4cb12e684423680cfa38250b08fb752298c2c4fb1"),
        (True, "sha256:ed861950c3248a8c8f36cc3a15472c7a3dd5e3d68d4fafd762c3ee3708d3e05f"),
    ],
)
def test_the_bytes_of_a_base_never_change(project, tmp_path, oldest_first, digest):
    """Case ids rest on this digest: if it moves, no sealed case can be sealed again to its own id."""
    lines = [f"the line numbered {number}\n" for number in range(5000)]
    commit(project, {"long.txt": "".join(lines)})
    commit(project, {"long.txt": "".join(["new\n", *lines[2500:], "newer\n", *lines[:2000]])})
    loose = tree_digest(walk(export(project, "HEAD", tmp_path / "loose", oldest_first=oldest_first)))
    git(project, "-c", "core.compression=1", "gc", "--quiet", "--aggressive")
    repacked = tree_digest(walk(export(project, "HEAD", tmp_path / "repacked", oldest_first=oldest_first)))
    assert repacked == loose == digest


def test_a_lock_that_names_no_packing_keeps_its_base(author, project, tmp_path):
    case = case_on(tmp_path / "case", "../project", "trunk")
    new = packed_base(author, case, tmp_path / "new")
    write_files(case, {"case.lock": (case / "case.lock").read_text().replace('packing = "oldest-first"', "")})
    stored = packed_base(author, case, tmp_path / "stored")
    expected = export(project, "HEAD", tmp_path / "expected", oldest_first=False)
    assert tree_digest(walk(stored)) == tree_digest(walk(expected)) != tree_digest(walk(new))


@pytest.fixture
def objects_read(monkeypatch):
    read, find = [], GitRepository.find
    monkeypatch.setattr(GitRepository, "find", lambda self, name: read.append(name) or find(self, name))
    return read


def test_a_history_is_packed_once_for_every_command_and_for_its_neighbours(
    author, project, tmp_path, objects_read
):
    oldest = git(project, "rev-parse", "HEAD~1:a.txt")
    case = case_on(tmp_path / "case", "../project", "trunk")
    settings, prepare = (case / "case.toml").read_text(), '[environment]\nprepare = ["touch", "built"]'
    write_files(case, {"case.toml": settings.replace("[environment]", prepare)})
    first = packed_base(author, case, tmp_path / "first")
    again = packed_base(author, case, tmp_path / "again")
    assert (first / "built").exists()
    assert tree_digest(walk(again)) == tree_digest(walk(first))

    commit(project, {"a.txt": "one\nmore\nand more\n"})
    neighbour = packed_base(author, case_on(tmp_path / "next", "../project", "trunk"), tmp_path / "neighbour")

    assert objects_read.count(oldest) == 1
    assert tree_digest(walk(neighbour)) == tree_digest(walk(export(project, "HEAD", tmp_path / "afresh")))


def test_what_is_remembered_of_other_commits_changes_no_byte(project, tmp_path, monkeypatch):
    lines = [f"the line numbered {number}\n" for number in range(200)]
    for number in range(3):
        git(project, "switch", "--quiet", "--create", f"side-{number}")
        commit(project, {f"deep/side-{number}.txt": "".join(lines[number:])})
        git(project, "switch", "--quiet", "trunk")
        commit(project, {"deep/long.txt": "".join(lines[number:])})
        git(project, "merge", "--quiet", "--no-edit", f"side-{number}")
    for number, revision in enumerate(["HEAD~2", "HEAD", "HEAD~3", "side-2", "HEAD~1", "HEAD"]):
        monkeypatch.setattr("ambit_replay.cases.git.history._COMMITS_AT_ONCE", 2)
        remembered = export(project, revision, tmp_path / f"remembered-{number}", memo=tmp_path / "memo")
        monkeypatch.undo()
        afresh = export(project, revision, tmp_path / f"afresh-{number}")
        assert tree_digest(walk(remembered)) == tree_digest(walk(afresh))
        assert stored_objects(remembered) == reachable_objects(project, revision)


def test_a_pack_that_was_cut_elsewhere_is_not_reused(project, tmp_path):
    export(project, "HEAD", tmp_path / "whole", memo=tmp_path / "memo")
    cut = [git(project, "rev-parse", "HEAD")]
    shallow = export(project, "HEAD", tmp_path / "shallow", memo=tmp_path / "memo", shallow=cut)
    assert stored_objects(shallow) == reachable_objects(shallow, "HEAD") < reachable_objects(project, "HEAD")


def test_damage_to_a_packed_base_is_repaired(author, project, tmp_path):
    case = case_on(tmp_path / "case", "../project", "trunk")
    first = packed_base(author, case, tmp_path / "first")
    kept = author.options().home_folder() / "store" / "bases"
    for path in [*kept.glob("*.history"), *kept.glob("blobs/*/*")]:
        path.write_bytes(path.read_bytes().replace(b"one\nmore", b"one\nless") + b"\0")
    assert tree_digest(walk(packed_base(author, case, tmp_path / "again"))) == tree_digest(walk(first))


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_git_accepts_a_long_history_of_odd_files(tmp_path, algorithm):
    odd = ["a b", "-rf", "new\nline", os.fsdecode(b"caf\xe9"), "a.b", "a/b", "a-b", "é/*", 'q"\\']
    files = dict.fromkeys(odd, b"x\r\n") | {"empty": b"", ".gitattributes": "a.b export-ignore\n"}
    project = new_repository(tmp_path / "project", files, f"--object-format={algorithm}")
    (project / "link").symlink_to("/etc/passwd")
    (project / "a.b").chmod(0o755)
    chance = random.Random(1)
    lines = [chance.randbytes(chance.randrange(200)) + b"\n" for _ in range(1500)]
    for _ in range(55):
        start, other = chance.randrange(len(lines)), chance.randrange(len(lines))
        lines[start : start + chance.randrange(9)] = [chance.randbytes(300), *lines[other : other + 4]]
        commit(project, {"changing": b"".join(lines)})

    exported = export(project, "HEAD", tmp_path / "exported")

    def without_git(folder):
        return tree_digest(walk(folder, skip=lambda path: path == b".git"))

    assert without_git(exported) == without_git(project)
    [pack] = (exported / ".git" / "objects" / "pack").glob("*.pack")
    assert pack.stat().st_size < 4 * len(b"".join(lines))
    git(exported, "index-pack", "--strict", "-o", tmp_path / "gits.idx", pack)
    assert (tmp_path / "gits.idx").read_bytes() == pack.with_suffix(".idx").read_bytes()
    assert git(exported, "fsck", "--full", "--unreachable") == git(exported, "status", "--short") == ""
    assert stored_objects(exported) == reachable_objects(project, "HEAD")


def test_a_shallow_base_stays_the_same_once_the_clone_is_deeper(author, project, tmp_path):
    base = commit(project, {"c.txt": "three"})
    git(project, "switch", "--create", "next")
    future = [commit(project, {"a.txt": f"{MARKER} {number}"}, date=LATER) for number in range(3)]
    git(tmp_path, "clone", "--depth=2", "--no-single-branch", project.as_uri(), "clone")
    assert future[1] in (tmp_path / "clone" / ".git" / "shallow").read_text()
    case = case_on(tmp_path / "case", "../clone", base)

    shallow = packed_base(author, case, tmp_path / "shallow")
    git(tmp_path / "clone", "fetch", "--unshallow")

    assert tree_digest(walk(packed_base(author, case, tmp_path / "again"))) == tree_digest(walk(shallow))
    assert git(shallow, "rev-list", "--count", "HEAD") == "2"
    assert git(shallow, "fsck", "--full") == ""
    assert not any(each.encode() in all_bytes(shallow) for each in future)


def test_nothing_that_a_repository_configures_runs(project, tmp_path, monkeypatch):
    commit(project, {".gitattributes": "* filter=trap diff=trap\n"})
    git(project, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", "--no-checkout", project.as_uri(), "partial")
    trap = write_files(tmp_path / "hooks", {"trap": f"#!/bin/sh\ntouch {tmp_path}/sprung\nexit 1\n"}) / "trap"
    trap.chmod(0o755)
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        (trap.parent / hook).symlink_to(trap)
    for repository in (project, tmp_path / "partial"):
        git(repository, "config", "core.hooksPath", trap.parent)
        for key in ("core.fsmonitor", "core.pager", "filter.trap.smudge", "remote.origin.uploadpack"):
            git(repository, "config", key, trap)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "another"))

    exported = export(project, "HEAD", tmp_path / "exported")
    with pytest.raises(InputError, match="lacks the blob"):
        export(tmp_path / "partial", "HEAD", tmp_path / "from-partial")

    assert not (tmp_path / "sprung").exists()
    assert str(trap).encode() not in all_bytes(exported)


def test_a_submodule_is_vendored_at_its_commit_or_refused(project, tmp_path):
    inner = new_repository(tmp_path / "inner", {"inner.txt": "innermost"})
    library = new_repository(tmp_path / "library", {"library.txt": "as it was"})
    git(library, "submodule", "add", inner, "inner")
    commit(library, {})
    git(project, "submodule", "add", "--name", "named otherwise", library, "vendor/library")
    git(project, "submodule", "update", "--init", "--recursive")
    commit(project, {})
    git(tmp_path, "clone", project, "plain")
    commit(project / "vendor" / "library", {"library.txt": MARKER}, date=LATER)

    exported = export(project, "HEAD", tmp_path / "exported")
    git(project, "submodule", "deinit", "--force", "--all")

    assert (exported / "vendor/library/library.txt").read_text() == "as it was"
    assert (exported / "vendor/library/inner/inner.txt").read_text() == "innermost"
    assert MARKER.encode() not in all_bytes(exported)
    assert tree_digest(walk(export(project, "HEAD", tmp_path / "again"))) == tree_digest(walk(exported))
    assert git(exported, "status", "--short") == ""
    with pytest.raises(InputError, match="The submodule vendor/library is at"):
        export(tmp_path / "plain", "HEAD", tmp_path / "refused")


def test_an_lfs_object_is_vendored_or_refused(project, tmp_path):
    content = b"a large file\n" * 1000
    digest = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n"
    commit(
        project, {"data/.gitattributes": "*.bin filter=lfs\n", "data/a.bin": pointer, "example.txt": pointer}
    )
    stored = f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}"
    for number, held in enumerate([{}, {stored: content[:-1]}]):
        with pytest.raises(InputError, match=r"data/a\.bin is kept in Git LFS"):
            export(write_files(project, held), "HEAD", tmp_path / f"refused-{number}")

    exported = export(write_files(project, {stored: content}), "HEAD", tmp_path / "exported")

    assert (exported / "data/a.bin").read_bytes() == content
    assert (exported / "example.txt").read_text() == pointer
    assert git(exported, "status", "--short") == ""


@pytest.mark.parametrize("name", [b"..", b".git", b".GIT", b"a/b"])
def test_a_path_that_would_escape_or_pose_as_git_is_refused(project, tmp_path, name):
    item = b"40000 %b\0%b" % (name, bytes.fromhex(git(project, "rev-parse", "HEAD:deep")))
    tree = git(project, "hash-object", "-t", "tree", "-w", "--literally", "--stdin", stdin=item)
    with pytest.raises(InputError, match="cannot be checked out safely"):
        export(project, git(project, "commit-tree", "-m", "odd", tree), tmp_path / "out" / "exported")
    assert not list((tmp_path / "out").rglob("b.txt"))


def test_an_object_that_is_not_what_its_id_says_is_refused(project, tmp_path):
    one, other = (git(project, "rev-parse", f"HEAD:{path}") for path in ("a.txt", "deep/b.txt"))
    stored = project / ".git" / "objects"
    (stored / one[:2] / one[2:]).unlink()
    shutil.copy(stored / other[:2] / other[2:], stored / one[:2] / one[2:])
    with pytest.raises(InputError, match=f"{one} in .* is damaged"):
        export(project, "HEAD", tmp_path / "exported")


def test_a_branch_that_moves_does_not_move_a_locked_case(author, project, tmp_path):
    case = case_on(tmp_path / "case", "../project", "trunk")
    first = author("seal", case, "-o", tmp_path / "first", "--json").json["cases"]
    commit(project, {"a.txt": MARKER}, date=LATER)
    assert author("seal", case, "-o", tmp_path / "second", "--json").json["cases"] == first
