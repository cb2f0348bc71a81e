"""What makes a signature hold, and its signer trusted."""

import base64
import json
from dataclasses import replace
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature

import ambit_replay
from ambit_replay.cases.custody.known_state import KnownState
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError
from ambit_replay.formats.custody import Notice
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import canonical_json, iso, now
from ambit_replay.formats.plan import Plan
from ambit_replay.formats.result import Result
from ambit_replay.formats.statement import Delegation
from ambit_replay.formats.states import State
from ambit_replay.trust.attestation import _is_canonical, authenticate, sign
from ambit_replay.trust.identity import Identity, Secrets
from ambit_replay.trust.policy import Revocation, TrustedSigner, TrustFile, TrustPolicy, read_trust
from ambit_replay.trust.rotation import rotated
from ambit_replay.trust.time_evidence import evidence_of_time
from ambit_replay.trust.timestamps import CheckedTimestamp
from ambit_replay.trust.verifier import Verifier
from tests.hardening.signed_world import (
    AUTHOR,
    EVERYONE,
    JUDGE,
    NOTHING,
    RUNNER,
    STRANGER,
    ResultMaker,
    day,
    make_case,
    make_index,
    refused,
    refuses,
    states,
    verify,
    write_bundle,
)
from tests.support.sigstore import ISSUER, PERSON, Sigstore

P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
RESULT = Result(signed_at=day(0), plan=NOTHING, rows=())
HEIR = rotated(RUNNER, encryption=False)
SECOND_HEIR = rotated(HEIR, encryption=False)
KEYS = [who.unlock().key.fingerprint for who in (RUNNER, HEIR, SECOND_HEIR)]


def encoded(data):
    return base64.b64encode(data).decode()


def rewritten(change, *, sign_again=False):
    """`change` is given the statement, the envelope and the whole file's document."""
    document = json.loads(sign(RESULT, RUNNER).raw)
    envelope = document["dsseEnvelope"]
    payload = envelope["payload"]
    statement = json.loads(base64.b64decode(payload))
    change(statement, envelope, document)
    if envelope["payload"] == payload:
        envelope["payload"] = encoded(canonical_json(statement))
    if sign_again:
        body = canonical_json(statement)
        message = b"DSSEv1 28 application/vnd.in-toto+json %d %s" % (len(body), body)
        envelope["signatures"] = [{"sig": encoded(RUNNER.sign_bytes(message))}]
    return canonical_json(document)


def with_high_s(_statement, envelope, _document):
    r, s = decode_dss_signature(base64.b64decode(envelope["signatures"][0]["sig"]))
    envelope["signatures"] = [{"sig": encoded(encode_dss_signature(r, P256_ORDER - s))}]


def test_a_statement_is_read_as_it_was_signed():
    found = authenticate(raw := rewritten(lambda *_: None, sign_again=True), "It", Plan, Result, roots=())
    assert (found.signer, found.digest, found.predicate.plan) == (RUNNER.signer, digest_of(raw), NOTHING)
    assert (found.delegates, found.timestamps, found.unpinned_timestamps) == ((), (), 0)


@pytest.mark.parametrize(
    ("change", "sign_again", "words"),
    [
        (lambda said, *_: said["predicate"].update(signed_at=iso(day(1))), False, "signature does not hold"),
        (with_high_s, False, "not in its signer's bytes"),
        (lambda _, envelope, __: envelope.update(payload="e30=\n"), False, "invalid base64"),
        (lambda _, envelope, __: envelope.update(payload="e31="), False, "invalid base64"),
        (lambda _, __, file: file["verificationMaterial"]["publicKey"].update(hint=""), False, "key hint"),
        (lambda _, __, file: file["verificationMaterial"].update(tlogEntries=[]), False, "is malformed"),
        (lambda _, __, file: file.update(verificationMaterial={}), False, "is malformed"),
        (lambda _, __, file: file.update(verificationMaterial=["tlogEntries"]), False, "is malformed"),
        (lambda said, *_: said["predicate"].pop("signer_key"), True, "names no usable signing key"),
        (lambda said, *_: said.update(predicateType=Plan.type_uri), True, "is a statement of type"),
        (lambda said, *_: said.update(subject=[]), True, "not what its predicate is about"),
    ],
)
def test_an_unsound_statement_is_refused(change, sign_again, words):
    with refused(words):
        authenticate(rewritten(change, sign_again=sign_again), "It", Result, roots=())


