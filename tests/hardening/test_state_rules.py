"""The state that follows from a run, a judgement and the notices on its case."""

from dataclasses import replace

import pytest

from ambit_replay.cases.custody.known_state import KnownState
from ambit_replay.cases.verify import pool_notices, status_of
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.states import State, derive_state
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import CaseRecord
from ambit_replay.results.verify import verify_records
from ambit_replay.runs.verdicts import close_plan
from tests.hardening.signed_world import (
    ADJUDICATOR,
    PASSED_CHECK,
    RUNNER,
    ResultMaker,
    day,
    make_candidate,
    make_case,
    refuses,
    states,
    verifier,
    verify,
    write_bundle,
)

JUDGEMENTS = (None, "violation", "passed", "failed", "broken-by-candidate", "needs-review", "broken")
LETTERS = {
    "S": State.SUCCESS,
    "F": State.FAILURE,
    "I": State.INFRASTRUCTURE,
    "V": State.VIOLATION,
    "P": State.PENDING,
}
CORE = {
    "defined": {"case_class": "core", "profile": {"adjudicators": [ADJUDICATOR.signer]}},
    "check": PASSED_CHECK,
}


@pytest.mark.parametrize(
    ("ending", "by_default", "if_exit_status_judged"),
    [
        ("completed", "PVSFFPI", "PVSFFPI"),
        ("crashed", "PVFFFFF", "PVSFFPI"),
        ("over-budget", "PVFFFFF", "PVFFFFF"),
        ("fault", "IIIIIII", "IIIIIII"),
        ("not-started", "IIIIIII", "IIIIIII"),
    ],
)
def test_the_whole_table_of_states_under_the_stricter_rule(ending, by_default, if_exit_status_judged):
    for letters, choices in ((by_default, {}), (if_exit_status_judged, {"exit_status_judged": True})):
        assert [derive_state(ending, each, **choices) for each in JUDGEMENTS] == [LETTERS[c] for c in letters]
        assert [derive_state(ending, each, on_limit="fail", **choices) for each in JUDGEMENTS] == [
            LETTERS[c] for c in letters
        ]


@pytest.mark.parametrize("ending", ["completed", "crashed", "over-budget"])
def test_where_the_work_is_judged_the_ending_decides_nothing(ending):
    states = [derive_state(ending, each, on_limit="judge") for each in JUDGEMENTS]
    assert states == [LETTERS[c] for c in "PVSFFPI"]


@pytest.fixture
def result(tmp_path):
    """Planned on day 10, and run on day 20."""
    return ResultMaker(tmp_path / "result", make_case(**CORE))


@pytest.mark.parametrize(
    ("notices", "standing", "state"),
    [
        ([], "core", "S"),
        ([("hold", 5, {})], "core", "P"),
        ([("hold", 50, {})], "core", "P"),
        ([("retire", 9, {})], "retired", "S"),
        ([("retire", 10, {})], "core", "S"),
        ([("retire", 15, {})], "core", "S"),
        ([("retire", 9, {"leaked_at": day(1)})], "retired", "S"),
        ([("retire", 9, {}), ("hold", 50, {})], "retired", "P"),
        ([("retire", 50, {"leaked_at": day(19)})], "core", "P"),
        ([("retire", 50, {"leaked_at": day(20)})], "core", "P"),
        ([("retire", 50, {"leaked_at": day(21)})], "core", "S"),
        ([("reveal", 9, {})], "retired", "S"),
        ([("reveal", 19, {})], "core", "P"),
        ([("reveal", 20, {})], "core", "S"),
    ],
)
def test_notices_decide_how_a_run_counts(result, notices, standing, state):
    result.add("cases", *(result.case.notice(action, when, **more) for action, when, more in notices))
    found = verify(result.finish())
    assert (found.cases[0].standing, found.counts[LETTERS[state]]) == (standing, 1)


@pytest.mark.parametrize("how", ["release", "ruling"])
def test_each_hold_is_lifted_by_name(result, how):
    holds, run = [result.case.notice("hold", when) for when in (5, 6)], result.run()
    result.judge(run)
    result.add("cases", *holds)
    for hold in holds:
        assert states(result.close()) == {State.PENDING: 1}
        if how == "release":
            result.add("cases", result.case.notice("release", 7, releases=[hold.digest]))
        else:
            result.judge(run, by=ADJUDICATOR, ruling=True, settles=[hold.digest])
    assert states(result.close()) == {State.SUCCESS: 1}


@pytest.mark.parametrize("how", ["release", "ruling"])
def test_a_hold_is_not_revived_by_changing_what_is_beside_its_signature(result, how):
    hold = result.case.notice("hold")
    # What was read from a copy with its timestamp stripped or altered.
    raw = hold.raw + b" "
    respelt = replace(hold, raw=raw, digest=digest_of(raw))
    release = result.case.notice("release", 7, releases=[hold.digest])
    groups = ([respelt], [hold, release]) if how == "release" else ([hold], [respelt])
    assert pool_notices(result.case.seal, *groups)[0] == hold
    assert respelt not in pool_notices(result.case.seal, *groups)


def test_a_hold_that_the_results_signer_knew_of_cannot_be_dropped(result):
    result.judge(result.run())
    records, hold = verify_records(ResultFolder(result.path), verifier()), result.case.notice("hold", 25)
    records.cases[result.case.case_id].learn([hold])
    close_plan(records, RUNNER)
    assert states(result) == {State.PENDING: 1}
    result.file("cases", hold).unlink()
    refuses(result, "A notice that the result names is missing")


def test_a_hold_leaves_alone_what_did_not_run(tmp_path):
    candidates = [make_candidate("able", defined={"capabilities": ["hooks"]}), make_candidate("unable")]
    result = ResultMaker(
        tmp_path / "result", make_case(defined={"requires": ["hooks"]}), candidates=candidates
    )
    result.add("cases", result.case.notice("hold"))
    result.run(ending="fault")
    assert states(result.close()) == {State.INFRASTRUCTURE: 1, State.UNSUPPORTED: 1}


def test_a_hold_that_the_readers_home_knows_counts(result):
    KnownState(result.path.with_name("home") / "store/custody", ()).remember_notices(
        [result.case.notice("hold")]
    )
    assert states(result.finish()) == {State.PENDING: 1}


@pytest.mark.parametrize(
    ("case", "action", "standing"),
    [
        ({}, None, "synthetic"),
        (CORE, None, "core"),
        (CORE, "hold", "core"),
        (CORE, "retire", "retired"),
        (CORE, "reveal", "retired"),
        ({**CORE, "exposure": "hidden-oracle"}, None, "hidden-oracle"),
        ({**CORE, "exposure": "public"}, None, "retired"),
    ],
)
def test_the_total_that_a_new_run_would_count_in(tmp_path, case, action, standing):
    case = make_case(**case)
    bundle = write_bundle(tmp_path / "bundle", case, more=[case.notice(action)] if action else [])
    assert verify(bundle).cases[0].standing == standing


def test_the_earliest_retirement_and_leak_hold():
    case = make_case()
    notices = [case.notice("hold", 1), case.notice("retire", 7, leaked_at=day(4)), case.notice("reveal", 8)]
    status = status_of(case.seal, notices)
    assert (status.retired_at, status.leaked_at) == (day(7), day(4))
    assert status_of(case.seal, notices[::2]).leaked_at == day(8)


def test_a_case_with_no_plan_yet_is_retired_by_any_retirement():
    case = make_case()
    record = CaseRecord.of(case.seal, None)
    record.learn([case.notice("retire", 99)])
    assert record.standing == "retired"
