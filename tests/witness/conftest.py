import functools

import pytest

from ambit_replay.gateway.upstream.retry_policy import RetryPolicy
from tests.models.callers import write_caller
from tests.support.cases import write_case
from tests.support.model_server import ModelServer, Say
from tests.support.witness import serving


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    quick = functools.partial(RetryPolicy, first_retry=0.01, rate_limit_patience=0.05, outage_patience=0.05)
    monkeypatch.setattr("ambit_replay.witness.calls.RetryPolicy", quick)


@pytest.fixture
def server():
    with ModelServer(lambda _: Say("hello")) as server:
        yield server


@pytest.fixture
def notary(person, author):
    """The witness's operator. The author is also the runner."""
    notary = person("notary")
    notary("trust", "add", author.key, "--role", "runner")
    return notary


@pytest.fixture
def url(notary, server):
    with serving(notary, server) as url:
        yield url


@pytest.fixture
def reader(person, author, notary):
    reader = person("reader")
    reader("trust", "add", author.key)
    reader("trust", "add", notary.key, "--role", "witness")
    return reader


@pytest.fixture
def bundle(author, tmp_path):
    author("seal", write_case(tmp_path / "greeting"), "-o", tmp_path / "bundle")
    return tmp_path / "bundle"


@pytest.fixture
def caller(tmp_path):
    return write_caller(tmp_path / "caller")


@pytest.fixture
def result(tmp_path):
    return tmp_path / "result"


@pytest.fixture
def run(author, bundle, caller, result):
    """Runs the caller through a witness."""

    def run(url, *flags, into=result, code=0, by=author, **variables):
        command = ("run", bundle, "-c", caller, "-o", into, "--witness", url, "--json", *flags)
        return by(*command, code=code, **variables)

    return run