@pytest.mark.parametrize(
    ("raw", "words"),
    [(b"[]", "is malformed"), (sign(RESULT, RUNNER).raw + b"\n", "not in its signer's bytes")],
    ids=["list", "respelt"],
)
def test_a_statement_has_one_shape_and_encoding(raw, words):
    with refused(words):
        authenticate(raw, "It", Result, roots=())


def test_what_has_no_canonical_encoding_is_not_canonical():
    assert not _is_canonical(b"%d" % 2**60, 2**60)


def test_a_delegate_signs_as_the_first_of_an_unbroken_chain():
    found = authenticate(sign(RESULT, SECOND_HEIR).raw, "It", Result, roots=())
    assert [found.signer, *found.delegates] == KEYS
    first, second = SECOND_HEIR.unlock().proof
    strangers = rotated(STRANGER, encryption=False)
    for who, proof, words in (
        (SECOND_HEIR, (first,), "its delegation does not name"),
        (strangers, (first, *strangers.unlock().proof), "is signed by a delegate.* do not follow"),
        (SECOND_HEIR, (first, second.replace("hint", "tint")), "is signed by a delegate.* malformed"),
    ):
        with refused(words):
            authenticate(
                sign(RESULT, Identity(Secrets(who.unlock().signing, None, proof))).raw, "It", Result, roots=()
            )


@pytest.mark.parametrize(
    ("revoked", "successor", "accepted"),
    [
        (KEYS[0], None, []),
        (KEYS[0], KEYS[1], [HEIR, SECOND_HEIR]),
        (KEYS[0], KEYS[2], []),
        (KEYS[1], None, [RUNNER]),
        (KEYS[1], KEYS[2], [RUNNER, SECOND_HEIR]),
        (KEYS[2], None, [RUNNER, HEIR]),
    ],
    ids=range(6),
)
def test_a_revocation_reaches_every_heir_but_the_successor(revoked, successor, accepted):
    revocations = [Revocation(signer=STRANGER.signer), Revocation(signer=revoked, successor=successor)]
    gate = Verifier(TrustPolicy(None, [TrustFile(revoked=revocations)]), unknown_signer=True)
    for who in (RUNNER, HEIR, SECOND_HEIR):
        if who in accepted:
            assert gate.open(sign(RESULT, who).raw, "It", Result, "runner").signer == RUNNER.signer
        else:
            with refused("is revoked"):
                gate.open(sign(RESULT, who).raw, "It", Result, "runner")


def test_a_key_that_handed_on_twice_is_excused_only_if_both_went_to_its_successor():
    links = [(RUNNER, HEIR), (HEIR, RUNNER), (RUNNER, STRANGER)]
    proof = tuple(
        sign(
            Delegation(signed_at=day(0), to_key=to.unlock().key.fingerprint),
            Identity(Secrets(who.unlock().signing, None)),
        ).raw.decode()
        for who, to in links
    )
    raw = sign(RESULT, Identity(Secrets(STRANGER.unlock().signing, None, proof))).raw
    policy = TrustPolicy(RUNNER.signer, [TrustFile(revoked=[Revocation(signer=KEYS[0], successor=KEYS[1])])])
    with refused("is revoked"):
        Verifier(policy).open(raw, "It", Result, "runner")


