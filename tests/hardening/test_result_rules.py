"""Each test breaks one rule of a valid result, and names the refusal."""

import pytest

from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import open_source
from ambit_replay.errors import InputError
from ambit_replay.formats.states import State
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.verify import verify_records, verify_result
from ambit_replay.trust.rotation import rotated
from tests.hardening.signed_world import (
    ADJUDICATOR,
    AUTHOR,
    ENVIRONMENT,
    EVERYONE,
    JUDGE,
    LOCK,
    NOTHING,
    OTHER_RECIPIENT,
    PASSED_CHECK,
    REPLAYER,
    RUNNER,
    STRANGER,
    ResultMaker,
    blob,
    make_candidate,
    make_case,
    make_index,
    options,
    refused,
    refuses,
    states,
    store,
    tree,
    verifier,
    verify,
    write_bundle,
)

FAILED = {"judgement": "failed", "state": State.FAILURE}
RULING = {"by": ADJUDICATOR, "ruling": True}
UMPIRED = {"profile": {"adjudicators": [ADJUDICATOR.signer]}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result"


@pytest.fixture
def result(path):
    """Planned, and no more."""
    return ResultMaker(path, make_case(defined=UMPIRED))


def test_a_valid_result_is_described(path):
    cases = (make_case(), make_case("open", "public"))
    result = ResultMaker(path, *cases, repeats=2, budget={"seconds": 9}).finish()
    found = verify(result, expect="result")
    assert (found.digest, found.trusted, found.withheld, found.replays) == (
        result.result.digest,
        True,
        (),
        (),
    )
    assert [(each.name, each.exposure) for each in found.cases] == [
        ("greeting", "protected"),
        ("open", "public"),
    ]
    assert {each.name: each.roles for each in found.signers} == {
        r: (r,) for r in ("runner", "author", "judge")
    }
    assert (found.counts[State.SUCCESS], found.budget, found.overlaps) == (4, {"seconds": 9}, ())
    assert [each.of for each in found.times][2:] == ["the seal of greeting", "the seal of open"]
    assert [each.split()[:3] for each in found.does_not_prove] == [
        ["that", "the", "runs"],
        ["that", "the", "runner"],
        ["that", "a", "model's"],
        ["when", "anything", "was"],
        ["that", "nothing", "newer"],
    ]


def test_a_result_is_not_taken_for_anything_else(result, tmp_path):
    refuses(result.finish(), "is a result and not a bundle", expect="bundle")
    refuses(write_bundle(result.path, result.case), "both a bundle and a result")
    for place, cause in ((tmp_path / "absent", "does not exist"), (result.path / "runs", "is not a bundle")):
        with pytest.raises(InputError, match=cause):
            verify(place)


@pytest.mark.parametrize("name", ["link", "blobs/link", "replays/link"])
def test_a_result_holds_no_link(result, name):
    (result.finish().path / name).parent.mkdir(exist_ok=True)
    (result.path / name).symlink_to("nowhere")
    refuses(result, "is a symbolic link")


def test_hidden_files_are_passed_over_and_a_misnamed_statement_is_not(result):
    (result.finish().path / "runs/.DS_Store").write_text("junk")
    verify(result)
    result.file("runs", result.runs[result.slots[0]][0]).rename(result.path / "runs/z.sigstore.json")
    refuses(result, "is not what its name says")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"by": JUDGE}, "The plan .* trusted as judge but not as runner"),
        ({"by": REPLAYER}, "The plan .* trusted as replayer but not as runner"),
        ({"by": STRANGER}, "The plan .* do not trust as runner"),
        ({"only": []}, "only a replay may do"),
        ({"replays": NOTHING}, "a replay that picks none"),
        ({"candidates": [make_candidate()] * 2}, "a candidate twice"),
        (
            {"candidates": [make_candidate(), make_candidate(defined={"command": ["other"]})]},
            "a candidate twice",
        ),
        (
            {"candidates": [make_candidate(), make_candidate().model_copy(update={"name": "b"})]},
            "candidate twice",
        ),
        ({"candidates": [make_candidate(), make_candidate("b")], "repeats": 50_001}, "more than the limit"),
    ],
)
def test_an_unsound_plan_is_refused(path, changes, words):
    refuses(ResultMaker(path, **changes), words)


