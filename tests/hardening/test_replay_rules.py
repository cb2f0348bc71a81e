"""What makes a replay count, and what makes its tape and its kit whole."""

import json
import shutil

import pytest
import zstandard

from ambit_replay.cases.bundle import open_bundle
from ambit_replay.cases.store import CaseStore
from ambit_replay.context import CommandContext
from ambit_replay.distribution.kit import KitIndex, _admitted
from ambit_replay.distribution.open import open_source
from ambit_replay.formats.digests import new_salt
from ambit_replay.formats.states import State
from ambit_replay.formats.tape import ModelBudget, Recording
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.verify import verify_records, verify_result
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.tapes import check_tape
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import file_entry, walk
from ambit_replay.store.trees.pool import PoolWriter
from ambit_replay.store.trees.tar import tar_chunks
from ambit_replay.trust.rotation import rotated
from tests.hardening.changes import KIT_MARK, packed
from tests.hardening.signed_world import (
    AUTHOR,
    ENVIRONMENT,
    EVERYONE,
    JUDGE,
    LOCK,
    NOTHING,
    REPLAYER,
    RUNNER,
    STRANGER,
    TRUSTED,
    ResultMaker,
    blob,
    make_candidate,
    make_case,
    make_tape,
    options,
    refused,
    refuses,
    store,
    tree,
    verifier,
    verify,
    write_bundle,
)

ONE_REPLAY = {"independent_replays": 1}
START, END = {"salt": new_salt(), "apis": ["openai"]}, {"calls": 1, "ending": "exited"}
CALL = {"number": 1, "after": 0, "milliseconds": 1, "method": "POST", "target": "/", "request": "{}"}
CALL |= {"outcome": "answered", "status": 200, "attempts": 1}
USE = {"calls": 1}


@pytest.fixture
def result(tmp_path):
    return ResultMaker(tmp_path / "result", repeats=2).finish()


def test_an_independent_replay_counts_once_wherever_it_is(result, tmp_path):
    refuses(result, "asks for 1 independent replays, and it has 0", policy=ONE_REPLAY)
    replay = result.replay(tmp_path / "replay")
    found = verify(result, replays=[replay.path] * 2, policy=ONE_REPLAY)
    assert [(each.signer, each.endorses, each.independent) for each in found.replays] == [
        (REPLAYER.signer, True, True)
    ]
    assert not any("the runs happened" in each for each in found.does_not_prove)
    (result.path / "replays/about-to-begin").mkdir(parents=True)
    result.replay(said={"outcome": "equivalent", "tape": "inexact"})
    assert len(verify(result, policy=ONE_REPLAY).replays) == 1
    refuses(result, "and it has 1", replays=[replay.path], policy={"independent_replays": 2})


@pytest.mark.parametrize(
    "said",
    [
        {"outcome": "diverged"},
        {"outcome": "inconclusive"},
        {"verdicts": "unchecked"},
        {"tape": "live"},
    ],
    ids=str,
)
def test_a_replay_that_falls_short_endorses_nothing(result, said):
    result.replay(said=said)
    assert "the runs happened" in verify(result).does_not_prove[0]
    refuses(result, "and it has 0", policy=ONE_REPLAY)


def checks(slots, *changes):
    """What a replayer says of each run: that all is the same, but for `changes`."""
    same = {"outcome": "identical", "same_verdict": True, "same_files": True, "tape": "none"}
    return [{"slot": slot, **same, **change} for slot, change in zip(slots, changes, strict=True)]


DRIFTED = {"tape": "drifted", "unexplained_lines": 1}


def test_replays_endorse_run_by_run_and_a_policy_needs_every_run(result):
    result.replay(said={"tape": "drifted", "runs": checks(result.slots, {}, DRIFTED)})
    found = verify(result)
    ((named,),) = [each.not_endorsed for each in found.replays]
    assert (found.replays[0].endorsed, found.replays[0].endorses, "(repeat 2)" in named) == (1, False, True)
    assert "endorses: 1 of 2" in found.does_not_prove[0]
    refuses(result, "Runs with too few: 1 of 2", policy=ONE_REPLAY)
    result.replay(only=result.slots[1:], said={"runs": checks(result.slots[1:], {})})
    assert len(verify(result, policy=ONE_REPLAY).replays) == 2


