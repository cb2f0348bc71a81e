import functools

import pytest

from ambit_replay.gateway import server as core
from ambit_replay.gateway.upstream.retry_policy import RetryPolicy
from tests.support.cases import write_case


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    """The command line has no say over how long the gateway bears with a provider."""
    quick = functools.partial(RetryPolicy, first_retry=0.01, rate_limit_patience=0.2, outage_patience=0.2)
    monkeypatch.setattr(core, "RetryPolicy", quick)


@pytest.fixture
def case(tmp_path):
    return write_case(tmp_path / "greeting")


@pytest.fixture
def result(tmp_path):
    return tmp_path / "result"
