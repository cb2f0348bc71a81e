"""Every sandbox's machines: root on a writable root, and changes that keep their owners and modes."""

import pytest

from ambit_replay.errors import InputError
from ambit_replay.sandbox.base import Mount
from ambit_replay.sandbox.image_permissions import PERMISSIONS_FILE, Permissions, format_permissions
from ambit_replay.store.trees.archives import entries_of, tree_digest
from ambit_replay.store.trees.entries import Attributes, Entry, Kind, Tree, file_entry, walk, write_entries
from ambit_replay.store.trees.tar import tar_chunks
from tests.support.jobs import MIB, make_tree, printed, python
from tests.support.machines import Changes

WORK = """
    set -e
    cd /
    mkdir -m 2770 srv; chown 33:44 srv
    echo secret > srv/key; chown 1234 srv/key; chmod 400 srv/key; ln srv/key srv/again
    echo program > etc/tool; chmod 4755 etc/tool
    ln -s /etc/tool srv/link; chown -h 65535:7 srv/link; mkfifo -m 620 srv/pipe
    rm etc/hostname; chown 5:6 etc/hosts; : >> etc/group
    rm -r opt/env/lib/python3.??/json; echo note > tmp/note; echo mine > root/mine
    echo answer > workspace/answer; chown 9 workspace/answer; rm workspace/old; echo gone > dev/shm/gone
"""
SHOW = "cd /; stat -c '%n %A %u:%g %h' srv/* etc/{tool,hosts} tmp/* workspace/*; stat -c '%n %A %g' srv tmp"


@pytest.fixture(scope="module")
def image(tools, tmp_path_factory):
    """The tools' root, as an image that has owners and modes of its own."""
    folder = tmp_path_factory.mktemp("image")
    listed = {
        b"data": Permissions(0o750, 70, 71),
        b"data/deep/key": Permissions(0o600, 70, 71),
        b"data/id": Permissions(0o4755),
        b"data/../../outside": Permissions(0o777),
    }
    program = (tools.python().folder / "opt/env/bin/id").read_bytes()
    own = {
        PERMISSIONS_FILE: format_permissions(listed.items()),
        b"root/shared": b"",
        b"data/deep/key": b"key",
        b"data/id": program,
    }
    write_entries(walk(tools.python().folder), folder)
    write_entries((file_entry(*pair) for pair in own.items()), folder)
    return Tree(tree_digest(walk(folder)), folder)


def test_changes_keep_owners_and_modes_and_make_the_same_machine_again(open_machine, tmp_path):
    base, root, workspace = make_tree(tmp_path, {"old": b"old"}), Changes(), Changes()
    with open_machine(mounts=[Mount("/workspace", base, True, capture=workspace)], capture=root) as machine:
        printed(machine.work(WORK))
        live = printed(machine.test(SHOW))
    listing = root.listing()
    (deleted,) = (path for path in listing if path.startswith("opt/"))
    assert listing == {
        "etc/hostname": "deleted 0 0:0",
        "etc/hosts": "file 644 5:6",
        "etc/tool": "executable 4755 0:0",
        deleted: "deleted 0 0:0",
        "root/mine": "file 644 0:0",
        "srv": "folder 2770 33:44",
        "srv/again": "file 400 1234:44",
        "srv/key": "file 400 1234:44",
        "srv/link": "link 777 65535:7",
        "srv/pipe": "pipe 620 0:44",
        "tmp/note": "file 644 0:0",
    }
    assert workspace.listing() == {"answer": "file 644 9:0", "old": "deleted 0 0:0"}

    def stored(changes):
        tar = list(tar_chunks(changes.entries.values()))
        return lambda: entries_of(tar, "The changes")

    again, mount = Changes(), Mount("/workspace", base, True, stored(workspace))
    with open_machine(mounts=[mount], changes=stored(root), capture=again) as machine:
        assert printed(machine.test(f"{SHOW}; test ! -e /etc/hostname -a ! -e /{deleted}")) == live
        printed(machine.work("true"))
    assert "tmp drwxrwxrwt" in live
    assert tree_digest(again.entries.values()) == tree_digest(root.entries.values())


