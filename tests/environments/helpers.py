"""Small packages, images and servers of our own, and short ways to lock and run."""

import contextlib
import functools
import hashlib
import io
import json
import socket
import tarfile
import threading
import zipfile
from datetime import UTC, datetime
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import zstandard

from ambit_replay.environments.request import LockRequest
from ambit_replay.formats.environment import EnvironmentSpec
from ambit_replay.sandbox.base import Job, Limits, Mount
from ambit_replay.store.blobs import Blobs

CUTOFF = datetime(2025, 1, 17, tzinfo=UTC)
LIMITS = Limits(seconds=300, memory=2**30, processes=128, output=2**20, disk=2**28)
PLACEHOLDER = "/build/" + "placehold_" * 8


def ask(folder, *, cutoff=CUTOFF, candidate=False, sandbox=None, base=None, platform="linux/amd64", **spec):
    def open_sandbox():
        assert sandbox, "Nothing here should need a sandbox."
        return sandbox

    blobs = Blobs(folder / "store")
    return LockRequest(
        EnvironmentSpec(**spec), platform, cutoff, candidate, folder, blobs, open_sandbox, base
    )


def run(sandbox, root, variables, script, mounts=()):
    mounts = [Mount("/workspace", writable=True), *mounts]
    outcome = sandbox.run(Job(root, ["bash", "-ec", script], LIMITS, mounts, variables))
    assert outcome.exit_code == 0, outcome.stdout.kept + outcome.stderr.kept
    return outcome.stdout.kept.decode()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def tar_of(members, compression="", owners=None):
    """Bytes are a file, executable if it starts with #!. None is a folder, and (type, target) the rest.

    `owners` gives some members a mode, a user and a group.
    """
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size, member.mode = len(content), 0o755 if content.startswith(b"#!") else 0o644
            else:
                member.type, member.linkname = content or (tarfile.DIRTYPE, "")
            member.mode, member.uid, member.gid = (owners or {}).get(name, (member.mode, 0, 0))
            tar.addfile(member, io.BytesIO(content) if member.size else None)
    return buffer.getvalue()


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def wheel_files(name, version, files, requires=(), entry_points=""):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    return {
        **files,
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {other}\n" for other in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
        f"{info}/RECORD": "",
    }


class FolderHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        if self.path.endswith("/"):
            self.path += "page"
        return super().send_head()

    def guess_type(self, path):
        return "application/vnd.pypi.simple.v1+json" if path.endswith("page") else "application/octet-stream"


@contextlib.contextmanager
def listening(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def serving(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with listening(functools.partial(FolderHandler, directory=folder)) as server:
        yield f"http://127.0.0.1:{server.server_port}"


@contextlib.contextmanager
def refusing():
    """A port of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


class Channel:
    def __init__(self, folder):
        self.folder = folder
        self._listed = {"packages": {}, "packages.conda": {}}
        for subdir in ("noarch", "linux-64"):
            (folder / subdir).mkdir(parents=True)
            (folder / subdir / "repodata.json").write_text(json.dumps(self._listed))

    def add(self, name, version, files, *, year=2024, modes=None, index=None, info=None, old=False):
        """`modes` names the files that hold the placeholder, as text or binary."""
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "linux-64"}
        record |= {"depends": [], "timestamp": int(datetime(year, 6, 1, tzinfo=UTC).timestamp() * 1000)}
        record |= index or {}
        paths = [
            {"_path": path, "prefix_placeholder": PLACEHOLDER, "file_mode": mode}
            for path, mode in (modes or {}).items()
        ]
        about = {"info/index.json": record, "info/paths.json": {"paths": paths}, **(info or {})}
        about = {path: json.dumps(value).encode() for path, value in about.items()}
        if old:
            filename, data = f"{name}-{version}-0.tar.bz2", tar_of(files | about, "bz2")
        else:
            parts = {"info-x.tar.zst": about, "pkg-x.tar.zst": files}
            filename = f"{name}-{version}-0.conda"
            data = zip_of({part: zstandard.compress(tar_of(members)) for part, members in parts.items()})
        (self.folder / "linux-64" / filename).write_bytes(data)
        record |= {"sha256": sha256(data), "size": len(data)}
        self._listed["packages" if old else "packages.conda"][filename] = record
        (self.folder / "linux-64" / "repodata.json").write_text(json.dumps(self._listed))
        return self.folder / "linux-64" / filename


class Index:
    def __init__(self, folder):
        self.folder = folder
        self._files = {}

    def add(self, name, filename, data, *, year=2024):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        (self.folder / name / filename).write_bytes(data)
        listed = {
            "filename": filename,
            "url": filename,
            "hashes": {"sha256": sha256(data)},
            "size": len(data),
        }
        self._files.setdefault(name, []).append(listed | {"upload-time": f"{year}-06-01T00:00:00Z"})
        page = {"meta": {"api-version": "1.1"}, "name": name, "files": self._files[name], "versions": []}
        (self.folder / name / "page").write_text(json.dumps(page))

    def add_wheel(self, name, version, files, *, tag="py3-none-any", year=2024, **about):
        data = zip_of(wheel_files(name, version, files, **about))
        self.add(name, f"{name}-{version}-{tag}.whl", data, year=year)
