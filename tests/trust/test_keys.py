import shutil

import pytest

from ambit_replay.errors import VerificationError
from ambit_replay.formats.result import Result
from ambit_replay.trust.attestation import authenticate, sign
from ambit_replay.trust.encryption import encrypt
from ambit_replay.trust.identity import Identity, Secrets, identity_path
from ambit_replay.trust.rotation import rotated
from tests.support.people import Person
from tests.trust.helpers import a_result, cosign


def test_a_passphrase_is_needed_to_sign_and_not_to_verify(world):
    phrase, backup, secret = world.folder / "phrase", world.folder / "backup", "sésame ouvre"
    phrase.write_bytes(f"{secret}\r\n".encode("utf-8-sig"))
    assert "is empty" in world.author("key", "protect", code=2).err
    world.author("key", "protect", "--from-file", phrase)
    kept = identity_path(world.author.home).read_text()
    assert "PRIVATE KEY" not in kept
    assert "AGE-SECRET" not in kept
    world.author("verify", world.bundle)
    assert world.author("key", "export").out == world.author.key.read_text()
    grant = ("grant", world.bundle, "--to", world.runner.key)
    assert "protected by a passphrase" in world.author(*grant, code=2).err
    assert "does not open" in world.author(*grant, code=2, AMBIT_REPLAY_PASSPHRASE="wrong").err
    Person(world.folder, "ci")(*grant, AMBIT_REPLAY_KEY=kept, AMBIT_REPLAY_PASSPHRASE=secret)
    world.author("key", "backup", "-o", backup)
    assert backup.read_text() == kept


def test_rotation_keeps_cases_grants_and_trust(world, sigstore):
    for who in (world.author, world.author, world.judge):
        who("key", "rotate")
    world.author("seal", world.case, "-o", world.bundle)
    world.author("grant", world.bundle, "--to", world.runner.key)
    world.judge("judge", world.result, "--bundle", world.bundle, *world.trust, code=1)
    assert world.auditor("verify", world.bundle, "--json").json["trusted"]
    assert world.auditor("verify", world.result, "--json").json["trusted"]

    renewed = world.folder / "renewed.pub"
    world.judge("key", "export", "-o", renewed)
    world.runner("verify", world.result, "--trust", world.author.key, "--trust", renewed)
    flags = ("--trusted-root", sigstore.root, "--insecure-ignore-tlog", "--key")
    assert cosign(world.result, world.folder, *flags, renewed)[0]
    assert not cosign(world.result, world.folder, *flags, world.judge.key)[0]


def test_a_stolen_key_cannot_hand_itself_on(world):
    thief = Person(world.folder, "thief")
    shutil.copytree(world.author.home / "keys", thief.home / "keys")
    thief("key", "rotate")
    world.author("retire", world.bundle)
    rotation = world.author("key", "rotate", "--json").json
    revoke = ("trust", "revoke", rotation["replaced"], "--successor", rotation["key"]["latest"])
    # Or else an unchanged case would keep the seal that the stolen key made.
    world.author(*revoke)
    for who in (thief, world.author):
        who("seal", world.case, "-o", world.folder / f"by-{who.name}")
    world.author("run", world.folder / "by-author", "-c", world.good, "-o", world.folder / "afresh")
    world.auditor("verify", world.folder / "by-thief")
    world.auditor(*revoke)
    (case,) = world.auditor("custody", world.folder / "by-author", "--json").json["cases"]
    assert case["standing"] == "retired", "the old key's notice stands, since the new one lists it"
    world.auditor("verify", world.folder / "afresh", "--trust", world.author.key)
    world.auditor("verify", world.folder / "by-thief", code=3)
    world.auditor("verify", world.bundle, code=3)


def test_delegations_must_follow_one_from_another():
    victim, forger = (rotated(Identity.generate(), encryption=False).unlock() for _ in range(2))
    spliced = Identity(Secrets(forger.signing, None, (*victim.proof, *forger.proof)))
    with pytest.raises(VerificationError, match="do not follow"):
        authenticate(sign(a_result(), spliced).raw, "It", Result, roots=())


def test_a_new_encryption_key_keeps_the_old_one(author):
    old = author.identity.opening
    author("key", "rotate", "--encryption")
    new = author.identity.opening
    assert new.decrypt(encrypt(b"earlier", old.recipient), "It") == b"earlier"
    with pytest.raises(VerificationError):
        old.decrypt(encrypt(b"later", author.identity.public.recipient), "It")


def test_earlier_grants_open_after_a_new_encryption_key(world):
    world.judge("key", "rotate", "--encryption")
    world.judge("judge", world.result, *world.trust, code=1)
