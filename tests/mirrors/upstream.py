"""A Python index, a conda channel and an apt archive of our own, on one loopback server."""

import base64
import contextlib
import functools
import gzip
import hashlib

from tests.environments.helpers import Channel, FolderHandler, Index, listening, sha256, tar_of

LOGIN = "operator:hunter2-of-the-operator"
LIBRARY = "def version():\n    return {!r}\n"
OS_RELEASE = "ID=debian\nVERSION_CODENAME=bookworm\n"


class Upstream:
    """Has `library` 1.0, from before the tests' cutoff, and 2.0 from after it. It wants `LOGIN`.

    `asked` lists each request. `answers` replace files, by path, with a status and headers or a function.
    """

    def __init__(self, folder):
        self.folder, self.asked, self.answers = folder, [], {}
        self.index, self.channel = Index(folder / "simple"), Channel(folder / "conda-forge")
        for version, year in (("1.0", 2024), ("2.0", 2026)):
            self.index.add_wheel("library", version, {"library.py": LIBRARY.format(version)}, year=year)
            paths = {
                "paths_version": 1,
                "paths": [{"_path": "share/version", "path_type": "hardlink", "size_in_bytes": 3}],
            }
            files, info = {"share/version": version.encode()}, {"info/paths.json": paths}
            self.channel.add("library", version, files, year=year, info=info, old=True)
        self.add_archive("debian", "bookworm", "Mon, 01 Jan 2024 00:00:00 UTC")
        self.add_archive("debian-security", "bookworm-security", "Mon, 01 Jan 2024 00:00:00 UTC")

    @contextlib.contextmanager
    def running(self):
        with listening(functools.partial(_Handler, self, directory=self.folder)) as server:
            self.host = f"127.0.0.1:{server.server_port}"
            self.address = f"http://{LOGIN}@{self.host}"
            self.variables = {
                "AMBIT_REPLAY_PYPI_MIRROR": f"{self.address}/simple",
                "AMBIT_REPLAY_CONDA_MIRROR": f"{self.address}/conda-forge",
                "AMBIT_REPLAY_DEBIAN_MIRROR": f"{self.address}/debian",
            }
            yield self

    def add_archive(self, name, suite, date):
        """An archive with one package, which is named after the suite."""
        root = self.folder / name
        control = f"Package: {suite}\nVersion: 1:1.0+a~b\nArchitecture: all\nMaintainer: -\nDescription: -\n"
        members = {
            "debian-binary": b"2.0\n",
            "control.tar": tar_of({"./control": control.encode()}),
            "data.tar": tar_of({f"./{suite}": b"installed"}),
        }
        deb = b"!<arch>\n" + b"".join(
            f"{member:<16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(data):<10}`\n".encode() + data
            for member, data in members.items()
        )
        filename = f"pool/{'updates/' * ('security' in suite)}main/b/{suite}/{suite}_1.0+a~b_all.deb"
        packages = f"{control}Filename: {filename}\nSize: {len(deb)}\nSHA256: {sha256(deb)}\n".encode()
        lists = {"Packages": packages, "Packages.gz": gzip.compress(packages, mtime=0)}
        release = (
            f"Suite: {suite}\nCodename: {suite}\nDate: {date}\nValid-Until: Tue, 02 Jan 2024 00:00:00 UTC\n"
            "Architectures: all\nComponents: main\nSHA256:\n"
        ) + "".join(
            f" {hashlib.sha256(data).hexdigest()} {len(data)} main/binary-all/{each}\n"
            for each, data in lists.items()
        )
        files = {f"dists/{suite}/main/binary-all/{each}": data for each, data in lists.items()}
        for path, data in {**files, filename: deb, f"dists/{suite}/Release": release.encode()}.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(data)


class _Handler(FolderHandler):
    def __init__(self, upstream, *arguments, **options):
        self._upstream = upstream
        super().__init__(*arguments, **options)

    def send_head(self):
        self._upstream.asked.append((self.path, dict(self.headers)))
        answer = self._upstream.answers.get(self.path) or self._upstream.answers.get("*")
        answer = answer() if callable(answer) else answer
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            answer = (401, {})
        if not answer:
            return super().send_head()
        self.send_response(answer[0], f"Ask {self._upstream.address}")
        for name, value in {**answer[1], "Content-Length": "0"}.items():
            self.send_header(name, value)
        self.end_headers()
        return None
