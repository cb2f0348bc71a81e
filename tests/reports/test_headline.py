"""What a report says first."""

import pytest

from ambit_replay.reports.headline import headlines
from tests.reports.studies import report_data_of


def said(**arms):
    (headline,) = headlines(report_data_of({name: list(letters) for name, letters in arms.items()}))
    return headline.leaders, " ".join(headline.sentences)


def test_it_gives_the_winner_the_margin_the_cost_and_the_cases():
    assert said(a="PFF", b="PPF", c="FFF") == (
        ("b",),
        "b leads. Trials passed: b 2 of 3, a 1 of 3, c 0 of 3. It did better than a on 1 case and worse on "
        "0. With 3 samples, that could be chance. Median seconds of a run: b 1, a 1, c 1. "
        "Cases that tell them apart, 2 of 3: case-0000, case-0001.",
    )


@pytest.mark.parametrize(("failures", "lead", "is_doubted"), [(1, "2.5", True), (20, "50.0", False)])
def test_a_lead_within_its_interval_could_be_chance(failures, lead, is_doubted):
    _, text = said(a="F" * failures + "P" * (40 - failures), b="P" * 40)
    assert f"a lead of {lead} points" in text
    assert ("could be chance" in text) == is_doubted


def test_equal_scores_tie_even_on_different_cases():
    leaders, text = said(a="PF", b="FP")
    assert leaders == ("a", "b")
    assert "tell them apart, 2 of 2" in text


def test_nobody_wins_by_having_no_verdict_on_the_hard_cases():
    leaders, text = said(a="PU?", b="PFF")
    assert leaders == ("a", "b")
    assert "the 1 of 3 cases" in text
    assert "Pending runs could still change this: 1." in text
    assert said(a="PU", b="UP")[0] == said(a="??")[0] == ()
