"""Results that grow and are corrected: `run --extend`, `judge --amend`, and what then reads them."""

import json
import shutil

import pytest

from ambit_replay.results.folder import ResultFolder
from ambit_replay.runs import extension
from ambit_replay.runs.verdicts import PlanJudge
from tests.models.callers import write_caller
from tests.support.cases import GREETS, write_candidate, write_case
from tests.support.model_server import ModelServer, Say
from tests.support.results import Opened, snapshot
from tests.support.witness import serving

PASSED, FAILED, PENDING = "valid_task_success", "valid_task_failure", "pending_adjudication"
LENIENT = "grep -qi hello greeting.txt\n"
REASON = "The task never asked for lower case."


class Study:
    """A protected case whose oracle wants lower case, and a result in which only `exact` has passed it."""

    def __init__(self, folder, author, top="", flags=()):
        self.folder, self.author = folder, author
        self.bundle, self.result = folder / "bundle", folder / "result"
        self.case = write_case(folder / "cases/first", top=top)
        self.exact = write_candidate(folder / "exact", GREETS)
        self.loud = write_candidate(folder / "loud", "echo HELLO > greeting.txt")
        self.seal()
        self.run("-c", self.exact, "-c", self.loud, *flags, code=None)

    def seal(self):
        self.author("seal", self.folder / "cases", "-o", self.bundle)

    def run(self, *flags, code=0, result=None):
        arguments = ("-o", result or self.result, "--allow-failures", "--json", *flags)
        return self.author("run", self.bundle, *arguments, code=code)

    def add_case(self):
        write_case(self.folder / "cases/second", files={"input/task.md": "Greet again.\n"})
        self.seal()

    def correct(self, oracle=LENIENT):
        (self.case / "oracle/check.sh").write_text(oracle)
        self.seal()

    def amend(self, reason=REASON, code=0, by=None):
        flags = ("--bundle", self.bundle, "--amend", reason, "--allow-failures", "--json")
        return (by or self.author)("judge", self.result, *flags, code=code)

    def signed(self, subfolder):
        return set((self.result / subfolder).iterdir())


@pytest.fixture
def study(author, tmp_path):
    return Study(tmp_path, author)


def trusting(someone, *others):
    for other in others:
        someone("trust", "add", other.key)
    return someone


def test_an_extension_runs_only_what_it_adds_and_drops_nothing(study, author, tmp_path):
    first = study.signed("runs")
    study.add_case()
    assert "--extend" in study.run("-c", study.exact, "-c", study.loud, code=2).err
    assert len(study.run("--extend").json["runs"]) == len(study.signed("runs")) == 4
    said = study.run("--extend", "-c", write_candidate(tmp_path / "late", GREETS), "--repeat", 2).json
    assert len(said["runs"]) == len(study.signed("runs")) == 12
    assert first < study.signed("runs")

    found = author("verify", study.result, "--json").json
    assert [change.partition(", ")[2] for change in found["later_changes"]] == [
        "after earlier results were known: the case second.",
        "after earlier results were known: the candidate late; more repeats, from 1 to 2.",
    ]
    assert found["earlier_plans"] == []
    author("report", study.result, "-o", tmp_path / "runs.jsonl")
    rows = map(json.loads, (tmp_path / "runs.jsonl").read_text().splitlines())
    assert sum(not row["added_later"] for row in rows) == 2

    before = snapshot(study.result)
    study.run("--extend")
    assert snapshot(study.result) == before


def test_an_extension_cannot_change_what_was_planned(study, author, person, tmp_path):
    study.run("--extend", "--repeat", 2)
    before = snapshot(study.result)
    for flags, words in (
        (("--repeat", 1), "cannot drop"),
        (("--model", "openai/large"), "--model needs --candidate"),
        (("--retries", 5), "--retries differs"),
        (("--budget", "seconds=5"), "--budget differs"),
        (("--judge", author.key), "--judge differs"),
        (("-c", write_candidate(tmp_path / "edited/loud", GREETS)), "loud has changed"),
    ):
        assert words in study.run("--extend", *flags, code=2).err
    other = trusting(person("other"), author)
    assert "Only its runner" in other("run", study.bundle, "-o", study.result, "--extend", code=2).err
    assert "does not exist" in study.run("--extend", result=tmp_path / "none", code=2).err
    author("retire", study.bundle)
    assert "has been retired" in study.run("--extend", "--repeat", 3, code=2).err
    study.correct()
    assert "--amend" in study.run("--extend", code=2).err
    assert snapshot(study.result) == before