@pytest.mark.parametrize("fault", ["no runs", "a run twice", "a kinder summary"])
def test_a_countersignature_has_one_check_for_each_run_and_sums_them_up_truly(result, fault):
    runs = {
        "no runs": [],
        "a run twice": checks(result.slots[:1] * 2, {}, {}),
        "a kinder summary": checks(result.slots, {}, DRIFTED),
    }
    result.replay(said={"runs": runs[fault]})
    refuses(result, "does not belong to the replay beside it")


def test_a_replay_cannot_endorse_a_run_that_ended_otherwise_for_it(tmp_path):
    result = ResultMaker(tmp_path / "result").finish(judgement="failed", state=State.FAILURE)
    result.replay(said={"runs": checks(result.slots, {})})
    refuses(result, "though its own run ended in another state")


def test_a_replay_of_a_sample_runs_only_that(result):
    result.replay(only=result.slots[1:])
    assert [(each.replayed, each.endorses) for each in verify(result).replays] == [(1, False)]


@pytest.mark.parametrize("fault", ["a sample called whole", "other repeats"])
def test_a_replay_counts_the_runs_of_the_result_and_no_others(result, fault):
    first = result.slots[0]
    if fault == "other repeats":
        result.replay(repeats=3, only=[first, first.model_copy(update={"repeat": 3})])
    else:
        result.replay(only=[first], said={"replayable": 1})
    refuses(result, "counts other runs than those of")


@pytest.mark.parametrize("role", ["author", "planner", "runner", "judge"])
def test_a_replayer_with_another_role_is_not_independent(tmp_path, role):
    who = dict.fromkeys([role], EVERYONE)
    runners = [RUNNER.signer, EVERYONE.signer]
    case = make_case(by=who.get("author", AUTHOR))
    result = ResultMaker(tmp_path / "result", case, by=who.get("planner", RUNNER), runners=runners)
    result.judge(result.run(by=who.get("runner", RUNNER)), by=who.get("judge", JUDGE))
    result.close().replay(by=EVERYONE)
    found = verify(result)
    assert not found.replays[0].independent
    assert "the runs happened" in found.does_not_prove[0]
    assert [each.name for each in found.overlaps] == ["everyone"]
    refuses(result, "and it has 0", policy=ONE_REPLAY)


def test_two_keys_of_one_party_are_not_independent(result):
    result.replay(by=STRANGER)
    assert not verify(result, unknown_signer=True).replays[0].independent
    found = verify(result, policy={"trusted": {**TRUSTED, "runner2": (STRANGER, ["replayer"])}})
    assert not found.replays[0].independent
    assert [(each.signers, each.roles) for each in found.overlaps] == [
        ((RUNNER.signer, STRANGER.signer), ("runner", "replayer"))
    ]


def test_a_replay_alone_is_called_a_replay_and_is_no_result(result, tmp_path):
    replay = result.replay(tmp_path / "replay")
    found = verify(replay, policy=ONE_REPLAY)
    assert (found.kind, [each.independent for each in found.replays]) == ("replay", [False])
    with CommandContext(options(replay.path)) as context, refused("not a result of its own"):
        open_source(replay.path, verifier(), context.home)
    with refused("not a result of its own"):
        verify_result(replay.path, verifier())
    with refused("not a result of its own"):
        verify_records(ResultFolder(replay.path), verifier())


def test_only_the_replayers_own_statements_pass_as_a_replayers(result, tmp_path):
    replay = result.replay(tmp_path / "replay", judges=[REPLAYER.signer, JUDGE.signer])
    replay.judge(replay.runs[replay.slots[0]][0])
    replay.close().countersign(result)
    assert {each.name: each.roles for each in verify(replay).signers}["judge"] == ("judge",)


