"""Each test breaks one rule of a valid bundle, and names the refusal."""

import pytest

from ambit_replay.cases.bundle import open_bundle
from ambit_replay.cases.verify import CaseReader, VerifiedCase
from ambit_replay.errors import InputError
from ambit_replay.formats.custody import Index, NoticeEntry
from ambit_replay.formats.digests import digest_of, new_salt
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.oci.layout import write_layout
from ambit_replay.trust.attestation import sign
from ambit_replay.trust.rotation import rotated
from tests.hardening.signed_world import (
    AUTHOR,
    EVERYONE,
    LOCK,
    NOTHING,
    OTHER_RECIPIENT,
    PASSED_CHECK,
    RUNNER,
    STRANGER,
    day,
    make_case,
    make_index,
    refused,
    refuses,
    signed,
    statements,
    tree,
    verifier,
    verify,
    write_bundle,
    write_layers,
)

CORE = {"case_class": "core"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bundle"


def with_parts(path, case, *parts):
    return write_layers(
        path, [*statements(make_index([case]), case.seal), *(each for part in parts for each in part)]
    )


def test_a_valid_bundle_is_described(path):
    cases = [make_case(), make_case(exposure="hidden-oracle"), make_case("open", "public")]
    grant, notice = cases[0].grant(), cases[1].notice("hold")
    index = make_index(cases, [notice])
    found = verify(write_bundle(path, *cases, more=[grant, notice], index=index), expect="bundle")
    assert (found.digest, found.trusted, found.withheld) == (index.digest, True, ())
    assert len({each.of for each in found.times}) == 4
    assert not any("forge" in each for each in found.does_not_prove)
    opened = open_bundle(path, verifier())
    assert [(each.grants, each.notices) for each in opened.cases] == [
        ((grant,), ()),
        ((), (notice,)),
        ((), ()),
    ]
    assert opened.cases[0].require_task().contents == cases[0].contents


@pytest.mark.parametrize(("kind", "warns"), [("command", True), ("tests", True), ("expect", False)])
def test_an_oracle_that_shares_its_sandbox_is_pointed_out(path, kind, warns):
    case = make_case(defined={"oracle": {"kind": kind, "isolation": "shared", "commitment": NOTHING}})
    found = verify(write_bundle(path, case, make_case("other")))
    assert any("forge" in each for each in found.does_not_prove) == warns


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"by": RUNNER}, "The seal .* not as author"),
        ({"key": "the key"}, "if, and only if, it is public"),
        ({"exposure": "public", "key": None}, "if, and only if, it is public"),
        ({"defined": CORE}, "without a passing check"),
        ({"defined": CORE, "check": {**PASSED_CHECK, "ok": False}}, "without a passing check"),
        ({**CORE, "check": PASSED_CHECK}, "the case's class"),
        ({"cutoff": day(-1)}, "the case's cutoff"),
        ({"platform": "linux/arm64"}, "the case's platform"),
        ({"oracle_kind": "tests"}, "the case's kind of oracle"),
        ({"isolation": "shared"}, "the case's isolation"),
        ({"requires": ["hooks"]}, "the case's required capabilities"),
        ({"profile": {"adjudicators": [STRANGER.signer]}}, "the case's profile"),
        ({"exposure": "public", "contents": {"name": "other"}}, "the case's name"),
        ({"contents": {"base": tree(b"other")}}, "the case's base state"),
        ({"contents": {"input": tree(b"other")}}, "the case's input bundle"),
        ({"contents": {"environment": {**LOCK, "variables": {"A": "b"}}}}, "the case's environment"),
    ],
)
def test_an_unsound_seal_is_refused(path, changes, words):
    refuses(write_bundle(path, make_case(**changes)), words)


@pytest.mark.parametrize(
    "number", range(6), ids=["definition", "contents", "base", "input", "environment", "oracle"]
)
def test_every_part_of_a_case_is_checked(path, number):
    case = make_case(contents={"environment": {**LOCK, "built": [tree(b"built")]}})
    part = [*case.task(), *case.vault()][number]
    verify(write_bundle(path, case))
    Blobs(path).path(part.digest).write_bytes(bytes(part.size))
    refuses(path, "of the case .* has been changed")


@pytest.mark.parametrize(
    ("exposure", "parts", "listed"),
    [
        ("protected", "", 2),
        ("protected", "task", 1),
        ("protected", "vault", 1),
        ("hidden-oracle", "task", 1),
        ("hidden-oracle", "vault", "The task of the hidden-oracle case"),
        ("public", "task", "The oracle of the public case"),
        ("public", "vault", "The task of the public case"),
    ],
)
def test_a_copy_withholds_no_more_than_its_exposure_allows(path, exposure, parts, listed):
    case = make_case(exposure=exposure)
    with_parts(path, case, *(getattr(case, part)() for part in parts.split()))
    if isinstance(listed, str):
        refuses(path, listed)
        return
    withheld = verify(path).withheld
    assert (len(withheld), any("oracle" in each for each in withheld)) == (listed, parts != "vault")


def test_only_verification_gives_a_task(path):
    case = make_case()
    with pytest.raises(InputError, match="withheld from this copy"):
        open_bundle(with_parts(path, case), verifier()).cases[0].require_task()
    with pytest.raises(TypeError, match="only verification"):
        VerifiedCase(case.case_id, None, case.contents, Blobs(path), object())
    reader = CaseReader(Blobs(write_bundle(path, case)), verifier())
    assert reader.read_task(case.seal).case_id == case.case_id
    with refused("not as author"):
        reader.read_task(make_case(by=RUNNER).seal)


