"""Outside programs and data that tests use, and skip without."""

import shutil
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


def require_vectors(name):
    """A folder of other people's public test data, kept beside the checkout and never in it."""
    folder = PROJECT.parent / "shared" / "vectors" / name
    if not folder.is_dir():
        pytest.skip(f"the public {name} test data is not at {folder}")
    return folder
