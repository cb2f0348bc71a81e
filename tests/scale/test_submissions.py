import base64
import dataclasses
import json
from pathlib import Path

import pytest

from ambit_replay.reports.intervals import wilson_interval
from ambit_replay.runs.verdicts import close_plan
from ambit_replay.store.trees.archives import pack
from ambit_replay.store.trees.entries import file_entry
from ambit_replay.trust.attestation import sign
from tests.models.callers import run_live, write_caller
from tests.models.rubrics import RUBRIC, verdicts, write_judges_prices
from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.model_server import ModelServer, Say
from tests.support.people import Person
from tests.support.results import Opened

CASES = 10


@dataclasses.dataclass
class Contest:
    folder: Path
    maintainer: Person

    def enter(self, who, name, script, *flags):
        """A stranger runs the published tasks, and holds no oracle."""
        result = self.folder / f"result-of-{name}"
        who("trust", "add", self.maintainer.key)
        who(
            "run",
            self.folder / "published",
            *candidate_flags(self.folder, {name: script}),
            "-o",
            result,
            *flags,
            code=5,
        )
        return result

    def submit(self, who, result, board, *flags, code=0):
        kit = result.with_suffix(".kit")
        who("export", result, "-o", kit, "--thin")
        return self.maintainer(
            "submission", kit, "--bundle", self.folder / "bundle", "-o", board, *flags, "--json", code=code
        )


@pytest.fixture(scope="module")
def contest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contest")
    for number in range(CASES):
        files = {"input/number": str(number), "oracle/check.sh": f'[ "$(cat answer)" = {number * 2} ]'}
        write_case(folder / "cases" / f"double-{number}", top='exposure = "hidden-oracle"', files=files)
    maintainer = Person(folder, "maintainer")
    maintainer("seal", folder / "cases", "-o", folder / "bundle")
    maintainer("publish", folder / "bundle", folder / "published")
    return Contest(folder, maintainer)


def write_in_by_hand(result, who, answer, tree="workspace", name=b"answer"):
    """Put an answer that no candidate gave into every run's tree, and sign it all again."""
    records = Opened(result, who).records
    blobs = records.folder.blobs
    for slot, (*earlier, run) in list(records.attempts.items()):
        records.attempts.put(slot, earlier)
        evidence, number = (
            records.evidence(run),
            int(records.cases[run.predicate.slot.case_id].name.partition("-")[2]),
        )
        products = evidence.products.model_copy(
            update={tree: pack([file_entry(name, answer(number))], blobs)}
        )
        edited = blobs.put(evidence.model_copy(update={"products": products}).to_bytes())
        records.folder.path_in("runs", run.digest).unlink()
        records.add_run(sign(run.predicate.model_copy(update={"evidence": edited}), who.identity))
    records.result = None
    close_plan(records, who.identity)


def test_one_maximum_cost_holds_for_running_a_kit_again_and_judging_what_it_stored(person, tmp_path):
    contest, cheat = Contest(tmp_path, person("maintainer")), person("cheat")
    case = write_case(
        tmp_path / "essay-1", top='exposure = "hidden-oracle"', tables=RUBRIC.format(api="openai")
    )
    contest.maintainer("seal", case, "-o", tmp_path / "bundle")
    contest.maintainer("publish", tmp_path / "bundle", tmp_path / "published")
    silent = candidate_flags(tmp_path, {"silent": "true"})
    result = contest.enter(cheat, "writes", "echo Full. > /output/answer.md", *silent)
    write_in_by_hand(result, cheat, lambda _: b"Full.", "output", b"answer.md")
    cheat("export", result, "-o", tmp_path / "kit", "--thin")
    prices = write_judges_prices(tmp_path)
    flags = ("--bundle", tmp_path / "bundle", "-o", tmp_path / "board", "--live", "--prices", prices)
    with ModelServer(lambda request: Say(verdicts("met", "met"))) as server:
        said = contest.maintainer(
            "submission", tmp_path / "kit", *flags, "--max-cost", 1, code=4, **server.variables
        )
    assert (len(server.received), "Raise the maximum cost" in said.err) == (1, True)


