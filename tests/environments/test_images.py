import base64
import json
import os
import re
import struct
import tarfile
from http.server import BaseHTTPRequestHandler

import pytest
import requests

from ambit_replay.environments.manager import Environments
from ambit_replay.errors import InputError, MachineError
from ambit_replay.store.files import remove_tree
from tests.environments.helpers import ask, listening, refusing, run, sha256, tar_of
from tests.publishing.registry import IDENTITY_TOKEN, running_registry, token_service

OCI = "application/vnd.oci.image"
# With these an image needs nothing added, so that a test of its files downloads nothing.
SYSTEM = dict.fromkeys(["bin/bash", "bin/cat", "bin/sh", "usr/bin/env", "lib64/ld-linux-x86-64.so.2"], b"#!")
LOGIN = ("author", "test-password")
HTPASSWD = "author:$2b$04$8A1Rrk4.CfSnuPnKAJ/kkexeTC.LXJxYIfihx6dxjYKOi7zGVD6F2"


class Image:
    def __init__(self, *layers, architecture="amd64", variables=(), owners=None, **settings):
        self.blobs = {}
        config = {"os": "linux", "architecture": architecture, "config": {"Env": list(variables), **settings}}
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self._add("config.v1+json", json.dumps(config).encode()),
            "layers": [self._add("layer.v1.tar+gzip", tar_of(layer, "gz", owners)) for layer in layers],
        }
        self.manifest = json.dumps(manifest).encode()
        self.entry = self._add("manifest.v1+json", self.manifest)
        self.entry["platform"] = {"os": "linux", "architecture": architecture}

    def _add(self, kind, data):
        self.blobs[sha256(data)] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{sha256(data)}", "size": len(data)}

    def save(self, folder):
        files = {f"blobs/sha256/{name}": data for name, data in self.blobs.items()}
        (folder / "image.tar").write_bytes(tar_of({"index.json": index_of(self), **files}))
        return "image.tar"