def test_a_runner_may_replay_as_a_runner(tmp_path):
    result = ResultMaker(tmp_path / "result").finish()
    result.replay(by=STRANGER)
    found = verify(result, policy={"trusted": {**TRUSTED, "peer": (STRANGER, ["runner", "judge"])}})
    assert not found.replays[0].independent


@pytest.mark.parametrize(
    "said", [{"by": EVERYONE}, {"result": NOTHING}, {"replay": NOTHING}, {"replayed": 3}]
)
def test_a_countersignature_belongs_to_its_replay(result, said):
    result.replay(said=said)
    refuses(result, "does not belong to the replay beside it")


def test_a_countersignature_under_a_revoked_key_is_refused(result):
    heir = rotated(REPLAYER, encryption=False)
    result.replay(said={"by": heir})
    policy = {"revoked": [{"signer": heir.unlock().key.fingerprint}]}
    refuses(result, "The countersignature .* is revoked", policy=policy)


def test_a_replay_is_of_the_result_as_it_now_stands(result, tmp_path):
    other = ResultMaker(tmp_path / "other")
    refuses(result, "is not a replay of the result", replays=[other.path])
    result.replay()
    refuses(result.close(), "is not a replay of the result")


def taped(tmp_path, *lines, models=("openai",), size=0, run=None, **recording):
    result = ResultMaker(tmp_path / "result", candidates=[make_candidate(defined={"models": models})])
    tape = make_tape(*lines or (START, CALL, END))
    recording = {"tape": {**tape, "size": tape["size"] + size}, "use": USE, **recording}
    shows = {"playback" if "report" in recording else "recording": recording}
    result.run(**{"shows": shows, "model_use": USE, **(run or {})})
    return result.close()


@pytest.mark.parametrize("changes", [{}, {"report": {"match": "exact", "served": 1}}], ids=["live", "played"])
def test_a_taped_run_verifies_without_proving_the_model(tmp_path, changes):
    result = taped(tmp_path, **changes)
    assert any("the named model" in each for each in verify(result).does_not_prove)
    result.blob_file(make_tape(START, CALL, END)["blob"]).unlink()
    refuses(result, "The tape of agent on greeting is missing")


def test_an_unfinished_call_needs_no_status(tmp_path):
    verify(taped(tmp_path, START, {**CALL, "status": None, "outcome": "unfinished"}, END))


@pytest.mark.parametrize(
    ("lines", "changes", "words"),
    [
        ((), {"models": ()}, "how its run says that it ended"),
        ((), {"run": {"shows": None}}, "how its run says that it ended"),
        ((), {"run": {"model_use": {"calls": 0}}}, "use of models"),
        ((), {"use": {"calls": 0}, "run": {"model_use": {"calls": 0}}}, "not what its tape holds"),
        ((), {"interruption": {"cause": "outage"}}, "not what its tape holds"),
        ((), {"size": 1}, "shorter than it says"),
        ((), {"size": -1}, "longer than it says"),
        ((), {"size": 2**33}, "larger than the limit"),
        ((), {"tape": {"blob": blob(b"not zstd"), "size": 9}}, "cannot be unpacked"),
        ((), {"tape": {"blob": blob(zstandard.compress(b"{}")), "size": 2}}, "has a line too long"),
        ((CALL, END), {}, "first line is malformed"),
        ((START, CALL, {"calls": 1}), {}, "last line is malformed: ending"),
        ((START, CALL), {}, "last line is malformed"),
        ((START, CALL, {**END, "calls": 2}), {}, "holds 1 calls and says that it has 2"),
        ((START, {**CALL, "number": 2}, END), {}, "out of order"),
        ((START, {**CALL, "after": 1}, END), {}, "out of order"),
        ((START, {**CALL, "status": None}, END), {}, "has no status"),
    ],
)
def test_a_tape_supports_its_run(tmp_path, lines, changes, words):
    refuses(taped(tmp_path, *lines, **changes), words)


def test_only_a_run_that_was_cut_short_says_when(tmp_path):
    refuses(taped(tmp_path / "exited", START, CALL, {**END, "stopped": 0}), "nothing stopped it")
    timed_out = stored_recording(tmp_path, START, CALL, {**END, "ending": "timeout", "stopped": 0})
    assert check_tape(timed_out, Blobs(tmp_path)).stopped == 0


