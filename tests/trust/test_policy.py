from datetime import timedelta

import pytest

from ambit_replay.errors import InputError
from ambit_replay.formats.document import iso, now
from ambit_replay.trust.policy import read_trust


def test_a_signer_in_the_wrong_role_is_refused(world):
    assert not world.auditor("verify", world.result, "--json").json["overlaps"]
    world.auditor("trust", "remove", "judge")
    world.auditor("trust", "add", world.judge.key, "--role", "runner")
    assert "trusted as runner but not as judge" in world.auditor("verify", world.result, code=3).err


def test_one_party_in_two_roles_is_reported(world):
    policy = world.folder / "policy.toml"
    entries = (
        f'[[signer]]\nname = "lab"\nkey = "{getattr(world, role).identity.signer}"\nroles = ["{role}"]\n'
        for role in ("runner", "judge")
    )
    policy.write_bytes("".join(entries).replace("\n", "\r\n").encode("utf-8-sig"))
    assert (
        "One party, lab, is runner and judge" in world.author("verify", world.result, "--trust", policy).out
    )


@pytest.mark.parametrize("role", ["author", "runner", "judge"])
def test_a_revoked_key_is_refused_even_as_an_unknown_signer(world, role):
    world.auditor("trust", "revoke", role, "--reason", "laptop stolen")
    world.auditor("trust", "remove", role)
    for flags in (["--unknown-signer"], world.trust):
        assert "revoked (laptop stolen)" in world.auditor("verify", world.result, *flags, code=3).err
    world.auditor("replay", world.result, "-o", world.folder / "replay", "--unknown-signer", code=3)
    assert "is revoked" in world.auditor("trust", "list").out


def test_what_was_dated_before_a_revocation_can_stand(world):
    def revoke_all(hours):
        for role in ("author", "runner", "judge"):
            world.auditor("trust", "revoke", role, "--keep-before", iso(now() + timedelta(hours=hours)))

    revoke_all(1)
    assert "No authority that you have pinned" in world.auditor("verify", world.result, code=3).err
    world.auditor("trust", "root", world.authority)
    world.auditor("verify", world.result)
    world.auditor("verify", world.bundle)
    world.auditor("verify", world.undated, code=3)
    revoke_all(-1)
    world.auditor("verify", world.result, code=3)


def test_a_grant_made_with_a_revoked_key_is_refused(world, person):
    world.auditor("trust", "root", world.authority)
    world.auditor("trust", "revoke", "author", "--keep-before", iso(now() + timedelta(hours=1)))
    world.author("grant", world.bundle, "--to", person("thief").key)
    assert "A grant of the case" in world.auditor("verify", world.bundle, code=3).err


def test_only_independent_parties_count_towards_the_required_replays(world, person):
    def replay(who, name, code=0):
        who(
            "replay",
            world.result,
            "--bundle",
            world.bundle,
            "-o",
            world.folder / name,
            *world.trust,
            code=code,
        )
        world.auditor("trust", "add", who.key, "--role", "replayer")
        return ["--replay", world.folder / name]

    def verify(needed, *replays, code):
        policy.write_text(f"independent_replays = {needed}\n")
        return world.auditor("verify", world.result, "--trust", policy, *replays, code=code)

    policy, outsider = world.folder / "policy.toml", person("outsider")
    weak = [*replay(world.judge, "by-the-judge"), *replay(outsider, "unchecked", code=5)]
    assert "and it has 0" in verify(1, *weak, code=3).err
    world.author("grant", world.bundle, "--to", outsider.key)
    twice = [*replay(outsider, "first"), *replay(outsider, "second")]
    assert "An independent replay" in verify(1, *twice, code=0).out
    assert "and it has 1" in verify(2, *twice, *weak, code=3).err
    # A result that lacks replays must still be open to them.
    outsider("replay", world.result, "-o", world.folder / "third", "--trust", policy, *world.trust)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("independent_replay = 1", "Did you mean `independent_replays`"),
        ('[[signer]]\nname = "a"\nidentity = "a@example.org"\nroles = ["judge"]', "`identity` and `issuer`"),
        ('[[signer]]\nname = "a"\nidentity = "a via b"\nissuer = "c"\nroles = ["judge"]', "one word"),
        ('[[signer]]\nname = "a"\nroles = ["judge"]', "either `key`"),
        ('[[revoked]]\nsigner = "sha256:12ab"', "whole fingerprint"),
        ('roots = ["absent.json"]', "absent.json cannot be read"),
        ('{"mediaType": "other"}', "is not a root of trust"),
        ('{"mediaType": "application/vnd.dev.sigstore.trustedroot.v0.2+json"}', "root of a version"),
    ],
)
def test_a_faulty_policy_is_explained(author, tmp_path, text, cause):
    author.home.mkdir()
    (tmp_path / "policy").write_text(text)
    (author.home / "trust.toml").write_text(text)
    command = ("trust", "root", tmp_path / "policy") if text[0] == "{" else ("trust", "list")
    assert cause in author(*command, code=2).err


def test_a_key_file_is_one_persons_whatever_text_is_around_it(author, person, tmp_path):
    ada, bo, path = person("ada"), person("bo"), tmp_path / "sent"
    pem = ada.identity.public.signing.to_pem()
    for text, cause in (
        (ada.key.read_text() + bo.key.read_text(), "more than one person"),
        (f'[[signer]]\nname = "ada"\nroles = ["runner"]\nkey = """\n{pem}"""\n', "is a trust file"),
    ):
        path.write_text(text)
        assert cause in author("trust", "add", path, code=2).err
    assert read_trust(path).signers[0].roles == ("runner",)
    path.write_text(f"Here are my keys:\n\n{ada.key.read_text()}\nAda\n")
    assert read_trust(path).signers[0].signer == ada.identity.signer
    path.write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        read_trust(path)


def test_commands_keep_the_rest_of_the_policy(author, person):
    author.home.mkdir()
    (author.home / "trust.toml").write_text("independent_replays = 2\npublic_sigstore = false\n")
    author("trust", "add", person("other").key)
    author("trust", "revoke", "other")
    author("trust", "remove", "other")
    policy = author("trust", "list", "--json").json
    assert (policy["independent_replays"], policy["roots"], len(policy["revoked"])) == (2, [], 1)
