"""What the distribution and token specifications allow, and hosted registries are reported to do."""

import contextlib
import email.utils
import json
import random
import time
from types import SimpleNamespace

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.oci.client import RegistryRepository
from ambit_replay.store.oci.reference import Reference
from tests.publishing.registry import IDENTITY_TOKEN, Front, serving
from tests.support.cases import write_case
from tests.support.people import Person


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sealed")
    author = Person(folder, "author")
    author("seal", write_case(folder / "greeting"), "-o", folder / "bundle")
    return author, folder / "bundle"


@pytest.fixture
def publish(sealed):
    author, bundle = sealed
    return lambda *words, **options: author("publish", bundle, *words, **options)


@pytest.fixture
def behind(registry, docker_config):
    with contextlib.ExitStack() as servers:

        def start(front):
            host = servers.enter_context(serving(front))
            docker_config(host)
            return host

        yield start


def error(status, code, message):
    return status, {}, json.dumps({"errors": [{"code": code, "message": message}]}).encode()


def test_a_repository_that_exists_only_once_pushed_to(with_tokens, docker_config, publish):
    docker_config(with_tokens.host)
    publish(f"{with_tokens.host}/new/cases", "--private")


def test_an_identity_token_signs_in(with_tokens, docker_config, publish):
    for token, code in (("another", 2), (IDENTITY_TOKEN, 0)):
        docker_config(auths={with_tokens.host: {"identitytoken": token}})
        assert token not in publish(f"{with_tokens.host}/closed/azure", code=code).err


def test_a_broken_token_service_does_not_pass_for_privacy(with_tokens, docker_config, publish):
    docker_config(with_tokens.host)
    assert "with no token" in publish(f"{with_tokens.host}/flaky/cases", "--private", code=4).err
    assert with_tokens.everything_in("flaky/cases")[1:] == [b"{}"]


@pytest.mark.parametrize("name", ["unnamed", "redirected"])
def test_only_a_refusal_shows_that_a_repository_is_private(registry, behind, publish, name):
    def habit(request, relay):
        if request.path == "/storage":
            return 403, {}, b""
        if request.command in ("GET", "HEAD") and "/blobs/" in request.path:
            if name == "unnamed":
                return 404, {}, b""
            if request.command == "GET" and "Authorization" not in request.headers:
                return 307, {"Location": "/storage"}, b""
        return relay()

    refusal = publish(f"{behind(Front(registry, habit))}/{name}", "--private", code=2)
    assert "without signing in" in refusal.err
    assert registry.everything_in(name)[1:] == [b"{}"]


def test_no_cookie_is_returned_and_an_upload_address_is_kept_as_given(registry, behind, publish):
    signed = "&blank=&signature=a%20b,c"

    def habit(request, relay):
        is_upload = request.command == "PUT" and "/uploads/" in request.path
        if "Cookie" in request.headers or (is_upload and signed not in request.path):
            return error(403, "FORBIDDEN", "no")
        status, headers, body = relay()
        if request.command == "POST" and status == 202:
            headers["Location"] += signed
        return status, {**headers, "Set-Cookie": "sid=1; Path=/"}, body

    publish(f"{behind(Front(registry, habit))}/fussy")


def test_a_registrys_own_reason_is_shown(registry, behind, publish):
    def habit(request, relay):
        return error(404, "NAME_UNKNOWN", "create it\x1b[2J first") if request.command == "POST" else relay()

    said = publish(f"{behind(Front(registry, habit))}/absent", code=4).err
    assert "404 NAME_UNKNOWN (create it[2J first)" in said


def test_a_registry_that_limits_layers_gets_smaller_manifests(
    registry, behind, sealed, publish, tmp_path, monkeypatch
):
    def habit(request, relay):
        if request.body.count(b'"digest"') > 4 and b'"layers"' in request.body:
            return error(405, "UNSUPPORTED", "too many layers")
        return relay()

    place = f"{behind(Front(registry, habit))}/few"
    assert "too many layers" in publish(place, "--private", code=4).err
    monkeypatch.setattr("ambit_replay.distribution.to_registry._FEW_LAYERS", 3)
    publish(place, "--private")
    assert not sealed[0]("pull", place, "-o", tmp_path / "pulled", "--json").json["withheld"]


