"""This machine's own apt, given the settings that a sandbox gets."""

import contextlib
import functools
import os
import socket
import socketserver
import subprocess
import threading

import pytest

from ambit_replay.gateway.mirrors.apt_sources import AptSystem
from ambit_replay.gateway.mirrors.clients import ADDRESS, ports_of, root_settings
from tests.environments.helpers import listening
from tests.mirrors.upstream import OS_RELEASE
from tests.support.cases import write_files
from tests.support.programs import require_program

ONE_LINE = """
deb [trusted=yes] http://deb.mirror.invalid/debian bookworm main
deb [trusted=yes] http://security.mirror.invalid/debian-security bookworm-security main
deb [trusted=yes] http://third-party.invalid/apt their-own main
"""
DEB822 = """
Types: deb
URIs: https://cache.of-the-operator.invalid/repository/apt-proxy
Suites: bookworm bookworm-security
Components: main
Trusted: yes
"""


class Relay(socketserver.BaseRequestHandler):
    """Joins a TCP connection to a Unix socket, as a sandbox does."""

    def __init__(self, path, *arguments):
        self._path = path
        super().__init__(*arguments)

    def handle(self):
        def pump(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with socket.socket(socket.AF_UNIX) as inner:
            inner.connect(str(self._path))
            threading.Thread(target=pump, args=(self.request, inner), daemon=True).start()
            pump(inner, self.request)


def download_with_apt(client, folder, sources):
    with listening(functools.partial(Relay, client.session.socket)) as relay:
        (file,) = root_settings(["debian"])
        settings = b"".join(file.chunks).decode().replace(ADDRESS, f"http://127.0.0.1:{relay.server_port}")
        own = f'Dir "{folder}";\nAPT::Sandbox::User "root";\nDir::State::status "/dev/null";\n'
        empty = {"var/lib/apt/lists/partial/.keep": "", "var/cache/apt/.keep": ""}
        write_files(folder, {file.path.decode(): settings, "own.conf": own, **sources, **empty})
        subprocess.run(
            "apt-get update && apt-get download bookworm bookworm-security",
            shell=True,
            check=True,
            cwd=folder,
            env={"APT_CONFIG": str(folder / "own.conf"), "PATH": os.environ["PATH"]},
        )
    return sorted(path.name.partition("_")[0] for path in folder.glob("*.deb"))


@pytest.mark.parametrize(
    ("sources", "refused"),
    [
        ({"etc/apt/sources.list": ONE_LINE}, ("http://third-party.invalid/apt/dists/their-own/InRelease",)),
        ({"etc/apt/sources.list.d/own.sources": DEB822}, ()),
    ],
)
def test_apt_works_with_the_images_own_sources_and_again_from_the_tape(mirrors, tmp_path, sources, refused):
    require_program("apt-get")
    tape = None
    for name in ("recorded", "replayed"):
        with mirrors(sources=sources, tape=tape) as client:
            assert download_with_apt(client, tmp_path / name, sources) == ["bookworm", "bookworm-security"]
            tape = client.finish()
        assert (tape.refused[:1], tape.untaped, len(tape.packages())) == (refused, (), 2)
        assert ".invalid" not in repr((tape.files, tape.not_found))


def test_a_source_on_loopback_gets_a_port_since_apt_uses_no_proxy_for_it():
    image = AptSystem.read(OS_RELEASE, [("a.list", "deb http://localhost:3142/debian bookworm main")])
    assert ports_of(["debian"], image) == (14101, 3142)