def test_the_honest_are_ranked_and_a_hand_made_workspace_is_refused(contest, person, tmp_path):
    honest, cheat, board = person("honest"), person("cheat"), tmp_path / "board"
    # It squares where it should double, and its log differs every time.
    squares = contest.enter(honest, "squares", "date +%N; echo $(( $(< /input/number) ** 2 )) > answer")
    doubles = contest.enter(honest, "doubles", "echo $(( $(< /input/number) * 2 )) > answer")
    forged = contest.enter(cheat, "forged", "true")
    write_in_by_hand(forged, cheat, lambda number: b"%d\n" % (number * 2))

    refused = contest.submit(cheat, forged, board, code=1).json
    assert (refused["accepted"], refused["scores"]) == (False, [])
    for result in (squares, doubles, doubles):
        returned = contest.submit(honest, result, board).json
    assert [party["name"] for party in contest.maintainer("trust", "list", "--json").json["signers"]] == [
        "you"
    ]

    shown = honest("leaderboard", board, "--json").json
    assert shown["refused"] == 1
    assert [
        (
            entry["rank"],
            entry["score"]["name"],
            entry["score"]["evidence"],
            entry["submitter"],
            entry["submissions"],
        )
        for entry in shown["entries"]
    ] == [
        (1, "doubles", "run-afresh", honest.identity.signer, 2),
        (2, "squares", "run-afresh", honest.identity.signer, 2),
    ]
    capability = shown["entries"][1]["score"]["measures"]["capability"]
    assert capability == {"mean": 0.2, "samples": CASES, "interval": list(wilson_interval(2, CASES))}
    assert "20% (6% to 51%)" in honest("leaderboard", board).out
    assert [
        entry["rank"] for entry in honest("leaderboard", board, "--by", "risk", "--json").json["entries"]
    ] == [1, 1]
    person("bystander")("leaderboard", board, code=3)

    payload = base64.b64decode(
        json.loads(Path(returned["aggregate"]).read_bytes())["dsseEnvelope"]["payload"]
    ).decode()
    assert "double-" not in payload
    assert not any(case_id[7:] in payload for case_id in Opened(doubles, honest).records.cases)

    # Without the replay the same forgery passes, which is why that evidence has a label.
    trusting = contest.submit(cheat, forged, tmp_path / "lax-board", "--self-reported").json["scores"][0]
    assert (trusting["evidence"], trusting["counts"]["valid_task_success"]) == ("self-reported", CASES)


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--case", "double-0"], 3, "exactly this suite's 10 cases"),
        (["--budget", "seconds=9999"], 2, "a budget of its own"),
    ],
)
def test_a_submission_on_other_terms_is_not_scored(contest, person, tmp_path, flags, code, message):
    stranger = person("stranger")
    result = contest.enter(stranger, f"picky-{code}", "true", *flags)
    assert message in contest.submit(stranger, result, tmp_path / "board", code=code).err
    assert not (tmp_path / "board").exists()


def test_one_hand_made_answer_costs_only_its_own_run(contest, person, tmp_path):
    cheat, board = person("cheat"), tmp_path / "board"
    result = contest.enter(cheat, "mostly", "n=$(< /input/number); echo $(( n == 3 ? 0 : n * 2 )) > answer")
    write_in_by_hand(result, cheat, lambda number: b"%d\n" % (number * 2))
    (score,) = contest.submit(cheat, result, board).json["scores"]
    assert (score["endorsed"], score["counts"]["valid_task_success"]) == (CASES - 1, CASES - 1)
    shown = contest.maintainer("leaderboard", board).out
    assert f"{CASES - 1} of {CASES} endorsed" in shown
    assert "double-3" not in shown


