"""Rates and means with 95% intervals, and a test for paired outcomes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import comb, sqrt
from random import Random
from statistics import NormalDist, fmean, median, quantiles

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 1000


@dataclass(frozen=True, slots=True)
class Rate:
    """A proportion, `count` out of `of`, with its 95% interval."""

    count: int
    of: int
    rate: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Amount:
    """A summary of values. `low` and `high` are the mean's 95% interval, given two or more."""

    total: float
    median: float
    mean: float
    low: float | None
    high: float | None


def rate(outcomes: Iterable[bool]) -> Rate | None:
    """Estimate the share of true outcomes, with Wilson's score interval."""
    seen = list(outcomes)
    count, n = sum(seen), len(seen)
    if not n:
        return None
    centre = (count + _Z**2 / 2) / (n + _Z**2)
    half_width = _Z * sqrt(count * (n - count) / n + _Z**2 / 4) / (n + _Z**2)
    return Rate(count, n, count / n, max(0.0, centre - half_width), min(1.0, centre + half_width))


def amount(values: Sequence[float]) -> Amount | None:
    """Summarize values. Tokens and times are skewed, so the interval is a percentile bootstrap."""
    if not values:
        return None
    low = high = None
    if len(values) > 1:
        choices, ordered = Random(0).choices, sorted(values)
        means = [fmean(choices(ordered, k=len(ordered))) for _ in range(_RESAMPLES)]
        low, *_, high = quantiles(means, n=40)  # the 2.5th and 97.5th percentiles
    return Amount(sum(values), median(values), fmean(values), low, high)


def paired_p_value(gained: int, lost: int) -> float:
    """McNemar's exact test, two-sided: the chance of so uneven a split if neither is better."""
    changed = gained + lost
    tail = sum(comb(changed, k) for k in range(min(gained, lost) + 1))
    return min(1.0, 2 * tail / (1 << changed))