def test_trust_adds_up_and_the_strictest_demand_holds():
    files = [
        TrustFile(signers=[TrustedSigner(name="ada", key=who.signer, roles=[role])], **demands)
        for who, role, demands in (
            (RUNNER, "runner", {"independent_replays": 2}),
            (RUNNER, "judge", {"require_time": True, "public_sigstore": False}),
            (JUDGE, "judge", {"independent_replays": 1}),
        )
    ]
    policy = TrustPolicy(AUTHOR.signer, files, ["me via login"])
    assert [policy.trusts(RUNNER.signer, role) for role in ("runner", "judge", "author")] == [
        True,
        True,
        False,
    ]
    assert (policy.independent_replays, policy.require_time, policy.roots) == (2, True, ())
    assert policy.party_of(JUDGE.signer) == {JUDGE.signer}
    assert policy.party_of(AUTHOR.signer) == {AUTHOR.signer, "me via login"}
    assert policy.trusts(AUTHOR.signer, "replayer")
    lax = TrustPolicy(None, [])
    assert (lax.independent_replays, lax.require_time, len(lax.roots), lax.status(None)) == (
        0,
        False,
        1,
        None,
    )


def test_an_exported_key_is_trusted_in_every_role_but_replayer_and_so_is_the_homes_file(tmp_path):
    (tmp_path / "ada.pub").write_text(RUNNER.public.to_text())
    TrustFile(signers=[TrustedSigner.of("bob", JUDGE.public.signing, ("judge",))]).write(
        tmp_path / "trust.toml"
    )
    policy = TrustPolicy.load(tmp_path, None, [tmp_path / "ada.pub"])
    assert policy.status(RUNNER.signer).roles == {"author", "runner", "judge", "adjudicator"}
    assert policy.trusts(JUDGE.signer, "judge")


@pytest.mark.parametrize(
    "who",
    [
        {},
        {"identity": "ada"},
        {"issuer": "login"},
        {"key": NOTHING, "identity": "ada", "issuer": "login"},
        {"key": NOTHING, "issuer": "login"},
        {"identity": "a b", "issuer": "login"},
        {"key": "sha256:abc"},
    ],
    ids=range(7),
)
def test_an_entry_names_exactly_one_signer(who):
    with pytest.raises(ValueError, match="validation error"):
        TrustedSigner(name="ada", roles=["runner"], **who)


def test_a_revocation_that_could_match_nobody_is_refused():
    assert Revocation(signer="ada via login")
    with pytest.raises(ValueError, match="neither a key's whole fingerprint"):
        Revocation(signer=RUNNER.signer[:20])


@pytest.fixture
def sigstore(tmp_path, monkeypatch):
    # Looking for this machine's own identity could ask a cloud's metadata service.
    monkeypatch.setattr("sigstore.oidc.detect_credential", lambda: None)
    with Sigstore(tmp_path) as services:
        yield services


def stamping(who, sigstore):
    identity = Identity(who.unlock())
    identity.timestamp_url = sigstore.timestamp_url
    return identity


def revoked_since(who, days):
    return {"revoked": [{"signer": who.signer, "keep_before": iso(now() + timedelta(days=days))}]}


def test_a_revoked_signers_work_stands_only_if_a_pinned_authority_dates_it_earlier(tmp_path, sigstore):
    result, pinned = ResultMaker(tmp_path / "result").finish(), {"roots": ["authority.pem"]}
    refuses(result, "No authority that you have pinned", policy=pinned | revoked_since(RUNNER, 1))
    result.judge(result.runs[result.slots[0]][0])
    result.close().close(by=stamping(RUNNER, sigstore)).close(by=JUDGE)
    verify(result, policy=pinned | revoked_since(RUNNER, 1))
    verify(result, policy=pinned | revoked_since(AUTHOR, 1))
    refuses(result, "is revoked", policy=pinned | revoked_since(RUNNER, -1))
    refuses(result, "is revoked", policy=pinned | {"revoked": [{"signer": RUNNER.signer}]})
    refuses(result, "is revoked", policy=revoked_since(RUNNER, 1))
    refuses(result, "The result .* is revoked", policy=pinned | revoked_since(JUDGE, 1))


def test_a_dated_result_dates_its_superseded_verdicts(tmp_path, sigstore):
    result = ResultMaker(tmp_path / "result")
    run = result.run()
    result.judge(run, by=EVERYONE)
    result.judge(run)
    result.close(by=stamping(RUNNER, sigstore))
    verify(result, policy={"roots": ["authority.pem"]} | revoked_since(EVERYONE, 1))


