"""Intervals, estimators and sample sizes. docs/reference/statistics.md gives the methods."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pstdev
from typing import NamedTuple

CONFIDENCE = 0.95


class Interval(NamedTuple):
    low: float
    high: float


def _z(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def wilson_interval(successes: float, trials: int, confidence: float = CONFIDENCE) -> Interval:
    """Wilson's score interval. `successes` may be a sum of shares, one for each independent sample."""
    if not 0 <= successes <= trials:
        raise ValueError(f"{successes} successes cannot come of {trials} trials")
    if trials == 0:
        return Interval(0.0, 1.0)
    z = _z(confidence)
    centre = (successes + z * z / 2) / (trials + z * z)
    half = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4) / (trials + z * z)
    return Interval(centre - half if successes else 0.0, centre + half if successes < trials else 1.0)


def paired_interval(differences: Sequence[float], confidence: float = CONFIDENCE) -> Interval:
    """Return an interval for the mean of differences from -1 to 1 (Bonett and Price's if each is whole).

    One imagined flip in each direction keeps it from shrinking to a point when no flip was seen.
    """
    padded = [*differences, -1.0, 1.0]
    centre, half = fmean(padded), _z(confidence) * pstdev(padded) / math.sqrt(len(padded))
    return Interval(max(-1.0, centre - half), min(1.0, centre + half))


def sign_test(better: int, worse: int) -> float:
    """The exact two-sided chance of so uneven a split, if either direction were as likely."""
    total, ways, tail = better + worse, 1, 0
    for count in range(min(better, worse) + 1):
        tail += ways
        ways = ways * (total - count) // (count + 1)
    return min(1.0, 2 * tail / (1 << total))


def pass_at_k(successes: int, trials: int, k: int) -> float:
    """The chance that at least one of k trials, drawn from these, passes."""
    return 1 - pass_all_k(trials - successes, trials, k)


def pass_all_k(successes: int, trials: int, k: int) -> float:
    """pass^k: the chance that all of k trials, drawn from these, pass."""
    if not 1 <= k <= trials:
        raise ValueError(f"{k} trials cannot be drawn from {trials}")
    return math.comb(successes, k) / math.comb(trials, k)


def samples_for_margin(margin: float, rate: float = 0.5, confidence: float = CONFIDENCE) -> int:
    """About how many independent samples give an interval of plus or minus `margin`."""
    return round(_z(confidence) ** 2 * rate * (1 - rate) / margin**2)


def percentile(values: Sequence[float], share: float) -> float:
    """Return a percentile, by linear interpolation between the nearest ranks."""
    ordered = sorted(values)
    below, part = divmod((len(ordered) - 1) * share, 1)
    return ordered[int(below)] * (1 - part) + ordered[min(int(below) + 1, len(ordered) - 1)] * part
