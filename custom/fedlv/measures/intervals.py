"""Means and limits of agreement, with 95 % confidence intervals."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from fedlv.measures.scores import Case

_RESAMPLES, _RESAMPLES_AT_ONCE = 10_000, 1000
_LIMIT_SDS = 1.96


@dataclass(frozen=True)
class Estimate:
    """A value and its interval. One subject gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def by_subject(values: Mapping[Case, float]) -> list[list[float]]:
    """The values of each subject, in a fixed order."""
    subjects = defaultdict(list)
    for case in sorted(values):
        subjects[case[:-1]].append(values[case])
    return list(subjects.values())


def bootstrap_mean(subjects: Iterable[Sequence[float]]) -> Estimate | None:
    """The mean of every subject's values, which are resampled together. None if there are none."""
    from scipy import stats  # slow to import, and most commands never need it

    totals = np.array([(sum(values), len(values)) for values in subjects]).T
    if not totals.size:
        return None

    def mean(sums: np.ndarray, counts: np.ndarray, axis: int = -1) -> np.ndarray:
        return sums.sum(axis) / counts.sum(axis)

    if totals.shape[1] == 1:
        return Estimate(float(mean(*totals)))
    low, high = stats.bootstrap(
        tuple(totals),
        mean,
        paired=True,
        n_resamples=_RESAMPLES,
        batch=_RESAMPLES_AT_ONCE,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(float(mean(*totals)), float(low), float(high))


@dataclass(frozen=True)
class Agreement:
    """The bias, and the limits within which 95 % of differences lie. One subject gives no limits."""

    bias: Estimate
    lower: Estimate | None = None
    upper: Estimate | None = None


def agreement(differences: Sequence[float]) -> Agreement:
    """Bland and Altman's analysis of one difference a subject, with intervals from Student's t."""
    if len(differences) == 1:
        return Agreement(Estimate(float(differences[0])))
    return agreement_of(len(differences), float(np.mean(differences)), float(np.std(differences, ddof=1)))


def agreement_of(count: int, bias: float, sd: float, rounding: float = 0) -> Agreement:
    """The same from the differences' number, mean and standard deviation.

    The exact mean may lie `rounding` to either side, with the same sum of squares. Each interval then holds
    the one that the exact mean would give.
    """
    nearest, furthest = max(0, abs(bias) - rounding), abs(bias) + rounding
    sds = [
        math.sqrt(max(0, sd**2 + (bias**2 - each**2) * count / (count - 1))) for each in (nearest, furthest)
    ]

    def at(distance: float) -> Estimate:
        reach = _t(count) * math.sqrt(1 / count + distance**2 / (2 * (count - 1)))
        low = bias - rounding + min(each * (distance - reach) for each in sds)
        high = bias + rounding + max(each * (distance + reach) for each in sds)
        return Estimate(bias + distance * sd, low, high)

    return Agreement(at(0), at(-_LIMIT_SDS), at(_LIMIT_SDS))


def mean_interval(mean: float, sd: float, count: int, within: tuple[float, float]) -> Estimate:
    """By Student's t, for a value that lies `within` these bounds."""
    reach = _t(count) * sd / math.sqrt(count)
    return Estimate(mean, max(within[0], mean - reach), min(within[1], mean + reach))


def _t(count: int) -> float:
    return float(stdtrit(count - 1, 0.975))
