"""Whom a witness serves, within what limits, and what survives when it is killed."""

import contextlib
import datetime
import http.client
import ipaddress
import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from ambit_replay.trust.identity import new_signing_key
from ambit_replay.witness import connection, protocol
from tests.models.callers import PRICES, write_caller
from tests.support.model_server import Say
from tests.support.results import Opened
from tests.support.witness import port_of, serving, witness_process

RUNS = 64
TWO_CALLS = (
    'ask("First."); greet("hello" if "hello" in ask("Second.", stream=os.urandom(1)[0] < 128) else "")'
)


def post(url, path, data, headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port_of(url), timeout=30)) as client:
        client.request("POST", path, data, headers or {})
        response = client.getresponse()
        return response.status, response.read().decode(errors="replace")


def entries(notary):
    with contextlib.closing(sqlite3.connect(notary.home / "witness" / "log.sqlite")) as log:
        return Counter(kind for (kind,) in log.execute("SELECT kind FROM entries"))


def test_it_serves_only_runners_whom_it_trusts(run, url, person, author, notary, result, server):
    stranger = person("stranger")
    assert "does not trust you" in run(url, "--trust", author.key, by=stranger, code=3).json["error"]
    assert not result.exists()
    notary("trust", "add", stranger.key, "--role", "runner")
    run(url, "--trust", author.key, by=stranger, code=5)
    assert len(server.received) == 1


def test_it_refuses_a_bad_request_without_waiting_for_its_body(url):
    promise = {"Content-Length": str(2**30)}
    for path in (protocol.RUNNER_PATH, protocol.CALL_PATH, protocol.STOP_PATH):
        assert "larger than the limit" in post(url, path, (2**29).to_bytes(4), promise)[1]
        assert post(url, path, protocol.frame(b"{}"), promise)[0] in (400, 403)
        assert post(url, path, b"")[0] == 400
    assert post(url, "/v1/chat/completions", b"{}")[0] == 404


def test_a_request_that_is_repeated_or_changed_gets_nothing_new(run, url, notary, server, monkeypatch):
    send, sent = connection.WitnessConnection.send, []

    def keeping(self, path, *frames, headers=None):
        sent.append((path, b"".join(map(protocol.frame, frames)), headers))
        return send(self, path, *frames, headers=headers)

    monkeypatch.setattr(connection.WitnessConnection, "send", keeping)
    run(url)
    before = entries(notary)
    statuses = [post(url, *each)[0] for each in sent]
    assert statuses == [403 if path == protocol.CALL_PATH else 200 for path, _, _ in sent]
    path, data, headers = next(each for each in sent if each[0] == protocol.CALL_PATH)
    assert "not signed" in post(url, path, data.replace(b'"id":1', b'"id":2'), headers)[1]
    assert "not the one that was signed" in post(url, path, data.replace(b"What", b"Whom"), headers)[1]
    assert (entries(notary), len(server.received)) == (before, 1)


def test_a_runners_cost_limit_outlasts_a_restart(run, notary, server, tmp_path):
    (prices := tmp_path / "prices.toml").write_text(PRICES)
    with serving(notary, server, prices=prices, max_cost=1) as url:
        run(url)
    with serving(notary, server, prices=prices, max_cost=1) as url:
        said = run(url, into=tmp_path / "second", code=4)
    assert "spent all that the witness allows" in said.err
    assert len(server.received) == 1


def test_plain_http_is_for_loopback_alone(run, notary):
    assert "unencrypted" in run("http://witness.invalid", code=2).json["error"]
    assert (
        "only on loopback" in notary("witness", "serve", "--port", 0, "--host", "witness.invalid", code=2).err
    )


def test_it_serves_https(author, notary, reader, server, bundle, caller, result, tmp_path):
    key, name = new_signing_key(), x509.Name.from_rfc4514_string("CN=witness")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "witness.pem").write_bytes(certificate.public_bytes(pem) + secret)
    with serving(notary, server, certificate=path) as url:
        command = ("run", bundle, "-c", caller, "-o", result, "--witness", url)
        assert "No secure connection" in author(*command, code=4).err
        author.in_new_process(*command, SSL_CERT_FILE=str(path))
    assert reader("verify", result, "--json").json["witnessed"] == 1


def test_a_plan_resumes_after_its_witness_was_down(run, notary, reader, server, result, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE", 0.2)
    monkeypatch.setattr("ambit_replay.runs.witness_client._FIRST_PATIENCE", 0)
    with contextlib.ExitStack() as witness:
        url = witness.enter_context(witness_process(notary, server))

        def script(_):
            if len(server.received) == 2:
                witness.close()
            return Say("hello")

        server.script = script
        assert "cannot be reached" in run(url, "--repeat", 3, "--jobs", 1, code=4).json["error"]
    assert "cannot be reached" in run(url, "--repeat", 3, code=4).json["error"]
    with serving(notary, server, port_of(url)):
        assert [each["attempts"] for each in run(url, "--repeat", 3).json["runs"]] == [1, 2, 1]
    summary = reader("verify", result, "--json").json["witness"]["summary"]
    assert (summary["runs"], summary["discarded"], summary["unexplained"]) == (3, 1, 0)


@pytest.mark.parametrize("runs", [4, pytest.param(RUNS, marks=pytest.mark.long)])
def test_no_attempt_is_lost_or_doubled_when_it_is_killed_midway(
    run, author, notary, reader, server, caller, result, runs
):
    in_flight, restarted = threading.Semaphore(0), threading.Event()

    def script(request):
        if b"Second" not in request.raw:
            return Say("hello")
        in_flight.release()
        return Say("hello there", after=2, wait=restarted)

    server.script = script
    write_caller(caller, TWO_CALLS)
    with ThreadPoolExecutor(1) as pool:
        with witness_process(notary, server) as url:
            running = pool.submit(run, url, "--repeat", runs, "--jobs", runs)
            assert all(in_flight.acquire(timeout=300) for _ in range(runs))
        restarted.set()
        with serving(notary, server, port_of(url)):
            assert running.result().json["counts"]["valid_task_success"] == runs
    attempts = sum(map(len, Opened(result, author).records.attempts.values()))
    assert entries(notary) == {"plan": 1, "start": attempts, "receipt": attempts, "closing": 1}
    found = reader("verify", result, "--json").json
    assert (found["witnessed"], found["witness"]["summary"]["unexplained"]) == (runs, 0)
    assert found["witness"]["summary"]["discarded"] == attempts - runs
