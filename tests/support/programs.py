"""Outside programs and data that tests use, and skip without."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
# Where .ci/run puts the programs that it takes from conda-forge.
TOOLS = Path.home() / ".cache" / "ambit-replay-tests" / "tools" / "bin"


def require_program(name):
    found = shutil.which(name) or shutil.which(name, path=TOOLS)
    if not found:
        pytest.skip(f"{name} is not installed")
    return found


def require_docker():
    docker = require_program("docker")
    if subprocess.run([docker, "version"], capture_output=True, check=False).returncode:
        pytest.skip("the Docker engine cannot be reached")
    return docker


def debian_base(cache):
    """An archive of a minimal Debian system, which is made here once so that no registry is needed."""
    folder = cache.with_name("container")
    if not (folder / "base.tar").exists():
        require_program("/usr/sbin/debootstrap")
        if os.geteuid() and subprocess.run(["sh", "-c", "sudo -n true"], check=False).returncode:
            pytest.skip("debootstrap needs root, or sudo without a password")
        subprocess.run([PROJECT / "scripts/build-debian-base", folder], check=True)
    return folder / "base.tar"


def require_vectors(name):
    """A folder of other people's public test data, kept beside the checkout and never in it."""
    folder = PROJECT.parent / "shared" / "vectors" / name
    if not folder.is_dir():
        pytest.skip(f"the public {name} test data is not at {folder}")
    return folder
