import contextlib
import math
import types

import pytest

from ambit_replay.gateway.replay import timing
from ambit_replay.store.blobs import Blobs
from tests.gateway.bench import Bench
from tests.support.model_server import ModelServer


@pytest.fixture
def bench(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Bench(stack.enter_context(ModelServer()), Blobs(tmp_path / "store"), stack)


@pytest.fixture
def clock(monkeypatch):
    """The replay's clock, which moves only when it sleeps. `woke` has the time after each sleep."""
    clock = types.SimpleNamespace(now=0, woke=[], oversleep=0)

    async def sleep(seconds):
        # What rounding leaves of a wait may be too small to add.
        clock.now = max(clock.now + seconds + clock.oversleep, math.nextafter(clock.now, math.inf))
        clock.woke.append(clock.now)

    monkeypatch.setattr(timing, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(timing, "asyncio", types.SimpleNamespace(sleep=sleep))
    return clock