def test_a_plan_names_a_case_once(path):
    refuses(ResultMaker(path, *[make_case()] * 2), "a case or a candidate twice")


def test_a_plan_may_reach_the_limit(path, monkeypatch):
    monkeypatch.setattr("ambit_replay.results.verify.MAX_PLANNED_RUNS", 2)
    verify(ResultMaker(path, repeats=2).finish())


@pytest.mark.parametrize(
    "changes",
    [
        {"digest": NOTHING},
        {"capabilities": ["undeclared"]},
        {"models": ["openai"]},
        {"defined": {"files": NOTHING}},
        {"defined": {"environment": ENVIRONMENT}},
        {"package": {"environment": LOCK}},
        {
            "defined": {"environment": ENVIRONMENT},
            "package": {"environment": {**LOCK, "variables": {"A": "b"}}},
        },
    ],
    ids=str,
)
def test_a_candidate_is_what_the_plan_says(path, changes):
    refuses(ResultMaker(path, candidates=[make_candidate(**changes)]), "is not what the plan says")


def test_a_candidate_may_bring_an_environment(path):
    candidate = make_candidate(defined={"environment": ENVIRONMENT}, package={"environment": LOCK})
    verify(ResultMaker(path, candidates=[candidate]).finish())


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (tree(b"agent").blob, "A part of the candidate agent"),
        (blob(b"stdout"), "The standard output of agent on greeting"),
        (blob(b"stderr"), "The standard error of"),
        (blob(b"journal"), "The journal of service of"),
        (tree(b"workspace").blob, "The workspace of"),
        (tree(b"output").blob, "The output folder of"),
        (blob(b"findings"), "The findings on"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_stored_part_is_checked(result, part, words):
    store(result.path, blob(b"findings"))
    result.judge(result.run(shows={"journals": {"service": blob(b"journal")}}), findings=blob(b"findings"))
    result.close().blob_file(part).write_bytes(bytes(part.size))
    refuses(result, f"{words}.* has been changed")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"by": JUDGE}, "The run .* not as runner"),
        ({"by": EVERYONE}, "whom the plan does not name"),
        ({"plan": NOTHING}, "does not belong to the plan"),
        ({"slot": {"case_id": NOTHING, "candidate": NOTHING, "repeat": 1}}, "does not belong to the plan"),
        ({"attempt": 2}, "is missing or repeated"),
        ({"seal_probe_passed": False}, "without a passed seal probe"),
        ({"shows": {"products": None}}, "how its run says that it ended"),
        ({"shows": {"products": None}, "ending": "crashed"}, "how its run says that it ended"),
        ({"shows": {"probe": None}}, "how its run says that it ended"),
        ({"exit_code": 1}, "how its run says that it ended"),
        ({"ending": "fault", "shows": {"fault": None}}, "its evidence names no fault"),
        ({"model_use": {"calls": 0}}, "use of models"),
        ({"shows": {"mirrors": {"unfiltered": ["debian"]}}}, "unfiltered mirrors"),
        ({"unfiltered": ["debian"]}, "unfiltered mirrors"),
    ],
)
def test_an_unsound_run_is_refused(result, changes, words):
    result.run(**changes)
    refuses(result.close(), words)


def test_a_core_case_has_no_run_with_an_unfiltered_mirror(path):
    result = ResultMaker(path, make_case(defined={"case_class": "core"}, check=PASSED_CHECK))
    result.run(unfiltered=["debian"], shows={"mirrors": {"unfiltered": ["debian"]}})
    refuses(result.close(), "which a Core case refuses")


def test_the_plan_may_name_another_runner(path):
    result = ResultMaker(path, runners=[EVERYONE.signer])
    result.run(by=EVERYONE)
    assert states(result.close()) == {State.PENDING: 1}


def test_a_run_is_unsupported_only_if_its_candidate_lacks_a_capability(path):
    candidates = [make_candidate("able", defined={"capabilities": ["hooks"]}), make_candidate("unable")]
    result = ResultMaker(path, make_case(defined={"requires": ["hooks"]}), candidates=candidates)
    refuses(result.close(), "drops the planned run of able")
    result.judge(result.run(0))
    assert states(result.close()) == {State.SUCCESS: 1, State.UNSUPPORTED: 1}
    result.run(1)
    refuses(result.close(), "does not belong to the plan")


