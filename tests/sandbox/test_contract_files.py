"""Every sandbox: the trees that a job is shown, and the changes that come back."""

import os

import pytest

from ambit_replay.sandbox.base import Mount
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries, pack, tree_digest
from ambit_replay.store.trees.entries import CHANGED_MTIME, TREE_MTIME, Entry, Kind, file_entry, walk
from tests.support.jobs import Captured, bash, make_job, make_tree, printed, python

FILES = {
    "becomes-folder": b"file",
    "becomes-link/inner": b"inner",
    "edited": b"before",
    "gone/deep/file": b"gone",
    "kept/file": b"kept",
    "remade/again/old": b"old",
    "remade/old": b"old",
    "remade/same": b"same",
    "script": b"#!/bin/sh\n",
    "touched": b"touched",
}


@pytest.fixture(scope="module", params=["small", "large"])
def base(request, tmp_path_factory):
    """A sandbox may copy a small base and overlay a large one."""
    padding = {f"padding/{number}": b"" for number in range(2100 if request.param == "large" else 0)}
    link = Entry(b"link", Kind.LINK, target=b"kept")
    return make_tree(tmp_path_factory.mktemp("base"), FILES | padding, link)


def test_every_kind_of_change_comes_back_even_after_a_crash(sandbox, tools, base, tmp_path):
    sentinel = tmp_path / "sentinel"
    sentinel.write_text("the host's own bytes")
    script = f"""
        set -e
        rm becomes-folder; mkdir becomes-folder; echo -n new >becomes-folder/new
        rm -r becomes-link; ln -s {tmp_path} becomes-link
        echo -n after! >edited
        rm -r gone link
        mkdir link empty; echo -n kept >link/file
        rm -r remade; mkdir -p remade/again; echo -n same >remade/same
        chmod +x script; touch touched; chmod 600 kept/file
        printf 'a\\r\\n\\0' >$'odd\\xff name'
        ln -s {sentinel} to-host; ln -s /oracle/check.py to-oracle
        mkfifo pipe
        mkdir locked; echo -n hidden >locked/file; chmod 0 locked/file locked .
        kill -SEGV $$
    """
    captured = Captured()
    outcome = sandbox.run(
        make_job(tools, bash(script), mounts=[Mount("/workspace", base, True, None, captured)])
    )

    assert outcome.exit_code == 139, outcome
    assert captured.entries == [
        (b"becomes-folder", ("folder", b"")),
        (b"becomes-folder/new", ("file", b"new")),
        (b"becomes-link", ("link", bytes(tmp_path))),
        (b"edited", ("file", b"after!")),
        (b"empty", ("folder", b"")),
        (b"gone", ("deleted", b"")),
        (b"kept/file", ("file", b"kept")),
        (b"link", ("folder", b"")),
        (b"link/file", ("file", b"kept")),
        (b"locked", ("folder", b"")),
        (b"locked/file", ("file", b"hidden")),
        (b"odd\xff name", ("file", b"a\r\n\0")),
        (b"pipe", ("pipe", b"")),
        (b"remade/again/old", ("deleted", b"")),
        (b"remade/old", ("deleted", b"")),
        (b"remade/same", ("touched", b"")),
        (b"script", ("executable", b"#!/bin/sh\n")),
        (b"to-host", ("link", bytes(sentinel))),
        (b"to-oracle", ("link", b"/oracle/check.py")),
        (b"touched", ("touched", b"")),
    ]
    assert tree_digest(walk(base.folder)) == base.digest


def test_changes_are_laid_over_a_tree_before_the_job_starts(sandbox, tools, base):
    def changes():
        yield file_entry(b"edited", b"laid")
        yield Entry(b"gone", Kind.DELETED)
        yield Entry(b"tool", Kind.EXECUTABLE, 19, chunks=[b"#!/bin/sh\necho ran\n"])

    script = """
        for folder in /workspace /output; do
            cd $folder; cat edited; ./tool; test -e gone || stat -c '%n %a %Y' edited kept kept/file
            { echo -n more >>edited; } 2>/dev/null || echo read-only
        done
    """
    captured = Captured()
    mounts = [Mount("/workspace", base, True, changes, captured), Mount("/output", base, False, changes)]
    seen = f"laidran\nedited 644 {CHANGED_MTIME}\nkept 755 {TREE_MTIME}\nkept/file 644 {TREE_MTIME}\n"
    assert printed(sandbox.run(make_job(tools, bash(script), mounts=mounts))) == f"{seen}{seen}read-only\n"
    assert captured.entries == [
        (b"edited", ("file", b"laidmore")),
        (b"gone", ("deleted", b"")),
        (b"tool", ("executable", b"#!/bin/sh\necho ran\n")),
    ]


