import contextlib

import pytest

from ambit_replay.store.blobs import Blobs
from tests.gateway.bench import Bench
from tests.support.model_server import ModelServer


@pytest.fixture
def bench(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Bench(stack.enter_context(ModelServer()), Blobs(tmp_path / "store"), stack)
