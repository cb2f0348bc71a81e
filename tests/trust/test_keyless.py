import base64
import io
import json
from datetime import timedelta

import id as ambient_identity
import pytest
from sigstore.models import ClientTrustConfig

from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.document import canonical_json, now
from ambit_replay.formats.result import Result, Verdict
from ambit_replay.trust.attestation import authenticate, sign
from ambit_replay.trust.identity import Identity, Secrets, new_signing_key
from tests.support.cases import GREETS, write_candidate, write_case
from tests.support.sigstore import ISSUER, JOB, PERSON, Sigstore
from tests.trust.helpers import DIGEST, a_result, cosign, statement_in

SIGNER = f"{PERSON} via {ISSUER}"


def a_verdict():
    facts = {"judgement": "passed", "exit_status_judged": False, "state": "valid_task_success"}
    return Verdict(signed_at=now(), run=DIGEST, findings={"digest": DIGEST, "size": 0}, **facts)


@pytest.fixture
def context(author, sigstore):
    with CommandContext(author.options(keyless=True, sigstore_config=sigstore.config)) as opened:
        yield opened


@pytest.fixture
def at_a_terminal(monkeypatch):
    """With no browser, the user is shown a link, and types the code that it leads to."""
    typed = io.StringIO("the-code\n")
    typed.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", typed)
    monkeypatch.setattr("webbrowser.open", lambda _: False)


@pytest.mark.parametrize("sigstore", [1, 2], ids=["rekor-v1", "rekor-v2"], indirect=True)
def test_a_keyless_result_is_verified_offline_by_us_and_by_cosign(author, person, sigstore, tmp_path):
    result, auditor = tmp_path / "result", person("auditor")
    case, good = write_case(tmp_path / "greeting"), write_candidate(tmp_path / "good", GREETS)
    author("run", case, "--candidate", good, "-o", result, **sigstore.signing_as())
    assert author("verify", result, "--trust", sigstore.root, "--json").json["trusted"]
    calls = sigstore.calls.total()

    unrooted = auditor("verify", result, "--unknown-signer", code=3).err
    assert "keyless signature that does not hold" in unrooted
    assert PERSON not in unrooted
    auditor("trust", "root", sigstore.root)
    auditor("trust", "add", PERSON, "--issuer", "https://other.example.org", "--name", "namesake")
    assert f"{SIGNER}, whom you do not trust" in auditor("verify", result, code=3).err
    auditor("trust", "add", PERSON, "--issuer", ISSUER)
    assert "the plan has a transparency log entry and an RFC 3161 timestamp" in auditor("verify", result).out

    flags = ("--trusted-root", sigstore.root, "--use-signed-timestamps", "--certificate-oidc-issuer", ISSUER)
    verified, said = cosign(result, tmp_path, *flags, "--certificate-identity", PERSON)
    assert verified, said
    assert not cosign(result, tmp_path, *flags, "--certificate-identity", "eve@example.org")[0]

    auditor("trust", "revoke", SIGNER)
    assert "revoked" in auditor("verify", result, "--unknown-signer", code=3).err
    assert sigstore.calls.total() == calls


def test_a_keyless_judge_is_granted_a_case(world, person, sigstore):
    judge, as_job, key = person("job"), sigstore.signing_as(JOB), world.folder / "job.pub"
    judge("key", "export", "-o", key, **as_job)
    world.author("grant", world.bundle, "--to", key)
    judge("judge", world.undated, "--bundle", world.bundle, *world.trust, code=1, **as_job)
    found = world.auditor("verify", world.undated, "--trust", key, "--trust", sigstore.root, "--json").json
    assert {each["signer"]: each["roles"] for each in found["signers"]}[f"{JOB} via {ISSUER}"] == ["judge"]


@pytest.mark.usefixtures("at_a_terminal")
def test_a_thousand_statements_take_one_login_and_outlive_the_certificate(context, sigstore, capsys):
    # Too short to be used again, as a certificate is near its end.
    sigstore.certificate_life = timedelta(seconds=59)
    verdicts = [sign(a_verdict(), context.keyring.identity()) for _ in range(1000)]
    closing = sign(a_result(), context.keyring.identity())
    assert [sigstore.calls[word] for word in ("login", "signingCert", "entries")] == [1, 1, 1]
    assert {
        authenticate(each.raw, "It", Verdict, roots=context.keyring.policy().roots).signer
        for each in verdicts
    } == {SIGNER}
    read = authenticate(closing.raw, "It", Result, roots=context.keyring.policy().roots)
    assert (read.signer, [each.kind for each in read.timestamps]) == (SIGNER, ["timestamp"])
    assert capsys.readouterr().out == ""