@pytest.mark.parametrize(
    ("endings", "words"),
    [
        (["fault", "completed"], None),
        (["not-started", "not-started", "fault", "fault"], None),
        (["completed", "completed"], "though it had no infrastructure failure"),
        (["fault", "crashed", "fault"], "though it had no infrastructure failure"),
        (["fault", "fault", "completed"], "more often than its plan allows"),
    ],
)
def test_only_an_infrastructure_failure_earns_a_retry(result, endings, words):
    for ending in endings:
        result.run(ending=ending)
    if words:
        refuses(result.close(), words)
    else:
        assert states(result.close()) == {
            State.PENDING if "completed" in endings else State.INFRASTRUCTURE: 1
        }


def test_attempts_are_put_in_order_whatever_their_files_are_named(result):
    for _ in range(8):
        result.run(ending="not-started")
    result.judge(result.run())
    assert states(result.close()) == {State.SUCCESS: 1}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"by": RUNNER}, "The verdict .* not as judge"),
        ({"ruling": True}, "The verdict .* not as adjudicator"),
        ({"by": EVERYONE, "ruling": True}, "whom its case does not name"),
        ({"settles": []}, "which only a ruling can"),
        ({**RULING, "settles": [NOTHING]}, "refers to a notice that is missing"),
        ({"judgement": "failed"}, "does not follow from its run and judgement"),
        ({"run": NOTHING}, "judges a run that is missing"),
        ({"supersedes": NOTHING}, "A verdict supersedes one that is missing"),
    ],
)
def test_an_unsound_verdict_is_refused(result, changes, words):
    refuses(result.finish(**changes), words)


@pytest.mark.parametrize("judged", [False, True])
def test_a_crash_passes_only_if_the_oracle_judged_the_exit_status(result, judged):
    result.judge(result.run(ending="crashed", exit_code=1), exit_status_judged=judged)
    if judged:
        assert states(result.close()) == {State.SUCCESS: 1}
    else:
        refuses(result.close(), "does not follow")


@pytest.mark.parametrize("title", ["named", "granted", "author", "public", "revealed"])
def test_who_may_judge(path, title):
    author = EVERYONE if title == "author" else AUTHOR
    case = make_case(exposure="public" if title == "public" else "protected", by=author)
    result = ResultMaker(path, case, judges=[EVERYONE.signer] if title == "named" else [])
    result.add("cases", case.grant(EVERYONE if title == "granted" else STRANGER, by=author))
    if title == "revealed":
        result.add("cases", case.notice("reveal", 25))
    assert states(result.finish(by=EVERYONE)) == {State.SUCCESS: 1}


@pytest.mark.parametrize("lack", ["no grant", "another key revealed", "not named"])
def test_who_may_not_judge(path, lack):
    result = ResultMaker(path, judges=[EVERYONE.signer] if lack == "not named" else [])
    result.add("cases", result.case.grant(JUDGE if lack == "not named" else STRANGER))
    if lack == "another key revealed":
        result.add("cases", result.case.notice("reveal", recipient=OTHER_RECIPIENT))
    refuses(result.finish(), "is not a judge of the case greeting")


def test_the_author_adjudicates_unless_the_case_names_others(path, tmp_path):
    verify(ResultMaker(path, make_case(by=EVERYONE)).finish(by=EVERYONE, ruling=True))
    named = ResultMaker(tmp_path / "named", make_case(by=EVERYONE, defined=UMPIRED))
    refuses(named.finish(by=EVERYONE, ruling=True), "whom its case does not name")


def test_the_last_of_a_chain_of_verdicts_stands(result):
    run = result.run()
    for changes in ({}, {}, RULING, {**RULING, **FAILED}):
        result.judge(run, **changes)
    assert states(result.close()) == {State.FAILURE: 1}
    result.judge(run)
    refuses(result.close(), "supersedes a ruling, which only a ruling can")


