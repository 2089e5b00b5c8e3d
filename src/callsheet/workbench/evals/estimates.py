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
    count: int
    of: int
    rate: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Amount:
    """`low` and `high` bound the mean. One value gives no interval."""

    total: float
    median: float
    mean: float
    low: float | None
    high: float | None


def rate(outcomes: Iterable[bool]) -> Rate | None:
    """The share that is true, with Wilson's score interval."""
    seen = list(outcomes)
    count, n = sum(seen), len(seen)
    if not n:
        return None
    centre = (count + _Z**2 / 2) / (n + _Z**2)
    reach = _Z * sqrt(count * (n - count) / n + _Z**2 / 4) / (n + _Z**2)
    return Rate(count, n, count / n, max(0.0, centre - reach), min(1.0, centre + reach))


def amount(values: Sequence[float]) -> Amount | None:
    """The interval is a seeded percentile bootstrap, as tokens and times are skewed."""
    if not values:
        return None
    low = high = None
    if len(values) > 1:
        choices, ordered = Random(0).choices, sorted(values)
        means = [fmean(choices(ordered, k=len(ordered))) for _ in range(_RESAMPLES)]
        low, *_, high = quantiles(means, n=40)
    return Amount(sum(values), median(values), fmean(values), low, high)


def paired_p_value(gained: int, lost: int) -> float:
    """McNemar's exact test, two-sided: how often a coin would split the changes as unevenly."""
    changed = gained + lost
    tail = sum(comb(changed, k) for k in range(min(gained, lost) + 1))
    return min(1.0, 2 * tail / (1 << changed))
