import shutil

import pytest

from ambit_replay.environments.manager import Environments
from ambit_replay.errors import MachineError
from ambit_replay.sandbox.select import open_sandbox
from ambit_replay.store.files import PARTIAL_PREFIX, remove_tree
from tests.environments.helpers import Channel, Index, ask, serving


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """A conda channel of tiny packages, in place of conda-forge."""
    channel = Channel(tmp_path / "served" / "channel")
    with serving(channel.folder.parent) as address:
        monkeypatch.setenv("AMBIT_REPLAY_CONDA_MIRROR", f"{address}/channel")
        yield channel


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A Python package index of our own."""
    index = Index(tmp_path / "index")
    with serving(index.folder) as address:
        monkeypatch.setenv("AMBIT_REPLAY_PYPI_MIRROR", address)
        yield index


@pytest.fixture
def empty(tmp_path):
    """Environments with nothing in their cache."""
    return Environments(tmp_path / "cache")


@pytest.fixture(scope="session")
def passing(environments, tools, tmp_path_factory):
    """Environments that share the lasting cache's downloads and solves, but leave no root in it."""
    tools.python()
    environments.lock(ask(environments.cache))
    cache = tmp_path_factory.mktemp("cache")
    # Another worker may be writing there.
    unfinished = shutil.ignore_patterns(f"{PARTIAL_PREFIX}*")
    shutil.copytree(environments.cache / "solved", cache / "solved", ignore=unfinished)
    (cache / "downloads").symlink_to(environments.cache / "downloads")
    yield Environments(cache)
    remove_tree(cache)


@pytest.fixture(scope="session")
def any_sandbox(tools, tmp_path_factory):
    try:
        opened = open_sandbox("auto", tools, tmp_path_factory.mktemp("scratch"))
    except MachineError as error:
        pytest.skip(error.message)
    yield opened
    opened.close()
