import contextlib
import http.client
import socket
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from ambit_replay.formats.budget import Budget
from ambit_replay.gateway.mirrors.indexes import Indexes
from ambit_replay.gateway.mirrors.session import MirrorRequest, open_session
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.entries import Tree
from tests.mirrors.upstream import OS_RELEASE, Upstream
from tests.support.cases import write_files


@pytest.fixture
def upstream(tmp_path):
    with Upstream(tmp_path / "upstream").running() as running:
        yield running


@pytest.fixture
def mirrors(tmp_path, upstream, monkeypatch):
    """Opens a session as a new command would, on a Debian image whose apt sources are `sources`."""
    for name, value in upstream.variables.items():
        monkeypatch.setenv(name, value)
    blobs = Blobs(tmp_path / "result")

    @contextlib.contextmanager
    def opened(*, tape=None, offline=False, downloads=None, sources=None, **case):
        root = write_files(tmp_path / "root", {"etc/os-release": OS_RELEASE, **(sources or {})})
        defaults = {"mirrors": ("conda-forge", "debian", "pypi"), "case_class": "synthetic_supplement"}
        definition = SimpleNamespace(**{**defaults, "cutoff": datetime(2025, 1, 17, tzinfo=UTC), **case})
        request = MirrorRequest(
            definition, Budget(downloads=downloads), Tree("", root), blobs, tape, bool(tape), lambda _: None
        )
        stop = threading.Event()
        with (
            contextlib.closing(Indexes(tmp_path / "cache", offline=offline)) as indexes,
            open_session(indexes, request, stop) as session,
        ):
            yield Client(session, stop, blobs)

    return opened


class Client:
    def __init__(self, session, stop, blobs):
        self.session, self.finish, self.stop, self.blobs = session, session.finish, stop, blobs

    def ask(self, target, method="GET", body=None, **headers):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(self.session.socket))
            connection = http.client.HTTPConnection("127.0.0.1", 14101)
            connection.sock = client
            connection.request(method, target, body, headers)
            with connection.getresponse() as response:
                return response.status, response.read()

    def status(self, target, *arguments, **headers):
        return self.ask(target, *arguments, **headers)[0]