def test_another_host_is_given_no_password(registry, behind, publish):
    seen = []

    def elsewhere(request, _relay):
        seen.append((request.path, request.headers.get("Authorization")))
        return 401, {"Www-Authenticate": f'Bearer realm="http://{other}/token"'}, b""

    with serving(Front(registry, elsewhere)) as other:
        host = behind(Front(registry, lambda *_: (307, {"Location": f"http://{other}/moved"}, b"")))
        publish(f"{host}/moved", code=2, http_proxy=f"http://{other}", no_proxy="", NO_PROXY="")
    assert seen == [("/moved", None)]


def test_tls_is_checked_and_never_left(registry, behind, sealed, publish, tmp_path):
    def habit(request, relay):
        if "/secure/" in request.path:
            request.headers["X-Forwarded-Proto"] = "https"
        return relay()

    front = Front(registry, habit)
    trusted = {"SSL_CERT_FILE": str(front.use_tls(tmp_path))}
    host = f"https://{behind(front)}"
    assert "SSL_CERT_FILE" in publish(f"{host}/secure", code=4).err
    pinned = publish(f"{host}/secure", "--private", "--json", **trusted).json["pinned"]
    sealed[0]("pull", pinned, "-o", tmp_path / "pulled", **trusted)
    assert "without TLS" in publish(f"{host}/misconfigured", code=4, **trusted).err


@pytest.fixture
def upload(registry, behind, tmp_path, monkeypatch):
    """Sends 2,500 bytes through a front with some habit, in chunks of 1,000, and checks what was stored."""
    monkeypatch.setattr("ambit_replay.store.oci.client.UPLOAD_CHUNK_BYTES", 1000)
    data, blobs = random.Random(tmp_path.name).randbytes(2500), Blobs(tmp_path / "store")
    blob = blobs.put(data)

    def send(habit):
        reference = Reference(behind(Front(registry, habit)), "chunks")
        with RegistryRepository(reference, pushing=True) as repository:
            repository.upload(blob, blobs)
        assert registry.blob_path(blob.digest).read_bytes() == data

    return send


@pytest.mark.parametrize(
    ("least", "sizes"), [("", [1000, 1000, 500]), ("2000", [2000, 500]), ("4000", [2500])]
)
def test_a_large_blob_goes_in_chunks_no_smaller_than_the_registry_asks(upload, least, sizes):
    seen = []

    def habit(request, relay):
        seen.append(len(request.body))
        status, headers, body = relay()
        return status, {**headers, "OCI-Chunk-Min-Length": least}, body

    upload(habit)
    assert list(filter(None, seen)) == sizes


def test_a_registry_that_takes_no_chunks_gets_the_blob_whole(upload):
    upload(lambda request, relay: error(405, "UNSUPPORTED", "no") if request.command == "PATCH" else relay())


@pytest.mark.parametrize("least", ["", "4000"], ids=["in chunks", "whole"])
@pytest.mark.parametrize("header", ["3", "date", "soon"])
def test_every_kind_of_request_waits_as_long_as_a_busy_registry_asks(upload, monkeypatch, header, least):
    waits, refused = [], set()
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(time=time.time, sleep=waits.append))

    def habit(request, relay):
        if request.command not in refused:
            refused.add(request.command)
            moment = email.utils.formatdate(time.time() + 100, usegmt=True)
            return 429, {"Retry-After": moment if header == "date" else header}, b""
        status, headers, body = relay()
        return status, {**headers, "OCI-Chunk-Min-Length": least}, body

    upload(habit)
    assert refused == {"POST", "PUT"} | (set() if least else {"PATCH"})
    expected = {"3": [3], "date": [pytest.approx(100, abs=20)], "soon": []}[header]
    assert waits == expected * len(refused)


@pytest.mark.parametrize(("seconds", "requests"), [("1", 6), ("3600", 1)])
def test_a_registry_that_stays_busy_is_reported(upload, monkeypatch, seconds, requests):
    seen = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(time=time.time, sleep=lambda _: None))

    def habit(request, _relay):
        seen.append(request.command)
        return 429, {"Retry-After": seconds}, b""

    with pytest.raises(MachineError, match="is limiting your requests"):
        upload(habit)
    assert len(seen) == requests
