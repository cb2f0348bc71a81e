import contextlib
from functools import partial

import pytest

from tests.support.machines import open_or_skip, opened


@pytest.fixture(scope="session", params=["bubblewrap", "docker"])
def machine_sandbox(request, tools, tmp_path_factory):
    with contextlib.closing(
        open_or_skip(request.param, tools, tmp_path_factory.mktemp("scratch"))
    ) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def open_machine(machine_sandbox, tools):
    """Opens a machine from the settings of a `MachineSpec`, for the length of a block."""
    return partial(opened, machine_sandbox, tools)