@pytest.mark.parametrize("count", [0, 2])
def test_a_bundle_has_one_index(path, count):
    case = make_case()
    indexes = [make_index([case]) for _ in range(count)]
    refuses(write_layers(path, statements(*indexes, case.seal)), f"has {count} signed indexes")


def test_an_index_is_an_authors(path):
    case = make_case()
    refuses(write_bundle(path, case, index=make_index([case], by=RUNNER)), "The index .* not as author")
    assert not verify(path, unknown_signer=True).trusted


@pytest.mark.parametrize("member", ["case_id", "seal"])
def test_an_index_names_the_seals_that_are_there(path, member):
    case = make_case()
    entry = {"case_id": case.case_id, "seal": case.seal.digest, member: NOTHING}
    index = signed(Index, AUTHOR, 6, {"series": new_salt(), "cases": [entry]}, {})
    refuses(write_bundle(path, case, index=index), "The seal of the case .* is missing")


@pytest.mark.parametrize("fault", ["more", "fewer", "size", "type", "notice", "grant"])
def test_the_manifest_lists_what_is_signed_and_nothing_else(path, fault):
    case, other = make_case(), make_case("other")
    *rest, last = case.task()
    parts = {
        "more": [last, *other.vault()],
        "fewer": [],
        "size": [last.model_copy(update={"size": 1})],
        "type": [last.model_copy(update={"media_type": "text/plain"})],
        "notice": [last, *statements(case.notice("hold"))],
        "grant": [last, *statements(other.grant())],
    }
    refuses(with_parts(path, case, rest, parts[fault]), "disagrees with its signed index")


@pytest.mark.parametrize("changes", [{"by": EVERYONE}, {"recipient": OTHER_RECIPIENT}])
def test_a_grant_is_its_authors_and_of_the_sealed_key(path, changes):
    case = make_case()
    refuses(write_bundle(path, case, more=[case.grant(**changes)]), "is not the author's for the key")


def test_a_revoked_key_signs_no_grant_though_an_index_answers_for_its_notice(path):
    case, heir = make_case(), rotated(AUTHOR, encryption=False)
    policy = {"revoked": [{"signer": heir.unlock().key.fingerprint}]}
    verify(write_bundle(path, case, more=[case.notice("hold", by=heir)]), policy=policy)
    grant = case.grant(by=heir)
    verify(write_bundle(path, case, more=[grant]))
    refuses(path, "A grant .* is revoked", policy=policy)


@pytest.mark.parametrize("fault", ["missing", "another's"])
def test_a_listed_notice_is_there_and_is_the_authors(path, fault):
    case = make_case()
    notice = case.notice("hold", by=EVERYONE)
    write_bundle(path, case, more=[] if fault == "missing" else [notice], index=make_index([case], [notice]))
    refuses(path, "that the index lists is missing, or is not its author's")


def test_a_case_takes_only_its_own_authors_notices_on_itself(path):
    case = make_case()
    own, others = case.notice("hold"), [case.notice("hold", by=EVERYONE), make_case().notice("hold")]
    sealed = open_bundle(write_bundle(path, case), verifier()).cases[0]
    assert sealed.with_notices([own, *others, own]).notices == (own,)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("oci-layout", "1.0.0", "2.0.0", "oci-layout is malformed"),
        pytest.param("oci-layout", "}", " " * 995 + "}", "larger than the limit", id="1,025 bytes"),
        ("index.json", "image.manifest", "image.other", "misdescribes its manifest"),
        ("index.json", '"size":', '"size":1', "misdescribes its manifest"),
        (f"blobs/sha256/{digest_of(b'{}')[7:]}", "{}", "[]", "configuration has been changed"),
    ],
)
def test_the_layout_is_checked(path, name, old, new, words):
    file = write_bundle(path, make_case()) / name
    file.write_text(file.read_text().replace(old, new))
    refuses(path, words)


def test_a_layout_of_something_else_or_with_a_link_is_refused(path):
    write_layout(path, "application/other", "tag", make_case().vault())
    refuses(path, "holds application/other")
    (write_bundle(path, make_case()) / "blobs/link").symlink_to("nowhere")
    refuses(path, "is a symbolic link")


def test_a_notice_is_on_the_case_that_the_index_says(path):
    case = make_case()
    notice = make_case("other").notice("hold")
    index = make_index([case]).predicate.model_copy(
        update={"notices": (NoticeEntry(case_id=case.case_id, notice=notice.digest),)}
    )
    refuses(
        write_bundle(path, case, more=[notice], index=sign(index, AUTHOR)), "that the index lists is missing"
    )


@pytest.mark.parametrize("name", ["oci-layout", "index.json"])
def test_a_bundle_that_lacks_a_file_is_a_damaged_bundle(path, name):
    (write_bundle(path, make_case()) / name).unlink()
    refuses(path, f"is missing: there is no .*{name}")


def test_an_index_alone_makes_no_bundle(path):
    path.mkdir()
    (path / "index.json").write_text("{}")
    with pytest.raises(InputError, match="is not a bundle"):
        verify(path)