def test_an_image_keeps_its_owners_and_setuid_programs_and_they_are_no_change(open_machine, image):
    changes = Changes()
    program = """
        import os, subprocess
        key = os.stat("/data/deep/key")
        print(oct(key.st_mode), key.st_uid, key.st_gid, end=" ")
        print(open("/etc/added").read(), os.environ["HOME"], flush=True)
        as_user = {"user": 70, "group": 71, "extra_groups": [4], "env": {"LD_LIBRARY_PATH": "/opt/env/lib"}}
        subprocess.run(["/data/id", "-u"], check=True, **as_user)
        print(subprocess.run(["/opt/env/bin/cat", "/data/deep/key"], user=72).returncode)
        subprocess.run(["/opt/env/bin/cat", "/root/shared"], user=72, check=True)
    """
    with open_machine(image, additions=[file_entry(b"etc/added", b"added")], capture=changes) as machine:
        assert printed(machine.work(python(program))) == "0o100600 70 71 added /root\n0\n1\n"
    assert changes.entries == {}


def test_a_folder_of_the_image_can_be_renamed_but_not_a_mount_point(open_machine, image):
    changes = Changes()
    program = """
        import errno, os
        os.symlink("/", "/tmp/top")
        os.chdir("/etc")
        os.rename("../tmp/top/data/", "/moved")
        for point in ("/oracle", "/workspace", "/proc", "/home"):
            try:
                os.rename(point, "/taken")
            except OSError as error:
                print(errno.errorcode[error.errno])
        print(os.listdir("/home"))
    """
    with open_machine(image, capture=changes) as machine:
        outcome = machine.work(python(program), mounts=[Mount("/home/sandbox")])
    assert printed(outcome) == "EBUSY\nEBUSY\nEBUSY\nEXDEV\n['sandbox']\n"
    assert changes.listing() == {
        "data": "deleted 0 0:0",
        "moved": "folder 750 70:71",
        "moved/deep": "folder 755 0:0",
        "moved/deep/key": "file 600 70:71",
        "moved/id": "executable 4755 0:0",
        "tmp/top": "link 777 0:0",
    }


def test_stored_changes_cannot_steer_a_mount_or_reach_the_host(open_machine, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    changes = [
        *(Entry(point, Kind.LINK, target=b"/tmp") for point in (b"oracle", b"proc", b"opt/candidate")),
        Entry(b"verdict", Kind.DELETED),
        Entry(b"way", Kind.LINK, target=bytes(outside)),
        Entry(b"way/planted", Kind.FILE, attributes=Attributes(0o4755, 0)),
    ]
    secret = Mount("/oracle", make_tree(tmp_path / "oracle", {"secret": b""}))
    with open_machine(changes=lambda: changes) as machine:
        shown = machine.test("ls -A /oracle /tmp /way", mounts=[secret, Mount("/verdict", writable=True)])
        assert printed(shown).split() == ["/oracle:", "secret", "/tmp:", "/way:", "planted"]
        steered = machine.test("true", mounts=[Mount("/opt/candidate")])
        assert (steered.exit_code, steered.probe) == (126, None)
    assert not list(outside.iterdir())


def test_a_jobs_own_mount_hides_the_shared_one_and_is_captured(open_machine, tmp_path):
    base, verdict = make_tree(tmp_path, {"file": b"base"}), Changes()
    with open_machine(mounts=[Mount("/workspace", base, writable=True)], mount_points=["/logs"]) as machine:
        printed(machine.work("echo -n live > file; echo kept > /logs/own; ! touch /oracle/x /verdict/x"))
        mounts = [Mount("/workspace", base), Mount("/logs", writable=True, capture=verdict)]
        assert (
            printed(machine.test("cat file; ls /logs; echo 1 > /logs/reward; ! rm file", mounts=mounts))
            == "base"
        )
        assert printed(machine.test("cat file; ls /logs")) == "liveown\n"
        assert printed(machine.test("ls /workspace /logs; touch /etc/own", own_root=True)).split() == [
            "/logs:",
            "/workspace:",
        ]
        printed(machine.test("test ! -e /etc/own"))
        with pytest.raises(InputError, match="cannot mount /tmp"):
            machine.test("true", mounts=[Mount("/tmp")])
    assert verdict.content("reward") == b"1\n"


def test_the_disk_limit_covers_the_root_and_a_sparse_file_is_cut(open_machine):
    changes, limits = Changes(), {"disk": 2 * MIB}
    with open_machine(capture=changes) as machine:
        assert machine.work("truncate -s 1T /etc/sparse", limits=limits).limit == "disk"
        assert changes.entries["etc/sparse"].size < 3 * MIB
        outcome = machine.test("head -c 1500K /dev/zero | tee /etc/a > /dev/shm/b; sleep 600", limits=limits)
        assert outcome.limit == "disk"
