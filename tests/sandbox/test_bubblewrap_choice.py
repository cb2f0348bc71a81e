"""Choosing a sandbox and a bwrap, and what a user is told when there is none."""

import subprocess
import sys

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.sandbox import probe
from ambit_replay.sandbox.base import Mount
from ambit_replay.sandbox.bubblewrap import host
from ambit_replay.sandbox.select import open_sandbox
from tests.support.jobs import make_job
from tests.support.programs import PROJECT

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap runs only on Linux")


@linux_only
@pytest.mark.parametrize(("version", "is_used"), [("0.8.0", True), ("1.0", True), ("0.6.1", False)])
def test_the_hosts_bwrap_is_used_only_if_new_enough(tools, tmp_path, monkeypatch, version, is_used):
    installed = tmp_path / "bwrap"
    installed.write_text(f"#!/bin/sh\necho bubblewrap {version}\n")
    installed.chmod(0o755)
    fetched = tools.bubblewrap().folder / "opt/env/bin/bwrap"
    monkeypatch.setenv("PATH", str(tmp_path))
    assert host.find_program(tools).path == str(installed if is_used else fetched)


def test_the_remedy_names_the_setting_that_forbids_namespaces(tmp_path):
    assert "sysctl" not in host.remedy(tmp_path)
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    assert "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0" in host.remedy(tmp_path)


def test_bubblewrap_refuses_another_platform(tools, tmp_path):
    with pytest.raises(MachineError) as refusal:
        open_sandbox("bubblewrap", tools, tmp_path, "linux/riscv64")
    assert "--sandbox docker" in refusal.value.remedy


@linux_only
def test_with_no_sandbox_both_causes_and_remedies_are_given(tools, tmp_path, monkeypatch):
    program = f"""
import pathlib
from ambit_replay.errors import MachineError
from ambit_replay.sandbox.select import open_sandbox
try:
    open_sandbox("auto", None, pathlib.Path({str(tmp_path)!r}))
except MachineError as error:
    print(error.message, error.remedy)
"""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    bwrap = [host.find_program(tools).path, "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    if subprocess.run([*bwrap, "true"], capture_output=True).returncode:
        pytest.skip("bubblewrap does not work here")
    said = subprocess.check_output([*bwrap, sys.executable, "-c", program], cwd=PROJECT, text=True)
    assert "bubblewrap: The bubblewrap sandbox cannot be set up: cannot create a namespace" in said
    assert said.count("\nbubblewrap: ") == said.count("\nDocker: ") == 2


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"interfaces": ["lo", "eth0"]}, "network interface eth0"),
        ({"interfaces": []}, "no loopback"),
        ({"routes": probe.parse_routes("Iface\tDestination\nsit0\t00000000\n", "")}, "route to 00000000"),
        ({"routes": probe.parse_routes("", "fe80 40 0 0 0 0 0 0 1 sit0\n")}, "route to fe80 on sit0"),
        ({"mounts": ["/", "/input", *probe.parse_mounts("1 2 0:3 / /a\\040b rw\n")]}, "mount at /a b"),
        ({"mounts": ["/"]}, "nothing is mounted at /input"),
    ],
)
def test_the_seal_check_names_each_fault(tools, fault, words):
    job = make_job(tools, ["true"], mounts=[Mount("/input")])
    sealed = {"interfaces": ["lo", "sit0"], "routes": [], "mounts": ["/", "/dev/null", "/input"]}
    assert probe.check_seal(job, method="given", **sealed).mounts == ("/", "/input")
    with pytest.raises(MachineError, match=words):
        probe.check_seal(job, method="given", **sealed | fault)
