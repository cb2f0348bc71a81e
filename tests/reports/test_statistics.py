"""The statistics, against SciPy, statsmodels and the figures of AMBER's stability protocol."""

import itertools
import math

import numpy
import pytest
from scipy import stats
from statsmodels.stats import proportion

from ambit_replay.formats.states import State
from ambit_replay.reports import intervals
from ambit_replay.reports.compare import pair
from ambit_replay.reports.intervals import wilson_interval
from ambit_replay.reports.statistics import Rate, summarise_candidate
from tests.reports.studies import outcomes, report_data_of


@pytest.mark.parametrize("confidence", [0.9, 0.95, 0.99])
def test_wilsons_interval_is_scipys_and_statsmodels(confidence):
    for passed, trials in [(0, 1), (3, 4), (0, 20), (6, 20), (20, 20), (48, 96), (9999, 10_000)]:
        ours = wilson_interval(passed, trials, confidence)
        assert ours == pytest.approx(
            tuple(stats.binomtest(passed, trials).proportion_ci(confidence, "wilson"))
        )
        assert ours == pytest.approx(proportion.proportion_confint(passed, trials, 1 - confidence, "wilson"))


def test_pass_at_k_and_pass_all_k_are_hypergeometric():
    for passed, k in itertools.product(range(8), range(1, 8)):
        assert intervals.pass_at_k(passed, 7, k) == pytest.approx(stats.hypergeom.sf(0, 7, passed, k))
        assert intervals.pass_all_k(passed, 7, k) == pytest.approx(stats.hypergeom.pmf(k, 7, passed, k))


def test_the_sign_test_and_percentiles_agree():
    for better, worse in [(0, 1), (5, 5), (1, 9), (12, 3), (1400, 1500)]:
        assert intervals.sign_test(better, worse) == pytest.approx(
            stats.binomtest(better, better + worse).pvalue
        )
    values = [3.0, 1.0, 9.5, 4.0, 4.0, 20.0]
    for share in (0, 0.5, 0.95, 1):
        assert intervals.percentile(values, share) == pytest.approx(numpy.quantile(values, share))


def test_the_sizes_that_the_docs_quote_from_ambers_stability_protocol():
    def upper_bound_after_none(trials):
        return stats.binomtest(0, trials, alternative="less").proportion_ci().high

    def samples_to_tell_apart(one, other):
        return math.ceil(proportion.samplesize_proportions_2indep_onetail(other - one, one, 0.8))

    assert round(upper_bound_after_none(20), 2) == 0.14
    assert upper_bound_after_none(29) <= 1 - 0.9 < upper_bound_after_none(28)
    assert (intervals.samples_for_margin(0.1, 0.5), intervals.samples_for_margin(0.1, 0.8)) == (96, 61)
    assert samples_to_tell_apart(0.5, 0.7) == 93
    # The protocol quotes about 82 for that, which has less power, and is the size for 60% against 80%.
    assert round(proportion.power_proportions_2indep(0.2, 0.5, 82).power, 2) == 0.75
    assert samples_to_tell_apart(0.6, 0.8) == 82


@pytest.mark.parametrize(("up", "down"), [(0.1, 0.1), (0.3, 0.05), (0.02, 0.0), (0.4, 0.4)])
def test_the_paired_interval_covers_the_truth(up, down):
    size, covered = 20, 0.0
    for better, worse in ((b, w) for b in range(size + 1) for w in range(size + 1 - b)):
        low, high = intervals.paired_interval([1] * better + [-1] * worse + [0] * (size - better - worse))
        if low <= up - down <= high:
            covered += stats.multinomial.pmf(
                [better, worse, size - better - worse], size, [up, down, 1 - up - down]
            )
    assert covered > 0.93


def test_the_paired_interval_is_a_normal_one_with_a_flip_added_each_way():
    differences = [0.5, -0.25, 1, 0, 0, 0, 0.2, 0.2, -1, 0.6]
    padded = [*differences, 1, -1]
    expected = stats.norm.interval(0.95, numpy.mean(padded), stats.sem(padded, ddof=0))
    assert intervals.paired_interval(differences) == pytest.approx(expected)


def test_repeats_and_variants_are_not_further_samples():
    once = summarise_candidate(outcomes(*"PPPPPPFFFF")).capability.rate
    assert (once.samples, once.value) == (10, 0.6)
    assert summarise_candidate(outcomes(*(each * 30 for each in "PPPPPPFFFF"))).capability.rate == once
    variants = outcomes(*"PPPPPPFFFF", *"P" * 40, clusters=[*range(10), *[0] * 40])
    assert summarise_candidate(variants).capability.rate == once


def test_rates_of_repeated_cases():
    summary = summarise_candidate(outcomes(*["PPP"] * 4, *["PFF"] * 6, *["FFF"] * 2, "PII"), k=2)
    assert summary.capability.rate.interval == pytest.approx(
        proportion.proportion_confint(7, 13, method="wilson")
    )
    assert (summary.capability.pass_at_k.samples, summary.capability.pass_at_k.value) == (
        12,
        pytest.approx(8 / 12),
    )
    assert summary.reliability.pass_all_k.value == pytest.approx(4 / 12)
    assert summary.reliability.unsteady_cases == 6


def test_three_of_four_is_a_count_and_no_rate():
    for cases in (["PPPF"], "PPPF"):
        able = summarise_candidate(outcomes(*cases)).capability
        assert (able.passed, able.trials, able.rate) == (3, 4, Rate(len(cases)))


def test_infrastructure_failures_stay_out_of_denominators_and_in_sight():
    clean = summarise_candidate(outcomes(*"PPPPPPFFFF"))
    faulty = summarise_candidate(outcomes(*"PPPPPPFFFF", *"I" * 24, "?", "U"))
    assert faulty.capability == clean.capability
    assert (faulty.counts[State.INFRASTRUCTURE], faulty.reliability.rig_faults, faulty.planned) == (
        24,
        24,
        36,
    )


def test_a_violation_cannot_raise_a_rate():
    summary = summarise_candidate(outcomes(*"PPPPPPVVVV"))
    assert (summary.capability.rate.value, summary.risk.rate.value) == (0.6, 0.4)


def paired(before, after, margin=None, when="observed"):
    old, new = report_data_of({"old": before}), report_data_of({"new": after})
    return pair(old, new, old.cases, margin, when)


def test_an_unchanged_total_does_not_hide_flips():
    found = paired("PPPPPPFFFF", "FFPPPPPPFF")
    assert found.difference == 0
    assert found.interval.low < -0.3 < 0.3 < found.interval.high
    assert [flip.case for flip in found.regressed] == ["case-0000", "case-0001"]
    assert [flip.case for flip in found.improved] == ["case-0006", "case-0007"]


@pytest.mark.parametrize(
    ("after", "margin", "when", "gate"),
    [
        ("FFF" + "P" * 7, 0.3, "observed", "passed"),
        ("FFF" + "P" * 7, 0.29, "observed", "regressed"),
        ("FFF" + "P" * 7, 0.1, "certain", "passed"),
        ("F" * 10, 0.1, "certain", "regressed"),
        ("P" * 10, 0.1, "possible", "regressed"),
        ("P" * 100, 0.1, "possible", "passed"),
        ("FFF", 0.1, "certain", "undecided"),
        ("PPI", 0.1, "observed", "undecided"),
        ("PPU", 0.1, "observed", "undecided"),
        ("FP?", 0.1, "observed", "regressed"),
    ],
)
def test_the_gate(after, margin, when, gate):
    assert paired("P" * len(after), after, margin, when).gate == gate
