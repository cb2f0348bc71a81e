"""Each test breaks one rule of a valid extended or amended result, and names the refusal."""

import pytest

from ambit_replay.formats.custody import Amendment
from ambit_replay.formats.states import State
from tests.hardening.signed_world import (
    ADJUDICATOR,
    AUTHOR,
    EVERYONE,
    NOTHING,
    STRANGER,
    ResultMaker,
    blob,
    day,
    make_candidate,
    make_case,
    refuses,
    signed,
    states,
    store,
    tree,
    verify,
)

FAILED = {"judgement": "failed", "state": State.FAILURE}


@pytest.fixture
def first(tmp_path):
    """One failed run."""
    return ResultMaker(tmp_path / "result").finish(**FAILED)


def extended(first, *cases, **changes):
    """The same folder under a plan with a second repeat, unless `changes` say otherwise."""
    plan = {"candidates": first.plan.predicate.candidates, "repeats": 2, "extends": first.plan.digest}
    later = ResultMaker(first.path, *(cases or first.cases), **plan | changes)
    later.runs, later.verdicts, later.result = first.runs, first.verdicts, first.result
    later.add("extended", first.plan)
    return later


def amend(result, corrected=None, **changes):
    corrected = corrected or make_case()
    seal = blob(corrected.seal.raw)
    said = {"plan": result.plan.digest, "case_id": result.case.case_id, "seal": seal, "reason": "Too strict."}
    amendment = signed(Amendment, AUTHOR, 32, said, changes)
    store(result.path, seal, result.case.case_id, corrected.case_id, corrected.seal.predicate.contents)
    result.add("amendments", amendment)
    return amendment


def judged_again(result, *amendments, **verdict):
    result.judge(result.runs[result.slots[0]][-1], amendment=amendments[-1].digest, **verdict)
    return result.close(amendments=[each.digest for each in amendments])


def test_an_extension_holds_both_plans_runs(first):
    later = extended(first)
    refuses(later, "has been extended since")
    later.judge(later.run(1))
    assert states(later.close()) == {State.FAILURE: 1, State.SUCCESS: 1}
    later.file("extended", first.plan).unlink()
    refuses(later, "extends one that is missing")


@pytest.mark.parametrize(
    "changes",
    [
        {"repeats": 1},
        {"retries": 2},
        {"budget": {"seconds": 1}},
        {"judges": []},
        {"witness": EVERYONE.signer},
        {"candidates": [make_candidate("other")]},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_an_extension_only_adds(first, changes):
    refuses(extended(first, **changes), "drops a run, changes a rule or adds nothing")


def test_an_extension_keeps_every_case_repeat_and_runner(tmp_path):
    first = ResultMaker(tmp_path / "result", repeats=2, runners=[EVERYONE.signer]).finish()
    same = {"runners": [EVERYONE.signer]}
    refuses(extended(first, make_case("a"), make_case("b"), **same), "drops a run")
    refuses(extended(first, first.case, make_case("a"), make_case("b"), repeats=1, **same), "drops a run")
    refuses(extended(first, repeats=3), "changes a rule")


def test_only_its_runner_extends_a_plan(first):
    refuses(extended(first, by=EVERYONE), "another runner's")


def test_a_plan_that_was_not_extended_cannot_be_filed(first, tmp_path):
    first.add("extended", ResultMaker(tmp_path / "other").plan)
    refuses(first, "is not one that the present plan extends")


def test_a_run_cannot_pass_for_one_that_was_planned_from_the_start(first):
    later = extended(first)
    later.run(1, plan=first.plan.digest)
    refuses(later, "does not belong to the plan")


def test_runs_added_after_a_retirement_take_the_case_out_of_its_category(first):
    first.add("cases", first.case.notice("retire", when=35))
    assert verify(first).cases[0].standing == "synthetic"
    later = extended(first, signed_at=day(36))
    later.judge(later.run(1))
    assert verify(later.close()).cases[0].standing == "retired"


def test_an_amendment_keeps_the_first_verdict_and_cannot_be_removed(first):
    amendment = amend(first)
    refuses(first, "leaves out an amendment")
    found = verify(judged_again(first, amendment))
    assert (found.counts[State.SUCCESS], found.first_counts[State.FAILURE]) == (1, 1)
    first.file("amendments", amendment).unlink()
    refuses(first, "follows an amendment that is missing")


def test_an_amendment_applies_to_every_candidate(tmp_path):
    both = ResultMaker(tmp_path / "result", candidates=[make_candidate(), make_candidate("rival")]).finish(
        **FAILED
    )
    amendment = amend(both)
    refuses(judged_again(both, amendment), "disagrees with the signed verdicts on rival")
    rows = [both.row(), both.row(1, verdict=None, state=State.PENDING)]
    assert states(both.close(rows=rows, amendments=[amendment.digest])) == {
        State.SUCCESS: 1,
        State.PENDING: 1,
    }


def test_an_amendment_with_no_verdict_yet_cannot_be_removed_either(first):
    amendment = amend(first)
    first.close(by=AUTHOR, rows=[first.row(verdict=None, state=State.PENDING)], amendments=[amendment.digest])
    assert states(first) == {State.PENDING: 1}
    first.file("amendments", amendment).unlink()
    refuses(first, "An amendment that the result names is missing")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"by": STRANGER}, "trust"),
        ({"by": EVERYONE}, "is not by the author"),
        ({"plan": NOTHING}, "is about another result"),
        ({"case_id": NOTHING}, "is about another result"),
        ({"supersedes": NOTHING}, "supersedes one that is missing"),
    ],
)
def test_an_amendment_is_the_authors_and_is_about_this_result(first, changes, words):
    amend(first, **changes)
    refuses(first, words)


@pytest.mark.parametrize(
    ("corrected", "words"),
    [
        ({"defined": {"input": tree(b"a hint").digest}}, "more than the oracle: input"),
        ({"defined": {"budget": {"seconds": 1}}}, "more than the oracle: budget"),
        ({"exposure": "hidden-oracle"}, "more than the oracle: exposure"),
        ({"by": EVERYONE}, "is not by the author"),
    ],
)
def test_an_amendment_changes_only_the_oracle(first, corrected, words):
    amend(first, make_case(**corrected))
    refuses(first, words)


def test_amendments_form_one_line_that_verdicts_follow(first):
    one = amend(first)
    judged_again(first, one)
    two = amend(first, supersedes=one.digest)
    assert states(judged_again(first, one, two, **FAILED)) == {State.FAILURE: 1}
    for corrected, supersedes, words in (
        (None, one, "both correct one version"),
        (first.case, two, "already has"),
    ):
        extra = amend(first, corrected, supersedes=supersedes.digest)
        refuses(first, words)
        first.file("amendments", extra).unlink()
    refuses(judged_again(first, one), "goes back to an oracle that has been amended")


def test_a_ruling_that_the_new_oracle_contradicts_leaves_the_run_pending(tmp_path):
    umpired = {"profile": {"adjudicators": [ADJUDICATOR.signer]}}
    result = ResultMaker(tmp_path / "result", make_case(defined=umpired))
    result.judge(run := result.run())
    result.judge(run, by=ADJUDICATOR, ruling=True, **FAILED)
    amendment = amend(result.close(), make_case(defined=umpired))
    assert states(judged_again(result, amendment)) == {State.PENDING: 1}
    assert states(judged_again(result, amendment, **FAILED)) == {State.FAILURE: 1}


def test_a_replay_by_the_old_oracle_does_not_endorse_an_amended_result(first):
    judged_again(first, amend(first)).replay()
    refuses(first, "has other amendments")
