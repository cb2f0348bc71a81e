import os
from pathlib import Path

import pytest

from ambit_replay.errors import MachineError

pytest.register_assert_rewrite("tests.support")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a skip fails: it would hide a missing program."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def cache():
    """Kept between test runs, so that each environment is downloaded once."""
    folder = Path.home() / ".cache" / "ambit-replay-tests" / "cache"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="session", autouse=True)
def _nothing_of_the_users(cache, tmp_path_factory):
    """No test may find the user's own keys, trust or model credentials."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AMBIT_REPLAY_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")):
                patch.delenv(name)
        patch.setenv("AMBIT_REPLAY_HOME", str(tmp_path_factory.mktemp("default-home")))
        patch.setenv("AMBIT_REPLAY_CACHE", str(cache))
        yield


@pytest.fixture(scope="session")
def environments(cache):
    from ambit_replay.environments.manager import Environments

    return Environments(cache)


@pytest.fixture(scope="session")
def tools(environments):
    from ambit_replay.environments.sandbox_tools import Tools

    return Tools(environments)


@pytest.fixture(scope="session", params=["bubblewrap", "docker"])
def sandbox(request, tools, tmp_path_factory):
    from ambit_replay.sandbox.select import open_sandbox

    try:
        opened = open_sandbox(request.param, tools, tmp_path_factory.mktemp("scratch"))
    except MachineError as error:
        pytest.skip(f"{request.param} does not work here: {error.message}")
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def sandbox_name(sandbox):
    """The name of each sandbox that works here, for `--sandbox`."""
    return sandbox.record.name


@pytest.fixture(scope="session")
def machines_work(tools, tmp_path_factory):
    """Skips where no sandbox can open a machine."""
    from tests.support.machines import open_or_skip

    open_or_skip("auto", tools, tmp_path_factory.mktemp("scratch")).close()


@pytest.fixture
def person(tmp_path):
    """Makes a person, by name, with an empty home."""
    from tests.support.people import Person

    return lambda name: Person(tmp_path, name)


@pytest.fixture
def author(person):
    return person("author")
