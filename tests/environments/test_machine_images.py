"""What a machine case keeps of its image."""

import dataclasses

import pytest

from ambit_replay.cases.entrypoint import image_processes
from ambit_replay.errors import InputError
from ambit_replay.formats.case import EnvironmentIdentity
from ambit_replay.sandbox.image_permissions import PERMISSIONS_FILE, format_permissions, read_permissions
from ambit_replay.store.trees.archives import EMPTY_TREE, archive_entries
from ambit_replay.store.trees.entries import Tree
from tests.environments.helpers import ask
from tests.environments.test_images import SYSTEM, Image
from tests.support.cases import write_files

ACCOUNTS = b"root:x:0:0::/root:/bin/sh\ndev:x:1000:1000::/home/dev:/bin/sh\n"
FILES = {
    **SYSTEM,
    "etc/passwd": ACCOUNTS,
    "etc/key": b"private",
    "etc/gone": b"",
    "bin/su": b"#!",
    "home/dev": None,
    "tmp/left": b"by the build",
    "workspace/draft": b"text",
}
OWNERS = {
    "etc/key": (0o640, 0, 42),
    "etc/gone": (0o600, 0, 0),
    "bin/su": (0o4755, 0, 0),
    "home/dev": (0o700, 1000, 1000),
}


def locked(environments, folder, image, *, is_machine=True):
    request = dataclasses.replace(ask(folder, image=image.save(folder)), is_machine=is_machine)
    lock = environments.lock(request)
    return request, lock, environments.provide(lock, request.blobs)


def test_owners_users_and_folders_are_kept_only_for_a_machine(empty, tmp_path):
    settings = {"User": "dev:dev", "WorkingDir": "/app", "Volumes": {"/logs/agent": {}}}
    image = Image(FILES, {"etc/.wh.gone": b""}, owners=OWNERS, variables=["LANG=C"], **settings)
    request, lock, root = locked(empty, tmp_path, image)
    assert read_permissions(root) == [
        (b"bin/su", (0o4755, 0, 0)),
        (b"etc/key", (0o640, 0, 42)),
        (b"home/dev", (0o700, 1000, 1000)),
        (b"tmp", (0o1777, 0, 0)),
    ]
    assert (root.folder / "etc/passwd").read_bytes() == ACCOUNTS
    assert (root.folder / "tmp/left").is_file()
    assert (root.folder / "logs/agent").is_dir()
    assert [entry.path for entry in archive_entries(lock.workspace, request.blobs, "It")] == [b"draft"]
    assert (lock.variables["HOME"], lock.variables["LANG"]) == ("/home/dev", "C")
    assert EnvironmentIdentity.of(request.spec, lock).working_folder == "/app"
    assert [(root.folder / path).stat().st_nlink > 1 for path in ("etc/key", "usr/bin/env")] == [False, True]

    _, lock, root = locked(empty, tmp_path, image, is_machine=False)
    assert (read_permissions(root), lock.workspace, list(lock.variables)) == ([], None, ["PATH"])
    assert not (root.folder / "tmp/left").exists()


def test_the_entry_point_and_health_check_become_processes(empty, tmp_path):
    image = Image(SYSTEM, Entrypoint=["/start", "-x"], Healthcheck={"Test": ["CMD-SHELL", "test -e /up"]})
    entrypoint, health = image_processes(locked(empty, tmp_path, image)[1])
    assert entrypoint.command[:3] == ("/start", "-x", "sh")
    assert health.ready == ("/bin/sh", "-c", "test -e /up")
    plain = Image(SYSTEM, Entrypoint=[], Healthcheck={"Test": ["NONE"]})
    assert list(image_processes(locked(empty, tmp_path, plain)[1])) == []


def test_a_working_folder_that_is_no_path_is_refused(empty, tmp_path):
    with pytest.raises(InputError, match="working_folder"):
        locked(empty, tmp_path, Image(SYSTEM, WorkingDir="app"))


def test_a_listed_path_must_stay_inside_the_root(tmp_path):
    paths = [b"../outside", b"/etc", b"link", b"link/outside", b"missing", b"etc/../../outside", b"etc"]
    write_files(tmp_path, {"outside": ""})
    listed = format_permissions((path, (0o777, 1, 2)) for path in paths)
    root = write_files(tmp_path / "root", {PERMISSIONS_FILE.decode(): listed + b"nonsense\0"})
    (root / "link").symlink_to(tmp_path)
    assert read_permissions(Tree(EMPTY_TREE, root)) == [(b"etc", (0o777, 1, 2))]
