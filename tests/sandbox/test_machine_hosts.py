"""Machines on hosts that give less: a runner who is not root, and one who cannot have several ids."""

import contextlib
import os
import subprocess
import sys

import pytest

from ambit_replay.errors import InputError, MachineError, VerificationError
from ambit_replay.sandbox.base import MachineSpec
from ambit_replay.sandbox.image_permissions import PERMISSIONS_FILE, Permissions, format_permissions
from ambit_replay.sandbox.machine import layers, local
from ambit_replay.sandbox.select import open_machine_sandbox
from ambit_replay.store.trees.archives import entries_of
from ambit_replay.store.trees.entries import Attributes, Entry, Kind
from ambit_replay.store.trees.tar import tar_chunks
from tests.support.jobs import make_tree
from tests.support.programs import PROJECT, require_program

# Becomes `nobody`, with a range of ids and a Python that it can reach, in mounts that nothing else sees.
AS_NOBODY = """
import os, subprocess, sys, types
from pathlib import Path
from ambit_replay.sandbox.machine.local import LocalMachines
from ambit_replay.store.trees.entries import Tree
from tests.support.jobs import printed
from tests.support.machines import Changes, opened

root, ranges = sys.argv[1:]
LocalMachines().close()
for source, target in {(root, "/mnt"), (ranges, "/etc/subuid"), (ranges, "/etc/subgid")}:
    subprocess.run(["mount", "--bind", source, target], check=True)
os.setgroups([]), os.setgid(65534), os.setuid(65534)
sys.executable, changes = "/mnt/opt/env/bin/python", Changes()
tools = types.SimpleNamespace(python=lambda: Tree("", Path("/mnt")))
with opened(LocalMachines(), tools, capture=changes) as machine:
    script = "chown 7:8 /etc/hosts; python -c \\"import os; os.rename('/home', '/root/home')\\"; id -u"
    print(printed(machine.work(script)), changes.listing())
"""


def test_a_runner_who_is_not_root_gets_the_same_machine(tools, tmp_path):
    require_program("newuidmap")
    if os.geteuid() != 0:
        pytest.skip("the contract tests have already run as a user who is not root")
    (ranges := tmp_path / "ranges").write_text("nobody:1900000000:65536\n")
    ranges.chmod(0o644)
    command = ["unshare", "--mount", sys.executable, "-c", AS_NOBODY, tools.python().folder, ranges]
    done = subprocess.run(
        command, cwd=PROJECT, capture_output=True, text=True, env={"PATH": os.environ["PATH"]}
    )
    assert done.returncode == 0, done.stderr
    changes = {
        "etc/hosts": "file 644 7:8",
        "home": "deleted 0 0:0",
        "root/home": "folder 755 0:0",
        "root/home/sandbox": "folder 755 0:0",
    }
    assert done.stdout == f"0\n {changes}\n"


def test_without_a_range_of_ids_the_error_says_how_to_get_one(tmp_path):
    require_program("newuidmap")
    (tmp_path / "subuid").write_text(f"other:100000:65536\n{os.geteuid()}:200000:1000\n")
    with pytest.raises(MachineError, match="subuid gives") as raised:
        local._mappers(tmp_path)
    assert "usermod --add-subuids" in raised.value.remedy


def test_without_newuidmap_auto_takes_docker(tools, tmp_path, monkeypatch):
    monkeypatch.setattr(local.os, "geteuid", lambda: 4321)
    monkeypatch.setattr(local.shutil, "which", lambda name: None)
    with pytest.raises(MachineError, match="needs the program newuidmap"):
        open_machine_sandbox("bubblewrap", tools, tmp_path)
    try:
        sandbox = open_machine_sandbox("auto", tools, tmp_path)
    except MachineError as error:
        pytest.skip(error.message)
    with contextlib.closing(sandbox):
        assert sandbox.record.name == "docker"


def test_docker_refuses_to_emulate_a_machine(tools, tmp_path):
    with pytest.raises(MachineError) as raised:
        open_machine_sandbox("docker", tools, tmp_path, "linux/arm64")
    if "Docker engine" in raised.value.message:
        pytest.skip(raised.value.message)
    assert "without emulation" in raised.value.message


def test_the_other_sandboxes_import_nothing_for_machines():
    program = """if True:
        import sys, ambit_replay.runtime, ambit_replay.sandbox.bubblewrap.backend
        import ambit_replay.sandbox.docker.backend
        print([name for name in sys.modules if name.startswith("ambit_replay.sandbox.machine")])
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_an_image_with_an_owner_past_a_machines_ids_is_refused(tmp_path):
    listed = format_permissions([(b"file", Permissions(0o644, 70_000))])
    root = make_tree(tmp_path, {PERMISSIONS_FILE: listed, "file": b""})
    with pytest.raises(InputError, match="/file belongs to 70000:0"):
        list(layers.added_entries(MachineSpec(root)))
    owned = Entry(b"file", Kind.FILE, attributes=Attributes(0o644, 0, user=70_000))
    with pytest.raises(VerificationError, match="not a valid tree"):
        list(entries_of(tar_chunks([owned]), "The changes"))
