import json

import pytest

from tests.publishing.registry import HTPASSWD, LOGIN, running_registry, token_service


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    (folder / "htpasswd").write_text(HTPASSWD)
    with running_registry(
        folder, {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    ) as found:
        yield found


@pytest.fixture(scope="session")
def with_tokens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry-with-tokens")
    with token_service(folder) as auth, running_registry(folder, auth) as found:
        yield found


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """Writes the Docker settings that commands find, in place of the user's own."""
    folder = tmp_path / "docker"
    folder.mkdir()
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))

    def write(*hosts, **settings):
        auths = {host: {"auth": LOGIN} for host in hosts}
        (folder / "config.json").write_text(json.dumps({"auths": auths, **settings}))

    write()
    return write


@pytest.fixture
def registry(running, docker_config):
    """A registry that needs a password, which the user has."""
    docker_config(running.host)
    return running
