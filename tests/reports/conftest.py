import os

import pytest
from filelock import FileLock

from tests.reports.world import World


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """Built once, however many workers there are. Tests only read it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "reports-world"
    world = World(folder)
    with FileLock(f"{folder}.lock"):
        if not (folder / "built").exists():
            world.build()
            (folder / "built").touch()
    return world