def index_of(*images):
    index = {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json"}
    return json.dumps(index | {"manifests": [image.entry for image in images]}).encode()


def files_of(environments, request):
    return environments.provide(environments.lock(request), request.blobs).folder


def test_layers_are_flattened(empty, tmp_path):
    lower = {
        **SYSTEM,
        "gone/a": b"",
        "cleared/old": b"",
        "real": None,
        "way": (tarfile.SYMTYPE, "/real"),
        "first": b"1",
    }
    upper = {
        ".wh.gone": b"",
        "cleared/new": b"",
        "cleared/.wh..wh..opq": b"",
        "way/through": b"",
        "second": (tarfile.LNKTYPE, "first"),
        "device": (tarfile.CHRTYPE, ""),
    }
    root = files_of(empty, ask(tmp_path, image=Image(lower, upper, {"first": b"2"}).save(tmp_path)))
    assert not {"gone", ".wh.gone", "device"} & set(os.listdir(root))
    assert (os.listdir(root / "cleared"), os.listdir(root / "real")) == (["new"], ["through"])
    assert ((root / "first").read_text(), (root / "second").read_text()) == ("2", "1")


def test_an_image_is_fitted_to_the_sandbox(empty, tmp_path):
    accounts = b"postgres:x:70:70::/:/bin/sh\nubuntu:x:1000:1000::/:/bin/sh\n"
    layer = {**SYSTEM, "etc/passwd": accounts, "workspace/left": b"", "oracle": (tarfile.SYMTYPE, "/etc")}
    image = Image(layer, variables=["PATH=/bin", "MODE=a=b", "HOME=/root"])
    request = ask(tmp_path, candidate=True, image=image.save(tmp_path))
    lock, root = empty.lock(request), files_of(empty, request)
    assert (lock.placement, lock.variables) == ("root", {"PATH": "/bin", "MODE": "a=b"})
    assert (lock.origin.pin, lock.packages, lock.libc) == (image.entry["digest"], (), None)
    assert re.findall(r"(?m)^\w+", (root / "etc/passwd").read_text()) == ["postgres", "sandbox"]
    assert os.listdir(root / "workspace") == os.listdir(root / "oracle") == []


@pytest.mark.parametrize(("target", "gets_tools"), [("sh", False), ("/gone/bash", True), ("bash", True)])
def test_an_image_gets_our_shell_if_its_own_is_a_link_to_nothing(environments, tmp_path, target, gets_tools):
    image = Image({**SYSTEM, "bin/bash": (tarfile.SYMTYPE, target)}, variables=["PATH=/bin"])
    assert bool(environments.lock(ask(tmp_path, image=image.save(tmp_path))).tools) == gets_tools


def test_an_images_bytecode_stays_valid_only_if_it_was(empty, tmp_path):
    def compiled(time):
        return struct.pack("<H2sIII", 3531, b"\r\n", 0, time, len(b"pass")) + b"code"

    # The members of these layers are dated 0.
    layer = {"app/__pycache__/new.cpython-312.pyc": compiled(0), "app/new.py": b"pass"}
    layer |= {"app/__pycache__/old.cpython-312.pyc": compiled(7), "app/old.py": b"pass"}
    root = files_of(empty, ask(tmp_path, image=Image(SYSTEM, layer).save(tmp_path)))
    time = int((root / "app/new.py").stat().st_mtime)
    assert (root / "app/__pycache__/new.cpython-312.pyc").read_bytes() == compiled(time)
    assert (root / "app/__pycache__/old.cpython-312.pyc").read_bytes() == compiled(7)


def test_another_archive_outdates_the_lock(empty, tmp_path):
    request = ask(tmp_path, image=Image(SYSTEM).save(tmp_path))
    lock = empty.lock(request)
    assert empty.is_current(lock, request)
    Image(SYSTEM, {"more": b""}).save(tmp_path)
    assert not empty.is_current(lock, request)


def test_a_bad_archive_says_why(empty, tmp_path):
    with pytest.raises(InputError, match="neither a file nor an OCI layout"):
        empty.lock(ask(tmp_path, image="image.tar"))
    with pytest.raises(InputError, match="is for linux/arm64, not linux/amd64"):
        empty.lock(ask(tmp_path, image=Image(SYSTEM, architecture="arm64").save(tmp_path)))
    image = Image(SYSTEM)
    image.blobs[list(image.blobs)[1]] = tar_of({"swapped": b""})
    with pytest.raises(InputError, match="does not match its digest"):
        empty.lock(ask(tmp_path, image=image.save(tmp_path)))
    (tmp_path / "image.tar").write_bytes(tar_of({"index.json": b"[]"}))
    with pytest.raises(InputError, match="cannot be read"):
        empty.lock(ask(tmp_path, image="image.tar"))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    (folder / "users").write_text(HTPASSWD)
    with running_registry(folder, {"htpasswd": {"realm": "tests", "path": str(folder / "users")}}) as started:
        yield started.host


def push(registry, *images):
    address = f"http://{registry}/v2/team/app"

    def put(target, data, kind="application/octet-stream"):
        requests.put(target, data, headers={"Content-Type": kind}, auth=LOGIN).raise_for_status()

    for image in images:
        for name, data in image.blobs.items():
            upload = requests.post(f"{address}/blobs/uploads/", auth=LOGIN).headers["Location"]
            put(f"{upload}&digest=sha256:{name}", data)
        put(f"{address}/manifests/{image.entry['digest']}", image.manifest, image.entry["mediaType"])
    put(f"{address}/manifests/stable", index_of(*images), f"{OCI}.index.v1+json")
    return f"sha256:{sha256(index_of(*images))}"


@pytest.fixture
def docker_config(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    return tmp_path / "config.json"


def test_a_moved_tag_never_changes_a_locked_case(registry, docker_config, empty, tmp_path):
    first = push(registry, Image(SYSTEM, architecture="arm64"), Image(SYSTEM, {"version": b"1"}))
    request = ask(tmp_path, image=f"{registry}/team/app:stable")
    with pytest.raises(InputError, match="401") as refusal:
        empty.lock(request)
    assert "docker login" in refusal.value.remedy
    login = base64.b64encode(":".join(LOGIN).encode()).decode()
    docker_config.write_text(json.dumps({"auths": {registry: {"auth": login}}}))
    lock = empty.lock(request)
    assert lock.origin.pin == first
    assert registry.encode() not in lock.to_bytes()

    second = push(registry, Image(SYSTEM, {"version": b"2"}))

    stranger = Environments(tmp_path / "stranger", offline=True)
    assert stranger.is_current(lock, request)
    assert (stranger.provide(lock, request.blobs).folder / "version").read_text() == "1"
    assert Environments(empty.cache).lock(request).origin.pin == second
    assert empty.lock(ask(tmp_path, image=f"{registry}/team/app:stable@{first}")).root == lock.root


def test_a_registry_that_hands_out_tokens_is_asked_for_one(docker_config, empty, tmp_path):
    image = Image(SYSTEM)
    answers = {f"/v2/app/blobs/sha256:{name}": data for name, data in image.blobs.items()}
    answers["/v2/app/manifests/latest"] = image.manifest

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = b'{"token": "granted"}' if self.path.startswith("/token?") else None
            if self.headers["Authorization"] == "Bearer granted":
                body = answers[self.path]
            self.send_response(200 if body else 401)
            realm = f"http://{self.headers['Host']}/token"
            self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",scope="repository:app:pull"')
            self.end_headers()
            self.wfile.write(body or b"")

    with listening(Handler) as server:
        lock = empty.lock(ask(tmp_path, image=f"127.0.0.1:{server.server_port}/app"))
    assert lock.origin.pin == image.entry["digest"]


def test_an_identity_token_signs_in_to_pull_an_image(docker_config, empty, tmp_path):
    with token_service(tmp_path) as auth, running_registry(tmp_path, auth) as registry:
        # Only a user who has signed in is told that the image does not exist.
        for token, answer in (("another", "refused you"), (IDENTITY_TOKEN, "has no image")):
            docker_config.write_text(json.dumps({"auths": {registry.host: {"identitytoken": token}}}))
            with pytest.raises(InputError, match=answer) as raised:
                empty.lock(ask(tmp_path, image=f"{registry.host}/closed/app"))
            assert "docker-daemon:" in raised.value.remedy


def test_a_registry_that_is_down_is_the_machines_failure(empty, tmp_path):
    with refusing() as address, pytest.raises(MachineError, match="could not be pulled"):
        empty.lock(ask(tmp_path, image=f"{address}/app"))


@pytest.fixture(scope="module")
def engine():
    import docker

    try:
        client = docker.from_env()
    except docker.errors.DockerException:
        pytest.skip("there is no Docker engine")
    yield client
    client.close()


@pytest.fixture(scope="module")
def built(engine, passing, tmp_path_factory):
    case = tmp_path_factory.mktemp("case")
    for folder in ("oracle", "a-home/keys", "a-home/store"):
        (case / folder).mkdir(parents=True)
    for name in ("oracle/answer", "a-home/keys/identity.key", "case.toml", "case.lock", "ignored", "kept"):
        (case / name).write_text(name)
    (case / ".dockerignore").write_text("ignored\n")
    (case / "Containerfile").write_text("FROM scratch\nCOPY . /app\nENV GREETING=hello\n")
    request = ask(case, containerfile="Containerfile")
    return request, passing.lock(request)


def test_a_containerfile_runs_on_each_sandbox_without_the_oracle_or_a_home(built, passing, sandbox):
    request, lock = built
    output = run(
        sandbox, passing.provide(lock, request.blobs), lock.variables, "echo $GREETING; /bin/sh -c 'ls /app'"
    )
    assert output.split() == ["hello", "Containerfile", "kept"]


def test_a_built_root_is_rebuilt_without_its_recipe(built, passing, monkeypatch):
    request, lock = built
    remove_tree(passing.provide(lock, request.blobs).folder)
    with refusing() as address:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://{address}")
        assert Environments(passing.cache, offline=True).provide(lock, request.blobs).digest == lock.root
        with pytest.raises(MachineError, match="needs the Docker engine"):
            Environments(passing.cache).lock(request)


def test_only_what_a_build_reads_outdates_its_lock(built, passing):
    request, lock = built
    for name, is_current in (
        ("case.lock", True),
        ("ignored", True),
        ("oracle/answer", True),
        ("kept", False),
    ):
        (request.folder / name).write_text("changed")
        assert passing.is_current(lock, request) == is_current
        (request.folder / name).write_text(name)


def test_a_failed_build_shows_its_log(engine, empty, tmp_path):
    (tmp_path / "Containerfile").write_text("FROM scratch\nCOPY absent /\n")
    with pytest.raises(InputError, match=r"(?s)could not be built: COPY failed.*Step 2/2 : COPY absent"):
        empty.lock(ask(tmp_path, containerfile="Containerfile"))


def test_an_image_in_the_engine_and_its_saved_archive_give_one_root(engine, empty, tmp_path):
    tag = os.urandom(8).hex()
    engine.api.import_image_from_data(tar_of(SYSTEM), "ambit-replay-test", tag)
    try:
        lock = empty.lock(ask(tmp_path, image=f"docker-daemon:ambit-replay-test:{tag}"))
        image = engine.images.get(f"ambit-replay-test:{tag}")
        (tmp_path / "saved.tar").write_bytes(b"".join(image.save()))
    finally:
        engine.api.remove_image(f"ambit-replay-test:{tag}")
    assert lock.origin == empty.lock(ask(tmp_path, image="saved.tar")).origin