def test_a_tapes_lines_have_a_limit_on_values_which_text_does_not_meet(tmp_path, monkeypatch):
    monkeypatch.setattr("ambit_replay.store.tapes.MAX_LINE_VALUES", 50)
    text = {"request": "\\", "response": '",' * 500}
    verify(taped(tmp_path / "text", START, CALL | text, END))
    many = {"sendings": [[1, 1]] * 25}
    refuses(taped(tmp_path / "values", START, CALL | text | many, END), "limit of 50 values")


def test_a_tape_has_a_limit_on_calls(tmp_path, monkeypatch):
    monkeypatch.setattr("ambit_replay.store.tapes.MAX_TAPE_CALLS", 1)
    verify(result := taped(tmp_path))
    monkeypatch.setattr("ambit_replay.store.tapes.MAX_TAPE_CALLS", 0)
    refuses(result, "more than the limit of 0 calls")


class KitMaker:
    """The folder that a kit is made of. Its case's environment is one small root."""

    def __init__(self, tmp_path, more=lambda case: (), **plan):
        self.folder, self.root = tmp_path / "inside", tree(b"root")
        pinned = {"root": self.root.digest}
        self.case = make_case(
            defined={"environment": ENVIRONMENT | pinned}, contents={"environment": LOCK | pinned}
        )
        self.result = ResultMaker(self.folder / "result", self.case, **plan).finish()
        bundle = write_bundle(tmp_path / "bundle", self.case, more=more(self.case))
        CaseStore(self.folder, ()).add(open_bundle(bundle, verifier()).cases[0])
        store(self.folder, self.root.blob)

    def pack(self, **index):
        (self.folder / "kit.json").write_bytes(
            KitIndex(**{"thin": False, "roots": [self.root], **index}).to_bytes()
        )
        path = self.folder.with_name("kit")
        path.write_bytes(KIT_MARK + packed(b"".join(tar_chunks(walk(self.folder)))))
        return path


def test_a_kit_carries_its_cases_and_their_environments(tmp_path):
    kit = KitMaker(tmp_path)
    assert verify(kit.pack()).kind == verify(kit.pack(thin=True, roots=[])).kind == "kit"
    refuses(kit.pack(roots=[]), "The environment .* is missing from the kit")
    refuses(kit.pack(roots=[kit.root.model_copy(update={"blob": tree(b"base").blob})]), "does not unpack to")
    shutil.rmtree(kit.folder / "cases")
    refuses(kit.pack(), "The case greeting is missing from the kit")


def pool_of(kit, *contents):
    """Put in a kit's folder a pool of trees, each of one file."""
    with kit.folder.with_name("spool").open("w+b") as file:
        writer = PoolWriter(file)
        for entries in ([file_entry(b"file", content)] for content in contents):
            writer.add(tree_digest(entries), entries)
        return writer.pack(Blobs(kit.folder))


def test_a_kits_roots_and_bases_may_come_from_its_pool(tmp_path):
    kit = KitMaker(tmp_path)
    base, pool = kit.case.contents.base, pool_of(kit, b"root", b"base")
    Blobs(kit.folder).path(base.blob.digest).unlink()
    verify(kit.pack(roots=[], pool=pool, repacked=[base]))
    refuses(kit.pack(roots=[], pool=pool), "base state .* is missing")
    root, other = pool.trees
    for trees in (
        [root.model_copy(update={"listing": other.listing}), other],
        [root, other.model_copy(update={"listing": root.listing})],
    ):
        swapped = pool.model_copy(update={"trees": tuple(trees)})
        refuses(kit.pack(roots=[], pool=swapped, repacked=[base]), "does not unpack to")


def test_a_small_kit_cannot_fill_the_disk_from_its_pool(tmp_path):
    kit, zeros = KitMaker(tmp_path), bytes(10 * 2**20)
    pool = pool_of(kit, zeros)
    verify(kit.pack(pool=pool))
    refuses(kit.pack(pool=pool, repacked=[tree(zeros)]), "pool of trees that unpacks to more than")
    refuses(kit.pack(pool=pool_of(kit, 2 * zeros)), "pool of trees that unpacks to more than")


