import os
import subprocess
import sys

import pytest

from tests.effects.bench import example_gate, locked_opa
from tests.support.programs import PROJECT


@pytest.fixture(scope="session")
def whole():
    """Set EFFECTS_IN_FULL=1 for every suite on both sandboxes, and both sweeps entire."""
    return bool(os.environ.get("EFFECTS_IN_FULL"))


@pytest.fixture(scope="session")
def suites(tmp_path_factory, whole):
    folder = tmp_path_factory.mktemp("suites")
    sample = [] if whole else ["--kills", "6"]
    subprocess.run([sys.executable, "-B", PROJECT / "examples/effects/write.py", folder, *sample], check=True)
    return folder


@pytest.fixture(scope="session")
def gates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gates")
    return {strategy: example_gate(f"gate-{strategy}", folder) for strategy in ("protocol", "structured")}


@pytest.fixture(scope="session")
def opa(environments, tmp_path_factory):
    return locked_opa(environments, tmp_path_factory.mktemp("blobs"))