def test_a_later_job_sees_the_modes_links_pipes_and_order_of_times(sandbox, tools, base, tmp_path):
    script = """
        set -e
        echo >key; chmod 600 key; echo >shared; chmod 2666 shared; chmod 1777 kept; mkfifo -m 620 pipe
        echo one >first; ln first second; ln script alias; mv remade/old moved
        touch -d @1500000000 dated; touch -d @5 ancient
        mkdir locked; echo >locked/file; ln locked/file locked/twin; chmod 0 locked/file; chmod 500 locked
        for name in z touched a edited; do sleep 0.03; touch $name; done
    """
    look = """
        stat -c '%n %a %h %F' key shared pipe first script locked/file locked/twin; stat -c %a kept locked
        [ first -ef second ] && stat -c %Y dated ancient moved
        ls -t a ancient dated edited remade/same touched z
    """
    archives, blobs = [], Blobs(tmp_path)
    first = Mount("/workspace", base, True, None, lambda entries: archives.append(pack(entries, blobs)))
    left = printed(sandbox.run(make_job(tools, bash(script + look), mounts=[first])))
    assert left.split()[-7:] == ["edited", "a", "touched", "z", "dated", "remade/same", "ancient"]

    def changes():
        yield from archive_entries(archives[0], blobs, "The changes", touched=True)
        yield file_entry(b"hidden-test", b"")

    later = bash(f"{look} [ hidden-test -nt edited ]")
    assert (
        printed(sandbox.run(make_job(tools, later, mounts=[Mount("/workspace", base, True, changes)])))
        == left
    )
    assert b"touched" not in [entry.path for entry in archive_entries(archives[0], blobs, "The changes")]


def test_an_ordered_tree_is_listed_by_name_and_changes_as_any_other(sandbox, tools, base):
    script = "ls -U; ls -U remade; mv remade moved; rm -r edited gone; mkdir gone; ls gone moved/again"
    plain, ordered = Captured(), Captured()
    for capture in (plain, ordered):
        mount = Mount("/workspace", base, True, None, capture, ordered=capture is ordered)
        listed = printed(sandbox.run(make_job(tools, bash(script), mounts=[mount]))).split()
    # Some kernels list a tmpfs from its oldest name, and most from its newest.
    newest_first = listed[0] == "touched"
    top, inner = (sorted(os.listdir(base.folder / name), reverse=newest_first) for name in (".", "remade"))
    assert listed == [*top, *inner, "gone:", "moved/again:", "old"]
    assert ordered.entries == plain.entries


def test_emptying_a_tree_is_a_change_and_leaving_it_alone_is_none(sandbox, tools, base):
    emptied, untouched = Captured(), Captured()
    mounts = [Mount("/workspace", base, True, None, emptied), Mount("/output", base, True, tuple, untouched)]
    outcome = sandbox.run(make_job(tools, bash("rm -r *; stat -c %Y /output"), mounts=mounts))
    assert printed(outcome) == f"{CHANGED_MTIME}\n"
    assert emptied.entries == [(name, ("deleted", b"")) for name in sorted(os.listdir(bytes(base.folder)))]
    assert untouched.entries == []


def test_a_folder_of_an_ordinary_base_can_be_renamed(sandbox, tools, tmp_path):
    captured = Captured()
    mounts = [Mount("/workspace", make_tree(tmp_path, {"old/file": b"x"}), True, None, captured)]
    printed(sandbox.run(make_job(tools, python("import os; os.rename('old', 'new')"), mounts=mounts)))
    assert captured.entries == [
        (b"new", ("folder", b"")),
        (b"new/file", ("file", b"x")),
        (b"old", ("deleted", b"")),
    ]


def test_a_read_only_tree_runs_but_cannot_be_changed(sandbox, tools, tmp_path):
    tool = Entry(b"tool", Kind.EXECUTABLE, 19, chunks=[b"#!/bin/sh\necho ran\n"])
    tree = make_tree(tmp_path / "a name, with:signs", {"file": b"x"}, tool)
    untouched = Captured()
    mounts = [Mount("/input", tree), Mount("/output", writable=True, capture=untouched)]
    script = "cd /input; ./tool; echo >file || rm file || chmod 777 file || touch new || ls -A /oracle"
    outcome = sandbox.run(make_job(tools, bash(script), mounts=mounts))
    assert printed(outcome) == "ran\n"
    assert outcome.stderr.kept.count(b"Read-only file system") == 4
    assert untouched.entries == []


def test_folders_deeper_than_a_tree_can_hold_give_no_entries(sandbox, tools, base):
    program = """
        import os
        for _ in range(2500):
            os.mkdir("d")
            os.chdir("d")
    """
    captured = Captured()
    outcome = sandbox.run(
        make_job(tools, python(program), mounts=[Mount("/workspace", base, True, None, captured)])
    )
    assert (outcome.limit, outcome.files_lost, captured.entries) == ("disk", True, [])