def test_a_github_job_renews_its_certificate(context, sigstore, monkeypatch):
    monkeypatch.setattr(
        "sigstore.oidc.detect_credential", lambda: ambient_identity.detect_credential("sigstore")
    )
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "the-jobs-own")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{sigstore.url}/job-token")
    sigstore.certificate_life = timedelta(seconds=59)
    read = authenticate(
        sign(a_result(), context.keyring.identity()).raw, "It", Result, roots=context.keyring.policy().roots
    )
    assert (read.signer, read.delegates, sigstore.calls["signingCert"]) == (f"{JOB} via {ISSUER}", (), 2)


@pytest.mark.parametrize(
    ("identity", "extension"),
    [(PERSON, "deprecated"), (PERSON, "current"), (f"{'a' * 130}!example.org", "current")],
    ids=["deprecated-issuer", "current-issuer", "username"],
)
def test_each_form_of_fulcios_certificates_is_read(context, sigstore, monkeypatch, identity, extension):
    sigstore.fulcio.issuer_extensions = {extension}
    monkeypatch.setenv("SIGSTORE_ID_TOKEN", sigstore.token(identity))
    read = authenticate(
        sign(a_result(), context.keyring.identity()).raw, "It", Result, roots=context.keyring.policy().roots
    )
    assert read.signer == f"{identity} via {ISSUER}"


def test_pinning_a_new_root_lets_the_public_services_sign(author, sigstore, monkeypatch):
    """The stand-in plays public services that have keys which the installed root lacks."""
    config = ClientTrustConfig.from_json(sigstore.config.read_text())
    monkeypatch.setattr(ClientTrustConfig, "production", lambda: config)
    show, token = ("--keyless", "key", "show"), {"SIGSTORE_ID_TOKEN": sigstore.token()}
    assert "trust root FILE" in author(*show, code=4, **token).err
    author("trust", "root", sigstore.root)
    assert SIGNER in author(*show, **token).out


def test_a_stranger_cannot_borrow_an_identity(context, sigstore, person, monkeypatch, tmp_path):
    monkeypatch.setenv("SIGSTORE_ID_TOKEN", sigstore.token())
    genuine = context.keyring.identity()
    borrowed = Identity(Secrets(new_signing_key(), None, genuine.unlock().proof))
    with pytest.raises(VerificationError, match="its delegation does not name"):
        authenticate(sign(a_result(), borrowed).raw, "It", Result, roots=context.keyring.policy().roots)

    raw = sign(a_result(), genuine).raw
    with pytest.raises(VerificationError, match="not in its signer's bytes"):
        authenticate(raw + b"\n", "It", Result, roots=context.keyring.policy().roots)
    edited, statement = json.loads(raw), statement_in(raw)
    statement["predicate"]["signed_at"] = "2020-01-01T00:00:00Z"
    edited["dsseEnvelope"]["payload"] = base64.b64encode(canonical_json(statement)).decode()
    with pytest.raises(VerificationError, match="does not hold"):
        authenticate(canonical_json(edited), "It", Result, roots=context.keyring.policy().roots)

    with (
        Sigstore(tmp_path) as own,
        CommandContext(person("eve").options(keyless=True, sigstore_config=own.config)) as eve,
    ):
        forged = [sign(each, eve.keyring.identity()).raw for each in (a_result(), a_verdict())]
        assert {
            authenticate(each, "It", Result, Verdict, roots=eve.keyring.policy().roots).signer
            for each in forged
        } == {SIGNER}
    for each in forged:
        with pytest.raises(VerificationError, match="does not hold"):
            authenticate(each, "It", Result, Verdict, roots=context.keyring.policy().roots)


def test_what_stops_keyless_signing_is_explained(author, context, sigstore, tmp_path):
    with pytest.raises(InputError, match="neither a terminal nor an identity from CI"):
        context.keyring.identity()
    variables = sigstore.signing_as()
    expired = variables | {"SIGSTORE_ID_TOKEN": sigstore.token(seconds=-8)}
    said = author("key", "show", code=2, **expired).err
    assert "No identity token" in said
    assert expired["SIGSTORE_ID_TOKEN"] not in said
    assert (
        "root.json cannot be used"
        in author("--sigstore-config", sigstore.root, "key", "show", code=2, **variables).err
    )
    offline = ("seal", write_case(tmp_path / "greeting"), "-o", tmp_path / "bundle", "--offline")
    assert "--offline forbids" in author(*offline, code=2, **variables).err
    assert (
        author("--no-keyless", "key", "show", "--json", **variables).json["fingerprint"].startswith("sha256:")
    )
    assert not sigstore.calls
    sigstore.broken.add("entries")
    assert "Sigstore did not sign" in author("key", "show", code=4, **variables).err