def test_an_extension_resumes_and_an_older_copy_cannot_try_again(study, author, tmp_path, monkeypatch):
    old = shutil.copytree(study.result, tmp_path / "old")
    study.add_case()
    write = ResultFolder.write

    def stop_after_the_plan(folder, name, attestation):
        write(folder, name, attestation)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(extension.ResultFolder, "write", stop_after_the_plan)
        study.run("--extend", code=None)
    author("verify", study.result, code=3)
    assert len(study.run("--extend").json["runs"]) == 4
    assert len(study.signed("extended")) == 1

    before = snapshot(old)
    assert "no longer there" in study.run("--extend", result=old, code=3).err
    assert snapshot(old) == before
    assert "(2)" in author("report", old, study.result).out.splitlines()[0]


def test_a_witnessed_plan_gains_a_model_and_no_call_is_made_twice(author, person, tmp_path):
    witness = trusting(person("witness"), author)
    author("trust", "add", witness.key, "--role", "witness")
    result = tmp_path / "result"
    run = ("run", write_case(tmp_path / "case"), "-c", write_caller(tmp_path / "caller"), "-o", result)
    with ModelServer(lambda _: Say("hello")) as model, serving(witness, model) as url:
        author(*run, "--model", "openai/small", "--witness", url)
        assert "--witness" in author(*run, "--model", "openai/large", "--extend", code=2).err
        author(*run, "--model", "openai/large", "--extend", "--witness", url)
    assert len(model.received) == 2
    found = author("verify", result, "--json").json
    assert (found["witnessed"], found["witness"]["summary"]["plans"]) == (2, 1)


def test_a_corrected_oracle_is_never_ignored_and_keeps_the_first_verdicts(study, author):
    runs, verdicts = study.signed("runs"), study.signed("verdicts")
    study.correct()
    before = snapshot(study.result)
    assert "--amend" in author("judge", study.result, "--bundle", study.bundle, code=2).err
    assert snapshot(study.result) == before

    said = study.amend()
    assert said.states == {"exact": PASSED, "loud": PASSED}
    assert [run["first_state"] for run in said.json["runs"]] == [PASSED, FAILED]
    assert study.signed("runs") == runs
    assert len(study.signed("verdicts") - verdicts) == len(verdicts & study.signed("verdicts")) == 2
    report = author("report", study.result).out
    assert "The candidates tie. Trials passed: exact 1 of 1, loud 1 of 1." in report
    assert "By the first verdicts: exact 1 of 1, loud 0 of 1." in report
    assert f"after the runs: the author corrected the oracle of first. Reason: {REASON}" in report
    assert f"{FAILED}, before the oracle" in author("show", study.result, "--candidate", "loud").out
    assert "later one 0 of 1" in author("compare", study.result).out

    before = snapshot(study.result)
    study.amend()
    assert snapshot(study.result) == before
    study.correct("grep -q HELLO greeting.txt\n")
    said = study.amend("It did ask for capitals.")
    assert [(run["first_state"], run["state"]) for run in said.json["runs"]] == [
        (PASSED, FAILED),
        (FAILED, PASSED),
    ]
    assert len(author("verify", study.result, "--json").json["later_changes"]) == 2


def test_only_the_author_amends_and_only_the_oracle(study, author, person):
    before = snapshot(study.result)
    assert "no corrected version" in study.amend(code=2).err
    study.correct()
    assert "needs a reason" in study.amend(" ", code=2).err
    assert "names the protected case" in study.amend("The case first was wrong.", code=2).err
    other = trusting(person("other"), author)
    author("grant", study.bundle, "--to", other.key)
    assert "Only its author" in study.amend(by=other, code=2).err
    (study.case / "input/task.md").write_text("Write hello in any case.\n")
    study.seal()
    assert "more than its oracle has changed (input)" in study.amend(code=2).err
    assert snapshot(study.result) == before
    assert "cannot be used" in author("judge", study.result, "--bundle", study.bundle, code=1).err