def test_two_verdicts_cannot_both_stand(result):
    run = result.run()
    result.judge(run, **FAILED)
    result.judge(run, supersedes=None)
    refuses(result.close(), "both claim to be the latest verdict on one run")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (lambda it: [it.row(0)], r"drops the planned run of agent on greeting \(repeat 2\)"),
        (lambda it: [it.row(1), it.row(0)], "drops the planned run"),
        (lambda it: [it.row(0), it.row(1), it.row(1)], "has a row that its plan does not"),
        (lambda it: [it.row(0), it.row(1, attempts=[])], "drops the planned run"),
        (lambda it: [it.row(0), it.row(1, attempts=it.row(1)["attempts"][1:])], "leaves out a run"),
        (lambda it: [it.row(0), it.row(1, attempts=[NOTHING])], "A run that the result names is missing"),
        (lambda it: [it.row(0), it.row(1, verdict=it.row(0)["verdict"])], "A verdict that the result names"),
        (lambda it: [it.row(0), it.row(1, verdict=None)], "disagrees with the signed verdicts"),
        (lambda it: [it.row(0), it.row(1, state=State.FAILURE)], "disagrees with the signed verdicts"),
    ],
)
def test_the_rows_account_for_every_planned_run(path, rows, words):
    result = ResultMaker(path, repeats=2)
    result.run(1, ending="fault")
    for number in range(2):
        result.judge(result.run(number))
    refuses(result.close(rows=rows(result)), words)


def test_a_plan_that_is_not_closed_can_be_read_but_does_not_verify(result):
    result.run()
    assert verify_records(ResultFolder(result.path), verifier()).result is None
    with refused("The result is missing") as refusal:
        verify(result, policy={"revoked": [{"signer": STRANGER.signer}]})
    assert "repeat that command" in refusal.value.remedy


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"plan": NOTHING}, "closes another plan"),
        ({"grants": [NOTHING]}, "A grant that the result names is missing"),
        ({"supersedes": NOTHING}, "supersedes one that is missing"),
        ({"by": JUDGE}, "neither planned nor judged it"),
    ],
)
def test_an_unsound_close_is_refused_even_once_it_is_superseded(result, changes, words):
    result.judge(result.run())
    refuses(result.close(**changes), words)
    refuses(result.close(), words)


def test_a_later_result_is_signed_by_someone_who_judged_it_in_that_role(result):
    result.add("cases", grant := result.case.grant())
    run = result.run()
    result.close().judge(run)
    verify(result.close(by=JUDGE, grants=[grant.digest]))
    result.judge(run, **RULING)
    assert {each.roles for each in verify(result.close(by=ADJUDICATOR)).signers} >= {
        ("adjudicator",),
        ("judge",),
    }
    refuses(result.close(by=EVERYONE), "neither planned nor judged it")


def test_each_earlier_result_is_one_that_the_present_supersedes(result):
    result.add("superseded", result.finish().result)
    verify(result)
    refuses(result.close(supersedes=None), "is not one that the present result supersedes")


def test_a_revoked_closer_is_refused(path):
    heir = rotated(RUNNER, encryption=False)
    result = ResultMaker(path).finish().close(by=heir)
    verify(result)
    refuses(
        result, "The result .* is revoked", policy={"revoked": [{"signer": heir.unlock().key.fingerprint}]}
    )


def test_an_unknown_signer_is_intact_but_not_trusted(path):
    assert not verify(ResultMaker(path, by=STRANGER).finish(), unknown_signer=True).trusted


def test_what_is_withheld_is_listed_and_the_rest_is_still_checked(path):
    result = ResultMaker(path, make_case(), make_case("open", "public")).finish()
    case_id, run = result.case.case_id, result.runs[result.slots[0]][0]
    findings = result.verdicts[run.digest].predicate.findings
    parts = {
        "findings": ([case_id], [findings], "the per-criterion findings on A-"),
        "evidence": (
            [case_id],
            [run.predicate.evidence, result.case.seal.predicate.contents],
            "what the runs on A-",
        ),
        "candidates": (True, [result.plan.predicate.candidates[0].package], "the candidates' files"),
    }
    withheld = {}
    for part, (value, blobs, _) in parts.items():
        for each in blobs:
            result.blob_file(each).unlink()
        refuses(result, "is missing")
        withheld[part] = value
        result.withhold(**withheld)
        assert len(verify(result).withheld) == len(withheld)
    assert all(
        any(each.startswith(words) for each in verify(result).withheld) for *_, words in parts.values()
    )