def test_a_dated_index_dates_its_seals(tmp_path, sigstore):
    case, pinned = make_case(), {"roots": ["authority.pem"], "require_time": True}
    bundle = write_bundle(
        tmp_path / "bundle", case, index=make_index([case], by=stamping(EVERYONE, sigstore))
    )
    found = verify(bundle, policy=pinned | revoked_since(AUTHOR, 1))
    assert [(each.kinds, each.through) for each in found.times] == [
        (("timestamp",), None),
        (("timestamp",), "the index"),
    ]
    assert not any("when anything was signed" in each for each in found.does_not_prove)
    assert [(each.existed_by, each.unpinned_timestamps) for each in verify(bundle).times] == [
        (None, 1),
        (None, 0),
    ]
    refuses(bundle, "no pinned authority dates the index", policy={"require_time": True})


def test_one_dated_seal_is_enough_to_drop_the_warning_on_time(tmp_path, sigstore):
    bundle = write_bundle(tmp_path / "bundle", make_case(by=stamping(AUTHOR, sigstore)))
    found = verify(bundle, policy={"roots": ["authority.pem"]})
    assert [bool(each.existed_by) for each in found.times] == [False, True]
    assert not any("when anything was signed" in each for each in found.does_not_prove)


def test_a_released_hold_is_not_revived_by_stripping_its_timestamp(tmp_path, sigstore):
    result = ResultMaker(tmp_path / "result").finish()
    hold = result.case.notice("hold", by=stamping(AUTHOR, sigstore))
    result.add("cases", hold, result.case.notice("release", releases=[hold.digest]))
    document = json.loads(hold.raw)
    del document["verificationMaterial"]["timestampVerificationData"]
    stripped = authenticate(canonical_json(document), "It", Notice, roots=())
    KnownState(tmp_path / "home/store/custody", ()).remember_notices([stripped])
    assert states(result) == {State.SUCCESS: 1}
    result.add("cases", stripped)
    refuses(result, "is filed twice")


def test_a_timestamp_with_a_damaged_certificate_dates_nothing(tmp_path, sigstore):
    result = ResultMaker(tmp_path / "result").finish().close(by=stamping(RUNNER, sigstore))
    document = json.loads(result.result.raw)
    (stamp,) = document["verificationMaterial"]["timestampVerificationData"]["rfc3161Timestamps"]
    version = b"\xa0\x03\x02\x01"
    token = base64.b64decode(stamp["signedTimestamp"]).replace(version + b"\x02", version + b"\x42")
    stamp["signedTimestamp"] = encoded(token)
    (result.path / "result.sigstore.json").write_bytes(canonical_json(document))
    assert not any(each.existed_by for each in verify(result, policy={"roots": ["authority.pem"]}).times)


def test_a_plan_is_not_preregistered_by_its_results_timestamp(tmp_path, sigstore):
    runner, policy = stamping(RUNNER, sigstore), {"roots": ["authority.pem"], "require_time": True}
    verify(ResultMaker(tmp_path / "result", by=runner).finish(), policy=policy)
    late = ResultMaker(tmp_path / "late")
    late.run()
    refuses(late.close(by=runner), "dates the plan", policy=policy)


@pytest.mark.parametrize(("name", "other"), [("dsseEnvelope", "envelope"), ("payloadType", "payload_type")])
def test_a_statement_has_no_second_spelling(name, other):
    respelled = canonical_json(json.loads(sign(RESULT, RUNNER).raw.decode().replace(name, other)))
    with refused("not in its signer's bytes"):
        authenticate(respelled, "It", Result, roots=())


