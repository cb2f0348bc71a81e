import shutil

import pytest

from ambit_replay.cases.bundle import ARTIFACT_TYPE, TAG, Bundle, open_bundle
from ambit_replay.context import CommandContext
from ambit_replay.formats.plan import Plan
from ambit_replay.results.folder import ResultFolder
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import locked_folder
from ambit_replay.store.oci.layout import read_layout, write_layout
from ambit_replay.trust.attestation import sign
from tests.support.cases import write_case
from tests.support.results import snapshot


def opened(bundle, author):
    with CommandContext(author.options()) as context:
        return open_bundle(bundle, context.keyring.verifier())


def test_the_index_only_grows(author, bundle, tmp_path):
    versions = [opened(bundle, author).index]
    for text in ("one", "two"):
        author("seal", write_case(tmp_path / "other", files={"base/README": text}), "-o", bundle)
        versions.append(opened(bundle, author).index)
    newest = versions[-1].predicate
    assert newest.history == (versions[0].digest, versions[1].digest)
    assert newest.superseded == versions[1].predicate.cases[1:]

    old = newest.superseded[0].case_id
    assert author("retire", bundle, "--case", old, "--json").json["cases"][0]["case_id"] == old
    now = opened(bundle, author)
    assert [entry.case_id for entry in now.index.predicate.notices] == [old]
    assert [case.standing for case in now.cases] == ["core", "synthetic"]


def test_a_rollback_is_refused_before_anything_runs_or_is_signed(author, person, bundle, good, tmp_path):
    old, runner = shutil.copytree(bundle, tmp_path / "old"), person("runner")
    author("retire", bundle)
    runner("custody", bundle, "--trust", author.key)
    refusal = runner("run", old, "-c", good, "-o", tmp_path / "result", "--trust", author.key, code=3)
    assert "version 1, and this home has seen version 2" in refusal.err
    assert not (tmp_path / "result").exists()
    before = snapshot(old)
    assert "rolled back" in author("hold", old, code=3).err
    assert snapshot(old) == before


@pytest.mark.parametrize("longer", [False, True])
def test_a_fork_is_refused(author, person, bundle, good, tmp_path, longer):
    twin, runner, other = person("twin"), person("runner"), shutil.copytree(bundle, tmp_path / "other")
    shutil.copytree(author.home, twin.home)
    author("retire", bundle)
    twin("hold", other)
    if longer:
        twin("hold", other, "--release")
    runner("custody", bundle, "--trust", author.key)
    assert (
        "forked" in runner("run", other, "-c", good, "-o", tmp_path / "r", "--trust", author.key, code=3).err
    )


def test_not_even_its_author_can_drop_a_notice_from_the_index(author, bundle):
    author("retire", bundle)
    retired = opened(bundle, author)
    said = retired.index.predicate
    changes = {"history": (*said.history, retired.index.digest), "notices": ()}
    index = sign(said.model_copy(update=changes), author.identity)
    Blobs(bundle).put(index.raw)
    write_layout(bundle, ARTIFACT_TYPE, TAG, Bundle(index, retired.cases).layers())
    assert "drops an entry" in author("custody", bundle, code=3).err


def test_a_notice_cannot_be_stripped_from_a_bundle(author, bundle):
    author("retire", bundle)
    notice = opened(bundle, author).notices[0].digest
    kept = [layer for layer in read_layout(bundle, ARTIFACT_TYPE) if layer.digest != notice]
    write_layout(bundle, ARTIFACT_TYPE, TAG, kept)
    assert "that the index lists is missing" in author("verify", bundle, code=3).err


def test_a_plan_names_the_index_and_cannot_shed_its_notices(author, person, bundle, good, tmp_path):
    index = author("retire", bundle, "--json").json["index"]
    author("run", bundle, "-c", good, "-o", tmp_path / "result")
    folder, reader = ResultFolder(tmp_path / "result"), person("reader")
    plan = folder.read("plan", Plan, ()).predicate
    assert plan.cases[0].index == index
    verify = ("verify", folder.path, "--trust", author.key)

    folder.path_in("cases", plan.cases[0].notices[0]).unlink()
    assert "A notice on the case" in reader(*verify, code=3).err
    cases = (plan.cases[0].model_copy(update={"notices": None}),)
    folder.write("plan", sign(plan.model_copy(update={"cases": cases}), author.identity))
    assert "leaves out a notice" in reader(*verify, code=3).err


def test_only_its_author_gives_notice_and_only_one_command_at_a_time(author, person, bundle):
    before, other = snapshot(bundle), person("other")
    assert other.key.exists()
    for verb in ("retire", "reveal", "hold"):
        assert "key of its author" in other(verb, bundle, code=2).err
    with locked_folder(bundle):
        assert "Another command" in author("retire", bundle, code=2).err
    assert snapshot(bundle) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("reveal",), "--case NAME or --all"),
        (("reveal", "--case", "greting"), "greeting"),
        (("retire", "--all", "--leaked", "last week"), "is not a date"),
        (("retire", "--all", "--leaked", "2999-01-01"), "in the past"),
        (("hold", "--all", "--reason", "Greeting is on a forum"), "a reason is public"),
    ],
)
def test_a_slip_changes_nothing(author, bundle, tmp_path, words, message):
    author("seal", write_case(tmp_path / "other"), "-o", bundle)
    before = snapshot(bundle)
    assert message in author(words[0], bundle, *words[1:], code=2).err
    assert snapshot(bundle) == before