@pytest.mark.parametrize("part", ["evidence", "findings", "candidates"])
def test_nothing_of_a_public_case_is_withheld(path, part):
    result = ResultMaker(path, make_case(exposure="public")).finish()
    result.withhold(**{part: part == "candidates" or [result.case.case_id]})
    refuses(result, "withheld, .* (none may be|every case is public)")


@pytest.mark.parametrize("part", ["evidence", "findings"])
def test_only_a_case_of_the_plan_is_withheld(result, part):
    result.finish().withhold(**{part: [NOTHING]})
    refuses(result, "withheld.json refers to a case that is not in the plan")


def test_a_plans_seal_is_there_and_is_of_its_case(path, tmp_path):
    refuses(ResultMaker(path, planned={"seal": NOTHING}), "The seal of the case .* is missing")
    refuses(
        ResultMaker(tmp_path / "other", planned={"case_id": NOTHING}), "The seal of the case .* is missing"
    )
    refuses(ResultMaker(tmp_path / "third", make_case(by=RUNNER)), "The seal .* not as author")


@pytest.mark.parametrize(
    "stray",
    [lambda it: it.seal, lambda it: it.grant(), lambda it: it.notice("hold"), lambda it: make_index([it])],
    ids=["seal", "grant", "notice", "index"],
)
def test_nothing_of_another_case_is_filed(result, stray):
    result.finish().add("cases", stray(make_case("other")))
    refuses(result, "refers to a case that is not in the plan")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (None, None),
        ("no index", "The index that lists the case .* is missing"),
        ("another's index", "The index .* not as author"),
        ("not listed", "does not list the case"),
        ("notice not planned", "leaves out a notice"),
        ("no notice", "A notice on the case .* is missing"),
    ],
)
def test_a_result_carries_the_index_and_notices_that_its_plan_names(path, fault, words):
    case = make_case()
    notice = case.notice("retire", 15)
    listed = [make_case("other") if fault == "not listed" else case]
    index = make_index(listed, [notice], by=RUNNER if fault == "another's index" else AUTHOR)
    planned = {"index": index.digest, "notices": None if fault == "notice not planned" else [notice.digest]}
    result = ResultMaker(path, case, planned=planned).finish()
    result.add("cases", *{"no index": [notice], "no notice": [index]}.get(fault, [index, notice]))
    if fault:
        refuses(result, words)
    else:
        record = verify_result(path, verifier()).records.cases[case.case_id]
        assert (record.index, record.standing, record.tags) == (index, "retired", ("tag",))


def test_a_notice_is_its_authors_and_not_revoked(result):
    heir = rotated(AUTHOR, encryption=False)
    result.finish().add("cases", result.case.notice("hold", by=heir))
    refuses(result, "A notice .* is revoked", policy={"revoked": [{"signer": heir.unlock().key.fingerprint}]})
    result.add("cases", result.case.notice("hold", by=EVERYONE))
    refuses(result, "who is not its author")


def test_a_result_with_no_grant_at_all_entitles_no_judge(path):
    refuses(ResultMaker(path, judges=[]).finish(), "is not a judge of the case")


def test_a_refusal_names_the_run_and_the_file_that_it_is_about(path):
    result = ResultMaker(path, candidates=[make_candidate("first"), make_candidate("second")])
    run = result.run(0)
    refuses(result.close(), r"drops the planned run of second on greeting\.$")
    result.judge(run, supersedes=NOTHING)
    refuses(result, f"is missing: .*/verdicts/{NOTHING[7:]}")


def test_a_signer_is_trusted_only_if_trusted_in_every_role_that_they_took(path):
    assert not verify(ResultMaker(path, make_case(by=RUNNER)).finish(), unknown_signer=True).trusted


def test_a_plans_subjects_are_its_candidates(result):
    assert result.plan.predicate.subjects() == {"candidate-1": result.slots[0].candidate}


def test_other_commands_say_what_is_not_a_result(path):
    with CommandContext(options(path)) as context, pytest.raises(InputError, match="does not exist"):
        open_source(path, verifier(), context.home)


def test_a_copy_may_withhold_all_of_its_cases(result):
    result.finish().withhold(evidence=[result.case.case_id], findings=[result.case.case_id])
    assert len(verify(result).withheld) == 2