def test_a_root_that_a_kit_lists_many_times_is_checked_once(tmp_path, monkeypatch):
    kit, checked = KitMaker(tmp_path), []
    monkeypatch.setattr("ambit_replay.distribution.kit.check_archive", lambda root, *_: checked.append(root))
    verify(kit.pack(roots=[kit.root] * 3))
    assert checked == [kit.root]


def test_a_kit_carries_a_candidates_environment_unless_that_is_withheld(tmp_path):
    candidate = make_candidate(defined={"environment": ENVIRONMENT}, package={"environment": LOCK})
    kit = KitMaker(tmp_path, candidates=[candidate])
    refuses(kit.pack(), f"The environment {NOTHING[7:19]} is missing")
    kit.result.withhold(candidates=True)
    verify(kit.pack())


def test_a_kit_is_marked_and_holds_only_plain_files(tmp_path):
    kit = KitMaker(tmp_path)
    path = kit.pack()
    path.write_bytes(path.read_bytes().removeprefix(KIT_MARK))
    refuses(path, "is not a kit")
    (kit.folder / "link").symlink_to("nowhere")
    refuses(kit.pack(), "other than plain files")


def test_a_kits_notices_count_and_a_missing_oracle_is_listed(tmp_path):
    kit = KitMaker(tmp_path, more=lambda case: [case.notice("hold")])
    (record,) = kit.folder.glob("cases/*/*")
    record.write_text(record.read_text().replace("true", "false"))
    found = verify(kit.pack())
    assert (found.counts[State.PENDING], found.withheld) == (1, ("the sealed oracle of greeting",))


def test_a_kit_is_weighed_as_it_is_unpacked():
    def admitted(*entries):
        return list(_admitted(entries, "It", most_bytes=2, most_entries=2))

    one, other = file_entry(b"a", b"x"), file_entry(b"b", b"x")
    assert admitted(one, other) == [one, other]
    for entries in ([one, file_entry(b"b", b"xx")], [one, other, file_entry(b"c", b"")]):
        with refused("unpacks to more than"):
            admitted(*entries)
    with refused("a folder that it does not list"):
        admitted(one, file_entry(b"a/b", b""))


def test_one_candidate_with_a_model_is_enough_for_the_warning(tmp_path):
    candidates = [make_candidate("plain"), make_candidate(defined={"models": ["openai"]})]
    result = ResultMaker(tmp_path / "result", candidates=candidates)
    for number in range(2):
        result.run(number, ending="fault")
    assert any("the named model" in each for each in verify(result.close()).does_not_prove)


def stored_recording(folder, *lines):
    recording = Recording.model_validate({"tape": make_tape(*lines), "use": USE})
    store(folder, recording.tape.blob)
    return recording


def test_a_tape_is_checked_against_its_digest_and_any_budget(tmp_path):
    recording, blobs = stored_recording(tmp_path, START, CALL, END), Blobs(tmp_path)
    with refused("goes over the run's budget"):
        check_tape(recording, blobs, ModelBudget(model_calls=0))
    unfinished = stored_recording(tmp_path, START, {**CALL, "outcome": "unfinished"}, END)
    check_tape(unfinished, blobs, ModelBudget(model_calls=0))
    blobs.path(unfinished.tape.blob.digest).rename(blobs.path(recording.tape.blob.digest))
    with refused("has been changed"):
        check_tape(recording, blobs)


def test_nothing_hides_in_a_second_frame_of_a_tape(tmp_path):
    text = b"".join(json.dumps(line).encode() + b"\n" for line in (START, CALL, END))
    tape = {"blob": blob(zstandard.compress(text) + zstandard.compress(b"more\n")), "size": len(text)}
    refuses(taped(tmp_path, tape=tape), "longer than it says")


def test_a_tapes_lines_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("ambit_replay.store.tapes.MAX_LINE_BYTES", 50)
    refuses(taped(tmp_path), "has a line too long")