def test_a_keyless_statement_holds_under_its_root_and_names_no_key(tmp_path, sigstore, monkeypatch):
    monkeypatch.setenv("SIGSTORE_ID_TOKEN", sigstore.token())
    with CommandContext(
        ambit_replay.Options(home=tmp_path, keyless=True, sigstore_config=sigstore.config)
    ) as context:
        raw = sign(RESULT, context.keyring.identity()).raw
        assert context.keyring.verifier().open(raw, "It", Result, "runner").signer == f"{PERSON} via {ISSUER}"
        with refused("not in its signer's bytes"):
            authenticate(raw + b"\n", "It", Result, roots=context.keyring.policy().roots)
        # The library takes either name, and passes over characters that another decoder reads.
        for old, new in ((b'"dsseEnvelope"', b'"dsse_envelope"'), (b'"payload":"', b'"payload":"----')):
            with refused("not in its signer's bytes"):
                authenticate(raw.replace(old, new), "It", Result, roots=context.keyring.policy().roots)
        keyed = canonical_json(sign(RESULT, RUNNER).predicate.to_statement())
        with refused("though it is signed under a certificate"):
            authenticate(
                context.keyring.identity().certify(lambda: keyed),
                "It",
                Result,
                roots=context.keyring.policy().roots,
            )
    with refused("no root is pinned"):
        authenticate(raw, "It", Result, roots=())


def witnessed(statement, *days):
    """As if pinned authorities had stamped it on those days."""
    stamps = (CheckedTimestamp("timestamp", day(each), "a root") for each in days)
    return replace(statement, timestamps=(*stamps, CheckedTimestamp("log entry", None, "a root")))


def naming(statement):
    return sign(RESULT.model_copy(update={"supersedes": statement.digest}), JUDGE)


def test_the_earliest_date_counts_and_must_be_before_the_revocations():
    revocation = Revocation(signer=RUNNER.signer, keep_before=day(5), reason="stolen")
    statement = sign(RESULT, RUNNER)

    def admit(own_days, *later):
        gate = Verifier(TrustPolicy(RUNNER.signer, [TrustFile(revoked=[revocation])]))
        for group in later:
            gate.learn_dates(group)
        gate.admit(witnessed(statement, *own_days), "It", "runner")

    admit([4, 9])
    admit([9], [witnessed(naming(statement), 4)])
    admit([], [witnessed(naming(statement), 9), witnessed(naming(statement), 4)])
    admit([], [middle := naming(statement), witnessed(naming(middle), 4)])
    for days in ([], [5]):
        with refused(r"is revoked \(stolen\)\. No authority"):
            admit(days, [witnessed(sign(RESULT, JUDGE), 1)])


@pytest.mark.parametrize(("own", "through"), [(3, None), (4, None), (5, "namer")])
def test_a_statements_own_evidence_is_shown_unless_another_is_earlier(own, through):
    statement = witnessed(sign(RESULT, RUNNER), own)
    found = evidence_of_time({"namer": witnessed(naming(statement), 4), "it": statement})[1]
    assert (found.existed_by, found.through, found.root) == (iso(day(min(own, 4))), through, "a root")


def test_an_index_answers_for_nothing_but_notices():
    heir = rotated(AUTHOR, encryption=False)
    case = make_case(by=heir)
    gate = Verifier(
        TrustPolicy(AUTHOR.signer, [TrustFile(revoked=[{"signer": heir.unlock().key.fingerprint}])])
    )
    gate.admit(make_index([case], [case.seal]), "The index", "author")
    with refused(r"which is revoked\.$"):
        gate.admit(case.seal, "The seal", "author")


def test_an_entry_names_an_account_or_a_key_in_any_encoding():
    assert TrustedSigner(name="a", identity="ada", issuer="login", roles=["judge"]).signer == "ada via login"
    key = RUNNER.public.signing
    assert TrustedSigner(name="a", key=key.to_pem(), roles=["judge"]).key == key.encoded


@pytest.mark.parametrize(("text", "words"), [(" \n", "is empty"), ("{}", "is not a root of trust")])
def test_a_trust_file_that_says_nothing_is_refused(tmp_path, text, words):
    (tmp_path / "trust").write_text(text)
    with pytest.raises(InputError, match=words):
        read_trust(tmp_path / "trust")