def test_an_interrupted_amendment_does_not_verify_until_it_is_finished(study, author, monkeypatch):
    study.correct()
    with monkeypatch.context() as patch:
        patch.setattr(PlanJudge, "judge", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        study.amend(code=None)
    assert "leaves out an amendment" in author("verify", study.result, code=3).err
    assert study.amend().states == {"exact": PASSED, "loud": PASSED}
    assert len(study.signed("amendments")) == 1


def test_an_amendment_does_not_erase_a_ruling(study, author):
    def rule(ruling):
        opened = Opened(study.result, author)
        run = opened.records.last_run(opened.slot("loud")).digest[7:19]
        author("adjudicate", study.result, run, "--rule", ruling, "--reason", "It shouted.", code=None)

    rule("violation")
    study.correct()
    assert study.amend(code=5).states == {"exact": PASSED, "loud": PENDING}
    assert "needs a new ruling" in author("adjudicate", study.result, code=None).out
    rule("uphold")
    assert author("verify", study.result, "--json").json["counts"][PASSED] == 2


def test_an_author_who_may_not_judge_leaves_the_runs_to_the_named_judge(author, person, tmp_path):
    judge = trusting(person("judge"), author)
    study = Study(tmp_path, trusting(author, judge), flags=("--judge", judge.key))
    author("grant", study.bundle, "--to", judge.key)
    judge("judge", study.result, "--bundle", study.bundle, code=1)
    study.correct()
    assert set(study.amend(code=5).states.values()) == {PENDING}
    judge("judge", study.result, "--bundle", study.bundle)


def test_an_amended_and_extended_result_is_replayed_published_and_exported(study, author, person, tmp_path):
    auditor, kit = trusting(person("auditor"), author), tmp_path / "result.kit"
    author("grant", study.bundle, "--to", auditor.key)
    study.correct()
    study.amend()
    study.add_case()
    study.run("--extend", "-c", write_candidate(tmp_path / "late", "echo Hello > greeting.txt"))

    lacking = author("export", study.result, "--thin", "-o", kit, "--json").json["cannot_recheck"]
    assert [each["cases"] for each in lacking] == [["second"], ["first", "second"]]
    assert "cannot recheck: second." in author("export", study.result, "--thin", "-o", kit).out
    author("grant", study.bundle, "--to", auditor.key)
    author("export", study.result, "--thin", "-o", kit)
    assert auditor("replay", kit, "-o", tmp_path / "replay", "--json").json["endorsed"] == 6
    author("trust", "add", auditor.key, "--role", "replayer")
    (replay,) = author("verify", study.result, "--replay", tmp_path / "replay", "--json").json["replays"]
    assert (replay["independent"], replay["endorses"]) == (True, True)

    author("publish", study.result, tmp_path / "public")
    author("publish", study.bundle, tmp_path / "public-bundle")
    reader = trusting(person("reader"), author)
    found = reader("verify", tmp_path / "public", "--json").json
    assert (found["counts"][PASSED], found["first_counts"][PASSED], len(found["later_changes"])) == (4, 3, 2)
    published = b"".join((snapshot(tmp_path / "public") | snapshot(tmp_path / "public-bundle")).values())
    assert b'"first"' not in published
    assert b"ambit-replay/case/1" not in published
    assert "second" not in author("report", study.result, "--public").out.replace("seconds", "")
    assert (
        "second"
        not in author("compare", study.result, "--before", "exact", "--after", "late", "--public").out
    )


def test_a_claim_of_an_amended_result_gives_both_scores(author, person, tmp_path):
    study = Study(tmp_path, author, 'exposure = "public"\ntags = ["suite:greetings", "suite-size:1"]')
    study.correct()
    study.amend()
    reader = trusting(person("reader"), author)
    assert reader("replay", study.result, "--bundle", study.bundle, "-o", tmp_path / "replay", "--json").json[
        "endorses"
    ]
    author("claim", study.result, "--candidate", "loud", "-o", tmp_path / "claim")
    assert "before any amendment, it passed 0 of 1" in (tmp_path / "claim/claim.md").read_text()
    reader("verify", tmp_path / "claim")


def test_a_grant_reaches_the_version_that_an_old_result_names(study, author, person, tmp_path):
    (study.case / "input/task.md").write_text("Write hello, please.\n")
    study.correct()
    auditor = trusting(person("auditor"), author)
    assert "1 earlier version of first" in author("grant", study.bundle, "--to", auditor.key).out
    study.add_case()
    said = auditor("replay", study.result, "--bundle", study.bundle, "-o", tmp_path / "replay", "--json").json
    assert (said["verdicts"], said["endorsed"]) == ("rechecked", 2)


def test_two_versions_of_a_case_count_once(study, author, tmp_path):
    def trials(*results):
        found = author("report", *results, "--json").json
        (group,) = found["standings"]
        left_out = any("superseded versions" in note for note in found["notes"])
        return (
            group["cases"],
            [each["summary"]["capability"]["passed"] for each in group["candidates"]],
            left_out,
        )

    study.correct()
    later, unrelated = tmp_path / "later", tmp_path / "unrelated"
    study.run("-c", study.exact, "-c", study.loud, result=later)
    for result in (study.result, later):
        author("publish", result, tmp_path / f"public-{result.name}")
    for results in ((study.result, later), (later, study.result), tmp_path.glob("public-*")):
        assert trials(*results) == (1, [1, 1], True)

    namesake = write_case(tmp_path / "elsewhere/first", files={"input/task.md": "Another task.\n"})
    author("run", namesake, "-c", study.exact, "-c", study.loud, "-o", unrelated, code=1)
    assert trials(later, unrelated) == (2, [2, 1], False)
    pooled = author("compare", study.result, later, unrelated, "--json").json
    assert (pooled["standings"][0]["paired"], len(pooled["notes"])) == (2, 1)

    study.amend()
    assert trials(study.result, later) == (1, [2, 2], False)
