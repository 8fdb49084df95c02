"""The server's two means. Both sum in name order, so arrival order cannot change the result."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from fedlv.checkpoint import Weights
from fedlv.histogram import BINS, mean_histogram
from fedlv.measures.means import MAX_COUNT
from fedlv.protocol.message import RefusedError

Contributions = Mapping[str, tuple[Weights, float]]  # by site: the arrays and their sample count


class Aggregator(Protocol):
    """What a study needs in order to average. federation/ provides it through NVFlare's components."""

    def begin(self, start: Weights) -> None:
        """Forget all contributions. The next ones are changes to `start`."""

    def add(self, site: str, arrays: Weights, count: float) -> None:
        """Take a site's contribution, or raise `RefusedError`."""

    def result(self) -> Weights:
        """The weighted mean."""


def require_sound(arrays: Weights, count: object, problem_with: Callable[[Weights], str | None]) -> None:
    """Refuse a contribution that would corrupt the mean."""
    counted = isinstance(count, int | float) and 1 <= count <= MAX_COUNT
    if problem := problem_with(arrays) if counted else f"has no sample count from 1 to {MAX_COUNT:,}":
        raise RefusedError(f"sent a contribution that {problem}")


def histogram_problem(arrays: Weights) -> str | None:
    """Why `arrays["histogram"]` is none, or None if it is one."""
    histogram = arrays["histogram"]
    valid = histogram.shape == (BINS,) and histogram.min() >= 0 and np.isclose(histogram.sum(), 1)
    return None if valid else f"is not a normalised histogram of {BINS} bins"


def average_histograms(contributions: Contributions) -> Weights:
    """Weighted by scan count, the mean of the sites' histograms is the mean over all their scans."""
    arrays, counts = zip(*(contributions[site] for site in sorted(contributions)), strict=True)
    return {"histogram": mean_histogram([each["histogram"] for each in arrays], counts)}


def average_changes(start: Weights, contributions: Contributions) -> Weights:
    """`start` plus the weighted mean of the sites' changes.

    Sites send changes, not weights, because NVFlare's privacy filters clip and thin out small values.
    Batch-norm means and variances are averaged like any weight, and a variance never falls below zero.
    """
    ordered = [contributions[site] for site in sorted(contributions)]
    total_count = sum(count for _, count in ordered)
    averaged = {}
    for name, values in start.items():
        total = values.astype(np.float64)
        for change, count in ordered:
            total += change[name] * np.float64(count / total_count)
        averaged[name] = (total.clip(0) if name.endswith("running_var") else total).astype(np.float32)
    return averaged
