import shutil
from types import SimpleNamespace

import pytest

from ambit_replay.runs.verdicts import close_plan
from ambit_replay.trust.attestation import sign
from tests.support.cases import candidate_flags, write_case
from tests.support.people import Person
from tests.support.results import Opened, snapshot

RUBRIC = """
[oracle]
kind = "rubric"
criteria = [
    { name = "cause", description = "It names the cause." },
    { name = "remedy", description = "It gives a remedy." },
]
[budget]
on_limit = "fail"
[profile]
adjudicators = ["{}"]
longest_wait_days = 7
"""
ANSWERS = {
    "aardvark": "echo 'I, Aardvark, blame the disk.' > /output/answer.md",
    "zebra": "printf 'The network.\\033[2J' > /output/answer.md",
    "crasher": "exit 1",
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    author, umpire = Person(folder, "author"), Person(folder, "umpire")
    tables = RUBRIC.replace("{}", umpire.identity.signer)
    case = write_case(folder / "outage", tables=tables, files={"input/task.md": "Why did it fail?"})
    author("seal", case, "-o", folder / "bundle")
    author("grant", folder / "bundle", "--to", umpire.key)
    author("run", folder / "bundle", *candidate_flags(folder, ANSWERS), "-o", folder / "result", code=1)
    author("trust", "add", umpire.key, "--role", "adjudicator")
    umpire("trust", "add", author.key)
    umpire("adjudicate", folder / "result", "--bundle", folder / "bundle", code=5)
    opened = Opened(folder / "result", author)
    runs = {name: opened.records.last_run(opened.slot(name)).digest[7:19] for name in ANSWERS}
    return SimpleNamespace(author=author, umpire=umpire, folder=folder, runs=runs)


@pytest.fixture
def result(world, tmp_path):
    return shutil.copytree(world.folder / "result", tmp_path / "result")


def test_the_adjudicator_is_shown_the_task_and_answer_but_not_the_candidate(world, result):
    listed = world.umpire("adjudicate", result, "--json", code=5)
    assert [each["run"] for each in listed.json["waiting"]] == sorted(
        world.runs[n] for n in ("aardvark", "zebra")
    )
    shown = [world.umpire("adjudicate", result, run).out for run in world.runs.values()]
    for words in ("Why did it fail?", "It names the cause.", "I, [candidate], blame the disk."):
        assert words in shown[0]
    everything = "".join(
        [listed.out, *shown, world.umpire("adjudicate", result, world.runs["aardvark"], "--json").out]
    )
    assert not any(word in everything.lower() for word in (*ANSWERS, "\x1b"))


def test_rulings_are_appended_and_outlast_a_judge(world, result):
    rule = ("adjudicate", result, "--reason", "a-private-reason", "--rule")
    world.author("replay", result, "-o", result.parent / "replay")
    world.author("publish", result.parent / "replay", result)
    before = {path: data for path, data in snapshot(result).items() if path.parent == result / "verdicts"}
    world.umpire(*rule, "pass", world.runs["aardvark"])
    world.umpire(*rule, "fail", world.runs["zebra"], "--met", "cause", "--missed", "remedy")
    assert world.umpire("adjudicate", result).out == "No run is waiting.\n"
    assert before.items() <= snapshot(result).items()
    assert not any(b"a-private-reason" in data for data in snapshot(result).values())

    states = world.author("judge", result, "--json", code=1).states
    assert (states["aardvark"], states["zebra"]) == ("valid_task_success", "valid_task_failure")
    findings = Opened(result, world.author).findings("zebra")
    assert [each.status for each in findings.criteria] == ["met", "missed"]
    assert findings.summary == "ruled fail: a-private-reason"
    assert world.author("verify", result, "--json").json["replays"] == []
    assert list(result.glob("replays/.of-*/*/countersignature.sigstore.json"))


def test_a_judge_cannot_sign_over_a_ruling(world, result):
    world.umpire("adjudicate", result, world.runs["zebra"], "--rule", "fail", "--reason", "wrong")
    opened = Opened(result, world.author)
    ruling = opened.records.verdict(opened.slot("zebra"))
    forged = ruling.predicate.model_copy(update={"ruling": False, "supersedes": ruling.digest})
    opened.records.add_verdict(sign(forged, world.author.identity))
    close_plan(opened.records, world.author.identity)
    assert "supersedes a ruling" in world.author("verify", result, code=3).err


def test_overdue_runs_are_listed(world, result, days_pass):
    days_pass(6)
    assert "OVERDUE" not in world.umpire("adjudicate", result, code=5).out
    days_pass(2)
    assert world.umpire("adjudicate", result, code=5).out.count("OVERDUE") == 2


@pytest.mark.parametrize(
    ("who", "name", "words", "message"),
    [
        ("author", "zebra", ("pass",), "not an adjudicator"),
        ("umpire", "crasher", ("pass",), "not how a run ended"),
        ("umpire", "zebra", ("uphold",), "no verdict to uphold"),
        ("umpire", "zebra", ("fail", "--missed", "remdy"), "remedy"),
        ("umpire", "zebra", ("pass", "--missed", "remedy"), "met every criterion"),
        ("umpire", "zebra", ("pass", "--reason", " "), "needs a run and a reason"),
    ],
)
def test_a_ruling_that_cannot_stand_changes_nothing(world, result, who, name, words, message):
    before, command = snapshot(result), ("adjudicate", result, world.runs[name], "--reason", "so", "--rule")
    assert message in getattr(world, who)(*command, *words, code=2).err
    assert snapshot(result) == before