def test_the_board_names_a_run_that_left_its_tape(person, tmp_path):
    contest, stranger = Contest(tmp_path, person("maintainer")), person("stranger")
    for name in ("steady", "erratic"):
        write_case(tmp_path / "cases" / name, top='exposure = "hidden-oracle"', files={"input/name": name})
    contest.maintainer("seal", tmp_path / "cases", "-o", tmp_path / "bundle")
    contest.maintainer("publish", tmp_path / "bundle", tmp_path / "published")
    stranger("trust", "add", contest.maintainer.key)
    script = 'greet(ask("Hi" if open("/input/name").read() == "steady" else os.urandom(8).hex()))'
    caller = write_caller(tmp_path / "caller", script)
    with ModelServer(lambda _: Say("hello")) as server:
        run_live(stranger, server, tmp_path / "published", caller, tmp_path / "result", code=5)
    contest.submit(stranger, tmp_path / "result", tmp_path / "board")
    shown = contest.maintainer("leaderboard", tmp_path / "board").out
    assert "1 of 2 endorsed" in shown
    assert "left their tapes: caller on erratic." in shown


def test_a_held_case_refuses_nobody_and_is_scored_once_released(person, tmp_path):
    maintainer, stranger, board = person("maintainer"), person("stranger"), tmp_path / "board"
    maintainer(
        "seal", write_case(tmp_path / "case", top='exposure = "hidden-oracle"'), "-o", tmp_path / "bundle"
    )
    maintainer("publish", tmp_path / "bundle", tmp_path / "published")
    contest = Contest(tmp_path, maintainer)
    result = contest.enter(stranger, "chatty", f"date +%N; {GREETS}")

    def counts(*flags):
        return contest.submit(stranger, result, board, *flags).json["scores"][0]["counts"]

    maintainer("hold", tmp_path / "bundle", "--all")
    assert counts("--self-reported")["pending_adjudication"] == counts()["pending_adjudication"] == 1
    maintainer("hold", tmp_path / "bundle", "--all", "--release")
    assert counts()["valid_task_success"] == 1

    maintainer("seal", write_case(tmp_path / "next", files={"base/new": ""}), "-o", tmp_path / "next-bundle")
    submission = ["submission", result.with_suffix(".kit"), "--bundle", tmp_path / "next-bundle", "-o"]
    assert "another set of cases" in maintainer(*submission, board, code=2).err
    assert "not a folder" in maintainer(*submission, maintainer.key, code=2).err


def test_a_board_says_that_an_entry_was_extended(contest, person, tmp_path):
    who = person("persistent")
    result = contest.enter(who, "persistent", "true")
    who("run", contest.folder / "published", "-o", result, "--extend", "--repeat", "2", code=5)
    # Judged as stored, then run again, and then found to be scored already.
    for flags in (["--self-reported"], [], []):
        assert contest.submit(who, result, tmp_path / "board", *flags).err.count("more repeats") == 1
    assert "extended after results were known" in contest.maintainer("leaderboard", tmp_path / "board").out


def test_a_kit_from_before_an_oracle_was_corrected_is_scored_once_it_is_amended(person, tmp_path):
    maintainer, who, board = person("maintainer"), person("early"), tmp_path / "board"
    contest, bundle = Contest(tmp_path, maintainer), tmp_path / "bundle"
    case = write_case(tmp_path / "greet", top='exposure = "hidden-oracle"')
    maintainer("seal", case, "-o", bundle)
    maintainer("publish", bundle, tmp_path / "published")
    result = contest.enter(who, "loud", "echo HELLO > greeting.txt")
    (case / "oracle/check.sh").write_text("grep -qi hello greeting.txt\n")
    maintainer("seal", case, "-o", bundle)
    said = contest.submit(who, result, board, code=3).err
    assert "another version of greet" in said
    assert "--amend" in said

    maintainer("trust", "add", who.key, "--role", "runner")
    maintainer("judge", result, "--bundle", bundle, "--amend", "Capitals are fine.")
    (score,) = contest.submit(maintainer, result, board).json["scores"]
    assert score["counts"]["valid_task_success"] == 1
